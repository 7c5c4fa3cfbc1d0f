//! Tools: named at the top of a file, or defined in place on an agent.

use std::sync::Arc;

use serde_json::{Map, json};

use super::Loader;
use super::texts::{self, Sees, Use};
use crate::team::{
    Approval, AsTool, BuiltInTool, DEFAULT_MAX_OUTPUT, OnError, Owner, Schema, Signature, Tool,
    ToolKind, ValueTemplate, grammar, names,
};
use crate::text;
use crate::yaml::Node;

impl Loader<'_> {
    /// An entry of an agent's `tools`.
    pub(super) fn tool_entry(&mut self, entry: &Node) -> Option<Arc<Tool>> {
        if entry.is_map() {
            let owner = entry
                .string_of("name")
                .map_or_else(|| self.owner.clone(), Owner::Tool);
            return self.owned_by(owner, |loader| loader.tool(entry.get("name"), entry));
        }
        let name = entry.text();
        if let Some(tool) = self.tools.get(name) {
            return tool.clone();
        }
        if let Some(tool) = BuiltInTool::named(name) {
            return Some(
                Tool {
                    idempotent: tool.is_idempotent(),
                    ..Tool::new(
                        tool.signature(),
                        entry.span.clone(),
                        ToolKind::BuiltIn(tool),
                    )
                }
                .into(),
            );
        }
        let help = if self.agent_ids.contains_key(&names::key(name)) {
            format!("to call that agent as a tool, write `as_tool: {name}`")
        } else if super::hosted::HOSTED
            .iter()
            .any(|(hosted, _)| *hosted == name)
        {
            format!("to use the provider's, write `hosted: {name}`")
        } else if self.declared.servers.contains_key(name) {
            "that is an MCP server: list it under the agent's `mcp_servers`".into()
        } else {
            text::suggest(
                name,
                self.tools
                    .keys()
                    .map(String::as_str)
                    .chain(BuiltInTool::names().map(|name| -> &str { name })),
            )
        };
        self.problems
            .add(&entry.span, format!("there is no tool `{name}`"), help);
        None
    }

    pub(super) fn tool(&mut self, name: Option<&Node>, node: &Node) -> Option<Arc<Tool>> {
        let at = name.unwrap_or(node);
        let kinds = [
            grammar::ACTION_KINDS.as_slice(),
            &["as_tool", "hosted", "a2a"],
        ]
        .concat();
        let (kind, body) = self.one_of(node, at, &kinds)?;
        let mut signature = Signature {
            name: name.map(|name| self.tool_name(name)).unwrap_or_default(),
            description: self.prose_of(node, "description").unwrap_or_default(),
            parameters: self.schema(node.get("parameters")),
        };
        if kind == "as_tool" && node.get("parameters").is_none() {
            signature.parameters = self.one_string_argument(node);
        }
        if kind == "a2a" && node.get("parameters").is_none() {
            let fields = [
                ("message", "What to tell the agent."),
                ("task", "Only to follow up a task that is waiting: its id."),
            ];
            let fields = fields.map(|(name, about)| {
                (name.into(), json!({"type": "string", "description": about}))
            });
            signature.parameters =
                Schema::of_properties(Map::from_iter(fields), vec!["message".into()]);
        }
        let declared = signature.parameters.clone();
        let infers_parameters = kind == "python" && node.entry("parameters").is_none();
        if kind == "python" && signature.name.is_empty() {
            signature.name = names::legal(body.text().rsplit(':').next().unwrap_or_default());
        }
        let fields =
            texts::fields(&declared, node.entries_of("bind")).filter(|_| !infers_parameters);
        let sees = Sees {
            names: &["args"],
            args: fields.as_deref(),
            data: false,
        };
        let kind = if kind == "as_tool" {
            ToolKind::Agent(self.as_tool(node, body, &mut signature, sees)?.into())
        } else if kind == "hosted" {
            let hosted = self.hosted(node, body)?;
            if signature.name.is_empty() {
                signature.name.clone_from(&hosted.kind);
            }
            ToolKind::Hosted(hosted.into())
        } else {
            self.refuse(node, grammar::AS_TOOL_KEYS.iter().map(|key| key.0), kind);
            ToolKind::Action(self.action_of_kind(node, kind, body, sees)?)
        };
        if signature.name.is_empty() {
            self.problems.add(
                &node.span,
                "a tool that is defined in place needs a name",
                "add `name:`",
            );
        }
        let bind: Vec<_> = node
            .entries_of("bind")
            .iter()
            .map(|(name, value)| (name.text().to_owned(), self.bound(value)))
            .collect();
        if !bind.is_empty() {
            signature.parameters = declared.without(
                &bind
                    .iter()
                    .map(|(name, _)| name.as_str())
                    .collect::<Vec<_>>(),
            );
        }
        let idempotent = matches!(&kind, ToolKind::Action(action) if action.is_idempotent());
        Some(Arc::new(Tool {
            signature,
            span: at.span.clone(),
            kind,
            infers_parameters,
            bind,
            approval: node
                .get("needs_approval")
                .map(|rule| self.approval(rule, fields.as_deref()))
                .unwrap_or_default(),
            when: self.when(node),
            retries: node.count_of("retries").unwrap_or(0),
            idempotent: node
                .get("idempotent")
                .and_then(Node::flag)
                .unwrap_or(idempotent),
            on_error: node
                .get("on_error")
                .map(|rule| self.on_error(rule, sees))
                .unwrap_or_default(),
            max_output: node
                .count_of("max_output")
                .map_or(DEFAULT_MAX_OUTPUT, |bytes| bytes as usize),
        }))
    }

    pub(super) fn tool_name(&mut self, name: &Node) -> String {
        if !names::is_legal(name.text()) {
            let help = format!(
                "use up to 64 ASCII letters, digits, `_` and `-`, such as `{}`",
                names::legal(name.text())
            );
            self.problems.add(
                &name.span,
                format!("models do not accept `{}` as a tool's name", name.text()),
                help,
            );
        }
        name.text().into()
    }

    pub(super) fn bound(&mut self, value: &Node) -> Arc<ValueTemplate> {
        self.value_template(value, Use::Prose, Sees::default())
            .into()
    }

    pub(super) fn approval(&mut self, rule: &Node, args: Option<&[&str]>) -> Approval {
        match rule.flag() {
            Some(true) => Approval::Always,
            Some(false) => Approval::Never,
            None => {
                let condition = self.condition(
                    rule,
                    Sees {
                        names: &["args", "calls"],
                        args,
                        data: false,
                    },
                );
                condition.map_or(Approval::Always, Approval::When)
            }
        }
    }

    fn on_error(&mut self, rule: &Node, sees: Sees) -> OnError {
        match rule.text() {
            "fail" => OnError::Fail,
            _ => OnError::Template(
                self.template(
                    rule,
                    Use::Prose,
                    Sees {
                        names: &["error", "args"],
                        ..sees
                    },
                )
                .into(),
            ),
        }
    }

    fn one_string_argument(&mut self, node: &Node) -> Schema {
        let mut field = json!({"type": "string"});
        if let Some(description) = self.prose_of(node, "arg_description") {
            field["description"] = description.into();
        }
        let name = argument_name(node);
        Schema::of_properties(Map::from_iter([(name.clone(), field)]), vec![name])
    }

    fn as_tool(
        &mut self,
        node: &Node,
        agent: &Node,
        signature: &mut Signature,
        sees: Sees,
    ) -> Option<AsTool> {
        const CHILD: &[&str] = &["final_output", "last_agent", "steps", "messages"];
        self.refuse(
            node,
            ["data", "env", "cwd", "timeout", "retries", "idempotent"],
            "as_tool",
        );
        let typed = node.get("parameters").is_some();
        if typed {
            self.refuse(node, ["arg_name", "arg_description"], "parameters");
        }
        let input_builder = node
            .get("input_builder")
            .and_then(|builder| self.action(builder, sees));
        let output_extractor = node
            .get("output_extractor")
            .and_then(|extractor| self.action(extractor, Sees::names(CHILD)));
        let agent = self.agent_id(agent)?;
        if signature.name.is_empty() {
            signature.name = names::for_agent("", self.agent_name(agent));
        }
        if signature.description.is_empty() {
            signature.description = self.description(agent);
        }
        Some(AsTool {
            agent,
            argument: (!typed).then(|| argument_name(node)),
            input_builder,
            output_extractor,
            propagate_session: node.is_set("propagate_session"),
            max_turns: node.count_of("max_turns"),
        })
    }
}

fn argument_name(node: &Node) -> String {
    node.string_of("arg_name").unwrap_or_else(|| "input".into())
}

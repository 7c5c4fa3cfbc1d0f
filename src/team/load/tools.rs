//! Loads tools, which are declared at the top of a file or defined in place on an agent.

use std::sync::Arc;

use serde_json::{Map, json};

use super::Loader;
use super::hosted::supporting_apis;
use super::substitution::TextKind;
use super::templates::{TemplateVars, known_arg_fields};
use crate::team::{
    Approval, AsTool, BuiltInTool, DEFAULT_MAX_OUTPUT, OnError, Owner, Schema, Signature, Tool,
    ToolKind, ValueTemplate, grammar, names,
};
use crate::text;
use crate::yaml::Node;

impl Loader<'_> {
    /// Loads the tools under the top-level `tools`, so that agents can name them.
    pub(super) fn load_top_level_tools(&mut self) {
        for (name, (key, node)) in self.declared.tools.clone() {
            let owner = Owner::Tool(name.clone());
            let tool = self.owned_by(owner, |loader| loader.tool(Some(&key), &node));
            self.tools.insert(name, tool);
        }
    }

    /// Loads one entry of an agent's `tools`: a definition in place, or the name of a top-level or
    /// built-in tool.
    pub(super) fn tool_entry(&mut self, entry: &Node) -> Option<Arc<Tool>> {
        if entry.is_map() {
            let owner = match entry.string_of("name") {
                Some(name) => Owner::Tool(name),
                None => self.owner.clone(),
            };
            return self.owned_by(owner, |loader| loader.tool(entry.get("name"), entry));
        }

        let name = entry.text();
        if let Some(tool) = self.tools.get(name) {
            return tool.clone();
        }
        if let Some(built_in) = BuiltInTool::named(name) {
            let idempotent = built_in.is_idempotent();
            let tool = Tool::new(
                built_in.signature(),
                entry.span.clone(),
                ToolKind::BuiltIn(built_in),
            );
            return Some(Arc::new(Tool { idempotent, ..tool }));
        }

        let help = self.unknown_tool_help(name);
        self.problems
            .add(&entry.span, format!("there is no tool `{name}`"), help);
        None
    }

    /// Returns the advice for a name that is no tool, but may be an agent, a server or a typo.
    fn unknown_tool_help(&self, name: &str) -> String {
        if self.agent_ids.contains_key(&names::key(name)) {
            format!("to call that agent as a tool, write `as_tool: {name}`")
        } else if supporting_apis(name).is_some() {
            format!("to use the provider's, write `hosted: {name}`")
        } else if self.declared.servers.contains_key(name) {
            "that is an MCP server: list it under the agent's `mcp_servers`".into()
        } else {
            let top_level = self.tools.keys().map(String::as_str);
            // The closure shortens `&'static str` to the lifetime of the other names.
            let built_in = BuiltInTool::names().map(|name| -> &str { name });
            text::suggest(name, top_level.chain(built_in))
        }
    }

    /// Loads a tool's definition. Without a `name`, it is named after its function, agent or hosted
    /// type.
    pub(super) fn tool(&mut self, name: Option<&Node>, node: &Node) -> Option<Arc<Tool>> {
        let report_at = name.unwrap_or(node);
        let kinds = [
            grammar::ACTION_KINDS.as_slice(),
            &["as_tool", "hosted", "a2a", "search"],
        ]
        .concat();
        let (kind_key, body) = self.one_of(node, report_at, &kinds)?;

        if kind_key == "search" {
            self.refuse(node, ["parameters"], kind_key);
        } else {
            self.refuse(node, ["results"], kind_key);
        }

        let mut signature = self.tool_signature(name, node, kind_key, body);
        let all_parameters = signature.parameters.clone();
        // A Python function's own parameters are not known until its worker starts.
        let infers_parameters = kind_key == "python" && node.entry("parameters").is_none();
        let arg_fields = if infers_parameters {
            None
        } else {
            known_arg_fields(&all_parameters, node.entries_of("bind"))
        };
        let template_vars = TemplateVars {
            names: &["args"],
            args: arg_fields.as_deref(),
            ..TemplateVars::default()
        };

        let kind = self.tool_kind(node, kind_key, body, &mut signature, template_vars)?;
        if signature.name.is_empty() {
            self.problems.add(
                &node.span,
                "a tool that is defined in place needs a name",
                "add `name:`",
            );
        }

        // The model is not offered the parameters that `bind` sets.
        let bind: Vec<_> = node
            .entries_of("bind")
            .iter()
            .map(|(name, value)| (name.text().to_owned(), self.bound_argument(value)))
            .collect();
        if !bind.is_empty() {
            let bound_names: Vec<_> = bind.iter().map(|(name, _)| name.as_str()).collect();
            signature.parameters = all_parameters.without(&bound_names);
        }

        let idempotent_by_default =
            matches!(&kind, ToolKind::Action(action) if action.is_idempotent());
        Some(Arc::new(Tool {
            signature,
            span: report_at.span.clone(),
            kind,
            infers_parameters,
            is_from_whole_file: false,
            takes_context: false,
            bind,
            approval: node
                .get("needs_approval")
                .map(|rule| self.approval(rule, arg_fields.as_deref()))
                .unwrap_or_default(),
            approval_timeout: node.get("approval_timeout").and_then(Node::duration),
            when: self.when(node),
            set: self.assignments(node.get("set"), template_vars),
            retries: node.count_of("retries").unwrap_or(0),
            idempotent: node
                .get("idempotent")
                .and_then(Node::flag)
                .unwrap_or(idempotent_by_default),
            on_error: node
                .get("on_error")
                .map(|rule| self.on_error(rule, template_vars))
                .unwrap_or_default(),
            max_output: node
                .count_of("max_output")
                .map_or(DEFAULT_MAX_OUTPUT, |bytes| bytes as usize),
        }))
    }

    /// Loads a tool's name, description and parameters. The name is empty if none is known yet.
    fn tool_signature(
        &mut self,
        name: Option<&Node>,
        node: &Node,
        kind_key: &str,
        body: &Node,
    ) -> Signature {
        let mut signature = Signature {
            name: name.map(|name| self.tool_name(name)).unwrap_or_default(),
            description: self.prose_of(node, "description").unwrap_or_default(),
            parameters: self.schema(node.get("parameters")),
        };

        let has_parameters = node.get("parameters").is_some();
        match kind_key {
            "as_tool" if !has_parameters => signature.parameters = self.one_string_argument(node),
            "a2a" if !has_parameters => signature.parameters = default_a2a_parameters(),
            "search" => describe_search(&mut signature),
            "python" if signature.name.is_empty() => {
                let function = body.text().rsplit(':').next().unwrap_or_default();
                signature.name = names::legal(function);
            }
            _ => {}
        }
        signature
    }

    /// Loads what a tool does, and fills in the defaults that this implies for `signature`.
    fn tool_kind(
        &mut self,
        node: &Node,
        kind_key: &str,
        body: &Node,
        signature: &mut Signature,
        template_vars: TemplateVars,
    ) -> Option<ToolKind> {
        match kind_key {
            "as_tool" => {
                let as_tool = self.as_tool(node, body, signature, template_vars)?;
                Some(ToolKind::Agent(as_tool.into()))
            }
            "hosted" => {
                self.refuse(node, ["set"], kind_key);
                let hosted = self.hosted(node, body)?;
                if signature.name.is_empty() {
                    signature.name.clone_from(&hosted.kind);
                }
                Some(ToolKind::Hosted(hosted.into()))
            }
            _ => {
                self.refuse(
                    node,
                    grammar::AS_TOOL_KEYS.iter().map(|key| key.0),
                    kind_key,
                );
                let action = self.action_of_kind(node, kind_key, body, template_vars)?;
                Some(ToolKind::Action(action))
            }
        }
    }

    /// Returns the name at `name`, and reports it if models would not accept it for a tool.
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

    /// Loads the value that `bind` gives to an argument.
    pub(super) fn bound_argument(&mut self, value: &Node) -> Arc<ValueTemplate> {
        let template_vars = TemplateVars::default().needing_state_set();
        self.value_template(value, TextKind::Prose, template_vars)
            .into()
    }

    /// Loads `needs_approval`: a flag or a condition. `args` lists the tool's arguments, if they
    /// are known.
    pub(super) fn approval(&mut self, rule: &Node, args: Option<&[&str]>) -> Approval {
        match rule.flag() {
            Some(true) => Approval::Always,
            Some(false) => Approval::Never,
            None => {
                let template_vars = TemplateVars {
                    names: &["args", "calls"],
                    args,
                    ..TemplateVars::default()
                };
                let condition = self.condition(rule, template_vars);
                condition.map_or(Approval::Always, Approval::When)
            }
        }
    }

    /// Loads `on_error`: `fail`, or a template for what the model is told.
    fn on_error(&mut self, rule: &Node, template_vars: TemplateVars) -> OnError {
        if rule.text() == "fail" {
            return OnError::Fail;
        }

        let template_vars = TemplateVars {
            names: &["error", "args"],
            ..template_vars
        };
        OnError::Template(self.template(rule, TextKind::Prose, template_vars).into())
    }

    /// Returns the parameters of an `as_tool` that declares none.
    fn one_string_argument(&mut self, node: &Node) -> Schema {
        let mut field = json!({"type": "string"});
        if let Some(description) = self.prose_of(node, "arg_description") {
            field["description"] = description.into();
        }
        let name = argument_name(node);
        Schema::of_properties(Map::from_iter([(name.clone(), field)]), vec![name])
    }

    /// Loads an agent as a tool. An empty name or description in `signature` is taken from the
    /// agent.
    fn as_tool(
        &mut self,
        node: &Node,
        agent: &Node,
        signature: &mut Signature,
        template_vars: TemplateVars,
    ) -> Option<AsTool> {
        const CHILD_RUN_FIELDS: &[&str] = &["final_output", "last_agent", "steps", "messages"];
        self.refuse(
            node,
            grammar::ACTION_SETTINGS
                .into_iter()
                .chain(["retries", "idempotent"]),
            "as_tool",
        );
        let has_parameters = node.get("parameters").is_some();
        if has_parameters {
            self.refuse(node, ["arg_name", "arg_description"], "parameters");
        }

        let input_builder = node
            .get("input_builder")
            .and_then(|builder| self.action(builder, template_vars));
        let output_extractor = node
            .get("output_extractor")
            .and_then(|extractor| self.action(extractor, TemplateVars::names(CHILD_RUN_FIELDS)));

        let agent = self.agent_id(agent)?;
        if signature.name.is_empty() {
            signature.name = names::for_agent("", self.agent_name(agent));
        }
        if signature.description.is_empty() {
            signature.description = self.description(agent);
        }

        Some(AsTool {
            agent,
            argument: (!has_parameters).then(|| argument_name(node)),
            input_builder,
            output_extractor,
            propagate_session: node.is_set("propagate_session"),
            max_turns: node.count_of("max_turns"),
        })
    }
}

/// Gives a `search` tool its parameter, and a name and a description if it has none.
fn describe_search(signature: &mut Signature) {
    let query = json!({"type": "string", "description": "A question, or the words to look for."});
    let properties = Map::from_iter([("query".into(), query)]);
    signature.parameters = Schema::of_properties(properties, vec!["query".into()]);

    if signature.name.is_empty() {
        signature.name = "search".into();
    }
    if signature.description.is_empty() {
        signature.description = "Search the documents. Gives the best passages first.".into();
    }
}

/// Returns the parameters of an `a2a` tool that declares none.
fn default_a2a_parameters() -> Schema {
    let fields = [
        ("message", "What to tell the agent."),
        ("task", "Only to follow up a task that is waiting: its id."),
    ];

    let mut properties = Map::new();
    for (name, description) in fields {
        let field = json!({"type": "string", "description": description});
        properties.insert(name.into(), field);
    }
    Schema::of_properties(properties, vec!["message".into()])
}

/// Returns the name of the one argument of an `as_tool` that declares no parameters.
fn argument_name(node: &Node) -> String {
    node.string_of("arg_name").unwrap_or_else(|| "input".into())
}

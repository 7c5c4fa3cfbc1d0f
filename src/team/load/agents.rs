//! Agents and their handoffs.

use std::collections::HashMap;

use super::Loader;
use super::servers::name_ref;
use super::texts::{self, Sees, Use};
use crate::team::{
    Agent, AgentId, Filter, Handoff, Instructions, Owner, Signature, StopAt, Template, ToolChoice,
    ValueTemplate, grammar, names,
};
use crate::text;
use crate::yaml::{Node, Span};

impl Loader<'_> {
    pub(super) fn agents(&mut self) -> Vec<Agent> {
        let declared = self.declared.agents.clone().into_values().enumerate();
        let team_models = self.team_models();
        let load = |(index, (name, node)): (usize, (Node, Node))| {
            let id = AgentId(index);
            self.owned_by(Owner::Agent(id), |loader| {
                loader.agent(id, &name, &node, &team_models)
            })
        };
        declared.map(load).collect()
    }

    fn agent(
        &mut self,
        id: AgentId,
        name: &Node,
        node: &Node,
        team_models: &super::models::Models,
    ) -> Agent {
        if let (Some(_), Some((other, _))) =
            (node.get("description"), node.entry("handoff_description"))
        {
            self.problems.add(
                &other.span,
                "this is another spelling of `description`",
                "keep one of the two",
            );
        }
        let mut spans = Vec::new();
        let mut tool = |entry: &Node| {
            self.tool_entry(entry)
                .inspect(|_| spans.push(entry.span.clone()))
        };
        let tools = node
            .items_of("tools")
            .iter()
            .filter_map(&mut tool)
            .collect();
        let agent = Agent {
            id,
            name: name.text().into(),
            span: name.span.clone(),
            description: self.description(id),
            instructions: node
                .get("instructions")
                .and_then(|instructions| self.instructions(instructions)),
            models: self.models(node).unwrap_or_else(|| team_models.clone()),
            written_model: self.written_model(node),
            settings: self.model_settings(node),
            tools,
            servers: node
                .items_of("mcp_servers")
                .iter()
                .filter_map(|entry| self.server_use(entry))
                .collect(),
            handoffs: node
                .items_of("handoffs")
                .iter()
                .filter_map(|entry| self.handoff(entry))
                .collect(),
            output: node
                .get("output_schema")
                .map(|schema| self.schema(Some(schema))),
            stop_at: node.get("tool_use_behavior").map_or(StopAt::Never, stop_at),
            checks: self.checks(node),
            max_turns: node.count_of("max_turns"),
            must_hand_off: node.is_set("must_hand_off"),
            permissions: self.permissions(node),
            steps: self.steps(node),
        };
        if let Some((key, _)) = node
            .entry("must_hand_off")
            .filter(|_| agent.must_hand_off && node.items_of("handoffs").is_empty())
        {
            self.problems.add(
                &key.span,
                format!("{} has nobody to hand off to", agent.name),
                "add `handoffs`",
            );
        }
        self.check_tool_names(&agent, node, &spans);
        self.check_models_can_host(&agent);
        agent
    }

    pub(super) fn description(&mut self, agent: AgentId) -> String {
        let node = self.declared.agents[agent.0].1.clone();
        self.prose_of(&node, "description")
            .or_else(|| self.prose_of(&node, "handoff_description"))
            .unwrap_or_default()
    }

    fn instructions(&mut self, node: &Node) -> Option<Instructions> {
        let Some(name) = node.get("prompt") else {
            return Some(Instructions::Text(
                node.items()
                    .iter()
                    .filter_map(|part| self.paragraph(part))
                    .collect(),
            ));
        };
        self.refuse(node, ["file", "optional", "raw"], "prompt");
        let server = self
            .required(node, "server", "a prompt")
            .and_then(|server| self.server_id(server))?;
        let args = node
            .get("args")
            .map_or(ValueTemplate::Map(Vec::new()), |args| {
                self.value_template(args, Use::Prose, Sees::default())
            });
        Some(Instructions::Prompt {
            server,
            name: name.text().into(),
            args,
        })
    }

    fn paragraph(&mut self, node: &Node) -> Option<Template> {
        if !node.is_map() {
            self.check_is_no_path(node);
            return Some(self.template(node, Use::Prose, Sees::default()));
        }
        let path = self.required(node, "file", "this part of the instructions")?;
        if !self.check_path_is_fixed(path) {
            return None;
        }
        if node.is_set("optional")
            && self
                .definition
                .read(&path.path())
                .is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
        {
            return None;
        }
        let source = self.read(path)?;
        // An AGENTS.md is written for many tools, and its braces and dollars are not ours.
        let is_raw = node
            .get("raw")
            .and_then(Node::flag)
            .unwrap_or(path.path().ends_with("AGENTS.md"));
        Some(if is_raw {
            Template::fixed(&source.text)
        } else {
            self.template_at(&path.span, &source.text, Use::Prose, Sees::default())
        })
    }

    fn handoff(&mut self, entry: &Node) -> Option<Handoff> {
        let parameters = self.schema(entry.get("parameters"));
        let fields = texts::fields(&parameters, &[]);
        let sees = Sees {
            names: &["from", "to", "args"],
            args: fields.as_deref(),
            data: false,
        };
        let on_handoff = entry
            .get("on_handoff")
            .and_then(|action| self.action(action, sees));
        let filter = entry
            .get("input_filter")
            .and_then(|filter| self.filter(filter));
        let when = self.when(entry);
        let target = self.required(entry, "to", "a handoff")?;
        let to = self.agent_id(target)?;
        let name = match entry.get("tool_name") {
            Some(name) => self.tool_name(name),
            None => names::for_agent(names::TRANSFER, self.agent_name(to)),
        };
        let description = self.prose_of(entry, "tool_description").unwrap_or_else(|| {
            let description = self.description(to);
            format!(
                "Handoff to the {} agent to handle the request. {description}",
                self.agent_name(to)
            )
        });
        let signature = Signature {
            name,
            description,
            parameters: parameters.clone(),
        };
        Some(Handoff {
            to,
            span: target.span.clone(),
            signature,
            on_handoff,
            filter,
            when,
        })
    }

    fn filter(&mut self, node: &Node) -> Option<Filter> {
        if !node.is_map() {
            return Some(if node.text() == "remove_all_tools" {
                Filter::RemoveAllTools
            } else {
                Filter::LastUserMessage
            });
        }
        match self.one_of(
            node,
            node,
            &[["keep_last"].as_slice(), &grammar::ACTION_KINDS].concat(),
        )? {
            ("keep_last", count) => Some(Filter::KeepLast(count.count()? as usize)),
            _ => self
                .action(node, Sees::names(&["messages"]))
                .map(Filter::Action),
        }
    }

    /// No two of an agent's tools share a name, and every name that it singles out is one of them.
    fn check_tool_names(&mut self, agent: &Agent, node: &Node, tool_spans: &[Span]) {
        let tools = agent.tools.iter().map(|tool| tool.name()).zip(tool_spans);
        let handoffs = agent
            .handoffs
            .iter()
            .map(|handoff| (handoff.signature.name.as_str(), &handoff.span));
        let mut offered = HashMap::new();
        for (name, span) in tools.chain(handoffs) {
            if let Some(first) = offered.insert(name, span) {
                let message = format!(
                    "{} has two tools named `{name}`; the other is at {first}",
                    agent.name
                );
                self.problems.add(
                    span,
                    message,
                    "remove one, or rename it with `name` or `tool_name`",
                );
            }
        }
        let choice = node
            .get("model_settings")
            .and_then(|settings| settings.get("tool_choice"));
        let choice = choice
            .filter(|_| matches!(agent.settings.tool_choice, Some(ToolChoice::Tool(_))))
            .map(name_ref);
        // Where a server may add tools, the run makes this check once it has their names.
        for named in agent
            .named_tools()
            .chain(&choice)
            .filter(|_| agent.servers.is_empty())
        {
            if !offered.keys().any(|name| named.matches(name)) {
                let message = format!("{} has no tool `{}`", agent.name, named.name);
                self.problems.add(
                    &named.span,
                    message,
                    text::suggest(&named.name, offered.keys()),
                );
            }
        }
    }
}

fn stop_at(node: &Node) -> StopAt {
    match node.text() {
        "stop_on_first_tool" => StopAt::FirstTool,
        "run_llm_again" => StopAt::Never,
        _ => StopAt::Tools(
            node.items_of("stop_at_tool_names")
                .iter()
                .map(name_ref)
                .collect(),
        ),
    }
}

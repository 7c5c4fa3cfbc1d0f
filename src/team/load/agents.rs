//! Loads agents, with their instructions and handoffs.

use std::collections::HashMap;

use super::models::Models;
use super::skills::skill_tool;
use super::substitution::TextKind;
use super::templates::{TemplateVars, known_arg_fields};
use super::{Loader, name_ref, name_refs, python};
use crate::team::{
    Agent, AgentId, Filter, Handoff, InstructionPart, Instructions, Owner, Signature, StopAt,
    Template, ToolChoice, ValueTemplate, grammar, names,
};
use crate::text;
use crate::yaml::{Node, Span};

/// The keys of a part of the instructions that is a file.
const FILE_KEYS: [&str; 3] = ["file", "optional", "raw"];

impl Loader<'_> {
    /// Loads every declared agent, in the order of their ids.
    pub(super) fn agents(&mut self, team_models: &Models) -> Vec<Agent> {
        let declared = self.declared.agents.clone();

        let mut agents = Vec::with_capacity(declared.len());
        for (index, (name, node)) in declared.values().enumerate() {
            let id = AgentId(index);
            let agent = self.owned_by(Owner::Agent(id), |loader| {
                loader.agent(id, name, node, team_models)
            });
            agents.push(agent);
        }
        agents
    }

    /// Loads one agent. It uses `team_models` unless it names models of its own.
    fn agent(&mut self, id: AgentId, name: &Node, node: &Node, team_models: &Models) -> Agent {
        if node.get("description").is_some()
            && let Some((other, _)) = node.entry("handoff_description")
        {
            self.problems.add(
                &other.span,
                "this is another spelling of `description`",
                "keep one of the two",
            );
        }

        // A shared tool's own span is its definition, so keep where this agent lists each one.
        let mut tools = Vec::new();
        let mut tool_spans = Vec::new();
        for entry in node.items_of("tools") {
            let loaded = if python::names_whole_file(entry) {
                self.tools_of_python_file(entry, node.items_of("tools"))
            } else {
                Vec::from_iter(self.tool_entry(entry))
            };
            for tool in loaded {
                tools.push(tool);
                tool_spans.push(entry.span.clone());
            }
        }

        let skills = self.skills(node);
        if let Some((key, _)) = node.entry("skills")
            && !skills.is_empty()
        {
            tools.push(skill_tool(&skills, &key.span));
            tool_spans.push(key.span.clone());
        }

        // The fields load in this order, which decides the order of problems and variables.
        let mut agent = Agent {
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
            skills,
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
            is_human: self.is_human(node),
            permissions: self.permissions(node),
            steps: self.steps(node),
            examples: self.own_examples(node),
            router: None,
        };
        agent.router = self.router(node, &mut agent.handoffs);

        if agent.must_hand_off
            && node.items_of("handoffs").is_empty()
            && let Some((key, _)) = node.entry("must_hand_off")
        {
            self.problems.add(
                &key.span,
                format!("{} has nobody to hand off to", agent.name),
                "add `handoffs`",
            );
        }
        self.check_tool_names(&agent, node, &tool_spans);
        self.check_models_can_host(&agent);
        agent
    }

    /// Returns an agent's description. It reads the declaration, so the agent need not be loaded
    /// yet.
    pub(super) fn description(&mut self, agent: AgentId) -> String {
        let node = self.declared.agents[agent.0].1.clone();
        self.prose_of(&node, "description")
            .or_else(|| self.prose_of(&node, "handoff_description"))
            .unwrap_or_default()
    }

    /// Loads `instructions`: an MCP server's prompt, or a list of texts, files and actions.
    fn instructions(&mut self, node: &Node) -> Option<Instructions> {
        let Some(name) = node.get("prompt") else {
            let parts = node
                .items()
                .iter()
                .filter_map(|part| self.instructions_part(part))
                .collect();
            return Some(Instructions::Parts(parts));
        };

        self.refuse(
            node,
            FILE_KEYS.into_iter().chain(grammar::ACTION_KINDS),
            "prompt",
        );
        let server_name = self.required(node, "server", "a prompt")?;
        let server = self.server_id(server_name)?;
        let args = match node.get("args") {
            Some(args) => self.value_template(args, TextKind::Prose, TemplateVars::default()),
            None => ValueTemplate::Map(Vec::new()),
        };
        Some(Instructions::Prompt {
            server,
            name: name.text().into(),
            args,
        })
    }

    /// Loads one text, file or action of the instructions.
    fn instructions_part(&mut self, node: &Node) -> Option<InstructionPart> {
        if !node.is_map() {
            self.check_is_no_path(node);
            let template = self.template(node, TextKind::Prose, TemplateVars::default());
            return Some(InstructionPart::Text(template));
        }

        let kinds = [["file"].as_slice(), &grammar::ACTION_KINDS].concat();
        let (kind, body) = self.one_of(node, node, &kinds)?;
        if kind == "file" {
            self.refuse(node, grammar::ACTION_SETTINGS, kind);
            return self
                .instructions_file(node, body)
                .map(InstructionPart::Text);
        }

        self.refuse(node, FILE_KEYS, kind);
        let action = self.action(node, TemplateVars::names(&["agent"]))?;
        Some(InstructionPart::Action(action))
    }

    /// Loads a file of the instructions. Returns None for an optional file that does not exist,
    /// and after a problem.
    fn instructions_file(&mut self, node: &Node, path: &Node) -> Option<Template> {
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
        let source = self.read_file(path)?;

        // An AGENTS.md is written for many tools, and its braces and dollars are not ours.
        let is_raw = node
            .get("raw")
            .and_then(Node::flag)
            .unwrap_or(path.path().ends_with("AGENTS.md"));
        if is_raw {
            return Some(Template::fixed(&source.text));
        }
        Some(self.template_at(
            &path.span,
            &source.text,
            TextKind::Prose,
            TemplateVars::default(),
        ))
    }

    /// Loads one entry of `handoffs`: an agent's name, or a mapping with `to`.
    pub(super) fn handoff(&mut self, entry: &Node) -> Option<Handoff> {
        let parameters = self.schema(entry.get("parameters"));
        let fields = known_arg_fields(&parameters, &[]);
        let template_vars = TemplateVars {
            names: &["from", "to", "args"],
            args: fields.as_deref(),
            ..TemplateVars::default()
        };
        let on_handoff = entry
            .get("on_handoff")
            .and_then(|action| self.action(action, template_vars));
        let filter = entry
            .get("input_filter")
            .and_then(|filter| self.input_filter(filter));
        let when = self.when(entry);
        let set = self.assignments(
            entry.get("set"),
            TemplateVars {
                names: &[],
                ..template_vars
            },
        );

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
            set,
        })
    }

    /// Loads a handoff's `input_filter`: a built-in filter's name, `keep_last` or an action.
    fn input_filter(&mut self, node: &Node) -> Option<Filter> {
        if !node.is_map() {
            return match node.text() {
                "remove_all_tools" => Some(Filter::RemoveAllTools),
                _ => Some(Filter::LastUserMessage),
            };
        }

        let kinds = [["keep_last"].as_slice(), &grammar::ACTION_KINDS].concat();
        let (kind, body) = self.one_of(node, node, &kinds)?;
        if kind == "keep_last" {
            return Some(Filter::KeepLast(body.count()? as usize));
        }
        self.action(node, TemplateVars::names(&["messages"]))
            .map(Filter::Action)
    }

    /// Checks that no two of an agent's tools share a name, and that every tool that its settings
    /// name is one of them.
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

        // Where a server may add tools, the run makes the next check once it has their names.
        if !agent.servers.is_empty() {
            return;
        }

        let forced_tool = match agent.settings.tool_choice {
            Some(ToolChoice::Tool(_)) => node
                .get("model_settings")
                .and_then(|settings| settings.get("tool_choice"))
                .map(name_ref),
            _ => None,
        };
        for named in agent.named_tools().chain(&forced_tool) {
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

/// Reads `tool_use_behavior`, which says whether a tool's result ends the agent's turn.
fn stop_at(node: &Node) -> StopAt {
    match node.text() {
        "stop_on_first_tool" => StopAt::FirstTool,
        "run_llm_again" => StopAt::Never,
        _ => StopAt::Tools(name_refs(node.items_of("stop_at_tool_names"))),
    }
}

//! Checks the agents, tools and arguments that a case names against its team.
//!
//! Without this, a misspelled name under `not_called` would pass for ever.

use serde_json::{Map, Value};

use crate::team::{Agent, NameRef, StepKind, Team};
use crate::text;
use crate::yaml::{Node, Problems};

/// Checks the names in one case while it is loaded.
pub(super) struct NameChecker<'a> {
    /// The team under test.
    pub team: &'a Team,
    /// Where mistakes in the test file are reported.
    pub problems: &'a mut Problems,
    /// The tool names that only a server could have. They are checked when the case runs.
    pub server_tools: Vec<NameRef>,
}

impl NameChecker<'_> {
    /// Returns the name of the agent that `name` refers to. If there is none, reports that and
    /// returns an empty string.
    pub fn agent(&mut self, name: &Node) -> String {
        match self.team.named(name, self.problems) {
            Some(id) => self.team[id].name.clone(),
            None => String::new(),
        }
    }

    /// Returns a reference to the tool `name`. An unknown name is reported, unless a server may
    /// have such a tool.
    pub fn tool(&mut self, name: &Node) -> NameRef {
        let tool = NameRef {
            name: name.text().into(),
            span: name.span.clone(),
        };

        let known = callable_names(self.team);
        if known.contains(&tool.name.as_str()) {
            return tool;
        }

        let agents = &self.team.agents;
        if agents.iter().any(|agent| !agent.servers.is_empty()) {
            self.server_tools.push(tool.clone());
        } else {
            self.problems.add(
                &name.span,
                format!("the team has no tool `{}`", tool.name),
                text::suggest(&tool.name, known),
            );
        }
        tool
    }

    /// Returns fields of the state with their values. Reports a field that is not declared, and a
    /// value that does not fit.
    pub fn state<'n>(
        &mut self,
        entries: impl IntoIterator<Item = &'n (Node, Node)>,
    ) -> Map<String, Value> {
        let fields = &self.team.state;

        let mut values = Map::new();
        for (name, value) in entries {
            // Where the field is a string, `1.50` and `true` are text.
            let as_text = value.is_scalar() && !value.is_null();
            let accepted = match fields.accept(name.text(), value.json()) {
                Err(_) if as_text => fields.accept(name.text(), value.text().into()),
                accepted => accepted,
            };

            match accepted {
                Ok(value) => {
                    values.insert(name.text().into(), value);
                }
                Err(reason) => {
                    let help = text::suggest(name.text(), fields.names());
                    self.problems.add(&name.span, reason, help);
                }
            }
        }
        values
    }

    /// Reports each key of `args` that is not an argument of the tool, if its arguments are known.
    pub fn check_arguments(&mut self, tool_name: &str, args: &Node) {
        let tools: Vec<_> = self
            .team
            .all_tools()
            .filter(|tool| tool.name() == tool_name)
            .collect();
        let may_take_any_argument = tools
            .iter()
            .any(|tool| tool.infers_parameters || !tool.signature.parameters.is_closed());
        if tools.is_empty() || may_take_any_argument {
            return;
        }

        let mut known = Vec::new();
        for tool in &tools {
            known.extend(tool.signature.parameters.names());
            known.extend(tool.bind.iter().map(|(name, _)| name.as_str()));
        }

        for (name, _) in args.entries() {
            if !known.contains(&name.text()) {
                self.problems.add(
                    &name.span,
                    format!("`{tool_name}` has no argument `{}`", name.text()),
                    text::suggest(name.text(), &known),
                );
            }
        }
    }
}

/// Returns every name that a case may use as a tool's: tools, handoffs and action steps.
fn callable_names(team: &Team) -> Vec<&str> {
    let tools = team.all_tools().map(|tool| tool.name());
    let handoffs = team
        .agents
        .iter()
        .flat_map(|agent| &agent.handoffs)
        .map(|handoff| handoff.signature.name.as_str());
    let action_steps = team
        .agents
        .iter()
        .flat_map(Agent::all_steps)
        .filter(|step| matches!(step.kind, StepKind::Action { .. }))
        .map(|step| step.name.as_str());

    tools.chain(handoffs).chain(action_steps).collect()
}

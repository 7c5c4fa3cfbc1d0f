//! Loads guardrails and hooks.

use regex::Regex;

use super::templates::TemplateVars;
use super::{Loader, name_refs};
use crate::team::{Agent, Checks, Guardrail, Hook, Judge, grammar};
use crate::text;
use crate::yaml::{Node, Problems};

/// The fields of a run's result object, which `on_pause` and `on_end` hooks may use.
const RUN_RESULT_FIELDS: &[&str] = &[
    "run",
    "session",
    "status",
    "last_agent",
    "path",
    "final_output",
    "state",
    "steps",
    "usage",
    "usage_by_agent",
    "citations",
    "files",
    "pending",
    "error",
];

impl Loader<'_> {
    /// Loads the guardrails and hooks of `owner`, which is the team file or an agent.
    pub(super) fn checks(&mut self, owner: &Node) -> Checks {
        for guardrail in owner.items_of("output_guardrails") {
            self.refuse(guardrail, ["parallel"], "output_guardrails");
        }

        Checks {
            input_guardrails: self.guardrails(owner, "input_guardrails"),
            output_guardrails: self.guardrails(owner, "output_guardrails"),
            before_tool: self.hooks(owner, "before_tool", &["agent", "tool", "args"]),
            after_tool: self.hooks(owner, "after_tool", &["agent", "tool", "args", "result"]),
            before_finish: self.hooks(owner, "before_finish", &["agent", "input", "final_output"]),
            on_pause: self.hooks(owner, "on_pause", RUN_RESULT_FIELDS),
            on_end: self.hooks(owner, "on_end", RUN_RESULT_FIELDS),
        }
    }

    /// Loads the hooks under `hooks.<key>`, whose templates may use `var_names`.
    fn hooks(&mut self, owner: &Node, key: &str, var_names: &[&str]) -> Vec<Hook> {
        let Some(section) = owner.get("hooks") else {
            return Vec::new();
        };

        let mut hooks = Vec::new();
        for node in section.items_of(key) {
            if let Some(action) = self.action(node, TemplateVars::names(var_names)) {
                let tools = name_refs(node.items_of("tools"));
                hooks.push(Hook { tools, action });
            }
        }
        hooks
    }

    /// Loads the guardrails that `owner` lists under `key`.
    fn guardrails(&mut self, owner: &Node, key: &str) -> Vec<Guardrail> {
        owner
            .items_of(key)
            .iter()
            .filter_map(|node| self.guardrail(node))
            .collect()
    }

    /// Loads one guardrail, which is judged by a pattern, an agent or an action.
    fn guardrail(&mut self, node: &Node) -> Option<Guardrail> {
        let kinds = [["pattern", "agent"].as_slice(), &grammar::ACTION_KINDS].concat();
        let (kind, body) = self.one_of(node, node, &kinds)?;
        if !grammar::ACTION_KINDS.contains(&kind) {
            self.refuse(node, grammar::ACTION_SETTINGS, kind);
        }
        let propagate_session = node.is_set("propagate_session");

        let (default_name, judge) = match kind {
            "pattern" => {
                self.refuse(node, ["trip_when", "propagate_session", "parallel"], kind);
                let regex = pattern(body, &mut self.problems)?;
                ("pattern".into(), Judge::Pattern(regex))
            }
            "agent" => {
                let agent = self.agent_id(body)?;
                (self.agent_name(agent).into(), Judge::Agent(agent))
            }
            _ => {
                let mut names = vec!["agent", "text"];
                names.extend(propagate_session.then_some("messages"));
                let action = self.action(node, TemplateVars::names(&names))?;
                (action.label(), Judge::Action(action))
            }
        };

        let name = node.string_of("name").unwrap_or(default_name);
        let trip_when = node
            .get("trip_when")
            .and_then(|condition| self.condition(condition, TemplateVars::names(&["output"])));
        Some(Guardrail {
            name,
            span: node.span.clone(),
            message: self.prose_of(node, "message"),
            judge,
            trip_when,
            propagate_session,
            parallel: node.is_set("parallel"),
        })
    }

    /// Reports each tool name in a hook, rule or condition that matches no tool, since such a typo
    /// silently removes a safeguard. Where a server may add tools, the run makes this check once it
    /// has their names.
    pub(super) fn check_tools_exist(&mut self, team: &Checks, agents: &[Agent]) {
        self.named_tools
            .extend(team.hooks().flat_map(|hook| &hook.tools).cloned());
        if agents.iter().any(|agent| !agent.servers.is_empty()) {
            return;
        }

        let agent_tools = agents
            .iter()
            .flat_map(|agent| &agent.tools)
            .map(|tool| tool.name());
        let tool_names = agent_tools.chain(self.tools.keys().map(String::as_str));
        for pattern in &self.named_tools {
            if tool_names.clone().any(|tool| pattern.matches(tool)) {
                continue;
            }
            self.problems.add(
                &pattern.span,
                format!("`{}` matches no tool", pattern.name),
                text::suggest(&pattern.name, tool_names.clone()),
            );
        }
    }
}

/// Compiles the regular expression at `node`. Reports a problem and returns None if it is invalid.
pub fn pattern(node: &Node, problems: &mut Problems) -> Option<Regex> {
    if node.text().contains('\u{8}') {
        problems.add(
            &node.span,
            "in double quotes, YAML reads `\\b` as a backspace",
            "put the pattern in single quotes",
        );
    }

    match Regex::new(node.text()) {
        Ok(regex) => Some(regex),
        Err(error) => {
            // The error quotes the pattern first, which the problem's snippet already shows.
            let full_message = error.to_string();
            let reason = full_message.rsplit("error: ").next().unwrap_or_default();
            problems.add(
                &node.span,
                format!("this is not a valid regular expression: {reason}"),
                "put `\\` before a sign that is meant literally",
            );
            None
        }
    }
}

//! Guardrails and hooks.

use regex::Regex;

use super::Loader;
use super::servers::name_ref;
use super::texts::Sees;
use crate::team::{Agent, Checks, Guardrail, Hook, Judge, grammar};
use crate::text;
use crate::yaml::Node;

const RESULT: &[&str] = &[
    "run",
    "session",
    "status",
    "last_agent",
    "path",
    "final_output",
    "steps",
    "usage",
    "usage_by_agent",
    "citations",
    "files",
    "pending",
    "error",
];

impl Loader<'_> {
    pub(super) fn checks(&mut self, owner: &Node) -> Checks {
        let mut guardrails = |key| {
            owner
                .items_of(key)
                .iter()
                .filter_map(|node| self.guardrail(node))
                .collect()
        };
        let (input_guardrails, output_guardrails) = (
            guardrails("input_guardrails"),
            guardrails("output_guardrails"),
        );
        let mut hooks = |key, names| {
            let nodes = owner
                .get("hooks")
                .map_or([].as_slice(), |hooks| hooks.items_of(key));
            let hook = |node: &Node| {
                let action = self.action(node, Sees::names(names))?;
                Some(Hook {
                    tools: node.items_of("tools").iter().map(name_ref).collect(),
                    action,
                })
            };
            nodes.iter().filter_map(hook).collect()
        };
        Checks {
            input_guardrails,
            output_guardrails,
            before_tool: hooks("before_tool", &["agent", "tool", "args"]),
            after_tool: hooks("after_tool", &["agent", "tool", "args", "result"]),
            before_finish: hooks("before_finish", &["agent", "input", "final_output"]),
            on_pause: hooks("on_pause", RESULT),
            on_end: hooks("on_end", RESULT),
        }
    }

    fn guardrail(&mut self, node: &Node) -> Option<Guardrail> {
        let (kind, body) = self.one_of(
            node,
            node,
            &[["pattern", "agent"].as_slice(), &grammar::ACTION_KINDS].concat(),
        )?;
        if !grammar::ACTION_KINDS.contains(&kind) {
            self.refuse(node, ["data", "env", "cwd", "timeout"], kind);
        }
        let (name, judge) = match kind {
            "pattern" => (
                "pattern".into(),
                Judge::Pattern(pattern(body, &mut self.problems)?),
            ),
            "agent" => {
                let agent = self.agent_id(body)?;
                (self.agent_name(agent).into(), Judge::Agent(agent))
            }
            _ => {
                let action = self.action(node, Sees::names(&["agent", "text"]))?;
                (action.label(), Judge::Action(action))
            }
        };
        let name = node.string_of("name").unwrap_or(name);
        Some(Guardrail {
            name,
            span: node.span.clone(),
            message: self.prose_of(node, "message"),
            judge,
        })
    }

    /// A hook, rule or condition whose tool matches nothing is a gate that a typo has removed.
    /// Where a server may add tools, the run makes this check once it has their names.
    pub(super) fn check_tools_exist(&mut self, team: &Checks, agents: &[Agent]) {
        self.named_tools
            .extend(team.hooks().flat_map(|hook| &hook.tools).cloned());
        if agents.iter().any(|agent| !agent.servers.is_empty()) {
            return;
        }
        let in_place = agents
            .iter()
            .flat_map(|agent| &agent.tools)
            .map(|tool| tool.name());
        let all = in_place.chain(self.tools.keys().map(String::as_str));
        for pattern in self
            .named_tools
            .iter()
            .filter(|pattern| !all.clone().any(|tool| pattern.matches(tool)))
        {
            self.problems.add(
                &pattern.span,
                format!("`{}` matches no tool", pattern.name),
                text::suggest(&pattern.name, all.clone()),
            );
        }
    }
}

/// The regular expression that `node` holds.
pub fn pattern(node: &Node, problems: &mut crate::yaml::Problems) -> Option<Regex> {
    if node.text().contains('\u{8}') {
        problems.add(
            &node.span,
            "in double quotes, YAML reads `\\b` as a backspace",
            "put the pattern in single quotes",
        );
    }
    let regex = Regex::new(node.text()).map_err(|error| {
        let why = error.to_string();
        let why = why.rsplit("error: ").next().unwrap_or_default();
        problems.add(
            &node.span,
            format!("this is not a valid regular expression: {why}"),
            "put `\\` before a sign that is meant literally",
        );
    });
    regex.ok()
}

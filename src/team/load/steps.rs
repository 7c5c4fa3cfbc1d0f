//! An agent's `steps`.

use std::collections::HashSet;

use super::Loader;
use super::texts::{Sees, Use};
use crate::team::{FixedStep, StepKind, Template, ValueTemplate, grammar};
use crate::yaml::Node;

const SEES: Sees = Sees {
    names: &["input", "output", "item", "outputs"],
    args: None,
    data: false,
};
const FORMS: [&str; 3] = ["agent", "parallel", "repeat"];
/// What belongs to an agent that has a model of its own.
const MODEL_KEYS: [&str; 10] = [
    "instructions",
    "tools",
    "handoffs",
    "mcp_servers",
    "model",
    "model_settings",
    "tool_use_behavior",
    "must_hand_off",
    "max_turns",
    "hooks",
];

impl Loader<'_> {
    pub(super) fn steps(&mut self, agent: &Node) -> Vec<FixedStep> {
        let Some((key, steps)) = agent.entry("steps") else {
            return Vec::new();
        };
        self.refuse(agent, MODEL_KEYS, "steps");
        self.step_list(key, steps)
    }

    fn step_list(&mut self, at: &Node, list: &Node) -> Vec<FixedStep> {
        if list.items().is_empty() {
            self.problems.add(
                &at.span,
                "there are no steps here",
                "list at least one agent or action",
            );
        }
        list.items()
            .iter()
            .filter_map(|node| self.step(node))
            .collect()
    }

    fn step(&mut self, node: &Node) -> Option<FixedStep> {
        let (form, body) = if node.is_map() {
            self.one_of(
                node,
                node,
                &[FORMS.as_slice(), &grammar::ACTION_KINDS].concat(),
            )?
        } else {
            ("agent", node)
        };
        self.refuse(
            node,
            ["until", "max"].into_iter().filter(|_| form != "repeat"),
            form,
        );
        self.refuse(
            node,
            ["data", "env", "cwd", "timeout", "idempotent"]
                .into_iter()
                .filter(|_| FORMS.contains(&form)),
            form,
        );
        let (name, kind) = match form {
            "agent" => self
                .agent_id(body)
                .map(|agent| (self.agent_name(agent).into(), StepKind::Agent(agent)))?,
            "parallel" => (form.into(), self.parallel(node, body)),
            "repeat" => {
                let (steps, until) = (
                    self.step_list(node, body),
                    node.get("until")
                        .and_then(|until| self.condition(until, SEES)),
                );
                (
                    form.into(),
                    StepKind::Repeat {
                        steps,
                        until,
                        max: self.required(node, "max", "`repeat`")?.count()?,
                    },
                )
            }
            _ => {
                let action = self.action(node, SEES)?;
                (
                    action.label(),
                    StepKind::Action {
                        idempotent: node
                            .get("idempotent")
                            .and_then(Node::flag)
                            .unwrap_or(action.is_idempotent()),
                        action,
                    },
                )
            }
        };
        let input = node
            .get("input")
            .map(|input| self.value_template(input, Use::Prose, SEES));
        let step = FixedStep {
            name: node.string_of("name").unwrap_or(name),
            input,
            kind,
        };
        let Some(items) = node.get("for_each") else {
            return Some(step);
        };
        let items = match items.is_scalar() && !Template::has_jinja(items.text()) {
            true => ValueTemplate::Text(self.template_at(
                &items.span,
                &format!("{{{{ {} }}}}", items.text()),
                Use::Prose,
                SEES,
            )),
            false => self.value_template(items, Use::Prose, SEES),
        };
        Some(FixedStep {
            name: step.name.clone(),
            input: None,
            kind: StepKind::ForEach {
                items,
                step: step.into(),
            },
        })
    }

    fn parallel(&mut self, node: &Node, branches: &Node) -> StepKind {
        let (steps, mut names) = (self.step_list(node, branches), HashSet::new());
        if let Some(repeated) = steps.iter().find(|step| !names.insert(&step.name)) {
            self.problems.add(
                &branches.span,
                format!("two branches are named `{}`", repeated.name),
                "give one its own `name`",
            );
        }
        StepKind::Parallel(steps)
    }
}

//! Loads an agent's `steps`, a fixed workflow that takes the place of a model.

use std::collections::HashSet;

use super::Loader;
use super::substitution::TextKind;
use super::templates::TemplateVars;
use crate::team::{FixedStep, Repeat, StepKind, Template, ValueTemplate, grammar};
use crate::yaml::Node;

/// The variables that a step's templates and conditions may use.
const STEP_VARS: TemplateVars = TemplateVars {
    names: &["input", "output", "item", "outputs"],
    args: None,
    has_data: false,
    needs_state_set: false,
};
/// The keys that make a step something other than an action.
const NON_ACTION_FORMS: [&str; 3] = ["agent", "parallel", "repeat"];
/// The keys of an agent that has a model of its own, which mean nothing beside `steps`.
const MODEL_KEYS: [&str; 11] = [
    "instructions",
    "skills",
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
    /// Loads an agent's steps. Returns an empty list if it has none.
    pub(super) fn steps(&mut self, agent: &Node) -> Vec<FixedStep> {
        let Some((key, steps)) = agent.entry("steps") else {
            return Vec::new();
        };
        self.refuse(agent, MODEL_KEYS, "steps");
        self.step_list(key, steps)
    }

    /// Loads a list of steps, and reports at `report_at` if it is empty.
    fn step_list(&mut self, report_at: &Node, list: &Node) -> Vec<FixedStep> {
        if list.items().is_empty() {
            self.problems.add(
                &report_at.span,
                "there are no steps here",
                "list at least one agent or action",
            );
        }

        list.items()
            .iter()
            .filter_map(|node| self.step(node))
            .collect()
    }

    /// Loads one step: an agent's name, or a mapping.
    fn step(&mut self, node: &Node) -> Option<FixedStep> {
        let (form, body) = if node.is_map() {
            let forms = [
                NON_ACTION_FORMS.as_slice(),
                &grammar::ACTION_KINDS,
                &["search"],
            ]
            .concat();
            self.one_of(node, node, &forms)?
        } else {
            ("agent", node)
        };
        if form != "search" {
            self.refuse(node, ["results"], form);
        }
        if form != "repeat" {
            self.refuse(node, ["until", "max", "on_max"], form);
        }
        if NON_ACTION_FORMS.contains(&form) {
            self.refuse(node, grammar::ACTION_SETTINGS, form);
            self.refuse(node, ["idempotent"], form);
        }
        if ["parallel", "repeat"].contains(&form) {
            self.refuse(node, ["propagate_session"], form);
        }

        let (default_name, kind) = self.step_kind(node, form, body)?;
        let input = node
            .get("input")
            .map(|input| self.value_template(input, TextKind::Prose, STEP_VARS));
        let step = FixedStep {
            name: node.string_of("name").unwrap_or(default_name),
            input,
            kind,
            when: node
                .get("when")
                .and_then(|when| self.condition(when, STEP_VARS)),
            skips_on_error: node.get("on_error").is_some_and(|it| it.text() == "skip"),
            set: self.assignments(node.get("set"), STEP_VARS),
            propagate_session: node.is_set("propagate_session"),
        };

        match node.get("for_each") {
            Some(items) => Some(self.for_each(items, step)),
            None => Some(step),
        }
    }

    /// Wraps `step` in a loop over `items`. Its `set` moves to the loop, and so does its `when`
    /// unless that reads `item`.
    fn for_each(&mut self, items: &Node, mut step: FixedStep) -> FixedStep {
        let is_item = |name: &String| name.split('.').next() == Some("item");

        let is_cap = |field: &&str| {
            let is_read = step
                .when
                .as_ref()
                .is_some_and(|when| when.names().iter().any(is_item) && when.reads_field(field));
            is_read && step.set.as_ref().is_some_and(|set| set.writes(field))
        };
        if let Some(field) = self.state.names().find(is_cap) {
            let message = format!(
                "every item would see the same `state.{field}`, as `set` comes after them all"
            );
            let help = "check the whole list in an earlier step, or use `repeat`";
            self.problems.add(&items.span, message, help);
        }

        FixedStep {
            name: step.name.clone(),
            input: None,
            when: step.when.take_if(|when| !when.names().iter().any(is_item)),
            skips_on_error: false,
            set: step.set.take(),
            propagate_session: false,
            kind: StepKind::ForEach {
                items: self.for_each_items(items),
                step: step.into(),
            },
        }
    }

    /// Returns a step's default name and what it does. `body` is the value of the key `form`.
    fn step_kind(&mut self, node: &Node, form: &str, body: &Node) -> Option<(String, StepKind)> {
        match form {
            "agent" => {
                let agent = self.agent_id(body)?;
                Some((self.agent_name(agent).into(), StepKind::Agent(agent)))
            }
            "parallel" => Some((form.into(), self.parallel(node, body))),
            "repeat" => {
                let steps = self.step_list(node, body);
                let until = node
                    .get("until")
                    .and_then(|until| self.condition(until, STEP_VARS));
                let max = self.required(node, "max", "`repeat`")?.count()?;
                let repeat = Repeat {
                    steps,
                    until,
                    max,
                    continues_at_max: node.get("on_max").is_some_and(|it| it.text() == "continue"),
                };
                Some((form.into(), StepKind::Repeat(repeat)))
            }
            _ => {
                let mut names = STEP_VARS.names.to_vec();
                names.extend(node.is_set("propagate_session").then_some("messages"));
                let action = self.action_of_kind(node, form, body, TemplateVars::names(&names))?;
                let name = action.label();
                let idempotent = node
                    .get("idempotent")
                    .and_then(Node::flag)
                    .unwrap_or(action.is_idempotent());
                Some((name, StepKind::Action { idempotent, action }))
            }
        }
    }

    /// Loads the items of `for_each`. A text without braces is read as one Jinja expression.
    fn for_each_items(&mut self, items: &Node) -> ValueTemplate {
        if items.is_scalar() && !Template::has_jinja(items.text()) {
            let source = format!("{{{{ {} }}}}", items.text());
            ValueTemplate::Text(self.template_at(&items.span, &source, TextKind::Prose, STEP_VARS))
        } else {
            self.value_template(items, TextKind::Prose, STEP_VARS)
        }
    }

    /// Loads the branches of `parallel`. Their names must differ, as each is a key of the output.
    fn parallel(&mut self, node: &Node, branches: &Node) -> StepKind {
        let steps = self.step_list(node, branches);

        let mut names = HashSet::new();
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

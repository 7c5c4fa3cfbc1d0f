//! Loads `state`, the `set` blocks that write it, and `timezone`.

use std::sync::Arc;

use super::Loader;
use super::substitution::TextKind;
use super::templates::TemplateVars;
use crate::team::time::Zone;
use crate::team::{Assignments, Role, Schema, StateFields, ValueTemplate};
use crate::text;
use crate::yaml::Node;

impl Loader<'_> {
    /// Loads the top-level `state`. Its fields are written like those of `vars`, and may be `once`.
    pub(super) fn state_fields(&mut self, node: Option<&Node>) -> StateFields {
        let Some(node) = node else {
            return StateFields::default();
        };

        let mut once = Vec::new();
        let mut fields = Vec::new();
        for (name, field) in node.entries() {
            if self.is_once(field) {
                once.push(name.text().to_owned());
            }
            fields.push((name.clone(), without_once(field)));
        }

        let mut json = self.schema(Some(&node.with_entries(fields))).json().clone();
        json["required"] = serde_json::json!([]);
        let state = StateFields {
            schema: Schema::new(json, true),
            once,
        };

        for (name, default) in state.defaults() {
            if let Err(reason) = state.accept(&name, default)
                && let Some(field) = node.get(&name)
            {
                let message = format!("this default cannot be stored: {reason}");
                self.problems.add(&field.span, message, "fix or remove it");
            }
        }
        state
    }

    /// Returns whether a field has `once: true`, and reports a `once` that cannot work.
    fn is_once(&mut self, field: &Node) -> bool {
        let Some(once) = field.get("once") else {
            return false;
        };

        if once.flag().is_none() {
            let message = "expected `true` or `false`";
            self.problems.add(&once.span, message, "write `once: true`");
        }
        if field.is_set("once") && field.get("default").is_some() {
            let message = "a `once` field with a default could never be set";
            self.problems.add(&once.span, message, "remove the default");
        }
        field.is_set("once")
    }

    /// Loads a `set` block. Its templates see `result`, besides `template_vars`.
    pub(super) fn assignments(
        &mut self,
        node: Option<&Node>,
        template_vars: TemplateVars,
    ) -> Option<Arc<Assignments>> {
        let node = node?;
        let names = [template_vars.names, &["args", "result"]].concat();
        let template_vars = TemplateVars {
            names: &names,
            ..template_vars
        };

        let mut fields = Vec::new();
        let mut templates = Vec::new();
        for (name, value) in node.entries() {
            let template = self.value_template(value, TextKind::Prose, template_vars);
            self.check_assignment(name, value, &template);
            fields.push(name.text().to_owned());
            templates.push((name.text().to_owned(), template));
        }

        self.state_writes.extend(fields.iter().cloned());
        Some(Arc::new(Assignments {
            fields,
            template: ValueTemplate::Map(templates),
        }))
    }

    /// Reports an undeclared field, and a fixed value that is plainly a mistake.
    fn check_assignment(&mut self, name: &Node, value: &Node, template: &ValueTemplate) {
        let field = name.text();
        if !self.state.names().any(|declared| declared == field) {
            let message = format!("`{field}` is not declared under `state`");
            let help = text::suggest(field, self.state.names());
            self.problems.add(&name.span, message, help);
            return;
        }

        let is_fixed = match template {
            ValueTemplate::Fixed(_) => true,
            ValueTemplate::Text(template) => template.constant().is_some(),
            ValueTemplate::List(_) | ValueTemplate::Map(_) => false,
        };
        if !is_fixed {
            return;
        }

        let text = value.text();
        let variable = text.split(['.', '[']).next().unwrap_or(text);
        if ["result", "args", "state", "vars"].contains(&variable) {
            let message = "this would store the words themselves";
            let help = format!("write it as a template: \"{{{{ {text} }}}}\"");
            self.problems.add(&value.span, message, help);
        } else if let Err(reason) = self.state.accept(field, value.json()) {
            let help = "fix the value, or the field under `state`";
            self.problems.add(&value.span, reason, help);
        }
    }

    /// Loads the top-level `timezone`.
    pub(super) fn timezone(&mut self, node: Option<&Node>) -> Zone {
        let Some(node) = node else {
            return Zone::default();
        };

        // A variable that is not set gives an empty name. A run reports that variable.
        let name = self.constant(node, TextKind::Setting(Role::Other));
        let zone = Zone::named(&name);
        if zone.is_none() && !name.is_empty() {
            let message = format!("there is no time zone `{name}`");
            let help = "use a name such as Asia/Kolkata, America/New_York or UTC";
            self.problems.add(&node.span, message, help);
        }
        zone.unwrap_or_default()
    }
}

/// Returns a field without its `once`, which is no JSON Schema keyword.
fn without_once(field: &Node) -> Node {
    if field.entry("once").is_none() {
        return field.clone();
    }

    let entries = field.entries().iter();
    field.with_entries(entries.filter(|(key, _)| key.text() != "once").cloned())
}

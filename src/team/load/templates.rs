//! Loads Jinja templates and conditions, and checks that they use only variables that exist where
//! they stand.

use std::collections::HashSet;

use super::Loader;
use super::substitution::TextKind;
use crate::team::{Condition, NameRef, Schema, Template, ValueTemplate};
use crate::text;
use crate::yaml::{Node, Span};

/// The methods that a template may call on `vars` or `args`, which are not fields.
const MAP_METHODS: [&str; 4] = ["get", "items", "keys", "values"];

/// The variables that every template may use.
const GLOBAL_VARS: [&str; 6] = ["vars", "state", "session", "today", "now", "workspace"];

/// The variables that a template may use where it stands, besides the global ones.
#[derive(Clone, Copy, Default)]
pub(super) struct TemplateVars<'a> {
    /// The top-level variables, such as `args` or `agent`.
    pub names: &'a [&'a str],
    /// All the fields of `args`, or None if they are not known.
    pub args: Option<&'a [&'a str]>,
    /// Whether the action has `data`, which is then a variable too.
    pub has_data: bool,
    /// Whether the template says whose data a call may touch. A field of the state that is not set
    /// yet is then an error.
    pub needs_state_set: bool,
}

impl<'a> TemplateVars<'a> {
    /// Returns the same variables, for a template that needs the state's fields to be set.
    pub fn needing_state_set(self) -> Self {
        Self {
            needs_state_set: true,
            ..self
        }
    }

    /// Returns these top-level variables, with no `data` and no known fields of `args`.
    pub fn names(names: &'a [&'a str]) -> Self {
        Self {
            names,
            ..Self::default()
        }
    }
}

impl Loader<'_> {
    /// Loads the text of `node` as a template.
    pub(super) fn template(
        &mut self,
        node: &Node,
        text_kind: TextKind,
        template_vars: TemplateVars,
    ) -> Template {
        self.template_at(&node.span, node.text(), text_kind, template_vars)
    }

    /// Loads `source` as a template, and reports its problems at `span`.
    pub(super) fn template_at(
        &mut self,
        span: &Span,
        source: &str,
        text_kind: TextKind,
        template_vars: TemplateVars,
    ) -> Template {
        let mut template = self
            .compile(span, source, text_kind)
            .unwrap_or_else(|| Template::fixed(source));
        let names = template.names();

        let reads_state = names.iter().any(|name| name.starts_with("state"));
        template.needs_state_set = template_vars.needs_state_set && reads_state;
        self.check_names(span, names, template_vars);
        template
    }

    /// Loads a JSON value in which every string is a template.
    pub(super) fn value_template(
        &mut self,
        node: &Node,
        text_kind: TextKind,
        template_vars: TemplateVars,
    ) -> ValueTemplate {
        if node.is_map() {
            let entry = |(key, value): &(Node, Node)| {
                (
                    key.text().into(),
                    self.value_template(value, text_kind, template_vars),
                )
            };
            ValueTemplate::Map(node.entries().iter().map(entry).collect())
        } else if node.is_list() {
            ValueTemplate::List(
                node.items()
                    .iter()
                    .map(|item| self.value_template(item, text_kind, template_vars))
                    .collect(),
            )
        } else {
            match node.json() {
                serde_json::Value::String(_) => {
                    ValueTemplate::Text(self.template(node, text_kind, template_vars))
                }
                other => ValueTemplate::Fixed(other),
            }
        }
    }

    /// Loads a condition, which is a Jinja expression without braces.
    pub(super) fn condition(
        &mut self,
        node: &Node,
        template_vars: TemplateVars,
    ) -> Option<Condition> {
        let help = "a condition is a Jinja expression, such as `args.amount > 200`";
        let condition = match Condition::new(node.text()) {
            Ok(condition) => condition,
            Err(reason) => {
                self.problems.add(&node.span, reason, help);
                return None;
            }
        };

        self.check_names(&node.span, condition.names(), template_vars);
        self.check_call_attributes(&node.span, &condition);
        Some(condition)
    }

    /// Checks the attributes of `calls` that a condition names in quotes, and records the tools
    /// that it compares with for the check that they exist.
    fn check_call_attributes(&mut self, span: &Span, condition: &Condition) {
        // Once calls are mapped to their arguments, any attribute may follow.
        let maps_to_args = condition.source.contains("attribute='args')");

        for (attribute, equal_to) in condition.quoted_attributes() {
            let root = attribute.split('.').next().unwrap_or(attribute);
            if !["tool", "args"].contains(&root) && !maps_to_args {
                self.problems.add(
                    span,
                    format!("a call has no `{attribute}`"),
                    "each of `calls` has `tool` and `args`, as in `args.amount`",
                );
            }
            if attribute == "tool"
                && let Some(name) = equal_to
            {
                self.named_tools.push(NameRef {
                    name: name.into(),
                    span: span.clone(),
                });
            }
        }
    }

    /// Loads the `when` of a tool or a handoff, if it has one.
    pub(super) fn when(&mut self, node: &Node) -> Option<Condition> {
        node.get("when")
            .and_then(|when| self.condition(when, TemplateVars::names(&["calls"])))
    }

    /// Reports each of the `used` dotted paths whose variable or first field does not exist, and
    /// notes what they read of the state and the time.
    fn check_names(&mut self, span: &Span, used: HashSet<String>, template_vars: TemplateVars) {
        let mut used: Vec<_> = used.into_iter().collect();
        used.sort();

        let vars: Vec<_> = self.vars.names().collect();
        let state: Vec<_> = self.state.names().collect();
        let mut known = template_vars.names.to_vec();
        known.extend(GLOBAL_VARS);
        if template_vars.has_data {
            known.push("data");
        }

        for path in &used {
            let mut parts = path.split('.');
            let root = parts.next().unwrap_or(path);
            let field = parts.next();
            let fields = match root {
                "vars" if self.vars.is_closed() => Some(vars.as_slice()),
                "state" => Some(state.as_slice()),
                "args" => template_vars.args,
                _ => None,
            };

            self.reads_time |= ["now", "today"].contains(&root);
            if let ("state", Some(field)) = (root, field) {
                self.state_reads.push(NameRef {
                    name: field.into(),
                    span: span.clone(),
                });
            }

            if !known.contains(&root) {
                let help = if template_vars.args.is_some_and(|args| args.contains(&root)) {
                    format!("did you mean `args.{root}`?")
                } else if vars.contains(&root) {
                    format!("did you mean `vars.{root}`?")
                } else if state.contains(&root) {
                    format!("did you mean `state.{root}`?")
                } else if root == "env" || root == root.to_uppercase() {
                    "settings read the environment as `${NAME}`".into()
                } else {
                    text::suggest(root, &known)
                };
                self.problems
                    .add(span, format!("`{root}` is not defined here"), help);
            } else if let Some(field) = field
                && let Some(fields) = fields
                && !fields.contains(&field)
                && !MAP_METHODS.contains(&field)
            {
                let section = if root == "args" { "parameters" } else { root };
                let message = format!("`{root}.{field}` is not declared under `{section}`");
                self.problems
                    .add(span, message, text::suggest(field, fields));
            }
        }
    }
}

/// Returns the fields that `args` can have, which are the schema's and the `bound` ones. Returns
/// None if the schema allows others too.
pub(super) fn known_arg_fields<'a>(
    schema: &'a Schema,
    bound: &'a [(Node, Node)],
) -> Option<Vec<&'a str>> {
    if !schema.is_closed() {
        return None;
    }

    let bound_names = bound.iter().map(|(name, _)| name.text());
    Some(schema.names().chain(bound_names).collect())
}

//! The two substitutions, `${ }` and `{{ }}`, and the rules on where each belongs.

use std::collections::HashSet;

use super::Loader;
use crate::team::{Condition, NameRef, Role, Schema, Template, ValueTemplate, Variable};
use crate::text;
use crate::yaml::{Node, Span};

/// The names that a template sees at some place, besides `vars` and `workspace`.
#[derive(Clone, Copy, Default)]
pub(super) struct Sees<'a> {
    pub names: &'a [&'a str],
    /// All the fields of `args`, where they are known.
    pub args: Option<&'a [&'a str]>,
    pub data: bool,
}

impl<'a> Sees<'a> {
    pub fn names(names: &'a [&'a str]) -> Self {
        Self {
            names,
            ..Self::default()
        }
    }
}

/// What kind of text is being read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    /// A model may read it, so the environment stays out.
    Prose,
    Setting(Role),
    /// A setting in which values of the run are percent-encoded.
    Url,
}

/// A `${NAME}` or `${NAME:-default}`.
struct Reference<'a> {
    name: &'a str,
    default: Option<&'a str>,
}

/// Splits a text into the literal pieces around its references. `$${` is a literal `${`.
fn split(mut text: &str) -> Result<(Vec<String>, Vec<Reference<'_>>), &'static str> {
    let (mut pieces, mut references, mut piece) = (Vec::new(), Vec::new(), String::new());
    while let Some((before, after)) = text.split_once("${") {
        piece.push_str(before);
        text = after;
        if !after.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
            piece.push_str("${");
        } else if piece.ends_with('$') {
            piece.push('{');
        } else {
            let (inside, rest) = after.split_once('}').ok_or("`${` has no closing `}`")?;
            let (name, default) = inside
                .split_once(":-")
                .map_or((inside, None), |(name, default)| (name, Some(default)));
            if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') || inside.contains("${")
            {
                return Err("`${ }` holds the name of an environment variable");
            }
            if piece.rfind("{{") > piece.rfind("}}") || piece.rfind("{%") > piece.rfind("%}") {
                return Err("`${ }` cannot stand inside `{{ }}`");
            }
            references.push(Reference { name, default });
            pieces.push(std::mem::take(&mut piece));
            text = rest;
        }
    }
    pieces.push(piece + text);
    Ok((pieces, references))
}

impl Loader<'_> {
    pub(super) fn template(&mut self, node: &Node, usage: Use, sees: Sees) -> Template {
        self.template_at(&node.span, node.text(), usage, sees)
    }

    pub(super) fn template_at(
        &mut self,
        span: &Span,
        source: &str,
        usage: Use,
        sees: Sees,
    ) -> Template {
        let template = self
            .compile(span, source, usage)
            .unwrap_or_else(|| Template::fixed(source));
        self.check_names(span, template.names(), sees);
        template
    }

    fn compile(&mut self, span: &Span, source: &str, usage: Use) -> Option<Template> {
        const SYNTAX: &str = "write `${NAME}` or `${NAME:-default}` for the environment, `{{ vars.name }}` \
                              for a value of the run, and `$${` for a literal `${`";
        let (pieces, references) = split(source)
            .map_err(|why| self.problems.add(span, why, SYNTAX))
            .ok()?;
        let mut settings: Vec<String> = match (usage, references.first()) {
            (Use::Url, _) => references
                .iter()
                .map(|reference| self.look_up(span, reference, Role::Target))
                .collect(),
            (Use::Setting(role), _) => references
                .iter()
                .map(|reference| self.look_up(span, reference, role))
                .collect(),
            (Use::Prose, None) => Vec::new(),
            (Use::Prose, Some(Reference { name, .. })) => {
                let help = format!(
                    "declare it under `vars` and write `{{{{ vars.name }}}}`, or write `$${{{name}}}` to keep it as text"
                );
                self.problems.add(
                    span,
                    format!("`${{{name}}}` is not read in text that a model can see"),
                    help,
                );
                return None;
            }
        };
        // `${BASE}/orders` is right whether or not the base ends in a slash.
        for (value, after) in settings
            .iter_mut()
            .zip(&pieces[1..])
            .filter(|_| usage == Use::Url)
        {
            if after.starts_with('/') && !value.ends_with("//") && value.ends_with('/') {
                value.pop();
            }
        }
        let help = "fix it, or put literal braces between `{% raw %}` and `{% endraw %}`";
        Template::new(source, &pieces, settings, usage == Use::Url)
            .map_err(|why| self.problems.add(span, why, help))
            .ok()
    }

    fn look_up(&mut self, span: &Span, reference: &Reference, role: Role) -> String {
        let value = self.environment.get(reference.name);
        self.variables.push(Variable {
            name: reference.name.into(),
            value: value.map(Into::into),
            has_default: reference.default.is_some(),
            role,
            owner: self.owner.clone(),
            span: span.clone(),
        });
        value.or(reference.default).unwrap_or_default().into()
    }

    /// A text that is fixed before any run: a setting, or a description.
    pub(super) fn constant(&mut self, node: &Node, usage: Use) -> String {
        self.constant_at(&node.span, node.text(), usage)
    }

    pub(super) fn constant_at(&mut self, span: &Span, source: &str, usage: Use) -> String {
        let Some(template) = self.compile(span, source, usage) else {
            return source.into();
        };
        let fixed = template
            .names()
            .is_empty()
            .then(|| template.text(&Default::default()).ok())
            .flatten();
        fixed.unwrap_or_else(|| {
            let help = match usage {
                Use::Prose => "move that part into the instructions",
                Use::Setting(_) | Use::Url => "write `${NAME}` to read the environment",
            };
            self.problems.add(
                span,
                "`{{ }}` has no values here: this is fixed before any run",
                help,
            );
            source.into()
        })
    }

    pub(super) fn prose_of(&mut self, node: &Node, key: &str) -> Option<String> {
        node.get(key)
            .map(|text| self.constant(text, Use::Prose).trim_end().to_owned())
    }

    pub(super) fn value_template(&mut self, node: &Node, usage: Use, sees: Sees) -> ValueTemplate {
        if node.is_map() {
            let entry = |(key, value): &(Node, Node)| {
                (key.text().into(), self.value_template(value, usage, sees))
            };
            ValueTemplate::Map(node.entries().iter().map(entry).collect())
        } else if node.is_list() {
            ValueTemplate::List(
                node.items()
                    .iter()
                    .map(|item| self.value_template(item, usage, sees))
                    .collect(),
            )
        } else {
            match node.json() {
                serde_json::Value::String(_) => {
                    ValueTemplate::Text(self.template(node, usage, sees))
                }
                other => ValueTemplate::Fixed(other),
            }
        }
    }

    pub(super) fn condition(&mut self, node: &Node, sees: Sees) -> Option<Condition> {
        let help = "a condition is a Jinja expression, such as `args.amount > 200`";
        let condition = Condition::new(node.text())
            .map_err(|why| self.problems.add(&node.span, why, help))
            .ok()?;
        self.check_names(&node.span, condition.names(), sees);
        for (attribute, equal_to) in condition.quoted_attributes() {
            if !["tool", "args"].contains(&attribute.split('.').next().unwrap_or(attribute))
                && !condition.source.contains("attribute='args')")
            {
                self.problems.add(
                    &node.span,
                    format!("a call has no `{attribute}`"),
                    "each of `calls` has `tool` and `args`, as in `args.amount`",
                );
            }
            let tool = equal_to.filter(|_| attribute == "tool");
            self.named_tools.extend(tool.map(|name| NameRef {
                name: name.into(),
                span: node.span.clone(),
            }));
        }
        Some(condition)
    }

    /// The `when` of a tool or a handoff.
    pub(super) fn when(&mut self, node: &Node) -> Option<Condition> {
        node.get("when")
            .and_then(|when| self.condition(when, Sees::names(&["calls"])))
    }

    fn check_names(&mut self, span: &Span, used: HashSet<String>, sees: Sees) {
        let mut used: Vec<_> = used.into_iter().collect();
        used.sort();
        let vars = self.vars.clone();
        let vars: Vec<_> = vars.names().collect();
        let known: Vec<_> = sees
            .names
            .iter()
            .copied()
            .chain(["vars", "workspace"])
            .chain(sees.data.then_some("data"))
            .collect();
        for path in &used {
            let mut parts = path.split('.');
            let (root, field) = (parts.next().unwrap_or(path), parts.next());
            let fields = match root {
                "vars" if self.vars.is_closed() => Some(vars.as_slice()),
                "args" => sees.args,
                _ => None,
            };
            if !known.contains(&root) {
                let help = match root {
                    _ if sees.args.is_some_and(|args| args.contains(&root)) => {
                        format!("did you mean `args.{root}`?")
                    }
                    _ if vars.contains(&root) => format!("did you mean `vars.{root}`?"),
                    _ if root == "env" || root == root.to_uppercase() => {
                        "settings read the environment as `${NAME}`".into()
                    }
                    _ => text::suggest(root, &known),
                };
                self.problems
                    .add(span, format!("`{root}` is not defined here"), help);
            } else if let (Some(field), Some(fields)) = (field, fields)
                && !fields.contains(&field)
                && !["get", "items", "keys", "values"].contains(&field)
            {
                let section = if root == "vars" { "vars" } else { "parameters" };
                let message = format!("`{root}.{field}` is not declared under `{section}`");
                self.problems
                    .add(span, message, text::suggest(field, fields));
            }
        }
    }
}

/// The fields that `args` can have, if the schema rules out any other.
pub(super) fn fields<'a>(schema: &'a Schema, bound: &'a [(Node, Node)]) -> Option<Vec<&'a str>> {
    schema.is_closed().then(|| {
        schema
            .names()
            .chain(bound.iter().map(|(name, _)| name.text()))
            .collect()
    })
}

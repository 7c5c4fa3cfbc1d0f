//! Substitutes environment variables, written `${NAME}`, while a text is compiled to a template.
//!
//! `${ }` is resolved once, at load time, and never in text that a model can see. `{{ }}` is left
//! for a run to render.

use super::Loader;
use crate::team::{Role, Template, Variable};
use crate::yaml::{Node, Span};

/// The kind of text that is being read, which decides how `${ }` and `{{ }}` are treated.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TextKind {
    /// Text that a model may read, so environment variables are refused.
    Prose,
    /// A setting, whose environment variables have this role.
    Setting(Role),
    /// A setting in which values of the run are percent-encoded.
    Url,
}

/// A `${NAME}` or `${NAME:-default}`.
struct EnvReference<'a> {
    name: &'a str,
    default: Option<&'a str>,
}

impl Loader<'_> {
    /// Compiles a text, substituting its environment variables. Returns None after a problem.
    pub(super) fn compile(
        &mut self,
        span: &Span,
        source: &str,
        text_kind: TextKind,
    ) -> Option<Template> {
        let (pieces, references) = match split_at_references(source) {
            Ok(split) => split,
            Err(reason) => {
                let help = "write `${NAME}` or `${NAME:-default}` for the environment, `{{ \
                            vars.name }}` for a value of the run, and `$${` for a literal `${`";
                self.problems.add(span, reason, help);
                return None;
            }
        };

        let mut values = self.resolve_references(span, &references, text_kind)?;
        let is_url = text_kind == TextKind::Url;
        if is_url {
            trim_doubled_slashes(&mut values, &pieces[1..]);
        }

        match Template::new(source, &pieces, values, is_url) {
            Ok(template) => Some(template),
            Err(reason) => {
                let help = "fix it, or put literal braces between `{% raw %}` and `{% endraw %}`";
                self.problems.add(span, reason, help);
                None
            }
        }
    }

    /// Returns the value of each reference. Reports a problem and returns None if prose has
    /// any.
    fn resolve_references(
        &mut self,
        span: &Span,
        references: &[EnvReference],
        text_kind: TextKind,
    ) -> Option<Vec<String>> {
        let mut values = Vec::with_capacity(references.len());
        for reference in references {
            let role = match text_kind {
                TextKind::Url => Role::Target,
                TextKind::Setting(role) => role,
                TextKind::Prose => {
                    let name = reference.name;
                    let message = format!("`${{{name}}}` is not read in text that a model can see");
                    let help = format!(
                        "declare it under `vars` and write `{{{{ vars.name }}}}`, or write \
                         `$${{{name}}}` to keep it as text"
                    );
                    self.problems.add(span, message, help);
                    return None;
                }
            };
            values.push(self.look_up(span, reference, role));
        }
        Some(values)
    }

    /// Returns a variable's value, or else its default, or else an empty string. The use is
    /// recorded, so that a run that needs a missing variable can report it.
    fn look_up(&mut self, span: &Span, reference: &EnvReference, role: Role) -> String {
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

    /// Loads a text that is fixed before any run: a setting, or a description.
    pub(super) fn constant(&mut self, node: &Node, text_kind: TextKind) -> String {
        self.constant_at(&node.span, node.text(), text_kind)
    }

    /// Loads `source` as a fixed text. After a problem, reported at `span`, returns it
    /// unchanged.
    pub(super) fn constant_at(&mut self, span: &Span, source: &str, text_kind: TextKind) -> String {
        let Some(template) = self.compile(span, source, text_kind) else {
            return source.into();
        };
        if template.names().is_empty()
            && let Ok(text) = template.text(&Default::default())
        {
            return text;
        }

        let help = match text_kind {
            TextKind::Prose => "move that part into the instructions",
            TextKind::Setting(_) | TextKind::Url => "write `${NAME}` to read the environment",
        };
        let message = "`{{ }}` has no values here: this is fixed before any run";
        self.problems.add(span, message, help);
        source.into()
    }

    /// Loads the fixed prose under `key`, without trailing whitespace.
    pub(super) fn prose_of(&mut self, node: &Node, key: &str) -> Option<String> {
        node.get(key)
            .map(|text| self.constant(text, TextKind::Prose).trim_end().to_owned())
    }
}

/// Splits a text into its references and the literal pieces around them, of which there is
/// always one more. `$${` is a literal `${`.
fn split_at_references(
    mut text: &str,
) -> Result<(Vec<String>, Vec<EnvReference<'_>>), &'static str> {
    let mut pieces = Vec::new();
    let mut references = Vec::new();
    let mut piece = String::new();

    while let Some((before, after)) = text.split_once("${") {
        piece.push_str(before);
        text = after;

        if !after.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
            // No name follows, so this is ordinary text.
            piece.push_str("${");
        } else if piece.ends_with('$') {
            // This is the escape `$${`, whose first dollar is already in the piece.
            piece.push('{');
        } else {
            let (inside, rest) = after.split_once('}').ok_or("`${` has no closing `}`")?;
            let reference = parse_reference(inside)?;
            if ends_inside_jinja(&piece) {
                return Err("`${ }` cannot stand inside `{{ }}`");
            }

            references.push(reference);
            pieces.push(std::mem::take(&mut piece));
            text = rest;
        }
    }

    pieces.push(piece + text);
    Ok((pieces, references))
}

/// Parses what stands between `${` and `}`.
fn parse_reference(inside: &str) -> Result<EnvReference<'_>, &'static str> {
    let (name, default) = match inside.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (inside, None),
    };

    let is_valid_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_valid_name || inside.contains("${") {
        return Err("`${ }` holds the name of an environment variable");
    }
    Ok(EnvReference { name, default })
}

/// Returns whether the text's last `{{` or `{%` is still open. None sorts before any
/// offset.
fn ends_inside_jinja(text: &str) -> bool {
    text.rfind("{{") > text.rfind("}}") || text.rfind("{%") > text.rfind("%}")
}

/// Drops a value's last slash where the next piece begins with one, so that
/// `${BASE}/orders` is right whether or not the base ends in a slash.
fn trim_doubled_slashes(values: &mut [String], following_pieces: &[String]) {
    for (value, after) in values.iter_mut().zip(following_pieces) {
        if after.starts_with('/') && !value.ends_with("//") && value.ends_with('/') {
            value.pop();
        }
    }
}

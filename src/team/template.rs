//! Jinja templates over the values of a run.

use std::collections::HashSet;

use minijinja::value::ValueKind;
use minijinja::{Environment, Error, Expression};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::expression;
use super::jinja::{
    SETTING_PREFIX, Scope, TEMPLATES, error_message, is_function, require_defined, setting_name,
    to_json,
};

/// The longest text that a template may render.
const MAX_RENDERED_BYTES: usize = 16 << 20;

/// The variables whose values neither a model nor a user's message can influence.
const TRUSTED_VARIABLES: [&str; 5] = ["vars", "workspace", "data", "today", "now"];

/// The characters to percent-encode: all but the unreserved ones of RFC 3986.
const PERCENT_ENCODED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

/// Percent-encodes `text` for use as one component of a URL.
pub fn url_part(text: &str) -> String {
    utf8_percent_encode(text, PERCENT_ENCODED).to_string()
}

/// Converts a JSON value to text: a string as it is, and anything else as JSON.
pub fn as_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// A compiled string from a team file, which may or may not contain Jinja.
pub struct Template {
    /// The text as it was written.
    source: String,
    compiled: Compiled,
    /// The values of its `${ }` references. They enter as variables, so they are never expanded
    /// again.
    settings: Vec<String>,
    /// Whether a field of the state that is null counts as undefined, so that its use is an error.
    pub(super) needs_state_set: bool,
}

/// The form in which a template is evaluated.
enum Compiled {
    /// Text with no Jinja in it.
    Fixed(String),
    /// One `{{ }}` and nothing else. Its value keeps its type.
    Expression(Box<Expression<'static, 'static>>),
    /// Anything else, as the one unnamed template of its own environment. It renders to a string.
    Text(Box<Environment<'static>>),
}

impl Template {
    /// Returns whether `source` contains a Jinja expression or statement.
    pub fn has_jinja(source: &str) -> bool {
        source.contains("{{") || source.contains("{%")
    }

    /// Creates a template that always renders to `text`, even if that looks like Jinja.
    pub fn fixed(text: impl Into<String>) -> Self {
        let text = text.into();
        Self {
            source: text.clone(),
            compiled: Compiled::Fixed(text),
            settings: Vec::new(),
            needs_state_set: false,
        }
    }

    /// Compiles `source`, given as literal `pieces` with the values of `settings` between them.
    /// If `is_url` is set, every value from the run is percent-encoded.
    pub(super) fn new(
        source: &str,
        pieces: &[String],
        settings: Vec<String>,
        is_url: bool,
    ) -> Result<Self, String> {
        if !pieces.iter().any(|piece| Self::has_jinja(piece)) {
            let text = interleave(pieces, settings.iter().cloned());
            return Ok(Self {
                source: source.into(),
                compiled: Compiled::Fixed(text),
                settings: Vec::new(),
                needs_state_set: false,
            });
        }

        let code = interleave(pieces, (0..settings.len()).map(setting_placeholder));
        expression::check_template(&code)?;

        let compiled = match sole_expression(&code) {
            Some(expression) if !is_url => compile_expression(expression),
            _ => compile_text(code, is_url),
        };
        Ok(Self {
            source: source.into(),
            compiled: compiled.map_err(|error| error_message(&error, source))?,
            settings,
            needs_state_set: false,
        })
    }

    /// Returns the text as it was written, with nothing expanded.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Returns the template's value, or None if it contains Jinja and so may depend on the run.
    pub fn constant(&self) -> Option<&str> {
        match &self.compiled {
            Compiled::Fixed(text) => Some(text),
            _ => None,
        }
    }

    /// Returns the variables that it reads, with their attributes, such as `args.order_id`.
    pub fn names(&self) -> HashSet<String> {
        let mut names = match &self.compiled {
            Compiled::Fixed(_) => return HashSet::new(),
            Compiled::Expression(expression) => expression.undeclared_variables(true),
            Compiled::Text(jinja) => jinja
                .templates()
                .flat_map(|(_, template)| template.undeclared_variables(true))
                .collect(),
        };

        names.retain(|name| !name.starts_with(SETTING_PREFIX) && !is_function(name));
        names
    }

    /// For a URL template, returns whether a model or a user can influence the part before the
    /// path.
    pub(super) fn lets_values_choose_host(&self) -> bool {
        let Compiled::Text(jinja) = &self.compiled else {
            return false;
        };

        // A `${ }` value may hold the scheme, the host or the start of the path, so fill it in.
        let mut url = jinja
            .get_template("")
            .map(|template| template.source().to_owned())
            .unwrap_or_default();
        for (index, value) in self.settings.iter().enumerate() {
            url = url.replace(&setting_placeholder(index), value);
        }

        let after_scheme = url.split_once("://").map_or(url.as_str(), |(_, rest)| rest);
        let authority = after_scheme.split(['/', '?', '#']).next().unwrap_or("");
        match Self::new(authority, &[authority.into()], Vec::new(), true) {
            Ok(template) => template.depends_on_input(),
            // The cut went through Jinja code, so assume the worst.
            Err(_) => true,
        }
    }

    /// Returns whether the template is just `{{ args.name }}`, for an argument that was omitted.
    fn is_omitted_argument(&self, scope: &Scope) -> bool {
        let Compiled::Expression(expression) = &self.compiled else {
            return false;
        };
        let code = self.source.trim_matches(['{', '}', ' ']);
        let Some(name) = code.strip_prefix("args.") else {
            return false;
        };
        if !name.chars().all(|c| c.is_alphanumeric() || c == '_') {
            return false;
        }

        let result = expression.eval(scope.context(&[]));
        result.is_ok_and(|value| value.is_undefined())
    }

    /// Returns whether a model or a user can influence the template's value.
    pub fn depends_on_input(&self) -> bool {
        self.names().iter().any(|name| {
            let variable = name.split('.').next().unwrap_or(name);
            !TRUSTED_VARIABLES.contains(&variable)
        })
    }

    /// Evaluates the template. The value is a string, unless the template is a single `{{ }}`.
    pub fn value(&self, scope: &Scope) -> Result<Value, String> {
        let describe = |error| error_message(&error, &self.source);
        if !self.needs_state_set {
            return self.evaluate(scope).map_err(describe);
        }

        let mut state = scope.json("state");
        let mut unset = Vec::new();
        if let Some(fields) = state.as_object_mut() {
            unset.extend(
                fields
                    .iter()
                    .filter(|(_, value)| value.is_null())
                    .map(|(name, _)| name.clone()),
            );
            fields.retain(|_, value| !value.is_null());
        }

        let evaluated = self.evaluate(&scope.clone().with("state", &state));
        evaluated.map_err(
            |error| match unset.iter().find(|name| self.source.contains(*name)) {
                Some(name) if error.kind() == minijinja::ErrorKind::UndefinedError => {
                    format!("`state.{name}` is not set yet")
                }
                _ => describe(error),
            },
        )
    }

    fn evaluate(&self, scope: &Scope) -> Result<Value, Error> {
        match &self.compiled {
            Compiled::Fixed(text) => Ok(text.as_str().into()),
            Compiled::Expression(expression) => {
                let value = expression.eval(scope.context(&self.settings))?;
                require_defined(&value)?;
                Ok(to_json(&value))
            }
            Compiled::Text(jinja) => {
                let template = jinja.get_template("")?;
                let mut rendered = BoundedBuffer(Vec::new());
                template.render_captured_to(scope.context(&self.settings), &mut rendered)?;
                Ok(String::from_utf8(rendered.0).unwrap_or_default().into())
            }
        }
    }

    /// Evaluates the template to text. A value that is not a string is written as JSON.
    pub fn text(&self, scope: &Scope) -> Result<String, String> {
        self.value(scope).map(as_text)
    }
}

/// Joins `pieces`, with the next of `separators` after each one for as long as they last.
fn interleave(pieces: &[String], separators: impl Iterator<Item = String>) -> String {
    let separators = separators.chain([String::new()]);

    let mut joined = String::new();
    for (piece, separator) in pieces.iter().zip(separators) {
        joined.push_str(piece);
        joined.push_str(&separator);
    }
    joined
}

/// Returns the Jinja code that prints the `${ }` value at `index`.
fn setting_placeholder(index: usize) -> String {
    format!("{{{{ {} }}}}", setting_name(index))
}

/// Returns the expression inside `code`, if that is one `{{ }}` with no whitespace control.
fn sole_expression(code: &str) -> Option<&str> {
    let inner = code.strip_prefix("{{")?.strip_suffix("}}")?;
    if inner.contains("{{") || inner.starts_with('-') || inner.ends_with('-') {
        return None;
    }
    Some(inner)
}

fn compile_expression(code: &str) -> Result<Compiled, Error> {
    let expression = TEMPLATES.compile_expression_owned(code.to_owned())?;
    Ok(Compiled::Expression(expression.into()))
}

/// Compiles a template that prints strings as they are, and other values as JSON.
fn compile_text(code: String, is_url: bool) -> Result<Compiled, Error> {
    let mut jinja = TEMPLATES.clone();
    jinja.set_formatter(move |out, _, value| {
        require_defined(value)?;

        let json;
        let text = match value.as_str() {
            Some(text) if value.kind() == ValueKind::String => text,
            _ => {
                json = to_json(value).to_string();
                &json
            }
        };

        if is_url && !value.is_safe() {
            write!(out, "{}", url_part(text))?;
        } else {
            out.write_str(text)?;
        }
        Ok(())
    });

    jinja.add_template_owned("", code)?;
    Ok(Compiled::Text(jinja.into()))
}

/// A buffer that refuses to grow past [`MAX_RENDERED_BYTES`].
struct BoundedBuffer(Vec<u8>);

impl std::io::Write for BoundedBuffer {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_RENDERED_BYTES {
            return Err(std::io::Error::other(format!(
                "the text passes the limit of {} MB",
                MAX_RENDERED_BYTES >> 20
            )));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// A JSON value whose strings are templates.
pub enum ValueTemplate {
    /// A value that is used as it is.
    Fixed(Value),
    /// A string, which is a template.
    Text(Template),
    /// An array of templates.
    List(Vec<ValueTemplate>),
    /// An object whose values are templates.
    Map(Vec<(String, ValueTemplate)>),
}

impl ValueTemplate {
    /// Returns whether any template in it reads the state.
    pub fn reads_state(&self) -> bool {
        match self {
            Self::Fixed(_) => false,
            Self::Text(template) => {
                let names = template.names();
                names
                    .iter()
                    .any(|name| name.split('.').next() == Some("state"))
            }
            Self::List(items) => items.iter().any(Self::reads_state),
            Self::Map(fields) => fields.iter().any(|(_, value)| value.reads_state()),
        }
    }

    /// Evaluates every template in the value. An object leaves out a field that only passes on an
    /// omitted argument.
    pub fn value(&self, scope: &Scope) -> Result<Value, String> {
        match self {
            Self::Fixed(value) => Ok(value.clone()),
            Self::Text(template) => template.value(scope),
            Self::List(items) => items.iter().map(|item| item.value(scope)).collect(),
            Self::Map(entries) => {
                let mut object = serde_json::Map::new();
                for (key, entry) in entries {
                    if let Self::Text(template) = entry
                        && template.is_omitted_argument(scope)
                    {
                        continue;
                    }
                    object.insert(key.clone(), entry.value(scope)?);
                }
                Ok(Value::Object(object))
            }
        }
    }
}

//! Jinja: templates over the values of a run.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, LazyLock};

use minijinja::value::{Serde, ValueKind};
use minijinja::{Environment, Error, ErrorKind, Expression, UndefinedBehavior};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::Value;

use super::expression;

/// Instructions that a template may execute, which ends a runaway loop.
const FUEL: u64 = 5_000_000;
const MAX_RENDERED: usize = 16 << 20;
const URL_PART: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

/// Templates may test an optional argument with `if`; the loader has checked the names.
pub(super) static TEMPLATES: LazyLock<Environment> =
    LazyLock::new(|| jinja(UndefinedBehavior::SemiStrict));

pub(super) fn jinja(undefined: UndefinedBehavior) -> Environment<'static> {
    let mut jinja = Environment::new();
    jinja.set_undefined_behavior(undefined);
    jinja.set_fuel(Some(FUEL));
    jinja.set_debug(true);
    if let Ok(syntax) = minijinja::syntax::SyntaxConfig::builder()
        .keep_trailing_newline(true)
        .build()
    {
        jinja.set_syntax(syntax);
    }
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("fail", |why: String| {
        Err::<(), _>(Error::new(ErrorKind::InvalidOperation, why).with_source(Raised))
    });
    // The built-in filter escapes for HTML, which a model should not have to read.
    jinja.add_filter("tojson", |value: minijinja::Value| {
        defined(&value).map(|()| json_of(&value).to_string())
    });
    jinja
}

pub fn url_part(text: &str) -> String {
    utf8_percent_encode(text, URL_PART).to_string()
}

/// Marks an error that a template raised on purpose.
#[derive(Debug, thiserror::Error)]
#[error("raised by fail()")]
struct Raised;

pub(super) fn defined(value: &minijinja::Value) -> Result<(), Error> {
    if value.is_undefined() {
        Err(ErrorKind::UndefinedError.into())
    } else {
        Ok(())
    }
}

fn json_of(value: &minijinja::Value) -> Value {
    serde_json::to_value(value).unwrap_or_default()
}

pub(super) fn explain(error: &Error, source: &str) -> String {
    if std::error::Error::source(error).is_some_and(|cause| cause.is::<Raised>()) {
        return error.detail().unwrap_or_default().to_owned();
    }
    let what = error.detail().map_or_else(
        || error.kind().to_string(),
        |detail| format!("{}: {detail}", error.kind()),
    );
    let place = error
        .range()
        .and_then(|range| error.template_source()?.get(range))
        .unwrap_or(source);
    format!("{what}, in `{}`", crate::text::excerpt(place, 80))
}

/// The names that a template sees.
#[derive(Clone, Default)]
pub struct Scope(BTreeMap<Arc<str>, minijinja::Value>);

impl Scope {
    pub fn with(self, name: &str, value: &impl Serialize) -> Self {
        self.with_value(name, Some(&Serde(value).into()))
    }

    /// Adds each field of an object under its own name.
    pub fn with_fields(self, object: &Value) -> Self {
        object
            .as_object()
            .into_iter()
            .flatten()
            .fold(self, |scope, (name, value)| scope.with(name, value))
    }

    pub fn with_value(mut self, name: &str, value: Option<&minijinja::Value>) -> Self {
        self.0
            .extend(value.map(|value| (name.into(), value.clone())));
        self
    }

    pub(super) fn context(&self, settings: &[String]) -> minijinja::Value {
        let settings = settings.iter().enumerate();
        let settings = settings.map(|(at, value)| {
            (
                setting_name(at).into(),
                minijinja::Value::from_safe_string(value.clone()),
            )
        });
        minijinja::Value::from_pairs(self.0.clone().into_iter().chain(settings))
    }
}

fn setting_name(index: usize) -> String {
    format!("_setting{index}")
}

/// A text with `{{ }}` in it, or without.
pub struct Template {
    source: String,
    form: Form,
    /// Values of `${ }`. They enter as variables, so they are never expanded again.
    settings: Vec<String>,
}

enum Form {
    Fixed(String),
    /// One `{{ }}` and nothing else: its value keeps its type.
    Lone(Box<Expression<'static, 'static>>),
    Text(Box<Environment<'static>>),
}

impl Template {
    pub fn has_jinja(source: &str) -> bool {
        source.contains("{{") || source.contains("{%")
    }

    pub fn fixed(text: impl Into<String>) -> Self {
        let text = text.into();
        Self {
            source: text.clone(),
            form: Form::Fixed(text),
            settings: Vec::new(),
        }
    }

    /// Compiles `source`, given as literal `pieces` with the values of `settings` between them.
    /// In a URL, every value of the run is percent-encoded.
    pub(super) fn new(
        source: &str,
        pieces: &[String],
        settings: Vec<String>,
        url: bool,
    ) -> Result<Self, String> {
        let join = |between: &dyn Fn(usize) -> String| -> String {
            let gaps = (0..settings.len()).map(between).chain([String::new()]);
            pieces
                .iter()
                .zip(gaps)
                .map(|(piece, gap)| format!("{piece}{gap}"))
                .collect()
        };
        if !pieces.iter().any(|piece| Self::has_jinja(piece)) {
            let form = Form::Fixed(join(&|at| settings[at].clone()));
            return Ok(Self {
                source: source.into(),
                form,
                settings: Vec::new(),
            });
        }
        let jinja = join(&|at| format!("{{{{ {} }}}}", setting_name(at)));
        expression::check_all(&jinja)?;
        let inner = jinja
            .strip_prefix("{{")
            .and_then(|rest| rest.strip_suffix("}}"));
        let form = match inner.filter(|inner| {
            !url && !inner.contains("{{") && !inner.starts_with('-') && !inner.ends_with('-')
        }) {
            Some(inner) => TEMPLATES
                .compile_expression_owned(inner.to_owned())
                .map(|lone| Form::Lone(lone.into())),
            None => text_form(jinja, url),
        };
        Ok(Self {
            source: source.into(),
            form: form.map_err(|error| explain(&error, source))?,
            settings,
        })
    }

    /// The text as written, with nothing expanded.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Its value, if it takes nothing from the run.
    pub fn constant(&self) -> Option<&str> {
        match &self.form {
            Form::Fixed(text) => Some(text),
            _ => None,
        }
    }

    /// The names it reads, with their attributes, such as `args.order_id`.
    pub fn names(&self) -> HashSet<String> {
        let mut names = match &self.form {
            Form::Fixed(_) => return HashSet::new(),
            Form::Lone(expression) => expression.undeclared_variables(true),
            Form::Text(jinja) => jinja
                .templates()
                .flat_map(|(_, text)| text.undeclared_variables(true))
                .collect(),
        };
        names.retain(|name| !name.starts_with("_setting") && !is_function(name));
        names
    }

    /// For a URL: whether a value that is steered stands before the path begins.
    pub(super) fn lets_values_choose_host(&self) -> bool {
        let Form::Text(jinja) = &self.form else {
            return false;
        };
        let source = jinja
            .get_template("")
            .map(|text| text.source().to_owned())
            .unwrap_or_default();
        let filled = self
            .settings
            .iter()
            .enumerate()
            .fold(source, |url, (at, value)| {
                url.replace(&format!("{{{{ {} }}}}", setting_name(at)), value)
            });
        let origin = filled
            .split_once("://")
            .map_or(filled.as_str(), |(_, rest)| rest)
            .split(['/', '?', '#'])
            .next()
            .unwrap_or("");
        Self::new(origin, &[origin.into()], Vec::new(), true)
            .map_or(true, |origin| origin.is_steered())
    }

    /// Whether it is just an optional argument that was left out.
    fn is_left_out(&self, scope: &Scope) -> bool {
        let Form::Lone(expression) = &self.form else {
            return false;
        };
        let name = self
            .source
            .trim_matches(['{', '}', ' '])
            .strip_prefix("args.");
        name.is_some_and(|name| name.chars().all(|c| c.is_alphanumeric() || c == '_'))
            && expression
                .eval(scope.context(&[]))
                .is_ok_and(|value| value.is_undefined())
    }

    /// Whether a model or a user has a say in its value.
    pub fn is_steered(&self) -> bool {
        self.names().iter().any(|name| {
            !["vars", "workspace", "data"].contains(&name.split('.').next().unwrap_or(name))
        })
    }

    pub fn value(&self, scope: &Scope) -> Result<Value, String> {
        let value = match &self.form {
            Form::Fixed(text) => return Ok(text.as_str().into()),
            Form::Lone(expression) => expression
                .eval(scope.context(&self.settings))
                .and_then(|value| defined(&value).map(|()| json_of(&value))),
            Form::Text(jinja) => jinja.get_template("").and_then(|text| {
                let mut rendered = Bounded(Vec::new());
                text.render_captured_to(scope.context(&self.settings), &mut rendered)?;
                Ok(String::from_utf8(rendered.0).unwrap_or_default().into())
            }),
        };
        value.map_err(|error| explain(&error, &self.source))
    }

    pub fn text(&self, scope: &Scope) -> Result<String, String> {
        self.value(scope).map(super::as_text)
    }
}

pub(super) fn is_function(name: &str) -> bool {
    TEMPLATES.globals().any(|(global, _)| global == name)
}

fn text_form(source: String, url: bool) -> Result<Form, Error> {
    let mut jinja = TEMPLATES.clone();
    jinja.set_formatter(move |out, _, value| {
        defined(value)?;
        let json;
        let text = match value.as_str().filter(|_| value.kind() == ValueKind::String) {
            Some(text) => text,
            None => {
                json = json_of(value).to_string();
                &json
            }
        };
        if !url || value.is_safe() {
            return Ok(out.write_str(text)?);
        }
        Ok(write!(out, "{}", url_part(text))?)
    });
    jinja.add_template_owned("", source)?;
    Ok(Form::Text(jinja.into()))
}

struct Bounded(Vec<u8>);

impl std::io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_RENDERED {
            return Err(std::io::Error::other(format!(
                "the text passes the limit of {} MB",
                MAX_RENDERED >> 20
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
    Fixed(Value),
    Text(Template),
    List(Vec<ValueTemplate>),
    Map(Vec<(String, ValueTemplate)>),
}

impl ValueTemplate {
    pub fn value(&self, scope: &Scope) -> Result<Value, String> {
        match self {
            Self::Fixed(value) => Ok(value.clone()),
            Self::Text(template) => template.value(scope),
            Self::List(items) => items.iter().map(|item| item.value(scope)).collect(),
            Self::Map(entries) => {
                let present = entries.iter().filter(
                    |(_, value)| !matches!(value, Self::Text(text) if text.is_left_out(scope)),
                );
                present
                    .map(|(key, value)| Ok((key, value.value(scope)?)))
                    .collect()
            }
        }
    }
}

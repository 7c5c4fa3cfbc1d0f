//! The Jinja setup that templates and conditions share, and the variables that they see.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior};
use serde::Serialize;
use serde_json::Value;

/// The number of instructions that a template may execute. It ends a runaway loop.
const FUEL: u64 = 5_000_000;

/// The prefix of the generated variables that hold the values of `${ }`.
pub(super) const SETTING_PREFIX: &str = "_setting";

/// The environment for templates. It is only semi-strict, so that a template may test an optional
/// argument with `if`. The loader has already checked the names.
pub(super) static TEMPLATES: LazyLock<Environment> =
    LazyLock::new(|| new_environment(UndefinedBehavior::SemiStrict));

/// Creates a Jinja environment with Python's methods, `fail()`, a plain `tojson` and date filters.
pub(super) fn new_environment(undefined: UndefinedBehavior) -> Environment<'static> {
    let mut jinja = Environment::new();
    jinja.set_undefined_behavior(undefined);
    jinja.set_fuel(Some(FUEL));
    jinja.set_debug(true);
    if let Ok(syntax) = SyntaxConfig::builder().keep_trailing_newline(true).build() {
        jinja.set_syntax(syntax);
    }

    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("fail", |reason: String| {
        Err::<(), _>(Error::new(ErrorKind::InvalidOperation, reason).with_source(Raised))
    });
    // The built-in filter escapes for HTML, which a model should not have to read.
    jinja.add_filter("tojson", |value: minijinja::Value| {
        require_defined(&value).map(|()| to_json(&value).to_string())
    });
    jinja.add_filter("strftime", super::time::strftime);
    jinja.add_filter("add_days", super::time::add_days);
    jinja
}

/// Marks an error that a template raised on purpose.
#[derive(Debug, thiserror::Error)]
#[error("raised by fail()")]
struct Raised;

/// Returns whether `name` is a global function, such as `range`, and so not a variable.
pub(super) fn is_function(name: &str) -> bool {
    TEMPLATES.globals().any(|(global, _)| global == name)
}

/// Fails if `value` is undefined.
pub(super) fn require_defined(value: &minijinja::Value) -> Result<(), Error> {
    if value.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    Ok(())
}

/// Converts a Jinja value to JSON, or to null if it has no JSON form.
pub(super) fn to_json(value: &minijinja::Value) -> Value {
    serde_json::to_value(value).unwrap_or_default()
}

/// Returns the message for a Jinja error. It quotes the failing code, or `source` if the error has
/// no location. The message of a `fail()` is returned as it is.
pub(super) fn error_message(error: &Error, source: &str) -> String {
    let was_raised = std::error::Error::source(error).is_some_and(|cause| cause.is::<Raised>());
    if was_raised {
        return error.detail().unwrap_or_default().to_owned();
    }

    let description = match error.detail() {
        Some(detail) => format!("{}: {detail}", error.kind()),
        None => error.kind().to_string(),
    };
    let failing_code = error
        .range()
        .and_then(|range| error.template_source()?.get(range))
        .unwrap_or(source);
    format!(
        "{description}, in `{}`",
        crate::text::excerpt(failing_code, 80)
    )
}

/// The variables that a template or a condition sees.
#[derive(Clone, Default)]
pub struct Scope(BTreeMap<Arc<str>, minijinja::Value>);

impl Scope {
    /// Adds a variable, replacing any of the same name.
    pub fn with(self, name: &str, value: &impl Serialize) -> Self {
        self.with_value(name, Some(&Serde(value).into()))
    }

    /// Adds each field of an object under its own name.
    pub fn with_fields(mut self, object: &Value) -> Self {
        if let Some(fields) = object.as_object() {
            for (name, value) in fields {
                self = self.with(name, value);
            }
        }
        self
    }

    /// Adds a variable that is already a Jinja value. Does nothing if `value` is None.
    pub fn with_value(mut self, name: &str, value: Option<&minijinja::Value>) -> Self {
        if let Some(value) = value {
            self.0.insert(name.into(), value.clone());
        }
        self
    }

    /// Returns a variable's value as JSON, which is null if there is no such variable.
    pub fn json(&self, name: &str) -> Value {
        self.0.get(name).map(to_json).unwrap_or_default()
    }

    /// Builds the context for an evaluation: these variables, and a template's `${ }` values.
    /// Those are marked as safe, so that a URL template does not percent-encode them.
    pub(super) fn context(&self, settings: &[String]) -> minijinja::Value {
        let settings = settings.iter().enumerate().map(|(index, value)| {
            let value = minijinja::Value::from_safe_string(value.clone());
            (setting_name(index).into(), value)
        });
        minijinja::Value::from_pairs(self.0.clone().into_iter().chain(settings))
    }
}

/// Returns the name of the variable that holds a template's `${ }` value at `index`.
pub(super) fn setting_name(index: usize) -> String {
    format!("{SETTING_PREFIX}{index}")
}

//! Conditions, such as `when` and `needs_approval`.
//!
//! They guard actions such as payments, so a mistake in one must be an error and never silently
//! false.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use minijinja::{Environment, Error, ErrorKind, Expression, UndefinedBehavior, Value};

use super::expression::check_expression;
use super::jinja::{Scope, error_message, is_function, new_environment, require_defined};

/// The environment for conditions, in which any use of an undefined value is an error.
static CONDITIONS: LazyLock<Environment> = LazyLock::new(|| {
    let mut jinja = new_environment(UndefinedBehavior::Strict);
    jinja.add_filter("sum", sum);
    jinja
});

/// The `sum` filter for conditions. A call that lacks the summed attribute adds nothing, but if all
/// calls lack it, it is taken to be misspelled.
fn sum(items: Vec<Value>) -> Result<f64, Error> {
    let present: Vec<_> = items.iter().filter(|item| !item.is_undefined()).collect();
    if present.is_empty() && !items.is_empty() {
        return Err(Error::new(
            ErrorKind::UndefinedError,
            "nothing in the sum has that attribute",
        ));
    }
    present
        .into_iter()
        .map(|item| f64::try_from(item.clone()))
        .sum()
}

/// A Jinja expression that is true or false.
#[derive(Clone)]
pub struct Condition {
    /// The expression's text, without any surrounding `{{ }}`.
    pub source: String,
    /// Whether the expression reads `calls`, the earlier tool calls.
    pub reads_calls: bool,
    /// Whether it reads `state`.
    pub reads_state: bool,
    expression: Arc<Expression<'static, 'static>>,
    /// The names and literals beside `<` or `>`. They are checked on their own, because Jinja
    /// orders any string after any number instead of failing.
    ordering_operands: Arc<[Expression<'static, 'static>]>,
}

impl Condition {
    /// Compiles a condition, which may be written with or without `{{ }}`.
    pub fn new(source: &str) -> Result<Self, String> {
        let source = source.trim();
        let code = source
            .strip_prefix("{{")
            .and_then(|rest| rest.strip_suffix("}}"))
            .unwrap_or(source)
            .trim();
        check_expression(code)?;

        let compile = |code: &str| CONDITIONS.compile_expression_owned(code.to_owned());
        let expression = compile(code).map_err(|error| error_message(&error, code))?;
        let ordering_operands = ordering_operands(code)
            .filter_map(|operand| compile(operand).ok())
            .collect();

        let variables = expression.undeclared_variables(false);

        Ok(Self {
            source: code.into(),
            reads_state: variables.contains("state"),
            reads_calls: variables.contains("calls"),
            expression: expression.into(),
            ordering_operands,
        })
    }

    /// Returns the variables that it reads, with their attributes, such as `args.amount`.
    pub fn names(&self) -> HashSet<String> {
        self.expression
            .undeclared_variables(true)
            .into_iter()
            .filter(|name| !is_function(name))
            .collect()
    }

    /// Returns whether it may read this field of the state. It goes by the word, as the field can
    /// also be written `state['name']` or `state.get('name')`.
    pub fn reads_field(&self, field: &str) -> bool {
        let is_word_part = |c: char| c.is_alphanumeric() || c == '_';
        let mut mentions = self.source.match_indices(field);

        self.reads_state
            && mentions.any(|(index, _)| {
                let before = &self.source[..index];
                let after = &self.source[index + field.len()..];
                let is_word = !before.ends_with(is_word_part) && !after.starts_with(is_word_part);
                is_word && !before.ends_with("args.") && !before.ends_with("vars.")
            })
    }

    /// Returns the attributes of `calls` that it names in quotes, each with the string that it
    /// must equal, if any. For `selectattr('a', 'eq', 'b')` that is `("a", Some("b"))`.
    pub fn quoted_attributes(&self) -> Vec<(&str, Option<&str>)> {
        if !self.reads_calls {
            return Vec::new();
        }

        // The parts alternate: code at even indices, and string literals at odd ones.
        let parts: Vec<_> = self.source.split(['\'', '"']).collect();
        let mut attributes = Vec::new();
        for index in (1..parts.len()).step_by(2) {
            if !precedes_attribute_name(parts[index - 1]) {
                continue;
            }
            let equal_to = match parts.get(index + 2..index + 5) {
                Some(["eq" | "equalto" | "==", comma, text]) if comma.trim() == "," => Some(*text),
                _ => None,
            };
            attributes.push((parts[index], equal_to));
        }
        attributes
    }

    /// Evaluates the condition. An undefined value is an error, and so is using `<` or `>` on
    /// none or on a number that is held in a string.
    pub fn holds(&self, scope: &Scope) -> Result<bool, String> {
        let context = scope.context(&[]);

        for operand in self.ordering_operands.iter() {
            if let Ok(value) = operand.eval(context.clone())
                && is_none_or_numeric_string(&value)
            {
                return Err(format!(
                    "it compares {value:?}, which is not a number; give it the type `integer` or \
                     `number`"
                ));
            }
        }

        let describe = |error: Error| error_message(&error, &self.source);
        let value = self.expression.eval(context).map_err(describe)?;
        require_defined(&value).map_err(describe)?;
        Ok(value.is_true())
    }
}

/// Returns whether a string literal right after `code` is the name of an attribute.
fn precedes_attribute_name(code: &str) -> bool {
    let code = code.replace(' ', "");
    ["selectattr(", "rejectattr(", "attribute="]
        .iter()
        .any(|opening| code.ends_with(opening))
}

fn is_none_or_numeric_string(value: &Value) -> bool {
    let is_numeric = |text: &str| text.trim().parse::<f64>().is_ok();
    value.is_none() || value.as_str().is_some_and(is_numeric)
}

/// Returns the names and literals on either side of each `<`, `<=`, `>` or `>=` in `source`.
fn ordering_operands(source: &str) -> impl Iterator<Item = &str> {
    let ends_operand = |c: char| !c.is_alphanumeric() && !"_.'\"".contains(c);

    source
        .match_indices(['<', '>'])
        .flat_map(move |(index, _)| {
            let before = source[..index].trim_end();
            let left = before.rsplit(ends_operand).next();

            // A name that is filtered, called or indexed is not itself the value that is compared.
            let after = source[index + 1..].trim_start_matches('=').trim_start();
            let right = after.split(ends_operand).next().filter(|operand| {
                let following = after[operand.len()..].trim_start();
                !following.starts_with(['|', '(', '['])
            });

            left.into_iter().chain(right)
        })
}

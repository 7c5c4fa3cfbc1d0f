//! Conditions guard money, so a slip in one must be an error and never a quiet "no".

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use minijinja::{Environment, Error, ErrorKind, Expression, UndefinedBehavior, Value};

use super::Scope;
use super::template::{defined, explain, is_function, jinja};

static CONDITIONS: LazyLock<Environment> = LazyLock::new(|| {
    let mut jinja = jinja(UndefinedBehavior::Strict);
    jinja.add_filter("sum", sum);
    jinja
});

/// Calls that lack the attribute add nothing, but if all lack it, it is misspelled.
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
    pub source: String,
    pub reads_calls: bool,
    expression: Arc<Expression<'static, 'static>>,
    /// The names and quoted texts that stand beside `<` or `>`. Jinja orders any text after any number.
    ordered: Arc<[Expression<'static, 'static>]>,
}

impl Condition {
    pub fn new(source: &str) -> Result<Self, String> {
        let source = source.trim();
        let bare = source
            .strip_prefix("{{")
            .and_then(|rest| rest.strip_suffix("}}"))
            .unwrap_or(source)
            .trim();
        super::expression::check(bare)?;
        let compile = |source: &str| CONDITIONS.compile_expression_owned(source.to_owned());
        let expression = compile(bare).map_err(|error| explain(&error, bare))?;
        Ok(Self {
            source: bare.into(),
            reads_calls: expression.undeclared_variables(false).contains("calls"),
            expression: expression.into(),
            ordered: ordered_operands(bare)
                .filter_map(|operand| compile(operand).ok())
                .collect(),
        })
    }

    pub fn names(&self) -> HashSet<String> {
        self.expression
            .undeclared_variables(true)
            .into_iter()
            .filter(|name| !is_function(name))
            .collect()
    }

    /// The attributes of `calls` that it names in quotes, each with the text that it must equal, if any.
    pub fn quoted_attributes(&self) -> Vec<(&str, Option<&str>)> {
        let parts: Vec<_> = self.source.split(['\'', '"']).collect();
        let introduces = |code: &str| {
            ["selectattr(", "rejectattr(", "attribute="]
                .iter()
                .any(|it| code.replace(' ', "").ends_with(it))
        };
        let named = (1..parts.len())
            .step_by(2)
            .filter(|&at| self.reads_calls && introduces(parts[at - 1]));
        let compared = |at: usize| match parts.get(at + 2..at + 5)? {
            ["eq" | "equalto" | "==", comma, text] if comma.trim() == "," => Some(*text),
            _ => None,
        };
        named.map(|at| (parts[at], compared(at))).collect()
    }

    pub fn holds(&self, scope: &Scope) -> Result<bool, String> {
        let context = scope.context(&[]);
        let mut operands = self
            .ordered
            .iter()
            .filter_map(|operand| operand.eval(context.clone()).ok());
        if let Some(text) = operands.find(|value| {
            value.is_none()
                || value
                    .as_str()
                    .is_some_and(|text| text.trim().parse::<f64>().is_ok())
        }) {
            return Err(format!(
                "it compares {text:?}, which is not a number; give it the type `integer` or `number`"
            ));
        }
        let value = self.expression.eval(context);
        value
            .and_then(|value| defined(&value).map(|()| value.is_true()))
            .map_err(|error| explain(&error, &self.source))
    }
}

fn ordered_operands(source: &str) -> impl Iterator<Item = &str> {
    let ends_operand = |c: char| !c.is_alphanumeric() && !"_.'\"".contains(c);
    source.match_indices(['<', '>']).flat_map(move |(at, _)| {
        let left = source[..at].trim_end().rsplit(ends_operand).next();
        let after = source[at + 1..].trim_start_matches('=').trim_start();
        let right = after.split(ends_operand).next().filter(|operand| {
            !after[operand.len()..]
                .trim_start()
                .starts_with(['|', '(', '['])
        });
        left.into_iter().chain(right)
    })
}

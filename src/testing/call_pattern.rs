//! Matches tool calls and JSON values against the partial ones that a case expects.

use serde_json::{Value, json};

use super::steps::ToolCall;
use crate::team::as_text;

/// An expected tool call.
pub(super) struct CallPattern {
    /// The tool's name.
    pub tool: String,
    /// The arguments that the call must have. It may have others too.
    pub args: Value,
}

impl CallPattern {
    /// Returns whether `call` is of this tool and has these arguments.
    pub fn matches(&self, call: ToolCall) -> bool {
        let (tool, args) = call;
        self.tool == tool && matches_partially(&self.args, args)
    }

    /// Returns whether any of `calls` matches.
    pub fn matches_any(&self, calls: &[ToolCall]) -> bool {
        calls.iter().any(|&call| self.matches(call))
    }
}

/// Returns whether `actual` equals `expected`, whose objects may leave fields out.
///
/// `200` matches `200.0` and `"200"`, because YAML makes them easy to confuse.
pub(super) fn matches_partially(expected: &Value, actual: &Value) -> bool {
    match (expected, actual) {
        (Value::Object(fields), Value::Object(_)) => fields
            .iter()
            .all(|(name, field)| matches_partially(field, &actual[name])),
        (Value::Array(expected), Value::Array(actual)) => {
            let mut pairs = expected.iter().zip(actual);
            expected.len() == actual.len() && pairs.all(|(a, b)| matches_partially(a, b))
        }
        (Value::Number(a), Value::Number(b)) => {
            let either_is_float = a.is_f64() || b.is_f64();
            a == b || (either_is_float && a.as_f64() == b.as_f64())
        }
        _ => as_text(expected.clone()) == as_text(actual.clone()),
    }
}

/// Formats calls as a list for a failure message.
pub(super) fn format_calls<'a>(calls: impl IntoIterator<Item = ToolCall<'a>>) -> String {
    let formatted: Vec<_> = calls.into_iter().map(format_call).collect();
    let list = formatted.join(", ");
    if list.is_empty() {
        "no call".into()
    } else {
        list
    }
}

/// Formats patterns in the same way as calls.
pub(super) fn format_patterns(patterns: &[CallPattern]) -> String {
    let calls = patterns
        .iter()
        .map(|pattern| (pattern.tool.as_str(), &pattern.args));
    format_calls(calls)
}

fn format_call((tool, args): ToolCall) -> String {
    if *args == json!({}) {
        tool.to_owned()
    } else {
        format!("{tool} {args}")
    }
}

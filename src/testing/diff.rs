//! Shows how a request differs from the one that was recorded.

use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::exchange::PROMPT_FIELD;
use crate::text;

const MAX_LINES: usize = 30;
const MAX_LINE_LENGTH: usize = 600;

/// Returns the lines in which two requests differ, each under the path of its field.
pub(super) fn changed_lines(recorded: &Value, current: &Value) -> String {
    let recorded = to_lines(recorded);
    let current = to_lines(current);
    let diff = TextDiff::from_lines(&recorded, &current);

    let lines: Vec<_> = diff
        .iter_all_changes()
        .filter(|change| change.tag() != ChangeTag::Equal)
        .take(MAX_LINES)
        .map(|change| {
            let line = text::keep_ends(change.value().trim_end().into(), MAX_LINE_LENGTH);
            format!("{} {line}", change.tag())
        })
        .collect();
    lines.join("\n")
}

fn to_lines(value: &Value) -> String {
    let mut lines = String::new();
    flatten("", value, &mut lines);
    lines
}

/// Appends a `path: value` line for each leaf of `value`, and for each line of a string.
fn flatten(path: &str, value: &Value, lines: &mut String) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (name, field) in fields {
                flatten(&field_path(path, name), field, lines);
            }
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            for item in items {
                flatten(path, item, lines);
            }
        }
        Value::String(text) => {
            for line in text.split('\n') {
                lines.push_str(&format!("{path}: {line}\n"));
            }
        }
        other => lines.push_str(&format!("{path}: {other}\n")),
    }
}

/// Returns a field's dotted path. The prompt's fields are shown as if they were at the top level.
fn field_path(parent: &str, name: &str) -> String {
    if parent.is_empty() || parent == PROMPT_FIELD {
        name.to_owned()
    } else {
        format!("{parent}.{name}")
    }
}

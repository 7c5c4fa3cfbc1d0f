//! Finds tool calls, results and errors in the steps of a report.

use serde_json::Value;

use crate::journal::{Detail, Report, Step, ToolStatus};

/// A tool's name and the arguments of a call to it.
pub(super) type ToolCall<'a> = (&'a str, &'a Value);

/// Returns the calls that ran, at any depth. A handoff counts under its tool's name.
pub(super) fn calls(report: &Report) -> Vec<ToolCall<'_>> {
    report.steps.iter().filter_map(call_of).collect()
}

/// Returns the results of the successful calls of `tool`.
pub(super) fn results_of<'a>(report: &'a Report, tool: &str) -> Vec<&'a str> {
    let results = report.steps.iter().filter_map(|step| match &step.detail {
        Detail::Tool {
            name,
            result,
            error: None,
            ..
        } if name == tool => result.as_deref(),
        _ => None,
    });
    results.collect()
}

/// Returns the error message of every call that failed, at any depth.
pub(super) fn tool_errors(report: &Report) -> impl Iterator<Item = &str> {
    report.steps.iter().filter_map(error_of)
}

/// Returns the error message of the tool of a `call` case, or None if it did not fail.
pub(super) fn direct_call_error(report: &Report) -> Option<&str> {
    report
        .steps
        .iter()
        .filter(|step| step.depth == 0)
        .find_map(error_of)
}

/// Returns the result of the tool of a `call` case: as JSON if it parses, else as a string, and
/// null if there is none.
pub(super) fn direct_call_output(report: &Report) -> Value {
    let result = report.steps.iter().find_map(|step| match &step.detail {
        Detail::Tool { result, .. } => result.as_deref(),
        _ => None,
    });

    match result {
        Some(result) => serde_json::from_str(result).unwrap_or_else(|_| result.into()),
        None => Value::Null,
    }
}

fn call_of(step: &Step) -> Option<ToolCall<'_>> {
    match &step.detail {
        Detail::Tool {
            name, args, error, ..
        } if *error != Some(ToolStatus::Refused) => Some((name.as_str(), &**args)),
        Detail::Handoff { name, args, .. } => Some((name.as_str(), &**args)),
        _ => None,
    }
}

fn error_of(step: &Step) -> Option<&str> {
    match &step.detail {
        Detail::Tool {
            result,
            error: Some(_),
            ..
        } => result.as_deref(),
        _ => None,
    }
}

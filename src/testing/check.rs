//! The checks that an `expect` block can ask for, and how each is evaluated.

use regex::Regex;
use serde_json::{Value, json};

use super::call_pattern::{CallPattern, format_calls, format_patterns, matches_partially};
use super::recorder::ObservedRequest;
use super::steps;
use crate::journal::Report;
use crate::team::{Condition, Scope, as_text};

/// One assertion about a run.
pub(super) enum Check {
    /// Exactly these agents were in charge, in this order.
    Path(Vec<String>),
    /// This agent was in charge at the end.
    LastAgent(String),
    /// Exactly these calls wait for a decision.
    Pending(Vec<CallPattern>),
    /// A matching call ran, or none did.
    Called {
        /// True for `called`, and false for `not_called`.
        wanted: bool,
        /// The call to look for.
        pattern: CallPattern,
    },
    /// These calls ran in this order, whatever ran between them.
    CalledInOrder(Vec<CallPattern>),
    /// A call of a tool had a certain result.
    Returned {
        /// The tool's name.
        tool: String,
        /// Text that the result contains, or some fields of a JSON result.
        result: Value,
    },
    /// An agent's last request offered exactly certain tools.
    Offered {
        /// The agent's name.
        agent: String,
        /// The names of the tools and handoffs, in any order.
        tools: Vec<String>,
    },
    /// A text reached an agent's model, or never did.
    Saw {
        /// True for `saw`, and false for `not_saw`.
        wanted: bool,
        /// The agent's name.
        agent: String,
        /// The text to look for.
        text: String,
    },
    /// The final output contains a text, or does not.
    OutputContains {
        /// True for `output_contains`, and false for `output_not_contains`.
        wanted: bool,
        /// The text to look for.
        text: String,
    },
    /// A tool's error, or the run's, contains this text.
    ErrorContains(String),
    /// The final output matches this regular expression.
    OutputMatches(Regex),
    /// The final output is this value, or has these fields.
    Output(Value),
    /// A field of the state has exactly this value at the end.
    State {
        /// The field's name.
        field: String,
        /// Its value.
        value: Value,
    },
    /// The run made at most this many model requests.
    MaxRequests(u64),
    /// The run used at most this many tokens.
    MaxTokens(u64),
    /// This condition holds over the result object, `output` and `calls`.
    Assert(Condition),
}

/// The outcome of a check, with both sides in words for the failure message.
pub(super) struct Comparison {
    /// Whether the check holds.
    pub passed: bool,
    /// What the case expected.
    pub expected: String,
    /// What happened.
    pub actual: String,
}

impl Check {
    /// Evaluates the check against a run's report and the model requests that the run made.
    pub fn evaluate(&self, report: &Report, requests: &[ObservedRequest]) -> Comparison {
        match self {
            Self::Path(path) => Comparison {
                passed: report.path == *path,
                expected: path.join(" → "),
                actual: report.path.join(" → "),
            },
            Self::LastAgent(agent) => Comparison {
                passed: report.last_agent.as_ref() == Some(agent),
                expected: agent.clone(),
                actual: report.last_agent.clone().unwrap_or_default(),
            },
            Self::Pending(patterns) => check_pending(report, patterns),
            Self::Called { wanted, pattern } => check_called(report, pattern, *wanted),
            Self::CalledInOrder(patterns) => check_called_in_order(report, patterns),
            Self::Returned { tool, result } => check_returned(report, tool, result),
            Self::Offered { agent, tools } => check_offered(requests, agent, tools),
            Self::Saw {
                wanted,
                agent,
                text,
            } => check_saw(requests, agent, text, *wanted),
            Self::OutputContains { wanted, text } => {
                let output = output_text(report);
                Comparison {
                    passed: output.contains(text) == *wanted,
                    expected: format!("{}{text:?}", not_unless(*wanted)),
                    actual: output,
                }
            }
            Self::ErrorContains(text) => check_error_contains(report, text),
            Self::OutputMatches(regex) => {
                let output = output_text(report);
                Comparison {
                    passed: regex.is_match(&output),
                    expected: regex.to_string(),
                    actual: output,
                }
            }
            Self::Output(expected) => Comparison {
                passed: matches_partially(expected, &report.final_output),
                expected: as_text(expected.clone()),
                actual: output_text(report),
            },
            Self::State { field, value } => {
                let actual = report.state.get(field).unwrap_or(&Value::Null);
                Comparison {
                    passed: matches_partially(value, actual) && matches_partially(actual, value),
                    expected: format!("{field} = {value}"),
                    actual: format!("{field} = {actual}"),
                }
            }
            Self::MaxRequests(limit) => check_at_most(report.usage.requests, *limit),
            Self::MaxTokens(limit) => check_at_most(report.usage.total_tokens(), *limit),
            Self::Assert(condition) => check_condition(report, condition),
        }
    }
}

fn check_pending(report: &Report, patterns: &[CallPattern]) -> Comparison {
    let pending: Vec<_> = report
        .pending
        .iter()
        .map(|call| (call.tool.as_str(), &*call.args))
        .collect();
    let all_are_pending = patterns.iter().all(|pattern| pattern.matches_any(&pending));

    Comparison {
        passed: all_are_pending && patterns.len() == pending.len(),
        expected: format_patterns(patterns),
        actual: format_calls(pending),
    }
}

fn check_called(report: &Report, pattern: &CallPattern, wanted: bool) -> Comparison {
    let calls = steps::calls(report);
    let formatted = format_patterns(std::slice::from_ref(pattern));

    Comparison {
        passed: pattern.matches_any(&calls) == wanted,
        expected: format!("{}{formatted}", not_unless(wanted)),
        actual: format_calls(calls),
    }
}

fn check_called_in_order(report: &Report, patterns: &[CallPattern]) -> Comparison {
    let calls = steps::calls(report);

    // Each search goes on from the call after the previous match.
    let mut remaining = calls.iter();
    let passed = patterns
        .iter()
        .all(|pattern| remaining.any(|&call| pattern.matches(call)));

    Comparison {
        passed,
        expected: format_patterns(patterns),
        actual: format_calls(calls),
    }
}

fn check_returned(report: &Report, tool: &str, expected: &Value) -> Comparison {
    let results = steps::results_of(report, tool);
    let passed = results.iter().any(|result| match expected.as_str() {
        Some(text) => result.contains(text),
        None => serde_json::from_str(result).is_ok_and(|json| matches_partially(expected, &json)),
    });

    let actual = if results.is_empty() {
        let first_error = steps::tool_errors(report).next();
        first_error.unwrap_or("no result").into()
    } else {
        results.join("; ")
    };
    Comparison {
        passed,
        expected: format!("{tool} returns {expected}"),
        actual,
    }
}

fn check_offered(requests: &[ObservedRequest], agent: &str, expected: &[String]) -> Comparison {
    let Some(last_request) = requests.iter().rfind(|request| request.agent == agent) else {
        return no_request_by(agent);
    };

    let offered = &last_request.tools;
    let none_extra = offered.iter().all(|tool| expected.contains(tool));
    let none_missing = expected.iter().all(|tool| offered.contains(tool));
    Comparison {
        passed: none_extra && none_missing,
        expected: expected.join(", "),
        actual: offered.join(", "),
    }
}

fn check_saw(requests: &[ObservedRequest], agent: &str, text: &str, wanted: bool) -> Comparison {
    let own_requests: Vec<_> = requests
        .iter()
        .filter(|request| request.agent == agent)
        .collect();
    if wanted && own_requests.is_empty() {
        return no_request_by(agent);
    }

    let seen = own_requests
        .iter()
        .any(|request| request.text.contains(text));
    Comparison {
        passed: seen == wanted,
        expected: format!("{agent} does {}see {text:?}", not_unless(wanted)),
        actual: format!("it did {}see it", not_unless(seen)),
    }
}

/// Returns the failure of a check on the requests of an agent that made none.
fn no_request_by(agent: &str) -> Comparison {
    Comparison {
        passed: false,
        expected: format!("a request by {agent}"),
        actual: "its model was never asked".into(),
    }
}

fn check_error_contains(report: &Report, text: &str) -> Comparison {
    let run_error = report.error.as_ref().map(|error| &*error.message);
    let errors: Vec<_> = steps::tool_errors(report).chain(run_error).collect();

    Comparison {
        passed: errors.iter().any(|error| error.contains(text)),
        expected: format!("an error with {text:?}"),
        actual: errors.first().unwrap_or(&"no error").to_string(),
    }
}

fn check_at_most(count: u64, limit: u64) -> Comparison {
    Comparison {
        passed: count <= limit,
        expected: format!("at most {limit}"),
        actual: count.to_string(),
    }
}

fn check_condition(report: &Report, condition: &Condition) -> Comparison {
    let calls: Vec<_> = steps::calls(report)
        .iter()
        .map(|(tool, args)| json!({"tool": tool, "args": args}))
        .collect();
    let result_object = json!(report);
    let scope = Scope::default()
        .with_fields(&result_object)
        .with("output", &report.final_output)
        .with("calls", &calls);

    let holds = condition.holds(&scope);
    Comparison {
        passed: holds == Ok(true),
        expected: condition.source.clone(),
        actual: holds.err().unwrap_or("it is false".into()),
    }
}

fn output_text(report: &Report) -> String {
    as_text(report.final_output.clone())
}

/// Returns the word that negates a sentence, or an empty string if the sentence is affirmative.
fn not_unless(is_affirmative: bool) -> &'static str {
    if is_affirmative { "" } else { "not " }
}

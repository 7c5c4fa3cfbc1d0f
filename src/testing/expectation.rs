//! Reads an `expect` block, and reports which of its checks a run fails.

use serde_json::{Value, json};

use super::call_pattern::CallPattern;
use super::check::Check;
use super::name_checker::NameChecker;
use super::recorder::ObservedRequest;
use crate::journal::{Report, Status};
use crate::team::{self, Condition};
use crate::text;
use crate::yaml::{Node, Span};

/// The length to which each side of a failure message is cut.
const EXCERPT_WIDTH: usize = 400;

/// An `expect` block.
pub(super) struct Expectations {
    /// Where the block is in the test file.
    pub span: Span,
    /// The status with which the run must end.
    pub status: Status,
    /// The agent that should answer, by `last_agent` or else `path`, for the table of routes.
    pub last_agent: Option<String>,
    /// The rubric under `judge`, if there is one.
    pub rubric: Option<Rubric>,
    checks: Vec<KeyedCheck>,
    is_empty: bool,
}

/// The criteria by which a model judges the final output.
pub(super) struct Rubric {
    /// The criteria, in the test author's words.
    pub text: String,
    /// Where they are in the test file.
    pub span: Span,
}

/// A check, with the YAML key that it was written under.
struct KeyedCheck {
    key: String,
    key_span: Span,
    check: Check,
}

/// One expectation that did not hold.
#[derive(Clone)]
pub(super) struct AssertionFailure {
    /// Where the expectation is in the test file.
    pub span: Span,
    /// What failed, which is usually the expectation's key.
    pub label: String,
    /// The explanation, which may have several lines.
    pub details: String,
}

impl AssertionFailure {
    /// Creates a failure that shows the expected and the actual value, one above the other.
    pub fn new(span: &Span, label: &str, expected: &str, actual: &str) -> Self {
        let details = format!(
            "expected: {}\nactual:   {}",
            text::excerpt(expected, EXCERPT_WIDTH),
            text::excerpt(actual, EXCERPT_WIDTH)
        );
        Self {
            span: span.clone(),
            label: label.into(),
            details,
        }
    }
}

impl Expectations {
    /// Reads an `expect` block, and reports its mistakes through `names`.
    pub fn read(node: &Node, names: &mut NameChecker) -> Self {
        let mut checks = Vec::new();
        for (key, value) in node.entries() {
            if key.text().ends_with("contains") {
                report_empty_texts(value, names);
            }
            for check in read_checks(key.text(), value, names) {
                checks.push(KeyedCheck {
                    key: key.text().to_owned(),
                    key_span: key.span.clone(),
                    check,
                });
            }
        }

        let last_agent = node.get("last_agent").or(node.items_of("path").last());
        let rubric = node.get("judge").map(|rubric| Rubric {
            text: rubric.text().into(),
            span: rubric.span.clone(),
        });
        let is_empty = checks.is_empty() && node.get("status").is_none() && rubric.is_none();

        Self {
            span: node.span.clone(),
            status: read_status(node),
            last_agent: last_agent.map(|agent| names.agent(agent)),
            rubric,
            checks,
            is_empty,
        }
    }

    /// Returns whether the block states no expectation at all.
    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// Returns whether the block expects an error, or any status other than `completed`.
    pub fn expects_error(&self) -> bool {
        self.status != Status::Completed
            || self
                .checks
                .iter()
                .any(|keyed| matches!(keyed.check, Check::ErrorContains(_)))
    }

    /// Returns a failure for each check that does not hold. The caller checks the status and the
    /// rubric.
    pub fn failures(&self, report: &Report, requests: &[ObservedRequest]) -> Vec<AssertionFailure> {
        let mut failures = Vec::new();
        for keyed in &self.checks {
            let comparison = keyed.check.evaluate(report, requests);
            if !comparison.passed {
                failures.push(AssertionFailure::new(
                    &keyed.key_span,
                    &keyed.key,
                    &comparison.expected,
                    &comparison.actual,
                ));
            }
        }
        failures
    }
}

/// Converts a node to JSON, but keeps a scalar as the text that was written, such as `007`.
pub(super) fn value_as_written(node: &Node) -> Value {
    if node.is_scalar() {
        node.text().into()
    } else {
        node.json()
    }
}

/// Returns the expected status. The default is `paused` if calls are `pending`, else `completed`.
fn read_status(expect: &Node) -> Status {
    let default = if expect.items_of("pending").is_empty() {
        Status::Completed
    } else {
        Status::Paused
    };

    expect
        .get("status")
        .and_then(|status| serde_json::from_value(status.json()).ok())
        .unwrap_or(default)
}

fn report_empty_texts(list: &Node, names: &mut NameChecker) {
    for item in list.items() {
        if item.text().is_empty() {
            names.problems.add(
                &item.span,
                "every text contains the empty text, so this tests nothing",
                "write some text",
            );
        }
    }
}

/// Reads the checks that one key of an `expect` block asks for.
fn read_checks(key: &str, value: &Node, names: &mut NameChecker) -> Vec<Check> {
    let wanted = !key.contains("not_");

    match key {
        "last_agent" => vec![Check::LastAgent(names.agent(value))],
        "path" => {
            let agents = value.items().iter().map(|agent| names.agent(agent));
            vec![Check::Path(agents.collect())]
        }
        "pending" => vec![Check::Pending(read_call_patterns(value, names))],
        "called" | "not_called" => read_call_patterns(value, names)
            .into_iter()
            .map(|pattern| Check::Called { wanted, pattern })
            .collect(),
        "called_in_order" => {
            let patterns = read_call_patterns(value, names);
            if patterns.is_empty() {
                Vec::new()
            } else {
                vec![Check::CalledInOrder(patterns)]
            }
        }
        "returned" => read_returned(value, names),
        "offered" => read_offered(value, names),
        "saw" | "not_saw" => read_saw(value, wanted, names),
        "output_contains" | "output_not_contains" => texts(value)
            .map(|text| Check::OutputContains { wanted, text })
            .collect(),
        "error_contains" => texts(value).map(Check::ErrorContains).collect(),
        "output_matches" => value
            .items()
            .iter()
            .filter_map(|pattern| team::pattern(pattern, names.problems))
            .map(Check::OutputMatches)
            .collect(),
        "output" => vec![Check::Output(value_as_written(value))],
        "state" => names
            .state(value.entries())
            .into_iter()
            .map(|(field, value)| Check::State { field, value })
            .collect(),
        "max_requests" => value.count().map(Check::MaxRequests).into_iter().collect(),
        "max_total_tokens" => value.count().map(Check::MaxTokens).into_iter().collect(),
        "assert" => read_assertions(value, names),
        // `status` and `judge` are not checks, and the grammar has reported any other key.
        _ => Vec::new(),
    }
}

fn texts(list: &Node) -> impl Iterator<Item = String> {
    list.items().iter().map(|item| item.text().to_owned())
}

fn read_returned(results_by_tool: &Node, names: &mut NameChecker) -> Vec<Check> {
    results_by_tool
        .entries()
        .iter()
        .map(|(tool, result)| Check::Returned {
            tool: names.tool(tool).name,
            result: value_as_written(result),
        })
        .collect()
}

fn read_offered(tools_by_agent: &Node, names: &mut NameChecker) -> Vec<Check> {
    let mut checks = Vec::new();
    for (agent, tools) in tools_by_agent.entries() {
        let agent = names.agent(agent);
        let tools = tools
            .items()
            .iter()
            .map(|tool| names.tool(tool).name)
            .collect();
        checks.push(Check::Offered { agent, tools });
    }
    checks
}

fn read_saw(texts_by_agent: &Node, wanted: bool, names: &mut NameChecker) -> Vec<Check> {
    let mut checks = Vec::new();
    for (agent, list) in texts_by_agent.entries() {
        let agent = names.agent(agent);
        for text in texts(list) {
            checks.push(Check::Saw {
                wanted,
                agent: agent.clone(),
                text,
            });
        }
    }
    checks
}

fn read_assertions(list: &Node, names: &mut NameChecker) -> Vec<Check> {
    let help = "write a Jinja expression, such as `usage.requests < 5`";

    let mut checks = Vec::new();
    for item in list.items() {
        match Condition::new(item.text()) {
            Ok(condition) => checks.push(Check::Assert(condition)),
            Err(reason) => names.problems.add(&item.span, reason, help),
        }
    }
    checks
}

/// Reads a list in which each item is a tool's name, or a map from names to arguments.
fn read_call_patterns(list: &Node, names: &mut NameChecker) -> Vec<CallPattern> {
    let mut patterns = Vec::new();
    for item in list.items() {
        if item.is_scalar() {
            patterns.push(read_call_pattern(item, None, names));
        }
        for (tool, args) in item.entries() {
            let args = if args.is_null() { None } else { Some(args) };
            patterns.push(read_call_pattern(tool, args, names));
        }
    }
    patterns
}

fn read_call_pattern(tool: &Node, args: Option<&Node>, names: &mut NameChecker) -> CallPattern {
    if let Some(args) = args {
        names.check_arguments(tool.text(), args);
    }

    CallPattern {
        tool: names.tool(tool).name,
        args: args.map_or(json!({}), Node::json),
    }
}

//! What a case expects, and how what happened is held against it.

use regex::Regex;
use serde_json::{Value, json};

use super::stage::Asked;
use super::suite::Names;
use crate::journal::{Detail, Report, Status, Step, ToolStatus};
use crate::team::{self, Condition, Scope, as_text};
use crate::text;
use crate::yaml::{Node, Span};

const SHOWN: usize = 400;

pub(super) struct Expectations {
    pub span: Span,
    pub status: Status,
    pub last_agent: Option<String>,
    pub rubric: Option<(String, Span)>,
    /// Each with the key that it stands under.
    checks: Vec<(String, Span, Check)>,
    is_empty: bool,
}

enum Check {
    Path(Vec<String>),
    LastAgent(String),
    PendingCall(Vec<CallPattern>),
    /// Whether it is wanted, and the call.
    Called(bool, CallPattern),
    InOrder(Vec<CallPattern>),
    Returned(String, Value),
    Offered(String, Vec<String>),
    Saw {
        wanted: bool,
        agent: String,
        text: String,
    },
    Contains(bool, String),
    ErrorContains(String),
    Matches(Regex),
    Output(Value),
    Requests(u64),
    Tokens(u64),
    Assert(Condition),
}

struct CallPattern {
    tool: String,
    args: Value,
}

/// One expectation that did not hold.
#[derive(Clone)]
pub(super) struct Miss {
    pub span: Span,
    pub what: String,
    pub details: String,
}

impl Miss {
    pub fn new(span: &Span, what: &str, expected: &str, actual: &str) -> Self {
        let details = format!(
            "expected: {}\nactual:   {}",
            text::excerpt(expected, SHOWN),
            text::excerpt(actual, SHOWN)
        );
        Self {
            span: span.clone(),
            what: what.into(),
            details,
        }
    }
}

impl Expectations {
    pub fn read(node: &Node, names: &mut Names) -> Self {
        let mut checks = Vec::new();
        for (key, value) in node.entries() {
            for empty in value
                .items()
                .iter()
                .filter(|text| key.text().ends_with("contains") && text.text().is_empty())
            {
                names.problems.add(
                    &empty.span,
                    "every text contains the empty text, so this tests nothing",
                    "write some text",
                );
            }
            checks.extend(
                read_checks(key.text(), value, names)
                    .into_iter()
                    .map(|check| (key.text().to_owned(), key.span.clone(), check)),
            );
        }
        let unsaid = if node.items_of("pending").is_empty() {
            Status::Completed
        } else {
            Status::Paused
        };
        Self {
            span: node.span.clone(),
            status: node
                .get("status")
                .and_then(|status| serde_json::from_value(status.json()).ok())
                .unwrap_or(unsaid),
            last_agent: node
                .get("last_agent")
                .or(node.items_of("path").last())
                .map(|agent| names.agent(agent)),
            rubric: node
                .get("judge")
                .map(|rubric| (rubric.text().into(), rubric.span.clone())),
            is_empty: checks.is_empty() && node.get("status").or(node.get("judge")).is_none(),
            checks,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    pub fn expects_error(&self) -> bool {
        self.status != Status::Completed
            || self
                .checks
                .iter()
                .any(|(.., check)| matches!(check, Check::ErrorContains(_)))
    }

    pub fn misses(&self, report: &Report, asked: &[Asked]) -> Vec<Miss> {
        let missed = |(key, span, check): &(String, Span, Check)| {
            check
                .against(report, asked)
                .err()
                .map(|(expected, actual)| Miss::new(span, key, &expected, &actual))
        };
        self.checks.iter().filter_map(missed).collect()
    }
}

fn read_checks(key: &str, value: &Node, names: &mut Names) -> Vec<Check> {
    let texts = |node: &Node| {
        node.items()
            .iter()
            .map(|item| item.text().to_owned())
            .collect::<Vec<_>>()
    };
    let calls = |names: &mut Names| {
        value
            .items()
            .iter()
            .flat_map(|item| call_patterns(item, names))
            .collect::<Vec<_>>()
    };
    let wanted = !key.contains("not_");
    match key {
        "last_agent" => vec![Check::LastAgent(names.agent(value))],
        "path" => vec![Check::Path(
            value
                .items()
                .iter()
                .map(|agent| names.agent(agent))
                .collect(),
        )],
        "pending" => vec![Check::PendingCall(calls(names))],
        "called" | "not_called" => calls(names)
            .into_iter()
            .map(|call| Check::Called(wanted, call))
            .collect(),
        "called_in_order" => Some(calls(names))
            .filter(|calls| !calls.is_empty())
            .map(Check::InOrder)
            .into_iter()
            .collect(),
        "returned" => value
            .entries()
            .iter()
            .map(|(tool, result)| Check::Returned(names.tool(tool).name, as_written(result)))
            .collect(),
        "offered" => {
            let offered = |(agent, tools): &(Node, Node)| {
                Check::Offered(
                    names.agent(agent),
                    tools.items().iter().map(|it| names.tool(it).name).collect(),
                )
            };
            value.entries().iter().map(offered).collect()
        }
        "saw" | "not_saw" => {
            let each = value
                .entries()
                .iter()
                .map(|(agent, seen)| (names.agent(agent), texts(seen)));
            each.flat_map(|(agent, seen)| {
                seen.into_iter().map(move |text| Check::Saw {
                    wanted,
                    agent: agent.clone(),
                    text,
                })
            })
            .collect()
        }
        "output_contains" | "output_not_contains" => texts(value)
            .into_iter()
            .map(|text| Check::Contains(wanted, text))
            .collect(),
        "error_contains" => texts(value).into_iter().map(Check::ErrorContains).collect(),
        "output_matches" => value
            .items()
            .iter()
            .filter_map(|pattern| team::pattern(pattern, names.problems))
            .map(Check::Matches)
            .collect(),
        "output" => vec![Check::Output(as_written(value))],
        "max_requests" => value.count().map(Check::Requests).into_iter().collect(),
        "max_total_tokens" => value.count().map(Check::Tokens).into_iter().collect(),
        "assert" => {
            let help = "write a Jinja expression, such as `usage.requests < 5`";
            let read = |node: &Node| {
                Condition::new(node.text())
                    .map_err(|why| names.problems.add(&node.span, why, help))
                    .ok()
            };
            value
                .items()
                .iter()
                .filter_map(read)
                .map(Check::Assert)
                .collect()
        }
        _ => Vec::new(),
    }
}

pub(super) fn as_written(node: &Node) -> Value {
    if node.is_scalar() {
        node.text().into()
    } else {
        node.json()
    }
}

fn call_patterns(item: &Node, names: &mut Names) -> Vec<CallPattern> {
    let with_args = item
        .entries()
        .iter()
        .map(|(tool, args)| (tool, Some(args).filter(|args| !args.is_null())));
    let all = item
        .is_scalar()
        .then_some((item, None))
        .into_iter()
        .chain(with_args);
    let pattern = |(tool, args): (&Node, Option<&Node>)| {
        args.inspect(|args| names.check_arguments(tool.text(), args));
        CallPattern {
            tool: names.tool(tool).name,
            args: args.map_or(json!({}), Node::json),
        }
    };
    all.map(pattern).collect()
}

impl CallPattern {
    fn fits(&self, (tool, args): (&str, &Value)) -> bool {
        self.tool == tool && is_part_of(&self.args, args)
    }
}

/// Mappings may leave fields out. `200`, `200.0` and `"200"` are alike, as YAML makes them easy to confuse.
fn is_part_of(expected: &Value, actual: &Value) -> bool {
    match (expected, actual) {
        (Value::Object(fields), Value::Object(_)) => fields
            .iter()
            .all(|(name, field)| is_part_of(field, &actual[name])),
        (Value::Array(wanted), Value::Array(items)) => {
            wanted.len() == items.len() && wanted.iter().zip(items).all(|(a, b)| is_part_of(a, b))
        }
        (Value::Number(a), Value::Number(b)) => {
            a == b || ((a.is_f64() || b.is_f64()) && a.as_f64() == b.as_f64())
        }
        _ => as_text(expected.clone()) == as_text(actual.clone()),
    }
}

fn listed<'a>(calls: impl IntoIterator<Item = (&'a str, &'a Value)>) -> String {
    let shown = |(tool, args): (&str, &Value)| {
        if *args == json!({}) {
            tool.to_owned()
        } else {
            format!("{tool} {args}")
        }
    };
    Some(calls.into_iter().map(shown).collect::<Vec<_>>().join(", "))
        .filter(|all| !all.is_empty())
        .unwrap_or("no call".into())
}

fn patterns(calls: &[CallPattern]) -> String {
    listed(calls.iter().map(|call| (call.tool.as_str(), &call.args)))
}

/// The calls that ran, at any depth. A handoff counts under its tool's name.
pub(super) fn calls(report: &Report) -> Vec<(&str, &Value)> {
    let ran = report.steps.iter().filter_map(|step| match &step.detail {
        Detail::Tool {
            name, args, error, ..
        } if *error != Some(ToolStatus::Refused) => Some((name.as_str(), &**args)),
        Detail::Handoff { name, args, .. } => Some((name.as_str(), &**args)),
        _ => None,
    });
    ran.collect()
}

impl Check {
    /// Fails with what was expected and what happened.
    fn against(&self, report: &Report, asked: &[Asked]) -> Result<(), (String, String)> {
        let (answer, calls) = (as_text(report.final_output.clone()), calls(report));
        let requests_of = |agent: &String| {
            asked
                .iter()
                .filter(|request| request.agent == *agent)
                .collect::<Vec<_>>()
        };
        let not = |wanted: &bool| if *wanted { "" } else { "not " };
        let (holds, expected, actual) = match self {
            Self::LastAgent(agent) => (
                report.last_agent.as_ref() == Some(agent),
                agent.clone(),
                report.last_agent.clone().unwrap_or_default(),
            ),
            Self::Path(path) => (
                report.path == *path,
                path.join(" → "),
                report.path.join(" → "),
            ),
            Self::PendingCall(wanted) => {
                let waiting: Vec<_> = report
                    .pending
                    .iter()
                    .map(|call| (call.tool.as_str(), &*call.args))
                    .collect();
                let all_wait = wanted
                    .iter()
                    .all(|call| waiting.iter().any(|&it| call.fits(it)));
                (
                    all_wait && wanted.len() == waiting.len(),
                    patterns(wanted),
                    listed(waiting),
                )
            }
            Self::Called(wanted, call) => (
                calls.iter().any(|&it| call.fits(it)) == *wanted,
                format!("{}{}", not(wanted), patterns(std::slice::from_ref(call))),
                listed(calls),
            ),
            Self::InOrder(wanted) => {
                let mut rest = calls.iter();
                (
                    wanted.iter().all(|call| rest.any(|&it| call.fits(it))),
                    patterns(wanted),
                    listed(calls),
                )
            }
            Self::Returned(tool, wanted) => {
                let results = results(report, tool);
                let fits = |result: &&str| {
                    wanted.as_str().map_or_else(
                        || serde_json::from_str(result).is_ok_and(|json| is_part_of(wanted, &json)),
                        |text| result.contains(text),
                    )
                };
                (
                    results.iter().any(fits),
                    format!("{tool} returns {wanted}"),
                    if results.is_empty() {
                        tool_errors(report).next().unwrap_or("no result").into()
                    } else {
                        results.join("; ")
                    },
                )
            }
            Self::Offered(agent, _) | Self::Saw { agent, .. }
                if requests_of(agent).is_empty()
                    && !matches!(self, Self::Saw { wanted: false, .. }) =>
            {
                (
                    false,
                    format!("a request by {agent}"),
                    "its model was never asked".into(),
                )
            }
            Self::Offered(agent, wanted) => {
                let offered = requests_of(agent)
                    .last()
                    .map(|request| request.tools.clone())
                    .unwrap_or_default();
                let same = offered.iter().all(|tool| wanted.contains(tool))
                    && wanted.iter().all(|tool| offered.contains(tool));
                (same, wanted.join(", "), offered.join(", "))
            }
            Self::Saw {
                wanted,
                agent,
                text,
            } => {
                let seen = requests_of(agent)
                    .iter()
                    .any(|request| request.text.contains(text));
                (
                    seen == *wanted,
                    format!("{agent} does {}see {text:?}", not(wanted)),
                    format!("it did {}see it", not(&seen)),
                )
            }
            Self::Contains(wanted, text) => (
                answer.contains(text) == *wanted,
                format!("{}{text:?}", not(wanted)),
                answer,
            ),
            Self::ErrorContains(text) => {
                let errors: Vec<_> = tool_errors(report)
                    .chain(report.error.iter().map(|failure| &*failure.message))
                    .collect();
                (
                    errors.iter().any(|error| error.contains(text)),
                    format!("an error with {text:?}"),
                    errors.first().unwrap_or(&"no error").to_string(),
                )
            }
            Self::Matches(pattern) => (pattern.is_match(&answer), pattern.to_string(), answer),
            Self::Output(wanted) => (
                is_part_of(wanted, &report.final_output),
                as_text(wanted.clone()),
                answer,
            ),
            Self::Requests(most) => (
                report.usage.requests <= *most,
                format!("at most {most}"),
                report.usage.requests.to_string(),
            ),
            Self::Tokens(most) => (
                report.usage.total_tokens() <= *most,
                format!("at most {most}"),
                report.usage.total_tokens().to_string(),
            ),
            Self::Assert(condition) => {
                let calls: Vec<_> = calls
                    .iter()
                    .map(|(tool, args)| json!({"tool": tool, "args": args}))
                    .collect();
                let holds = condition.holds(
                    &Scope::default()
                        .with_fields(&json!(report))
                        .with("output", &report.final_output)
                        .with("calls", &calls),
                );
                (
                    holds == Ok(true),
                    condition.source.clone(),
                    holds.err().unwrap_or("it is false".into()),
                )
            }
        };
        if holds {
            Ok(())
        } else {
            Err((expected, actual))
        }
    }
}

fn results<'a>(report: &'a Report, tool: &str) -> Vec<&'a str> {
    let returned = report.steps.iter().filter_map(|step| match &step.detail {
        Detail::Tool {
            name,
            result,
            error: None,
            ..
        } if name == tool => result.as_deref(),
        _ => None,
    });
    returned.collect()
}

fn error_of(step: &Step) -> Option<&str> {
    if let Detail::Tool {
        result,
        error: Some(_),
        ..
    } = &step.detail
    {
        result.as_deref()
    } else {
        None
    }
}

fn tool_errors(report: &Report) -> impl Iterator<Item = &str> {
    report.steps.iter().filter_map(error_of)
}

/// How the tool of a `call` case failed.
pub(super) fn own_error(report: &Report) -> Option<&str> {
    report
        .steps
        .iter()
        .filter(|step| step.depth == 0)
        .find_map(error_of)
}

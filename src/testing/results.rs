//! Reports how the cases went: as text for a person, as JSON, and as JUnit XML.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use serde_json::{Value, json};

use super::case::Case;
use super::expectation::AssertionFailure;
use super::recorder::Divergence;
use super::trial::{TrialResult, Utterance};
use crate::journal::{Detail, Report};
use crate::render::{self, BAD, BOLD, DIM, GOOD, output, paint};
use crate::team::Team;
use crate::text;

/// Keeps floating-point rounding from failing a case that exactly meets its threshold.
const THRESHOLD_TOLERANCE: f64 = 1e-9;

/// The trials of one case.
pub(super) struct CaseResult {
    /// The case that ran.
    pub case: Arc<Case>,
    /// The test file that holds it.
    pub file: PathBuf,
    /// The result of each trial.
    pub trials: Vec<TrialResult>,
    /// The share of the trials that must pass.
    pub threshold: f64,
}

impl CaseResult {
    fn pass_count(&self) -> usize {
        self.trials.iter().filter(|trial| trial.passed()).count()
    }

    /// Returns whether some trial could not be evaluated at all.
    fn has_error(&self) -> bool {
        self.trials.iter().any(|trial| trial.error.is_some())
    }

    pub fn passed(&self) -> bool {
        let required = self.threshold * self.trials.len() as f64 - THRESHOLD_TOLERANCE;
        !self.has_error() && self.pass_count() as f64 >= required
    }

    fn first_failed_trial(&self) -> Option<&TrialResult> {
        self.trials.iter().find(|trial| !trial.passed())
    }

    /// Describes the first trial that failed: its error, its failures and its trace.
    fn explanation(&self) -> String {
        let Some(trial) = self.first_failed_trial() else {
            return String::new();
        };

        let mut explanation = String::new();
        if let Some(error) = &trial.error {
            explanation += &format!("{}\n", text::printable(&error.message));
        }
        for failure in &trial.failures {
            explanation += &format_failure(failure);
        }
        if !trial.conversation.is_empty() {
            explanation += &format_conversation(&trial.conversation);
        }
        for (index, report) in trial.reports.iter().enumerate() {
            explanation += &format_trace(index + 1, report);
        }
        indent(&indent(&explanation))
    }

    /// Returns how the case departed from its recording, if that is stale.
    fn divergence(&self) -> Option<&Divergence> {
        self.first_failed_trial()?.divergence.as_ref()
    }

    /// Prints one line for the case, and an explanation if it failed. That of a stale recording is
    /// left to the summary, as many cases may share it.
    pub fn print(&self) {
        let name = text::printable(&self.case.name);
        let rate = if self.trials.len() > 1 {
            format!("  {}/{} passed", self.pass_count(), self.trials.len())
        } else {
            String::new()
        };

        if self.passed() {
            output::line(&format!("{}   {name}{rate}", paint(GOOD, "ok")));
        } else if self.divergence().is_some() {
            let place = paint(DIM, self.case.span.to_string());
            output::line(&format!(
                "{} {name}  stale recording  {place}",
                paint(BAD, "FAIL")
            ));
        } else {
            output::print(&format!(
                "{} {name}{rate}  {}\n{}",
                paint(BAD, "FAIL"),
                paint(DIM, self.case.span.to_string()),
                self.explanation()
            ));
        }
    }

    /// Returns the case as JSON, with the details of its first failed trial, or else of its first.
    fn json(&self) -> Value {
        let trial = self.first_failed_trial().or(self.trials.first());
        let failures: Vec<_> = trial
            .iter()
            .flat_map(|trial| &trial.failures)
            .map(failure_json)
            .collect();

        json!({
            "name": self.case.name,
            "file": text::display_path(&self.file),
            "line": self.case.span.line(),
            "passed": self.passed(),
            "passes": self.pass_count(),
            "plays": self.trials.len(),
            "failures": failures,
            "error": trial.and_then(|trial| trial.error.as_ref()),
            "conversation": trial.map(|trial| &trial.conversation),
            "results": trial.map(|trial| &trial.reports),
        })
    }

    fn junit(&self) -> TestCase {
        let mut case = TestCase::new(self.case.name.as_str(), self.junit_status());
        case.set_classname(text::display_path(&self.file));
        case.set_time(self.trials.iter().map(|trial| trial.duration).sum());
        case
    }

    fn junit_status(&self) -> TestCaseStatus {
        if self.passed() {
            return TestCaseStatus::success();
        }

        let kind = if self.has_error() {
            NonSuccessKind::Error
        } else {
            NonSuccessKind::Failure
        };
        let explanation = anstream::adapter::strip_str(&self.explanation()).to_string();

        let mut status = TestCaseStatus::non_success(kind);
        status.set_message(text::excerpt(&explanation, 200));
        status.set_description(explanation);
        status
    }
}

fn format_failure(failure: &AssertionFailure) -> String {
    format!(
        "{} {}\n{}",
        paint(BOLD, &failure.label),
        paint(DIM, format!("at {}", failure.span)),
        indent(&text::printable(&failure.details))
    )
}

fn failure_json(failure: &AssertionFailure) -> Value {
    json!({
        "expectation": failure.label,
        "line": failure.span.line(),
        "details": failure.details,
    })
}

fn format_conversation(conversation: &[Utterance]) -> String {
    let mut lines = String::new();
    for Utterance { speaker, text } in conversation {
        lines += &text::printable(&format!("{speaker}: {text}\n"));
    }
    format!("{}\n{}", paint(DIM, "conversation"), indent(&lines))
}

/// Formats the steps of one turn under a heading.
fn format_trace(turn_number: usize, report: &Report) -> String {
    let lines: Vec<_> = report
        .steps
        .iter()
        .map(|step| render::step_line(step, output::width().saturating_sub(8)))
        .collect();

    let heading = paint(DIM, format!("steps of turn {turn_number}"));
    format!("{heading}\n{}", indent(&lines.join("\n")))
}

fn indent(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}

/// The results of all cases that ran.
pub struct Results {
    /// Each case's result, in order. Those of one file are adjacent.
    pub(super) cases: Vec<CaseResult>,
}

impl Results {
    /// Returns the number of cases that did not pass.
    pub fn failed(&self) -> usize {
        self.cases.iter().filter(|case| !case.passed()).count()
    }

    /// Returns whether some case could not be evaluated at all.
    pub fn has_errors(&self) -> bool {
        self.cases.iter().any(CaseResult::has_error)
    }

    /// Returns, for each team file, the handoffs and tools that no case reached.
    fn unreached(&self) -> BTreeMap<String, BTreeSet<String>> {
        let mut by_team = BTreeMap::new();
        for CaseResult { case, trials, .. } in &self.cases {
            let team = &case.engine.team;
            let unreached = by_team
                .entry(&team.definition.path)
                .or_insert_with(|| handoffs_and_tools(team));

            let steps = trials
                .iter()
                .flat_map(|trial| &trial.reports)
                .flat_map(|report| &report.steps);
            for step in steps {
                match &step.detail {
                    Detail::Handoff { to, .. } => {
                        unreached.remove(&handoff_label(&step.agent, to));
                    }
                    Detail::Tool { name, .. } => {
                        unreached.remove(name);
                    }
                    _ => {}
                }
            }
        }

        by_team
            .into_iter()
            .map(|(path, unreached)| (text::display_path(path), unreached))
            .collect()
    }

    /// Counts each pair of an expected agent and the agent that answered: a confusion matrix.
    fn route_counts(&self) -> BTreeMap<(&str, &str), usize> {
        let routes = self
            .cases
            .iter()
            .flat_map(|case| &case.trials)
            .flat_map(|trial| &trial.routes);

        let mut counts = BTreeMap::new();
        for (expected, actual) in routes {
            let route = (expected.as_str(), actual.as_str());
            *counts.entry(route).or_default() += 1;
        }
        counts
    }

    /// Prints the table of routes if asked to, then what no case reached, and then the totals.
    pub fn print_summary(&self, with_routes: bool) {
        if with_routes {
            self.print_routes();
        }
        self.print_divergences();
        output::line("");

        for (team, unreached) in self.unreached() {
            if !unreached.is_empty() {
                let list = Vec::from_iter(unreached).join(", ");
                output::line(&paint(DIM, format!("No case reached, in {team}: {list}")));
            }
        }

        let failed = self.failed();
        let passed = self.cases.len() - failed;
        let style = if failed == 0 { GOOD } else { BAD };
        output::line(&paint(style, format!("{passed} passed, {failed} failed")));
    }

    /// Prints each difference from a recording once, with the cases that it makes stale.
    fn print_divergences(&self) {
        let mut by_difference = IndexMap::<&str, Vec<_>>::new();
        for result in &self.cases {
            if let Some(divergence) = result.divergence() {
                let cases = by_difference.entry(&divergence.difference).or_default();
                cases.push((&result.case.name, &divergence.subject));
            }
        }

        for (difference, cases) in &by_difference {
            let (name, subject) = cases[0];
            let place = match cases.len() {
                1 => format!("`{name}`"),
                count => format!("{count} cases, such as `{name}`"),
            };
            let heading =
                format!("In {place}, {subject} is not what was recorded (- then, + now):");
            output::print(&text::printable(&format!(
                "\n{heading}\n{}",
                indent(difference)
            )));
        }
        if !by_difference.is_empty() {
            output::line("\nIf a change is intended, record again with --record.");
        }
    }

    fn print_routes(&self) {
        let rows = self
            .route_counts()
            .into_iter()
            .map(|((expected, actual), count)| [expected.into(), actual.into(), count.to_string()]);
        let table = render::table(["EXPECTED", "ANSWERED", "TIMES"], rows);
        output::line(&format!("\n{table}"));
    }

    /// Returns the results as the object that `--json` prints.
    pub fn json(&self) -> Value {
        let failed = self.failed();
        let cases: Value = self.cases.iter().map(CaseResult::json).collect();
        let routes: Value = self
            .route_counts()
            .into_iter()
            .map(|((expected, actual), count)| {
                json!({"expected": expected, "actual": actual, "times": count})
            })
            .collect();

        json!({
            "passed": self.cases.len() - failed,
            "failed": failed,
            "cases": cases,
            "unreached": self.unreached(),
            "routes": routes,
        })
    }

    /// Returns the results as JUnit XML, with one test suite for each file.
    pub fn junit(&self) -> String {
        let mut report = quick_junit::Report::new("crumb-agents");
        for cases in self.cases.chunk_by(|a, b| a.file == b.file) {
            let mut suite = TestSuite::new(text::display_path(&cases[0].file));
            suite.add_test_cases(cases.iter().map(CaseResult::junit));
            report.add_test_suite(suite);
        }
        report.to_string().unwrap_or_default()
    }
}

/// Returns a label for each handoff and tool of a team.
fn handoffs_and_tools(team: &Team) -> BTreeSet<String> {
    let mut labels = BTreeSet::new();
    for agent in &team.agents {
        for handoff in &agent.handoffs {
            labels.insert(handoff_label(&agent.name, &team[handoff.to].name));
        }
    }
    labels.extend(team.all_tools().map(|tool| tool.name().to_owned()));
    labels
}

fn handoff_label(from: &str, to: &str) -> String {
    format!("{from} → {to}")
}

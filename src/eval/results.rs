//! How the cases went: for a person, as JSON, and as JUnit XML.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use serde_json::{Value, json};

use super::play::Played;
use super::suite::Case;
use crate::journal::Detail;
use crate::render::{self, BAD, BOLD, DIM, GOOD, output, paint};
use crate::text;

/// One case, played once or many times.
pub(super) struct CaseResult {
    pub case: Arc<Case>,
    pub file: PathBuf,
    pub plays: Vec<Played>,
    pub threshold: f64,
}

impl CaseResult {
    fn passes(&self) -> usize {
        self.plays.iter().filter(|play| play.passed()).count()
    }

    pub fn is_error(&self) -> bool {
        self.plays.iter().any(|play| play.error.is_some())
    }

    pub fn passed(&self) -> bool {
        !self.is_error() && self.passes() as f64 >= self.threshold * self.plays.len() as f64 - 1e-9
    }

    /// The first play that failed, with its trace.
    fn explanation(&self) -> String {
        let Some(play) = self.plays.iter().find(|play| !play.passed()) else {
            return String::new();
        };
        let indented = |lines: &str| {
            lines
                .lines()
                .map(|line| format!("  {line}\n"))
                .collect::<String>()
        };
        let mut all: String = play
            .error
            .iter()
            .map(|failure| format!("{}\n", text::printable(&failure.message)))
            .collect();
        for miss in &play.misses {
            all += &format!(
                "{} {}\n{}",
                paint(BOLD, &miss.what),
                paint(DIM, format!("at {}", miss.span)),
                indented(&text::printable(&miss.details))
            );
        }
        for (index, report) in play.reports.iter().enumerate() {
            let steps: Vec<_> = report
                .steps
                .iter()
                .map(|step| render::step_line(step, output::width().saturating_sub(8)))
                .collect();
            all += &format!(
                "{}\n{}",
                paint(DIM, format!("steps of turn {}", index + 1)),
                indented(&steps.join("\n"))
            );
        }
        indented(&indented(&all))
    }

    pub fn print(&self) {
        let rate = if self.plays.len() > 1 {
            format!("  {}/{} passed", self.passes(), self.plays.len())
        } else {
            String::new()
        };
        let name = text::printable(&self.case.name);
        match self.passed() {
            true => output::line(&format!("{}   {name}{rate}", paint(GOOD, "ok"))),
            false => output::print(&format!(
                "{} {name}{rate}  {}\n{}",
                paint(BAD, "FAIL"),
                paint(DIM, self.case.span.to_string()),
                self.explanation()
            )),
        }
    }

    fn json(&self) -> Value {
        let play = self
            .plays
            .iter()
            .find(|play| !play.passed())
            .or(self.plays.first());
        let misses = play
            .iter()
            .flat_map(|play| &play.misses)
            .map(|miss| json!({"expectation": miss.what, "line": miss.span.line(), "details": miss.details}));
        json!({
            "name": self.case.name, "file": text::shown(&self.file), "line": self.case.span.line(), "passed": self.passed(),
            "passes": self.passes(), "plays": self.plays.len(), "failures": misses.collect::<Vec<_>>(),
            "error": play.and_then(|play| play.error.as_ref()), "results": play.map(|play| &play.reports),
        })
    }

    fn junit(&self) -> TestCase {
        let mut status = TestCaseStatus::success();
        if !self.passed() {
            let explanation = anstream::adapter::strip_str(&self.explanation()).to_string();
            status = TestCaseStatus::non_success(if self.is_error() {
                NonSuccessKind::Error
            } else {
                NonSuccessKind::Error
            });
            status
                .set_message(text::excerpt(&explanation, 200))
                .set_description(explanation);
        }
        let mut case = TestCase::new(self.case.name.as_str(), status);
        case.set_classname(text::shown(&self.file))
            .set_time(self.plays.iter().map(|play| play.time).sum());
        case
    }
}

pub struct Results(pub(super) Vec<CaseResult>);

impl Results {
    pub fn failed(&self) -> usize {
        self.0.iter().filter(|verdict| !verdict.passed()).count()
    }

    /// Whether some case could not be judged at all.
    pub fn has_errors(&self) -> bool {
        self.0.iter().any(CaseResult::is_error)
    }

    /// For each team, the handoffs and tools that no case reached.
    fn unreached(&self) -> BTreeMap<String, BTreeSet<String>> {
        let mut teams = BTreeMap::new();
        for CaseResult { case, plays, .. } in &self.0 {
            let team = &case.engine.team;
            let unreached = teams.entry(&team.definition.path).or_insert_with(|| {
                let handoffs = team.agents.iter().flat_map(|agent| {
                    agent
                        .handoffs
                        .iter()
                        .map(|handoff| format!("{} → {}", agent.name, team[handoff.to].name))
                });
                handoffs
                    .chain(team.all_tools().map(|tool| tool.name().to_owned()))
                    .collect::<BTreeSet<_>>()
            });
            for step in plays
                .iter()
                .flat_map(|play| &play.reports)
                .flat_map(|report| &report.steps)
            {
                match &step.detail {
                    Detail::Handoff { to, .. } => {
                        unreached.remove(&format!("{} → {to}", step.agent))
                    }
                    Detail::Tool { name, .. } => unreached.remove(name),
                    _ => false,
                };
            }
        }
        teams
            .into_iter()
            .map(|(team, unreached)| (text::shown(team), unreached))
            .collect()
    }

    /// How often each agent answered where each was expected.
    fn routes(&self) -> Vec<(&str, &str, usize)> {
        let mut counts = BTreeMap::<_, usize>::new();
        for (expected, actual) in self
            .0
            .iter()
            .flat_map(|verdict| &verdict.plays)
            .flat_map(|play| &play.routes)
        {
            *counts
                .entry((expected.as_str(), actual.as_str()))
                .or_default() += 1;
        }
        counts
            .into_iter()
            .map(|((expected, actual), count)| (expected, actual, count))
            .collect()
    }

    pub fn print_summary(&self, with_routes: bool) {
        if with_routes {
            let rows = self.routes().into_iter().map(|(expected, actual, count)| {
                [expected.into(), actual.into(), count.to_string()]
            });
            output::line(&format!(
                "\n{}",
                render::table(["EXPECTED", "ANSWERED", "TIMES"], rows)
            ));
        }
        output::line("");
        for (team, unreached) in self
            .unreached()
            .into_iter()
            .filter(|(_, unreached)| !unreached.is_empty())
        {
            output::line(&paint(
                DIM,
                format!(
                    "No case reached, in {team}: {}",
                    Vec::from_iter(unreached).join(", ")
                ),
            ));
        }
        let failed = self.failed();
        output::line(&paint(
            if failed == 0 { GOOD } else { BAD },
            format!("{} passed, {failed} failed", self.0.len() - failed),
        ));
    }

    pub fn json(&self) -> Value {
        let routes = self
            .routes()
            .into_iter()
            .map(|(expected, actual, times)| json!({"expected": expected, "actual": actual, "times": times}));
        json!({
            "passed": self.0.len() - self.failed(), "failed": self.failed(), "cases": self.0.iter().map(CaseResult::json).collect::<Value>(),
            "unreached": self.unreached(), "routes": routes.collect::<Value>(),
        })
    }

    pub fn junit(&self) -> String {
        let mut report = quick_junit::Report::new("crumb-agents");
        for verdicts in self.0.chunk_by(|a, b| a.file == b.file) {
            let mut suite = TestSuite::new(text::shown(&verdicts[0].file));
            suite.add_test_cases(verdicts.iter().map(CaseResult::junit));
            report.add_test_suite(suite);
        }
        report.to_string().unwrap_or_default()
    }
}

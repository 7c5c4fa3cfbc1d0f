//! The figures of a measurement. Serialized, they are what `--json` prints.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::dataset::LabelledRow;
use super::statistics::{mcnemar_p_value, share, wilson_interval};
use super::variant::{RowOutcome, Variant};
use crate::error::Error;
use crate::journal::Usage;
use crate::team::names;

/// The p-value below which a difference counts as more than noise.
const SIGNIFICANCE_LEVEL: f64 = 0.05;

/// The result of `eval`.
#[derive(Serialize)]
pub struct Summary {
    /// The name of the labelled file.
    pub file: String,
    #[serde(rename = "status")]
    pub ending: Ending,
    /// The time that all rows took together.
    pub ms: u64,
    pub variants: Vec<VariantSummary>,
    /// How each later variant differs from the first.
    pub comparisons: Vec<Comparison>,
}

/// Whether every row was measured, or why not.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Completed,
    /// Some row ended with an error.
    Failed,
    /// The budget was spent.
    Limit,
    Cancelled,
}

/// The figures of one variant.
#[derive(Serialize)]
pub struct VariantSummary {
    pub name: String,
    /// Whether no model was asked.
    pub router_only: bool,
    /// The number of rows whose agent is known.
    pub rows: usize,
    pub correct: usize,
    pub accuracy: f64,
    /// The 95% confidence interval of the accuracy.
    pub interval: [f64; 2],
    /// The number of rows, by their label and then by the agent that got them.
    pub confusion: BTreeMap<String, BTreeMap<String, usize>>,
    pub misses: Vec<Miss>,
    /// The rows whose agent is not known.
    pub errors: Vec<RowError>,
    /// What the router decided by itself, if the first agent has one.
    pub router: Option<RouterSummary>,
    /// The lines whose message is also one of the team's examples.
    pub also_examples: Vec<u64>,
    /// The accuracy on the other rows, if there are both kinds.
    pub accuracy_without_examples: Option<f64>,
    pub tools_not_run: BTreeSet<String>,
    pub usage: Usage,
    /// The median time until a row's agent was known.
    pub median_ms: u64,
}

/// A row that went to the wrong agent.
#[derive(Clone, Serialize)]
pub struct Miss {
    pub line: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Value>,
    pub message: String,
    pub expected: String,
    pub actual: String,
    /// Whether a router sent it there by example.
    pub routed: bool,
}

/// A row that ended with an error.
#[derive(Serialize)]
pub struct RowError {
    pub line: u64,
    pub error: Error,
}

/// The rows that routers decided with no model.
#[derive(Serialize)]
pub struct RouterSummary {
    pub routed: usize,
    /// Their share of all rows.
    pub share: f64,
    /// The share that was routed of the rows whose label is not the router's own.
    pub in_scope_share: f64,
    /// The share of them that are right, if there are any.
    pub precision: Option<f64>,
}

/// How a variant differs from the first one, on the rows that both measured.
#[derive(Serialize)]
pub struct Comparison {
    pub baseline: String,
    pub variant: String,
    /// The number of rows that both measured.
    pub rows: usize,
    /// The baseline's misses that the variant gets right.
    pub better: Vec<Miss>,
    /// The variant's misses that the baseline gets right.
    pub worse: Vec<Miss>,
    pub p_value: f64,
    /// Whether the difference is more than noise.
    pub significant: bool,
}

/// A row whose agent is known.
struct Measured<'a> {
    row: &'a LabelledRow,
    outcome: &'a RowOutcome,
    expected: &'a str,
    actual: &'a str,
}

impl<'a> Measured<'a> {
    fn new(
        variant: &'a Variant,
        row: &'a LabelledRow,
        outcome: &'a Option<RowOutcome>,
    ) -> Option<Self> {
        let outcome = outcome.as_ref()?;
        let agent = outcome.agent.as_deref().ok()?;
        let expected = variant.agent_name(&row.label);
        Some(Self {
            row,
            outcome,
            expected,
            actual: if outcome.is_correct { expected } else { agent },
        })
    }

    fn to_miss(&self) -> Miss {
        Miss {
            line: self.row.line,
            id: self.row.id.clone(),
            message: self.row.message.clone(),
            expected: self.expected.into(),
            actual: self.actual.into(),
            routed: self.outcome.is_routed,
        }
    }
}

fn count_correct<'a>(rows: impl IntoIterator<Item = &'a Measured<'a>>) -> usize {
    rows.into_iter()
        .filter(|row| row.outcome.is_correct)
        .count()
}

impl Summary {
    /// Works out the figures from each variant's outcome for each row.
    pub(super) fn new(
        file: &str,
        variants: &[Arc<Variant>],
        rows: &[LabelledRow],
        outcomes: &[Vec<Option<RowOutcome>>],
        ending: Ending,
        elapsed: Duration,
    ) -> Self {
        let measured = |index: usize, row: usize| {
            Measured::new(&variants[index], &rows[row], &outcomes[index][row])
        };

        let mut comparisons = Vec::new();
        for (index, variant) in variants.iter().enumerate().skip(1) {
            let pairs =
                (0..rows.len()).filter_map(|row| measured(0, row).zip(measured(index, row)));
            comparisons.push(Comparison::new(&variants[0], variant, pairs));
        }

        let summaries = variants.iter().zip(outcomes);
        Self {
            file: file.into(),
            ending,
            ms: elapsed.as_millis() as u64,
            variants: summaries
                .map(|(variant, outcomes)| VariantSummary::new(variant, rows, outcomes))
                .collect(),
            comparisons,
        }
    }
}

impl VariantSummary {
    fn new(variant: &Variant, rows: &[LabelledRow], outcomes: &[Option<RowOutcome>]) -> Self {
        let pairs = || rows.iter().zip(outcomes);
        let measured: Vec<_> = pairs()
            .filter_map(|(row, outcome)| Measured::new(variant, row, outcome))
            .collect();
        let correct = count_correct(&measured);

        let mut confusion = BTreeMap::<String, BTreeMap<String, usize>>::new();
        for row in &measured {
            let by_agent = confusion.entry(row.expected.into()).or_default();
            *by_agent.entry(row.actual.into()).or_default() += 1;
        }

        let mut usage = Usage::default();
        let mut errors = Vec::new();
        let mut tools_not_run = BTreeSet::new();
        for (row, outcome) in pairs() {
            let Some(outcome) = outcome else { continue };
            usage.add(&outcome.usage);
            tools_not_run.extend(outcome.tools_not_run.iter().cloned());
            if let Err(error) = &outcome.agent {
                errors.push(RowError {
                    line: row.line,
                    error: error.clone(),
                });
            }
        }

        let examples = example_keys(variant);
        let (seen, unseen): (Vec<_>, Vec<_>) = measured
            .iter()
            .partition(|it| examples.contains(&names::key(&it.row.message)));
        let has_both_kinds = !seen.is_empty() && !unseen.is_empty();

        let mut durations: Vec<_> = measured.iter().map(|row| row.outcome.duration).collect();
        durations.sort_unstable();
        let median = durations
            .get(durations.len() / 2)
            .copied()
            .unwrap_or_default();

        let misses = measured.iter().filter(|row| !row.outcome.is_correct);
        Self {
            name: variant.name.clone(),
            router_only: variant.router_only,
            rows: measured.len(),
            correct,
            accuracy: share(correct, measured.len()),
            interval: wilson_interval(correct, measured.len()),
            confusion,
            misses: misses.map(Measured::to_miss).collect(),
            errors,
            router: RouterSummary::new(variant, &measured),
            also_examples: seen.iter().map(|it| it.row.line).collect(),
            accuracy_without_examples: has_both_kinds
                .then(|| share(count_correct(unseen.iter().copied()), unseen.len())),
            tools_not_run,
            usage,
            median_ms: median.as_millis() as u64,
        }
    }

    /// Returns each label with another agent that got its rows, and how many. The most come first.
    pub(super) fn confusions(&self) -> Vec<(&str, &str, usize)> {
        let mut confusions = Vec::new();
        for (expected, by_agent) in &self.confusion {
            for (actual, &count) in by_agent {
                if actual != expected {
                    confusions.push((expected.as_str(), actual.as_str(), count));
                }
            }
        }
        confusions.sort_by_key(|&(_, _, count)| Reverse(count));
        confusions
    }
}

/// Returns the examples that the team's routers learn from, without case and punctuation.
fn example_keys(variant: &Variant) -> HashSet<String> {
    let team = &variant.engine.team;
    team.routers()
        .flat_map(|router| team.router_examples(router))
        .map(|(_, example)| names::key(&example.text))
        .collect()
}

impl RouterSummary {
    fn new(variant: &Variant, measured: &[Measured]) -> Option<Self> {
        let start = &variant.engine.team[variant.start];
        start.router.as_ref()?;

        let routed: Vec<_> = measured
            .iter()
            .filter(|row| row.outcome.is_routed)
            .collect();
        let is_in_scope = |row: &&Measured| !variant.fits(&start.name, row.expected);
        let in_scope = measured.iter().filter(is_in_scope).count();
        let routed_in_scope = routed.iter().copied().filter(is_in_scope).count();
        let correct = count_correct(routed.iter().copied());

        Some(Self {
            routed: routed.len(),
            share: share(routed.len(), measured.len()),
            in_scope_share: share(routed_in_scope, in_scope),
            precision: (!routed.is_empty()).then(|| share(correct, routed.len())),
        })
    }
}

impl Comparison {
    /// Compares `pairs`, each a row as the baseline and as the variant measured it.
    fn new<'a>(
        baseline: &Variant,
        variant: &Variant,
        pairs: impl Iterator<Item = (Measured<'a>, Measured<'a>)>,
    ) -> Self {
        let mut rows = 0;
        let mut better = Vec::new();
        let mut worse = Vec::new();
        for (before, after) in pairs {
            rows += 1;
            match (before.outcome.is_correct, after.outcome.is_correct) {
                (false, true) => better.push(before.to_miss()),
                (true, false) => worse.push(after.to_miss()),
                _ => {}
            }
        }

        let p_value = mcnemar_p_value(better.len(), worse.len());
        Self {
            baseline: baseline.name.clone(),
            variant: variant.name.clone(),
            rows,
            better,
            worse,
            p_value,
            significant: p_value < SIGNIFICANCE_LEVEL,
        }
    }
}

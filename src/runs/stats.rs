//! Totals runs by agent, model, tool or day.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use clap::ValueEnum;
use serde::Deserialize;
use serde_json::{Value, json};

use super::selection::Pages;
use crate::error::Error;
use crate::journal::{Status, Usage, timestamp};
use crate::store::{FoundRun, ToolTotals};
use crate::team::time;

/// What runs are totalled by.
#[derive(Clone, Copy, Default, PartialEq, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    #[default]
    Agent,
    Model,
    Tool,
    Day,
}

/// The totals of one agent, model, tool or day.
#[derive(Default)]
struct Group {
    runs: u64,
    /// How many of the runs failed, or reached a limit.
    failed: u64,
    usage: Usage,
    /// The sum of the costs that are known.
    known_cost: Option<f64>,
    /// How many runs used tokens that have no price.
    unpriced_runs: u64,
    tool: ToolTotals,
}

impl Group {
    fn add_run(&mut self, run: &FoundRun) {
        let has_failed = matches!(
            run.summary.status,
            Status::Failed | Status::Invalid | Status::Limit
        );
        self.runs += 1;
        self.failed += u64::from(has_failed);
    }

    fn add_usage(&mut self, usage: &Usage) {
        self.usage.add(usage);
        match usage.cost_usd {
            Some(cost) => *self.known_cost.get_or_insert(0.0) += cost,
            None => self.unpriced_runs += u64::from(usage.total_tokens() > 0),
        }
    }

    fn to_json(&self, name: &str, by: Grouping) -> Value {
        if by == Grouping::Tool {
            let ToolTotals { calls, errors, ms } = self.tool;
            let mean_ms = ms / calls.max(1);
            return json!({"name": name, "runs": self.runs, "calls": calls, "errors": errors, "mean_ms": mean_ms});
        }

        json!({
            "name": name,
            "runs": self.runs,
            "failed": self.failed,
            "requests": self.usage.requests,
            "input_tokens": self.usage.input_tokens,
            "output_tokens": self.usage.output_tokens,
            "cost_usd": self.known_cost,
            "unpriced_runs": self.unpriced_runs,
        })
    }
}

type Groups = BTreeMap<String, Group>;

fn group<'a>(groups: &'a mut Groups, name: &str) -> &'a mut Group {
    groups.entry(name.into()).or_default()
}

fn add(groups: &mut Groups, run: &FoundRun, by: Grouping) {
    match by {
        // A run counts for the agent that ended it, and a request for the agent that made it.
        Grouping::Agent => {
            group(groups, &run.summary.last_agent).add_run(run);
            for (name, usage) in &run.totals.agents {
                group(groups, name).add_usage(usage);
            }
        }
        Grouping::Model => {
            for (name, usage) in &run.totals.models {
                let model = group(groups, name);
                model.add_run(run);
                model.add_usage(usage);
            }
        }
        Grouping::Tool => {
            for (name, totals) in &run.totals.tools {
                let group = group(groups, name);
                group.add_run(run);
                group.tool.calls += totals.calls;
                group.tool.errors += totals.errors;
                group.tool.ms += totals.ms;
            }
        }
        Grouping::Day => {
            let day = group(groups, time::today(&timestamp(run.summary.time)));
            day.add_run(run);
            day.add_usage(&run.totals.usage());
        }
    }
}

/// Totals the runs, and returns an object for each group: the days in order, or else the busiest first.
pub async fn totals(mut pages: Pages<'_>, by: Grouping) -> Result<Vec<Value>, Error> {
    let mut groups = Groups::new();
    while let Some(page) = pages.next().await? {
        for run in &page {
            add(&mut groups, run, by);
        }
    }

    let mut groups = Vec::from_iter(groups);
    if by != Grouping::Day {
        groups.sort_by_key(|(_, group)| Reverse(group.runs));
    }
    Ok(groups
        .iter()
        .map(|(name, group)| group.to_json(name, by))
        .collect())
}

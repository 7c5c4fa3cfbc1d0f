//! A batch's progress bar and its closing summary.

use std::collections::BTreeMap;

use indicatif::ProgressBar;

use super::resume::is_finished;
use crate::journal::{Report, Status, Usage};
use crate::render::{self, output};
use crate::team::Team;
use crate::text;

/// The totals of the rows that have ended, and the bar that shows them.
pub(super) struct Progress {
    /// The progress bar. Suspend it while printing anything else.
    pub bar: ProgressBar,
    /// Whether some row had a side effect, which running it again could repeat.
    pub has_effects: bool,
    /// The number of rows for each last agent and status.
    counts: BTreeMap<(String, Status), u64>,
    /// The number of rows with any status but `Completed`, which the bar shows as failed.
    not_completed: u64,
    usage: Usage,
}

impl Progress {
    /// Creates a bar for a batch of `row_count` rows.
    pub fn new(row_count: u64) -> Self {
        Self {
            bar: render::progress_bar(row_count),
            has_effects: false,
            counts: BTreeMap::new(),
            not_completed: 0,
            usage: Usage::default(),
        }
    }

    /// Counts a row that has ended, and advances the bar.
    pub fn add(&mut self, report: &Report, team: &Team) {
        let agent = report.last_agent.clone().unwrap_or_else(|| "-".into());
        *self.counts.entry((agent, report.status)).or_default() += 1;
        if report.status != Status::Completed {
            self.not_completed += 1;
        }
        self.usage.add(&report.usage);
        self.has_effects = self.has_effects || report.has_effects(team);

        let tokens = text::counted(self.usage.total_tokens(), "token");
        let message = format!("{} failed, {tokens}", self.not_completed);
        self.bar.set_message(message);
        self.bar.inc(1);
    }

    /// Returns whether there is a row that `--resume` would try again.
    pub fn has_failed_rows(&self) -> bool {
        self.counts.keys().any(|(_, status)| !is_finished(*status))
    }

    /// Returns the worst status of any row.
    pub fn worst_status(&self) -> Status {
        const WORST_FIRST: [Status; 6] = [
            Status::Failed,
            Status::Invalid,
            Status::Limit,
            Status::Blocked,
            Status::Paused,
            Status::Escalated,
        ];

        WORST_FIRST
            .into_iter()
            .find(|candidate| self.counts.keys().any(|(_, status)| status == candidate))
            .unwrap_or(Status::Completed)
    }

    /// Removes the bar and prints the summary.
    pub fn finish(self) {
        self.bar.finish_and_clear();

        let table_rows = self.counts.iter().map(|((agent, status), count)| {
            [agent.clone(), status.name().into(), count.to_string()]
        });
        output::note(&render::table(["LAST AGENT", "STATUS", "ROWS"], table_rows));

        let rows = text::counted(self.counts.values().sum::<u64>(), "row");
        let time = render::duration(self.bar.elapsed().as_millis() as u64);
        let requests = text::counted(self.usage.requests, "request");
        let tokens = render::usage_line(&self.usage);
        output::note(&format!("{rows} in {time}; {requests}; tokens: {tokens}"));
    }
}

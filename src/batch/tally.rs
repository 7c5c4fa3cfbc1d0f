//! A batch's progress bar and its summary.

use std::collections::BTreeMap;

use indicatif::{ProgressBar, ProgressStyle};

use crate::journal::{Report, Status, Usage};
use crate::render::{self, output};
use crate::text;

pub(super) struct Tally {
    pub bar: ProgressBar,
    /// Rows by last agent and status.
    counts: BTreeMap<(String, Status), u64>,
    unfinished: u64,
    /// Whether running the rows again could repeat something.
    pub has_effects: bool,
    usage: Usage,
}

impl Tally {
    pub fn new(rows: u64) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}  {msg}  {eta} left");
        let bar = ProgressBar::new(rows)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self {
            bar,
            counts: BTreeMap::new(),
            unfinished: 0,
            has_effects: false,
            usage: Usage::default(),
        }
    }

    pub fn add(&mut self, report: &Report) {
        *self
            .counts
            .entry((
                report.last_agent.clone().unwrap_or_else(|| "-".into()),
                report.status,
            ))
            .or_default() += 1;
        self.unfinished += u64::from(report.status != Status::Completed);
        self.usage.add(&report.usage);
        self.bar.set_message(format!(
            "{} failed, {}",
            self.unfinished,
            text::counted(self.usage.total_tokens(), "token")
        ));
        self.bar.inc(1);
    }

    pub fn has_failed_rows(&self) -> bool {
        self.counts
            .keys()
            .any(|(_, status)| !super::resume::is_finished(*status))
    }

    /// Prints the summary, and gives the gravest status of any row.
    pub fn finish(self) -> Status {
        const GRAVEST_FIRST: [Status; 5] = [
            Status::Failed,
            Status::Invalid,
            Status::Limit,
            Status::Blocked,
            Status::Paused,
        ];
        self.bar.finish_and_clear();
        let rows = self
            .counts
            .iter()
            .map(|((agent, status), rows)| [agent.clone(), status.name().into(), rows.to_string()]);
        output::note(&render::table(["LAST AGENT", "STATUS", "ROWS"], rows));
        let (rows, requests) = (
            text::counted(self.bar.position(), "row"),
            text::counted(self.usage.requests, "request"),
        );
        let time = render::duration(self.bar.elapsed().as_millis() as u64);
        output::note(&format!(
            "{rows} in {time}; {requests}; tokens: {}",
            render::usage_line(&self.usage)
        ));
        GRAVEST_FIRST
            .into_iter()
            .find(|grave| self.counts.keys().any(|(_, status)| status == grave))
            .unwrap_or(Status::Completed)
    }
}

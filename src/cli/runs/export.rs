//! `runs --csv`, which writes the first message of each conversation with the agent that got it.

use std::collections::HashMap;

use futures_util::future::try_join_all;

use super::selection::Selection;
use crate::error::Error;
use crate::journal::{RunId, State, Status, timestamp};
use crate::records::spreadsheet;
use crate::render::output;
use crate::store::{Filter, RunSummary, Store};

/// How many journals are read at once.
const JOURNALS_AT_ONCE: usize = 100;

/// Prints a header, and up to `limit` rows, newest first.
pub(super) async fn print(
    store: &dyn Store,
    selection: &Selection,
    limit: usize,
) -> Result<(), Error> {
    let mut pages = selection.pages(store, usize::MAX).await?;
    let mut first_runs = FirstRuns::default();
    let mut left = limit;
    output::data("message,agent,run,started\n");

    while let Some(page) = pages.next().await? {
        let mut openings = Vec::new();
        for run in page {
            if first_runs.contains(store, &run.summary).await? {
                openings.push(Filter::Run(run.summary.run));
            }
        }

        for runs in openings.chunks(JOURNALS_AT_ONCE) {
            let journals = try_join_all(runs.iter().map(|run| store.entries(run.clone()))).await?;
            let states = journals.into_iter().map(State::of);
            let rows: Vec<_> = states
                .filter_map(|state| to_row(&state))
                .take(left)
                .collect();
            output::data(&spreadsheet::to_csv(&rows));

            left -= rows.len();
            if left == 0 || output::is_stdout_closed() {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// The first run of each session that has been looked up, by the session's lock key.
#[derive(Default)]
struct FirstRuns(HashMap<String, Option<RunId>>);

impl FirstRuns {
    /// Returns whether `run` has no session, or began its session.
    async fn contains(&mut self, store: &dyn Store, run: &RunSummary) -> Result<bool, Error> {
        if run.session.is_none() {
            return Ok(true);
        }

        let key = run.lock_key();
        if !self.0.contains_key(&key) {
            let oldest = store.runs(run.session_filter(), usize::MAX).await?.pop();
            self.0.insert(key.clone(), oldest.map(|oldest| oldest.run));
        }
        Ok(self.0[&key].as_ref() == Some(&run.run))
    }
}

/// Returns a run's row, or None if it continues a conversation or ended before its agent was known.
fn to_row(state: &State) -> Option<[String; 4]> {
    let start = &state.start;
    let root = state.root()?;

    let has_agent =
        root.path.len() > 1 || matches!(state.status(), Status::Completed | Status::Paused);
    let has_message = state.is_admitted() && !start.message.text.trim().is_empty();
    if !has_agent || !has_message || !start.history.is_empty() {
        return None;
    }

    Some([
        start.message.text.clone(),
        root.agent().into(),
        start.run.to_string(),
        timestamp(start.time),
    ])
}

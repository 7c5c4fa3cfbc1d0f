//! `runs --csv`, which writes the first message of each conversation with the agent that got it.

use std::collections::HashMap;

use futures_util::future::try_join_all;
use indexmap::IndexSet;
use serde_json::{Map, Value};

use crate::error::Error;
use crate::journal::{RunId, State, Status, timestamp};
use crate::records::spreadsheet;
use crate::render::output;
use crate::runs::Pages;
use crate::store::{Filter, RunSummary, Store};
use crate::team::as_text;

/// How many journals are read at once.
const JOURNALS_AT_ONCE: usize = 100;

/// The columns that come before the vars.
const COLUMNS: [&str; 4] = ["message", "agent", "run", "started"];

/// One conversation's first message.
struct Opening {
    /// The cells under [`COLUMNS`].
    cells: [String; 4],
    vars: Value,
}

/// Prints a header, and up to `limit` rows, newest first.
pub(super) async fn print(store: &dyn Store, pages: Pages<'_>, limit: usize) -> Result<(), Error> {
    let openings = read_openings(store, pages, limit).await?;

    let all_vars = openings
        .iter()
        .filter_map(|opening| opening.vars.as_object());
    let mut var_names: IndexSet<_> = all_vars.flat_map(Map::keys).collect();
    var_names.retain(|name| !COLUMNS.contains(&name.as_str()));

    let header = COLUMNS
        .into_iter()
        .chain(var_names.iter().map(|name| name.as_str()));
    output::data(&spreadsheet::to_csv([Vec::from_iter(
        header.map(String::from),
    )]));

    let to_row = |opening: &Opening| {
        let vars = var_names.iter().map(|name| match &opening.vars[name] {
            Value::Null => String::new(),
            value => as_text(value.clone()),
        });
        opening.cells.iter().cloned().chain(vars).collect()
    };
    output::data(&spreadsheet::to_csv(openings.iter().map(to_row)));
    Ok(())
}

async fn read_openings(
    store: &dyn Store,
    mut pages: Pages<'_>,
    limit: usize,
) -> Result<Vec<Opening>, Error> {
    let mut first_runs = FirstRuns::default();
    let mut openings = Vec::new();

    while let Some(page) = pages.next().await? {
        let mut filters = Vec::new();
        for run in page {
            if first_runs.contains(store, &run.summary).await? {
                filters.push(Filter::Run(run.summary.run));
            }
        }

        for runs in filters.chunks(JOURNALS_AT_ONCE) {
            let journals = try_join_all(runs.iter().map(|run| store.entries(run.clone()))).await?;
            let states = journals.into_iter().map(State::of);
            openings.extend(states.filter_map(|state| to_opening(&state)));

            if openings.len() >= limit {
                openings.truncate(limit);
                return Ok(openings);
            }
        }
    }
    Ok(openings)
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

/// Returns a run's opening, or None if it continues a conversation or ended before its agent was known.
fn to_opening(state: &State) -> Option<Opening> {
    let start = &state.start;
    let root = state.root()?;

    let has_agent =
        root.path.len() > 1 || matches!(state.status(), Status::Completed | Status::Paused);
    let has_message = state.is_admitted() && !start.message.text.trim().is_empty();
    if !has_agent || !has_message || !start.history.is_empty() {
        return None;
    }

    let cells = [
        start.message.text.clone(),
        root.agent().into(),
        start.run.to_string(),
        timestamp(start.time),
    ];
    Some(Opening {
        cells,
        vars: start.vars.clone(),
    })
}

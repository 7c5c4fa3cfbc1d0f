//! Keeps a batch from running a row that an earlier batch has run.
//!
//! Each batch leaves a *marker* in the store's key-value table, which holds its id and how far it
//! got. A row is identified by its message and its vars, so the file may be sorted, corrected or
//! added to in between.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde_json::{Value, json};

use super::rows::Content;
use super::scan::InputSummary;
use super::{Batch, IfUnfinished};
use crate::error::Error;
use crate::journal::{RunId, State, Status};
use crate::render::output;
use crate::store::{Claim, Filter, KvEntry, RunSummary, Store};
use crate::text;

/// The marker of a batch that is running or was interrupted.
const IN_PROGRESS: &str = "under way";

/// The marker of a batch that reached its end with failed rows or side effects.
const ENDED: &str = "ended";

/// The marker of a batch whose rows all finished without side effects, so it may simply run again.
const REPEATABLE: &str = "repeatable";

/// A stored run of the earlier batch.
pub(super) struct EarlierRun {
    /// The run's id.
    pub id: RunId,
    /// Whether its stored result stands, so that it is not resumed.
    pub is_finished: bool,
    message: String,
    vars: Value,
    has_effects: bool,
    /// Whether it failed before it changed anything, under a team that has been changed since.
    /// Its row then starts afresh.
    is_outdated: bool,
}

/// The runs of a batch by row key. Of several with one key, the one to match first is last.
type RunsByRowKey = HashMap<String, Vec<EarlierRun>>;

/// Returns whether `--resume` leaves a row with this status as it is.
pub(super) fn is_finished(status: Status) -> bool {
    matches!(
        status,
        Status::Completed | Status::Blocked | Status::Paused | Status::Escalated
    )
}

/// Returns the digest that identifies a row. The order of its vars does not matter.
fn row_key(message: &str, vars: &Value) -> String {
    let mut vars = vars.clone();
    vars.sort_all_objects();
    text::digest([json!([message, vars]).to_string()], 26)
}

/// Returns whether `new` has the numbers of `old`, and most of its words. Messages that differ in
/// a number are about different orders or amounts.
fn is_edit(old: &str, new: &str) -> bool {
    const MIN_SIMILARITY: f64 = 0.7;

    let numbers = |text: &str| -> Vec<f64> {
        let text = text.replace(',', "");
        let runs = text.split(|c: char| !c.is_ascii_digit() && c != '.');
        runs.filter_map(|run| run.trim_matches('.').parse().ok())
            .collect()
    };
    numbers(old) == numbers(new)
        && strsim::sorensen_dice(&old.to_lowercase(), &new.to_lowercase()) >= MIN_SIMILARITY
}

impl Batch {
    /// Marks this batch as in progress, after taking over the earlier one if it is to be resumed.
    ///
    /// Returns the claim that keeps other processes from running it, or None if there is no store.
    pub(super) async fn register(&mut self, input: &InputSummary) -> Result<Option<Claim>, Error> {
        let Some(store) = self.engine.store.clone() else {
            return Ok(None);
        };

        let keys = self.marker_keys(input);
        let Some(claim) = store.claim(&keys[0]).await? else {
            return Err(Error::busy("another process is running this batch"));
        };

        let mut markers = Vec::new();
        for key in &keys {
            markers.extend(store.kv_get(key).await?);
        }
        // The keys may find different batches. Prefer the latest that may not simply be repeated.
        let earlier = markers
            .into_iter()
            .max_by_key(|marker| (marker.value != REPEATABLE, marker.run.clone()));

        if earlier.is_none() && self.settings.if_unfinished != IfUnfinished::StartAgain {
            self.check_team_has_not_moved(&*store, input).await?;
        }

        match self.settings.if_unfinished {
            IfUnfinished::Resume => self.resume(&*store, earlier).await?,
            IfUnfinished::Refuse => self.check_repeats_nothing(&*store, earlier).await?,
            IfUnfinished::StartAgain => {}
        }

        self.set_marker(&*store, input, IN_PROGRESS).await?;
        Ok(Some(claim))
    }

    /// Marks how the batch ended, and tells the user if `--resume` has anything left to do.
    pub(super) async fn conclude(
        &self,
        input: &InputSummary,
        has_failed_rows: bool,
        has_effects: bool,
    ) -> Result<(), Error> {
        let Some(store) = &self.engine.store else {
            return Ok(());
        };
        if self.stop.is_cancelled() {
            output::note("Interrupted. The same command with --resume runs the rest.");
            return Ok(());
        }

        if has_failed_rows {
            output::note("The same command with --resume runs only the rows that did not finish.");
        }
        let marker = if has_failed_rows || has_effects {
            ENDED
        } else {
            REPEATABLE
        };
        self.set_marker(&**store, input, marker).await
    }

    /// Fails if the store has this batch, with side effects, under an earlier id of the team.
    async fn check_team_has_not_moved(
        &self,
        store: &dyn Store,
        input: &InputSummary,
    ) -> Result<(), Error> {
        for (old_id, error) in self.engine.earlier_ids(store, "this batch").await? {
            for key in self.marker_keys_under(&old_id, Path::new(&old_id), input) {
                let marker = store.kv_get(&key).await?;
                if marker.is_some_and(|marker| marker.value != REPEATABLE) {
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Fails if the earlier batch was interrupted, or if a row ran before and is not repeatable.
    async fn check_repeats_nothing(
        &self,
        store: &dyn Store,
        earlier: Option<KvEntry>,
    ) -> Result<(), Error> {
        let refusal = |reason: &str| {
            Err(Error::usage(format!(
                "{reason}. Add --resume to run only the rows that are new or unfinished, \
                 or --again to run every row"
            )))
        };

        let mut repeated: HashSet<usize> =
            self.runs_with_effects(store).await?.into_keys().collect();
        if let Some(earlier) = earlier.filter(|earlier| earlier.value != REPEATABLE) {
            if earlier.value == IN_PROGRESS {
                return refusal("this batch was interrupted");
            }

            let mut runs = self.load_runs(store, &earlier.run).await?;
            repeated.extend(self.match_rows(&mut runs)?.into_keys());
            if repeated.is_empty() {
                return self.check_rows_are_no_edits(&runs, &earlier.run);
            }
        }

        if repeated.is_empty() {
            return Ok(());
        }
        refusal(&format!(
            "{} of this file ran before",
            text::counted(repeated.len(), "row")
        ))
    }

    /// Fails if a row reads like an edit of the one that stood in its place and had side effects.
    fn check_rows_are_no_edits(&self, runs: &RunsByRowKey, batch_id: &str) -> Result<(), Error> {
        let with_effects = runs.values().flatten().filter(|run| run.has_effects);
        let by_position: HashMap<_, _> = with_effects
            .filter_map(|run| Some((run_number(&run.id, batch_id)?, run)))
            .collect();

        for (index, row) in self.rows()?.enumerate() {
            let row = row?;
            if let (Some(run), Ok((message, vars))) = (by_position.get(&index), row.content)
                && let Ok(vars) = self.engine.vars(self.merged_vars(vars), None)
                && vars == run.vars
                && is_edit(&run.message, &message)
            {
                return Err(Error::usage(format!(
                    "line {} reads like an edit of the row of the run {}, which has had effects. \
                     Add --again to run every row",
                    row.line, run.id
                )));
            }
        }
        Ok(())
    }

    /// Takes over the id and the runs of an earlier batch, and the runs that rows had in others.
    async fn resume(&mut self, store: &dyn Store, earlier: Option<KvEntry>) -> Result<(), Error> {
        let from_other_batches = self.runs_with_effects(store).await?;
        if earlier.is_none() && from_other_batches.is_empty() {
            return Err(Error::usage(
                "the store has no earlier batch of this team and file. \
                 Without --resume, every row will run",
            ));
        }

        let mut runs = RunsByRowKey::new();
        if let Some(earlier) = earlier {
            runs = self.load_runs(store, &earlier.run).await?;
            self.first_run_number = next_run_number(&runs, &earlier.run);
            self.id = earlier.run.to_string();
        }
        self.earlier_runs = self.match_rows(&mut runs)?;

        let matched: HashSet<_> = self
            .earlier_runs
            .values()
            .map(|run| run.id.clone())
            .collect();
        for (index, summary) in from_other_batches {
            if !self.earlier_runs.contains_key(&index) && !matched.contains(&summary.run) {
                let run = self.load_run(store, summary).await?;
                self.earlier_runs.insert(index, run);
            }
        }
        self.check_no_edited_row_repeats(&runs)?;

        self.earlier_runs.retain(|_, run| !run.is_outdated);
        Ok(())
    }

    /// Fails if a row that had side effects is gone and another row is new, because the new one may
    /// be the same row edited. `unmatched` holds the runs whose rows are gone.
    fn check_no_edited_row_repeats(&self, unmatched: &RunsByRowKey) -> Result<(), Error> {
        let mut first_new_line = None;
        for (index, row) in self.rows()?.enumerate() {
            let row = row?;
            let can_run = self.key_of(&row.content).is_some();
            if can_run && !self.earlier_runs.contains_key(&index) {
                first_new_line.get_or_insert(row.line);
            }
        }

        if let Some(line) = first_new_line
            && let Some(run) = unmatched.values().flatten().find(|run| run.has_effects)
        {
            return Err(Error::usage(format!(
                "the row of the run {} has had effects and is no longer in the file, \
                 so line {line} may repeat it. \
                 Put that row back as it was, or add --again to run every row",
                run.id
            )));
        }
        Ok(())
    }

    /// Loads the stored runs of a batch.
    async fn load_runs(&self, store: &dyn Store, batch_id: &str) -> Result<RunsByRowKey, Error> {
        let filter = Filter::Batch(batch_id.into());
        let mut runs = RunsByRowKey::new();

        for summary in store.runs(filter, usize::MAX).await? {
            let run = self.load_run(store, summary).await?;
            runs.entry(row_key(&run.message, &run.vars))
                .or_default()
                .push(run);
        }

        // Rows take runs from the end: first those that must not be repeated, outdated ones last.
        for same_key in runs.values_mut() {
            same_key.sort_by_key(|run| (run.is_finished || run.has_effects, !run.is_outdated));
        }
        Ok(runs)
    }

    async fn load_run(&self, store: &dyn Store, summary: RunSummary) -> Result<EarlierRun, Error> {
        let state = State::of(store.entries(Filter::Run(summary.run.clone())).await?);
        let is_finished = is_finished(summary.status);
        let has_effects = state.report().has_effects(&self.engine.team);

        Ok(EarlierRun {
            id: summary.run,
            message: state.start.message.text.clone(),
            vars: Value::clone(&state.start.vars),
            is_finished,
            has_effects,
            is_outdated: !is_finished && !has_effects && !self.engine.has_definition_of(&state),
        })
    }

    /// Takes each row's earlier run out of `runs`, and returns those runs by row index.
    fn match_rows(&self, runs: &mut RunsByRowKey) -> Result<HashMap<usize, EarlierRun>, Error> {
        let mut matched = HashMap::new();
        for (index, row) in self.rows()?.enumerate() {
            if let Some(key) = self.key_of(&row?.content)
                && let Some(run) = runs.get_mut(&key).and_then(Vec::pop)
            {
                matched.insert(index, run);
            }
        }
        Ok(matched)
    }

    /// Returns the key that a stored run of this row would have, or None if the row cannot run.
    pub(super) fn key_of(&self, content: &Content) -> Option<String> {
        let (message, row_vars) = content.as_ref().ok()?;
        let given_vars = self.merged_vars(row_vars.clone());
        let vars = self.engine.vars(given_vars, None).ok()?;
        Some(row_key(&self.engine.secrets.redact(message), &vars))
    }

    /// Stores this batch's marker under each of its keys.
    async fn set_marker(
        &self,
        store: &dyn Store,
        input: &InputSummary,
        value: &str,
    ) -> Result<(), Error> {
        for key in self.marker_keys(input) {
            let marker = KvEntry {
                run: self.id.as_str().into(),
                value: value.into(),
            };
            store.kv_set(&key, marker).await?;
        }
        Ok(())
    }

    /// Returns the keys by which this batch is found again. The first is also the key of its claim.
    fn marker_keys(&self, input: &InputSummary) -> [String; 3] {
        let team = &self.engine.team.definition;
        self.marker_keys_under(&team.id(), &team.path, input)
    }

    /// Returns the keys that this batch has if its team has this id and this path.
    fn marker_keys_under(&self, id: &str, path: &Path, input: &InputSummary) -> [String; 3] {
        let file = &self.settings.name;
        let relative_file = pathdiff::diff_paths(file, &self.engine.team.definition.path);
        let relative_file = relative_file.as_ref().unwrap_or(file);

        let by_paths = [path.display().to_string(), file.display().to_string()];
        // This key survives moving the team and the file together.
        let by_relative_path = [id.into(), relative_file.display().to_string()];
        // This key survives renaming the file.
        let by_rows = [id.into(), input.fingerprint.clone()];

        [by_paths, by_relative_path, by_rows]
            .map(|parts| format!("batch {}", text::digest(parts, 24)))
    }
}

/// Returns the number after that of a batch's latest run, so that new runs get unused ids.
fn next_run_number(runs: &RunsByRowKey, batch_id: &str) -> usize {
    let latest_id = runs.values().flatten().map(|run| &run.id).max();
    let latest_number = latest_id.and_then(|id| run_number(id, batch_id));
    latest_number.map_or(0, |number| number + 1)
}

/// Returns the number with which the id of a batch's run ends.
fn run_number(run: &RunId, batch_id: &str) -> Option<usize> {
    run.strip_prefix(batch_id)?.parse().ok()
}

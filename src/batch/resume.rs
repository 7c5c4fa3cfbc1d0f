//! Keeps a batch from running a row that an earlier batch has run.
//!
//! A row is known by its message and its vars, so the file may be sorted, mended or added to in between.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::rows::Content;
use super::survey::Survey;
use super::{Batch, IfUnfinished};
use crate::error::Error;
use crate::journal::{State, Status};
use crate::render::output;
use crate::store::{Claim, Filter, KvEntry, Store};
use crate::text;

/// The values of a batch's note.
const UNDER_WAY: &str = "under way";
const ENDED: &str = "ended";
/// Every row finished, and none changed anything, so it may simply run again.
const REPEATABLE: &str = "repeatable";

/// A stored run of the earlier batch.
pub(super) struct EarlierRun {
    pub id: String,
    pub is_finished: bool,
    has_effects: bool,
    /// It failed before it changed anything, under a team that has been changed since.
    is_outdated: bool,
}

/// Whether `--resume` leaves a row that ended so as it is.
pub(super) fn is_finished(status: Status) -> bool {
    matches!(status, Status::Completed | Status::Blocked | Status::Paused)
}

fn row_key(message: &str, vars: &Value) -> String {
    let mut vars = vars.clone();
    vars.sort_all_objects();
    text::digest([json!([message, vars]).to_string()], 26)
}

impl Batch {
    /// Notes in the store that this batch is under way, or takes up the earlier one.
    pub(super) async fn register(&mut self, survey: &Survey) -> Result<Option<Claim>, Error> {
        let Some(store) = self.engine.store.clone() else {
            return Ok(None);
        };
        let keys = self.note_keys(survey);
        let claim = store.claim(&keys[0]).await?;
        let claim = claim.ok_or_else(|| Error::busy("another process is running this batch"))?;

        let mut notes = Vec::new();
        for key in &keys {
            notes.extend(store.kv_get(key).await?);
        }
        // Of these, the latest batch that may not simply be repeated counts.
        let earlier = notes
            .into_iter()
            .max_by_key(|note| (note.value != REPEATABLE, note.run.clone()));

        match (earlier, self.settings.if_unfinished) {
            (Some(earlier), IfUnfinished::Resume) => self.resume(&*store, earlier.run).await?,
            (Some(earlier), IfUnfinished::Refuse) => {
                self.check_repeats_nothing(&*store, &earlier).await?
            }
            (None, IfUnfinished::Resume) => {
                return Err(Error::usage(
                    "the store has no earlier batch of this team and file. Without --resume, every row will run",
                ));
            }
            (None, IfUnfinished::Refuse) | (_, IfUnfinished::StartAgain) => {}
        }

        self.set_notes(&*store, survey, UNDER_WAY).await?;
        Ok(Some(claim))
    }

    async fn check_repeats_nothing(
        &self,
        store: &dyn Store,
        earlier: &KvEntry,
    ) -> Result<(), Error> {
        if earlier.value == REPEATABLE {
            return Ok(());
        }

        let what = if earlier.value == UNDER_WAY {
            "this batch was interrupted".into()
        } else {
            let mut runs = self.earlier_runs(store, &earlier.run).await?;
            match self.match_rows(&mut runs)?.len() {
                0 => return Ok(()),
                count => format!("{} of this file ran before", text::counted(count, "row")),
            }
        };
        Err(Error::usage(format!(
            "{what}. Add --resume to run only the rows that are new or unfinished, or --again to run every row"
        )))
    }

    async fn resume(&mut self, store: &dyn Store, id: String) -> Result<(), Error> {
        let mut runs = self.earlier_runs(store, &id).await?;
        let latest = runs.values().flatten().map(|run| &run.id).max();
        self.first_number = latest
            .and_then(|run| run.strip_prefix(&id)?.parse().ok())
            .map_or(0, |number: usize| number + 1);
        self.id = id;
        self.earlier = self.match_rows(&mut runs)?;

        // A row that is gone, beside one that is new, may be the same row edited.
        let mut new_row = None;
        for (index, row) in self.rows()?.enumerate() {
            let row = row?;
            if self.key_of(&row.content).is_some() && !self.earlier.contains_key(&index) {
                new_row = new_row.or(Some(row.line));
            }
        }
        if let (Some(line), Some(gone)) =
            (new_row, runs.values().flatten().find(|run| run.has_effects))
        {
            return Err(Error::usage(format!(
                "the row of the run {} has had effects and is no longer in the file, so line {line} may repeat it. \
                 Put that row back as it was, or add --again to run every row",
                gone.id
            )));
        }

        self.earlier.retain(|_, run| !run.is_outdated);
        Ok(())
    }

    /// The stored runs of a batch by their rows' keys. Of several with one key, the one that counts most is last.
    async fn earlier_runs(
        &self,
        store: &dyn Store,
        batch: &str,
    ) -> Result<HashMap<String, Vec<EarlierRun>>, Error> {
        let mut runs: HashMap<_, Vec<_>> = HashMap::new();

        for summary in store.runs(Filter::Batch(batch.into()), usize::MAX).await? {
            let state = State::of(store.entries(Filter::Run(summary.run.clone())).await?);
            let is_finished = is_finished(summary.status);
            let has_effects = state.report().has_effects(&self.engine.team);
            let is_outdated = !is_finished && !has_effects && !self.engine.began(&state);

            let key = row_key(&state.start.message.text, &state.start.vars);
            runs.entry(key).or_default().push(EarlierRun {
                id: summary.run,
                is_finished,
                has_effects,
                is_outdated,
            });
        }

        for alike in runs.values_mut() {
            alike.sort_by_key(|run| (run.is_finished || run.has_effects, !run.is_outdated));
        }
        Ok(runs)
    }

    /// Takes each row's earlier run out of `runs`, and returns them by the rows' positions.
    fn match_rows(
        &self,
        runs: &mut HashMap<String, Vec<EarlierRun>>,
    ) -> Result<HashMap<usize, EarlierRun>, Error> {
        let mut matched = HashMap::new();
        for (index, row) in self.rows()?.enumerate() {
            if let Some(run) = self
                .key_of(&row?.content)
                .and_then(|key| runs.get_mut(&key)?.pop())
            {
                matched.insert(index, run);
            }
        }
        Ok(matched)
    }

    /// None for a row that cannot run.
    fn key_of(&self, content: &Content) -> Option<String> {
        let (message, vars) = content.as_ref().ok()?;
        let vars = self.engine.vars(self.vars(vars.clone()), None).ok()?;
        Some(row_key(&self.engine.secrets.redact(message), &vars))
    }

    pub(super) async fn conclude(
        &self,
        survey: &Survey,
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
            output::note("The same command with --resume tries only the rows that failed.");
        }
        self.set_notes(
            &**store,
            survey,
            if has_failed_rows || has_effects {
                ENDED
            } else {
                REPEATABLE
            },
        )
        .await
    }

    async fn set_notes(
        &self,
        store: &dyn Store,
        survey: &Survey,
        value: &str,
    ) -> Result<(), Error> {
        for key in self.note_keys(survey) {
            store
                .kv_set(
                    &key,
                    KvEntry {
                        run: self.id.clone(),
                        value: value.into(),
                    },
                )
                .await?;
        }
        Ok(())
    }

    /// A batch is found again by its files' paths; after a move, by its file's place beside the team; and under any
    /// name, by its rows.
    fn note_keys(&self, survey: &Survey) -> [String; 3] {
        let (team, file) = (&self.engine.team.definition, &self.settings.name);
        let relative = pathdiff::diff_paths(file, &team.path).unwrap_or_else(|| file.clone());

        [
            [team.path.display().to_string(), file.display().to_string()],
            [team.id(), relative.display().to_string()],
            [team.id(), survey.fingerprint.clone()],
        ]
        .map(|parts| format!("batch {}", text::digest(parts, 24)))
    }
}

//! Going on with a batch that was interrupted or had failed rows, without running a finished row again.

use serde::{Deserialize, Serialize};

use super::survey::Survey;
use super::{Batch, IfUnfinished};
use crate::failure::{Failure, Kind};
use crate::render::output;
use crate::run::{Report, State, Status};
use crate::runner::Paused;
use crate::store::{Claim, Filter, Note, Store};
use crate::text;

/// What the store notes of the latest batch of one team and one file.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Progress {
    fingerprint: String,
    rows: u64,
    stage: Stage,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    #[default]
    UnderWay,
    HasFailedRows,
    Finished,
}

/// What to do about one row.
pub(super) enum Next {
    /// Run it from its start, under this id.
    Start(String),
    Resume(Box<Paused>),
    Print(Box<Report>),
}

/// Whether `--resume` tries a row that ended so again.
pub(super) fn is_retried(status: Status) -> bool {
    !matches!(status, Status::Completed | Status::Blocked | Status::Paused)
}

impl Batch {
    /// Notes in the store that this batch is under way, or takes up the earlier one.
    pub(super) async fn register(&mut self, survey: &Survey) -> Result<Option<Claim>, Failure> {
        let Some(store) = self.runner.store.clone() else { return Ok(None) };
        let claim = store.claim(&self.key()).await?;
        let claim = claim.ok_or_else(|| Kind::Busy.because("another process is running this batch"))?;

        match (store.note(&self.key()).await?, self.settings.if_unfinished) {
            (Some(earlier), IfUnfinished::Refuse | IfUnfinished::Resume) => {
                self.take_up(&*store, earlier, survey).await?
            }
            (None, IfUnfinished::Resume) => {
                return Err(Kind::Usage.because(
                    "the store has no earlier batch of this team and file. Without --resume, every row will run",
                ));
            }
            _ => {}
        }

        self.note_stage(&*store, survey, Stage::UnderWay).await?;
        Ok(Some(claim))
    }

    async fn take_up(&mut self, store: &dyn Store, earlier: Note, survey: &Survey) -> Result<(), Failure> {
        let progress: Progress = serde_json::from_str(&earlier.value).unwrap_or_default();
        self.resuming = self.settings.if_unfinished == IfUnfinished::Resume;
        if !self.resuming && progress.stage == Stage::Finished {
            return Ok(());
        }

        let new_id = std::mem::replace(&mut self.id, earlier.run);
        let change = self.first_change(store, &progress, survey).await?;

        let refusal = match (self.resuming, progress.stage, change) {
            (true, _, None) => return Ok(()),
            (true, _, Some(change)) => {
                format!("{change}. Put that back, as rows are known by their order, or add --again to run every row")
            }
            // These are other rows under the old file's name.
            (false, Stage::HasFailedRows, Some(_)) => {
                self.id = new_id;
                return Ok(());
            }
            (false, Stage::HasFailedRows, None) => {
                "this batch has run, and some rows failed. Add --resume to try only those, or --again to run every row"
                    .into()
            }
            (false, ..) => {
                "this batch was interrupted. Add --resume to run only its unfinished rows, or --again to run every row"
                    .into()
            }
        };
        Err(Kind::Usage.because(refusal))
    }

    /// How the rows differ from those that have run. One that never began may be mended, and more may follow.
    async fn first_change(&self, store: &dyn Store, then: &Progress, now: &Survey) -> Result<Option<String>, Failure> {
        if then.fingerprint == now.fingerprint {
            return Ok(None);
        }
        if now.rows < then.rows {
            return Ok(Some("rows have been removed since this batch ran".into()));
        }

        for (index, row) in self.rows()?.enumerate() {
            let row = row?;
            let state = State::of(store.entries(Filter::Run(self.row_id(index))).await?);
            let is_same = row.content.is_ok_and(|(message, vars)| {
                self.runner.secrets.redact(&message) == state.start.message.text
                    && self.runner.vars(self.vars(vars), None).is_ok_and(|vars| vars == state.start.vars)
            });

            if state.root().is_some() && !is_same {
                return Ok(Some(format!("the row on line {} has changed since it ran", row.line)));
            }
        }
        Ok(None)
    }

    pub(super) async fn next_for_row(&self, index: usize) -> Result<Next, Failure> {
        let first_id = self.row_id(index);
        let Some(store) = self.runner.store.as_ref().filter(|_| self.resuming) else {
            return Ok(Next::Start(first_id));
        };

        let mut latest = None;
        let mut unused_id = first_id.clone();
        for retry in 1.. {
            let state = State::of(store.entries(Filter::Run(unused_id.clone())).await?);
            if state.root().is_none() {
                break;
            }
            latest = Some(state);
            unused_id = format!("{first_id}r{retry}");
        }

        Ok(match latest {
            None => Next::Start(unused_id),
            Some(state) if !is_retried(state.status()) => Next::Print(state.report().into()),
            // A run goes on under the team that it began with, which may be what made it fail.
            Some(state) if state.stopped.is_some() && !state.has_acted() && !self.runner.began(&state) => {
                Next::Start(unused_id)
            }
            Some(state) => Next::Resume(Paused::claim(store, &state.start.run).await?.into()),
        })
    }

    pub(super) async fn conclude(&self, survey: &Survey, needs_retry: bool) -> Result<(), Failure> {
        let Some(store) = &self.runner.store else { return Ok(()) };
        if self.stop.is_cancelled() {
            output::note("Interrupted. The same command with --resume runs the rest.");
            return Ok(());
        }

        if needs_retry {
            output::note("The same command with --resume tries only the rows that failed.");
        }
        self.note_stage(&**store, survey, if needs_retry { Stage::HasFailedRows } else { Stage::Finished }).await
    }

    async fn note_stage(&self, store: &dyn Store, survey: &Survey, stage: Stage) -> Result<(), Failure> {
        let progress = Progress { fingerprint: survey.fingerprint.clone(), rows: survey.rows, stage };
        let value = serde_json::to_string(&progress).unwrap_or_default();
        store.set_note(&self.key(), Note { run: self.id.clone(), value }).await
    }

    fn key(&self) -> String {
        let paths = [&self.runner.team.definition.path, &self.settings.name];
        format!("batch {}", text::digest(paths.map(|path| path.as_os_str().as_encoded_bytes()), 24))
    }
}

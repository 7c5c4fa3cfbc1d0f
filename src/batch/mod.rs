//! Many messages through one runner, a few at a time.
//!
//! A row's run id is the batch's id and the row's number, so the store itself says which rows are done.

mod rows;
mod survey;
mod tally;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Map, Value};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::rows::Row;
use self::tally::Tally;
use crate::failure::{Failure, Kind};
use crate::render::{otlp, output};
use crate::run::{Report, State, Status};
use crate::runner::{self, Paused, Request, Run, Runner, Unattended};
use crate::store::{Claim, Filter};
use crate::team::Limits;
use crate::text;

pub struct Settings {
    pub file: PathBuf,
    /// What to call the file, and what tells this batch from others of the same team.
    pub name: PathBuf,
    pub jobs: usize,
    pub if_interrupted: IfInterrupted,
    pub agent: Option<String>,
    /// For rows that do not set them.
    pub vars: Map<String, Value>,
    pub limits: Limits,
}

#[derive(Clone, Copy, PartialEq)]
pub enum IfInterrupted {
    Refuse,
    Resume,
    StartAgain,
}

#[derive(Serialize)]
struct Line<'a> {
    id: Value,
    line: u64,
    #[serde(flatten)]
    report: &'a Report,
}

struct Batch {
    runner: Arc<Runner>,
    settings: Settings,
    id: String,
    resuming: bool,
    cancel: CancellationToken,
}

/// Prints a result object for each row as it ends. Gives the gravest status of any.
pub async fn run(runner: Arc<Runner>, settings: Settings, stop: impl Future<Output = ()>) -> Result<Status, Failure> {
    let name = text::shown(&settings.name);
    let unreadable = |error: std::io::Error| Kind::Usage.because(format!("cannot run {name}: {error}"));
    let survey = survey::survey(&settings.file, &runner.team.vars).map_err(unreadable)?;
    runner.check(settings.agent.as_deref())?;
    runner.wait_out_rate_limits();
    let mut rows = rows::read(&settings.file, &runner.team.vars).map_err(unreadable)?.enumerate();
    let mut batch =
        Batch { runner, settings, id: runner::new_run_id(""), resuming: false, cancel: CancellationToken::new() };
    let _claim = batch.register(&survey.fingerprint).await?;
    let (batch, mut jobs, mut tally) = (Arc::new(batch), JoinSet::new(), Tally::new(survey.rows));
    let mut stop = std::pin::pin!(stop);
    loop {
        while jobs.len() < batch.settings.jobs
            && !batch.cancel.is_cancelled()
            && let Some((index, row)) = rows.next()
        {
            jobs.spawn(batch.clone().run_row(index, row.map_err(unreadable)?));
        }
        let ended = tokio::select! {
            ended = jobs.join_next() => ended,
            () = &mut stop, if !batch.cancel.is_cancelled() => {
                batch.cancel.cancel();
                continue;
            }
        };
        let Some(ended) = ended else { break };
        let (line, json, report) = ended.map_err(|error| Kind::Tool.because(format!("a row was lost: {error}")))?;
        if report.status == Status::Cancelled {
            continue;
        }
        tally.bar.suspend(|| {
            output::data(&json);
            report.error.iter().for_each(|failure| output::error(&format!("{name}:{line}: {failure}")));
        });
        tally.add(&report);
        if output::reader_left() || output::write_failed() {
            batch.cancel.cancel();
        }
    }
    let status = tally.finish();
    batch.conclude(status).await
}

impl Batch {
    fn key(&self) -> String {
        let paths: [&Path; 2] = [&self.runner.team.definition.path, &self.settings.name];
        format!("batch {}", text::digest(paths.map(|path| path.as_os_str().as_encoded_bytes()), 24))
    }

    /// Notes in the store that this batch is under way, or takes up the one that was.
    async fn register(&mut self, fingerprint: &str) -> Result<Option<Claim>, Failure> {
        let (Some(store), key) = (&self.runner.store, self.key()) else { return Ok(None) };
        let claim =
            store.claim(&key).await?.ok_or_else(|| Kind::Busy.because("another process is running this batch"))?;
        let interrupted = store.note(&key).await?;
        let refuse = |why: &str| Err(Kind::Usage.because(why));
        match (interrupted.as_deref().and_then(|note| note.split_once(' ')), self.settings.if_interrupted) {
            (Some(_), IfInterrupted::Refuse) => {
                return refuse(
                    "this batch was interrupted. Add --resume to run only its unfinished rows, or --again to run every row",
                );
            }
            (Some((_, then)), IfInterrupted::Resume) if then != fingerprint => {
                return refuse(
                    "the rows have changed since this batch was interrupted. Put them back, or add --again to run every row",
                );
            }
            (None, IfInterrupted::Resume) => {
                return refuse(
                    "there is nothing to resume: this batch was not interrupted. Leave out --resume to run it",
                );
            }
            (Some((id, _)), IfInterrupted::Resume) => (self.id, self.resuming) = (id.into(), true),
            _ => store.set_note(&key, Some(format!("{} {fingerprint}", self.id))).await?,
        }
        Ok(Some(claim))
    }

    async fn conclude(&self, status: Status) -> Result<Status, Failure> {
        match (&self.runner.store, self.cancel.is_cancelled()) {
            (Some(store), false) => store.set_note(&self.key(), None).await?,
            (Some(_), true) => output::note("Interrupted. The same command with --resume runs the rest."),
            (None, _) => {}
        }
        Ok(if self.cancel.is_cancelled() { Status::Cancelled } else { status })
    }

    async fn run_row(self: Arc<Self>, index: usize, row: Row) -> (u64, String, Report) {
        let report = self.report(format!("{}{index:07}", self.id), row.content).await.unwrap_or_else(Report::from);
        let json = serde_json::to_string(&Line { id: row.id.unwrap_or_default(), line: row.line, report: &report });
        (row.line, json.unwrap_or_default() + "\n", report)
    }

    async fn report(
        &self,
        id: String,
        content: Result<(String, Map<String, Value>), String>,
    ) -> Result<Report, Failure> {
        let (message, vars) = content.map_err(|why| Kind::Usage.because(format!("this row was skipped: {why}")))?;
        if let Some(report) = self.resumed(&id).await? {
            return Ok(report);
        }
        let Settings { agent, limits, .. } = &self.settings;
        let vars = self.settings.vars.clone().into_iter().chain(vars).collect();
        let request = Request {
            message: message.into(),
            id: Some(id),
            agent: agent.clone(),
            vars,
            limits: *limits,
            ..Request::default()
        };
        Ok(self.drive(self.runner.start(request).await?).await)
    }

    async fn drive(&self, mut run: Run) -> Report {
        let report = run.drive(Arc::new(Unattended), self.cancel.cancelled()).await;
        otlp::export(&run.state);
        report
    }

    /// The row's result, if the interrupted batch had begun it.
    async fn resumed(&self, id: &str) -> Result<Option<Report>, Failure> {
        let Some(store) = self.runner.store.as_ref().filter(|_| self.resuming) else { return Ok(None) };
        let state = State::of(store.entries(Filter::Run(id.into())).await?);
        if state.root().is_none() || !matches!(state.status(), Status::Running | Status::Cancelled) {
            return Ok(state.root().map(|_| state.report()));
        }
        let run = Paused::claim(store, id).await?.resume(Some(&self.runner), self.settings.limits).await?;
        Ok(Some(self.drive(run).await))
    }
}

//! Many messages through one runner, a few at a time.
//!
//! The id of a row's run begins with the batch's id, so the store itself says which rows are done.

mod csv_records;
mod resume;
mod rows;
mod survey;
mod tally;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Map, Value};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::resume::EarlierRun;
use self::rows::{Content, Row};
use self::tally::Tally;
use crate::engine::{self, ClaimedRun, Engine, Run, RunRequest, Unattended};
use crate::error::Error;
use crate::journal::{Report, State, Status};
use crate::render::{otlp, output};
use crate::store::Filter;
use crate::team::Limits;
use crate::{os, text};

pub struct Settings {
    pub file: PathBuf,
    /// What to call the file, and what tells this batch from others of the same team.
    pub name: PathBuf,
    pub jobs: usize,
    pub if_unfinished: IfUnfinished,
    pub agent: Option<String>,
    /// For rows that do not set them.
    pub vars: Map<String, Value>,
    pub limits: Limits,
}

#[derive(Clone, Copy, PartialEq)]
pub enum IfUnfinished {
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
    engine: Arc<Engine>,
    settings: Settings,
    id: String,
    /// What the rows' positions are added to, for their runs' ids.
    first_number: usize,
    /// When it is resumed: the runs that rows already have, by the rows' positions.
    earlier: HashMap<usize, EarlierRun>,
    /// No more rows begin, and those under way only finish their tools.
    stop: CancellationToken,
    /// Their tools are cut short too.
    cancel: CancellationToken,
}

/// Prints a result object for each row as it ends. Returns the gravest status of any.
pub async fn run(engine: Arc<Engine>, settings: Settings) -> Result<Status, Error> {
    let survey = survey::survey(&settings.file, &engine.team.vars)
        .map_err(|error| settings.unreadable(&error))?;
    engine.check(settings.agent.as_deref())?;
    engine.wait_out_rate_limits();

    let (stop, cancel) = Default::default();
    let mut batch = Batch {
        engine,
        settings,
        id: engine::new_run_id(""),
        first_number: 0,
        earlier: HashMap::new(),
        stop,
        cancel,
    };
    let _claim = batch.register(&survey).await?;

    let batch = Arc::new(batch);
    let mut tally = Tally::new(survey.rows);
    batch.run_rows(&mut tally).await?;

    let (has_failed_rows, has_effects) = (tally.has_failed_rows(), tally.has_effects);
    let status = tally.finish();
    batch
        .conclude(&survey, has_failed_rows, has_effects)
        .await?;
    Ok(if batch.stop.is_cancelled() {
        Status::Cancelled
    } else {
        status
    })
}

impl Settings {
    fn unreadable(&self, error: &std::io::Error) -> Error {
        Error::usage(format!("cannot run {}: {error}", text::shown(&self.name)))
    }
}

impl Batch {
    fn rows(&self) -> Result<impl Iterator<Item = Result<Row, Error>>, Error> {
        let unreadable = |error| self.settings.unreadable(&error);
        let rows = rows::read(&self.settings.file, &self.engine.team.vars).map_err(unreadable)?;
        Ok(rows.map(move |row| row.map_err(unreadable)))
    }

    async fn run_rows(self: &Arc<Self>, tally: &mut Tally) -> Result<(), Error> {
        let mut rows = self.rows()?.enumerate();
        let mut jobs = JoinSet::new();
        let mut signal = Box::pin(os::signalled(true)?);

        loop {
            while jobs.len() < self.settings.jobs
                && !self.stop.is_cancelled()
                && let Some((index, row)) = rows.next()
            {
                jobs.spawn(self.clone().run_row(index, row?));
            }

            let ended = tokio::select! {
                ended = jobs.join_next() => ended,
                () = &mut signal => {
                    signal = Box::pin(os::signalled(true)?);
                    tally.bar.suspend(|| self.interrupt());
                    continue;
                }
            };
            let Some(ended) = ended else { return Ok(()) };

            let (line, json, report) =
                ended.map_err(|error| Error::tool(format!("a row was lost: {error}")))?;
            if !matches!(report.status, Status::Cancelled | Status::Running) {
                tally.bar.suspend(|| self.print(line, &json, &report));
                tally.add(&report);
                tally.has_effects = tally.has_effects || report.has_effects(&self.engine.team);
            }
            if output::reader_left() || output::write_failed() {
                self.stop.cancel();
            }
        }
    }

    fn interrupt(&self) {
        if self.stop.is_cancelled() {
            self.cancel.cancel();
        } else {
            output::note(
                "Stopping: running tools will finish. Press Ctrl-C again to cut them short.",
            );
            self.stop.cancel();
        }
    }

    fn print(&self, line: u64, json: &str, report: &Report) {
        output::data(json);
        if let Some(failure) = &report.error {
            output::error(&format!(
                "{}:{line}: {failure}",
                text::shown(&self.settings.name)
            ));
        }
    }

    /// The row's own vars, over those of the command line.
    fn vars(&self, of_row: Map<String, Value>) -> Map<String, Value> {
        self.settings
            .vars
            .clone()
            .into_iter()
            .chain(of_row)
            .collect()
    }

    async fn run_row(self: Arc<Self>, index: usize, row: Row) -> (u64, String, Report) {
        let report = self
            .report(index, row.content)
            .await
            .unwrap_or_else(Report::from);
        let json = serde_json::to_string(&Line {
            id: row.id.unwrap_or_default(),
            line: row.line,
            report: &report,
        });
        (row.line, json.unwrap_or_default() + "\n", report)
    }

    async fn report(&self, index: usize, content: Content) -> Result<Report, Error> {
        let (message, vars) =
            content.map_err(|why| Error::usage(format!("this row was skipped: {why}")))?;
        let Settings { agent, limits, .. } = &self.settings;

        let run = match (self.earlier.get(&index), &self.engine.store) {
            (Some(earlier), Some(store)) if earlier.is_finished => {
                return Ok(
                    State::of(store.entries(Filter::Run(earlier.id.clone())).await?).report(),
                );
            }
            (Some(earlier), Some(store)) => {
                ClaimedRun::claim(store, &earlier.id)
                    .await?
                    .resume(Some(&self.engine), *limits)
                    .await?
            }
            _ => {
                let request = RunRequest {
                    message: message.into(),
                    id: Some(format!("{}{:07}", self.id, self.first_number + index)),
                    agent: agent.clone(),
                    vars: self.vars(vars),
                    limits: *limits,
                    ..RunRequest::default()
                };
                self.engine.start(request).await?
            }
        };
        Ok(self.drive(run).await)
    }

    async fn drive(&self, mut run: Run) -> Report {
        run.hand_over_on(self.stop.clone());
        let report = run
            .drive(Arc::new(Unattended), self.cancel.cancelled())
            .await;
        otlp::export(&run.state);
        report
    }
}

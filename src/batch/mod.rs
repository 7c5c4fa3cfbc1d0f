//! Runs many messages through one engine, a few at a time.
//!
//! The id of a row's run begins with the batch's id, so the store itself says which rows are done.

mod budget;
mod progress;
mod resume;
mod row_effects;
pub mod rows;
mod scan;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::Serialize;
use serde_json::{Map, Value};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use self::budget::Budget;
use self::progress::Progress;
use self::resume::EarlierRun;
pub use self::rows::Columns;
use self::rows::{Content, Row};
use crate::engine::{self, ClaimedRun, Engine, Run, RunRequest, Unattended};
use crate::error::Error;
use crate::journal::{Report, State, Status};
use crate::render::{otlp, output};
use crate::store::Filter;
use crate::team::Limits;
use crate::{os, text};

/// What a batch runs, and how.
pub struct Settings {
    /// The file of rows. It is read more than once, so it cannot be a pipe.
    pub file: PathBuf,
    /// The file's name in messages, which also tells this batch from others of the same team.
    pub name: PathBuf,
    /// Which of its columns mean what.
    pub columns: Columns,
    /// The number of rows that may run at once.
    pub jobs: usize,
    /// What to do if the store has an earlier batch of this team and file.
    pub if_unfinished: IfUnfinished,
    /// The agent that gets each message, or None for the team's starting agent.
    pub agent: Option<String>,
    /// The values of the vars that a row does not set.
    pub vars: Map<String, Value>,
    /// The limits of each row's run, apart from `max_cost`, which covers all rows together.
    pub limits: Limits,
}

impl Settings {
    fn input_error(&self, error: &std::io::Error) -> Error {
        Error::usage(format!(
            "cannot run {}: {error}",
            text::display_path(&self.name)
        ))
    }
}

/// What to do about an earlier batch that was interrupted, had failed rows or had side effects.
#[derive(Clone, Copy, PartialEq)]
pub enum IfUnfinished {
    /// Fails rather than risk running a row twice.
    Refuse,
    /// Runs only the rows that are new or unfinished.
    Resume,
    /// Runs every row, whatever ran before.
    StartAgain,
}

/// The result object that is printed for a row.
#[derive(Serialize)]
struct OutputLine<'a> {
    id: Value,
    line: u64,
    #[serde(skip_serializing_if = "Map::is_empty")]
    columns: Map<String, Value>,
    #[serde(flatten)]
    report: &'a Report,
}

/// What the task of one row returns.
struct RowResult {
    /// The row's line number in the input.
    line: u64,
    /// Its [`OutputLine`] as JSON, with a newline.
    json: String,
    report: Report,
    /// Whether it had finished before, and so cost nothing now.
    is_from_earlier_batch: bool,
}

/// A batch in progress, which the tasks of its rows share.
struct Batch {
    engine: Arc<Engine>,
    settings: Settings,
    /// The prefix of the ids of this batch's runs.
    id: String,
    /// The number that is added to a row's index to make the rest of its run's id.
    first_run_number: usize,
    /// The runs that rows already have, by row index. It is empty unless the batch is resumed.
    earlier_runs: HashMap<usize, EarlierRun>,
    /// Whether a row of this batch has been remembered for its side effects.
    has_remembered_effects: AtomicBool,
    /// Asks for a graceful stop: no more rows begin, and those under way only finish their tools.
    stop: CancellationToken,
    /// Cuts running tools short too.
    cancel: CancellationToken,
}

/// Runs a batch, and prints a result object for each row as it ends.
///
/// Returns the worst status of any row, or `Cancelled` if the batch was stopped.
pub async fn run(engine: Arc<Engine>, settings: Settings) -> Result<Status, Error> {
    let input = scan::scan(&settings.file, &settings.columns)
        .map_err(|error| settings.input_error(&error))?;
    engine.check(settings.agent.as_deref())?;
    engine.wait_out_rate_limits();

    let mut batch = Batch {
        engine,
        settings,
        id: engine::new_run_id(None).to_string(),
        first_run_number: 0,
        earlier_runs: HashMap::new(),
        has_remembered_effects: AtomicBool::new(false),
        stop: CancellationToken::new(),
        cancel: CancellationToken::new(),
    };
    let _claim = batch.register(&input).await?;

    let batch = Arc::new(batch);
    let mut progress = Progress::new(input.row_count);
    let rows_left = batch.run_rows(&mut progress).await?;

    let has_failed_rows = progress.has_failed_rows() || rows_left > 0;
    let has_effects = progress.has_effects;
    let worst_status = progress.worst_status();
    progress.finish();
    batch.conclude(&input, has_failed_rows, has_effects).await?;

    if batch.stop.is_cancelled() {
        return Ok(Status::Cancelled);
    }
    if rows_left > 0 {
        let rows = text::counted(rows_left, "row");
        output::error(&format!("max_cost was reached, so {rows} did not run"));
        return Ok(Status::Limit);
    }
    Ok(worst_status)
}

impl Batch {
    /// Reads the rows from the start of the file.
    fn rows(&self) -> Result<impl Iterator<Item = Result<Row, Error>>, Error> {
        let input_error = |error| self.settings.input_error(&error);
        let rows = rows::read(&self.settings.file, &self.settings.columns).map_err(input_error)?;
        Ok(rows.map(move |row| row.map_err(input_error)))
    }

    /// Keeps up to `jobs` rows running until all have ended or the batch has stopped. Returns how many
    /// never began.
    async fn run_rows(self: &Arc<Self>, progress: &mut Progress) -> Result<usize, Error> {
        let mut budget = Budget::new(self.settings.limits.max_cost);
        let mut rows = self.rows()?.enumerate();
        let mut tasks = JoinSet::new();
        let mut signal = Box::pin(os::stop_signal(true)?);

        loop {
            while tasks.len() < self.settings.jobs
                && !self.stop.is_cancelled()
                && budget.has_room(tasks.len())
                && let Some((index, row)) = rows.next()
            {
                tasks.spawn(self.clone().run_row(index, row?, self.row_limits(&budget)));
            }

            let joined = tokio::select! {
                joined = tasks.join_next() => joined,
                () = &mut signal => {
                    signal = Box::pin(os::stop_signal(true)?);
                    progress.bar.suspend(|| self.interrupt());
                    continue;
                }
            };
            let Some(joined) = joined else {
                return Ok(if self.stop.is_cancelled() {
                    0
                } else {
                    rows.count()
                });
            };

            let result = joined.map_err(|error| Error::tool(format!("a row was lost: {error}")))?;
            if !result.is_from_earlier_batch {
                budget.add(result.report.usage.cost_usd.unwrap_or(0.0));
            }

            let was_interrupted =
                matches!(result.report.status, Status::Cancelled | Status::Running);
            if !was_interrupted {
                progress.bar.suspend(|| self.print(&result));
                progress.add(&result.report, &self.engine.team);
            }
            if output::is_stdout_closed() || output::write_failed() {
                self.stop.cancel();
            }
        }
    }

    /// Returns the limits of a row that begins now.
    fn row_limits(&self, budget: &Budget) -> Limits {
        Limits {
            max_cost: budget.row_limit(&self.engine.team),
            ..self.settings.limits
        }
    }

    /// Handles a signal. The first stops the batch gracefully, and a later one cancels its tools.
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

    fn print(&self, result: &RowResult) {
        output::data(&result.json);

        if let Some(error) = &result.report.error {
            let file = text::display_path(&self.settings.name);
            output::error(&format!("{file}:{}: {error}", result.line));
        }
    }

    /// Returns the vars of the command line, overridden by a row's own.
    fn merged_vars(&self, row_vars: Map<String, Value>) -> Map<String, Value> {
        let mut vars = self.settings.vars.clone();
        vars.extend(row_vars);
        vars
    }

    /// Runs one row. An error becomes that row's report, and does not stop the batch.
    async fn run_row(self: Arc<Self>, index: usize, row: Row, limits: Limits) -> RowResult {
        let report = self
            .start_or_resume(index, row.content.clone(), limits)
            .await
            .unwrap_or_else(Report::from);

        if let Some(run) = &report.run
            && report.has_effects(&self.engine.team)
            && let Some(key) = self.effects_key(&row)
            && let Err(error) = self.remember_effects(&key, run).await
        {
            output::warning(&format!(
                "line {} is not remembered as done: {error}",
                row.line
            ));
        }

        let output = OutputLine {
            id: row.id.unwrap_or_default(),
            line: row.line,
            columns: row.other_columns,
            report: &report,
        };
        let json = serde_json::to_string(&output).unwrap_or_default() + "\n";
        RowResult {
            line: row.line,
            json,
            report,
            is_from_earlier_batch: self
                .earlier_runs
                .get(&index)
                .is_some_and(|run| run.is_finished),
        }
    }

    /// Returns the report of a row's run, which is its earlier run if it has one.
    async fn start_or_resume(
        &self,
        index: usize,
        content: Content,
        limits: Limits,
    ) -> Result<Report, Error> {
        let (message, vars) =
            content.map_err(|reason| Error::usage(format!("this row was skipped: {reason}")))?;

        if let Some(earlier) = self.earlier_runs.get(&index)
            && let Some(store) = &self.engine.store
        {
            if earlier.is_finished {
                let entries = store.entries(Filter::Run(earlier.id.clone())).await?;
                return Ok(State::of(entries).report());
            }

            let claimed = ClaimedRun::claim(store, &earlier.id).await?;
            let run = claimed.resume(Some(&self.engine), limits).await?;
            return Ok(self.drive(run).await);
        }

        let request = RunRequest {
            message: message.into(),
            id: Some(format!("{}{:07}", self.id, self.first_run_number + index).into()),
            agent: self.settings.agent.clone(),
            vars: self.merged_vars(vars),
            limits,
            ..RunRequest::default()
        };
        let run = self.engine.start(request).await?;
        Ok(self.drive(run).await)
    }

    /// Drives a run until it ends or the batch stops, and exports its telemetry.
    async fn drive(&self, mut run: Run) -> Report {
        run.hand_over_on(self.stop.clone());
        let driven = run
            .drive(Arc::new(Unattended), self.cancel.cancelled())
            .await;

        otlp::export(&driven.state);
        driven.report
    }
}

//! Driving one run from the command line, and printing how it ended.

use std::sync::Arc;

use clap::Args;

use super::exit::Exit;
use super::options::StoreOptions;
use crate::engine::{Host, Run};
use crate::error::{Error, ErrorKind};
use crate::journal::{Report, Status};
use crate::render::events::{EventLines, PublicEvent};
use crate::render::{self, Terminal, Verbosity, WARN, output, paint};

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub(super) struct Presentation {
    /// Print one result object, however the run ends
    #[arg(long, conflicts_with = "events")]
    json: bool,
    /// Print each event as a line of JSON, with the result last
    #[arg(long)]
    events: bool,
    /// Leave out the step trace
    #[arg(long, short)]
    quiet: bool,
    /// Exit with 3 unless this agent gives the answer
    #[arg(long, value_name = "AGENT")]
    expect_agent: Option<String>,
}

impl Presentation {
    pub fn terminal(&self) -> Arc<Terminal> {
        let verbosity = if self.quiet {
            Verbosity::Quiet
        } else {
            Verbosity::Trace
        };
        Terminal::new(verbosity, !self.json && !self.events).into()
    }

    /// Takes a run from its preparation to an exit code.
    pub async fn follow(
        &self,
        store: &StoreOptions,
        prepared: Result<Run, Error>,
    ) -> Result<Exit, Error> {
        let terminal = self.terminal();
        let checked = prepared.and_then(|run| {
            let engine = run.engine.clone();
            let expected = self
                .expect_agent
                .as_ref()
                .map(|name| engine.team.find(name))
                .transpose()?;
            Ok((expected, engine, run))
        });
        let (expected, engine, mut run) = match checked {
            Ok(checked) => checked,
            Err(failure) => return Ok(self.finish(&terminal, store, &failure.into())),
        };
        let host: Arc<dyn Host> = if self.events {
            Arc::new(EventLines)
        } else {
            terminal.clone()
        };
        let report = run.drive(host, crate::os::signalled(true)?).await;
        let exit = self.finish(&terminal, store, &report);
        render::otlp::export(&run.state);
        engine.shut_down().await;
        match (
            expected.map(|agent| &engine.team[agent].name),
            &report.last_agent,
        ) {
            (Some(expected), Some(actual)) if exit == Exit::Completed && expected != actual => {
                output::error(&format!(
                    "expected {expected} to answer, but {actual} did (path: {})",
                    report.path.join(" → ")
                ));
                Ok(Exit::Unexpected)
            }
            _ => Ok(exit),
        }
    }

    pub fn finish(&self, terminal: &Terminal, store: &StoreOptions, report: &Report) -> Exit {
        match self {
            Self { json: true, .. } => output::json(report),
            Self { events: true, .. } => output::json(&PublicEvent::Result(report)),
            _ => terminal.answer(report),
        }
        terminal.conclude(report);
        what_next(store, report);
        report.status.into()
    }
}

pub(super) fn what_next(store: &StoreOptions, report: &Report) {
    let Some(run) = &report.run else { return };
    if report.status == Status::Paused {
        output::note(&paint(WARN, "Paused: waiting for a person."));
    }
    for pending in &report.pending {
        output::note(&render::describe(pending));
        if pending.is_question
            && let Some(answer) = store.command(&format!("resume {run} --answer \"...\""))
        {
            output::note(&format!("  {answer}"));
            continue;
        }
        match [
            format!("approve {}", pending.id),
            format!("reject {} --reason \"...\"", pending.id),
        ]
        .map(|it| store.command(&it))
        {
            [Some(approve), Some(reject)] => output::note(&format!("  {approve}\n  {reject}")),
            _ => output::note("  With --no-store this run cannot be continued."),
        }
    }
    let how = match report.error.as_ref().map(|failure| {
        (
            failure.kind,
            failure.message.split(' ').next().unwrap_or(""),
        )
    }) {
        Some((ErrorKind::MaxTurns | ErrorKind::Budget, limit))
            if limit.starts_with("max_") || limit == "timeout" =>
        {
            format!(" --{} ...", limit.replace('_', "-"))
        }
        Some((ErrorKind::Provider | ErrorKind::ModelBehavior | ErrorKind::Cancelled, _)) => {
            String::new()
        }
        _ => return,
    };
    if let Some(resume) = store.command(&format!("resume {run}{how}")) {
        output::note(&format!("To go on from here: {resume}"));
    }
}

//! Drives one run from the command line, and prints how it ended.

use std::sync::Arc;

use clap::Args;

use super::exit::Exit;
use super::options::{StoreOptions, shell_quote};
use crate::engine::{DrivenRun, Host, Run};
use crate::error::{Cause, Error, ErrorKind, Limit};
use crate::journal::{PendingCall, Report, RunId, Status};
use crate::render::events::{EventLines, PublicEvent};
use crate::render::{self, Terminal, Verbosity, WARN, output, paint};
use crate::text;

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
    /// Creates the terminal host that these flags ask for.
    pub fn terminal(&self) -> Arc<Terminal> {
        let verbosity = if self.quiet {
            Verbosity::Quiet
        } else {
            Verbosity::Trace
        };
        Terminal::new(verbosity, !self.json && !self.events).into()
    }

    /// Drives a prepared run until it stops, prints the result and returns the exit code.
    /// A failed preparation is printed as a result too, so `--json` always prints one object.
    pub async fn drive(
        &self,
        store: &StoreOptions,
        prepared: Result<Run, Error>,
    ) -> Result<Exit, Error> {
        let terminal = self.terminal();
        let checked = prepared.and_then(|run| {
            let expected = match &self.expect_agent {
                Some(name) => Some(run.engine.team.find(name)?),
                None => None,
            };
            Ok((expected, run.engine.clone(), run))
        });
        let (expected, engine, run) = match checked {
            Ok(checked) => checked,
            Err(error) => return Ok(self.print_result(&terminal, store, error.into())),
        };

        let host: Arc<dyn Host> = if self.events {
            Arc::new(EventLines)
        } else {
            terminal.clone()
        };
        let DrivenRun { report, state, .. } = run.drive(host, crate::os::stop_signal(true)?).await;
        let path = report.path.clone();
        let exit = self.print_result(&terminal, store, report);
        render::otlp::export(&state);
        engine.shut_down().await;

        let expected = expected.map(|agent| &engine.team[agent].name);
        if exit == Exit::Completed
            && let Some(expected) = expected
            && let Some(actual) = path.last()
            && expected != actual
        {
            output::error(&format!(
                "expected {expected} to answer, but {actual} did (path: {})",
                path.join(" → ")
            ));
            return Ok(Exit::Unexpected);
        }
        Ok(exit)
    }

    /// Prints a run's result in the chosen format, and returns the exit code for it.
    pub fn print_result(
        &self,
        terminal: &Terminal,
        store: &StoreOptions,
        mut report: Report,
    ) -> Exit {
        report.error = report.error.map(render::with_advice);
        let report = &report;

        if self.json {
            output::json(report);
        } else if self.events {
            output::json(&PublicEvent::Result(report));
        } else {
            terminal.answer(report);
        }

        terminal.conclude(report);
        if let Some(error) = report.refused_edit() {
            output::error(&error.message);
            return Exit::of_error(&error);
        }
        print_next_steps(store, report);
        report.status.into()
    }
}

/// Prints the commands that would continue a run that paused or failed.
pub(super) fn print_next_steps(store: &StoreOptions, report: &Report) {
    let Some(run) = &report.run else { return };

    if report.status == Status::Paused {
        output::note(&paint(WARN, "Paused: waiting for a person."));
    }
    if report.status == Status::Escalated {
        print_staff_commands(store, report.session.as_deref());
    }
    for pending in &report.pending {
        print_pending_call(store, run, pending);
    }

    if let Some(error) = &report.error
        && let Some(flags) = resume_flags(error)
        && let Some(resume) = store.command_line(&format!("resume {run}{flags}"))
    {
        output::note(&format!("To go on from here: {resume}"));
    }
}

/// Prints the commands with which staff go on with a session.
fn print_staff_commands(store: &StoreOptions, session: Option<&str>) {
    let Some(name) = session.map(shell_quote) else {
        output::note("  Staff can reply only in a session; begin one with --session NAME.");
        return;
    };

    for arguments in [
        format!("sessions reply {name} \"...\""),
        format!("sessions release {name}"),
    ] {
        if let Some(command) = store.command_line(&arguments) {
            output::note(&text::printable(&format!("  {command}")));
        }
    }
}

/// Prints a pending call and the commands that answer or decide it.
fn print_pending_call(store: &StoreOptions, run: &RunId, pending: &PendingCall) {
    output::note(&render::describe(pending));

    if pending.is_question
        && let Some(answer) = store.command_line(&format!("resume {run} --answer \"...\""))
    {
        output::note(&format!("  {answer}"));
        return;
    }

    let approve = store.command_line(&format!("approve {}", pending.id));
    let reject = store.command_line(&format!("reject {} --reason \"...\"", pending.id));
    match (approve, reject) {
        (Some(approve), Some(reject)) => output::note(&format!("  {approve}\n  {reject}")),
        _ => output::note("  With --no-store this run cannot be continued."),
    }
}

/// Returns the flags that `resume` needs to get past `error`, or `None` if resuming cannot help.
fn resume_flags(error: &Error) -> Option<&'static str> {
    match (&error.cause, error.kind) {
        (Some(Cause::Limit(limit)), _) => Some(match limit {
            Limit::Turns => " --max-turns ...",
            Limit::Requests => " --max-requests ...",
            Limit::TotalTokens => " --max-total-tokens ...",
            Limit::Cost => " --max-cost ...",
            Limit::Timeout => " --timeout ...",
        }),
        (_, ErrorKind::Provider | ErrorKind::ModelBehavior | ErrorKind::Cancelled) => Some(""),
        _ => None,
    }
}

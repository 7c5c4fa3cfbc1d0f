//! The REPL.

use std::io::IsTerminal;
use std::sync::Arc;

use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use serde_json::{Map, Value};

use crate::failure::{Failure, Kind};
use crate::os;
use crate::render::{Terminal, Verbosity};
use crate::run::{Report, State, Status};
use crate::runner::{Request, Runner};
use crate::team::Limits;

pub struct Settings {
    pub session: Option<String>,
    /// Who hears the next message, if not the agent that is listening.
    pub agent: Option<String>,
    pub vars: Map<String, Value>,
    pub limits: Limits,
}

/// Gives the status that a script should see: with piped input, that of the last turn which did not complete.
pub async fn chat(runner: Arc<Runner>, mut settings: Settings, what_next: &dyn Fn(&Report)) -> Result<Status, Failure> {
    let broken = |error: &dyn std::error::Error| Kind::Usage.because(format!("cannot read from the terminal: {error}"));
    let mut editor = DefaultEditor::new().map_err(|error| broken(&error))?;
    let (mut earlier, mut status): (Option<State>, _) = (None, Status::Completed);
    if runner.store.is_some() {
        settings.session.get_or_insert_with(|| format!("chat-{}", crate::runner::new_run_id("")));
    }
    let interactive = std::io::stdin().is_terminal();
    loop {
        let line = match editor.readline(if interactive { "> " } else { "" }) {
            Ok(line) if line.trim().is_empty() => continue,
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(broken(&error)),
        };
        let _ = editor.add_history_entry(&line);
        let Settings { session, agent, vars, limits } = &mut settings;
        let request = Request {
            message: line.into(),
            id: None,
            rehearsal: None,
            session: session.clone(),
            agent: agent.take(),
            vars: vars.clone(),
            limits: *limits,
            earlier: earlier.clone(),
        };
        let terminal = Arc::new(Terminal::new(Verbosity::Trace, true));
        let report = match runner.start(request).await {
            Ok(mut run) => {
                let report = run.drive(terminal.clone(), os::stop_requested().map_err(|error| broken(&error))?).await;
                earlier = Some(run.state);
                report
            }
            Err(failure) => failure.into(),
        };
        terminal.answer(&report);
        terminal.conclude(&report);
        what_next(&report);
        if !interactive && report.status != Status::Completed {
            status = report.status;
        }
    }
    runner.shut_down().await;
    Ok(status)
}

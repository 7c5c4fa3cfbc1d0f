//! A run as a stream of JSON objects, for programs.

use serde::Serialize;

use crate::engine::{Host, Update};
use crate::journal::{Report, Step};

/// An event of a run, in the form that `--events` prints and the HTTP API streams.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum PublicEvent<'a> {
    /// The run has started.
    Started {
        /// The run's id.
        run: &'a str,
        /// The agent that is in charge.
        agent: &'a str,
    },
    /// A model has streamed part of its reply.
    Text {
        /// The agent that is replying.
        agent: &'a str,
        /// The new text.
        text: &'a str,
    },
    /// A model request failed and will be retried.
    Retry {
        /// Why the request failed.
        reason: &'a str,
        /// The backoff before the next attempt, in milliseconds.
        wait_ms: u128,
    },
    /// A tool call has started and has no result yet.
    ToolStarted(&'a Step),
    /// A step has finished.
    Step(&'a Step),
    /// Work that is still running has reported its progress.
    Progress {
        /// The progress report.
        message: &'a str,
    },
    /// Something went wrong that does not stop the run.
    Warning {
        /// What went wrong.
        message: &'a str,
    },
    /// The run has stopped. This is the last event.
    Result(&'a Report),
}

impl<'a> PublicEvent<'a> {
    /// Converts an engine update, or returns `None` if it has no public form.
    pub fn of(update: Update<'a>) -> Option<Self> {
        let event = match update {
            Update::Started { run, agent } => Self::Started { run, agent },
            Update::ModelRequestStarted { .. } => return None,
            Update::Text { agent, text } => Self::Text { agent, text },
            Update::Retry { reason, wait } => Self::Retry {
                reason,
                wait_ms: wait.as_millis(),
            },
            Update::Step(step) if step.is_running() => Self::ToolStarted(step),
            Update::Step(step) => Self::Step(step),
            Update::Progress(message) => Self::Progress { message },
            Update::Warning(message) => Self::Warning { message },
        };
        Some(event)
    }
}

/// A host that prints each event as a line of JSON on stdout.
pub struct EventLines;

impl Host for EventLines {
    fn update(&self, update: Update) {
        if let Some(event) = PublicEvent::of(update) {
            super::output::json(&event);
        }
    }
}

//! A run as a stream of JSON objects, for programs.

use serde::Serialize;

use crate::engine::{Host, Update};
use crate::journal::{Report, Step};

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum PublicEvent<'a> {
    Started { run: &'a str, agent: &'a str },
    Text { agent: &'a str, text: &'a str },
    Retry { reason: &'a str, wait_ms: u128 },
    ToolStarted(&'a Step),
    Step(&'a Step),
    Progress { message: &'a str },
    Warning { message: &'a str },
    Result(&'a Report),
}

impl<'a> PublicEvent<'a> {
    pub fn of(update: Update<'a>) -> Option<Self> {
        Some(match update {
            Update::Started { run, agent } => Self::Started { run, agent },
            Update::Thinking { .. } => return None,
            Update::Text { agent, text } => Self::Text { agent, text },
            Update::Retry { why, wait } => Self::Retry {
                reason: why,
                wait_ms: wait.as_millis(),
            },
            Update::Step(step) if step.is_running() => Self::ToolStarted(step),
            Update::Step(step) => Self::Step(step),
            Update::Progress(message) => Self::Progress { message },
            Update::Warning(message) => Self::Warning { message },
        })
    }
}

/// Prints each event as a line on stdout.
pub struct EventLines;

impl Host for EventLines {
    fn update(&self, update: Update) {
        if let Some(event) = PublicEvent::of(update) {
            super::output::json(&event);
        }
    }
}

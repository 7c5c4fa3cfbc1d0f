//! The interface between a run and its front end.

use std::time::Duration;

use async_trait::async_trait;

use crate::journal::{Decision, PendingCall, Step};

/// A front end that shows a run as it happens, and prompts a person when one is needed. No secret
/// reaches it.
#[async_trait]
pub trait Host: Send + Sync {
    /// Receives a report of the run's progress.
    fn update(&self, update: Update);

    /// Asks for a decision on a call, once nothing else can advance. If no call gets one, the run
    /// pauses.
    async fn decide(&self, _pending: &PendingCall) -> Option<Decision> {
        None
    }

    /// Asks the user a question. Returns None if nobody is there to answer.
    async fn prompt_user(&self, _question: &str) -> Option<String> {
        None
    }

    /// Returns whether the host wants [`Update::Text`] at all.
    fn shows_text(&self) -> bool {
        true
    }
}

/// A report of a run's progress.
#[derive(Clone, Copy)]
pub enum Update<'a> {
    /// The run is being driven, whether it is new or resumed.
    Started {
        /// The run's id.
        run: &'a str,
        /// The agent in charge.
        agent: &'a str,
    },
    /// A request is being sent to an agent's model.
    ModelRequestStarted {
        /// The agent's name.
        agent: &'a str,
    },
    /// A model streamed a chunk of what may become the answer.
    Text {
        /// The agent that is writing.
        agent: &'a str,
        /// The text since the previous update.
        text: &'a str,
    },
    /// A request is being sent again, so the text that it streamed so far is void.
    Retry {
        /// Why the last attempt failed.
        reason: &'a str,
        /// The backoff before the next attempt.
        wait: Duration,
    },
    /// A step began or finished.
    Step(&'a Step),
    /// A server reported how far it has got with a call.
    Progress(&'a str),
    /// Something went wrong that does not change how the run ends.
    Warning(&'a str),
}

/// A host that shows nothing and decides nothing.
pub struct Unattended;

impl Host for Unattended {
    fn update(&self, _: Update) {}

    fn shows_text(&self) -> bool {
        false
    }
}

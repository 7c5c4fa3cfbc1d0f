//! What a run needs from its front end.

use std::time::Duration;

use async_trait::async_trait;

use crate::journal::{Decision, PendingCall, Step};

/// Shows a run as it happens, and finds a person when one is needed. No secret reaches it.
#[async_trait]
pub trait Host: Send + Sync {
    fn update(&self, update: Update);

    /// Asked once nothing else can advance. With no answer, the run pauses.
    async fn decide(&self, _pending: &PendingCall) -> Option<Decision> {
        None
    }

    /// Puts a question to the user. Nothing, if nobody is there.
    async fn prompt_user(&self, _question: &str) -> Option<String> {
        None
    }

    /// Whether it wants [`Update::Text`] at all.
    fn shows_text(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy)]
pub enum Update<'a> {
    /// The run is in the journal, under this id.
    Started { run: &'a str, agent: &'a str },
    /// An agent's model is being asked.
    Thinking { agent: &'a str },
    /// A piece of what may become the answer.
    Text { agent: &'a str, text: &'a str },
    /// The request is being sent again, so its text so far is void.
    Retry { why: &'a str, wait: Duration },
    /// A step began or finished.
    Step(&'a Step),
    /// How far a server has got with a call.
    Progress(&'a str),
    /// Something went wrong that does not change how the run ends.
    Warning(&'a str),
}

/// Nobody is watching.
pub struct Unattended;

impl Host for Unattended {
    fn update(&self, _: Update) {}

    fn shows_text(&self) -> bool {
        false
    }
}

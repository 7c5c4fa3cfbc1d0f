//! What a router found, and why it may not have acted on that.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{AgentMessage, Call, Id, RunId};
use crate::text;

/// The agent whose examples a message is most like.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Match {
    /// The agent's name, or None if the message fits none of those that the router hands off to.
    pub agent: Option<String>,
    /// The probability that the agent is the right one.
    pub confidence: f64,
    /// Its example that is nearest to the message.
    pub example: Option<String>,
    /// Why the match should not be acted on, if it should not.
    pub doubt: Option<Doubt>,
}

/// Why a router did not hand a message to its best match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// The message is off topic, or is like the router's own examples.
    NoAgent,
    /// The confidence is too low for the precision.
    Unsure,
    /// Few of the message's words are known, as in another language.
    UnknownWords,
    /// Part of the message belongs to another agent.
    TwoRequests,
    /// The message is longer than a router reads.
    TooLong,
    /// The handoff's `when` does not hold, or it has parameters.
    Unavailable,
    /// The agent has already had this message, and passed it on.
    HandedBack,
    /// The embeddings model gave no vector.
    EncoderFailed,
}

impl fmt::Display for Doubt {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::NoAgent => "it fits no other agent",
            Self::Unsure => "not sure enough",
            Self::UnknownWords => "too many unknown words",
            Self::TwoRequests => "it holds two requests",
            Self::TooLong => "it is too long",
            Self::Unavailable => "that handoff has parameters, or its `when` does not hold",
            Self::HandedBack => "that agent has passed it on",
            Self::EncoderFailed => "the embeddings model failed",
        })
    }
}

impl AgentMessage {
    /// Returns the message in which the router at `id` calls a handoff, as a model would have.
    pub(crate) fn from_router(run: &RunId, id: &Id, handoff_name: &str) -> Self {
        let call = Call {
            id: text::digest([run, id.as_str()], 9),
            name: handoff_name.into(),
            arguments: "{}".into(),
            ..Call::default()
        };
        Self {
            model: "router".into(),
            calls: vec![call],
            ..Self::default()
        }
    }
}

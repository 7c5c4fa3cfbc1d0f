//! Calls that wait for a person, and the decisions on them. These types are stored.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{RunId, is_default};
use crate::team::check_exact;

/// A call that waits for a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingCall {
    /// The id that a person decides it by. It begins with the run's id.
    pub id: String,
    /// The agent that made the call.
    pub agent: String,
    /// The tool's name.
    pub tool: String,
    /// The arguments that the tool would run with.
    pub args: Arc<Value>,
    /// Why it needs approval or, for a question, the question.
    pub reason: String,
    /// Whether it waits for an answer, and not for an approval.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_question: bool,
    /// The arguments that an approval may change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub editable: Vec<String>,
    /// When it began to wait, in Unix milliseconds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub since: Option<u64>,
    /// When it counts as rejected if nobody has decided, in Unix milliseconds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires: Option<u64>,
}

/// A person's response to a [`PendingCall`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Decision {
    /// Whether the call may proceed.
    pub approved: bool,
    /// The person's reason or, for a question, the answer.
    pub reason: Option<String>,
    /// The arguments that the person changed with an approval, and their new values.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub changes: Map<String, Value>,
    /// Who decided.
    pub by: String,
    /// When, in Unix milliseconds.
    pub time: u64,
}

impl Decision {
    /// Who has decided, if the user answered a question.
    pub const BY_USER: &str = "the user";

    /// Reads a decision on a question. Returns None if the person declined to answer.
    pub fn answer(&self) -> Option<&str> {
        if self.approved {
            self.reason.as_deref()
        } else {
            None
        }
    }
}

impl PendingCall {
    /// Returns whether its `approval_timeout` has passed at the time `now`.
    pub(crate) fn has_expired(&self, now: u64) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }

    /// Returns whether this is a question that had been asked by `time`, so that a message of that
    /// time can be its answer.
    pub(crate) fn is_asked_by(&self, time: u64) -> bool {
        self.is_question && self.since.is_none_or(|since| since <= time)
    }

    /// Returns the value that a person means by typing `text` for the argument `name`.
    pub(crate) fn typed_value(&self, name: &str, text: &str) -> Value {
        let is_text = self.args.get(name).is_some_and(Value::is_string);
        match serde_json::from_str(text) {
            Ok(json) if !is_text && check_exact(text, &json).is_ok() => json,
            _ => text.into(),
        }
    }

    /// Returns the id of the run that a pending call's id belongs to.
    pub(crate) fn run_of(call: &str) -> RunId {
        call.rsplit_once('-').map_or(call, |(run, _)| run).into()
    }
}

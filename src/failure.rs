//! How things go wrong, as data. Only a front end prints a failure or picks an exit code.

use serde::{Deserialize, Serialize};

/// Why a run did not complete, or could not begin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: Kind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A mistake in a team file, or in what it needs from the environment.
    Definition,
    /// A request that makes no sense as given.
    Usage,
    Provider,
    /// A script or recording that has no fitting reply.
    Script,
    ModelBehavior,
    Tool,
    Guardrail,
    MaxTurns,
    Budget,
    Store,
    /// Another process is working on the run or session.
    Busy,
    Cancelled,
}

impl Kind {
    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure {
            kind: self,
            message: message.into(),
        }
    }
}

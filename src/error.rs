//! How things go wrong, as data. Only a front end prints a failure or picks an exit code.

use serde::{Deserialize, Serialize};

/// Why a run did not complete, or could not begin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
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

impl Error {
    /// An error of this kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    pub(crate) fn definition(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Definition, message)
    }

    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub(crate) fn provider(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Provider, message)
    }

    pub(crate) fn script(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Script, message)
    }

    pub(crate) fn model_behavior(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::ModelBehavior, message)
    }

    pub(crate) fn tool(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Tool, message)
    }

    pub(crate) fn guardrail(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Guardrail, message)
    }

    pub(crate) fn max_turns(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::MaxTurns, message)
    }

    pub(crate) fn budget(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Budget, message)
    }

    pub(crate) fn store(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Store, message)
    }

    pub(crate) fn busy(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Busy, message)
    }

    pub(crate) fn cancelled(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Cancelled, message)
    }
}

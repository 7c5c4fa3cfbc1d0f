//! The crate's error type. Only a front end prints an error or picks an exit code.

use serde::{Deserialize, Serialize};

/// The reason that a run did not complete, or could not begin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The category, which decides the run's status and the exit code.
    pub kind: ErrorKind,
    /// The explanation for the user.
    pub message: String,
    /// What exactly went wrong, where a front end acts on that. It is not stored.
    #[serde(skip)]
    pub(crate) cause: Option<Cause>,
}

/// A particular reason for an [`Error`], which a front end can act on or give advice about.
///
/// The lower layers do not know whether they serve a command line, an HTTP request or a Rust
/// program. So their messages name no flags, and the command line adds those.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Cause {
    /// The run reached a limit that can be raised when it is resumed.
    Limit(Limit),
    /// The session waits for approvals, and takes no message.
    SessionPaused,
    /// A question of this run was approved, although it needs an answer.
    QuestionNeedsAnswer(String),
    /// Staff acted on a session that they have not taken.
    NotTaken,
    NoSuchRun,
    NoSuchCall,
    InvalidVars,
    /// This environment variable must hold a provider's key.
    MissingKey(&'static str),
    /// The file has tools, and no agents.
    NoAgents,
    UnreadableEnvFile,
    UnusableStore,
    /// Deleted text is still in the store's file.
    NotErased,
    /// A stored run's folder no longer exists.
    FolderMoved,
    /// The store may know the team by this other id.
    OtherTeamId(String),
}

/// One of a run's limits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Limit {
    Turns,
    Requests,
    TotalTokens,
    Cost,
    Timeout,
}

impl Limit {
    /// Returns the limit's key in a team file.
    pub fn setting(self) -> &'static str {
        match self {
            Self::Turns => "max_turns",
            Self::Requests => "max_requests",
            Self::TotalTokens => "max_total_tokens",
            Self::Cost => "max_cost",
            Self::Timeout => "timeout",
        }
    }
}

/// The category of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// There is a mistake in a team file, or in what it needs from the environment.
    Definition,
    /// The request makes no sense as given.
    Usage,
    /// A request to a model's provider failed.
    Provider,
    /// A script or a recording has no fitting reply.
    Script,
    /// A model replied, but its replies could not be used.
    ModelBehavior,
    /// A tool, a hook or a server failed in a way that ends the run.
    Tool,
    /// A guardrail tripped.
    Guardrail,
    /// The limit on turns was reached.
    MaxTurns,
    /// A limit on tokens, cost or time was reached.
    Budget,
    /// The store could not be read or written.
    Store,
    /// Another process is working on the run or session.
    Busy,
    /// The run was cancelled.
    Cancelled,
}

impl Error {
    /// Creates an error of the given kind.
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            cause: None,
        }
    }

    /// Adds the particular reason.
    pub(crate) fn caused_by(self, cause: Cause) -> Self {
        Self {
            cause: Some(cause),
            ..self
        }
    }

    /// Creates an [`ErrorKind::Definition`] error.
    pub(crate) fn definition(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Definition, message)
    }

    /// Creates an [`ErrorKind::Usage`] error.
    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    /// Creates an [`ErrorKind::Provider`] error.
    pub(crate) fn provider(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Provider, message)
    }

    /// Creates an [`ErrorKind::Script`] error.
    pub(crate) fn script(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Script, message)
    }

    /// Creates an [`ErrorKind::ModelBehavior`] error.
    pub(crate) fn model_behavior(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::ModelBehavior, message)
    }

    /// Creates an [`ErrorKind::Tool`] error.
    pub(crate) fn tool(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Tool, message)
    }

    /// Creates an [`ErrorKind::Guardrail`] error.
    pub(crate) fn guardrail(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Guardrail, message)
    }

    /// Creates an [`ErrorKind::MaxTurns`] error.
    pub(crate) fn max_turns(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::MaxTurns, message)
    }

    /// Creates an [`ErrorKind::Budget`] error.
    pub(crate) fn budget(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Budget, message)
    }

    /// Creates an [`ErrorKind::Store`] error.
    pub(crate) fn store(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Store, message)
    }

    /// Creates an [`ErrorKind::Busy`] error.
    pub(crate) fn busy(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Busy, message)
    }

    /// Creates an [`ErrorKind::Cancelled`] error.
    pub(crate) fn cancelled(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Cancelled, message)
    }
}

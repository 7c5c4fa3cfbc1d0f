//! What a protocol hands to the service, and what it gets back.

use futures_util::future::BoxFuture;
use serde_json::{Map, Value};

use crate::error::{Error, ErrorKind};
use crate::journal::{Message, Report, RunId};

/// A caller's message, in a form that belongs to no protocol.
#[derive(Clone, Default)]
pub(super) struct Submission {
    pub message: String,
    pub session: Option<String>,
    pub vars: Map<String, Value>,
    /// The caller's idempotency key. A submission that repeats a key gets the first one's run.
    pub key: Option<String>,
    /// Set for a client that counts its retries.
    pub attempt: Option<Attempt>,
    /// The conversation so far, from a caller who keeps it.
    pub history: Vec<Message>,
    /// The agent that is listening in that conversation.
    pub agent: Option<String>,
    /// Whether that conversation had turns whose calls are not known.
    pub lacks_earlier_calls: bool,
    /// When it came, in Unix milliseconds, if it is from a person in a chat. It then has the vars of
    /// the session's tokens, waits for the run before it, and is held during a pause.
    pub chat_arrival: Option<u64>,
    /// The client's own ids for the conversation and then for its user.
    pub client_ids: Vec<String>,
}

/// One attempt of a client that counts its retries, and sends no idempotency key.
#[derive(Clone)]
pub(super) struct Attempt {
    /// A fingerprint of the whole request.
    pub request: String,
    pub is_retry: bool,
}

/// A submission that has a run.
pub(super) struct Accepted {
    /// The run's id.
    pub run: RunId,
    /// How the run ends. An error means that the store took nothing of it, so nothing was done.
    pub report: BoxFuture<'static, Result<Report, Error>>,
}

impl Accepted {
    /// Returns a submission whose run has nothing more to wait for.
    pub fn ended(run: RunId, report: Report) -> Self {
        let report = Box::pin(std::future::ready(Ok(report)));
        Self { run, report }
    }
}

/// Why a request started no run.
pub(super) enum Refusal {
    Failed(Error),
    /// The run does not exist, or is another team's.
    NotFound,
    /// The conversation waits for an approval.
    Paused,
    /// Every permit is taken.
    Full,
    Stopping,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Refusal {
    /// Returns what to tell the caller. A store's error would name its path or its host.
    pub fn message(&self) -> &str {
        match self {
            Self::Failed(error) if error.kind == ErrorKind::Store => {
                "the store is unavailable; try again shortly"
            }
            Self::Failed(error) => &error.message,
            Self::NotFound => "this team has no such run",
            Self::Paused => {
                "this conversation waits for a person's approval, and takes no message until then"
            }
            Self::Full => "the server is at its limit of concurrent runs; try again shortly",
            Self::Stopping => "the server is stopping; try again shortly",
        }
    }
}

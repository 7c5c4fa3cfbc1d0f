//! The journal's vocabulary. These types are stored, so a change to them is a change of the store's format.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Id, Message, ModelError, Output, Reply, ToolList, UserMessage, is_default};
use crate::error::Error;
use crate::team::Limits;
use crate::text;

/// An event, after the milliseconds of work that the run had done by then. A pause does not count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry(pub u64, pub Event);

/// Something that happened. An `id` places it in its frame.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Started(Arc<Start>),
    /// Another process took the run up. What had begun and not finished was interrupted.
    Resumed {
        limits: Limits,
    },
    Listed {
        server: String,
        #[serde(rename = "listing")]
        tool_list: Arc<ToolList>,
    },
    /// A nested conversation begins, with or without its parent's history.
    Opened {
        frame: Id,
        agent: String,
        message: String,
        inherits: bool,
    },
    /// A guardrail's verdict: a reason means that it tripped.
    Judged {
        id: Id,
        name: String,
        reason: Option<String>,
    },
    /// The frame's message has passed its guardrails, and joins the conversation.
    Admitted {
        frame: Id,
    },
    /// `hidden` are the tools that were not offered.
    Replied {
        id: Id,
        reply: Reply,
        ms: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        hidden: Vec<String>,
        /// Whether the words beside its calls may be shown, as no guardrail has a say in them.
        #[serde(default, skip_serializing_if = "is_default")]
        shows_words: bool,
    },
    /// The first `messages` of the view give way to the reply's text.
    Summarised {
        id: Id,
        reply: Reply,
        ms: u64,
        messages: usize,
    },
    Faulted {
        id: Id,
        model: String,
        fault: ModelError,
        ms: u64,
    },
    /// An answer was not accepted, and the agent is told why.
    Corrected {
        frame: Id,
        message: String,
        bad_format: bool,
    },
    /// A call has its final arguments. With a `gate`, it waits for a person, who is given that reason.
    Called {
        id: Id,
        tool: String,
        args: Arc<Value>,
        #[serde(default, skip_serializing_if = "is_default")]
        gate: Option<String>,
    },
    #[serde(rename = "asked")]
    ApprovalRequested {
        id: Id,
        pending: PendingCall,
        /// A fingerprint of the local programs that an approval would run.
        #[serde(default, skip_serializing_if = "is_default")]
        programs: Option<String>,
    },
    Decided {
        id: Id,
        decision: Decision,
    },
    /// Work outside the runner is about to begin. Its processes carry `mark`, which is empty if it only reads files.
    Began {
        id: Id,
        #[serde(rename = "mark")]
        process_tag: String,
    },
    Finished {
        id: Id,
        outcome: Outcome,
    },
    Returned {
        id: Id,
        index: usize,
        output: Output,
    },
    /// Like `Returned`, where the call's result is the output of `attempt` as it was. That is then stored once.
    ReturnedUnchanged {
        id: Id,
        index: usize,
        attempt: Id,
    },
    /// A secret was taken out of the entry before this one, for the first time in the session.
    Redacted,
    /// `view` is what the handoff's filter left of the conversation.
    HandedOff {
        frame: Id,
        to: String,
        view: Option<Vec<Message>>,
    },
    Closed {
        frame: Id,
        result: Result<Value, Error>,
    },
    /// The run completed, paused or failed.
    Stopped {
        failure: Option<Error>,
    },
}

impl Event {
    /// Whether the journal must reach the disk before the run goes on.
    pub fn must_be_durable(&self) -> bool {
        match self {
            Self::Began { process_tag, .. } => !process_tag.is_empty(),
            Self::ApprovalRequested { .. } | Self::Decided { .. } => true,
            Self::Started(_)
            | Self::Resumed { .. }
            | Self::Listed { .. }
            | Self::Opened { .. }
            | Self::Judged { .. }
            | Self::Admitted { .. }
            | Self::Replied { .. }
            | Self::Summarised { .. }
            | Self::Faulted { .. }
            | Self::Corrected { .. }
            | Self::Called { .. }
            | Self::Finished { .. }
            | Self::Returned { .. }
            | Self::ReturnedUnchanged { .. }
            | Self::Redacted
            | Self::HandedOff { .. }
            | Self::Closed { .. }
            | Self::Stopped { .. } => false,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Start {
    pub run: String,
    /// Milliseconds since 1970.
    pub time: u64,
    pub team: PathBuf,
    /// The hash under which the store keeps the team's files.
    pub definition: String,
    #[serde(skip_serializing_if = "is_default")]
    pub session: Option<String>,
    pub agent: String,
    pub message: Arc<UserMessage>,
    /// The conversation so far, from a caller who keeps it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Message>,
    /// The conversation had earlier turns, whose calls are not known.
    #[serde(skip_serializing_if = "is_default")]
    pub lacks_earlier_calls: bool,
    /// Whether this journal has a `Redacted` event where one is due. Those of format 1 have none.
    pub marks_redactions: bool,
    /// A server began it, so a server takes it up after a crash.
    #[serde(skip_serializing_if = "is_default")]
    pub served: bool,
    /// The last message, and all that followed it, leave the model's view.
    #[serde(skip_serializing_if = "is_default")]
    pub replaces_last: bool,
    pub vars: Value,
    /// Limits given with the request, over the team's.
    #[serde(skip_serializing_if = "is_default")]
    pub limits: Limits,
    /// A hash of each environment variable that says where a call goes.
    #[serde(rename = "places")]
    pub target_fingerprints: BTreeMap<String, String>,
    /// Set for a test, which is never stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mocks: Option<Arc<Mocks>>,
}

/// What a test puts in the place of tools.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mocks {
    /// A result or an error, by the tool's name.
    pub results: BTreeMap<String, Result<String, String>>,
    /// Whether a tool that is behind an approval may run with no mock.
    pub real: bool,
}

impl Start {
    pub fn mocked(&self) -> impl Iterator<Item = &String> {
        self.mocks.iter().flat_map(|mocks| mocks.results.keys())
    }
}

/// A call that waits for a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingCall {
    pub id: String,
    pub agent: String,
    pub tool: String,
    pub args: Arc<Value>,
    pub reason: String,
    /// It waits for an answer, and not for an approval.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_question: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    pub approved: bool,
    /// For a question, this is the answer.
    pub reason: Option<String>,
    pub by: String,
    /// Milliseconds since 1970.
    pub time: u64,
}

/// How one attempt at outside work ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done(Output),
    /// It failed, and trying again may help.
    #[serde(rename = "failed")]
    TransientError(String),
    /// It failed, and would fail again.
    #[serde(rename = "rejected")]
    PermanentError(String),
    /// It timed out or lost its connection, so it may have taken effect.
    Unknown(String),
    /// The runner died while it ran.
    Interrupted,
}

impl Outcome {
    pub fn shortened(self, max_output: usize) -> Self {
        let shorten = |why: String| text::shorten(&why, max_output).unwrap_or(why);
        match self {
            Self::Done(output) => Self::Done(output.shortened(max_output)),
            Self::TransientError(why) => Self::TransientError(shorten(why)),
            Self::PermanentError(why) => Self::PermanentError(shorten(why)),
            Self::Unknown(why) => Self::Unknown(shorten(why)),
            Self::Interrupted => Self::Interrupted,
        }
    }
}

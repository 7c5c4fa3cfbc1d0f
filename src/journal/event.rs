//! The events of a journal. These types are stored, so a change to them changes the store's
//! format.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Decision, Doubt, Id, Match, Message, ModelError, Output, PendingCall, Reply, RunId,
    StaffAction, ToolList, UserMessage, is_default,
};
use crate::error::Error;
use crate::team::Limits;
use crate::text;

/// One line of a journal: the run's active time in milliseconds, and the event that happened then.
/// Pauses do not count as active time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry(pub u64, pub Event);

/// Something that happened in a run. Its `id` or `frame` says where.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// A run began.
    Started(Arc<Start>),
    /// The run was resumed. Any attempt that had begun and not finished was interrupted.
    Resumed {
        /// Limits that override the earlier ones.
        limits: Limits,
    },
    /// A server listed its tools.
    Listed {
        /// The server's name.
        server: String,
        /// The tools, before the team's settings are applied.
        #[serde(rename = "listing")]
        tool_list: Arc<ToolList>,
    },
    /// A nested conversation began.
    Opened {
        /// The new frame.
        frame: Id,
        /// The agent in charge of it.
        agent: String,
        /// The message that the agent receives.
        message: String,
        /// Whether it starts with its parent's history.
        inherits: bool,
        /// Whether its message is the last one of that history, which is then not added again.
        #[serde(default, skip_serializing_if = "is_default")]
        repeats_last: bool,
    },
    /// A guardrail gave its verdict.
    Judged {
        /// The check that was made.
        id: Id,
        /// The guardrail's name.
        name: String,
        /// Why it tripped, or None if it passed.
        reason: Option<String>,
    },
    /// A frame's message passed its guardrails, and joins the conversation.
    #[serde(rename = "admitted")]
    InputAccepted {
        /// The frame.
        frame: Id,
    },
    /// A router compared a message with its examples.
    Matched {
        /// The router's turn.
        id: Id,
        /// The best match.
        found: Match,
        /// How long it took, in milliseconds.
        ms: u64,
    },
    /// A router decided what becomes of a message.
    Routed {
        /// The router's turn.
        id: Id,
        /// The name of the handoff that it calls, or None if the model decides.
        name: Option<String>,
        /// Why it did not act on its match.
        doubt: Option<Doubt>,
    },
    /// A model replied.
    Replied {
        /// The turn.
        id: Id,
        /// The reply, after any repairs.
        reply: Reply,
        /// How long the request took, in milliseconds.
        ms: u64,
        /// The tools that were not offered.
        #[serde(default, skip_serializing_if = "is_default")]
        #[serde(rename = "hidden")]
        hidden_tools: Vec<String>,
        /// Whether text that comes with calls may be shown, because no guardrail applies to it.
        #[serde(default, skip_serializing_if = "is_default")]
        shows_text: bool,
    },
    /// A model summarised the start of a conversation.
    Summarised {
        /// The request.
        id: Id,
        /// The reply, whose text is the summary.
        reply: Reply,
        /// How long the request took, in milliseconds.
        ms: u64,
        /// How many messages the summary replaces.
        messages: usize,
    },
    /// A model request failed, after its retries.
    #[serde(rename = "faulted")]
    ModelFailed {
        /// The request.
        id: Id,
        /// The model, as `provider/name`.
        model: String,
        /// The error, and how to recover from it.
        fault: ModelError,
        /// How long the request took, in milliseconds.
        ms: u64,
    },
    /// An answer was not accepted, and the agent is told why.
    Corrected {
        /// The agent's frame.
        frame: Id,
        /// What the agent is told.
        message: String,
        /// Whether the answer's format was at fault.
        bad_format: bool,
    },
    /// A call got its final arguments.
    Called {
        /// The call.
        id: Id,
        /// The tool's name.
        tool: String,
        /// The arguments.
        args: Arc<Value>,
        /// Why the call needs a person's approval, if it does.
        #[serde(default, skip_serializing_if = "is_default")]
        #[serde(rename = "gate")]
        approval_reason: Option<String>,
    },
    /// A call began to wait for a person's approval or answer.
    #[serde(rename = "asked")]
    ApprovalRequested {
        /// The id that the decision will have.
        id: Id,
        /// What the person is shown.
        pending: PendingCall,
        /// A fingerprint of the local programs that an approval would run.
        #[serde(default, skip_serializing_if = "is_default")]
        programs: Option<String>,
        /// How long it may wait. The engine turns this into the call's `expires`.
        #[serde(skip)]
        timeout: Option<Duration>,
    },
    /// A person decided on a pending call.
    Decided {
        /// The id of the `ApprovalRequested` event.
        id: Id,
        /// The approval, rejection or answer.
        decision: Decision,
    },
    /// The changes that came with an approval have passed every check.
    Edited {
        /// The call.
        id: Id,
        /// The arguments that it now runs with.
        args: Arc<Value>,
    },
    /// The changes that came with an approval were refused, so the call waits again as it was.
    EditRefused {
        /// The id of the `ApprovalRequested` event.
        id: Id,
        /// What is wrong with them.
        reason: String,
    },
    /// The run ends with no answer, because the conversation is for staff.
    Escalated,
    /// Staff took the session, replied in it or released it. This follows a run's end.
    StaffActed(StaffAction),
    /// The user wrote while the run waited for an approval. A later run delivers the message,
    /// unless staff have the session by then.
    MessageHeld {
        /// The message.
        text: String,
        /// When it came, in Unix milliseconds.
        time: u64,
        /// A digest of its request's idempotency key.
        #[serde(default, skip_serializing_if = "is_default")]
        key: Option<String>,
    },
    /// A guardrail tripped on what the user wrote during a takeover, so no model is to see that.
    TakeoverMessagesBlocked,
    /// An attempt at a job is about to begin. This is committed first, so that a resumed run knows
    /// of it.
    #[serde(rename = "began")]
    AttemptStarted {
        /// The attempt.
        id: Id,
        /// The `NAME=value` in the environment of its processes. It is None if the job only reads
        /// files.
        #[serde(rename = "mark", with = "none_as_empty")]
        process_tag: Option<String>,
    },
    /// An attempt at a job ended.
    #[serde(rename = "finished")]
    AttemptFinished {
        /// The attempt.
        id: Id,
        /// How it ended.
        outcome: Outcome,
    },
    /// A call got the result that the model will see.
    Returned {
        /// The call.
        id: Id,
        /// Its position among its reply's calls.
        index: usize,
        /// The result.
        output: Output,
    },
    /// Like `Returned`, where the result is an attempt's output, unchanged. This saves storing it
    /// twice.
    ReturnedUnchanged {
        /// The call.
        id: Id,
        /// Its position among its reply's calls.
        index: usize,
        /// The attempt whose output is the result.
        attempt: Id,
    },
    /// A call, a handoff or a step wrote to the session's state, or its write was refused.
    StateSet {
        /// The call, handoff or step.
        id: Id,
        /// The fields that changed, with their new values.
        changes: Map<String, Value>,
        /// Why nothing was stored, if the write was refused.
        #[serde(default, skip_serializing_if = "is_default")]
        error: Option<String>,
    },
    /// A fixed step was skipped, because of its `when` or its `on_error`.
    Skipped {
        /// The step.
        id: Id,
        /// The step's name.
        name: String,
        /// How it failed, or None if its `when` did not hold.
        #[serde(default, skip_serializing_if = "is_default")]
        error: Option<String>,
    },
    /// A secret was redacted from the previous entry, for the first time in the session.
    Redacted,
    /// An agent handed its conversation to another.
    HandedOff {
        /// The conversation's frame.
        frame: Id,
        /// The agent that is now in charge.
        to: String,
        /// What the handoff's filter left of the conversation, or None if it is unchanged.
        view: Option<Vec<Message>>,
    },
    /// A conversation ended.
    Closed {
        /// Its frame.
        frame: Id,
        /// Its answer, or the error that ended it.
        result: Result<Value, Error>,
    },
    /// The run completed, paused or failed.
    Stopped {
        /// The error, if it failed.
        #[serde(rename = "failure")]
        error: Option<Error>,
    },
}

impl Event {
    /// Returns whether the journal must reach the disk before the run continues.
    pub fn must_be_durable(&self) -> bool {
        match self {
            Self::AttemptStarted { process_tag, .. } => process_tag.is_some(),
            Self::ApprovalRequested { .. }
            | Self::Decided { .. }
            | Self::StaffActed(_)
            | Self::MessageHeld { .. } => true,
            Self::Started(_)
            | Self::Resumed { .. }
            | Self::Listed { .. }
            | Self::Opened { .. }
            | Self::Judged { .. }
            | Self::InputAccepted { .. }
            | Self::Matched { .. }
            | Self::Routed { .. }
            | Self::Replied { .. }
            | Self::Summarised { .. }
            | Self::ModelFailed { .. }
            | Self::Corrected { .. }
            | Self::Called { .. }
            | Self::AttemptFinished { .. }
            | Self::Returned { .. }
            | Self::ReturnedUnchanged { .. }
            | Self::StateSet { .. }
            | Self::Skipped { .. }
            | Self::Redacted
            | Self::Edited { .. }
            | Self::EditRefused { .. }
            | Self::Escalated
            | Self::TakeoverMessagesBlocked
            | Self::HandedOff { .. }
            | Self::Closed { .. }
            | Self::Stopped { .. } => false,
        }
    }
}

/// Everything that a run starts with.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Start {
    /// The run's id.
    pub run: RunId,
    /// When it started, in Unix milliseconds.
    pub time: u64,
    /// The team's id, which by default is the path of its file.
    pub team: PathBuf,
    /// The hash under which the store keeps the team's files.
    pub definition: String,
    /// The name of the session that the run belongs to, if any.
    #[serde(skip_serializing_if = "is_default")]
    pub session: Option<String>,
    /// The agent that receives the message.
    pub agent: String,
    /// The user's message.
    pub message: Arc<UserMessage>,
    /// The conversation so far, from a caller that keeps it itself.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Message>,
    /// Whether the conversation had earlier turns whose tool calls are not known.
    #[serde(skip_serializing_if = "is_default")]
    pub lacks_earlier_calls: bool,
    /// Whether this journal has a `Redacted` event where one is due. Those of format 1 have none.
    pub marks_redactions: bool,
    /// Whether a server started the run, and so resumes it after a crash.
    #[serde(skip_serializing_if = "is_default")]
    pub served: bool,
    /// Whether the user's last message, and all that followed it, leave the model's view.
    #[serde(skip_serializing_if = "is_default")]
    pub replaces_last: bool,
    /// Whether the message is those that were held during a pause, joined.
    #[serde(skip_serializing_if = "is_default")]
    pub delivers_held: bool,
    /// The validated values of the team's vars.
    pub vars: Value,
    /// The session's state as the run finds it.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub state: Map<String, Value>,
    /// The local time, in RFC 3339 format. It is None if the team never reads it.
    #[serde(skip_serializing_if = "is_default")]
    pub now: Option<String>,
    /// The limits given with the request, which override the team's.
    #[serde(skip_serializing_if = "is_default")]
    pub limits: Limits,
    /// A hash of each environment variable that says where a call goes, by the variable's name.
    #[serde(rename = "places")]
    pub target_fingerprints: BTreeMap<String, String>,
}

/// How one attempt at a job ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It ran to its end, with this output.
    Done(Output),
    /// It failed, and trying again may help.
    #[serde(rename = "failed")]
    TransientError(String),
    /// It failed, and would fail again.
    #[serde(rename = "rejected")]
    PermanentError(String),
    /// It timed out or lost its connection, so it may have taken effect.
    Unknown(String),
    /// The process that ran it stopped before it ended, so it may have taken effect.
    Interrupted,
}

impl Outcome {
    /// Cuts the middle out of an output or an error that is longer than `max_output` bytes.
    pub fn shortened(self, max_output: usize) -> Self {
        let shorten = |reason: String| text::shorten(&reason, max_output).unwrap_or(reason);
        match self {
            Self::Done(output) => Self::Done(output.shortened(max_output)),
            Self::TransientError(reason) => Self::TransientError(shorten(reason)),
            Self::PermanentError(reason) => Self::PermanentError(shorten(reason)),
            Self::Unknown(reason) => Self::Unknown(shorten(reason)),
            Self::Interrupted => Self::Interrupted,
        }
    }
}

/// Stores None as an empty string, as the journal's format has it.
mod none_as_empty {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(
        text: &Option<String>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(text.as_deref().unwrap_or(""))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<String>, D::Error> {
        let text = String::deserialize(deserializer)?;
        Ok((!text.is_empty()).then_some(text))
    }
}

//! The result object and its steps: what users see of a run.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Citation, Doubt, Id, PendingCall, Phase, RunId, State, ToolStatus, Usage, is_default};
use crate::error::{Error, ErrorKind};
use crate::team::Team;

/// The result object of a run.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The run's id, or None if it never began.
    pub run: Option<RunId>,
    /// The name of its session, if it has one.
    pub session: Option<String>,
    /// Whether and how the run ended.
    pub status: Status,
    /// The agent that was in charge last.
    pub last_agent: Option<String>,
    /// The agents that were in charge of the conversation with the user, in order.
    pub path: Vec<String>,
    /// The answer, or null if there is none.
    pub final_output: Value,
    /// The values of the team's `state` fields.
    pub state: Map<String, Value>,
    /// The run's trace.
    pub steps: Vec<Step>,
    /// The total usage of its model requests.
    pub usage: Usage,
    /// The same usage, by agent name.
    pub usage_by_agent: IndexMap<String, Usage>,
    /// The sources that were cited. It is empty unless there is an answer.
    pub citations: Vec<Citation>,
    /// The paths of the images that were generated and saved.
    pub files: Vec<PathBuf>,
    /// The calls that wait for a person.
    pub pending: Vec<PendingCall>,
    /// The error that stopped the run, if any.
    pub error: Option<Error>,
}

/// Whether and how a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It has not stopped, as far as its journal shows.
    Running,
    /// It gave an answer.
    Completed,
    /// A provider, a script, a model, a tool or the store failed, or the session was busy.
    Failed,
    /// The team's definition or the request is not valid.
    Invalid,
    /// It waits for a person.
    Paused,
    /// The conversation has gone to staff.
    Escalated,
    /// A guardrail tripped.
    Blocked,
    /// It reached a limit on its turns, tokens, cost or time.
    Limit,
    /// It was cancelled.
    Cancelled,
}

impl Status {
    /// Returns the status of a run that stopped with `error`.
    pub(crate) fn of(error: &Error) -> Self {
        match error.kind {
            ErrorKind::Definition | ErrorKind::Usage => Self::Invalid,
            ErrorKind::Provider
            | ErrorKind::Script
            | ErrorKind::ModelBehavior
            | ErrorKind::Tool
            | ErrorKind::Store
            | ErrorKind::Busy => Self::Failed,
            ErrorKind::Guardrail => Self::Blocked,
            ErrorKind::MaxTurns | ErrorKind::Budget => Self::Limit,
            ErrorKind::Cancelled => Self::Cancelled,
        }
    }

    /// Returns whether a run with this status has nothing left to do, even if it is resumed.
    pub(crate) fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Escalated)
    }

    /// Returns the status as it is spelled in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Invalid => "invalid",
            Self::Paused => "paused",
            Self::Escalated => "escalated",
            Self::Blocked => "blocked",
            Self::Limit => "limit",
            Self::Cancelled => "cancelled",
        }
    }
}

/// One item of a run's trace.
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    /// What happened.
    #[serde(flatten)]
    pub detail: Detail,
    /// The agent that was in charge.
    pub agent: String,
    /// The depth of its frame, which is 0 for the conversation with the user.
    pub depth: u64,
    /// When it began, in milliseconds of the run's active time.
    pub at: u64,
    /// How long it took, in milliseconds.
    pub ms: u64,
    /// Its position in the run.
    pub id: Id,
}

/// What happened in a step.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Detail {
    /// A model replied.
    Model {
        /// The model, as `provider/name`.
        model: String,
        /// The usage of the request.
        usage: Usage,
        /// Whether the reply came from a script.
        #[serde(skip_serializing_if = "is_default")]
        scripted: bool,
        /// The text that came with the reply's calls, if it may be shown.
        #[serde(skip_serializing_if = "Option::is_none")]
        said: Option<String>,
    },
    /// A model request failed.
    Fault {
        /// The model, as `provider/name`.
        model: String,
        /// The error message.
        error: String,
    },
    /// An agent handed the conversation to another.
    Handoff {
        /// The agent that took over.
        to: String,
        /// The name of the handoff's tool.
        name: String,
        /// The arguments of the call.
        args: Arc<Value>,
        /// The probability that it is right, if a router made it by example.
        #[serde(skip_serializing_if = "Option::is_none")]
        confidence: Option<f64>,
        /// The example that was nearest to the message.
        #[serde(skip_serializing_if = "Option::is_none")]
        example: Option<String>,
    },
    /// A router left the message to its model, or to its `otherwise`.
    NotRouted {
        /// Why.
        reason: Doubt,
        /// The agent that matched best, if any did.
        best: Option<String>,
        /// The probability that this agent is the right one.
        confidence: Option<f64>,
        /// The example that was nearest to the message.
        example: Option<String>,
    },
    /// A tool was called.
    Tool {
        /// The tool's name.
        name: String,
        /// The arguments of the call.
        args: Arc<Value>,
        /// The result, or None while the tool runs.
        result: Option<Arc<str>>,
        /// The call's status, if that is an error.
        #[serde(skip_serializing_if = "is_default")]
        error: Option<ToolStatus>,
        /// Whether the provider ran the tool, inside a request.
        #[serde(skip_serializing_if = "is_default")]
        hosted: bool,
    },
    /// The session's state changed, or a write to it was refused.
    State {
        /// The fields that changed, with their new values.
        changes: Map<String, Value>,
        /// Why nothing was stored, if the write was refused.
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    /// A fixed step was skipped.
    Skipped {
        /// The step's name.
        name: String,
        /// How it failed, or None if its `when` did not hold.
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    /// A guardrail gave its verdict.
    Guardrail {
        /// The guardrail's name.
        name: String,
        /// Whether it objected.
        tripped: bool,
        /// Why it objected.
        reason: Option<String>,
    },
    /// A person approved or rejected a call.
    Approval {
        /// The tool's name.
        name: String,
        /// The arguments of the call.
        args: Arc<Value>,
        /// Whether the call was approved.
        approved: bool,
        /// The reason that the person gave.
        reason: Option<String>,
        /// The arguments that the person changed, with their new values.
        #[serde(skip_serializing_if = "Map::is_empty")]
        changes: Map<String, Value>,
        /// Who decided.
        by: String,
        /// When, in RFC 3339 format.
        time: String,
    },
    /// The changes that came with an approval were refused, so the call waits again.
    EditRefused {
        /// The tool's name.
        name: String,
        /// What is wrong with them.
        reason: String,
    },
    /// A summary replaced the older messages.
    Summary {
        /// The model that wrote it, as `provider/name`.
        model: String,
        /// The usage of the request.
        usage: Usage,
        /// How many messages it replaced.
        messages: usize,
        /// The summary's text.
        summary: String,
    },
    /// An answer was sent back, or a request is repeated with a smaller conversation.
    Correction {
        /// What was wrong.
        message: String,
    },
}

impl Step {
    /// Returns whether this is a tool call that has no result yet.
    pub fn is_running(&self) -> bool {
        matches!(self.detail, Detail::Tool { result: None, .. })
    }
}

impl State {
    /// Returns whether and how the run ended.
    pub fn status(&self) -> Status {
        match &self.phase {
            Phase::Running => Status::Running,
            Phase::Failed(error) => Status::of(error),
            Phase::Stopped if self.answer().is_some() => Status::Completed,
            Phase::Stopped if self.has_escalated => Status::Escalated,
            Phase::Stopped => Status::Paused,
        }
    }

    /// Returns the run's answer, if it has one.
    pub fn answer(&self) -> Option<&Value> {
        self.root()?.result.as_ref()?.as_ref().ok()
    }

    /// Builds the result object of the run as it stands.
    pub fn report(&self) -> Report {
        let path = self
            .root()
            .map(|root| root.path.clone())
            .unwrap_or_default();
        let citations = match self.answer() {
            Some(_) => self.citations.clone(),
            None => Vec::new(),
        };

        Report {
            run: Some(self.start.run.clone()),
            session: self.start.session.clone(),
            status: self.status(),
            last_agent: path.last().cloned(),
            path,
            final_output: self.answer().cloned().unwrap_or_default(),
            state: self.session_state.values.clone(),
            steps: self.steps.clone(),
            usage: self.usage,
            usage_by_agent: self.usage_by_agent.clone(),
            citations,
            files: self.files.clone(),
            pending: self.pending.values().cloned().collect(),
            error: self.phase.error().cloned(),
        }
    }
}

impl Report {
    /// Returns whether the run has made a call that is not known to be idempotent, or waits to
    /// make one.
    pub(crate) fn has_effects(&self, team: &Team) -> bool {
        if !self.pending.is_empty() {
            return true;
        }

        self.steps.iter().any(|step| match &step.detail {
            Detail::Tool {
                name,
                error,
                hosted: false,
                ..
            } => {
                let may_have_run = *error != Some(ToolStatus::Refused);
                may_have_run && !is_safe_to_repeat(team, name)
            }
            Detail::Handoff { .. } => has_handoff_with_effects(team),
            _ => false,
        })
    }

    /// Returns an error if the run paused again because a person's changes to a call were refused.
    pub(crate) fn refused_edit(&self) -> Option<Error> {
        let Detail::EditRefused { reason, .. } = &self.steps.last()?.detail else {
            return None;
        };
        Some(Error::usage(format!(
            "nothing ran, and the call still waits: {reason}"
        )))
    }

    /// Turns this into the report of a run whose end is not known, because it may continue
    /// elsewhere.
    pub(crate) fn still_running(self) -> Self {
        Self {
            status: Status::Running,
            final_output: Value::Null,
            pending: Vec::new(),
            error: None,
            ..self
        }
    }
}

/// Builds the report of a run that never began.
impl From<Error> for Report {
    fn from(error: Error) -> Self {
        Self {
            run: None,
            session: None,
            status: Status::of(&error),
            last_agent: None,
            path: Vec::new(),
            final_output: Value::Null,
            state: Map::new(),
            steps: Vec::new(),
            usage: Usage::default(),
            usage_by_agent: IndexMap::new(),
            citations: Vec::new(),
            files: Vec::new(),
            pending: Vec::new(),
            error: Some(error),
        }
    }
}

/// Formats Unix milliseconds in RFC 3339, to the second.
pub fn timestamp(time: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(time)).to_string()
}

/// Returns whether the team has a tool or a fixed step of this name that is safe to run again.
fn is_safe_to_repeat(team: &Team, name: &str) -> bool {
    let is_safe_tool = team
        .all_tools()
        .any(|tool| tool.name() == name && (tool.idempotent || !tool.may_have_side_effects()));
    if is_safe_tool {
        return true;
    }

    team.agents
        .iter()
        .flat_map(|agent| agent.all_steps())
        .any(|step| step.name == name && step.is_idempotent())
}

/// Returns whether any `on_handoff` action of the team is not idempotent.
fn has_handoff_with_effects(team: &Team) -> bool {
    team.agents
        .iter()
        .flat_map(|agent| &agent.handoffs)
        .filter_map(|handoff| handoff.on_handoff.as_ref())
        .any(|action| !action.is_idempotent())
}

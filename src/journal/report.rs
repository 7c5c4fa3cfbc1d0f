//! The result object and its steps: what users see of a run.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Citation, Id, PendingCall, State, ToolStatus, Usage, is_default};
use crate::error::{Error, ErrorKind};
use crate::team::Team;

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub run: Option<String>,
    pub session: Option<String>,
    pub status: Status,
    pub last_agent: Option<String>,
    pub path: Vec<String>,
    pub final_output: Value,
    pub steps: Vec<Step>,
    pub usage: Usage,
    pub usage_by_agent: IndexMap<String, Usage>,
    pub citations: Vec<Citation>,
    pub files: Vec<PathBuf>,
    pub pending: Vec<PendingCall>,
    pub error: Option<Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Running,
    Completed,
    Failed,
    Invalid,
    Paused,
    Blocked,
    Limit,
    Cancelled,
}

impl Status {
    pub fn of(failure: &Error) -> Self {
        match failure.kind {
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

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Invalid => "invalid",
            Self::Paused => "paused",
            Self::Blocked => "blocked",
            Self::Limit => "limit",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Step {
    #[serde(flatten)]
    pub detail: Detail,
    /// Who was in charge.
    pub agent: String,
    pub depth: u64,
    /// When it began, in milliseconds of the run's working time.
    pub at: u64,
    pub ms: u64,
    pub id: Id,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Detail {
    Model {
        model: String,
        usage: Usage,
        #[serde(skip_serializing_if = "is_default")]
        scripted: bool,
        /// What the model said beside its calls.
        #[serde(skip_serializing_if = "Option::is_none")]
        said: Option<String>,
    },
    /// A model that could not be used.
    Fault { model: String, error: String },
    Handoff {
        to: String,
        name: String,
        args: Arc<Value>,
    },
    Tool {
        name: String,
        args: Arc<Value>,
        /// Null while it runs.
        result: Option<Arc<str>>,
        #[serde(skip_serializing_if = "is_default")]
        error: Option<ToolStatus>,
        /// The provider ran it, inside a request.
        #[serde(skip_serializing_if = "is_default")]
        hosted: bool,
    },
    Guardrail {
        name: String,
        tripped: bool,
        reason: Option<String>,
    },
    Approval {
        name: String,
        args: Arc<Value>,
        approved: bool,
        reason: Option<String>,
        by: String,
        time: String,
    },
    /// So many older messages gave way to a summary.
    Summary {
        model: String,
        usage: Usage,
        messages: usize,
        summary: String,
    },
    /// An answer that was sent back.
    Correction { message: String },
}

impl Step {
    pub fn is_running(&self) -> bool {
        matches!(self.detail, Detail::Tool { result: None, .. })
    }
}

impl State {
    pub fn status(&self) -> Status {
        match &self.stopped {
            None => Status::Running,
            Some(Some(failure)) => Status::of(failure),
            Some(None) if self.answer().is_some() => Status::Completed,
            Some(None) => Status::Paused,
        }
    }

    pub fn answer(&self) -> Option<&Value> {
        self.root()?.result.as_ref()?.as_ref().ok()
    }

    pub fn report(&self) -> Report {
        let path = self
            .root()
            .map(|root| root.path.clone())
            .unwrap_or_default();
        Report {
            run: Some(self.start.run.clone()),
            session: self.start.session.clone(),
            status: self.status(),
            last_agent: path.last().cloned(),
            path,
            final_output: self.answer().cloned().unwrap_or_default(),
            steps: self.steps.clone(),
            usage: self.usage,
            usage_by_agent: self.usage_by_agent.clone(),
            citations: self
                .answer()
                .map(|_| self.citations.clone())
                .unwrap_or_default(),
            files: self.files.clone(),
            pending: self.pending.values().cloned().collect(),
            error: self.stopped.clone().flatten(),
        }
    }
}

impl Report {
    /// Whether the run has made a call that is not known to be idempotent, or waits to make one.
    pub fn has_effects(&self, team: &Team) -> bool {
        let is_harmless = |name: &str| {
            let is_harmless_tool = team
                .all_tools()
                .any(|tool| tool.name() == name && (tool.idempotent || !tool.acts_outside()));
            is_harmless_tool
                || team
                    .agents
                    .iter()
                    .flat_map(|agent| agent.all_steps())
                    .any(|step| step.name == name && step.is_idempotent())
        };
        let has_handoff_actions = || {
            team.agents
                .iter()
                .flat_map(|agent| &agent.handoffs)
                .filter_map(|it| it.on_handoff.as_ref())
                .any(|action| !action.is_idempotent())
        };

        !self.pending.is_empty()
            || self.steps.iter().any(|step| match &step.detail {
                Detail::Tool {
                    name,
                    error,
                    hosted: false,
                    ..
                } => *error != Some(ToolStatus::Refused) && !is_harmless(name),
                Detail::Handoff { .. } => has_handoff_actions(),
                _ => false,
            })
    }

    /// The result of a run whose end is not known, because it may go on elsewhere.
    pub fn still_running(self) -> Self {
        Self {
            status: Status::Running,
            final_output: Value::Null,
            pending: Vec::new(),
            error: None,
            ..self
        }
    }
}

/// The result of a run that never began.
impl From<Error> for Report {
    fn from(failure: Error) -> Self {
        Self {
            run: None,
            session: None,
            status: Status::of(&failure),
            last_agent: None,
            path: Vec::new(),
            final_output: Value::Null,
            steps: Vec::new(),
            usage: Usage::default(),
            usage_by_agent: IndexMap::new(),
            citations: Vec::new(),
            files: Vec::new(),
            pending: Vec::new(),
            error: Some(failure),
        }
    }
}

/// Milliseconds since 1970, in RFC 3339.
pub fn timestamp(time: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(time)).to_string()
}

//! Tools, and the MCP servers that offer more of them.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::{Action, AgentId, Condition, Mention, Process, Schema, Template, ValueTemplate};
use crate::yaml::Span;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
pub const DEFAULT_MAX_OUTPUT: usize = 100_000;

/// What a model is told about a tool or a handoff.
#[derive(Clone)]
pub struct Signature {
    pub name: String,
    pub description: String,
    pub parameters: Schema,
}

#[derive(Clone)]
pub struct Tool {
    pub signature: Signature,
    pub span: Span,
    pub kind: ToolKind,
    /// Arguments that the model neither sees nor sets.
    pub bind: Vec<(String, Arc<ValueTemplate>)>,
    pub approval: Approval,
    pub when: Option<Condition>,
    pub retries: u64,
    pub idempotent: bool,
    pub on_error: OnError,
    pub max_output: usize,
}

impl Tool {
    pub fn name(&self) -> &str {
        &self.signature.name
    }

    /// The name that it has where it is defined, which a model may not be able to use.
    pub fn own_name(&self) -> &str {
        match &self.kind {
            ToolKind::Served { name, .. } => name,
            _ => self.name(),
        }
    }
}

#[derive(Clone)]
pub enum ToolKind {
    Action(Arc<Action>),
    Agent(Arc<AsTool>),
    Hosted(Arc<Hosted>),
    /// A server's tool, under the name that the server knows.
    Served {
        server: ServerId,
        name: String,
    },
}

/// A tool that the provider runs inside a request.
pub struct Hosted {
    pub kind: String,
    pub options: serde_json::Map<String, Value>,
}

pub struct AsTool {
    pub agent: AgentId,
    /// The one string argument that is the child's message, unless there are typed `parameters`.
    pub argument: Option<String>,
    pub input_builder: Option<Arc<Action>>,
    pub output_extractor: Option<Arc<Action>>,
    pub propagate_session: bool,
    pub max_turns: Option<u64>,
}

#[derive(Clone, Default)]
pub enum Approval {
    #[default]
    Never,
    Always,
    When(Condition),
}

#[derive(Clone, Default)]
pub enum OnError {
    #[default]
    TellModel,
    Template(Arc<Template>),
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ServerId(pub usize);

pub struct Server {
    pub id: ServerId,
    pub name: String,
    pub span: Span,
    pub transport: Transport,
    pub only: Option<Vec<Mention>>,
    pub timeout: Duration,
    pub approval: PerTool<Approval>,
    pub idempotent: PerTool<bool>,
    pub bind: Vec<(Mention, Arc<ValueTemplate>)>,
}

pub enum Transport {
    Stdio(Process),
}

/// A server's setting, for all of its tools or for those named.
#[derive(Default)]
pub struct PerTool<T> {
    pub all: T,
    pub named: Vec<(Mention, T)>,
}

impl<T: Clone> PerTool<T> {
    pub fn of(&self, tool: &str) -> T {
        self.named.iter().find(|(mention, _)| mention.name == tool).map_or(&self.all, |(_, value)| value).clone()
    }
}

/// A JSON value as a tool's result: strings as they are, anything else as JSON.
pub fn as_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

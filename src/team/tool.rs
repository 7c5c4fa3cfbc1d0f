//! The definition of a tool: what a model is told about it, what it runs, and its settings.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::{
    Action, AgentId, Assignments, BuiltInTool, Condition, Schema, ServerId, Template, ValueTemplate,
};
use crate::yaml::Span;

/// How long an action or a server's call may take, unless it sets `timeout`.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// The longest tool result, in bytes, unless the tool sets `max_output`.
pub const DEFAULT_MAX_OUTPUT: usize = 100_000;

/// What a model is told about a tool or a handoff.
#[derive(Clone)]
pub struct Signature {
    /// The name that the model calls.
    pub name: String,
    /// What the model reads about it.
    pub description: String,
    /// The schema of the arguments that the model sends.
    pub parameters: Schema,
}

/// A tool that an agent can call.
#[derive(Clone)]
pub struct Tool {
    /// What the model is told about the tool.
    pub signature: Signature,
    /// Where the tool is defined.
    pub span: Span,
    /// What a call runs.
    pub kind: ToolKind,
    /// Arguments that the model neither sees nor sets.
    pub bind: Vec<(String, Arc<ValueTemplate>)>,
    /// When a call needs a person's approval.
    pub approval: Approval,
    /// How long a call waits for approval before it is rejected, or None for no limit.
    pub approval_timeout: Option<Duration>,
    /// A condition that must hold for the tool to be offered.
    pub when: Option<Condition>,
    /// What a successful call writes to the state.
    pub set: Option<Arc<Assignments>>,
    /// How often a failed call is retried.
    pub retries: u64,
    /// Whether a call with an unknown outcome may run again.
    pub idempotent: bool,
    /// What happens when a call fails.
    pub on_error: OnError,
    /// The longest result, in bytes.
    pub max_output: usize,
    /// Whether its parameters are those of its Python function, which only the worker knows.
    pub infers_parameters: bool,
    /// Whether it is one of the tools that a whole Python file gives. They share their settings.
    pub is_from_whole_file: bool,
    /// Whether its Python function has a context parameter, which only the worker knows.
    pub takes_context: bool,
}

impl Tool {
    /// Creates a tool with every setting at its default.
    pub fn new(signature: Signature, span: Span, kind: ToolKind) -> Self {
        Self {
            signature,
            span,
            kind,
            bind: Vec::new(),
            approval: Approval::default(),
            approval_timeout: None,
            when: None,
            set: None,
            retries: 0,
            idempotent: false,
            on_error: OnError::default(),
            max_output: DEFAULT_MAX_OUTPUT,
            infers_parameters: false,
            is_from_whole_file: false,
            takes_context: false,
        }
    }

    /// Returns the action that the tool runs, or None for another kind of tool.
    pub fn action(&self) -> Option<&Arc<Action>> {
        if let ToolKind::Action(action) = &self.kind {
            Some(action)
        } else {
            None
        }
    }

    /// Returns whether a call reaches anything but a template, a model or the user.
    pub fn may_have_side_effects(&self) -> bool {
        match &self.kind {
            ToolKind::Action(action) => action.may_have_side_effects(),
            ToolKind::BuiltIn(tool) => *tool != BuiltInTool::AskUser,
            ToolKind::Mcp { .. } => true,
            ToolKind::Agent(_) | ToolKind::Hosted(_) => false,
        }
    }

    /// Returns the tool's worker and function name, or None if it is not a Python function.
    pub fn python(&self) -> Option<(ServerId, &str)> {
        self.action()?.python()
    }

    /// Returns whether a call may write to the state: through `set`, or a Python context.
    pub fn may_write_state(&self) -> bool {
        self.set.is_some() || self.takes_context
    }

    /// Returns whether the tool's `set` writes `field`.
    pub fn sets(&self, field: &str) -> bool {
        self.set.as_ref().is_some_and(|set| set.writes(field))
    }

    /// Returns whether `bind` sets the argument `name`.
    pub fn binds(&self, name: &str) -> bool {
        self.bind.iter().any(|(bound, _)| bound == name)
    }

    /// Returns the name that the model calls.
    pub fn name(&self) -> &str {
        &self.signature.name
    }

    /// Returns the tool's name where it is defined. A server's name for a tool may be one that a
    /// model cannot use.
    pub fn own_name(&self) -> &str {
        match &self.kind {
            ToolKind::Mcp { name, .. } => name,
            _ => self.name(),
        }
    }
}

/// What a call of a tool runs.
#[derive(Clone)]
pub enum ToolKind {
    /// An action from the team file.
    Action(Arc<Action>),
    /// Another agent, in a child frame.
    Agent(Arc<AsTool>),
    /// A tool that the model's provider runs.
    Hosted(Arc<Hosted>),
    /// A tool that this program implements.
    BuiltIn(BuiltInTool),
    /// A tool of an MCP server.
    Mcp {
        /// The server that has the tool.
        server: ServerId,
        /// The name that the server knows it by.
        name: String,
    },
}

/// A tool that the provider runs inside a request.
pub struct Hosted {
    /// The tool's type, such as `web_search`.
    pub kind: String,
    /// The tool's definition as the file has it.
    pub written: Value,
    /// The options that are passed to the provider.
    pub options: serde_json::Map<String, Value>,
}

impl Hosted {
    /// Returns whether a call may act on another system, or leave a file here.
    pub fn may_have_side_effects(&self) -> bool {
        ["mcp", "image_generation"].contains(&self.kind.as_str())
    }
}

/// The settings of an agent that runs as a tool.
pub struct AsTool {
    /// The agent to run.
    pub agent: AgentId,
    /// The name of the one string argument that is the agent's message. None if the tool has typed
    /// `parameters`.
    pub argument: Option<String>,
    /// An action that turns the arguments into the agent's message.
    pub input_builder: Option<Arc<Action>>,
    /// An action that turns the agent's run into the tool's result.
    pub output_extractor: Option<Arc<Action>>,
    /// Whether the agent sees the caller's conversation.
    pub propagate_session: bool,
    /// The limit on the agent's turns in each call.
    pub max_turns: Option<u64>,
}

/// When a tool call needs a person's approval.
#[derive(Clone, Default)]
pub enum Approval {
    /// No call needs approval.
    #[default]
    Never,
    /// Every call needs approval.
    Always,
    /// A call needs approval if this condition holds.
    When(Condition),
}

/// What happens when a tool call fails.
#[derive(Clone, Default)]
pub enum OnError {
    /// The model gets the error as the call's result.
    #[default]
    TellModel,
    /// The model gets this template's text. The template sees `error`.
    Template(Arc<Template>),
    /// The run fails.
    Fail,
}

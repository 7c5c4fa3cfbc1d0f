//! Tools.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::{
    Action, ActionKind, AgentId, BuiltInTool, Condition, Schema, ServerId, Template, ValueTemplate,
};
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
    /// Its parameters are those of its Python function, which only the worker can tell.
    pub infers_parameters: bool,
}

impl Tool {
    /// A tool with every setting at its default.
    pub fn new(signature: Signature, span: Span, kind: ToolKind) -> Self {
        let (bind, approval, when, retries, idempotent, on_error, infers_parameters) =
            Default::default();
        Self {
            signature,
            span,
            kind,
            bind,
            approval,
            when,
            retries,
            idempotent,
            on_error,
            max_output: DEFAULT_MAX_OUTPUT,
            infers_parameters,
        }
    }

    pub fn action(&self) -> Option<&Arc<Action>> {
        if let ToolKind::Action(action) = &self.kind {
            Some(action)
        } else {
            None
        }
    }

    /// Whether a call reaches anything but a template, a model or the user.
    pub fn acts_outside(&self) -> bool {
        match &self.kind {
            ToolKind::Action(action) => action.acts_outside(),
            ToolKind::BuiltIn(tool) => *tool != BuiltInTool::AskUser,
            ToolKind::Served { .. } => true,
            ToolKind::Agent(_) | ToolKind::Hosted(_) => false,
        }
    }

    /// Its worker and its function, if it is one.
    pub fn python(&self) -> Option<(ServerId, &str)> {
        if let ActionKind::Python { worker, function } = &self.action()?.kind {
            Some((*worker, function))
        } else {
            None
        }
    }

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
    BuiltIn(BuiltInTool),
    /// A server's tool, under the name that the server knows.
    Served {
        server: ServerId,
        name: String,
    },
}

/// A tool that the provider runs inside a request.
pub struct Hosted {
    pub kind: String,
    pub written: Value,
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

/// A JSON value as a tool's result: strings as they are, anything else as JSON.
pub fn as_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

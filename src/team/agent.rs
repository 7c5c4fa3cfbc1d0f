//! An agent, its handoffs and the checks around it.

use std::sync::Arc;

use regex::Regex;
use wildmatch::WildMatch;

use super::{
    Action, Condition, FixedStep, Model, ModelSettings, Permissions, Schema, ServerId, Signature,
    Template, Tool, ValueTemplate,
};
use crate::yaml::Span;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AgentId(pub(super) usize);

pub struct Agent {
    pub id: AgentId,
    pub name: String,
    pub span: Span,
    pub description: String,
    pub instructions: Option<Instructions>,
    /// The first that answers is used. Never empty.
    pub models: Vec<Arc<Model>>,
    /// `model` and `model_settings` as the files have them, which is the same on every machine.
    pub written_model: serde_json::Value,
    pub settings: ModelSettings,
    pub tools: Vec<Arc<Tool>>,
    pub servers: Vec<ServerUse>,
    pub handoffs: Vec<Handoff>,
    pub output: Option<Schema>,
    pub stop_at: StopAt,
    pub checks: Checks,
    pub max_turns: Option<u64>,
    pub must_hand_off: bool,
    pub permissions: Permissions,
    /// If there are any, they run in place of a model.
    pub steps: Vec<FixedStep>,
}

impl Agent {
    pub fn all_steps(&self) -> impl Iterator<Item = &FixedStep> {
        self.steps.iter().flat_map(FixedStep::all)
    }

    /// The tools that its hooks and its `tool_use_behavior` single out.
    pub fn named_tools(&self) -> impl Iterator<Item = &NameRef> {
        let final_tools = if let StopAt::Tools(tools) = &self.stop_at {
            tools.as_slice()
        } else {
            &[]
        };
        self.checks
            .hooks()
            .flat_map(|hook| &hook.tools)
            .chain(final_tools)
    }
}

pub enum Instructions {
    /// Paragraphs, in order.
    Text(Vec<Template>),
    /// One of a server's prompts.
    Prompt {
        server: ServerId,
        name: String,
        args: ValueTemplate,
    },
}

pub struct ServerUse {
    pub server: ServerId,
    /// Narrows the server's own allow-list.
    pub only: Option<Vec<NameRef>>,
}

/// A name that only a running server can confirm, with where it was written.
#[derive(Clone)]
pub struct NameRef {
    pub name: String,
    pub span: Span,
}

/// Which tool's result is the final answer, with no further request to the model.
pub enum StopAt {
    Never,
    FirstTool,
    Tools(Vec<NameRef>),
}

impl StopAt {
    pub fn includes(&self, tool: &str) -> bool {
        match self {
            Self::Never => false,
            Self::FirstTool => true,
            Self::Tools(tools) => tools.iter().any(|name_ref| name_ref.name == tool),
        }
    }
}

pub struct Handoff {
    pub to: AgentId,
    pub span: Span,
    pub signature: Signature,
    pub on_handoff: Option<Arc<Action>>,
    pub filter: Option<Filter>,
    pub when: Option<Condition>,
}

/// What the target of a handoff sees of the conversation.
pub enum Filter {
    RemoveAllTools,
    LastUserMessage,
    KeepLast(usize),
    Action(Arc<Action>),
}

/// The guardrails and hooks of the team, or of one agent.
#[derive(Default)]
pub struct Checks {
    pub input_guardrails: Vec<Guardrail>,
    pub output_guardrails: Vec<Guardrail>,
    pub before_tool: Vec<Hook>,
    pub after_tool: Vec<Hook>,
    pub before_finish: Vec<Hook>,
    pub on_pause: Vec<Hook>,
    pub on_end: Vec<Hook>,
}

impl Checks {
    pub fn guardrails(&self) -> impl Iterator<Item = &Guardrail> {
        self.input_guardrails.iter().chain(&self.output_guardrails)
    }

    pub fn hooks(&self) -> impl Iterator<Item = &Hook> {
        [
            &self.before_tool,
            &self.after_tool,
            &self.before_finish,
            &self.on_pause,
            &self.on_end,
        ]
        .into_iter()
        .flatten()
    }
}

pub struct Guardrail {
    pub name: String,
    pub span: Span,
    /// Shown in place of the judge's own reason.
    pub message: Option<String>,
    pub judge: Judge,
}

pub enum Judge {
    Pattern(Regex),
    Action(Arc<Action>),
    Agent(AgentId),
}

pub struct Hook {
    /// Patterns of tool names; none means every tool.
    pub tools: Vec<NameRef>,
    pub action: Arc<Action>,
}

impl Hook {
    pub fn covers(&self, tool: &str) -> bool {
        self.tools.is_empty() || self.tools.iter().any(|pattern| pattern.matches(tool))
    }
}

impl NameRef {
    pub fn matches(&self, name: &str) -> bool {
        WildMatch::new(&self.name).matches(name)
    }
}

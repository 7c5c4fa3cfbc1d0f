//! An agent, its handoffs and the checks around it.

use std::sync::Arc;

use regex::Regex;

use super::{
    Action, AgentId, Assignments, Condition, Example, FixedStep, Model, ModelSettings, NameRef,
    Permissions, RouterSettings, Schema, ServerId, Signature, Skill, StepKind, Template, Tool,
    ValueTemplate,
};
use crate::yaml::Span;

/// One agent of a team, with every name in its definition resolved.
pub struct Agent {
    /// The agent's index in its team.
    pub id: AgentId,
    /// The agent's name, as the team file spells it.
    pub name: String,
    /// Where the agent is defined.
    pub span: Span,
    /// What the agent is for. Other agents read this to choose it. It may be empty.
    pub description: String,
    /// The source of the system prompt, if the agent has one.
    pub instructions: Option<Instructions>,
    /// The model and its fallbacks, of which the first that answers is used. Never empty.
    pub models: Vec<Arc<Model>>,
    /// `model` and `model_settings` as the files have them, so the same on every machine.
    pub written_model: serde_json::Value,
    /// The settings sent with each model request.
    pub settings: ModelSettings,
    /// The agent's tools, apart from those of its MCP servers.
    pub tools: Vec<Arc<Tool>>,
    /// Its skills. If it has any, the tool that loads them is among `tools`.
    pub skills: Arc<[Skill]>,
    /// The MCP servers whose tools the agent has.
    pub servers: Vec<ServerUse>,
    /// The agents that it may pass the conversation to.
    pub handoffs: Vec<Handoff>,
    /// The schema of the final answer, or None if the answer is plain text.
    pub output: Option<Schema>,
    /// Which tools' results are the final answer.
    pub stop_at: StopAt,
    /// The agent's own guardrails and hooks.
    pub checks: Checks,
    /// Replaces `limits.max_turns` for conversations that this agent starts.
    pub max_turns: Option<u64>,
    /// Whether the agent must hand off instead of answering.
    pub must_hand_off: bool,
    /// Whether it stands for a person, so that a handoff to it leaves the conversation to staff.
    pub is_human: bool,
    /// The agent's own `permissions:` block.
    pub permissions: Permissions,
    /// Fixed steps. If there are any, they run in place of a model.
    pub steps: Vec<FixedStep>,
    /// Messages that belong to it, from which routers learn.
    pub examples: Vec<Example>,
    /// Its router, if it hands messages off by their likeness to examples.
    pub router: Option<RouterSettings>,
}

impl Agent {
    /// Returns whether it ever asks a model. A person and fixed steps do not, nor does a router with
    /// `otherwise`.
    pub fn asks_model(&self) -> bool {
        !self.is_human
            && self.steps.is_empty()
            && self
                .router
                .as_ref()
                .is_none_or(|router| router.otherwise.is_none())
    }

    /// Returns every fixed step, including nested ones.
    pub fn all_steps(&self) -> impl Iterator<Item = &FixedStep> {
        self.steps.iter().flat_map(FixedStep::all)
    }

    /// Returns the actions of its tools and its steps.
    pub fn actions(&self) -> impl Iterator<Item = &Arc<Action>> {
        let of_steps = self.all_steps().filter_map(|step| match &step.kind {
            StepKind::Action { action, .. } => Some(action),
            _ => None,
        });
        self.tools
            .iter()
            .filter_map(|tool| tool.action())
            .chain(of_steps)
    }

    /// Returns the parts of the agent's instructions. A server's prompt has none.
    pub fn instruction_parts(&self) -> &[InstructionPart] {
        match &self.instructions {
            Some(Instructions::Parts(parts)) => parts,
            Some(Instructions::Prompt { .. }) | None => &[],
        }
    }

    /// Returns the actions among those parts.
    pub fn instruction_actions(&self) -> impl Iterator<Item = &Arc<Action>> {
        self.instruction_parts()
            .iter()
            .filter_map(|part| match part {
                InstructionPart::Action(action) => Some(action),
                InstructionPart::Text(_) => None,
            })
    }

    /// Returns the tools that the agent's hooks and its `tool_use_behavior` name.
    pub fn named_tools(&self) -> impl Iterator<Item = &NameRef> {
        let hooked_tools = self.checks.hooks().flat_map(|hook| &hook.tools);
        let final_tools = match &self.stop_at {
            StopAt::Tools(tools) => tools.as_slice(),
            StopAt::Never | StopAt::FirstTool => &[],
        };

        hooked_tools.chain(final_tools)
    }
}

/// The source of an agent's system prompt.
pub enum Instructions {
    /// The prompt's paragraphs, in order.
    Parts(Vec<InstructionPart>),
    /// A prompt that an MCP server provides.
    Prompt {
        /// The server that has the prompt.
        server: ServerId,
        /// The prompt's name on that server.
        name: String,
        /// The prompt's arguments.
        args: ValueTemplate,
    },
}

/// One paragraph of a system prompt.
pub enum InstructionPart {
    /// A template, which is rendered for each request.
    Text(Template),
    /// An action, which runs once a run.
    Action(Arc<Action>),
}

/// An entry of an agent's `mcp_servers`.
pub struct ServerUse {
    /// The server whose tools the agent gets.
    pub server: ServerId,
    /// The only tools that the agent gets, if set. This narrows the server's own allow-list.
    pub only: Option<Vec<NameRef>>,
}

/// Which tool's result is the final answer, with no further request to the model.
pub enum StopAt {
    /// No result is final. The model always gets another turn.
    Never,
    /// The result of the first tool that is called is final.
    FirstTool,
    /// The result of any of these tools is final.
    Tools(Vec<NameRef>),
}

impl StopAt {
    /// Returns whether the result of `tool` is the final answer.
    pub fn includes(&self, tool: &str) -> bool {
        match self {
            Self::Never => false,
            Self::FirstTool => true,
            Self::Tools(tools) => tools.iter().any(|name_ref| name_ref.name == tool),
        }
    }
}

/// A transfer of the conversation to another agent, which the model sees as a tool.
pub struct Handoff {
    /// The agent that takes over.
    pub to: AgentId,
    /// Where the handoff is defined.
    pub span: Span,
    /// The tool that the model calls to hand off.
    pub signature: Signature,
    /// An action that runs once before the handoff. Its failure stops the handoff.
    pub on_handoff: Option<Arc<Action>>,
    /// What the next agent sees of the conversation. None means all of it.
    pub filter: Option<Filter>,
    /// A condition that must hold for the handoff to be offered.
    pub when: Option<Condition>,
    /// What the handoff writes to the state.
    pub set: Option<Arc<Assignments>>,
}

/// What the target of a handoff sees of the conversation.
pub enum Filter {
    /// Everything but the tool calls and their results.
    RemoveAllTools,
    /// Only the user's last message.
    LastUserMessage,
    /// About this many of the latest messages, cut at a user's message.
    KeepLast(usize),
    /// Whatever this action returns.
    Action(Arc<Action>),
}

/// The guardrails and hooks of the team, or of one agent.
#[derive(Default)]
pub struct Checks {
    /// Checks on a message, before any model or tool sees it.
    pub input_guardrails: Vec<Guardrail>,
    /// Checks on an answer, before anyone sees it.
    pub output_guardrails: Vec<Guardrail>,
    /// Hooks that may allow, deny, ask about or change a call.
    pub before_tool: Vec<Hook>,
    /// Hooks that may replace or withhold a result.
    pub after_tool: Vec<Hook>,
    /// Hooks whose failure sends the agent back to work.
    pub before_finish: Vec<Hook>,
    /// Hooks that get the result object when a run pauses.
    pub on_pause: Vec<Hook>,
    /// Hooks that get the result object when a run ends.
    pub on_end: Vec<Hook>,
}

impl Checks {
    /// Returns the input guardrails, and then the output guardrails.
    pub fn guardrails(&self) -> impl Iterator<Item = &Guardrail> {
        self.input_guardrails.iter().chain(&self.output_guardrails)
    }

    /// Returns the hooks of every kind.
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

/// A check that can block a message or an answer.
pub struct Guardrail {
    /// The guardrail's name in the trace.
    pub name: String,
    /// Where the guardrail is defined.
    pub span: Span,
    /// The message to show when it trips, in place of the judge's own reason.
    pub message: Option<String>,
    /// What decides whether it trips.
    pub judge: Judge,
    /// A condition over the judge's `output` that replaces the usual verdict.
    pub trip_when: Option<Condition>,
    /// Whether the judge also gets the conversation so far.
    pub propagate_session: bool,
    /// Whether it runs at the same time as the agent's first request.
    pub parallel: bool,
}

/// What decides whether a guardrail trips.
pub enum Judge {
    /// A regular expression. A match trips the guardrail.
    Pattern(Regex),
    /// An action that inspects the text.
    Action(Arc<Action>),
    /// An agent that answers `{tripwire, reason}`.
    Agent(AgentId),
}

/// An action that runs at a fixed point of a run.
pub struct Hook {
    /// Wildcard patterns for the tools that the hook applies to. Empty means every tool.
    pub tools: Vec<NameRef>,
    /// The action to run.
    pub action: Arc<Action>,
}

impl Hook {
    /// Returns whether the hook applies to calls of `tool`.
    pub fn covers(&self, tool: &str) -> bool {
        self.tools.is_empty() || self.tools.iter().any(|pattern| pattern.matches(tool))
    }
}

impl Handoff {
    /// Returns whether it has no parameters, which only a model could fill in.
    pub fn takes_nothing(&self) -> bool {
        self.signature.parameters.takes_nothing()
    }
}

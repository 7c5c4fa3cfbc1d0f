//! What the planner asks of a model, in a form that belongs to no provider.

use std::borrow::Cow;
use std::sync::Arc;

use super::callable::ToolSpec;
use crate::journal::{Id, Message, PromptSize, Usage};
use crate::team::{Agent, Model, Schema, ToolChoice};

/// One request to a model.
pub struct ModelRequest<'a> {
    /// The id of the turn or summary, under which the reply is recorded.
    pub id: Id,
    /// The key under which encoded messages are cached: the frame's id, or a separate id for each
    /// try at a summary.
    pub frame: Id,
    /// The model to ask.
    pub model: &'a Arc<Model>,
    /// The instructions, tools and output format.
    pub prompt: Prompt<'a>,
    /// The conversation as the model sees it.
    pub view: Cow<'a, [Message]>,
    /// The revision of `view`. While this and `frame` stay the same, `view` only grows.
    pub revision: u64,
    /// Whether the user may see the text as it arrives.
    pub streams: bool,
    /// Whether the trace may show text that is sent along with tool calls.
    pub shows_text: bool,
    /// The size of the conversation's previous request, if `view` has only grown since.
    pub last_prompt_size: Option<&'a PromptSize>,
    /// How many messages are to be summarised, or None if this asks for the agent's next turn.
    pub messages_to_summarise: Option<usize>,
    /// What the run may still use. A request whose failed attempts use that up is not tried again.
    pub budget: Budget,
}

/// The tokens and the dollars that are left under a run's limits. None means no limit.
#[derive(Clone, Copy)]
pub struct Budget {
    pub(super) tokens: Option<u64>,
    pub(super) dollars: Option<f64>,
}

impl Budget {
    /// Returns whether `usage` leaves nothing.
    pub fn is_spent_by(&self, usage: &Usage) -> bool {
        let cost = usage.cost_usd.unwrap_or(0.0);
        self.tokens.is_some_and(|left| usage.total_tokens() >= left)
            || self.dollars.is_some_and(|left| cost >= left)
    }
}

/// Everything in a model request that comes from the agent, and not from the conversation.
pub struct Prompt<'a> {
    /// The agent that the request is made for.
    pub agent: &'a Agent,
    /// The system prompt, with its templates filled in.
    pub instructions: Cow<'a, str>,
    /// The tools and handoffs that are offered.
    pub tool_specs: Vec<ToolSpec<'a>>,
    /// The tools and handoffs that are not offered: their `when` does not hold, the model is stuck
    /// on them, or they are hosted and a permission rule names them.
    pub hidden_tools: Vec<String>,
    /// The agent's `tool_choice`, until the agent has made a call.
    pub tool_choice: Option<&'a ToolChoice>,
    /// Whether only a call will do as a reply, so that an API which can demand one should.
    pub needs_call: bool,
    /// The schema that the answer must fit.
    pub output: Option<&'a Schema>,
    /// Whether the agent has answered in the wrong format, and only has to put that right.
    pub reformatting: bool,
}

impl<'a> Prompt<'a> {
    /// Returns a prompt for the agent's model with other instructions, and nothing to call.
    pub fn plain(agent: &'a Agent, instructions: &'a str) -> Self {
        Self {
            agent,
            instructions: instructions.into(),
            tool_specs: Vec::new(),
            hidden_tools: Vec::new(),
            tool_choice: None,
            needs_call: false,
            output: None,
            reformatting: false,
        }
    }
}

//! The planner's output: the effects that it asks the engine to perform.

use std::borrow::Cow;
use std::sync::Arc;

use super::job::Job;
use super::prompt::Prompt;
use crate::error::Error;
use crate::journal::{Event, Id, Message, PromptSize, Usage};
use crate::team::{AgentId, Model, ServerId};

/// The result of one pass of the planner.
pub struct Plan<'a> {
    /// The effects that are due, in the order in which the pass found them.
    pub effects: Vec<Effect<'a>>,
    /// The run's result, once it is over. With no end and nothing in flight, the run waits for a
    /// person.
    pub end: Option<Result<(), Error>>,
}

/// Something that the engine must do before the run can go on.
///
/// `ModelRequest`, `Prefetch`, `Classify` and `ListTools` appear in every plan for as long as they are due.
pub enum Effect<'a> {
    /// Append an event to the journal.
    Record(Event),
    /// Send a request to a model.
    ModelRequest(ModelRequest<'a>),
    /// Send a request whose message still waits for a guardrail. Nothing of the reply may be shown
    /// or recorded until a plan has the same request as a `ModelRequest`.
    Prefetch(ModelRequest<'a>),
    /// Compare a message with a router's examples.
    Classify {
        /// The id under which the match is recorded.
        id: Id,
        /// The agent that has the router.
        router: AgentId,
        /// The message's text.
        message: String,
    },
    /// Fetch the tool list of a server or worker.
    ListTools(ServerId),
    /// Make one attempt at a job.
    Perform(Job),
}

impl Effect<'_> {
    /// Returns the event of a `Record`, or None for any other effect.
    pub fn into_event(self) -> Option<Event> {
        match self {
            Self::Record(event) => Some(event),
            _ => None,
        }
    }
}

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

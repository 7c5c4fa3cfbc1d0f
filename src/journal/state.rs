//! The state of a run, including what it inherits from the earlier runs of its session.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use super::{
    AgentMessage, Citation, Decision, Entry, FinishReason, Id, Match, Message, ModelError, Outcome,
    PendingCall, PromptSize, SessionState, Start, Status, Step, Takeover, ToolList, ToolStatus,
    Usage, UserMessage, WriteResult,
};
use crate::error::Error;
use crate::team::Limits;

/// The fold of a journal. Folding the journals of a session's runs in order continues the
/// conversation.
#[derive(Clone, Default)]
pub struct State {
    /// The `Started` event of the latest run.
    pub start: Arc<Start>,
    /// The number of entries in this run's journal.
    pub length: u64,
    /// The run's active time at its latest entry, in milliseconds. Pauses do not count.
    pub active_ms: u64,
    /// The number of steps and the active time when the run was last resumed.
    pub resumed_at: (usize, u64),
    /// The limits given when the run was started or resumed, which override the team's.
    pub limits: Limits,
    /// The run's trace, as users see it.
    pub steps: Vec<Step>,
    /// The total usage of this run's model requests.
    pub usage: Usage,
    /// The same usage, by agent name.
    pub usage_by_agent: IndexMap<String, Usage>,
    /// The total cost, in dollars, of the replies whose cost is known.
    pub(crate) known_cost: f64,
    /// The sources that this run's replies cited, without duplicates.
    pub citations: Vec<Citation>,
    /// The paths of the images that were generated and saved.
    pub files: Vec<std::path::PathBuf>,
    /// The calls that wait for a person, oldest first.
    pub pending: IndexMap<Id, PendingCall>,
    /// Whether the run has stopped, and how.
    pub phase: Phase,
    /// The present values of the team's `state` fields.
    pub session_state: Arc<SessionState>,
    /// The fields that the session has written, as opposed to those that have their defaults.
    pub(crate) written_fields: HashSet<String>,
    /// How each write to those fields ended, by the id of its call, handoff or step.
    pub(crate) writes: HashMap<Id, Write>,
    /// The fixed steps that were skipped, each with the session's state at that point.
    pub(crate) skipped_steps: HashMap<Id, Arc<SessionState>>,
    /// The script replies that the session has used.
    pub scripted: HashSet<String>,
    /// Whether a secret was redacted from any text of the session, or too little is known of its
    /// past to tell.
    pub may_hold_redactions: bool,
    /// For each pending call, the fingerprint of its programs when it began to wait.
    pub pending_programs: HashMap<Id, String>,
    /// Set while staff have the session.
    pub takeover: Option<Takeover>,
    /// The agent that staff have released the session to, since this run began.
    pub released_to: Option<String>,
    /// The messages that the user wrote during a pause, and that no run has delivered yet.
    pub held_messages: Vec<String>,
    /// The idempotency keys of the session's held messages and staff actions.
    pub(crate) used_keys: Vec<String>,
    /// What staff have written to the user since this run began.
    pub staff_replies: Vec<String>,
    /// Whether this run began during a takeover.
    pub(crate) began_in_takeover: bool,
    /// Whether this run has ended by leaving the conversation to staff.
    pub(crate) has_escalated: bool,
    /// What the user wrote during a takeover, until a later message passes an agent's guardrails.
    pub(crate) takeover_messages: Vec<Arc<UserMessage>>,
    /// The Unix time in milliseconds at which the active time would be 0, had there been no pause.
    pub(crate) clock_origin: u64,
    /// The approvals that came with changes, by their ids.
    pub(crate) edits: HashMap<Id, Edit>,
    /// The conversations of this run, both open and closed.
    pub(crate) frames: HashMap<Id, Frame>,
    /// The latest tool list of each server, by the server's name.
    pub(crate) tool_lists: HashMap<String, Arc<ToolList>>,
    /// The guardrails' verdicts: the reason if one tripped, and None if it passed.
    pub(crate) verdicts: HashMap<Id, Option<String>>,
    /// What the routers found, each with the milliseconds that it took.
    pub(crate) matches: HashMap<Id, (Match, u64)>,
    /// Every attempt at a job that this run began.
    pub(crate) attempts: HashMap<Id, Attempt>,
    /// The decisions that people made on this run's pending calls.
    pub(crate) decisions: HashMap<Id, Decision>,
    /// Every call of the session that got its final arguments.
    pub(crate) calls: Vec<CallRecord>,
    /// The position in `calls` of each of this run's calls.
    pub(crate) call_index: HashMap<Id, usize>,
    /// The positions in `calls` of the calls whose outcome is unknown.
    pub(crate) unknown_outcome_calls: Vec<usize>,
}

/// One conversation: with the user, or with an agent that runs inside another's call.
#[derive(Clone, Default)]
pub struct Frame {
    /// How many frames contain this one. The root's depth is 0.
    pub depth: u64,
    /// The agents that have been in charge, in order. It is never empty.
    pub path: Vec<String>,
    /// The conversation as the model sees it.
    pub view: Vec<Message>,
    /// A counter that goes up whenever `view` changes other than by growing.
    pub revision: u64,
    /// The frame's answer or error, once it has closed.
    pub result: Option<Result<Value, Error>>,
    /// The session's state when the frame last took a message, got a reply, changed its agent or
    /// closed.
    pub(crate) session_state: Arc<SessionState>,
    /// The message that waits for its guardrails.
    pub(crate) message: Option<Arc<UserMessage>>,
    /// What staff and the user have said during the open turn. It joins `view` after that turn's results.
    pub(crate) after_turn: Vec<Message>,
    /// How many replies the frame has had in this run.
    pub(crate) turns: u64,
    /// The latest reply, until it has been dealt with.
    pub(crate) turn: Option<Turn>,
    /// Whether the router of the agent in charge has made its decision.
    pub(crate) has_routed: bool,
    /// The agents that have made a tool call, so that their `tool_choice` no longer applies.
    pub(crate) have_called: HashSet<String>,
    /// The call ids that the conversation has used, which later calls must not repeat.
    pub(crate) call_ids: HashSet<String>,
    /// How many of the current agent's answers were sent back for their format.
    pub(crate) format_corrections: u64,
    /// How many replies in a row were empty, or a call written as text.
    pub(crate) unusable_replies: u64,
    /// Whether the provider has refused a request of this run, and has accepted none since.
    pub(crate) is_refused: bool,
    /// Whether an earlier run ended on a refusal, so that the refused input may still be in `view`.
    pub(crate) holds_refused_input: bool,
    /// The whole conversation, while `view` is a smaller one that the provider has not accepted
    /// yet.
    pub(crate) whole_view: Option<Vec<Message>>,
    /// How many smaller conversations have been tried.
    pub(crate) smaller_views_tried: usize,
    /// The size of the latest request, for as long as `view` has only grown since.
    pub(crate) last_prompt_size: Option<PromptSize>,
    /// The context window of the latest reply's model in tokens, if it is known.
    pub(crate) context_window: Option<u64>,
    /// The conversation's size by the model's latest count, plus an estimate for the results since.
    pub(crate) context_tokens: u64,
    /// How often the conversation has been refused as too long since the last reply.
    pub(crate) overflows: u32,
    /// The models that failed in this frame, with their errors. They are not tried again.
    pub(crate) model_errors: Vec<(String, ModelError)>,
}

impl Frame {
    /// Returns the text of the latest message from the user, or from the calling agent.
    pub fn latest_message(&self) -> &str {
        self.view
            .iter()
            .rev()
            .find_map(Message::as_user)
            .map_or("", |message| &message.text)
    }

    /// Returns the name of the agent in charge.
    pub fn agent(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }
}

/// A model's reply, while the planner deals with its calls or its answer.
#[derive(Clone)]
pub(crate) struct Turn {
    /// The id of the request that it answers.
    pub id: Id,
    /// The reply. Its calls receive their results as they return.
    pub message: Arc<AgentMessage>,
    /// Why the model stopped.
    pub finish_reason: FinishReason,
    /// The tools that were not offered in the request.
    pub hidden_tools: Vec<String>,
}

/// A person's attempts to change the arguments of one pending call.
#[derive(Clone)]
pub(crate) struct Edit {
    /// The call as it waited, which waits again if the changes are refused.
    pub pending: PendingCall,
    /// How many attempts have been refused.
    pub refused: usize,
    /// Whether one has passed, so that the call has its new arguments.
    pub is_applied: bool,
}

/// One write to the session's state.
#[derive(Clone)]
pub(crate) struct Write {
    /// How it ended.
    pub result: WriteResult,
    /// The position of its step in [`State::steps`]. A write that changed nothing has none.
    pub step: Option<usize>,
}

/// One attempt at a job, such as a tool call or a hook.
#[derive(Clone)]
pub(crate) struct Attempt {
    /// The `NAME=value` in the environment of its processes. It is None if the job only reads
    /// files.
    pub process_tag: Option<String>,
    /// How it ended, or None while it runs.
    pub outcome: Option<Outcome>,
}

/// A tool call that got its final arguments. It is remembered for the rest of the session.
#[derive(Clone)]
pub(crate) struct CallRecord {
    /// The tool's name.
    pub tool: String,
    /// The final arguments.
    pub args: Arc<Value>,
    /// Why the call needs approval, if it does.
    pub approval_reason: Option<String>,
    /// Whether an attempt began, so that the call may have taken effect.
    pub began: bool,
    /// Whether it succeeded, and what it wrote to the state was refused.
    pub write_was_refused: bool,
    /// How the call ended, or None while it is open.
    pub status: Option<ToolStatus>,
    /// The position of its step in [`State::steps`], once it has one.
    pub step: Option<usize>,
}

impl State {
    /// Folds `entries`, in order, into a new state.
    pub fn of(entries: impl IntoIterator<Item = Entry>) -> Self {
        let mut state = Self::default();
        for entry in entries {
            state.fold(entry);
        }
        state
    }

    /// Returns the conversation with the user, or None if no run has started.
    pub fn root(&self) -> Option<&Frame> {
        self.frames.get(Id::root().as_str())
    }

    /// Returns about when the latest event happened, in Unix milliseconds.
    pub fn time(&self) -> u64 {
        self.clock_origin + self.active_ms
    }

    /// Returns the innermost frame that contains `id`, with that frame's id.
    pub fn frame_of(&self, id: &Id) -> Option<(&Id, &Frame)> {
        id.outwards().find_map(|id| self.frames.get_key_value(id))
    }

    /// Returns the tools that the named server last listed in this run.
    pub fn tool_list(&self, server: &str) -> Option<&Arc<ToolList>> {
        self.tool_lists.get(server)
    }

    /// Returns the position in the run of the pending call whose [`PendingCall::id`] is `name`.
    pub fn find_pending(&self, name: &str) -> Option<&Id> {
        self.pending
            .iter()
            .find(|(_, pending)| pending.id == name)
            .map(|(id, _)| id)
    }

    /// Returns the [`PendingCall::id`] for the call at `id`. It begins with the run's id.
    pub(crate) fn pending_name(&self, id: &Id) -> String {
        format!(
            "{}-{}",
            self.start.run,
            crate::text::digest([id.as_str()], 6)
        )
    }

    /// Returns the first question that waits for the user's answer.
    pub fn question(&self) -> Option<&PendingCall> {
        self.pending.values().find(|pending| pending.is_question)
    }

    /// Returns the decision on the call whose [`PendingCall::id`] was `name`.
    pub fn decision_on(&self, name: &str) -> Option<&Decision> {
        self.decisions.get(self.find_decided(name)?)
    }

    /// Returns the step of the call that was decided under the [`PendingCall::id`] `name`.
    pub fn step_of_decided(&self, name: &str) -> Option<&Step> {
        let mut enclosing = self.find_decided(name)?.outwards();
        let record = enclosing.find_map(|id| self.call_index.get(id))?;
        self.steps.get(self.calls[*record].step?)
    }

    fn find_decided(&self, name: &str) -> Option<&Id> {
        self.decisions
            .keys()
            .find(|id| self.pending_name(id) == name)
    }

    /// Returns whether the run's message has passed its guardrails.
    pub fn is_admitted(&self) -> bool {
        self.root().is_some_and(|root| root.message.is_none())
    }

    /// Returns whether this run was to deliver held messages, and was cancelled before it did.
    pub(crate) fn is_cancelled_delivery(&self) -> bool {
        self.start.delivers_held && !self.is_admitted() && self.status() == Status::Cancelled
    }

    /// Returns the outcome of each attempt that has one.
    pub fn outcomes(&self) -> Vec<(Id, Outcome)> {
        self.attempts
            .iter()
            .filter_map(|(id, attempt)| Some((id.clone(), attempt.outcome.clone()?)))
            .collect()
    }

    /// Returns whether an attempt has begun and has no outcome yet.
    pub fn is_running(&self, attempt: &Id) -> bool {
        self.attempts
            .get(attempt)
            .is_some_and(|attempt| attempt.outcome.is_none())
    }

    /// Returns the fields of the session's state that it has written, with their values.
    pub fn written_state(&self) -> impl Iterator<Item = (String, Value)> {
        let values = self.session_state.values.clone().into_iter();
        values.filter(|(field, _)| self.written_fields.contains(field))
    }

    /// Makes the session's next run take no account of what a provider has refused so far.
    pub fn forget_refusals(&mut self) {
        if let Some(root) = self.frames.get_mut(&Id::root()) {
            root.is_refused = false;
            root.holds_refused_input = false;
        }
    }

    /// Returns the record of this run's call at `id`.
    pub(crate) fn call(&self, id: &Id) -> Option<&CallRecord> {
        self.call_index.get(id).map(|&index| &self.calls[index])
    }
}

/// Whether a run has stopped since it was started or resumed.
#[derive(Clone, Default, PartialEq)]
pub enum Phase {
    /// It has not stopped.
    #[default]
    Running,
    /// It has its answer, or waits for a person.
    Stopped,
    /// It stopped because of this error.
    Failed(Error),
}

impl Phase {
    /// Returns the error that the run stopped with, if any.
    pub fn error(&self) -> Option<&Error> {
        match self {
            Self::Failed(error) => Some(error),
            Self::Running | Self::Stopped => None,
        }
    }
}

//! What is known about a run, and about the session before it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use super::{
    AgentMessage, Citation, Decision, Entry, FinishReason, Id, Message, ModelError, Outcome,
    PendingCall, PromptSize, Start, Step, ToolList, ToolStatus, Usage, UserMessage,
};
use crate::error::Error;
use crate::team::Limits;

/// The fold of a journal. Folding the journals of a session's runs in turn carries the conversation on.
#[derive(Clone, Default)]
pub struct State {
    pub start: Arc<Start>,
    /// Entries in this run's journal.
    pub length: u64,
    /// Milliseconds of work so far.
    pub active_ms: u64,
    /// The number of steps and the working time when this process took the run up.
    pub taken_up_at: (usize, u64),
    pub limits: Limits,
    pub steps: Vec<Step>,
    pub usage: Usage,
    pub usage_by_agent: IndexMap<String, Usage>,
    /// The cost of the replies whose cost is known.
    pub(crate) known_cost: f64,
    pub citations: Vec<Citation>,
    /// Images that were generated and saved.
    pub files: Vec<std::path::PathBuf>,
    pub pending: IndexMap<Id, PendingCall>,
    /// How the run last stopped, unless it has been resumed since.
    pub stopped: Option<Option<Error>>,
    /// The script replies that the session has used.
    pub scripted: HashSet<String>,
    /// Whether a secret was taken out of any text of the session, or its past is too little known to tell.
    pub may_hold_redactions: bool,
    /// For each waiting call, the fingerprint of its programs when it began to wait.
    pub pending_programs: HashMap<Id, String>,
    pub(crate) frames: HashMap<Id, Frame>,
    pub(crate) tool_lists: HashMap<String, Arc<ToolList>>,
    pub(crate) verdicts: HashMap<Id, Option<String>>,
    pub(crate) attempts: HashMap<Id, Attempt>,
    pub(crate) decisions: HashMap<Id, Decision>,
    /// Every call of the session that got its final arguments.
    pub(crate) calls: Vec<CallRecord>,
    /// Where this run's calls are in `calls`.
    pub(crate) call_index: HashMap<Id, usize>,
    /// Those of `calls` with an unknown outcome.
    pub(crate) uncertain: Vec<usize>,
}

/// One conversation: with the user, or with an agent that runs inside another's call.
#[derive(Clone, Default)]
pub struct Frame {
    pub depth: u64,
    /// The agents that have been in charge. Never empty.
    pub path: Vec<String>,
    /// The conversation as the model sees it.
    pub view: Vec<Message>,
    /// Goes up whenever `view` changes other than by growing.
    pub revision: u64,
    pub result: Option<Result<Value, Error>>,
    /// The message that waits for its guardrails.
    pub(crate) message: Option<Arc<UserMessage>>,
    pub(crate) turns: u64,
    /// The latest reply, until it has been dealt with.
    pub(crate) turn: Option<Turn>,
    /// The agents whose `tool_choice` is spent.
    pub(crate) have_called: HashSet<String>,
    pub(crate) call_ids: HashSet<String>,
    pub(crate) format_corrections: u64,
    /// How many replies in a row were empty, or a call written as text.
    pub(crate) unusable_replies: u64,
    /// The provider has refused a request of this run, and has accepted none since.
    pub(crate) is_refused: bool,
    /// An earlier run ended so, and what was refused may still be in `view`.
    pub(crate) holds_refused_input: bool,
    /// The whole conversation, while `view` is a smaller one that the provider has not accepted yet.
    pub(crate) whole_view: Option<Vec<Message>>,
    /// How many smaller conversations have been tried.
    pub(crate) smaller_views_tried: usize,
    /// The latest request, for as long as `view` has only grown since.
    pub(crate) last_prompt: Option<PromptSize>,
    /// The tokens that the latest reply's model can hold, if that is known.
    pub(crate) context_window: Option<u64>,
    /// The conversation's size by the model's latest count, with a guess for the results since.
    pub(crate) context_tokens: u64,
    /// How often it has been refused as too long since the last reply.
    pub(crate) overflows: u32,
    /// The models that failed here, which are not asked again.
    pub(crate) faults: Vec<(String, ModelError)>,
}

impl Frame {
    /// What the user, or the caller, said last.
    pub fn latest_message(&self) -> &str {
        self.view
            .iter()
            .rev()
            .find_map(Message::as_user)
            .map_or("", |message| &message.text)
    }

    pub fn agent(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }
}

#[derive(Clone)]
pub(crate) struct Turn {
    pub id: Id,
    pub message: Arc<AgentMessage>,
    pub ending: FinishReason,
    pub hidden: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Attempt {
    pub process_tag: String,
    pub outcome: Option<Outcome>,
}

#[derive(Clone)]
pub(crate) struct CallRecord {
    pub tool: String,
    pub args: Arc<Value>,
    pub gate: Option<String>,
    pub began: bool,
    pub status: Option<ToolStatus>,
    pub step: Option<usize>,
}

impl State {
    pub fn of(entries: impl IntoIterator<Item = Entry>) -> Self {
        let mut state = Self::default();
        for entry in entries {
            state.apply(entry);
        }
        state
    }

    /// The conversation with the user, once a run has started.
    pub fn root(&self) -> Option<&Frame> {
        self.frames.get(Id::root().as_str())
    }

    /// The innermost frame that `id` lies in.
    pub fn frame_of(&self, id: &Id) -> Option<(&Id, &Frame)> {
        id.outwards().find_map(|id| self.frames.get_key_value(id))
    }

    pub fn tool_list(&self, server: &str) -> Option<&Arc<ToolList>> {
        self.tool_lists.get(server)
    }

    /// The pending call that a person knows by `name`.
    pub fn find_pending(&self, name: &str) -> Option<&Id> {
        self.pending
            .iter()
            .find(|(_, pending)| pending.id == name)
            .map(|(id, _)| id)
    }

    /// What a person calls the question at `id`. It begins with the run's id.
    pub(crate) fn pending_name(&self, id: &Id) -> String {
        format!(
            "{}-{}",
            self.start.run,
            crate::text::digest([id.as_str()], 6)
        )
    }

    /// The first question that waits for the user's answer.
    pub fn question(&self) -> Option<&PendingCall> {
        self.pending.values().find(|pending| pending.is_question)
    }

    pub fn decision_on(&self, name: &str) -> Option<&Decision> {
        self.decisions
            .iter()
            .find(|(id, _)| self.pending_name(id) == name)
            .map(|(_, decision)| decision)
    }

    /// Whether the run's message has passed its guardrails.
    pub fn is_admitted(&self) -> bool {
        self.root().is_some_and(|root| root.message.is_none())
    }

    /// How each attempt at outside work has ended, where that is known.
    pub fn outcomes(&self) -> Vec<(Id, Outcome)> {
        self.attempts
            .iter()
            .filter_map(|(id, attempt)| Some((id.clone(), attempt.outcome.clone()?)))
            .collect()
    }

    pub fn is_running(&self, attempt: &Id) -> bool {
        self.attempts
            .get(attempt)
            .is_some_and(|attempt| attempt.outcome.is_none())
    }

    pub(crate) fn call(&self, id: &Id) -> Option<&CallRecord> {
        self.call_index.get(id).map(|&index| &self.calls[index])
    }
}

//! A conversation as its people saw it, read from its journals.
//!
//! The model's view is no use for that, as filters and summaries rewrite it. A transcript only
//! grows, so a client that has its first items needs just the rest.

use std::collections::HashSet;

use serde::Serialize;

use super::customer::{ESCALATED, guardrail_message};
use super::steps::{Tone, step_text};
use crate::journal::{
    Decision, Detail, Entry, Event, Id, Segment, StaffActionKind, State, Status, Step, timestamp,
};
use crate::team::{Team, as_text};
use crate::text;

const PAUSED: &str = "A member of staff is checking this. The answer will appear here.";
/// What stands for a message that did not pass its guardrails.
const NOT_DELIVERED: &str = "[This message was not delivered.]";

/// The length to which the description of a step is cut.
const STEP_WIDTH: usize = 900;

/// Who reads a transcript.
#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    /// Sees only what was said to and by them.
    Customer,
    /// Also sees the steps, and why a run failed.
    Staff,
}

/// One item of a transcript.
#[derive(Serialize)]
pub struct Item {
    /// Its position in this reader's transcript, from 1.
    pub id: usize,
    role: Role,
    /// The agent or the member of staff.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    citations: Vec<Source>,
    /// For a step, what kind it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    tone: Option<Tone>,
    time: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    Customer,
    Agent,
    Staff,
    /// One of the team's `messages`, or a guardrail's.
    Notice,
    /// Something that happened, which only staff see.
    Step,
}

/// A citation without its path, which is the owner's business.
#[derive(Serialize)]
struct Source {
    title: String,
    url: Option<String>,
}

/// A transcript, and the state after its last entry.
pub struct Transcript {
    pub items: Vec<Item>,
    pub state: State,
}

impl Transcript {
    /// Reads the journals of a session's runs, or of one run.
    pub fn of(entries: Vec<Entry>, team: &Team, reader: Reader) -> Self {
        let mut builder = Builder {
            team,
            reader,
            items: Vec::new(),
            state: State::default(),
            told: HashSet::new(),
        };
        for entry in entries {
            builder.add(entry);
        }

        Self {
            items: builder.items,
            state: builder.state,
        }
    }

    /// Returns the session's status: that of its latest run, unless staff have it or have had it
    /// since. Returns None if it has no run.
    pub fn status(&self) -> Option<Status> {
        self.state.root()?;
        Some(match self.state.status() {
            _ if self.state.takeover.is_some() => Status::Escalated,
            Status::Escalated => Status::Completed,
            _ if self.state.began_in_takeover => Status::Completed,
            status => status,
        })
    }
}

struct Builder<'a> {
    team: &'a Team,
    reader: Reader,
    items: Vec<Item>,
    state: State,
    /// What the customer has been told in this run. A run may stop more than once.
    told: HashSet<Told>,
}

#[derive(PartialEq, Eq, Hash)]
enum Told {
    Question(Id),
    Notice(String),
    Answer,
    NotDelivered,
}

impl Builder<'_> {
    fn add(&mut self, entry: Entry) {
        let Entry(_, event) = entry.clone();
        let steps: Vec<_> = self.state.apply(entry).cloned().collect();
        for step in steps.iter().filter(|step| !step.is_running()) {
            self.add_step(step);
        }

        match event {
            Event::Started(_) => self.told.clear(),
            Event::InputAccepted { frame }
                if frame.is_root() && !self.state.start.delivers_held =>
            {
                self.push(Role::Customer, None, self.state.start.message.text.clone());
            }
            Event::MessageHeld { text, .. } => {
                self.push(Role::Customer, None, text);
            }
            Event::Returned { id, .. } => self.add_answer_to_question(&id),
            Event::Opened {
                frame,
                agent,
                message,
                ..
            } if !frame.is_in_guardrail() => {
                self.push_step(&agent, format!("is asked: {message}"), Tone::Model);
            }
            Event::StaffActed(action) => self.add_staff_action(&action.by, action.kind),
            Event::Stopped { .. } => self.add_ending(),
            _ => {}
        }
    }

    fn add_step(&mut self, step: &Step) {
        match &step.detail {
            Detail::Model {
                said: Some(said), ..
            } if step.depth == 0 => {
                self.push(Role::Agent, Some(&step.agent), said.clone());
            }
            Detail::Model {
                said: Some(said), ..
            } => {
                self.push_step(&step.agent, format!("says: {said}"), Tone::Model);
            }
            Detail::Model { .. }
            | Detail::NotRouted { .. }
            | Detail::Guardrail { tripped: false, .. } => {}
            _ => {
                let words = step_text(step, STEP_WIDTH);
                self.push_step(
                    &step.agent,
                    format!("{} {}", words.action, words.detail),
                    words.tone,
                );
            }
        }
    }

    /// Adds the customer's answer to the question of the call `id`. It has passed its guardrails
    /// once the call returns.
    fn add_answer_to_question(&mut self, id: &Id) {
        let Some(decision) = self.state.decisions.get(&Segment::question().under(id)) else {
            return;
        };
        if let Some(answer) = decision.answer()
            && decision.by == Decision::BY_USER
        {
            self.push(Role::Customer, None, answer.into());
        }
    }

    fn add_staff_action(&mut self, by: &str, kind: StaffActionKind) {
        match kind {
            StaffActionKind::Take => self.push_step(by, "took the conversation".into(), Tone::Warn),
            StaffActionKind::Reply(text) => self.push(Role::Staff, Some(by), text),
            StaffActionKind::Release(_) => {
                let to = self.state.released_to.as_deref().unwrap_or("the agents");
                self.push_step(by, format!("released the conversation to {to}"), Tone::Good);
            }
        }
    }

    /// Adds what the customer is told when a run stops.
    fn add_ending(&mut self) {
        let messages = &self.team.messages;
        let is_lost = !self.state.is_admitted() && !self.state.is_cancelled_delivery();
        if is_lost && self.told.insert(Told::NotDelivered) {
            self.push(Role::Customer, None, NOT_DELIVERED.into());
        }
        if let Some(error) = self.state.phase.error() {
            let agent = self.state.root().map_or("", |root| root.agent()).to_owned();
            self.push_step(&agent, format!("stopped: {error}"), Tone::Bad);
        }

        let has_staff = self
            .state
            .takeover
            .as_ref()
            .is_some_and(|it| it.by.is_some());
        match self.state.status() {
            Status::Completed => self.add_answer(),
            Status::Paused => self.add_pause(),
            Status::Escalated if self.state.began_in_takeover || has_staff => {}
            Status::Escalated => {
                self.add_notice(messages.escalated.as_deref().unwrap_or(ESCALATED))
            }
            Status::Blocked => self.add_notice(guardrail_message(&self.state.steps, self.team)),
            Status::Failed | Status::Invalid | Status::Limit => {
                self.add_notice(messages.failed_in_chat());
            }
            Status::Cancelled | Status::Running => {}
        }
    }

    fn add_answer(&mut self) {
        let (Some(root), Some(answer)) = (self.state.root(), self.state.answer()) else {
            return;
        };
        if !self.told.insert(Told::Answer) {
            return;
        }

        let agent = root.agent().to_owned();
        self.push(Role::Agent, Some(&agent), as_text(answer.clone()));

        let sources = self.state.citations.iter().map(|citation| Source {
            title: citation.title.clone(),
            url: citation.url.clone(),
        });
        if let Some(item) = self.items.last_mut() {
            item.citations = sources.collect();
        }
    }

    /// Asks the run's first question, or says that it waits for an approval.
    fn add_pause(&mut self) {
        let mut pending = self.state.pending.iter();
        let Some((id, question)) = pending.find(|(_, call)| call.is_question) else {
            return self.add_notice(self.team.messages.paused.as_deref().unwrap_or(PAUSED));
        };

        if self.told.insert(Told::Question(id.clone())) {
            let question = question.clone();
            self.push(Role::Agent, Some(&question.agent), question.reason);
        }
    }

    fn add_notice(&mut self, text: &str) {
        if self.told.insert(Told::Notice(text.into())) {
            self.push(Role::Notice, None, text.into());
        }
    }

    fn push_step(&mut self, name: &str, text: String, tone: Tone) {
        if self.reader != Reader::Staff {
            return;
        }

        self.push(Role::Step, Some(name), text::excerpt(&text, STEP_WIDTH));
        if let Some(item) = self.items.last_mut() {
            item.tone = Some(tone);
        }
    }

    fn push(&mut self, role: Role, name: Option<&str>, text: String) {
        self.items.push(Item {
            id: self.items.len() + 1,
            role,
            name: name.map(String::from),
            text,
            citations: Vec::new(),
            tone: None,
            time: timestamp(self.state.time()),
        });
    }
}

//! How each event changes the state. This needs no team, so a stored run can always be read.

use std::mem::take;
use std::sync::Arc;

use super::state::{Attempt, CallRecord, Turn};
use super::{
    AgentMessage, Decision, Detail, Entry, Event, Fate, Frame, Id, Message, Outcome, Output, Reply, Start, State, Step,
    Usage, UserMessage,
};
use crate::text;

/// The longest call id that every API takes.
const MAX_CALL_ID: usize = 40;

impl State {
    /// Folds one entry in. Gives the step that it began or finished, if any.
    pub fn apply(&mut self, Entry(worked, event): Entry) -> Option<&Step> {
        let touched = self.fold(worked, event);
        self.length += 1;
        touched.map(|index| &self.steps[index])
    }

    fn fold(&mut self, worked: u64, event: Event) -> Option<usize> {
        self.worked = worked;
        match event {
            Event::Started(start) => self.begin_run(start),
            Event::Resumed { limits } => {
                self.limits = limits.over(self.limits);
                self.stopped = None;
                self.frames.values_mut().for_each(|frame| frame.faults.clear());
                for attempt in self.attempts.values_mut() {
                    attempt.outcome.get_or_insert(Outcome::Interrupted);
                }
            }
            Event::Listed { server, listing } => drop(self.listings.insert(server, listing)),
            Event::Opened { frame, agent, message, inherits } => {
                let (_, parent) = self.frame_of(&frame)?;
                let mut child = if inherits { parent.carried_on() } else { Frame::default() };
                child.depth = parent.depth + 1;
                child.path = vec![agent];
                child.message = Some(UserMessage::from(message).into());
                self.frames.insert(frame, child);
            }
            Event::Judged { id, name, reason } => {
                self.verdicts.insert(id.clone(), reason.clone());
                return self.add_step(id, 0, Detail::Guardrail { name, tripped: reason.is_some(), reason });
            }
            Event::Admitted { frame } => {
                let frame = self.frames.get_mut(&frame)?;
                frame.view.extend(frame.message.take().map(Message::User));
            }
            Event::Replied { id, reply, ms, hidden } => return self.replied(id, reply, ms, hidden),
            Event::Faulted { id, model, fault, ms } => {
                self.usage.add(&Usage { requests: fault.requests, ..Usage::default() });
                let detail = Detail::Fault { model: model.clone(), error: fault.failure.message.clone() };
                self.frame_mut(&id)?.faults.push((model, fault));
                return self.add_step(id, ms, detail);
            }
            Event::Corrected { frame: id, message, bad_format } => {
                let frame = self.frames.get_mut(&id)?;
                frame.accept_answer();
                frame.format_corrections += u64::from(bad_format);
                let correction = UserMessage { text: message.clone(), from_runner: true, ..UserMessage::default() };
                frame.view.push(Message::User(correction.into()));
                return self.add_step(id, 0, Detail::Correction { message });
            }
            Event::Called { id, tool, args, gate } => {
                let waits = gate.is_some();
                self.call_index.insert(id.clone(), self.calls.len());
                self.calls.push(CallRecord { tool, args, gate, began: false, fate: None, step: None });
                return if waits { None } else { self.begin_step(&id) };
            }
            Event::Asked { id, pending } => drop(self.pending.insert(id, pending)),
            Event::Decided { id, decision } => return self.decided(id, decision),
            Event::Began { id, mark } => {
                let call = self.call_around(&id);
                self.attempts.insert(id, Attempt { mark, outcome: None });
                return self.call_began(call?);
            }
            Event::Finished { id, outcome } => self.attempts.get_mut(&id)?.outcome = Some(outcome),
            Event::Returned { id, index, output } => return self.returned(id, index, output),
            Event::HandedOff { frame: id, to, view } => {
                let step = self.add_step(id.clone(), 0, Detail::Handoff { to: to.clone() });
                let frame = self.frames.get_mut(&id)?;
                frame.turn = None;
                frame.format_corrections = 0;
                frame.path.push(to);
                if let Some(view) = view {
                    frame.view = view;
                    frame.edition += 1;
                }
                return step;
            }
            Event::Closed { frame, result } => {
                let frame = self.frames.get_mut(&frame)?;
                if result.is_ok() {
                    frame.accept_answer();
                }
                frame.result = Some(result);
            }
            Event::Stopped { failure } => {
                // A failed run waits for nobody. If it is resumed, it asks again.
                if failure.is_some() {
                    self.pending.clear();
                }
                self.stopped = Some(failure);
            }
        }
        None
    }

    /// Keeps what belongs to the session, and forgets the run before.
    fn begin_run(&mut self, start: Arc<Start>) {
        self.close_open_calls();
        let mut root = self.frames.remove(&Id::root()).unwrap_or_default();
        let root = Frame {
            path: vec![start.agent.clone()],
            message: Some(start.message.clone()),
            view: take(&mut root.view),
            call_ids: take(&mut root.call_ids),
            ..Frame::default()
        };
        *self = Self {
            limits: start.limits,
            start,
            frames: [(Id::root(), root)].into(),
            scripted: take(&mut self.scripted),
            calls: take(&mut self.calls),
            uncertain: take(&mut self.uncertain),
            ..Self::default()
        };
    }

    /// Gives each call that a crash or a cancellation left open the most truthful result there is.
    fn close_open_calls(&mut self) {
        let unknown =
            || Output::new(Fate::Unknown, "Error: this call was interrupted. It may or may not have taken effect.");
        let not_run =
            || Output::new(Fate::Refused, "Error: this call was not run, because the conversation was interrupted.");
        let open: Vec<_> =
            self.call_index.iter().filter(|&(_, &at)| self.calls[at].fate.is_none()).map(|(_, &at)| at).collect();
        for index in open {
            self.settle_call(index, if self.calls[index].began { Fate::Unknown } else { Fate::Refused });
        }
        let Some(turn) = self.root().and_then(|root| root.turn.clone()) else { return };
        for (index, _) in turn.message.calls.iter().enumerate().filter(|(_, call)| call.result.is_none()) {
            let id = turn.id.nth("c", index);
            let began = self.attempts.keys().any(|attempt| attempt.is_inside(&id));
            self.returned(id, index, if began { unknown() } else { not_run() });
        }
    }

    fn replied(&mut self, id: Id, reply: Reply, ms: u64, hidden: Vec<String>) -> Option<usize> {
        let Reply { mut message, ending, usage, scripted } = reply;
        self.usage.add(&usage);
        let detail = Detail::Model { model: message.model.clone(), usage, scripted: scripted.is_some() };
        self.scripted.extend(scripted);
        let frame = self.frame_mut(&id)?;
        if !message.calls.is_empty() {
            frame.have_called.insert(frame.agent().to_owned());
            frame.make_ids_unique(Arc::make_mut(&mut message));
        }
        frame.turns += 1;
        frame.turn = Some(Turn { id: id.clone(), message, ending, hidden });
        self.add_step(id, ms, detail)
    }

    fn decided(&mut self, id: Id, decision: Decision) -> Option<usize> {
        let pending = self.pending.shift_remove(&id)?;
        let detail = Detail::Approval {
            name: pending.tool,
            args: pending.args,
            approved: decision.approved,
            reason: decision.reason.clone(),
            by: decision.by.clone(),
            time: super::timestamp(decision.time),
        };
        self.decisions.insert(id.clone(), decision);
        self.add_step(id, 0, detail)
    }

    /// The call that `id` is a part of, unless a frame lies between them.
    fn call_around(&self, id: &Id) -> Option<Id> {
        let mut inside_frame = id.outwards().take_while(|outer| !self.frames.contains_key(*outer));
        inside_frame.find_map(|outer| self.call_index.get_key_value(outer)).map(|(call, _)| call.clone())
    }

    fn call_began(&mut self, call: Id) -> Option<usize> {
        let record = &mut self.calls[self.call_index[&call]];
        record.began = true;
        if record.step.is_some() { None } else { self.begin_step(&call) }
    }

    fn begin_step(&mut self, id: &Id) -> Option<usize> {
        let index = self.call_index[id];
        let CallRecord { tool, args, .. } = &self.calls[index];
        let step = self.add_step(
            id.clone(),
            0,
            Detail::Tool { name: tool.clone(), args: args.clone(), result: None, error: None },
        );
        self.calls[index].step = step;
        step
    }

    fn settle_call(&mut self, index: usize, fate: Fate) {
        self.calls[index].fate = Some(fate);
        if fate == Fate::Unknown && !self.uncertain.contains(&index) {
            self.uncertain.push(index);
        }
    }

    fn returned(&mut self, id: Id, index: usize, output: Output) -> Option<usize> {
        let (text, fate) = (output.text.clone(), output.fate);
        let frame = self.frame_mut(&id)?;
        let message = &mut frame.turn.as_mut()?.message;
        Arc::make_mut(message).calls.get_mut(index)?.result = Some(output);
        if message.calls.iter().all(|call| call.result.is_some()) {
            frame.view.push(Message::Agent(message.clone()));
        }
        let message = message.clone();
        let step = match self.call_index.get(&id) {
            Some(&record) => {
                self.settle_call(record, fate);
                self.calls[record].step.or_else(|| self.begin_step(&id))?
            }
            None if fate.is_error() => {
                let call = &message.calls[index];
                let args = call.args().unwrap_or_else(|_| call.arguments.as_str().into());
                let args = Arc::new(args);
                // A handoff has no record, unless its `on_handoff` is in doubt.
                if fate == Fate::Unknown {
                    self.calls.push(CallRecord {
                        tool: call.name.clone(),
                        args: args.clone(),
                        gate: None,
                        began: true,
                        fate: None,
                        step: None,
                    });
                    self.settle_call(self.calls.len() - 1, fate);
                }
                self.add_step(id, 0, Detail::Tool { name: call.name.clone(), args, result: None, error: None })?
            }
            None => return None,
        };
        let Step { detail: Detail::Tool { result, error, .. }, ms, at, .. } = &mut self.steps[step] else {
            return None;
        };
        (*result, *error, *ms) = (Some(text), fate.is_error().then_some(fate), self.worked.saturating_sub(*at));
        Some(step)
    }

    fn frame_mut(&mut self, id: &Id) -> Option<&mut Frame> {
        let frame = id.outwards().find(|outer| self.frames.contains_key(*outer))?;
        self.frames.get_mut(frame)
    }

    fn add_step(&mut self, id: Id, ms: u64, detail: Detail) -> Option<usize> {
        let (_, frame) = self.frame_of(&id)?;
        let (agent, depth) = (frame.agent().to_owned(), frame.depth);
        self.steps.push(Step { detail, agent, depth, at: self.worked.saturating_sub(ms), ms, id });
        Some(self.steps.len() - 1)
    }
}

impl Frame {
    fn carried_on(&self) -> Self {
        Self { view: self.view.clone(), call_ids: self.call_ids.clone(), ..Self::default() }
    }

    /// An answer joins the conversation only here, so one that is blocked never does.
    fn accept_answer(&mut self) {
        let answer = self.turn.take().map(|turn| turn.message).filter(|message| message.calls.is_empty());
        self.view.extend(answer.map(Message::Agent));
    }

    /// Some servers send no call ids, some repeat a call, and some use the same id in every turn.
    fn make_ids_unique(&mut self, message: &mut AgentMessage) {
        let (calls, mut seen) = (&mut message.calls, std::collections::HashSet::new());
        if let written @ 2.. = calls.len() {
            calls.retain(|call| {
                call.id.is_empty() || seen.insert((call.id.clone(), call.name.clone(), call.arguments.clone()))
            });
            // Raw items are matched to calls by position.
            message.raw.take_if(|_| calls.len() < written);
        }
        for call in calls {
            let is_legal = |id: &str| {
                (1..=MAX_CALL_ID).contains(&id.len())
                    && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
            };
            while !is_legal(&call.id) || !self.call_ids.insert(call.id.clone()) {
                call.id = text::digest([&call.id, &self.call_ids.len().to_string()], 9);
            }
        }
    }
}

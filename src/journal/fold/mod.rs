//! How each event changes the state. This needs no team, so a stored run can always be read.

mod calls;
mod replies;

use std::mem::take;
use std::sync::Arc;

use super::state::{Attempt, CallRecord};
use super::{
    AgentMessage, Detail, Entry, Event, FinishReason, Frame, Id, Message, Outcome, Start, State,
    Step, ToolStatus, UserMessage,
};
use crate::error::ErrorKind;
use crate::team::as_text;

impl State {
    /// Folds one entry in. Gives the steps that it began or finished.
    pub fn apply(&mut self, Entry(active_ms, event): Entry) -> &[Step] {
        let known = self.steps.len();
        let touched = self.fold(active_ms, event);
        self.length += 1;
        touched.map_or(&[], |last| &self.steps[last.min(known)..=last])
    }

    fn fold(&mut self, active_ms: u64, event: Event) -> Option<usize> {
        self.active_ms = active_ms;
        match event {
            Event::Started(start) => self.begin_run(start),
            Event::Resumed { limits } => {
                self.limits = limits.over(self.limits);
                if matches!(&self.stopped, Some(Some(failure)) if failure.kind == ErrorKind::ModelBehavior)
                {
                    self.discard_unused_replies();
                }
                (self.stopped, self.taken_up_at) = (None, (self.steps.len(), active_ms));
                for frame in self.frames.values_mut() {
                    frame.restore_whole_view();
                    frame.faults.clear();
                    frame.overflows = 0;
                    frame.smaller_views_tried = 0;
                }
                for attempt in self.attempts.values_mut() {
                    attempt.outcome.get_or_insert(Outcome::Interrupted);
                }
            }
            Event::Listed { server, tool_list } => drop(self.tool_lists.insert(server, tool_list)),
            Event::Opened {
                frame,
                agent,
                message,
                inherits,
            } => {
                let (_, parent) = self.frame_of(&frame)?;
                let mut child = if inherits {
                    parent.carried_on()
                } else {
                    Frame::default()
                };
                child.depth = parent.depth + 1;
                child.path = vec![agent];
                child.message = Some(UserMessage::from(message).into());
                self.frames.insert(frame, child);
            }
            Event::Judged { id, name, reason } => {
                self.verdicts.insert(id.clone(), reason.clone());
                return self.add_step(
                    id,
                    0,
                    Detail::Guardrail {
                        name,
                        tripped: reason.is_some(),
                        reason,
                    },
                );
            }
            Event::Admitted { frame } => {
                let frame = self.frames.get_mut(&frame)?;
                frame.view.extend(frame.message.take().map(Message::User));
            }
            Event::Replied {
                id,
                reply,
                ms,
                hidden,
                shows_words,
            } => {
                return self.replied(id, reply, ms, hidden, shows_words);
            }
            Event::Summarised {
                id,
                reply,
                ms,
                messages,
            } => return self.summarised(id, &reply, ms, messages),
            Event::Faulted {
                id,
                model,
                fault,
                ms,
            } => return self.faulted(id, model, fault, ms),
            Event::Corrected {
                frame: id,
                message,
                bad_format,
            } => {
                let frame = self.frames.get_mut(&id)?;
                frame.accept_answer();
                frame.format_corrections += u64::from(bad_format);
                let correction = UserMessage {
                    text: message.clone(),
                    from_runner: true,
                    ..UserMessage::default()
                };
                frame.view.push(Message::User(correction.into()));
                return self.add_step(id, 0, Detail::Correction { message });
            }
            Event::Called {
                id,
                tool,
                args,
                gate,
            } => {
                let waits = gate.is_some();
                self.call_index.insert(id.clone(), self.calls.len());
                self.calls.push(CallRecord {
                    tool,
                    args,
                    gate,
                    began: false,
                    status: None,
                    step: None,
                });
                return if waits { None } else { self.begin_step(&id) };
            }
            Event::ApprovalRequested {
                id,
                pending,
                programs,
            } => {
                self.pending_programs
                    .extend(programs.map(|programs| (id.clone(), programs)));
                self.pending.insert(id, pending);
            }
            Event::Decided { id, decision } => return self.decided(id, decision),
            Event::Began { id, process_tag } => {
                let call = self.call_around(&id);
                self.attempts.insert(
                    id,
                    Attempt {
                        process_tag,
                        outcome: None,
                    },
                );
                return self.call_began(call?);
            }
            Event::Finished { id, outcome } => self.attempts.get_mut(&id)?.outcome = Some(outcome),
            Event::Returned { id, index, output } => return self.returned(id, index, output),
            Event::ReturnedUnchanged { id, index, attempt } => {
                let Some(Outcome::Done(output)) = self.attempts.get(&attempt)?.outcome.clone()
                else {
                    return None;
                };
                return self.returned(id, index, output);
            }
            Event::Redacted => self.may_hold_redactions = true,
            Event::HandedOff {
                frame: id,
                to,
                view,
            } => {
                let said = &self.frames.get(&id)?.turn.as_ref()?.message;
                let (call, _) = said
                    .results()
                    .find(|(_, output)| output.status == ToolStatus::Transferred)?;
                let detail = Detail::Handoff {
                    to: to.clone(),
                    name: call.name.clone(),
                    args: call.args().unwrap_or(serde_json::json!({})).into(),
                };
                let step = self.add_step(id.clone(), 0, detail);
                let frame = self.frames.get_mut(&id)?;
                frame.turn = None;
                frame.format_corrections = 0;
                frame.context_window = None;
                frame.path.push(to);
                if let Some(view) = view {
                    frame.replace_view(view);
                    frame.context_tokens = 0;
                }
                return step;
            }
            Event::Closed { frame, result } => {
                let frame = self.frames.get_mut(&frame)?;
                match (&result, &frame.turn) {
                    (Ok(_), Some(_)) => frame.accept_answer(),
                    // Fixed steps have no reply of their own.
                    (Ok(answer), None) => frame.view.push(Message::Agent(
                        AgentMessage {
                            text: as_text(answer.clone()),
                            ..Default::default()
                        }
                        .into(),
                    )),
                    (Err(_), _) => {}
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
        root.restore_whole_view();
        if start.replaces_last && root.message.is_none() {
            root.view.truncate(
                root.view
                    .iter()
                    .rposition(|message| message.as_user().is_some())
                    .unwrap_or(0),
            );
            root.last_prompt = None;
        }
        root.view.extend(start.history.iter().cloned());
        let root = Frame {
            path: vec![start.agent.clone()],
            message: Some(start.message.clone()),
            view: take(&mut root.view),
            call_ids: take(&mut root.call_ids),
            holds_refused_input: root.is_refused || root.holds_refused_input,
            last_prompt: root.last_prompt,
            context_window: root.context_window,
            context_tokens: root.context_tokens,
            ..Frame::default()
        };
        *self = Self {
            limits: start.limits,
            may_hold_redactions: self.may_hold_redactions
                || start.lacks_earlier_calls
                || !start.marks_redactions,
            start,
            frames: [(Id::root(), root)].into(),
            scripted: take(&mut self.scripted),
            calls: take(&mut self.calls),
            uncertain: take(&mut self.uncertain),
            ..Self::default()
        };
    }

    fn frame_mut(&mut self, id: &Id) -> Option<&mut Frame> {
        let frame = id
            .outwards()
            .find(|outer| self.frames.contains_key(*outer))?;
        self.frames.get_mut(frame)
    }

    fn add_step(&mut self, id: Id, ms: u64, detail: Detail) -> Option<usize> {
        let (_, frame) = self.frame_of(&id)?;
        let (agent, depth) = (frame.agent().to_owned(), frame.depth);
        self.steps.push(Step {
            detail,
            agent,
            depth,
            at: self.active_ms.saturating_sub(ms),
            ms,
            id,
        });
        Some(self.steps.len() - 1)
    }
}

impl Frame {
    fn carried_on(&self) -> Self {
        Self {
            view: self.view.clone(),
            call_ids: self.call_ids.clone(),
            ..Self::default()
        }
    }

    /// An answer joins the conversation only here, so one that is blocked never does.
    fn accept_answer(&mut self) {
        if let Some(turn) = self.turn.take()
            && turn.message.calls.is_empty()
            && turn.ending != FinishReason::Empty
        {
            self.view.push(Message::Agent(turn.message));
        }
    }
}

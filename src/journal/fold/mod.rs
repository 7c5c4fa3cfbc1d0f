//! The fold: how each event changes the state. It needs no team, so a stored run is always
//! readable.
//!
//! A handler that can touch a step returns the index of the last step that it added or updated.
//! It returns None if it touched none, or if the event refers to something that the state lacks.

mod calls;
mod frames;
mod replies;
mod routes;
mod session_state;
mod takeover;

use std::mem::take;
use std::sync::Arc;

use super::Phase;
use super::{Detail, Entry, Event, Frame, Id, Outcome, SessionState, Start, State, Step};
use crate::error::{Error, ErrorKind};
use crate::team::Limits;

/// A position in [`State::steps`].
type StepIndex = usize;

/// The `ms` of a step that takes no time, or has only just begun.
const NO_DURATION: u64 = 0;

impl State {
    /// Folds one entry into the state.
    pub fn fold(&mut self, entry: Entry) {
        let _ = self.apply(entry);
    }

    /// Like [`Self::fold`], and returns the steps that it began or finished.
    pub fn apply(&mut self, Entry(active_ms, event): Entry) -> impl Iterator<Item = &Step> {
        let first_new_step = self.steps.len();
        let write_step = match &event {
            Event::Returned { id, .. } | Event::ReturnedUnchanged { id, .. } => {
                self.write_step_after(id)
            }
            _ => None,
        };

        self.active_ms = active_ms;
        let last_touched = self.dispatch(event);
        self.length += 1;

        // An event either appends steps, or updates a single older one.
        let touched = match last_touched {
            Some(last) => &self.steps[last.min(first_new_step)..=last],
            None => &[],
        };
        touched
            .iter()
            .chain(write_step.map(|index| &self.steps[index]))
    }

    /// Passes an event to its handler.
    fn dispatch(&mut self, event: Event) -> Option<StepIndex> {
        match event {
            // The run.
            Event::Started(start) => {
                self.on_started(start);
                None
            }
            Event::Resumed { limits } => {
                self.on_resumed(limits);
                None
            }
            Event::Stopped { error } => {
                self.on_stopped(error);
                None
            }
            Event::Listed { server, tool_list } => {
                self.tool_lists.insert(server, tool_list);
                None
            }
            Event::Redacted => {
                self.may_hold_redactions = true;
                None
            }

            Event::StateSet { id, changes, error } => self.on_state_set(id, changes, error),
            Event::Skipped { id, name, error } => self.on_skipped(id, name, error),

            // Frames.
            Event::Opened {
                frame,
                agent,
                message,
                inherits,
                repeats_last,
            } => {
                self.on_opened(frame, agent, message, inherits, repeats_last);
                None
            }
            Event::Judged { id, name, reason } => self.on_judged(id, name, reason),
            Event::InputAccepted { frame } => {
                self.on_input_accepted(&frame);
                None
            }
            Event::Corrected {
                frame,
                message,
                bad_format,
            } => self.on_corrected(frame, message, bad_format),
            Event::HandedOff { frame, to, view } => self.on_handed_off(&frame, to, view),
            Event::Closed { frame, result } => {
                self.on_closed(&frame, result);
                None
            }

            // Staff.
            Event::Escalated => {
                self.on_escalated();
                None
            }
            Event::StaffActed(action) => {
                self.on_staff_acted(action);
                None
            }
            Event::MessageHeld { text, time, key } => {
                self.on_message_held(text, time, key);
                None
            }
            Event::TakeoverMessagesBlocked => {
                self.on_takeover_messages_blocked();
                None
            }

            // Routers.
            Event::Matched { id, found, ms } => {
                self.matches.insert(id, (found, ms));
                None
            }
            Event::Routed { id, name, doubt } => self.on_routed(id, name, doubt),

            // Model replies.
            Event::Replied {
                id,
                reply,
                ms,
                hidden_tools,
                shows_text,
            } => self.on_replied(id, reply, ms, hidden_tools, shows_text),
            Event::Summarised {
                id,
                reply,
                ms,
                messages,
            } => self.on_summarised(id, &reply, ms, messages),
            Event::ModelFailed {
                id,
                model,
                fault,
                ms,
            } => self.on_model_failed(id, model, fault, ms),

            // Tool calls.
            Event::Called {
                id,
                tool,
                args,
                approval_reason,
            } => self.on_called(&id, tool, args, approval_reason),
            Event::ApprovalRequested {
                id,
                pending,
                programs,
                ..
            } => {
                if let Some(programs) = programs {
                    self.pending_programs.insert(id.clone(), programs);
                }
                self.pending.insert(id, pending);
                None
            }
            Event::Decided { id, decision } => self.on_decided(id, decision),
            Event::Edited { id, args } => {
                self.on_edited(&id, args);
                None
            }
            Event::EditRefused { id, reason } => self.on_edit_refused(id, reason),
            Event::AttemptStarted { id, process_tag } => self.on_attempt_started(id, process_tag),
            Event::AttemptFinished { id, outcome } => {
                self.attempts.get_mut(&id)?.outcome = Some(outcome);
                None
            }
            Event::Returned { id, index, output } => self.on_returned(id, index, output),
            Event::ReturnedUnchanged { id, index, attempt } => {
                match &self.attempts.get(&attempt)?.outcome {
                    Some(Outcome::Done(output)) => self.on_returned(id, index, output.clone()),
                    _ => None,
                }
            }
        }
    }

    /// Keeps what belongs to the session, and forgets the previous run.
    fn on_started(&mut self, start: Arc<Start>) {
        self.close_open_calls();

        if start.delivers_held {
            self.held_messages.clear();
        } else if self.is_cancelled_delivery() {
            self.held_messages
                .insert(0, self.start.message.text.clone());
        }

        let previous_root = self.frames.remove(&Id::root()).unwrap_or_default();
        let root = previous_root.into_next_run(&start);
        let may_hold_redactions =
            self.may_hold_redactions || start.lacks_earlier_calls || !start.marks_redactions;

        *self = Self {
            began_in_takeover: self.takeover.is_some(),
            takeover: self.takeover.take(),
            takeover_messages: take(&mut self.takeover_messages),
            held_messages: take(&mut self.held_messages),
            used_keys: take(&mut self.used_keys),
            clock_origin: start.time,
            limits: start.limits,
            session_state: SessionState::default().with_changes(start.state.clone()),
            may_hold_redactions,
            start,
            frames: [(Id::root(), root)].into(),
            written_fields: take(&mut self.written_fields),
            scripted: take(&mut self.scripted),
            calls: take(&mut self.calls),
            unknown_outcome_calls: take(&mut self.unknown_outcome_calls),
            ..Self::default()
        };
    }

    /// Lets the run try again what stopped it, and marks unfinished attempts as interrupted.
    fn on_resumed(&mut self, limits: Limits) {
        if let Phase::Failed(error) = &self.phase
            && error.kind == ErrorKind::ModelBehavior
        {
            self.discard_unused_replies();
        }

        self.limits = limits.over(self.limits);
        self.phase = Phase::Running;
        self.resumed_at = (self.steps.len(), self.active_ms);

        for frame in self.frames.values_mut() {
            frame.restore_whole_view();
            frame.model_errors.clear();
            frame.overflows = 0;
            frame.smaller_views_tried = 0;
        }
        for (id, attempt) in &mut self.attempts {
            // Instructions that could not be made ended the run, and get another try.
            if id.is_in_instructions() && !matches!(attempt.outcome, Some(Outcome::Done(_))) {
                attempt.outcome = None;
            }
            attempt.outcome.get_or_insert(Outcome::Interrupted);
        }
    }

    fn on_stopped(&mut self, error: Option<Error>) {
        // A failed run waits for nobody. If it is resumed, it asks again.
        if error.is_some() {
            self.pending.clear();
        }
        self.phase = error.map_or(Phase::Stopped, Phase::Failed);
    }

    /// Makes [`Self::time`] give `time` now, which follows a pause of unknown length.
    fn set_time(&mut self, time: u64) {
        self.clock_origin = time.saturating_sub(self.active_ms);
    }

    /// Returns the innermost frame that contains `id`.
    fn frame_of_mut(&mut self, id: &Id) -> Option<&mut Frame> {
        let frame_id = id
            .outwards()
            .find(|outer| self.frames.contains_key(*outer))?;
        self.frames.get_mut(frame_id)
    }

    /// Appends a step that began `ms` milliseconds ago, under the agent in charge of its frame.
    fn add_step(&mut self, id: Id, ms: u64, detail: Detail) -> Option<StepIndex> {
        let (_, frame) = self.frame_of(&id)?;
        let step = Step {
            detail,
            agent: frame.agent().to_owned(),
            depth: frame.depth,
            at: self.active_ms.saturating_sub(ms),
            ms,
            id,
        };

        self.steps.push(step);
        Some(self.steps.len() - 1)
    }
}

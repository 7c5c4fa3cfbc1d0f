//! Folds the events of a tool call's life: its arguments, its approval, its attempts and its
//! result.

use std::sync::Arc;

use serde_json::Value;

use super::{NO_DURATION, StepIndex};
use crate::journal::state::{Attempt, CallRecord, Edit};
use crate::journal::{
    AgentMessage, Call, Decision, Detail, Frame, Id, Message, Output, Segment, State, ToolStatus,
    timestamp,
};

/// A rough ratio, for text that no model has counted yet.
const BYTES_PER_TOKEN: u64 = 4;

const INTERRUPTED: &str = "this call was interrupted. It may or may not have taken effect.";
const NOT_RUN: &str = "this call was not run, because the conversation was interrupted.";

impl State {
    /// Records a call with its final arguments. Its step begins now, unless it needs approval.
    pub(super) fn on_called(
        &mut self,
        id: &Id,
        tool: String,
        args: Arc<Value>,
        approval_reason: Option<String>,
    ) -> Option<StepIndex> {
        let needs_approval = approval_reason.is_some();
        self.call_index.insert(id.clone(), self.calls.len());
        self.calls.push(CallRecord {
            tool,
            args,
            approval_reason,
            began: false,
            write_was_refused: false,
            status: None,
            step: None,
        });

        if needs_approval {
            return None;
        }
        self.begin_tool_step(id)
    }

    /// Stores a person's decision on a pending call.
    pub(super) fn on_decided(&mut self, id: Id, decision: Decision) -> Option<StepIndex> {
        let pending = self.pending.shift_remove(&id)?;
        self.set_time(decision.time);
        if !decision.changes.is_empty() {
            self.edits.entry(id.clone()).or_insert(Edit {
                pending: pending.clone(),
                refused: 0,
                is_applied: false,
            });
        }

        let detail = Detail::Approval {
            name: pending.tool,
            args: pending.args,
            approved: decision.approved,
            reason: decision.reason.clone(),
            changes: decision.changes.clone(),
            by: decision.by.clone(),
            time: timestamp(decision.time),
        };
        self.decisions.insert(id.clone(), decision);

        // An answer shows as its call's result, once it has passed the guardrails.
        if pending.is_question {
            return None;
        }
        self.add_step(id, NO_DURATION, detail)
    }

    /// Gives a call the arguments that a person approved in place of the model's.
    pub(super) fn on_edited(&mut self, id: &Id, args: Arc<Value>) {
        if let Some(&record) = self.call_index.get(id)
            && let Some(edit) = self.edits.get_mut(&Segment::approval().under(id))
        {
            self.calls[record].args = args;
            edit.is_applied = true;
        }
    }

    /// Undoes a decision whose changes were refused.
    pub(super) fn on_edit_refused(&mut self, id: Id, reason: String) -> Option<StepIndex> {
        let edit = self.edits.get_mut(&id)?;
        edit.refused += 1;
        let name = edit.pending.tool.clone();

        self.pending.insert(id.clone(), edit.pending.clone());
        self.decisions.remove(&id);
        self.add_step(id, NO_DURATION, Detail::EditRefused { name, reason })
    }

    /// Records an attempt, and begins the step of its call if that has none yet.
    pub(super) fn on_attempt_started(
        &mut self,
        id: Id,
        process_tag: Option<String>,
    ) -> Option<StepIndex> {
        let call_id = self.enclosing_call(&id);
        let attempt = Attempt {
            process_tag,
            outcome: None,
        };
        self.attempts.insert(id, attempt);

        let call_id = call_id?;
        let record = &mut self.calls[self.call_index[&call_id]];
        record.began = true;
        if record.step.is_some() {
            return None;
        }
        self.begin_tool_step(&call_id)
    }

    /// Stores a call's result and finishes its step. `index` is the call's position in its reply.
    pub(super) fn on_returned(
        &mut self,
        id: Id,
        index: usize,
        output: Output,
    ) -> Option<StepIndex> {
        let text = output.text.clone();
        let status = output.status;
        self.add_citations(&output.citations);

        let frame = self.frame_of_mut(&id)?;
        frame.context_tokens += text.len() as u64 / BYTES_PER_TOKEN;
        let message = frame.set_call_result(&id, index, output);

        let step = match self.call_index.get(&id) {
            Some(&record) => {
                self.set_call_status(record, status);
                self.calls[record]
                    .step
                    .or_else(|| self.begin_tool_step(&id))?
            }
            // A call with no `Called` event gets a tool step only if it went wrong.
            None if status.is_error() => {
                let call = message.as_ref()?.calls.get(index)?;
                self.add_unrecorded_call(id, call, status)?
            }
            None => return None,
        };
        self.finish_tool_step(step, text, status)
    }

    /// Gives each call that a crash or a cancellation left open the most truthful result there is.
    pub(super) fn close_open_calls(&mut self) {
        let open_records: Vec<usize> = self
            .call_index
            .values()
            .copied()
            .filter(|&record| self.calls[record].status.is_none())
            .collect();
        for record in open_records {
            let status = if self.calls[record].began {
                ToolStatus::Unknown
            } else {
                ToolStatus::Refused
            };
            self.set_call_status(record, status);
        }

        // The conversation continues, so every call of its last reply needs a result.
        let Some(turn) = self.root().and_then(|root| root.turn.clone()) else {
            return;
        };
        for (index, call) in turn.message.calls.iter().enumerate() {
            if call.result.is_some() {
                continue;
            }

            let id = Segment::call(index).under(&turn.id);
            let began = self.attempts.keys().any(|attempt| attempt.is_inside(&id));
            let output = if began {
                Output::error(ToolStatus::Unknown, INTERRUPTED)
            } else {
                Output::error(ToolStatus::Refused, NOT_RUN)
            };
            self.on_returned(id, index, output);
        }
    }

    /// Returns the call that `id` is a part of, unless a frame lies between them.
    fn enclosing_call(&self, id: &Id) -> Option<Id> {
        let (call_id, _) = id
            .outwards()
            .take_while(|outer| !self.frames.contains_key(*outer))
            .find_map(|outer| self.call_index.get_key_value(outer))?;
        Some(call_id.clone())
    }

    /// Sets the status of `self.calls[record]`, and keeps track of it if it is unknown.
    fn set_call_status(&mut self, record: usize, status: ToolStatus) {
        self.calls[record].status = Some(status);
        if status == ToolStatus::Unknown && !self.unknown_outcome_calls.contains(&record) {
            self.unknown_outcome_calls.push(record);
        }
    }

    /// Adds the step of a call that has a record.
    fn begin_tool_step(&mut self, id: &Id) -> Option<StepIndex> {
        let record = self.call_index[id];
        let CallRecord { tool, args, .. } = &self.calls[record];
        let detail = running_tool(tool.clone(), args.clone());

        let step = self.add_step(id.clone(), NO_DURATION, detail);
        self.calls[record].step = step;
        step
    }

    /// Adds the step of a call that has no record, such as one with bad arguments or a handoff.
    fn add_unrecorded_call(
        &mut self,
        id: Id,
        call: &Call,
        status: ToolStatus,
    ) -> Option<StepIndex> {
        let args = call
            .args()
            .unwrap_or_else(|_| call.arguments.as_str().into());
        let args = Arc::new(args);

        // A handoff gets a record only if the outcome of its `on_handoff` is unknown.
        if status == ToolStatus::Unknown {
            self.calls.push(CallRecord {
                tool: call.name.clone(),
                args: args.clone(),
                approval_reason: None,
                began: true,
                write_was_refused: false,
                status: None,
                step: None,
            });
            self.set_call_status(self.calls.len() - 1, status);
        }

        self.add_step(id, NO_DURATION, running_tool(call.name.clone(), args))
    }

    /// Fills in a tool step's result and duration.
    fn finish_tool_step(
        &mut self,
        index: StepIndex,
        text: Arc<str>,
        status: ToolStatus,
    ) -> Option<StepIndex> {
        let step = &mut self.steps[index];
        let Detail::Tool { result, error, .. } = &mut step.detail else {
            return None;
        };

        *result = Some(text);
        *error = status.is_error().then_some(status);
        step.ms = self.active_ms.saturating_sub(step.at);
        Some(index)
    }
}

impl Frame {
    /// Stores a result in the current reply, which joins the conversation once all its calls have
    /// one. Returns that reply, or None if the call is not one of its calls.
    fn set_call_result(
        &mut self,
        id: &Id,
        index: usize,
        output: Output,
    ) -> Option<Arc<AgentMessage>> {
        // A fixed step's action is not a call of a reply.
        let turn = self.turn.as_mut()?;
        if !id.is_inside(&turn.id) {
            return None;
        }

        let call = Arc::make_mut(&mut turn.message).calls.get_mut(index)?;
        call.result = Some(output);

        if turn.message.calls.iter().all(|call| call.result.is_some()) {
            self.view
                .push(Message::Agent(turn.message.clone().with_notes_in_results()));
            self.view.append(&mut self.after_turn);
        }
        Some(turn.message.clone())
    }
}

/// Returns the detail of a tool step that has no result yet.
fn running_tool(name: String, args: Arc<Value>) -> Detail {
    Detail::Tool {
        name,
        args,
        result: None,
        error: None,
        hosted: false,
    }
}

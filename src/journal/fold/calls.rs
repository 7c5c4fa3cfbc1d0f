//! What calls, decisions and results do to the state.

use std::sync::Arc;

use crate::journal::state::CallRecord;
use crate::journal::{Decision, Detail, Id, Message, Output, State, Step, ToolStatus};

impl State {
    /// Gives each call that a crash or a cancellation left open the most truthful result there is.
    pub(crate) fn close_open_calls(&mut self) {
        let unknown = || {
            Output::new(
                ToolStatus::Unknown,
                "Error: this call was interrupted. It may or may not have taken effect.",
            )
        };
        let not_run = || {
            Output::new(
                ToolStatus::Refused,
                "Error: this call was not run, because the conversation was interrupted.",
            )
        };
        let open: Vec<_> = self
            .call_index
            .iter()
            .filter(|&(_, &at)| self.calls[at].status.is_none())
            .map(|(_, &at)| at)
            .collect();
        for index in open {
            self.settle_call(
                index,
                if self.calls[index].began {
                    ToolStatus::Unknown
                } else {
                    ToolStatus::Refused
                },
            );
        }
        let Some(turn) = self.root().and_then(|root| root.turn.clone()) else {
            return;
        };
        for (index, _) in turn
            .message
            .calls
            .iter()
            .enumerate()
            .filter(|(_, call)| call.result.is_none())
        {
            let id = turn.id.nth("c", index);
            let began = self.attempts.keys().any(|attempt| attempt.is_inside(&id));
            self.returned(id, index, if began { unknown() } else { not_run() });
        }
    }

    pub(crate) fn decided(&mut self, id: Id, decision: Decision) -> Option<usize> {
        let pending = self.pending.shift_remove(&id)?;
        let detail = Detail::Approval {
            name: pending.tool,
            args: pending.args,
            approved: decision.approved,
            reason: decision.reason.clone(),
            by: decision.by.clone(),
            time: crate::journal::timestamp(decision.time),
        };
        self.decisions.insert(id.clone(), decision);
        // An answer shows as its call's result, once it has passed the guardrails.
        if pending.is_question {
            return None;
        }
        self.add_step(id, 0, detail)
    }

    /// The call that `id` is a part of, unless a frame lies between them.
    pub(crate) fn call_around(&self, id: &Id) -> Option<Id> {
        let mut inside_frame = id
            .outwards()
            .take_while(|outer| !self.frames.contains_key(*outer));
        inside_frame
            .find_map(|outer| self.call_index.get_key_value(outer))
            .map(|(call, _)| call.clone())
    }

    pub(crate) fn call_began(&mut self, call: Id) -> Option<usize> {
        let record = &mut self.calls[self.call_index[&call]];
        record.began = true;
        if record.step.is_some() {
            None
        } else {
            self.begin_step(&call)
        }
    }

    pub(crate) fn begin_step(&mut self, id: &Id) -> Option<usize> {
        let index = self.call_index[id];
        let CallRecord { tool, args, .. } = &self.calls[index];
        let step = self.add_step(
            id.clone(),
            0,
            Detail::Tool {
                name: tool.clone(),
                args: args.clone(),
                result: None,
                error: None,
                hosted: false,
            },
        );
        self.calls[index].step = step;
        step
    }

    fn settle_call(&mut self, index: usize, status: ToolStatus) {
        self.calls[index].status = Some(status);
        if status == ToolStatus::Unknown && !self.uncertain.contains(&index) {
            self.uncertain.push(index);
        }
    }

    pub(crate) fn returned(&mut self, id: Id, index: usize, output: Output) -> Option<usize> {
        let (text, status) = (output.text.clone(), output.status);
        let frame = self.frame_mut(&id)?;
        frame.context_tokens += text.len() as u64 / 4;
        // A fixed step's action is no call of a reply.
        let turn = frame.turn.as_mut().filter(|turn| id.is_inside(&turn.id));
        let call = turn.and_then(|turn| {
            Arc::make_mut(&mut turn.message)
                .calls
                .get_mut(index)?
                .result = Some(output);
            if turn.message.calls.iter().all(|call| call.result.is_some()) {
                frame.view.push(Message::Agent(turn.message.clone()));
            }
            Some(turn.message.clone())
        });
        let step = match self.call_index.get(&id) {
            Some(&record) => {
                self.settle_call(record, status);
                self.calls[record].step.or_else(|| self.begin_step(&id))?
            }
            None if status.is_error() => {
                let call = call.as_ref()?.calls.get(index)?;
                let args = call
                    .args()
                    .unwrap_or_else(|_| call.arguments.as_str().into());
                let args = Arc::new(args);
                // A handoff has no record, unless its `on_handoff` is in doubt.
                if status == ToolStatus::Unknown {
                    self.calls.push(CallRecord {
                        tool: call.name.clone(),
                        args: args.clone(),
                        gate: None,
                        began: true,
                        status: None,
                        step: None,
                    });
                    self.settle_call(self.calls.len() - 1, status);
                }
                self.add_step(
                    id,
                    0,
                    Detail::Tool {
                        name: call.name.clone(),
                        args,
                        result: None,
                        error: None,
                        hosted: false,
                    },
                )?
            }
            None => return None,
        };
        let Step {
            detail: Detail::Tool { result, error, .. },
            ms,
            at,
            ..
        } = &mut self.steps[step]
        else {
            return None;
        };
        (*result, *error, *ms) = (
            Some(text),
            status.is_error().then_some(status),
            self.active_ms.saturating_sub(*at),
        );
        Some(step)
    }
}

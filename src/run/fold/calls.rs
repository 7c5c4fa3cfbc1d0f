//! What calls, decisions and results do to the state.

use std::sync::Arc;

use crate::run::state::CallRecord;
use crate::run::{Decision, Detail, Fate, Id, Message, Output, State, Step};

impl State {
    /// Gives each call that a crash or a cancellation left open the most truthful result there is.
    pub(super) fn close_open_calls(&mut self) {
        let unknown = || {
            Output::new(
                Fate::Unknown,
                "Error: this call was interrupted. It may or may not have taken effect.",
            )
        };
        let not_run = || {
            Output::new(
                Fate::Refused,
                "Error: this call was not run, because the conversation was interrupted.",
            )
        };
        let open: Vec<_> = self
            .call_index
            .iter()
            .filter(|&(_, &at)| self.calls[at].fate.is_none())
            .map(|(_, &at)| at)
            .collect();
        for index in open {
            self.settle_call(
                index,
                if self.calls[index].began {
                    Fate::Unknown
                } else {
                    Fate::Refused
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

    pub(super) fn decided(&mut self, id: Id, decision: Decision) -> Option<usize> {
        let pending = self.pending.shift_remove(&id)?;
        let detail = Detail::Approval {
            name: pending.tool,
            args: pending.args,
            approved: decision.approved,
            reason: decision.reason.clone(),
            by: decision.by.clone(),
            time: crate::run::timestamp(decision.time),
        };
        self.decisions.insert(id.clone(), decision);
        // An answer shows as its call's result, once it has passed the guardrails.
        if pending.is_question {
            return None;
        }
        self.add_step(id, 0, detail)
    }

    /// The call that `id` is a part of, unless a frame lies between them.
    pub(super) fn call_around(&self, id: &Id) -> Option<Id> {
        let mut inside_frame = id
            .outwards()
            .take_while(|outer| !self.frames.contains_key(*outer));
        inside_frame
            .find_map(|outer| self.call_index.get_key_value(outer))
            .map(|(call, _)| call.clone())
    }

    pub(super) fn call_began(&mut self, call: Id) -> Option<usize> {
        let record = &mut self.calls[self.call_index[&call]];
        record.began = true;
        if record.step.is_some() {
            None
        } else {
            self.begin_step(&call)
        }
    }

    pub(super) fn begin_step(&mut self, id: &Id) -> Option<usize> {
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

    fn settle_call(&mut self, index: usize, fate: Fate) {
        self.calls[index].fate = Some(fate);
        if fate == Fate::Unknown && !self.uncertain.contains(&index) {
            self.uncertain.push(index);
        }
    }

    pub(super) fn returned(&mut self, id: Id, index: usize, output: Output) -> Option<usize> {
        let (text, fate) = (output.text.clone(), output.fate);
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
                self.settle_call(record, fate);
                self.calls[record].step.or_else(|| self.begin_step(&id))?
            }
            None if fate.is_error() => {
                let call = call.as_ref()?.calls.get(index)?;
                let args = call
                    .args()
                    .unwrap_or_else(|_| call.arguments.as_str().into());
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
            fate.is_error().then_some(fate),
            self.worked.saturating_sub(*at),
        );
        Some(step)
    }
}

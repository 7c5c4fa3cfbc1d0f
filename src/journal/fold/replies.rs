//! What a model's replies and faults do to the state.

use std::sync::Arc;

use crate::error::Error;
use crate::journal::state::Turn;
use crate::journal::{
    AgentMessage, Detail, FinishReason, Frame, HostedCall, Id, Message, ModelError, PromptSize,
    Recovery, Reply, State, Usage, view,
};
use crate::text;

/// The longest call id that every API takes.
const MAX_CALL_ID: usize = 40;
const DROPPED_REFUSED_INPUT: &str =
    "Trying again, with what the provider may have refused in an earlier turn left out.";

impl State {
    pub(crate) fn replied(
        &mut self,
        id: Id,
        reply: Reply,
        ms: u64,
        hidden: Vec<String>,
        shows_words: bool,
    ) -> Option<usize> {
        let Reply {
            mut message,
            ending,
            usage,
            context_window,
            hosted,
            citations,
            files,
            scripted,
            ..
        } = reply;
        self.count(&id, &usage);

        let words = message.text.trim();
        let is_beside_calls =
            !words.is_empty() && !message.calls.is_empty() && ending == FinishReason::Complete;
        let said = (shows_words && is_beside_calls).then(|| words.to_owned());
        let mut step = self.add_step(
            id.clone(),
            ms,
            Detail::Model {
                model: message.model.clone(),
                usage,
                scripted: scripted.is_some(),
                said,
            },
        );
        for (index, HostedCall { name, args, result }) in hosted.into_iter().enumerate() {
            let detail = Detail::Tool {
                name,
                args: args.into(),
                result: Some(result.into()),
                error: None,
                hosted: true,
            };
            step = self.add_step(id.nth("hosted", index), 0, detail);
        }
        for citation in citations {
            if !self.citations.contains(&citation) {
                self.citations.push(citation);
            }
        }
        self.files.extend(files);
        self.scripted.extend(scripted);

        let frame = self.frame_mut(&id)?;
        frame.turns += 1;
        frame.overflows = 0;
        frame.context_tokens = usage.total_tokens();
        frame.context_window = context_window;
        frame.last_prompt = Some(PromptSize {
            model: message.model.clone(),
            agent: frame.agent().to_owned(),
            hidden: hidden.clone(),
            messages: frame.view.len(),
            tokens: usage.input_tokens,
        });

        let is_unusable = matches!(ending, FinishReason::Empty | FinishReason::CallAsText);
        frame.unusable_replies = if is_unusable {
            frame.unusable_replies + 1
        } else {
            0
        };

        frame.is_refused = matches!(ending, FinishReason::Refused(_));
        if !frame.is_refused {
            frame.holds_refused_input = false;
            frame.whole_view = None;
        } else if frame.try_smaller_view() {
            frame.turn = None;
            return self.add_step(
                id,
                0,
                Detail::Correction {
                    message: DROPPED_REFUSED_INPUT.into(),
                },
            );
        }

        if !message.calls.is_empty() {
            frame.have_called.insert(frame.agent().to_owned());
            frame.make_ids_unique(Arc::make_mut(&mut message));
        }
        if message.unfinished && message.calls.is_empty() {
            frame.view.push(Message::Agent(message));
            frame.turn = None;
        } else {
            frame.turn = Some(Turn {
                id,
                message,
                ending,
                hidden,
            });
        }
        step
    }

    pub(crate) fn summarised(
        &mut self,
        id: Id,
        reply: &Reply,
        ms: u64,
        messages: usize,
    ) -> Option<usize> {
        let AgentMessage { model, text, .. } = &*reply.message;
        self.count(&id, &reply.usage);
        if text.trim().is_empty() || matches!(reply.ending, FinishReason::Refused(_)) {
            let failure = Error::provider(format!(
                "{model} gave no summary of a conversation that is too long for it"
            ));
            return self.faulted(
                id,
                model.clone(),
                ModelError {
                    failure,
                    requests: 0,
                    recovery: None,
                },
                ms,
            );
        }
        let frame = self.frame_mut(&id)?;
        frame
            .faults
            .retain(|(_, fault)| fault.recovery != Some(Recovery::Shorten));
        frame.whole_view = None;
        frame.context_tokens = 0;
        frame.replace_view(view::summarised(&frame.view, messages, text));
        self.add_step(
            id,
            ms,
            Detail::Summary {
                model: model.clone(),
                usage: reply.usage,
                messages,
                summary: text.clone(),
            },
        )
    }

    pub(crate) fn faulted(
        &mut self,
        id: Id,
        model: String,
        fault: ModelError,
        ms: u64,
    ) -> Option<usize> {
        self.count(
            &id,
            &Usage {
                requests: fault.requests,
                ..Usage::default()
            },
        );
        let step = self.add_step(
            id.clone(),
            ms,
            Detail::Fault {
                model: model.clone(),
                error: fault.failure.message.clone(),
            },
        );

        let frame = self.frame_mut(&id)?;
        if matches!(
            fault.recovery,
            Some(Recovery::Shorten | Recovery::DropRefused)
        ) {
            frame.is_refused = true;
            if frame.try_smaller_view() {
                return self.add_step(
                    id,
                    0,
                    Detail::Correction {
                        message: DROPPED_REFUSED_INPUT.into(),
                    },
                );
            }
        }

        frame.overflows += u32::from(fault.recovery == Some(Recovery::Shorten));
        let has_reasoning =
            |message: &Message| matches!(message, Message::Agent(said) if said.raw.is_some());
        if fault.recovery == Some(Recovery::DropReasoning) && frame.view.iter().any(has_reasoning) {
            frame.replace_view(frame.view.iter().map(view::portable).collect());
        } else {
            frame.faults.push((model, fault));
        }
        step
    }

    /// Forgets each reply that nothing has been done about, so that a run which failed on one asks the model anew.
    pub(crate) fn discard_unused_replies(&mut self) {
        let is_unused = |turn: &Turn| {
            let mut begun = self.call_index.keys().chain(self.attempts.keys());
            let has_result = turn.message.calls.iter().any(|call| call.result.is_some());
            turn.message.calls.is_empty()
                || (!has_result && !begun.any(|id| id.is_inside(&turn.id)))
        };

        for frame in self
            .frames
            .values_mut()
            .filter(|frame| frame.result.is_none())
        {
            if frame.turn.as_ref().is_some_and(is_unused) {
                frame.turn = None;
                frame.unusable_replies = 0;
                frame.format_corrections = 0;
            }
        }
    }

    fn count(&mut self, id: &Id, usage: &Usage) {
        self.usage.add(usage);
        self.known_cost += usage.cost_usd.unwrap_or(0.0);
        if let Some(agent) = self.frame_of(id).map(|(_, frame)| frame.agent().to_owned()) {
            self.usage_by_agent.entry(agent).or_default().add(usage);
        }
    }
}

impl Frame {
    pub(crate) fn replace_view(&mut self, view: Vec<Message>) {
        self.view = view;
        self.revision += 1;
        self.last_prompt = None;
    }

    /// Leaves out the next thing that the provider may have refused in an earlier run. Returns false, with the whole
    /// conversation put back, when nothing is left to try.
    ///
    /// This waits for a second refusal, because the first may have had another cause, such as a wrong setting.
    fn try_smaller_view(&mut self) -> bool {
        self.restore_whole_view();
        if !self.holds_refused_input {
            return false;
        }
        let Some(smaller) = view::without_suspects(&self.view)
            .into_iter()
            .nth(self.smaller_views_tried)
        else {
            return false;
        };

        self.smaller_views_tried += 1;
        self.whole_view = Some(std::mem::take(&mut self.view));
        self.replace_view(smaller);
        self.context_tokens = 0;
        true
    }

    pub(crate) fn restore_whole_view(&mut self) {
        if let Some(whole) = self.whole_view.take() {
            self.replace_view(whole);
        }
    }

    /// Some servers send no call ids, some repeat a call, and some use the same id in every turn.
    fn make_ids_unique(&mut self, message: &mut AgentMessage) {
        let (calls, mut seen) = (&mut message.calls, std::collections::HashSet::new());
        if let written @ 2.. = calls.len() {
            calls.retain(|call| {
                call.id.is_empty()
                    || seen.insert((call.id.clone(), call.name.clone(), call.arguments.clone()))
            });
            // Raw items are matched to calls by position.
            message.raw.take_if(|_| calls.len() < written);
        }
        for call in calls {
            let is_legal = |id: &str| {
                (1..=MAX_CALL_ID).contains(&id.len())
                    && id
                        .chars()
                        .all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
            };
            while !is_legal(&call.id) || !self.call_ids.insert(call.id.clone()) {
                call.id = text::digest([&call.id, &self.call_ids.len().to_string()], 9);
            }
        }
    }
}

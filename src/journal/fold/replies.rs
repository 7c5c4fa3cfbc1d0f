//! Folds the results of model requests: replies, summaries and errors.

use std::collections::HashSet;
use std::sync::Arc;

use super::{NO_DURATION, StepIndex};
use crate::error::Error;
use crate::journal::state::Turn;
use crate::journal::{
    AgentMessage, Citation, Detail, FinishReason, Frame, HostedCall, Id, Message, ModelError,
    PromptSize, Recovery, Reply, Segment, State, Usage, view,
};
use crate::text;

/// The longest call id that every API takes.
const MAX_CALL_ID_LENGTH: usize = 40;

/// The text of the step that tells the user of a retry with a smaller conversation.
const DROPPED_REFUSED_INPUT: &str =
    "Trying again, with what the provider may have refused in an earlier turn left out.";

impl State {
    /// Accounts for a reply, and makes it the frame's current turn.
    pub(super) fn on_replied(
        &mut self,
        id: Id,
        reply: Reply,
        ms: u64,
        hidden_tools: Vec<String>,
        shows_text: bool,
    ) -> Option<StepIndex> {
        self.add_usage(&id, &reply.billed_usage());

        let model_step = self.add_step(id.clone(), ms, model_detail(&reply, shows_text));
        let last_hosted_step = self.add_hosted_steps(&id, reply.hosted);

        self.add_citations(&reply.citations);
        self.files.extend(reply.files);
        self.scripted.extend(reply.scripted);

        let session_state = self.session_state.clone();
        let frame = self.frame_of_mut(&id)?;
        frame.session_state = session_state;
        frame.count_turn(&reply.finish_reason);
        frame.context_tokens = reply.usage.total_tokens();
        frame.context_window = reply.context_window;
        frame.last_prompt_size = Some(PromptSize {
            model: reply.message.model.clone(),
            agent: frame.agent().to_owned(),
            hidden_tools: hidden_tools.clone(),
            messages: frame.view.len(),
            tokens: reply.usage.input_tokens,
        });

        frame.is_refused = matches!(reply.finish_reason, FinishReason::Refused(_));
        if !frame.is_refused {
            frame.holds_refused_input = false;
            frame.whole_view = None;
        } else if frame.try_smaller_view() {
            frame.turn = None;
            return self.add_smaller_view_step(id);
        }

        frame.begin_turn(Turn {
            id,
            message: reply.message,
            finish_reason: reply.finish_reason,
            hidden_tools,
        });
        last_hosted_step.or(model_step)
    }

    /// Replaces the first `messages` of the conversation with the summary in `reply`. An empty or
    /// refused summary counts as an error of its model.
    pub(super) fn on_summarised(
        &mut self,
        id: Id,
        reply: &Reply,
        ms: u64,
        messages: usize,
    ) -> Option<StepIndex> {
        let AgentMessage { model, text, .. } = &*reply.message;
        self.add_usage(&id, &reply.billed_usage());

        if text.trim().is_empty() || matches!(reply.finish_reason, FinishReason::Refused(_)) {
            let error = Error::provider(format!(
                "{model} gave no summary of a conversation that is too long for it"
            ));
            return self.on_model_failed(id, model.clone(), error.into(), ms);
        }

        // The models that found the conversation too long may be tried again.
        let frame = self.frame_of_mut(&id)?;
        frame
            .model_errors
            .retain(|(_, error)| error.recovery != Some(Recovery::Shorten));
        frame.whole_view = None;
        frame.context_tokens = 0;

        // If one summary has not cured an overflow, the loaded skills may be what does not fit.
        let keeps_pinned = frame.overflows < 2;
        frame.replace_view(view::summarised(&frame.view, messages, text, keeps_pinned));

        let detail = Detail::Summary {
            model: model.clone(),
            usage: reply.billed_usage(),
            messages,
            summary: text.clone(),
        };
        self.add_step(id, ms, detail)
    }

    /// Accounts for a failed request. Changes the conversation if that may let the same model
    /// answer, and otherwise marks the model as failed in this frame.
    pub(super) fn on_model_failed(
        &mut self,
        id: Id,
        model: String,
        model_error: ModelError,
        ms: u64,
    ) -> Option<StepIndex> {
        let usage = Usage {
            requests: model_error.requests,
            ..model_error
                .failed_usage
                .as_deref()
                .copied()
                .unwrap_or_default()
        };
        self.add_usage(&id, &usage);

        let detail = Detail::Fault {
            model: model.clone(),
            error: model_error.error.message.clone(),
        };
        let step = self.add_step(id.clone(), ms, detail);

        let frame = self.frame_of_mut(&id)?;
        if let Some(Recovery::Shorten | Recovery::DropRefused) = model_error.recovery {
            frame.is_refused = true;
            if frame.try_smaller_view() {
                return self.add_smaller_view_step(id);
            }
        }
        if model_error.recovery == Some(Recovery::Shorten) {
            frame.overflows += 1;
        }

        let has_raw_items =
            |message: &Message| matches!(message, Message::Agent(reply) if reply.raw.is_some());
        if model_error.recovery == Some(Recovery::DropReasoning)
            && frame.view.iter().any(has_raw_items)
        {
            frame.replace_view(frame.view.iter().map(view::portable).collect());
        } else {
            frame.model_errors.push((model, model_error));
        }
        step
    }

    /// Forgets each reply that has not been acted on, so that a run which failed on one asks the
    /// model again.
    pub(super) fn discard_unused_replies(&mut self) {
        let is_unused = |turn: &Turn| {
            let calls = &turn.message.calls;
            if calls.is_empty() {
                return true;
            }

            let has_result = calls.iter().any(|call| call.result.is_some());
            let mut begun = self.call_index.keys().chain(self.attempts.keys());
            !has_result && !begun.any(|id| id.is_inside(&turn.id))
        };

        for frame in self.frames.values_mut() {
            let is_open = frame.result.is_none();
            if is_open && frame.turn.as_ref().is_some_and(is_unused) {
                frame.turn = None;
                frame.unusable_replies = 0;
                frame.format_corrections = 0;
            }
        }
    }

    /// Adds those of `citations` that the run does not have yet.
    pub(super) fn add_citations(&mut self, citations: &[Citation]) {
        for citation in citations {
            if !self.citations.contains(citation) {
                self.citations.push(citation.clone());
            }
        }
    }

    /// Adds `usage` to the run's total, and to that of the agent in charge at `id`.
    fn add_usage(&mut self, id: &Id, usage: &Usage) {
        self.usage.add(usage);
        self.known_cost += usage.cost_usd.unwrap_or(0.0);

        if let Some((_, frame)) = self.frame_of(id) {
            let agent = frame.agent().to_owned();
            self.usage_by_agent.entry(agent).or_default().add(usage);
        }
    }

    /// Adds a finished step for each tool that the provider ran itself.
    fn add_hosted_steps(&mut self, turn: &Id, calls: Vec<HostedCall>) -> Option<StepIndex> {
        let mut last_step = None;
        for (index, call) in calls.into_iter().enumerate() {
            let detail = Detail::Tool {
                name: call.name,
                args: call.args.into(),
                result: Some(call.result.into()),
                error: None,
                hosted: true,
            };
            let id = Segment::hosted_call(index).under(turn);
            last_step = self.add_step(id, NO_DURATION, detail);
        }
        last_step
    }

    fn add_smaller_view_step(&mut self, id: Id) -> Option<StepIndex> {
        let message = DROPPED_REFUSED_INPUT.into();
        self.add_step(id, NO_DURATION, Detail::Correction { message })
    }
}

impl Frame {
    /// Updates the counters for a reply that ended with `ending`.
    fn count_turn(&mut self, finish_reason: &FinishReason) {
        self.turns += 1;
        self.overflows = 0;

        match finish_reason {
            FinishReason::Empty | FinishReason::CallAsText => self.unusable_replies += 1,
            _ => self.unusable_replies = 0,
        }
    }

    /// Makes a reply the current turn. One that the provider paused with no calls goes straight
    /// into the conversation instead, so that the next request continues it.
    pub(super) fn begin_turn(&mut self, mut turn: Turn) {
        if !turn.message.calls.is_empty() {
            self.have_called.insert(self.agent().to_owned());

            let message = Arc::make_mut(&mut turn.message);
            remove_duplicate_calls(message);
            self.make_call_ids_unique(message);
        }

        if turn.message.unfinished && turn.message.calls.is_empty() {
            self.view.push(Message::Agent(turn.message));
            self.turn = None;
        } else {
            self.turn = Some(turn);
        }
    }

    /// Replaces the conversation, and invalidates what was derived from the old one.
    pub(super) fn replace_view(&mut self, view: Vec<Message>) {
        self.view = view;
        self.revision += 1;
        self.last_prompt_size = None;
    }

    /// Leaves out the next thing that the provider may have refused in an earlier run. Returns
    /// false, with the whole conversation restored, when nothing is left to try.
    ///
    /// This waits for a second refusal, because the first may have had another cause, such as a
    /// wrong setting.
    fn try_smaller_view(&mut self) -> bool {
        self.restore_whole_view();
        if !self.holds_refused_input {
            return false;
        }

        let candidates = view::without_refused_input(&self.view);
        let Some(smaller) = candidates.into_iter().nth(self.smaller_views_tried) else {
            return false;
        };

        self.smaller_views_tried += 1;
        self.whole_view = Some(std::mem::take(&mut self.view));
        self.replace_view(smaller);
        self.context_tokens = 0;
        true
    }

    /// Undoes [`Self::try_smaller_view`], unless the provider has accepted the smaller
    /// conversation.
    pub(super) fn restore_whole_view(&mut self) {
        if let Some(whole) = self.whole_view.take() {
            self.replace_view(whole);
        }
    }

    /// Replaces each call id that is illegal or already used. Some servers send no ids, and some
    /// use the same id in every turn.
    fn make_call_ids_unique(&mut self, message: &mut AgentMessage) {
        for call in &mut message.calls {
            while !is_legal_call_id(&call.id) || !self.call_ids.insert(call.id.clone()) {
                call.id = text::digest([&call.id, &self.call_ids.len().to_string()], 9);
            }
        }
    }
}

/// Describes a reply for its step. Text that comes with calls is included if `shows_text`.
fn model_detail(reply: &Reply, shows_text: bool) -> Detail {
    let text = reply.message.text.trim();
    let has_text_with_calls = !text.is_empty()
        && !reply.message.calls.is_empty()
        && reply.finish_reason == FinishReason::Complete;

    Detail::Model {
        model: reply.message.model.clone(),
        usage: reply.billed_usage(),
        scripted: reply.scripted.is_some(),
        said: (shows_text && has_text_with_calls).then(|| text.to_owned()),
    }
}

/// Removes each call that repeats an earlier one, id included, as some servers send a call twice.
fn remove_duplicate_calls(message: &mut AgentMessage) {
    let original_count = message.calls.len();
    if original_count < 2 {
        return;
    }

    let mut seen = HashSet::new();
    message.calls.retain(|call| {
        call.id.is_empty()
            || seen.insert((call.id.clone(), call.name.clone(), call.arguments.clone()))
    });

    // Raw items are matched to calls by position, so they no longer fit.
    if message.calls.len() < original_count {
        message.raw = None;
    }
}

/// Returns whether every API accepts `id` as a call id.
fn is_legal_call_id(id: &str) -> bool {
    let is_legal_char = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    (1..=MAX_CALL_ID_LENGTH).contains(&id.len()) && id.chars().all(is_legal_char)
}

//! Folds the events of a frame's life: opening, guardrails, corrections, handoffs and closing.

use serde_json::{Value, json};

use super::{NO_DURATION, StepIndex};
use crate::error::Error;
use crate::journal::{
    AgentMessage, Detail, FinishReason, Frame, Id, Message, Start, State, ToolStatus, UserMessage,
};
use crate::team::as_text;

impl State {
    /// Creates a child frame, whose message then waits for its guardrails.
    pub(super) fn on_opened(
        &mut self,
        id: Id,
        agent: String,
        message: String,
        inherits: bool,
        repeats_last: bool,
    ) {
        let Some((_, parent)) = self.frame_of(&id) else {
            return;
        };

        let mut child = Frame {
            depth: parent.depth + 1,
            path: vec![agent],
            message: Some(UserMessage::from(message).into()),
            ..Frame::default()
        };
        if inherits {
            child.view = parent.view.clone();
            child.call_ids = parent.call_ids.clone();
        }
        if repeats_last && let Some(Message::User(last)) = child.view.pop() {
            child.message = Some(last);
        }

        self.frames.insert(id, child);
    }

    /// Stores a guardrail's verdict.
    pub(super) fn on_judged(
        &mut self,
        id: Id,
        name: String,
        reason: Option<String>,
    ) -> Option<StepIndex> {
        self.verdicts.insert(id.clone(), reason.clone());

        let detail = Detail::Guardrail {
            name,
            tripped: reason.is_some(),
            reason,
        };
        self.add_step(id, NO_DURATION, detail)
    }

    /// Moves the frame's waiting message into its conversation.
    pub(super) fn on_input_accepted(&mut self, id: &Id) {
        if let Some(frame) = self.frames.get_mut(id)
            && let Some(message) = frame.message.take()
        {
            frame.view.push(Message::User(message.clone()));
            frame.session_state = self.session_state.clone();
            if id.is_root() {
                self.on_user_message_accepted(message);
            }
        }
    }

    /// Adds a rejected answer to the conversation, followed by the correction.
    pub(super) fn on_corrected(
        &mut self,
        id: Id,
        message: String,
        bad_format: bool,
    ) -> Option<StepIndex> {
        let frame = self.frames.get_mut(&id)?;
        frame.end_turn_with_answer();
        if bad_format {
            frame.format_corrections += 1;
        }
        frame.view.push(Message::from_engine(message.clone()));

        self.add_step(id, NO_DURATION, Detail::Correction { message })
    }

    /// Puts the agent `to` in charge of the frame.
    pub(super) fn on_handed_off(
        &mut self,
        id: &Id,
        to: String,
        filtered_view: Option<Vec<Message>>,
    ) -> Option<StepIndex> {
        // The step is added first, because it belongs to the agent that hands off.
        let turn = self.frames.get(id)?.turn.as_ref()?;
        let (call, _) = turn
            .message
            .results()
            .find(|(_, output)| output.status == ToolStatus::Transferred)?;
        let routed = self.matches.get(&turn.id);
        let detail = Detail::Handoff {
            to: to.clone(),
            name: call.name.clone(),
            args: call.args().unwrap_or(json!({})).into(),
            confidence: routed.map(|(found, _)| found.confidence),
            example: routed.and_then(|(found, _)| found.example.clone()),
        };
        let ms = routed.map_or(NO_DURATION, |(_, ms)| *ms);
        let step = self.add_step(id.clone(), ms, detail);

        let frame = self.frames.get_mut(id)?;
        frame.turn = None;
        frame.has_routed = false;
        frame.format_corrections = 0;
        frame.context_window = None;
        frame.session_state = self.session_state.clone();
        frame.path.push(to);
        if let Some(view) = filtered_view {
            frame.replace_view(view);
            frame.context_tokens = 0;
        }
        step
    }

    /// Stores the frame's result, and adds its answer to the conversation if it has one.
    pub(super) fn on_closed(&mut self, id: &Id, result: Result<Value, Error>) {
        let Some(frame) = self.frames.get_mut(id) else {
            return;
        };

        if let Ok(answer) = &result {
            if frame.turn.is_some() {
                frame.end_turn_with_answer();
            } else {
                // Fixed steps have no reply of their own.
                let message = AgentMessage::from_text(as_text(answer.clone()));
                frame.view.push(Message::Agent(message.into()));
            }
        }
        frame.session_state = self.session_state.clone();
        frame.result = Some(result);
    }
}

impl Frame {
    /// Turns the root frame of a session's last run into that of the run which `start` begins.
    pub(super) fn into_next_run(mut self, start: &Start) -> Self {
        self.restore_whole_view();

        // A message that never passed its guardrails is not in the view, so nothing is removed.
        if start.replaces_last && self.message.is_none() {
            let last_user_message = self.view.iter().rposition(Message::is_from_user);
            self.view.truncate(last_user_message.unwrap_or(0));
            self.last_prompt_size = None;
        }
        self.view.extend(start.history.iter().cloned());

        Self {
            path: vec![start.agent.clone()],
            message: Some(start.message.clone()),
            view: self.view,
            call_ids: self.call_ids,
            holds_refused_input: self.is_refused || self.holds_refused_input,
            last_prompt_size: self.last_prompt_size,
            context_window: self.context_window,
            context_tokens: self.context_tokens,
            ..Self::default()
        }
    }

    /// Ends the current turn, and adds its reply to the conversation if that is an answer.
    ///
    /// An answer joins the conversation only here, so one that a guardrail blocks never does.
    fn end_turn_with_answer(&mut self) {
        if let Some(turn) = self.turn.take()
            && turn.message.calls.is_empty()
            && turn.finish_reason != FinishReason::Empty
        {
            self.view.push(Message::Agent(turn.message));
        }
    }
}

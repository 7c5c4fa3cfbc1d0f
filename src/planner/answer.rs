//! Turns a reply into a final answer: format, output guardrails, `before_finish` hooks.

use serde_json::Value;

use super::context::FrameContext;
use super::{Halt, Planned, Planner};
use crate::error::Error;
use crate::journal::state::Turn;
use crate::journal::{Event, FinishReason, Id, Message, Segment, ToolStatus};
use crate::team::{Leniency, Schema, check_exact};
use crate::text;

/// How often a model is corrected for missing its schema, or for not handing off when it must.
const MAX_FORMAT_CORRECTIONS: u64 = 2;
/// How many replies in a row are asked for again if they are empty.
const MAX_EMPTY_REPLIES: u64 = 1;
/// How many replies in a row are asked for again if they are a call written as text.
const MAX_CALLS_AS_TEXT: u64 = 2;

impl<'a> Planner<'a> {
    /// Fails the frame if the model refused to answer.
    pub(super) fn check_not_refused(&self, context: FrameContext<'a>, turn: &Turn) -> Planned<()> {
        let FinishReason::Refused(reason) = &turn.finish_reason else {
            return Ok(());
        };

        let agent = &context.agent.name;
        if self.has_output_guardrails(context) {
            // The refusal's text has passed no guardrail, so it is left out.
            return misbehaved(format!("the model of {agent} refused to answer"));
        }
        misbehaved(format!("the model of {agent} refused to answer: {reason}"))
    }

    /// Takes a reply that has no calls as the answer, or asks again if the reply is unusable.
    pub(super) fn answer_from_text(
        &mut self,
        context: FrameContext<'a>,
        turn: &Turn,
    ) -> Planned<Value> {
        if context.agent.must_hand_off {
            return self.insist_on_handoff(context);
        }

        let agent = &context.agent.name;
        if let FinishReason::CutOff(reason) = &turn.finish_reason {
            return misbehaved(format!(
                "the answer of {agent} was cut off ({reason}); if that is a token limit, raise \
                 `model_settings.max_tokens`"
            ));
        }

        let unusable_replies = context.frame.unusable_replies;
        if turn.finish_reason == FinishReason::CallAsText {
            if unusable_replies <= MAX_CALLS_AS_TEXT {
                let message = "That tool call was written as text, so nothing ran. \
                               Make a real tool call, or answer in plain words.";
                return self.ask_again(context, message.into());
            }
            return misbehaved(format!(
                "the model of {agent} kept writing a tool call as text; use a model and a server \
                 that support tool calls"
            ));
        }

        let text = whole_text(&context.frame.view, turn);
        if text.trim().is_empty() {
            if turn.finish_reason == FinishReason::Empty && unusable_replies <= MAX_EMPTY_REPLIES {
                let message = "Your reply was empty. Go on, and answer the user.";
                return self.ask_again(context, message.into());
            }
            return misbehaved(format!(
                "the model of {agent} gave an empty answer, with no text and no call"
            ));
        }

        self.finish(context, &turn.id, &text)
    }

    /// Corrects an agent that answered although it must hand off.
    fn insist_on_handoff<T>(&mut self, context: FrameContext<'a>) -> Planned<T> {
        if context.frame.format_corrections >= MAX_FORMAT_CORRECTIONS {
            let agent = &context.agent.name;
            return misbehaved(format!("{agent} must hand off, and kept answering instead"));
        }

        let handoffs = context.agent.handoffs.iter();
        let names = text::quoted_list(handoffs.map(|handoff| &handoff.signature.name));
        self.record(Event::Corrected {
            frame: context.id.clone(),
            message: format!("Do not answer yourself. Call one of: {names}."),
            bad_format: true,
        })
    }

    /// Returns the first successful result that `tool_use_behavior` makes final, or None if there
    /// is none. After a failure the model is thus asked again.
    pub(super) fn answer_from_tool(
        &mut self,
        context: FrameContext<'a>,
        turn: &Turn,
    ) -> Planned<Option<Value>> {
        for (index, call) in turn.message.calls.iter().enumerate() {
            if !context.agent.stop_at.includes(&call.name) {
                continue;
            }
            let Some(output) = &call.result else {
                continue;
            };

            let id = Segment::call(index).under(&turn.id);
            // The model must hear of a refused write, so that result is not final.
            let write = self.state.writes.get(&id);
            if write.is_some_and(|write| write.result.is_err()) {
                continue;
            }
            if output.status == ToolStatus::Succeeded {
                return self.finish(context, &id, &output.text).map(Some);
            }

            // If an output guardrail withheld the result, replay its recorded verdict to fail the
            // frame. A replay ignores the content, so pass null.
            if output.status == ToolStatus::Withheld {
                let guardrails_id = Segment::output_guardrails().under(&id);
                let first_guardrail = Segment::guardrail(0).under(&guardrails_id);
                if self.state.verdicts.contains_key(&first_guardrail) {
                    self.guard_output(context, &id, &Value::Null)?;
                }
            }
        }
        Ok(None)
    }

    /// Returns `text` as the answer once it has passed every check. `source` is the turn or the
    /// call that produced it.
    fn finish(&mut self, context: FrameContext<'a>, source: &Id, text: &str) -> Planned<Value> {
        let answer = match context.output_schema() {
            Some(schema) => self.structured_answer(context, schema, text)?,
            None => text.into(),
        };

        // Guardrails come first, as a hook's reason is shown and may quote the answer.
        self.guard_output(context, source, &answer)?;
        match self.before_finish(context, source, &answer)? {
            Some(message) => self.ask_again(context, message),
            None => Ok(answer),
        }
    }

    /// Returns `text` as JSON that fits `schema`, or asks the model to correct it.
    fn structured_answer(
        &mut self,
        context: FrameContext<'a>,
        schema: &Schema,
        text: &str,
    ) -> Planned<Value> {
        let reason = match parse_answer(schema, text) {
            Ok(answer) => return Ok(answer),
            Err(reason) => reason,
        };

        if context.frame.format_corrections >= MAX_FORMAT_CORRECTIONS {
            let tries = MAX_FORMAT_CORRECTIONS + 1;
            return misbehaved(format!(
                "the answer of {} did not fit its output_schema in {tries} tries: {reason}",
                context.agent.name
            ));
        }

        let message = format!(
            "That answer is not valid: {reason}. \
             Answer with only a JSON object that fits this schema: {}",
            schema.json()
        );
        self.record(Event::Corrected {
            frame: context.id.clone(),
            message,
            bad_format: true,
        })
    }
}

/// Fails the frame with an error that blames the model.
fn misbehaved<T>(message: String) -> Planned<T> {
    Err(Halt::Fail(Error::model_behavior(message)))
}

/// Returns the turn's text, preceded by that of the unfinished replies which it continues.
fn whole_text(view: &[Message], turn: &Turn) -> String {
    let mut text = turn.message.text.clone();
    for message in view.iter().rev() {
        match message {
            Message::Agent(reply) if reply.unfinished && reply.calls.is_empty() => {
                text.insert_str(0, &reply.text);
            }
            _ => break,
        }
    }
    text
}

/// Parses JSON that may be in a code fence, and validates it against `schema`.
pub(super) fn parse_answer(schema: &Schema, text: &str) -> Result<Value, String> {
    let json = text::without_fence(text);
    let value = serde_json::from_str(json).map_err(|error| format!("it is not JSON ({error})"))?;
    check_exact(json, &value)?;
    schema.accept(value, Leniency::Exact)
}

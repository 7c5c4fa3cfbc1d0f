//! From a reply to a final answer: format, `before_finish` hooks, output guardrails.

use serde_json::Value;

use super::{FrameContext, Halt, Planned, Planner};
use crate::error::Error;
use crate::journal::state::Turn;
use crate::journal::{Event, FinishReason, Id, Message, ToolStatus};
use crate::team::{Leniency, Schema, check_exact};
use crate::text;

const MAX_FORMAT_CORRECTIONS: u64 = 2;
/// How many replies in a row are asked for again if they are empty, and if they are a call written as text.
const MAX_EMPTY_REPLIES: u64 = 1;
const MAX_CALLS_AS_TEXT: u64 = 2;

fn misbehaved<T>(message: String) -> Planned<T> {
    Err(Halt::Fail(Error::model_behavior(message)))
}

impl<'a> Planner<'a> {
    pub(super) fn check_not_refused(&self, context: FrameContext<'a>, turn: &Turn) -> Planned<()> {
        match &turn.ending {
            // Its words have passed no guardrail.
            FinishReason::Refused(_) if self.output_guardrails(context).next().is_some() => {
                misbehaved(format!(
                    "the model of {} refused to answer",
                    context.agent.name
                ))
            }
            FinishReason::Refused(why) => misbehaved(format!(
                "the model of {} refused to answer: {why}",
                context.agent.name
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn answer_in_words(
        &mut self,
        context: FrameContext<'a>,
        turn: &Turn,
    ) -> Planned<Value> {
        let beginning = context
            .frame
            .view
            .iter()
            .rev()
            .map_while(|message| match message {
                Message::Agent(said) if said.unfinished && said.calls.is_empty() => {
                    Some(said.text.as_str())
                }
                _ => None,
            });
        let (agent, text) = (
            &context.agent.name,
            &beginning.fold(turn.message.text.clone(), |rest, earlier| {
                [earlier, &rest].concat()
            }),
        );
        if context.agent.must_hand_off {
            return self.insist_on_handoff(context);
        }
        if let FinishReason::CutOff(why) = &turn.ending {
            return misbehaved(format!(
                "the answer of {agent} was cut off ({why}); if that is a token limit, raise `model_settings.max_tokens`"
            ));
        }

        if turn.ending == FinishReason::CallAsText {
            if context.frame.unusable_replies <= MAX_CALLS_AS_TEXT {
                return self.ask_again(context, "That tool call was written as text, so nothing ran. Make a real tool call, or answer in plain words.");
            }
            return misbehaved(format!(
                "the model of {agent} kept writing a tool call as text; use a model and a server that support tool calls"
            ));
        }
        if text.trim().is_empty() {
            if turn.ending == FinishReason::Empty
                && context.frame.unusable_replies <= MAX_EMPTY_REPLIES
            {
                return self
                    .ask_again(context, "Your reply was empty. Go on, and answer the user.");
            }
            return misbehaved(format!(
                "the model of {agent} gave an empty answer, with no text and no call"
            ));
        }

        self.finish(context, &turn.id, text)
    }

    fn ask_again<T>(&mut self, context: FrameContext<'a>, message: &str) -> Planned<T> {
        self.record(Event::Corrected {
            frame: context.id.clone(),
            message: message.into(),
            bad_format: false,
        })
    }

    fn insist_on_handoff<T>(&mut self, context: FrameContext<'a>) -> Planned<T> {
        if context.frame.format_corrections >= MAX_FORMAT_CORRECTIONS {
            return misbehaved(format!(
                "{} must hand off, and kept answering instead",
                context.agent.name
            ));
        }
        let names = text::quoted_list(
            context
                .agent
                .handoffs
                .iter()
                .map(|handoff| &handoff.signature.name),
        );
        self.record(Event::Corrected {
            frame: context.id.clone(),
            message: format!("Do not answer yourself. Call one of: {names}."),
            bad_format: true,
        })
    }

    /// The first successful result that `tool_use_behavior` makes final. After a failure the model is asked again.
    pub(super) fn answer_from_tool(
        &mut self,
        context: FrameContext<'a>,
        turn: &Turn,
    ) -> Planned<Option<Value>> {
        let calls = turn
            .message
            .calls
            .iter()
            .enumerate()
            .filter(|(_, call)| context.agent.stop_at.includes(&call.name));
        for (id, output) in
            calls.filter_map(|(index, call)| Some((turn.id.nth("c", index), call.result.as_ref()?)))
        {
            match output.status {
                ToolStatus::Succeeded => return self.finish(context, &id, &output.text).map(Some),
                ToolStatus::Withheld
                    if self
                        .state
                        .verdicts
                        .contains_key(&id.part("output").nth("g", 0)) =>
                {
                    self.guard_output(context, &id, &Value::Null)?;
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn finish(&mut self, context: FrameContext<'a>, source: &Id, text: &str) -> Planned<Value> {
        let answer = match context.agent.output.as_ref().or(context.options.output) {
            Some(schema) => self.structured(context, schema, text)?,
            None => text.into(),
        };
        // Guardrails come first, as a hook's reason is shown and may quote the answer.
        self.guard_output(context, source, &answer)?;
        match self.before_finish(context, source, &answer)? {
            Some(message) => self.record(Event::Corrected {
                frame: context.id.clone(),
                message,
                bad_format: false,
            }),
            None => Ok(answer),
        }
    }

    fn structured(
        &mut self,
        context: FrameContext<'a>,
        schema: &Schema,
        text: &str,
    ) -> Planned<Value> {
        let json = text::without_fence(text);
        let parsed =
            serde_json::from_str(json).map_err(|error| format!("it is not JSON ({error})"));
        let parsed = parsed.and_then(|value| check_exact(json, &value).map(|()| value));
        let why = match parsed.and_then(|value| schema.accept(value, Leniency::Exact)) {
            Ok(answer) => return Ok(answer),
            Err(why) => why,
        };
        if context.frame.format_corrections >= MAX_FORMAT_CORRECTIONS {
            let tries = MAX_FORMAT_CORRECTIONS + 1;
            return misbehaved(format!(
                "the answer of {} did not fit its output_schema in {tries} tries: {why}",
                context.agent.name
            ));
        }
        let message = format!(
            "That answer is not valid: {why}. Answer with only a JSON object that fits this schema: {}",
            schema.json()
        );
        self.record(Event::Corrected {
            frame: context.id.clone(),
            message,
            bad_format: true,
        })
    }
}

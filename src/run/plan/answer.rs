//! From a reply to a final answer: format, `before_finish` hooks, output guardrails.

use serde_json::Value;

use super::{Flow, Halt, Here, Planner};
use crate::failure::Kind;
use crate::run::state::Turn;
use crate::run::{Ending, Event, Fate, Id, Message};
use crate::team::{Leniency, Schema, check_exact};
use crate::text;

const MAX_FORMAT_CORRECTIONS: u64 = 2;
/// How many replies in a row are asked for again if they are empty, and if they are a call written as text.
const MAX_EMPTY_REPLIES: u64 = 1;
const MAX_CALLS_AS_TEXT: u64 = 2;

fn misbehaved<T>(message: String) -> Flow<T> {
    Err(Halt::Fail(Kind::ModelBehavior.because(message)))
}

impl<'a> Planner<'a> {
    pub(super) fn check_not_refused(&self, here: Here<'a>, turn: &Turn) -> Flow<()> {
        match &turn.ending {
            // Its words have passed no guardrail.
            Ending::Refused(_) if self.output_guardrails(here).next().is_some() => misbehaved(
                format!("the model of {} refused to answer", here.agent.name),
            ),
            Ending::Refused(why) => misbehaved(format!(
                "the model of {} refused to answer: {why}",
                here.agent.name
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn answer_in_words(&mut self, here: Here<'a>, turn: &Turn) -> Flow<Value> {
        let beginning = here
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
            &here.agent.name,
            &beginning.fold(turn.message.text.clone(), |rest, earlier| {
                [earlier, &rest].concat()
            }),
        );
        if here.agent.must_hand_off {
            return self.insist_on_handoff(here);
        }
        if let Ending::CutOff(why) = &turn.ending {
            return misbehaved(format!(
                "the answer of {agent} was cut off ({why}); if that is a token limit, raise `model_settings.max_tokens`"
            ));
        }

        if turn.ending == Ending::CallAsText {
            if here.frame.unusable_replies <= MAX_CALLS_AS_TEXT {
                return self.ask_again(here, "That tool call was written as text, so nothing ran. Make a real tool call, or answer in plain words.");
            }
            return misbehaved(format!(
                "the model of {agent} kept writing a tool call as text; use a model and a server that support tool calls"
            ));
        }
        if text.trim().is_empty() {
            if turn.ending == Ending::Empty && here.frame.unusable_replies <= MAX_EMPTY_REPLIES {
                return self.ask_again(here, "Your reply was empty. Go on, and answer the user.");
            }
            return misbehaved(format!(
                "the model of {agent} gave an empty answer, with no text and no call"
            ));
        }

        self.finish(here, &turn.id, text)
    }

    fn ask_again<T>(&mut self, here: Here<'a>, message: &str) -> Flow<T> {
        self.record(Event::Corrected {
            frame: here.id.clone(),
            message: message.into(),
            bad_format: false,
        })
    }

    fn insist_on_handoff<T>(&mut self, here: Here<'a>) -> Flow<T> {
        if here.frame.format_corrections >= MAX_FORMAT_CORRECTIONS {
            return misbehaved(format!(
                "{} must hand off, and kept answering instead",
                here.agent.name
            ));
        }
        let names = text::quoted_list(
            here.agent
                .handoffs
                .iter()
                .map(|handoff| &handoff.signature.name),
        );
        self.record(Event::Corrected {
            frame: here.id.clone(),
            message: format!("Do not answer yourself. Call one of: {names}."),
            bad_format: true,
        })
    }

    /// The first successful result that `tool_use_behavior` makes final. After a failure the model is asked again.
    pub(super) fn answer_from_tool(&mut self, here: Here<'a>, turn: &Turn) -> Flow<Option<Value>> {
        let calls = turn
            .message
            .calls
            .iter()
            .enumerate()
            .filter(|(_, call)| here.agent.stop_at.includes(&call.name));
        for (id, output) in
            calls.filter_map(|(index, call)| Some((turn.id.nth("c", index), call.result.as_ref()?)))
        {
            match output.fate {
                Fate::Succeeded => return self.finish(here, &id, &output.text).map(Some),
                Fate::Withheld
                    if self
                        .state
                        .verdicts
                        .contains_key(&id.part("output").nth("g", 0)) =>
                {
                    self.guard_output(here, &id, &Value::Null)?;
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn finish(&mut self, here: Here<'a>, source: &Id, text: &str) -> Flow<Value> {
        let answer = match here.agent.output.as_ref().or(here.terms.output) {
            Some(schema) => self.structured(here, schema, text)?,
            None => text.into(),
        };
        // Guardrails come first, as a hook's reason is shown and may quote the answer.
        self.guard_output(here, source, &answer)?;
        match self.before_finish(here, source, &answer)? {
            Some(message) => self.record(Event::Corrected {
                frame: here.id.clone(),
                message,
                bad_format: false,
            }),
            None => Ok(answer),
        }
    }

    fn structured(&mut self, here: Here<'a>, schema: &Schema, text: &str) -> Flow<Value> {
        let json = text::without_fence(text);
        let parsed =
            serde_json::from_str(json).map_err(|error| format!("it is not JSON ({error})"));
        let parsed = parsed.and_then(|value| check_exact(json, &value).map(|()| value));
        let why = match parsed.and_then(|value| schema.accept(value, Leniency::Exact)) {
            Ok(answer) => return Ok(answer),
            Err(why) => why,
        };
        if here.frame.format_corrections >= MAX_FORMAT_CORRECTIONS {
            let tries = MAX_FORMAT_CORRECTIONS + 1;
            return misbehaved(format!(
                "the answer of {} did not fit its output_schema in {tries} tries: {why}",
                here.agent.name
            ));
        }
        let message = format!(
            "That answer is not valid: {why}. Answer with only a JSON object that fits this schema: {}",
            schema.json()
        );
        self.record(Event::Corrected {
            frame: here.id.clone(),
            message,
            bad_format: true,
        })
    }
}

//! Guardrails on messages and answers. One that cannot give a verdict trips.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};

use super::call::ToolCall;
use super::{FrameContext, FrameOptions, Halt, Planned, Planner};
use crate::error::Error;
use crate::journal::{Event, Id, Output, ToolStatus, UserMessage};
use crate::team::{Guardrail, Judge, Schema, as_text};

static VERDICT: LazyLock<Schema> = LazyLock::new(|| {
    let tripwire = json!({"type": "boolean", "description": "True if the text must be blocked."});
    let fields = Map::from_iter([
        ("tripwire".into(), tripwire),
        ("reason".into(), json!({"type": "string"})),
    ]);
    Schema::of_properties(fields, vec!["tripwire".into()])
});

#[derive(Clone, Copy, PartialEq)]
enum Judged {
    Message,
    Answer,
}

impl<'a> Planner<'a> {
    pub(super) fn guard_input(
        &mut self,
        context: FrameContext<'a>,
        message: &UserMessage,
    ) -> Planned<()> {
        let of_team = self
            .team
            .checks
            .input_guardrails
            .iter()
            .filter(|_| context.id.is_root());
        let guardrails: Vec<_> = of_team
            .chain(&context.agent.checks.input_guardrails)
            .collect();
        self.guard(
            context,
            &context.id.part("input"),
            guardrails,
            &message.text.as_str().into(),
            Judged::Message,
        )
    }

    /// What a user says to `ask_user` is a message like any other, however deep the agent that asked.
    pub(super) fn guard_answer_to_question(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        answer: &str,
    ) -> Planned<()> {
        let guardrails = self
            .team
            .checks
            .input_guardrails
            .iter()
            .chain(&context.agent.checks.input_guardrails)
            .collect();
        match self.guard(context, id, guardrails, &answer.into(), Judged::Message) {
            Err(Halt::Fail(blocked)) => Err(Halt::Abort(blocked)),
            other => other,
        }
    }

    /// The user reads a question as they read an answer, however deep the agent that asks.
    pub(super) fn guard_question(&mut self, call: &ToolCall<'a>, question: &Value) -> Planned<()> {
        let guardrails = self
            .team
            .checks
            .output_guardrails
            .iter()
            .chain(&call.context.agent.checks.output_guardrails);
        match self.guard(
            call.context,
            &call.id.part("asking"),
            guardrails.collect(),
            question,
            Judged::Answer,
        ) {
            Err(Halt::Fail(blocked)) => Err(Halt::Abort(blocked)),
            other => other,
        }
    }

    pub(super) fn output_guardrails(
        &self,
        context: FrameContext<'a>,
    ) -> impl Iterator<Item = &'a Guardrail> + use<'a> {
        let of_team = self
            .team
            .checks
            .output_guardrails
            .iter()
            .filter(move |_| context.id.is_root());
        of_team.chain(&context.agent.checks.output_guardrails)
    }

    /// `source` is the turn or the call that gave the answer.
    pub(super) fn guard_output(
        &mut self,
        context: FrameContext<'a>,
        source: &Id,
        answer: &Value,
    ) -> Planned<()> {
        self.guard(
            context,
            &source.part("output"),
            self.output_guardrails(context).collect(),
            answer,
            Judged::Answer,
        )
    }

    /// A result that would be the final answer is judged before it can appear in a step.
    pub(super) fn withhold_blocked_answer(
        &mut self,
        call: &ToolCall<'a>,
        output: Output,
    ) -> Planned<Output> {
        if output.status != ToolStatus::Succeeded
            || !call.context.agent.stop_at.includes(&call.written.name)
        {
            return Ok(output);
        }
        match self.guard_output(call.context, &call.id, &Value::from(&*output.text)) {
            Err(Halt::Fail(_)) => Ok(Output::new(
                ToolStatus::Withheld,
                "Output withheld by an output guardrail.",
            )),
            judged => judged.map(|()| output),
        }
    }

    /// Patterns go first, so that what they catch never reaches a program or a model.
    fn guard(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        mut guardrails: Vec<&'a Guardrail>,
        content: &Value,
        what: Judged,
    ) -> Planned<()> {
        guardrails.sort_by_key(|guardrail| !matches!(guardrail.judge, Judge::Pattern(_)));
        for (index, guardrail) in guardrails.into_iter().enumerate() {
            let (id, name) = (id.nth("g", index), &guardrail.name);
            let Some(verdict) = self.state.verdicts.get(&id) else {
                let reason = self.judge(context, &id, guardrail, content)?.map(|why| {
                    match (&guardrail.message, what) {
                        (Some(message), _) => message.clone(),
                        (None, Judged::Answer) if !matches!(guardrail.judge, Judge::Pattern(_)) => {
                            without_quotes(&why, &as_text(content.clone()))
                        }
                        (None, _) => why,
                    }
                });
                return self.record(Event::Judged {
                    id,
                    name: name.clone(),
                    reason,
                });
            };
            if let Some(reason) = verdict {
                let what = if what == Judged::Answer {
                    "answer"
                } else {
                    "message"
                };
                return Err(Halt::Fail(Error::guardrail(format!(
                    "the guardrail `{name}` blocked the {what}: {reason}"
                ))));
            }
        }
        Ok(())
    }

    /// Gives the reason if the guardrail trips.
    fn judge(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        guardrail: &'a Guardrail,
        content: &Value,
    ) -> Planned<Option<String>> {
        let text = as_text(content.clone());
        match &guardrail.judge {
            Judge::Pattern(pattern) => Ok((pattern.is_match(&text)
                || matches_inside(pattern, content))
            .then(|| "it matches a forbidden pattern".into())),
            Judge::Action(action) => Ok(self
                .consult(
                    id,
                    action,
                    json!({"agent": context.agent.name, "text": text}),
                )?
                .map_or_else(Some, |output| objection(&output))),
            Judge::Agent(agent) => {
                let (frame, options) = (
                    id.part("agent"),
                    FrameOptions {
                        output: Some(&VERDICT),
                        ..FrameOptions::default()
                    },
                );
                let answer =
                    self.nest(context, &frame, *agent, options, |_| Ok(Ok((text, false))))?;
                Ok(
                    match answer
                        .map(|answer| (answer["tripwire"].as_bool(), answer["reason"].as_str()))
                    {
                        Ok((Some(false), _)) => None,
                        Ok((Some(true), reason)) => {
                            Some(reason.unwrap_or("its tripwire was set").into())
                        }
                        Ok((None, _)) => Some("its answer has no `tripwire`".into()),
                        Err(why) => Some(format!("it gave no verdict: {why}")),
                    },
                )
            }
        }
    }
}

/// JSON's escapes would hide a line break or a quote from the pattern.
fn matches_inside(pattern: &Regex, value: &Value) -> bool {
    let matches = |inner: &Value| {
        inner.as_str().map_or_else(
            || matches_inside(pattern, inner),
            |text| pattern.is_match(text),
        )
    };
    value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(Map::values))
        .any(matches)
}

/// A reason is shown, so it may not repeat any stretch of the answer that it blocks.
fn without_quotes(reason: &str, answer: &str) -> String {
    const STRETCH: usize = 12;
    let stretch = answer.len().clamp(1, STRETCH);
    let stretches: HashSet<_> = answer.as_bytes().windows(stretch).collect();
    let mut quoted = vec![false; reason.len()];
    for (at, _) in reason
        .as_bytes()
        .windows(stretch)
        .enumerate()
        .filter(|(_, window)| stretches.contains(window))
    {
        quoted[at..at + stretch].fill(true);
    }
    let kept = reason
        .char_indices()
        .filter(|&(at, _)| !quoted[at] || at == 0 || !quoted[at - 1]);
    kept.map(|(at, c)| if quoted[at] { '…' } else { c })
        .collect()
}

/// An action that succeeds and yet says no has plainly not meant to let the text pass.
fn objection(output: &str) -> Option<String> {
    let said: Value = serde_json::from_str(output).unwrap_or_default();

    // Python prints `False`, and a shell script may well quote `"true"`.
    let says_no = output.trim().eq_ignore_ascii_case("false");
    let sets_tripwire = as_text(said["tripwire"].clone()).eq_ignore_ascii_case("true");

    (says_no || sets_tripwire).then(|| said["reason"].as_str().unwrap_or("it did not pass").into())
}

//! Guardrails on messages and answers. One that cannot give a verdict trips.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use super::call::ToolCall;
use super::{Flow, Halt, Here, Planner, Terms};
use crate::failure::Kind;
use crate::run::{Event, Fate, Id, Output, UserMessage};
use crate::team::{Guardrail, Judge, Schema, as_text};

static VERDICT: LazyLock<Schema> = LazyLock::new(|| {
    let tripwire = json!({"type": "boolean", "description": "True if the text must be blocked."});
    let fields = Map::from_iter([("tripwire".into(), tripwire), ("reason".into(), json!({"type": "string"}))]);
    Schema::of_properties(fields, vec!["tripwire".into()])
});

impl<'a> Planner<'a> {
    pub(super) fn guard_input(&mut self, here: Here<'a>, message: &UserMessage) -> Flow<()> {
        let of_team = self.team.checks.input_guardrails.iter().filter(|_| here.id.is_root());
        let guardrails = of_team.chain(&here.agent.checks.input_guardrails).collect();
        self.guard(here, &here.id.part("input"), guardrails, &message.text, "message")
    }

    pub(super) fn output_guardrails(&self, here: Here<'a>) -> impl Iterator<Item = &'a Guardrail> + use<'a> {
        let of_team = self.team.checks.output_guardrails.iter().filter(move |_| here.id.is_root());
        of_team.chain(&here.agent.checks.output_guardrails)
    }

    /// `source` is the turn or the call that gave the answer.
    pub(super) fn guard_output(&mut self, here: Here<'a>, source: &Id, answer: &Value) -> Flow<()> {
        let guardrails: Vec<_> = self.output_guardrails(here).collect();
        if guardrails.is_empty() {
            return Ok(());
        }
        self.guard(here, &source.part("output"), guardrails, &as_text(answer.clone()), "answer")
    }

    /// A result that would be the final answer is judged before it can appear in a step.
    pub(super) fn withhold_blocked_answer(&mut self, call: &ToolCall<'a>, output: Output) -> Flow<Output> {
        if output.fate != Fate::Succeeded || !call.here.agent.stop_at.includes(&call.written.name) {
            return Ok(output);
        }
        match self.guard_output(call.here, &call.id, &Value::from(&*output.text)) {
            Err(Halt::Fail(_)) => Ok(Output::new(Fate::Withheld, "Output withheld by an output guardrail.")),
            judged => judged.map(|()| output),
        }
    }

    /// Patterns go first, so that what they catch never reaches a program or a model.
    fn guard(
        &mut self,
        here: Here<'a>,
        id: &Id,
        mut guardrails: Vec<&'a Guardrail>,
        text: &str,
        what: &str,
    ) -> Flow<()> {
        guardrails.sort_by_key(|guardrail| !matches!(guardrail.judge, Judge::Pattern(_)));
        for (index, guardrail) in guardrails.into_iter().enumerate() {
            let (id, name) = (id.nth("g", index), &guardrail.name);
            let Some(verdict) = self.state.verdicts.get(&id) else {
                let reason =
                    self.judge(here, &id, guardrail, text)?.map(|why| guardrail.message.clone().unwrap_or(why));
                return self.record(Event::Judged { id, name: name.clone(), reason });
            };
            if let Some(reason) = verdict {
                return Err(Halt::Fail(
                    Kind::Guardrail.because(format!("the guardrail `{name}` blocked the {what}: {reason}")),
                ));
            }
        }
        Ok(())
    }

    /// Gives the reason if the guardrail trips.
    fn judge(&mut self, here: Here<'a>, id: &Id, guardrail: &'a Guardrail, text: &str) -> Flow<Option<String>> {
        match &guardrail.judge {
            Judge::Pattern(pattern) => Ok(pattern.is_match(text).then(|| "it matches a forbidden pattern".into())),
            Judge::Action(action) => {
                Ok(self.consult(id, action, json!({"agent": here.agent.name, "text": text}))?.err())
            }
            Judge::Agent(agent) => {
                let (frame, terms) = (id.part("agent"), Terms { max_turns: None, output: Some(&VERDICT) });
                let answer = self.nest(here, &frame, *agent, terms, |_| Ok(Ok((text.to_owned(), false))))?;
                Ok(match answer.map(|answer| (answer["tripwire"].as_bool(), answer["reason"].as_str())) {
                    Ok((Some(false), _)) => None,
                    Ok((Some(true), reason)) => Some(reason.unwrap_or("its tripwire was set").into()),
                    Ok((None, _)) => Some("its answer has no `tripwire`".into()),
                    Err(why) => Some(format!("it gave no verdict: {why}")),
                })
            }
        }
    }
}

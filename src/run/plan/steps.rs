//! An agent with `steps`. Each step is a frame or a job like any other, so pauses, crashes, budgets
//! and replay need nothing here.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::work::{Repeat, Subject};
use super::{Flow, Halt, Here, Planner, Terms, Work};
use crate::failure::Kind;
use crate::run::{Event, Fate, Id, Output};
use crate::team::{Action, Condition, FixedStep, Leniency, Scope, StepKind, ValueTemplate, as_text};

/// How many items of a `for_each` are worked on at once.
const AT_ONCE: usize = 16;

/// What a step's templates see.
#[derive(Clone)]
struct Flowing<'a> {
    input: &'a str,
    output: Arc<Value>,
    item: Option<Arc<Value>>,
    outputs: indexmap::IndexMap<&'a str, Arc<Value>>,
}

fn failed(step: &FixedStep, why: impl std::fmt::Display) -> Halt {
    Halt::Fail(Kind::Tool.because(format!("the step `{}` failed: {why}", step.name)))
}

impl<'a> Planner<'a> {
    pub(super) fn follow_steps(&mut self, here: Here<'a>) -> Flow<Value> {
        let input = here.frame.latest_message();
        let (id, mut flowing) = (
            here.id.part("steps"),
            Flowing { input, output: Arc::new(input.into()), item: None, outputs: Default::default() },
        );
        self.sequence(here, &id, &here.agent.steps, &mut flowing)?;
        let mut answer = Arc::unwrap_or_clone(flowing.output);
        if let Some(schema) = here.agent.output.as_ref().or(here.terms.output) {
            let unfit = |why| {
                Halt::Fail(
                    Kind::ModelBehavior
                        .because(format!("the last step of {} does not fit its output_schema: {why}", here.agent.name)),
                )
            };
            answer = schema.accept(answer, Leniency::Exact).map_err(unfit)?;
        }
        self.guard_output(here, &id, &answer).map(|()| answer)
    }

    fn sequence(&mut self, here: Here<'a>, id: &Id, steps: &'a [FixedStep], flowing: &mut Flowing<'a>) -> Flow<()> {
        steps.iter().enumerate().try_for_each(|(index, step)| self.step(here, &id.nth("s", index), step, flowing))
    }

    /// Takes `flowing` from before the step to after it.
    fn step(&mut self, here: Here<'a>, id: &Id, step: &'a FixedStep, flowing: &mut Flowing<'a>) -> Flow<()> {
        // A step that has begun has its input already.
        if let Some(input) = step.input.as_ref().filter(|_| !self.state.frames.contains_key(id)) {
            flowing.output = self.render(step, input, flowing)?.into();
        }
        flowing.output = match &step.kind {
            StepKind::Agent(agent) => {
                let terms = Terms { is_step: true, ..Terms::default() };
                let answer =
                    self.nest(here, id, *agent, terms, |_| Ok(Ok((as_text((*flowing.output).clone()), false))))?;
                answer.map_err(Halt::Fail)?.clone().into()
            }
            StepKind::Action { action, idempotent } => {
                self.action_step(here, id, step, (action, *idempotent), flowing)?.into()
            }
            StepKind::Parallel(branches) => self.parallel(here, id, branches, flowing)?.into(),
            StepKind::Repeat { steps, until, max } => {
                self.repeat(here, id, steps, (until.as_ref(), *max), flowing).map(|()| flowing.output.clone())?
            }
            StepKind::ForEach { items, step: each } => match self.render(step, items, flowing)? {
                Value::Array(items) => self.for_each(here, id, each, items, flowing)?.into(),
                other => {
                    return Err(failed(
                        step,
                        format!("`for_each` needs a list, and got {}", crate::text::excerpt(&other.to_string(), 80)),
                    ));
                }
            },
        };
        flowing.outputs.insert(&step.name, flowing.output.clone());
        Ok(())
    }

    fn scope_in(&self, flowing: &Flowing) -> Scope {
        let scope = self
            .scope()
            .with("input", &flowing.input)
            .with("output", &flowing.output)
            .with("outputs", &flowing.outputs);
        flowing.item.iter().fold(scope, |scope, item| scope.with("item", item))
    }

    fn render(&self, step: &FixedStep, template: &ValueTemplate, flowing: &Flowing) -> Flow<Value> {
        template.value(&self.scope_in(flowing)).map_err(|why| failed(step, why))
    }

    fn action_step(
        &mut self,
        here: Here<'a>,
        id: &Id,
        step: &FixedStep,
        (action, idempotent): (&Arc<Action>, bool),
        flowing: &Flowing,
    ) -> Flow<Value> {
        let Some(record) = self.state.call(id) else {
            let args = if flowing.output.is_object() {
                flowing.output.clone()
            } else {
                json!({"input": flowing.output}).into()
            };
            return self.record(Event::Called { id: id.clone(), tool: step.name.clone(), args, gate: None });
        };
        let output = match self.mocked(&step.name) {
            Some(output) => output,
            None if action.acts_outside() && !record.began && self.reads_redacted(action, flowing) => {
                Output::new(Fate::Refused, super::work::HOLDS_REDACTED)
            }
            None => {
                let job = self.job(
                    id,
                    Work::Action(action.clone()),
                    self.scope_in(flowing),
                    record.args.clone(),
                    super::work::MAX_CHECK_OUTPUT,
                );
                let subject = Subject { agent: here.agent, name: &step.name, args: &record.args };
                self.perform(job, Repeat { retries: 0, unless_approved: (!idempotent).then_some(subject) })?
            }
        };
        match record.fate {
            None => self.record_result(id.clone(), 0, output),
            Some(fate) if fate.is_error() => Err(failed(step, output.text)),
            Some(_) => Ok(serde_json::from_str(&output.text)
                .ok()
                .filter(|json: &Value| json.is_object() || json.is_array())
                .unwrap_or_else(|| (*output.text).into())),
        }
    }

    /// A step gets the output before it, and whatever else its templates name.
    fn reads_redacted(&self, action: &Action, flowing: &Flowing) -> bool {
        let others = [
            ("outputs", self.is_redacted(&flowing.outputs)),
            ("input", self.is_redacted(&flowing.input)),
            ("item", self.is_redacted(&flowing.item)),
        ];
        let is_named = |name| {
            action
                .written
                .to_string()
                .split("{{")
                .skip(1)
                .any(|rest| rest.split("}}").next().is_some_and(|inside| inside.contains(name)))
        };

        self.is_redacted(&flowing.output) || others.into_iter().any(|(name, is_redacted)| is_redacted && is_named(name))
    }

    fn parallel(
        &mut self,
        here: Here<'a>,
        id: &Id,
        branches: &'a [FixedStep],
        flowing: &mut Flowing<'a>,
    ) -> Flow<Value> {
        let ends = self.together(branches.iter().enumerate(), |planner, (index, branch)| {
            let mut own = flowing.clone();
            planner.step(here, &id.nth("b", index), branch, &mut own).map(|()| own)
        })?;
        let (before, mut by_name) = (flowing.outputs.clone(), Map::new());
        for (branch, end) in branches.iter().zip(ends) {
            by_name.insert(branch.name.clone(), (*end.output).clone());
            flowing.outputs.extend(
                end.outputs
                    .into_iter()
                    .filter(|(name, output)| before.get(name).is_none_or(|old| !Arc::ptr_eq(old, output))),
            );
        }
        Ok(by_name.into())
    }

    fn repeat(
        &mut self,
        here: Here<'a>,
        id: &Id,
        steps: &'a [FixedStep],
        (until, max): (Option<&Condition>, u64),
        flowing: &mut Flowing<'a>,
    ) -> Flow<()> {
        let mut doubt = String::new();
        for round in 0..max {
            self.sequence(here, &id.nth("r", round), steps, flowing)?;
            match until.map(|until| until.holds(&self.scope_in(flowing))) {
                Some(Ok(true)) => return Ok(()),
                Some(Err(why)) => doubt = format!(", as it cannot be evaluated: {why}"),
                _ => {}
            }
        }
        let unmet = |until: &Condition| {
            Kind::Budget.because(format!("`repeat` reached its max ({max}), and `{}` never held{doubt}", until.source))
        };
        until.map_or(Ok(()), |until| Err(Halt::Fail(unmet(until))))
    }

    fn for_each(
        &mut self,
        here: Here<'a>,
        id: &Id,
        step: &'a FixedStep,
        items: Vec<Value>,
        flowing: &Flowing<'a>,
    ) -> Flow<Value> {
        let mut open = 0;
        let outputs = self.together(items.into_iter().enumerate(), |planner, (index, item)| {
            if open == AT_ONCE {
                return Err(Halt::Wait);
            }
            let item = Arc::new(item);
            let mut own = Flowing { output: item.clone(), item: Some(item), ..flowing.clone() };
            let done = planner.step(here, &id.nth("i", index), step, &mut own);
            open += usize::from(matches!(done, Err(Halt::Wait)));
            done.map(|()| own.output)
        })?;
        Ok(json!(outputs))
    }
}

//! An agent with `steps`. Each step is a frame or a job like any other, so pauses, crashes, budgets
//! and replay need nothing here.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::step_cache::{ForEachProgress, StepContext, StepValue};
use super::work::{Repeat, Subject};
use super::{Flow, Halt, Here, Planner, Terms, Work};
use crate::failure::Kind;
use crate::run::{Event, Fate, Id, Output};
use crate::team::{
    Action, Condition, FixedStep, Leniency, Scope, StepKind, ValueTemplate, as_text,
};

/// How many items of a `for_each` are worked on at once.
const AT_ONCE: usize = 16;

fn failed(step: &FixedStep, why: impl std::fmt::Display) -> Halt {
    Halt::Fail(Kind::Tool.because(format!("the step `{}` failed: {why}", step.name)))
}

impl<'a> Planner<'a> {
    pub(super) fn follow_steps(&mut self, here: Here<'a>) -> Flow<Value> {
        let id = here.id.part("steps");
        let start = self
            .cache
            .contexts
            .entry(id.clone())
            .or_insert_with(|| StepContext::new(here.frame.latest_message()));

        let mut flowing = start.clone();
        self.sequence(here, &id, &here.agent.steps, &mut flowing)?;

        let mut answer = flowing.output.json.clone();
        if let Some(schema) = here.agent.output.as_ref().or(here.terms.output) {
            let unfit = |why| {
                Halt::Fail(Kind::ModelBehavior.because(format!(
                    "the last step of {} does not fit its output_schema: {why}",
                    here.agent.name
                )))
            };
            answer = schema.accept(answer, Leniency::Exact).map_err(unfit)?;
        }
        self.guard_output(here, &id, &answer).map(|()| answer)
    }

    fn sequence(
        &mut self,
        here: Here<'a>,
        id: &Id,
        steps: &'a [FixedStep],
        flowing: &mut StepContext,
    ) -> Flow<()> {
        for (index, step) in steps.iter().enumerate() {
            self.cached_step(here, &id.nth("s", index), step, flowing)?;
        }
        Ok(())
    }

    /// Like `step`, but a step that has finished is looked up and not worked out again.
    fn cached_step(
        &mut self,
        here: Here<'a>,
        id: &Id,
        step: &'a FixedStep,
        flowing: &mut StepContext,
    ) -> Flow<()> {
        if let Some(after) = self.cache.contexts.get(id) {
            *flowing = after.clone();
            return Ok(());
        }

        self.step(here, id, step, flowing)?;
        self.cache.contexts.insert(id.clone(), flowing.clone());
        Ok(())
    }

    /// Takes `flowing` from before the step to after it.
    fn step(
        &mut self,
        here: Here<'a>,
        id: &Id,
        step: &'a FixedStep,
        flowing: &mut StepContext,
    ) -> Flow<()> {
        // A step that has begun has its input already.
        if let Some(input) = &step.input
            && !self.state.frames.contains_key(id)
        {
            flowing.output = StepValue::new(self.render(step, input, flowing)?);
        }

        flowing.output = match &step.kind {
            StepKind::Agent(agent) => {
                let terms = Terms {
                    is_step: true,
                    ..Terms::default()
                };
                let answer = self.nest(here, id, *agent, terms, |_| {
                    Ok(Ok((as_text(flowing.output.json.clone()), false)))
                })?;
                StepValue::new(answer.map_err(Halt::Fail)?.clone())
            }
            StepKind::Action { action, idempotent } => {
                StepValue::new(self.action_step(here, id, step, (action, *idempotent), flowing)?)
            }
            StepKind::Parallel(branches) => {
                StepValue::new(self.parallel(here, id, branches, flowing)?)
            }
            StepKind::Repeat { steps, until, max } => {
                self.repeat(here, id, steps, (until.as_ref(), *max), flowing)?;
                flowing.output.clone()
            }
            StepKind::ForEach { items, step: each } => {
                let mut progress = match self.cache.loops.remove(id) {
                    Some(progress) => progress,
                    None => ForEachProgress::new(self.render_items(step, items, flowing)?),
                };
                let outputs = self.for_each(here, id, each, &mut progress, flowing);
                if outputs.is_err() {
                    self.cache.loops.insert(id.clone(), progress);
                }
                StepValue::new(outputs?)
            }
        };
        flowing
            .outputs
            .insert(step.name.clone(), flowing.output.clone());
        Ok(())
    }

    fn render_items(
        &self,
        step: &FixedStep,
        items: &ValueTemplate,
        flowing: &StepContext,
    ) -> Flow<Vec<Value>> {
        match self.render(step, items, flowing)? {
            Value::Array(items) => Ok(items),
            other => {
                let got = crate::text::excerpt(&other.to_string(), 80);
                Err(failed(
                    step,
                    format!("`for_each` needs a list, and got {got}"),
                ))
            }
        }
    }

    fn scope_in(&self, flowing: &StepContext) -> Scope {
        flowing.add_to(self.scope())
    }

    fn render(
        &self,
        step: &FixedStep,
        template: &ValueTemplate,
        flowing: &StepContext,
    ) -> Flow<Value> {
        template
            .value(&self.scope_in(flowing))
            .map_err(|why| failed(step, why))
    }

    fn action_step(
        &mut self,
        here: Here<'a>,
        id: &Id,
        step: &FixedStep,
        (action, idempotent): (&Arc<Action>, bool),
        flowing: &StepContext,
    ) -> Flow<Value> {
        let Some(record) = self.state.call(id) else {
            let output = &flowing.output.json;
            let args = if output.is_object() {
                output.clone()
            } else {
                json!({"input": output})
            }
            .into();
            return self.record(Event::Called {
                id: id.clone(),
                tool: step.name.clone(),
                args,
                gate: None,
            });
        };
        let output = match self.mocked(&step.name) {
            Some(output) => output,
            None if action.acts_outside()
                && !record.began
                && self.reads_redacted(action, flowing) =>
            {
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
                let subject = Subject {
                    agent: here.agent,
                    name: &step.name,
                    args: &record.args,
                };
                self.perform(
                    job,
                    Repeat {
                        retries: 0,
                        unless_approved: (!idempotent).then_some(subject),
                    },
                )?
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
    fn reads_redacted(&self, action: &Action, flowing: &StepContext) -> bool {
        let written = action.written.to_string();
        let is_named = |name| {
            written
                .split("{{")
                .skip(1)
                .filter_map(|rest| rest.split("}}").next())
                .any(|inside| inside.contains(name))
        };

        let mut read = vec![&flowing.output];
        if is_named("input") {
            read.push(&flowing.input);
        }
        if is_named("item") {
            read.extend(&flowing.item);
        }
        if is_named("outputs") {
            read.extend(flowing.outputs.values());
        }
        self.state.may_hold_redactions && read.iter().any(|value| value.has_redaction_marker())
    }

    fn parallel(
        &mut self,
        here: Here<'a>,
        id: &Id,
        branches: &'a [FixedStep],
        flowing: &mut StepContext,
    ) -> Flow<Value> {
        let ends = self.together(branches.iter().enumerate(), |planner, (index, branch)| {
            let mut own = flowing.clone();
            planner
                .cached_step(here, &id.nth("b", index), branch, &mut own)
                .map(|()| own)
        })?;
        let (before, mut by_name) = (flowing.outputs.clone(), Map::new());
        for (branch, end) in branches.iter().zip(ends) {
            by_name.insert(branch.name.clone(), end.output.json.clone());
            flowing
                .outputs
                .extend(end.outputs.into_iter().filter(|(name, output)| {
                    before.get(name).is_none_or(|old| !Arc::ptr_eq(old, output))
                }));
        }
        Ok(by_name.into())
    }

    fn repeat(
        &mut self,
        here: Here<'a>,
        id: &Id,
        steps: &'a [FixedStep],
        (until, max): (Option<&Condition>, u64),
        flowing: &mut StepContext,
    ) -> Flow<()> {
        let mut doubt = String::new();
        let (first_round, context) = self
            .cache
            .rounds
            .get(id)
            .cloned()
            .unwrap_or((0, flowing.clone()));
        *flowing = context;

        for round in first_round..max {
            self.cache
                .rounds
                .insert(id.clone(), (round, flowing.clone()));
            self.sequence(here, &id.nth("r", round), steps, flowing)?;
            match until.map(|until| until.holds(&self.scope_in(flowing))) {
                Some(Ok(true)) => return Ok(()),
                Some(Err(why)) => doubt = format!(", as it cannot be evaluated: {why}"),
                _ => {}
            }
        }

        let unmet = |until: &Condition| {
            Kind::Budget.because(format!(
                "`repeat` reached its max ({max}), and `{}` never held{doubt}",
                until.source
            ))
        };
        until.map_or(Ok(()), |until| Err(Halt::Fail(unmet(until))))
    }

    /// Advances the items that are open, and begins more as they end. One that fails does not stop the others.
    fn for_each(
        &mut self,
        here: Here<'a>,
        id: &Id,
        step: &'a FixedStep,
        progress: &mut ForEachProgress,
        flowing: &StepContext,
    ) -> Flow<Value> {
        let mut position = 0;
        while position < AT_ONCE
            && let Some(index) = progress.open_item(position)
        {
            let mut own = flowing.for_item(progress.item(index));
            match self.step(here, &id.nth("i", index), step, &mut own) {
                Ok(()) => progress.close(index, Ok(own.output)),
                Err(Halt::Fail(failure)) => progress.close(index, Err(failure)),
                Err(Halt::Wait) => position += 1,
                Err(abort @ Halt::Abort(_)) => return Err(abort),
            }
        }

        progress.result().ok_or(Halt::Wait)?.map_err(Halt::Fail)
    }
}

//! An agent with `steps`. Each step is a frame or a job like any other, so pauses, crashes, budgets
//! and replay need nothing here.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::step_cache::{ForEachProgress, StepValue, StepValues};
use super::work::{Repeat, Subject};
use super::{FrameContext, FrameOptions, Halt, Planned, Planner, Work};
use crate::error::Error;
use crate::journal::{Event, Id, Output, ToolStatus};
use crate::team::{
    Action, Condition, FixedStep, Leniency, Scope, StepKind, ValueTemplate, as_text,
};

/// How many items of a `for_each` are worked on at once.
const AT_ONCE: usize = 16;

fn failed(step: &FixedStep, why: impl std::fmt::Display) -> Halt {
    Halt::Fail(Error::tool(format!(
        "the step `{}` failed: {why}",
        step.name
    )))
}

impl<'a> Planner<'a> {
    pub(super) fn follow_steps(&mut self, context: FrameContext<'a>) -> Planned<Value> {
        let id = context.id.part("steps");
        let start = self
            .cache
            .contexts
            .entry(id.clone())
            .or_insert_with(|| StepValues::new(context.frame.latest_message()));

        let mut values = start.clone();
        self.sequence(context, &id, &context.agent.steps, &mut values)?;

        let mut answer = values.output.json.clone();
        if let Some(schema) = context.agent.output.as_ref().or(context.options.output) {
            let unfit = |why| {
                Halt::Fail(Error::model_behavior(format!(
                    "the last step of {} does not fit its output_schema: {why}",
                    context.agent.name
                )))
            };
            answer = schema.accept(answer, Leniency::Exact).map_err(unfit)?;
        }
        self.guard_output(context, &id, &answer).map(|()| answer)
    }

    fn sequence(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        steps: &'a [FixedStep],
        values: &mut StepValues,
    ) -> Planned<()> {
        for (index, step) in steps.iter().enumerate() {
            self.cached_step(context, &id.nth("s", index), step, values)?;
        }
        Ok(())
    }

    /// Like `step`, but a step that has finished is looked up and not worked out again.
    fn cached_step(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        step: &'a FixedStep,
        values: &mut StepValues,
    ) -> Planned<()> {
        if let Some(after) = self.cache.contexts.get(id) {
            *values = after.clone();
            return Ok(());
        }

        self.step(context, id, step, values)?;
        self.cache.contexts.insert(id.clone(), values.clone());
        Ok(())
    }

    /// Takes `flowing` from before the step to after it.
    fn step(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        step: &'a FixedStep,
        values: &mut StepValues,
    ) -> Planned<()> {
        // A step that has begun has its input already.
        if let Some(input) = &step.input
            && !self.state.frames.contains_key(id)
        {
            values.output = StepValue::new(self.render(step, input, values)?);
        }

        values.output = match &step.kind {
            StepKind::Agent(agent) => {
                let options = FrameOptions {
                    is_step: true,
                    ..FrameOptions::default()
                };
                let answer = self.nest(context, id, *agent, options, |_| {
                    Ok(Ok((as_text(values.output.json.clone()), false)))
                })?;
                StepValue::new(answer.map_err(Halt::Fail)?.clone())
            }
            StepKind::Action { action, idempotent } => StepValue::new(self.action_step(
                context,
                id,
                step,
                (action, *idempotent),
                values,
            )?),
            StepKind::Parallel(branches) => {
                StepValue::new(self.parallel(context, id, branches, values)?)
            }
            StepKind::Repeat { steps, until, max } => {
                self.repeat(context, id, steps, (until.as_ref(), *max), values)?;
                values.output.clone()
            }
            StepKind::ForEach { items, step: each } => {
                let mut progress = match self.cache.loops.remove(id) {
                    Some(progress) => progress,
                    None => ForEachProgress::new(self.render_items(step, items, values)?),
                };
                let outputs = self.for_each(context, id, each, &mut progress, values);
                if outputs.is_err() {
                    self.cache.loops.insert(id.clone(), progress);
                }
                StepValue::new(outputs?)
            }
        };
        values
            .outputs
            .insert(step.name.clone(), values.output.clone());
        Ok(())
    }

    fn render_items(
        &self,
        step: &FixedStep,
        items: &ValueTemplate,
        values: &StepValues,
    ) -> Planned<Vec<Value>> {
        match self.render(step, items, values)? {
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

    fn scope_in(&self, values: &StepValues) -> Scope {
        values.add_to(self.scope())
    }

    fn render(
        &self,
        step: &FixedStep,
        template: &ValueTemplate,
        values: &StepValues,
    ) -> Planned<Value> {
        template
            .value(&self.scope_in(values))
            .map_err(|why| failed(step, why))
    }

    fn action_step(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        step: &FixedStep,
        (action, idempotent): (&Arc<Action>, bool),
        values: &StepValues,
    ) -> Planned<Value> {
        let Some(record) = self.state.call(id) else {
            let output = &values.output.json;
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
                && self.reads_redacted(action, values) =>
            {
                Output::new(ToolStatus::Refused, super::work::HOLDS_REDACTED)
            }
            None => {
                let job = self.job(
                    id,
                    Work::Action(action.clone()),
                    self.scope_in(values),
                    record.args.clone(),
                    super::work::MAX_CHECK_OUTPUT,
                );
                let subject = Subject {
                    agent: context.agent,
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
        match record.status {
            None => self.record_result(id.clone(), 0, output),
            Some(status) if status.is_error() => Err(failed(step, output.text)),
            Some(_) => Ok(serde_json::from_str(&output.text)
                .ok()
                .filter(|json: &Value| json.is_object() || json.is_array())
                .unwrap_or_else(|| (*output.text).into())),
        }
    }

    /// A step gets the output before it, and whatever else its templates name.
    fn reads_redacted(&self, action: &Action, values: &StepValues) -> bool {
        let written = action.written.to_string();
        let is_named = |name| {
            written
                .split("{{")
                .skip(1)
                .filter_map(|rest| rest.split("}}").next())
                .any(|inside| inside.contains(name))
        };

        let mut read = vec![&values.output];
        if is_named("input") {
            read.push(&values.input);
        }
        if is_named("item") {
            read.extend(&values.item);
        }
        if is_named("outputs") {
            read.extend(values.outputs.values());
        }
        self.state.may_hold_redactions && read.iter().any(|value| value.has_redaction_marker())
    }

    fn parallel(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        branches: &'a [FixedStep],
        values: &mut StepValues,
    ) -> Planned<Value> {
        let ends = self.together(branches.iter().enumerate(), |planner, (index, branch)| {
            let mut own = values.clone();
            planner
                .cached_step(context, &id.nth("b", index), branch, &mut own)
                .map(|()| own)
        })?;
        let (before, mut by_name) = (values.outputs.clone(), Map::new());
        for (branch, end) in branches.iter().zip(ends) {
            by_name.insert(branch.name.clone(), end.output.json.clone());
            values
                .outputs
                .extend(end.outputs.into_iter().filter(|(name, output)| {
                    before.get(name).is_none_or(|old| !Arc::ptr_eq(old, output))
                }));
        }
        Ok(by_name.into())
    }

    fn repeat(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        steps: &'a [FixedStep],
        (until, max): (Option<&Condition>, u64),
        values: &mut StepValues,
    ) -> Planned<()> {
        let mut doubt = String::new();
        let (first_round, start) = self
            .cache
            .rounds
            .get(id)
            .cloned()
            .unwrap_or((0, values.clone()));
        *values = start;

        for round in first_round..max {
            self.cache
                .rounds
                .insert(id.clone(), (round, values.clone()));
            self.sequence(context, &id.nth("r", round), steps, values)?;
            match until.map(|until| until.holds(&self.scope_in(values))) {
                Some(Ok(true)) => return Ok(()),
                Some(Err(why)) => doubt = format!(", as it cannot be evaluated: {why}"),
                _ => {}
            }
        }

        let unmet = |until: &Condition| {
            Error::budget(format!(
                "`repeat` reached its max ({max}), and `{}` never held{doubt}",
                until.source
            ))
        };
        until.map_or(Ok(()), |until| Err(Halt::Fail(unmet(until))))
    }

    /// Advances the items that are open, and begins more as they end. One that fails does not stop the others.
    fn for_each(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        step: &'a FixedStep,
        progress: &mut ForEachProgress,
        values: &StepValues,
    ) -> Planned<Value> {
        let mut position = 0;
        while position < AT_ONCE
            && let Some(index) = progress.open_item(position)
        {
            let mut own = values.for_item(progress.item(index));
            match self.step(context, &id.nth("i", index), step, &mut own) {
                Ok(()) => progress.close(index, Ok(own.output)),
                Err(Halt::Fail(failure)) => progress.close(index, Err(failure)),
                Err(Halt::Wait) => position += 1,
                Err(abort @ Halt::Abort(_)) => return Err(abort),
            }
        }

        progress.result().ok_or(Halt::Wait)?.map_err(Halt::Fail)
    }
}

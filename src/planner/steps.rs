//! Runs an agent that has fixed `steps`. Each step is a frame or a job like any other, so pauses,
//! crashes, budgets and replay need nothing here.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::approval::ApprovalSubject;
use super::attempts::{REDACTED_INPUT, RetryPolicy};
use super::context::{FrameContext, FrameOptions};
use super::job::MAX_CHECK_OUTPUT;
use super::nested::{NestedResult, Opening};
use super::step_cache::{ForEachProgress, StepValue, StepValues};
use super::{Halt, Planned, Planner, Work};
use crate::error::Error;
use crate::journal::{Event, Id, Output, Segment, ToolStatus};
use crate::team::{
    Action, AgentId, Condition, FixedStep, Leniency, Scope, StepKind, ValueTemplate, as_text,
};
use crate::text;

/// How many items of a `for_each` are worked on at once.
const MAX_CONCURRENT_ITEMS: usize = 16;

/// Returns the failure of a frame whose `step` went wrong.
fn step_failure(step: &FixedStep, reason: impl std::fmt::Display) -> Halt {
    Halt::Fail(Error::tool(format!(
        "the step `{}` failed: {reason}",
        step.name
    )))
}

impl<'a> Planner<'a> {
    /// Runs the agent's steps, and returns the last one's output as the answer.
    pub(super) fn run_steps(&mut self, context: FrameContext<'a>) -> Planned<Value> {
        let id = Segment::steps().under(context.id);
        let start = self
            .cache
            .values
            .entry(id.clone())
            .or_insert_with(|| StepValues::new(context.frame.latest_message()));

        let mut values = start.clone();
        self.run_sequence(context, &id, &context.agent.steps, &mut values)?;

        let mut answer = values.output.json.clone();
        if let Some(schema) = context.output_schema() {
            let schema_failure = |reason| {
                Halt::Fail(Error::model_behavior(format!(
                    "the last step of {} does not fit its output_schema: {reason}",
                    context.agent.name
                )))
            };
            answer = schema
                .accept(answer, Leniency::Exact)
                .map_err(schema_failure)?;
        }

        self.guard_output(context, &id, &answer)?;
        Ok(answer)
    }

    /// Runs `steps` one after another.
    fn run_sequence(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        steps: &'a [FixedStep],
        values: &mut StepValues,
    ) -> Planned<()> {
        for (index, step) in steps.iter().enumerate() {
            self.run_cached_step(context, &Segment::step(index).under(id), step, values)?;
        }
        Ok(())
    }

    /// Works like `run_step`, but looks a finished step up instead of working it out again.
    fn run_cached_step(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        step: &'a FixedStep,
        values: &mut StepValues,
    ) -> Planned<()> {
        if let Some(after) = self.cache.values.get(id) {
            *values = after.clone();
            return Ok(());
        }

        self.run_step(context, id, step, values)?;
        self.cache.values.insert(id.clone(), values.clone());
        Ok(())
    }

    /// Runs one step, and updates `values` with its output.
    fn run_step(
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
                StepValue::new(self.run_agent_step(context, id, *agent, values)?)
            }
            StepKind::Action { action, idempotent } => {
                let output =
                    self.run_action_step(context, id, step, action, *idempotent, values)?;
                StepValue::new(output)
            }
            StepKind::Parallel(branches) => {
                StepValue::new(self.run_parallel(context, id, branches, values)?)
            }
            StepKind::Repeat { steps, until, max } => {
                self.run_repeat(context, id, steps, until.as_ref(), *max, values)?;
                values.output.clone()
            }
            StepKind::ForEach { items, step: body } => {
                let mut progress = match self.cache.loops.remove(id) {
                    Some(progress) => progress,
                    None => ForEachProgress::new(self.render_items(step, items, values)?),
                };
                let outputs = self.run_for_each(context, id, body, &mut progress, values);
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

    /// Runs `agent` on the previous step's output, and returns its answer.
    fn run_agent_step(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        agent: AgentId,
        values: &StepValues,
    ) -> Planned<Value> {
        let options = FrameOptions {
            is_step: true,
            ..FrameOptions::default()
        };
        let opening = |_: &mut Self| {
            let message = as_text(values.output.json.clone());
            Ok(Opening::fresh(message))
        };

        match self.run_nested(context, id, agent, options, opening)? {
            NestedResult::Answered(answer) => Ok(answer.clone()),
            NestedResult::Failed(error) => Err(Halt::Fail(error)),
        }
    }

    /// Evaluates the list that a `for_each` goes through.
    fn render_items(
        &self,
        step: &FixedStep,
        items: &ValueTemplate,
        values: &StepValues,
    ) -> Planned<Vec<Value>> {
        match self.render(step, items, values)? {
            Value::Array(items) => Ok(items),
            other => {
                let got = text::excerpt(&other.to_string(), 80);
                Err(step_failure(
                    step,
                    format!("`for_each` needs a list, and got {got}"),
                ))
            }
        }
    }

    /// Returns the variables that a step's templates and conditions see.
    fn step_scope(&self, values: &StepValues) -> Scope {
        values.add_to(self.scope())
    }

    /// Evaluates one of the step's templates. An error fails the step.
    fn render(
        &self,
        step: &FixedStep,
        template: &ValueTemplate,
        values: &StepValues,
    ) -> Planned<Value> {
        template
            .value(&self.step_scope(values))
            .map_err(|reason| step_failure(step, reason))
    }

    /// Runs an action on the previous step's output. It is journaled like a tool call.
    fn run_action_step(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        step: &FixedStep,
        action: &Arc<Action>,
        idempotent: bool,
        values: &StepValues,
    ) -> Planned<Value> {
        let Some(record) = self.state.call(id) else {
            let output = &values.output.json;
            let args = if output.is_object() {
                output.clone()
            } else {
                json!({"input": output})
            };
            return self.record(Event::Called {
                id: id.clone(),
                tool: step.name.clone(),
                args: args.into(),
                approval_reason: None,
            });
        };

        let may_need_approval = false;
        let output = if let Some(output) = self.intercept(&step.name, may_need_approval)? {
            output
        } else if action.may_have_side_effects()
            && !record.began
            && self.reads_redacted(action, values)
        {
            Output::new(ToolStatus::Refused, REDACTED_INPUT)
        } else {
            let work = Work::Action(action.clone());
            let scope = self.step_scope(values);
            let job = self.job(id, work, scope, record.args.clone(), MAX_CHECK_OUTPUT);
            let subject = ApprovalSubject {
                agent: context.agent,
                name: &step.name,
                args: &record.args,
            };
            let policy = RetryPolicy {
                retries: 0,
                rerun_approval: (!idempotent).then_some(subject),
            };
            self.perform(job, policy)?
        };

        match record.status {
            None => self.record_result(id.clone(), 0, output),
            Some(status) if status.is_error() => Err(step_failure(step, output.text)),
            Some(_) => Ok(parse_action_output(&output)),
        }
    }

    /// Returns whether redaction may have changed what `action` reads: the previous step's output,
    /// and whatever else its templates name.
    fn reads_redacted(&self, action: &Action, values: &StepValues) -> bool {
        let written = action.written.to_string();
        let is_named = |name| {
            let after_openings = written.split("{{").skip(1);
            let mut expressions = after_openings.filter_map(|rest| rest.split("}}").next());
            expressions.any(|expression| expression.contains(name))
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

    /// Runs `branches` concurrently, and returns an object of their outputs by name.
    fn run_parallel(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        branches: &'a [FixedStep],
        values: &mut StepValues,
    ) -> Planned<Value> {
        let results = self.join_all(branches.iter().enumerate(), |planner, (index, branch)| {
            let mut branch_values = values.clone();
            planner.run_cached_step(
                context,
                &Segment::branch(index).under(id),
                branch,
                &mut branch_values,
            )?;
            Ok(branch_values)
        })?;

        let outputs_before = values.outputs.clone();
        let mut by_name = Map::new();
        for (branch, branch_values) in branches.iter().zip(results) {
            by_name.insert(branch.name.clone(), branch_values.output.json.clone());

            // Only what a branch has changed is merged, or it would undo its siblings' outputs.
            for (name, output) in branch_values.outputs {
                let before = outputs_before.get(&name);
                if before.is_none_or(|before| !Arc::ptr_eq(before, &output)) {
                    values.outputs.insert(name, output);
                }
            }
        }
        Ok(by_name.into())
    }

    /// Runs `steps` until `until` holds, at most `max` times. It fails if `until` never holds.
    fn run_repeat(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        steps: &'a [FixedStep],
        until: Option<&Condition>,
        max: u64,
        values: &mut StepValues,
    ) -> Planned<()> {
        let mut first_round = 0;
        if let Some((round, values_at_start)) = self.cache.rounds.get(id) {
            first_round = *round;
            *values = values_at_start.clone();
        }

        let mut error_note = String::new();
        for round in first_round..max {
            self.cache
                .rounds
                .insert(id.clone(), (round, values.clone()));
            self.run_sequence(context, &Segment::round(round).under(id), steps, values)?;
            match until.map(|until| until.holds(&self.step_scope(values))) {
                Some(Ok(true)) => return Ok(()),
                Some(Err(reason)) => error_note = format!(", as it cannot be evaluated: {reason}"),
                _ => {}
            }
        }

        let Some(until) = until else {
            return Ok(());
        };
        let message = format!(
            "`repeat` reached its max ({max}), and `{}` never held{error_note}",
            until.source
        );
        Err(Halt::Fail(Error::budget(message)))
    }

    /// Advances the items that are open, and begins more as they end. One that fails does not stop
    /// the others.
    fn run_for_each(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        step: &'a FixedStep,
        progress: &mut ForEachProgress,
        values: &StepValues,
    ) -> Planned<Value> {
        let mut position = 0;
        while position < MAX_CONCURRENT_ITEMS
            && let Some(index) = progress.open_item(position)
        {
            let mut item_values = values.for_item(progress.item(index));
            match self.run_step(
                context,
                &Segment::item(index).under(id),
                step,
                &mut item_values,
            ) {
                Ok(()) => progress.close(index, Ok(item_values.output)),
                Err(Halt::Fail(error)) => progress.close(index, Err(error)),
                Err(Halt::Wait) => position += 1,
                Err(abort @ Halt::Abort(_)) => return Err(abort),
            }
        }

        match progress.result() {
            Some(result) => result.map_err(Halt::Fail),
            None => Err(Halt::Wait),
        }
    }
}

/// Returns an action's output as a step's value. Unless the action says whether it gave JSON, only
/// an object or a list is taken as JSON.
fn parse_action_output(output: &Output) -> Value {
    match (serde_json::from_str(&output.text), output.is_json) {
        (Ok(json), Some(true)) => json,
        (Ok(json @ (Value::Object(_) | Value::Array(_))), None) => json,
        _ => Value::from(&*output.text),
    }
}

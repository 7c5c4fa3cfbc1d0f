//! Runs an agent that has fixed `steps`. Each step is a frame or a job like any other, so pauses,
//! crashes, budgets and replay need nothing here.

use std::sync::Arc;

use serde_json::{Value, json};

use super::approval::ApprovalSubject;
use super::attempts::{REDACTED_INPUT, RetryPolicy};
use super::context::{FrameContext, FrameOptions};
use super::job::MAX_CHECK_OUTPUT;
use super::nested::{NestedResult, Opening};
use super::session_state::Writes;
use super::step_cache::{StepValue, StepValues};
use super::{Halt, Planned, Planner, Work};
use crate::error::Error;
use crate::journal::{Event, Id, Output, Segment, ToolStatus};
use crate::team::{Action, AgentId, FixedStep, Leniency, Scope, StepKind, ValueTemplate, as_text};

/// Returns the failure of a frame whose `step` went wrong.
pub(super) fn step_failure(step: &FixedStep, reason: impl std::fmt::Display) -> Halt {
    Halt::Fail(Error::tool(format!(
        "the step `{}` failed: {reason}",
        step.name
    )))
}

impl<'a> Planner<'a> {
    /// Runs the agent's steps, and returns the last one's output as the answer.
    pub(super) fn run_steps(&mut self, context: FrameContext<'a>) -> Planned<Value> {
        let id = Segment::steps().under(context.id);
        let start = self.cache.values.entry(id.clone()).or_insert_with(|| {
            StepValues::new(
                context.frame.latest_message(),
                context.frame.session_state.clone(),
            )
        });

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
    pub(super) fn run_sequence(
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
    pub(super) fn run_cached_step(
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

    /// Runs one step or skips it, and updates `values`. A skipped step leaves `output` as it was.
    pub(super) fn run_step(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        step: &'a FixedStep,
        values: &mut StepValues,
    ) -> Planned<()> {
        if let Some(state) = self.state.skipped_steps.get(id) {
            values.state = state.clone();
            values
                .outputs
                .insert(step.name.clone(), StepValue::new(Value::Null));
            return Ok(());
        }

        let skipped = |error| Event::Skipped {
            id: id.clone(),
            name: step.name.clone(),
            error,
        };

        // Running a step and skipping it can both do harm, so a `when` with a mistake does neither.
        if let Some(when) = &step.when {
            let holds = when.holds(&self.step_scope(values)).map_err(|reason| {
                step_failure(step, format!("its `when` cannot be evaluated: {reason}"))
            })?;
            if !holds {
                return self.record(skipped(None));
            }
        }

        match self.perform_step(context, id, step, values) {
            Err(Halt::Fail(error)) if step.skips_on_error && self.may_skip(id) => {
                self.record(skipped(Some(error.message)))
            }
            result => result,
        }
    }

    /// Returns whether the failed step `id` may be skipped. It may not if a guardrail inside it has
    /// tripped, or if a call may have taken effect, which a later step might then repeat.
    fn may_skip(&self, id: &Id) -> bool {
        let state = self.state;
        let mut verdicts = state.verdicts.iter();
        let has_tripped = verdicts.any(|(check, reason)| reason.is_some() && check.is_inside(id));

        let unknown = &state.unknown_outcome_calls;
        let mut calls = state.call_index.iter();
        let has_unknown_outcome = !unknown.is_empty()
            && calls
                .any(|(call, index)| unknown.contains(index) && (call == id || call.is_inside(id)));

        !has_tripped && !has_unknown_outcome
    }

    /// Runs a step that is not skipped, and applies its writes to the state.
    fn perform_step(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        step: &'a FixedStep,
        values: &mut StepValues,
    ) -> Planned<()> {
        // An agent that has begun has its input already, so only `set` can still need it.
        if let Some(input) = &step.input
            && (step.set.is_some() || !self.state.frames.contains_key(id))
        {
            values.output = StepValue::new(self.render(step, input, values)?);
        }
        let input = values.output.clone();

        let mut action_output = None;
        values.output = match &step.kind {
            StepKind::Agent(agent) => {
                StepValue::new(self.run_agent_step(context, id, step, *agent, values)?)
            }
            StepKind::Action { action, idempotent } => {
                let output =
                    self.run_action_step(context, id, step, action, *idempotent, values)?;
                StepValue::new(parse_action_output(action_output.insert(output)))
            }
            StepKind::Parallel(branches) => {
                StepValue::new(self.run_parallel(context, id, branches, values)?)
            }
            StepKind::Repeat(repeat) => {
                self.run_repeat(context, id, repeat, values)?;
                values.output.clone()
            }
            StepKind::ForEach { items, step: body } => {
                StepValue::new(self.run_for_each(context, id, items, body, values)?)
            }
        };
        values
            .outputs
            .insert(step.name.clone(), values.output.clone());

        let writes = Writes {
            by_function: action_output.as_ref().and_then(|it| it.changes.as_deref()),
            set: step.set.as_deref(),
        };
        if writes.is_empty() {
            return Ok(());
        }

        // The step goes on only from a write that is in the journal.
        let Some(write) = self.state.writes.get(id) else {
            // An action's `result` is parsed as a tool's is, so that `false` is not a true string.
            let result = action_output
                .as_ref()
                .map_or_else(|| values.output.json.clone(), Output::parsed);
            let scope = self
                .step_scope(values)
                .with("args", &as_args(&input.json))
                .with("result", &result);
            let _ = self.write_state(id, writes, scope);
            return Err(Halt::Wait);
        };
        values.state = write
            .result
            .clone()
            .map_err(|reason| step_failure(step, reason))?;
        Ok(())
    }

    /// Runs `agent` on the previous step's output, and returns its answer.
    fn run_agent_step(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        step: &FixedStep,
        agent: AgentId,
        values: &mut StepValues,
    ) -> Planned<Value> {
        let options = FrameOptions {
            is_step: true,
            ..FrameOptions::default()
        };
        let opening = |_: &mut Self| {
            Ok(Opening::Ready {
                message: as_text(values.output.json.clone()),
                inherits: step.propagate_session,
            })
        };

        match self.run_nested(context, id, agent, options, opening)? {
            NestedResult::Answered(answer) => {
                values.state = self.state.frames[id].session_state.clone();
                Ok(answer.clone())
            }
            NestedResult::Failed(error) => Err(Halt::Fail(error)),
        }
    }

    /// Returns the variables that a step's templates and conditions see.
    pub(super) fn step_scope(&self, values: &StepValues) -> Scope {
        values.add_to(self.scope())
    }

    /// Evaluates one of the step's templates. An error fails the step.
    pub(super) fn render(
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
    ) -> Planned<Output> {
        let Some(record) = self.state.call(id) else {
            return self.record(Event::Called {
                id: id.clone(),
                tool: step.name.clone(),
                args: as_args(&values.output.json).into(),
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
            let mut job = self.job(id, work, scope, record.args.clone(), MAX_CHECK_OUTPUT);
            if step.propagate_session {
                job = job.with_messages(&context.frame.view);
            }
            let subject = ApprovalSubject {
                agent: context.agent,
                name: &step.name,
                args: &record.args,
                tool: None,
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
            Some(_) => Ok(output),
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
}

/// Returns a step's input as an action gets it: an object as it is, and anything else as `input`.
fn as_args(input: &Value) -> Value {
    if input.is_object() {
        input.clone()
    } else {
        json!({"input": input})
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

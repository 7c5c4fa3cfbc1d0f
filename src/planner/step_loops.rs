//! Runs the steps that hold other steps: `parallel`, `repeat` and `for_each`.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::context::FrameContext;
use super::step_cache::{ForEachProgress, StepValues};
use super::steps::step_failure;
use super::{Halt, Planned, Planner};
use crate::error::Error;
use crate::journal::{Id, Segment, SessionState};
use crate::team::{FixedStep, Repeat, ValueTemplate};
use crate::text;

/// How many items of a `for_each` are worked on at once.
const MAX_CONCURRENT_ITEMS: usize = 16;

impl<'a> Planner<'a> {
    /// Runs `branches` concurrently, and returns an object of their outputs by name.
    pub(super) fn run_parallel(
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
            let output = &branch_values.outputs[&branch.name];
            by_name.insert(branch.name.clone(), output.json.clone());
            SessionState::advance(&mut values.state, &branch_values.state);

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

    /// Runs rounds until `until` holds, or `max` is reached.
    pub(super) fn run_repeat(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        repeat: &'a Repeat,
        values: &mut StepValues,
    ) -> Planned<()> {
        let Repeat {
            steps, until, max, ..
        } = repeat;

        let mut first_round = 0;
        if let Some((round, values_at_start)) = self.cache.rounds.get(id) {
            first_round = *round;
            *values = values_at_start.clone();
        }

        let mut error_note = String::new();
        for round in first_round..*max {
            self.cache
                .rounds
                .insert(id.clone(), (round, values.clone()));
            self.run_sequence(context, &Segment::round(round).under(id), steps, values)?;
            match until
                .as_ref()
                .map(|until| until.holds(&self.step_scope(values)))
            {
                Some(Ok(true)) => return Ok(()),
                Some(Err(reason)) => error_note = format!(", as it cannot be evaluated: {reason}"),
                _ => {}
            }
        }

        let Some(until) = until else {
            return Ok(());
        };
        if repeat.continues_at_max && error_note.is_empty() {
            return Ok(());
        }

        let message = format!(
            "`repeat` reached its max ({max}), and `{}` never held{error_note}",
            until.source
        );
        Err(Halt::Fail(Error::budget(message)))
    }

    /// Runs `body` for each of `items`, and returns the outputs of those that were not skipped.
    pub(super) fn run_for_each(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        items: &ValueTemplate,
        body: &'a FixedStep,
        values: &mut StepValues,
    ) -> Planned<Value> {
        let mut progress = match self.cache.loops.remove(id) {
            Some(progress) => progress,
            None => ForEachProgress::new(
                self.render_items(body, items, values)?,
                values.state.clone(),
            ),
        };

        let outputs = self.advance_items(context, id, body, &mut progress, values);
        if outputs.is_ok() {
            values.state = progress.state;
        } else {
            self.cache.loops.insert(id.clone(), progress);
        }
        outputs
    }

    /// Advances the items that are open, and begins more as they end. One that fails does not stop
    /// the others.
    fn advance_items(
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
            let item_id = Segment::item(index).under(id);

            match self.run_step(context, &item_id, step, &mut item_values) {
                Ok(()) => {
                    let has_run = !self.state.skipped_steps.contains_key(&item_id);
                    SessionState::advance(&mut progress.state, &item_values.state);
                    progress.close(index, has_run.then_some(Ok(item_values.output)));
                }
                Err(Halt::Fail(error)) => progress.close(index, Some(Err(error))),
                Err(Halt::Wait) => position += 1,
                Err(abort @ Halt::Abort(_)) => return Err(abort),
            }
        }

        match progress.result() {
            Some(result) => result.map_err(Halt::Fail),
            None => Err(Halt::Wait),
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
}

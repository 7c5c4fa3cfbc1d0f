//! Decides which version of the session's state a template sees, and applies `set`.
//!
//! The planner evaluates templates again in every pass, so each must see the same state each time.
//! The calls of a reply see the state from before that reply, and a step sees what the steps
//! before it left. A write is evaluated only once, against the latest state, and is journaled.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{Effect, Planner};
use crate::journal::{Event, Id, Output, SessionState, WriteResult};
use crate::team::{Assignments, Scope};

/// What a call, a handoff or a step has to write after its success.
pub(super) struct Writes<'w> {
    /// The fields that its Python function wrote through the context. These come first.
    pub by_function: Option<&'w Map<String, Value>>,
    /// Its `set` block.
    pub set: Option<&'w Assignments>,
}

impl Writes<'_> {
    /// Returns whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.by_function.is_none() && self.set.is_none()
    }
}

impl Planner<'_> {
    /// Runs `plan` with `state` as the one that templates see.
    pub(super) fn seeing<T>(
        &mut self,
        state: Arc<SessionState>,
        plan: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = std::mem::replace(&mut self.visible_state, state);
        let planned = plan(self);
        self.visible_state = outer;
        planned
    }

    /// Returns how the write of `id` ended, and emits its event if the journal does not have it.
    ///
    /// `scope` holds the variables of the `set` block, apart from `state`.
    pub(super) fn write_state(&mut self, id: &Id, writes: Writes, scope: Scope) -> WriteResult {
        if let Some(write) = self.state.writes.get(id) {
            return write.result.clone();
        }

        let (changes, error) = match self.changes_of(writes, scope) {
            Ok(changes) => (changes, None),
            Err(reason) => (Map::new(), Some(reason)),
        };

        // A later write in this same pass must build on this one.
        if !changes.is_empty() {
            self.latest_state = self.latest_state.with_changes(changes.clone());
        }
        self.effects.push(Effect::Record(Event::StateSet {
            id: id.clone(),
            changes,
            error: error.clone(),
        }));

        match error {
            Some(reason) => Err(reason),
            None => Ok(self.latest_state.clone()),
        }
    }

    /// Writes for a call or a handoff that gave `output`, and returns what the model is told.
    pub(super) fn write_and_tell(
        &mut self,
        id: &Id,
        writes: Writes,
        scope: Scope,
        output: Output,
    ) -> Output {
        let Err(reason) = self.write_state(id, writes, scope) else {
            return output;
        };

        let text = format!(
            "{}\n[Nothing was stored in the session's state: {reason}.]",
            output.text
        );
        Output {
            text: text.into(),
            ..output
        }
    }

    /// Returns the fields that `writes` change in the latest state, or why they are refused.
    fn changes_of(&self, writes: Writes, scope: Scope) -> Result<Map<String, Value>, String> {
        let mut values = writes.by_function.cloned().unwrap_or_default();

        if let Some(set) = writes.set {
            let state = self.latest_state.with_changes(values.clone());
            let scope = scope.with_value("state", Some(state.for_templates()));
            let assigned = set.evaluate(&scope);
            values.extend(assigned.map_err(|reason| format!("`set` failed ({reason})"))?);
        }

        // A tool would later run with the changed text.
        if self.is_redacted(&values) {
            return Err("a value held a secret, which cannot be stored".into());
        }
        self.team.state.changes(&self.latest_state.values, values)
    }
}

//! Folds the writes to the session's state, and the skipping of steps.

use serde_json::{Map, Value};

use super::{NO_DURATION, StepIndex};
use crate::journal::state::Write;
use crate::journal::{Detail, Id, Segment, State};

impl State {
    /// Applies the changes of a write, and gives it a step unless it did nothing.
    pub(super) fn on_state_set(
        &mut self,
        id: Id,
        changes: Map<String, Value>,
        error: Option<String>,
    ) -> Option<StepIndex> {
        if !changes.is_empty() {
            self.written_fields.extend(changes.keys().cloned());
            self.session_state = self.session_state.with_changes(changes.clone());
        }
        let result = match &error {
            Some(reason) => Err(reason.clone()),
            None => Ok(self.session_state.clone()),
        };

        if let Some(&call) = self.call_index.get(&id) {
            self.calls[call].write_was_refused = error.is_some();
        }

        let mut step = None;
        if !changes.is_empty() || error.is_some() {
            let step_id = Segment::state_write().under(&id);
            step = self.add_step(step_id, NO_DURATION, Detail::State { changes, error });
        }

        // A call's write comes before its result in the journal, and is shown after it.
        let is_call_open = self.call(&id).is_some_and(|call| call.status.is_none());
        self.writes.insert(id, Write { result, step });
        if is_call_open { None } else { step }
    }

    /// Returns the step of the write that waits to be shown after the result of the call `id`.
    pub(super) fn write_step_after(&self, id: &Id) -> Option<StepIndex> {
        self.call(id)?;
        self.writes.get(id)?.step
    }

    /// Marks a fixed step as skipped.
    pub(super) fn on_skipped(
        &mut self,
        id: Id,
        name: String,
        error: Option<String>,
    ) -> Option<StepIndex> {
        self.skipped_steps
            .insert(id.clone(), self.session_state.clone());

        // The frame of a failed agent is never used again. Without it, the step belongs to the
        // agent that lists it.
        self.frames.remove(&id);
        self.add_step(id, NO_DURATION, Detail::Skipped { name, error })
    }
}

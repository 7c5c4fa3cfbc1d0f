//! The values of the team's `state` fields, which a session keeps from run to run.

use std::sync::{Arc, OnceLock};

use minijinja::value::Serde;
use serde_json::{Map, Value};

/// The session's state at one point of a run. A write makes a new one, so work that began earlier
/// can go on seeing the old.
#[derive(Default)]
pub struct SessionState {
    /// Each field's value.
    pub values: Map<String, Value>,
    /// How many writes of this run came before. It tells which of two states is the later.
    version: u64,
    for_templates: OnceLock<minijinja::Value>,
}

/// How a write ended: with the state that it left, or with the reason why it was refused.
pub type WriteResult = Result<Arc<SessionState>, String>;

impl SessionState {
    /// Returns the state that follows from this one and `changes`.
    pub fn with_changes(&self, changes: Map<String, Value>) -> Arc<Self> {
        let mut values = self.values.clone();
        values.extend(changes);
        Arc::new(Self {
            values,
            version: self.version + 1,
            for_templates: OnceLock::new(),
        })
    }

    /// Replaces `state` with `other`, if that is the later of the two.
    pub fn advance(state: &mut Arc<Self>, other: &Arc<Self>) {
        if other.version > state.version {
            *state = other.clone();
        }
    }

    /// Returns the values in the form that templates read.
    pub fn for_templates(&self) -> &minijinja::Value {
        self.for_templates
            .get_or_init(|| Serde(&self.values).into())
    }
}

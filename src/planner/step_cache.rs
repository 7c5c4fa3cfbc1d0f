//! What the planner remembers of fixed steps from one pass to the next.
//!
//! All of it can be worked out from the journal again. Without it, each pass would walk every
//! finished step.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use minijinja::value::Serde;
use serde_json::Value;

use crate::error::Error;
use crate::journal::{Id, SessionState};
use crate::team::Scope;
use crate::text;

/// Memoised results of earlier passes. It is valid for one run, until that run is resumed.
#[derive(Default)]
pub struct PlanCache {
    /// The variables that every template sees.
    pub(super) scope: OnceLock<Scope>,
    /// The values after each finished step, and before the first.
    pub(super) values: HashMap<Id, StepValues>,
    /// The round that each `repeat` is in, with the values at its start.
    pub(super) rounds: HashMap<Id, (u64, StepValues)>,
    /// How far each unfinished `for_each` has got.
    pub(super) loops: HashMap<Id, ForEachProgress>,
}

/// A step's input or output. It may be large, so what is derived from it is derived once.
pub(super) struct StepValue {
    /// The value itself.
    pub json: Value,
    for_templates: OnceLock<minijinja::Value>,
    has_redaction_marker: OnceLock<bool>,
}

impl StepValue {
    /// Wraps `json` so that steps can share it.
    pub fn new(json: Value) -> Arc<Self> {
        Arc::new(Self {
            json,
            for_templates: OnceLock::new(),
            has_redaction_marker: OnceLock::new(),
        })
    }

    /// Returns the value in the form that templates read.
    fn for_templates(&self) -> &minijinja::Value {
        self.for_templates.get_or_init(|| Serde(&self.json).into())
    }

    /// Returns whether the value holds the marker that redaction leaves in place of a secret.
    pub fn has_redaction_marker(&self) -> bool {
        *self
            .has_redaction_marker
            .get_or_init(|| self.json.to_string().contains(text::REDACTED))
    }
}

/// The values that a step's templates see.
#[derive(Clone)]
pub(super) struct StepValues {
    /// The message that the agent received.
    pub input: Arc<StepValue>,
    /// The output of the previous step, which is this step's input.
    pub output: Arc<StepValue>,
    /// The current item, inside a `for_each`.
    pub item: Option<Arc<StepValue>>,
    /// The latest output of each finished step, by the step's name.
    pub outputs: IndexMap<String, Arc<StepValue>>,
    /// The session's state as the steps before left it.
    pub state: Arc<SessionState>,
}

impl StepValues {
    /// Returns the values for an agent's first step.
    pub fn new(message: &str, state: Arc<SessionState>) -> Self {
        let input = StepValue::new(message.into());
        Self {
            output: input.clone(),
            input,
            item: None,
            outputs: IndexMap::new(),
            state,
        }
    }

    /// Returns the values for one item of a `for_each`.
    pub fn for_item(&self, item: &Arc<StepValue>) -> Self {
        Self {
            output: item.clone(),
            item: Some(item.clone()),
            ..self.clone()
        }
    }

    /// Returns `scope` with these values added as variables.
    pub fn add_to(&self, scope: Scope) -> Scope {
        let outputs = self
            .outputs
            .iter()
            .map(|(name, output)| (name.as_str(), output.for_templates().clone()));

        scope
            .with_value("state", Some(self.state.for_templates()))
            .with_value("input", Some(self.input.for_templates()))
            .with_value("output", Some(self.output.for_templates()))
            .with_value("outputs", Some(&minijinja::Value::from_pairs(outputs)))
            .with_value("item", self.item.as_ref().map(|item| item.for_templates()))
    }
}

/// The items of a `for_each`, and the results of those that have ended.
pub(super) struct ForEachProgress {
    items: Vec<Arc<StepValue>>,
    /// Each item's output or error. It is None if the item has not ended, or was skipped.
    results: Vec<Option<Result<Arc<StepValue>, Error>>>,
    /// The latest state that an item has left.
    pub state: Arc<SessionState>,
    /// The indexes of the items that have begun and not ended.
    open: Vec<usize>,
    /// How many items have begun.
    begun: usize,
}

impl ForEachProgress {
    /// Returns the progress of a loop in which no item has begun.
    pub fn new(items: Vec<Value>, state: Arc<SessionState>) -> Self {
        let results = vec![None; items.len()];
        Self {
            items: items.into_iter().map(StepValue::new).collect(),
            results,
            state,
            open: Vec::new(),
            begun: 0,
        }
    }

    /// Returns the item at `index` in the list.
    pub fn item(&self, index: usize) -> &Arc<StepValue> {
        &self.items[index]
    }

    /// Returns the index of the item at `position` among the open ones. If too few are open, the
    /// next one begins. Returns None if no item is left to begin.
    pub fn open_item(&mut self, position: usize) -> Option<usize> {
        if position == self.open.len() && self.begun < self.items.len() {
            self.open.push(self.begun);
            self.begun += 1;
        }
        self.open.get(position).copied()
    }

    /// Stores the result of the item at `index`, which is then no longer open. A skipped item has
    /// none.
    pub fn close(&mut self, index: usize, result: Option<Result<Arc<StepValue>, Error>>) {
        self.open.retain(|&open| open != index);
        self.results[index] = result;
    }

    /// Returns the list of outputs or the first item's error, or None while any item has not ended.
    pub fn result(&self) -> Option<Result<Value, Error>> {
        if !self.open.is_empty() || self.begun < self.items.len() {
            return None;
        }

        let results = self.results.iter().flatten().cloned();
        let outputs = results.map(|result| result.map(|output| output.json.clone()));
        Some(outputs.collect())
    }
}

//! Fixed control flow, for when the model should not choose.

use std::sync::Arc;

use super::{Action, AgentId, Condition, ValueTemplate};

pub struct FixedStep {
    /// Its key in `outputs`, in a `parallel`'s result, and in a test's `mock`.
    pub name: String,
    /// Replaces the output of the step before.
    pub input: Option<ValueTemplate>,
    pub kind: StepKind,
}

pub enum StepKind {
    Agent(AgentId),
    Action {
        action: Arc<Action>,
        idempotent: bool,
    },
    Parallel(Vec<FixedStep>),
    Repeat {
        steps: Vec<FixedStep>,
        until: Option<Condition>,
        max: u64,
    },
    ForEach {
        items: ValueTemplate,
        step: Box<FixedStep>,
    },
}

impl FixedStep {
    /// This step, and every step inside it.
    pub fn all(&self) -> Vec<&Self> {
        let inner = match &self.kind {
            StepKind::Parallel(steps) | StepKind::Repeat { steps, .. } => steps,
            StepKind::ForEach { step, .. } => std::slice::from_ref(&**step),
            StepKind::Agent(_) | StepKind::Action { .. } => &[],
        };
        [self]
            .into_iter()
            .chain(inner.iter().flat_map(Self::all))
            .collect()
    }

    pub fn agent(&self) -> Option<AgentId> {
        if let StepKind::Agent(agent) = self.kind {
            Some(agent)
        } else {
            None
        }
    }
}

impl FixedStep {
    /// Whether the step's own action, if it has one, may run twice.
    pub fn is_idempotent(&self) -> bool {
        match &self.kind {
            StepKind::Action { idempotent, .. } => *idempotent,
            StepKind::ForEach { step, .. } => step.is_idempotent(),
            StepKind::Agent(_) | StepKind::Parallel(_) | StepKind::Repeat { .. } => true,
        }
    }
}

//! Fixed control flow, for when the model should not choose.

use std::sync::Arc;

use super::{Action, AgentId, Assignments, Condition, ValueTemplate};

/// One of an agent's `steps`, which run in a fixed order in place of a model.
pub struct FixedStep {
    /// The step's key in `outputs`, in a `parallel`'s result, and in a test's `mock`.
    pub name: String,
    /// A template of the step's input. None means the output of the step before.
    pub input: Option<ValueTemplate>,
    /// What the step does.
    pub kind: StepKind,
    /// A condition that must hold, or the step is skipped.
    pub when: Option<Condition>,
    /// Whether a failure skips the step, and does not fail its agent.
    pub skips_on_error: bool,
    /// What the step writes to the state.
    pub set: Option<Arc<Assignments>>,
    /// Whether its agent or action also gets the conversation so far.
    pub propagate_session: bool,
}

/// The settings of a `repeat` step.
pub struct Repeat {
    /// The steps of one round.
    pub steps: Vec<FixedStep>,
    /// The condition that ends the loop.
    pub until: Option<Condition>,
    /// The limit on rounds.
    pub max: u64,
    /// Whether the last output is used if `until` has not held by then.
    pub continues_at_max: bool,
}

/// What a fixed step does.
pub enum StepKind {
    /// Runs an agent.
    Agent(AgentId),
    /// Runs an action.
    Action {
        /// The action to run.
        action: Arc<Action>,
        /// Whether it may run again after an interruption.
        idempotent: bool,
    },
    /// Runs these steps concurrently, and returns their outputs by name.
    Parallel(Vec<FixedStep>),
    /// Runs steps in a loop.
    Repeat(Repeat),
    /// Runs a step for each item of a list, and returns the list of outputs.
    ForEach {
        /// A template of the list.
        items: ValueTemplate,
        /// The step to run for each item.
        step: Box<FixedStep>,
    },
}

impl FixedStep {
    /// Returns this step and every step inside it, parents first.
    pub fn all(&self) -> Vec<&Self> {
        let children = match &self.kind {
            StepKind::Parallel(steps) | StepKind::Repeat(Repeat { steps, .. }) => steps,
            StepKind::ForEach { step, .. } => std::slice::from_ref(&**step),
            StepKind::Agent(_) | StepKind::Action { .. } => &[],
        };

        let mut steps = vec![self];
        steps.extend(children.iter().flat_map(Self::all));
        steps
    }

    /// Returns the agent that the step runs, or None for another kind of step.
    pub fn agent(&self) -> Option<AgentId> {
        match self.kind {
            StepKind::Agent(agent) => Some(agent),
            _ => None,
        }
    }

    /// Returns whether the step's own action may run twice. True if it has no action.
    pub fn is_idempotent(&self) -> bool {
        match &self.kind {
            StepKind::Action { idempotent, .. } => *idempotent,
            StepKind::ForEach { step, .. } => step.is_idempotent(),
            StepKind::Agent(_) | StepKind::Parallel(_) | StepKind::Repeat(_) => true,
        }
    }
}

//! Folds a router's decision.

use super::StepIndex;
use crate::journal::state::Turn;
use crate::journal::{AgentMessage, Detail, Doubt, FinishReason, Id, State};

impl State {
    /// Begins the router's handoff as a turn of its frame, if there is one. A doubt becomes a step,
    /// and a match that is acted on is kept for the handoff's step.
    pub(super) fn on_routed(
        &mut self,
        id: Id,
        handoff_name: Option<String>,
        doubt: Option<Doubt>,
    ) -> Option<StepIndex> {
        let message =
            handoff_name.map(|name| AgentMessage::from_router(&self.start.run, &id, &name));

        let frame = self.frame_of_mut(&id)?;
        frame.has_routed = true;
        if let Some(message) = message {
            frame.begin_turn(Turn {
                id: id.clone(),
                message: message.into(),
                finish_reason: FinishReason::Complete,
                hidden_tools: Vec::new(),
            });
        }

        let reason = doubt?;
        let (found, ms) = self.matches.remove(&id)?;
        let detail = Detail::NotRouted {
            reason,
            confidence: found.agent.is_some().then_some(found.confidence),
            best: found.agent,
            example: found.example,
        };
        self.add_step(id, ms, detail)
    }
}

//! A router's settings, its examples, and the model that compares messages with them.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Agent, AgentId, Model, Team};
use crate::yaml::Span;

/// An agent's `router`.
pub struct RouterSettings {
    /// The share of its handoffs that should be right. With 0 it always takes the best match.
    pub precision: f64,
    /// The agent that gets every other message, in place of asking a model.
    pub otherwise: Option<AgentId>,
    /// Where it is written.
    pub span: Span,
}

/// A message that belongs to an agent.
pub struct Example {
    /// The message.
    pub text: String,
    /// Where it is written.
    pub span: Span,
}

/// The model that turns texts into vectors.
pub enum Embeddings {
    /// There is none, and texts are compared by their words alone.
    None,
    /// An ONNX model in this folder.
    Folder(PathBuf),
    /// An ONNX model on Hugging Face.
    Hub(HubRepository),
    /// A model behind a provider's `/embeddings`.
    Provider(Arc<Model>),
}

/// A repository on Hugging Face, with the settings from the `HF_*` variables.
pub struct HubRepository {
    /// Its name, as `owner/name`.
    pub name: String,
    /// The hub's address, with no slash at its end.
    pub endpoint: String,
    /// The access token, if there is one.
    pub token: Option<String>,
    /// The folder that holds downloaded models.
    pub cache: PathBuf,
    /// Whether downloading is forbidden.
    pub is_offline: bool,
    /// How long the hub may send nothing.
    pub timeout_seconds: u64,
}

impl HubRepository {
    /// The model of a team that names none.
    pub const DEFAULT: &str = "Xenova/all-MiniLM-L6-v2";
}

impl Team {
    /// Returns the agents that have a router.
    pub fn routers(&self) -> impl Iterator<Item = &Agent> {
        self.agents.iter().filter(|agent| agent.router.is_some())
    }

    /// Returns the examples that the router of `router` learns from, each with the agent to which
    /// it sends such a message. That is `router` itself for one that stays.
    ///
    /// An agent that has a router too stands for the agents behind it. A handoff to the starting
    /// agent is a way back, so nothing is behind that one.
    pub fn router_examples(&self, router: &Agent) -> Vec<(AgentId, &Example)> {
        let mut seen = HashSet::from([self.start, router.id]);
        let mut targets = vec![router.id];
        for handoff in &router.handoffs {
            if !targets.contains(&handoff.to) {
                targets.push(handoff.to);
                seen.insert(handoff.to);
            }
        }

        let mut examples = Vec::new();
        for target in targets {
            let mut to_visit = vec![target];
            while let Some(id) = to_visit.pop() {
                let agent = &self[id];
                examples.extend(agent.examples.iter().map(|example| (target, example)));
                if agent.router.is_some() && id != self.start {
                    let behind = agent.handoffs.iter().map(|handoff| handoff.to);
                    to_visit.extend(behind.filter(|&to| seen.insert(to)));
                }
            }
        }
        examples
    }
}

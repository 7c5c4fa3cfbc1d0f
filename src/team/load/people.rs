//! Loads the agents that stand for a person, and the team's words for a customer.

use super::Loader;
use crate::team::{Agent, Messages};
use crate::yaml::Node;

/// The keys that a `human` agent may have. They serve those who hand off to it.
const HUMAN_KEYS: [&str; 4] = ["human", "description", "handoff_description", "examples"];

impl Loader<'_> {
    /// Reads an agent's `human`, and reports the keys that mean nothing for a person.
    pub(super) fn is_human(&mut self, agent: &Node) -> bool {
        if !agent.is_set("human") {
            return false;
        }

        let keys = agent.entries().iter().map(|(key, _)| key.text());
        self.refuse(agent, keys.filter(|key| !HUMAN_KEYS.contains(key)), "human");
        true
    }

    /// Reports each agent that would run a person as a tool, a step or a guardrail.
    pub(super) fn check_humans_are_not_nested(&mut self, agents: &[Agent]) {
        for agent in agents {
            if let Some(human) = agent.nested().find(|id| agents[id.0].is_human) {
                let name = &agents[human.0].name;
                let message = format!(
                    "{name} is a person, whom {} can only hand off to",
                    agent.name
                );
                let help = "list it under `handoffs`; to have a person decide on a call, use `needs_approval`";
                self.problems.add(&agent.span, message, help);
            }
        }
    }

    /// Loads the top-level `messages`.
    pub(super) fn messages(&mut self, root: &Node) -> Messages {
        let Some(node) = root.get("messages") else {
            return Messages::default();
        };

        let mut read = |key| self.prose_of(node, key).filter(|text| !text.is_empty());
        Messages {
            paused: read("paused"),
            failed: read("failed"),
            escalated: read("escalated"),
        }
    }
}

//! Stands in for the person who approves or rejects calls during a test.

use std::sync::Mutex;

use async_trait::async_trait;

use super::case::ScriptedDecision;
use super::expectation::AssertionFailure;
use crate::engine::{self, Host, Update};
use crate::journal::{Decision, PendingCall};
use crate::sync::lock;

/// A [`Host`] that answers approval requests from one turn's `approve` and `reject`.
pub(super) struct ScriptedHost {
    entries: Mutex<Vec<Entry>>,
}

struct Entry {
    decision: ScriptedDecision,
    is_used: bool,
}

impl ScriptedHost {
    /// Creates a host that has used none of `decisions` yet.
    pub fn new(decisions: &[ScriptedDecision]) -> Self {
        let entries = decisions.iter().map(|decision| Entry {
            decision: decision.clone(),
            is_used: false,
        });
        Self {
            entries: Mutex::new(entries.collect()),
        }
    }

    /// Returns a failure for each decision that no call waited for.
    pub fn unused_decision_failures(&self) -> Vec<AssertionFailure> {
        lock(&self.entries)
            .iter()
            .filter(|entry| !entry.is_used)
            .map(|entry| {
                let ScriptedDecision { tool, approved, .. } = &entry.decision;
                let label = if *approved { "approve" } else { "reject" };
                let expected = format!("a call of {} that waits for a decision", tool.name);
                AssertionFailure::new(&tool.span, label, &expected, "none waited")
            })
            .collect()
    }
}

#[async_trait]
impl Host for ScriptedHost {
    fn update(&self, _: Update) {}

    /// Uses a tool's decisions in order, and repeats its last one for any further call.
    async fn decide(&self, pending: &PendingCall) -> Option<Decision> {
        let mut entries = lock(&self.entries);
        let is_for_tool = |entry: &Entry| entry.decision.tool.name == pending.tool;
        let first_unused = entries
            .iter()
            .position(|entry| is_for_tool(entry) && !entry.is_used);
        let index = first_unused.or_else(|| entries.iter().rposition(is_for_tool))?;

        let entry = &mut entries[index];
        entry.is_used = true;
        Some(Decision {
            approved: entry.decision.approved,
            reason: entry.decision.reason.clone(),
            by: "the test".into(),
            time: engine::now(),
        })
    }

    fn shows_text(&self) -> bool {
        false
    }
}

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
    /// The id of the call that it decided last, if it has been used.
    decided_call: Option<String>,
}

impl ScriptedHost {
    /// Creates a host that has used none of `decisions` yet.
    pub fn new(decisions: &[ScriptedDecision]) -> Self {
        let entries = decisions.iter().map(|decision| Entry {
            decision: decision.clone(),
            decided_call: None,
        });
        Self {
            entries: Mutex::new(entries.collect()),
        }
    }

    /// Returns a failure for each decision that no call waited for.
    pub fn unused_decision_failures(&self) -> Vec<AssertionFailure> {
        lock(&self.entries)
            .iter()
            .filter(|entry| entry.decided_call.is_none())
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
            .position(|entry| is_for_tool(entry) && entry.decided_call.is_none());
        let index = first_unused.or_else(|| entries.iter().rposition(is_for_tool))?;

        // The same changes would be refused again, for ever.
        let entry = &mut entries[index];
        if entry.decided_call.as_ref() == Some(&pending.id) {
            return None;
        }

        entry.decided_call = Some(pending.id.clone());
        Some(Decision {
            approved: entry.decision.approved,
            reason: entry.decision.reason.clone(),
            changes: entry.decision.changes.clone(),
            by: "the test".into(),
            time: engine::now(),
        })
    }

    fn shows_text(&self) -> bool {
        false
    }
}

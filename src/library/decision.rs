//! What a program decides about a pending call.

use serde_json::{Map, Value};

use crate::{engine, journal};

/// A person's decision on a [`PendingCall`](crate::PendingCall).
#[derive(Clone, Debug)]
#[must_use]
pub struct Decision {
    verdict: Verdict,
    changes: Map<String, Value>,
    by: String,
}

#[derive(Clone, Debug)]
enum Verdict {
    Approve,
    Reject { reason: String },
    Answer { text: String },
}

impl Decision {
    /// Lets the call run.
    pub fn approve() -> Self {
        Self::new(Verdict::Approve)
    }

    /// Refuses the call. The agent reads the reason, and goes on. For a question, it only reads
    /// that the user did not answer.
    pub fn reject(reason: impl Into<String>) -> Self {
        Self::new(Verdict::Reject {
            reason: reason.into(),
        })
    }

    /// Answers a question that an agent asked with `ask_user`. It cannot approve any other call.
    pub fn answer(text: impl Into<String>) -> Self {
        Self::new(Verdict::Answer { text: text.into() })
    }

    /// Changes an argument of the call that is approved. If the change is refused, the run pauses
    /// again on the same call, and its last step says why.
    pub fn set(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.changes.insert(name.into(), value.into());
        self
    }

    /// Names who decided, for the run's trace.
    pub fn by(mut self, name: impl Into<String>) -> Self {
        self.by = name.into();
        self
    }

    fn new(verdict: Verdict) -> Self {
        Self {
            verdict,
            changes: Map::new(),
            by: "the host program".into(),
        }
    }

    pub(super) fn is_answer(&self) -> bool {
        matches!(self.verdict, Verdict::Answer { .. })
    }

    /// Returns the decision as the journal records it, made now.
    pub(super) fn into_recorded(self) -> journal::Decision {
        let (approved, reason) = match self.verdict {
            Verdict::Approve => (true, None),
            Verdict::Reject { reason } => (false, Some(reason)),
            Verdict::Answer { text } => (true, Some(text)),
        };
        journal::Decision {
            approved,
            reason,
            changes: self.changes,
            by: self.by,
            time: engine::now(),
        }
    }
}

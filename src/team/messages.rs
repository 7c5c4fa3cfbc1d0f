//! The team's own words for a customer, where no agent speaks.

/// The top-level `messages`. Where one is None, each front end has a default.
#[derive(Default)]
pub struct Messages {
    /// A call waits for approval.
    pub paused: Option<String>,
    /// The run failed, or reached a limit.
    pub failed: Option<String>,
    /// The conversation has gone to a person.
    pub escalated: Option<String>,
}

impl Messages {
    /// What a customer is told when a guardrail with no `message` trips.
    pub(crate) const BLOCKED: &str = "The request was blocked by a guardrail.";

    /// Returns what a chat says when a message gets no answer.
    pub(crate) fn failed_in_chat(&self) -> &str {
        self.failed
            .as_deref()
            .unwrap_or("Sorry, something went wrong.")
    }
}

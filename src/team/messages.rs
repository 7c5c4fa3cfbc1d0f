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

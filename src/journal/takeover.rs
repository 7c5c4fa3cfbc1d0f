//! A conversation that staff have in place of the agents. These types are stored.

use serde::{Deserialize, Serialize};

/// Staff have a session, until they release it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Takeover {
    /// Who has it, or None while it waits for someone to take it.
    pub by: Option<String>,
    /// Since when the customer has waited for a reply, in Unix milliseconds, if they do.
    pub waiting_since: Option<u64>,
    /// The agent that handed off to a person, and gets the session back by default.
    pub returns_to: Option<String>,
}

/// Something that a member of staff did with a session.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StaffAction {
    /// What they did.
    pub kind: StaffActionKind,
    /// Their name.
    pub by: String,
    /// When, in Unix milliseconds.
    pub time: u64,
    /// A digest of the request's idempotency key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

/// What staff can do with a session.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StaffActionKind {
    /// They took it from the agents, or from a colleague.
    Take,
    /// They wrote this to the customer.
    Reply(String),
    /// They gave it back: to the agent of this name, or else to the one that had it.
    Release(Option<String>),
}

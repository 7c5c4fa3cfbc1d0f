//! The limits on how far a run may go.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A run's limits. One that is None takes its default, or is unlimited if it has no default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    /// The limit on model requests in one conversation, across handoffs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_turns: Option<u64>,
    /// How deeply agents may nest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_depth: Option<u64>,
    /// How often consecutive replies may repeat a call that returns the same result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_repeats: Option<u64>,
    /// The limit on model requests in the whole run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_requests: Option<u64>,
    /// The limit on input and output tokens in the whole run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_total_tokens: Option<u64>,
    /// The limit on the whole run's cost, in US dollars.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_cost: Option<f64>,
    /// The limit on the run's working time. A pause does not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
}

impl Limits {
    /// The default for `max_turns`.
    pub const DEFAULT_TURNS: u64 = 10;
    /// The default for `max_depth`.
    pub const DEFAULT_DEPTH: u64 = 5;
    /// The default for `max_repeats`.
    pub const DEFAULT_REPEATS: u64 = 2;
    /// The default for `max_requests` is this many times the largest `max_turns`.
    pub const REQUESTS_PER_TURN: u64 = 20;

    /// Returns these limits, with `base` filling in what they leave unset.
    pub fn over(self, base: Self) -> Self {
        Self {
            max_turns: self.max_turns.or(base.max_turns),
            max_depth: self.max_depth.or(base.max_depth),
            max_repeats: self.max_repeats.or(base.max_repeats),
            max_requests: self.max_requests.or(base.max_requests),
            max_total_tokens: self.max_total_tokens.or(base.max_total_tokens),
            max_cost: self.max_cost.or(base.max_cost),
            timeout: self.timeout.or(base.timeout),
        }
    }
}

//! Ids that come from position, never from finishing order.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Where something happened in a run: `r/t2/c0/agent/t1` is the first turn of the agent that
/// the first call of the second turn started.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(String);

impl Id {
    /// The frame of the conversation with the user.
    pub fn root() -> Self {
        Self("r".into())
    }

    pub fn is_root(&self) -> bool {
        self.0 == "r"
    }

    pub fn part(&self, name: &str) -> Self {
        Self([&self.0, "/", name].concat())
    }

    pub fn nth(&self, name: &str, index: impl fmt::Display) -> Self {
        Self(format!("{}/{name}{index}", self.0))
    }

    /// This id, then the ids of all that contains it.
    pub fn outwards(&self) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(self.as_str()), |id| Some(id.rsplit_once('/')?.0))
    }

    pub fn is_inside(&self, outer: &Self) -> bool {
        self.0
            .strip_prefix(&outer.0)
            .is_some_and(|rest| rest.starts_with('/'))
    }

    /// Whether it lies in the work of a guardrail, which sees text that may be blocked.
    pub fn is_in_guardrail(&self) -> bool {
        self.0
            .split('/')
            .any(|part| ["input", "output", "question", "asking"].contains(&part))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl std::borrow::Borrow<str> for Id {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

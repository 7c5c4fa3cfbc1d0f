//! Ids that come from a position in the run, and never from the order in which work finishes.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The path of a frame, turn, call or attempt within a run.
///
/// For example, `r/t2/c0/agent/t1` is the first turn of the agent that the first call of the second
/// turn started.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(String);

impl Id {
    /// Returns the id of the root frame, which is the conversation with the user.
    pub(crate) fn root() -> Self {
        Self("r".into())
    }

    /// Returns whether this is the id of the root frame.
    pub(crate) fn is_root(&self) -> bool {
        self.0 == "r"
    }

    /// Returns the child id `{self}/{name}{suffix}`. Use a [`Segment`](super::Segment) to build one.
    pub(super) fn child(&self, name: &str, suffix: impl fmt::Display) -> Self {
        Self(format!("{}/{name}{suffix}", self.0))
    }

    /// Iterates over this id and then its ancestors, ending with the root.
    pub(crate) fn outwards(&self) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(self.as_str()), |id| Some(id.rsplit_once('/')?.0))
    }

    /// Returns whether this id is a descendant of `outer`. An id is not inside itself.
    pub(crate) fn is_inside(&self, outer: &Self) -> bool {
        self.0
            .strip_prefix(&outer.0)
            .is_some_and(|rest| rest.starts_with('/'))
    }

    /// Returns the id as text.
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

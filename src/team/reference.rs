//! The ids and names by which one part of a team refers to another.

use wildmatch::WildMatch;

use crate::yaml::Span;

/// An agent's index in its team's `agents`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AgentId(pub usize);

/// A server's index in its team's `servers`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ServerId(pub usize);

/// A name from a team file, with its location. It is kept for names that are checked after
/// loading, such as a tool's name that only a running server can confirm.
#[derive(Clone)]
pub struct NameRef {
    /// The name as it was written.
    pub name: String,
    /// Where it was written.
    pub span: Span,
}

impl NameRef {
    /// Returns whether `name` matches this one, read as a pattern with `*` and `?` wildcards.
    pub fn matches(&self, name: &str) -> bool {
        WildMatch::new(&self.name).matches(name)
    }
}

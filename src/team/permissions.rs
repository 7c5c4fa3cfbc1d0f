//! The permission policy, which decides whether a call is allowed, needs approval or is denied.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::rule::{Matching, Rule, Subject};
use super::shell_line::hides_its_program;

/// What the built-in tools may do where no rule matches. Modes are ordered from the strictest to
/// the most permissive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Reading is allowed, and everything else is denied.
    ReadOnly,
    /// Reading is allowed, and everything else needs approval.
    #[default]
    Ask,
    /// Reading and writing files are allowed, and everything else needs approval.
    AcceptEdits,
    /// Everything is allowed.
    AllowAll,
}

impl Mode {
    /// The modes' names as a team file spells them, in order.
    pub const NAMES: [&str; 4] = ["read_only", "ask", "accept_edits", "allow_all"];

    /// Returns the mode called `name`, or None if there is none.
    pub fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }
}

/// One `permissions:` block, or several that are joined into the policy for a call.
#[derive(Clone, Default, Serialize)]
pub struct Permissions {
    /// The mode, or None if no block sets one.
    pub mode: Option<Mode>,
    /// The rules for calls that need no approval.
    pub allow: Vec<Arc<Rule>>,
    /// The rules for calls that always need approval.
    pub ask: Vec<Arc<Rule>>,
    /// The rules for calls that never run.
    pub deny: Vec<Arc<Rule>>,
    /// Whether `shell` may use the network.
    pub shell_network: bool,
    /// The folders beyond the workspace that `shell` may read.
    #[serde(skip)]
    pub shell_reads: Vec<PathBuf>,
    /// Whether an unapproved command may run on a system with no sandbox.
    pub allow_unsandboxed: bool,
}

/// What the policy decides about a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PermissionDecision {
    /// The call may run.
    Allow,
    /// The call needs a person's approval, for this reason.
    Ask(String),
    /// The call may not run, for this reason.
    Deny(String),
}

impl Permissions {
    /// Adds the rules of `inner`, and keeps the stricter of the two modes. What `inner` allows is
    /// added only if `may_widen` is set.
    pub fn join(&mut self, inner: &Self, may_widen: bool) {
        self.mode = match (self.mode, inner.mode) {
            (Some(outer_mode), Some(inner_mode)) => Some(outer_mode.min(inner_mode)),
            (outer_mode, inner_mode) => outer_mode.or(inner_mode),
        };
        self.ask.extend_from_slice(&inner.ask);
        self.deny.extend_from_slice(&inner.deny);

        if may_widen {
            self.allow.extend_from_slice(&inner.allow);
            self.shell_reads.extend_from_slice(&inner.shell_reads);
            self.shell_network |= inner.shell_network;
            self.allow_unsandboxed |= inner.allow_unsandboxed;
        }
    }

    /// Returns the decision of the first matching `deny` rule, or else of the first matching `ask`
    /// rule. Returns None if neither list matches.
    pub fn restriction(&self, subject: Subject) -> Option<PermissionDecision> {
        let is_match = |rule: &&Arc<Rule>| rule.matches(subject, Matching::Broad);

        if let Some(rule) = self.deny.iter().find(is_match) {
            let reason = format!("the rule `{}` forbids it", rule.written);
            return Some(PermissionDecision::Deny(reason));
        }
        if let Some(rule) = self.ask.iter().find(is_match) {
            let reason = format!("the rule `{}` asks for approval", rule.written);
            return Some(PermissionDecision::Ask(reason));
        }
        None
    }

    /// Decides about a call by the `deny` rules, then the `ask` rules, then the `allow` rules, and
    /// then the mode.
    pub fn decide(&self, subject: Subject) -> PermissionDecision {
        let baseline = self.decide_by_mode_and_allow_rules(subject);

        match (self.restriction(subject), baseline) {
            // An `ask` rule cannot open what the mode denies.
            (Some(PermissionDecision::Ask(_)), denial @ PermissionDecision::Deny(_)) => denial,
            (Some(restriction), _) => restriction,
            (None, PermissionDecision::Allow) if self.could_evade_rules(subject) => {
                PermissionDecision::Ask("the rules cannot tell which program it runs".into())
            }
            (None, decision) => decision,
        }
    }

    fn decide_by_mode_and_allow_rules(&self, subject: Subject) -> PermissionDecision {
        let mode = self.mode.unwrap_or_default();
        let mode_allows = match subject {
            Subject::Tool(_) | Subject::Read(_) => true,
            Subject::Write(_) => matches!(mode, Mode::AcceptEdits | Mode::AllowAll),
            Subject::Command(_) | Subject::Site(..) => mode == Mode::AllowAll,
        };
        let is_match = |rule: &Arc<Rule>| rule.matches(subject, Matching::Strict);

        if mode_allows || self.allow.iter().any(is_match) {
            PermissionDecision::Allow
        } else if mode == Mode::ReadOnly {
            PermissionDecision::Deny("this run is read-only".into())
        } else {
            PermissionDecision::Ask("no rule allows it".into())
        }
    }

    /// Returns whether `subject` is a command that hides its program from `deny` or `ask` rules.
    fn could_evade_rules(&self, subject: Subject) -> bool {
        let Subject::Command(line) = subject else {
            return false;
        };

        let mut restrictions = self.deny.iter().chain(&self.ask);
        hides_its_program(line) && restrictions.any(|rule| rule.applies_to(subject))
    }

    /// Returns whether an `allow` rule names this very file or host. A protected one needs such a
    /// rule, so that a broad pattern cannot open it.
    pub fn allows_by_name(&self, subject: Subject) -> bool {
        self.allow
            .iter()
            .any(|rule| rule.matches(subject, Matching::Strict) && rule.names_explicitly(subject))
    }
}

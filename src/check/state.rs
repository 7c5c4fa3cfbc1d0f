//! Lints the team's `state`.

use std::collections::HashSet;

use super::Warnings;
use crate::team::{Team, Transport};

/// Warns, once for each field, of those that are read and that nothing sets.
pub(super) fn check(warnings: &mut Warnings) {
    let team = warnings.team;
    let mut seen = HashSet::new();

    for read in &team.state_reads {
        let field = &read.name;
        let is_declared = team.state.names().any(|name| name == field);
        if !is_declared || !seen.insert(field) || may_be_set(team, field) {
            continue;
        }

        let message = format!("`state.{field}` is read here, and nothing sets it");
        let advice = "add it to the `set` of a tool, a handoff or a step";
        warnings.add("state_never_set", field, &read.span, message, advice);
    }
}

/// Returns whether a `set` writes the field, or a Python module could, as it mentions the field or
/// cannot be read.
fn may_be_set(team: &Team, field: &String) -> bool {
    team.state_writes.contains(field)
        || team.servers.iter().any(|server| match &server.transport {
            Transport::Python(module) => module.mentions(field).unwrap_or(true),
            _ => false,
        })
}

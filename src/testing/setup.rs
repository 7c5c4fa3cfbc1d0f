//! A case's `setup`. Its actions are the steps of an added agent, so that a Python function among
//! them shares its module with the team's tools.

use crate::yaml::Node;

/// The name of that agent.
pub(super) const AGENT: &str = "Test setup";

/// Returns the agent's name and definition, with the file's actions and then the case's. Returns
/// None if neither has any.
pub(super) fn agent(file: &Node, case: &Node) -> Option<(Node, Node)> {
    let written = case.get("setup").or(file.get("setup"))?;
    let to_step = |action: &Node| {
        if action.is_map() {
            action.clone()
        } else {
            action.with_entries([(action.with_text("sh"), action.clone())])
        }
    };

    let actions = file.items_of("setup").iter().chain(case.items_of("setup"));
    let steps = written.with_items(actions.map(to_step));
    Some((
        written.with_text(AGENT),
        written.with_entries([(written.with_text("steps"), steps)]),
    ))
}

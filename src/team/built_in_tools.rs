//! Tools that an agent gets by naming them, and what a model is told about each.

use serde_json::{Map, json};

use super::{Schema, Signature};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuiltInTool {
    AskUser,
}

/// A parameter's name, type and description. One whose name ends in `?` is optional.
type Parameter = (&'static str, &'static str, &'static str);

const ALL: [(BuiltInTool, &str, &str, &[Parameter]); 1] = [(
    BuiltInTool::AskUser,
    "ask_user",
    "Ask the user a question and wait for the answer. Use it only when you cannot go on without one.",
    &[("question", "string", "One clear question.")],
)];

impl BuiltInTool {
    pub fn names() -> impl Iterator<Item = &'static str> + Clone {
        ALL.iter().map(|(_, name, ..)| *name)
    }

    pub(super) fn named(name: &str) -> Option<(Self, Signature)> {
        let (tool, name, description, parameters) = ALL.iter().find(|(_, known, ..)| *known == name)?;
        let property = |(name, kind, description): &Parameter| {
            (name.trim_end_matches('?').into(), json!({"type": kind, "description": description}))
        };
        let required = parameters.iter().filter(|(name, ..)| !name.ends_with('?')).map(|(name, ..)| name.to_string());
        let parameters =
            Schema::of_properties(parameters.iter().map(property).collect::<Map<_, _>>(), required.collect());
        Some((*tool, Signature { name: name.to_string(), description: description.to_string(), parameters }))
    }
}

//! Repairs the slips in a reply whose meaning is certain, and marks a reply that is no answer.
//!
//! This happens before the reply is journaled or recorded, so a stored reply always means what it meant then.

use std::sync::Arc;

use serde_json::Value;

use super::{call_as_text, visible_text};
use crate::journal::{Call, FinishReason, Reply};
use crate::planner::{Callable, Prompt};
use crate::team::{Schema, names};

/// The tools and handoffs of one request.
pub(super) struct OfferedTools {
    /// Each name, with a tool's parameters. A handoff has none here, as its arguments are never converted.
    offered: Vec<(String, Option<Schema>)>,
    /// The agent's other tools, which its model may remember from earlier requests.
    hidden: Vec<String>,
    answer_is_json: bool,
}

impl OfferedTools {
    pub fn of(prompt: &Prompt) -> Self {
        let offered = prompt.tool_specs.iter().map(|spec| match spec.callable {
            Callable::Tool(tool) => (
                spec.name.to_string(),
                Some(tool.signature.parameters.clone()),
            ),
            Callable::Handoff(_) => (spec.name.to_string(), None),
        });
        Self {
            offered: offered.collect(),
            hidden: prompt.hidden.clone(),
            answer_is_json: prompt.output.is_some(),
        }
    }

    pub fn any(&self) -> bool {
        self.names().next().is_some()
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.offered
            .iter()
            .map(|(name, _)| name)
            .chain(&self.hidden)
    }

    /// The one name that `written` can mean, apart from case, spaces, punctuation and control tokens.
    fn find(&self, written: &str) -> Option<&String> {
        if let Some(exact) = self.names().find(|name| *name == written) {
            return Some(exact);
        }

        let name = written.split("<|").find(|part| !part.trim().is_empty())?;
        let name = name.rsplit("|>").next()?.trim();
        let key = names::key(name.strip_prefix("functions.").unwrap_or(name));

        let mut matches = self.names().filter(|name| names::key(name) == key);
        match (matches.next(), matches.next()) {
            (Some(only), None) => Some(only),
            _ => None,
        }
    }

    fn parameters(&self, tool: &str) -> Option<&Schema> {
        self.offered
            .iter()
            .find(|(name, _)| name == tool)?
            .1
            .as_ref()
    }
}

pub(super) fn repair(reply: &mut Reply, tools: &OfferedTools) {
    let message = Arc::make_mut(&mut reply.message);

    let text = visible_text::without_thinking(&message.text);
    if text.len() < message.text.len() {
        message.text = text.to_owned();
    }
    for call in &mut message.calls {
        repair_call(call, tools);
    }

    let is_answer =
        reply.ending == FinishReason::Complete && message.calls.is_empty() && !message.unfinished;
    if !is_answer {
        return;
    }
    let is_tool = |name: &str| tools.find(name).is_some();
    if message.text.trim().is_empty() && reply.images.is_empty() {
        reply.ending = FinishReason::Empty;
    } else if tools.any() && call_as_text::is_call(&message.text, tools.answer_is_json, &is_tool) {
        reply.ending = FinishReason::CallAsText;
    }
}

fn repair_call(call: &mut Call, tools: &OfferedTools) {
    if let Some(name) = tools.find(&call.name) {
        call.name.clone_from(name);
    }

    // The arguments were encoded twice if they are a JSON string that holds an object.
    if call.arguments.trim_start().starts_with('"')
        && let Ok(inner) = serde_json::from_str::<String>(&call.arguments)
        && serde_json::from_str::<Value>(&inner).is_ok_and(|args| args.is_object())
    {
        call.arguments = inner;
    }

    if let Some(parameters) = tools.parameters(&call.name)
        && let Ok(mut args) = call.args()
        && parameters.quote_integers(&mut args)
    {
        call.arguments = args.to_string();
    }
}

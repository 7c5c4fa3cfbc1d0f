//! Repairs the mistakes in a reply whose meaning is certain, and flags a reply that is no answer.
//!
//! This happens before the reply is journaled or recorded, so a stored reply keeps its meaning when
//! the repairs change.

use std::sync::Arc;

use serde_json::Value;

use super::{call_as_text, visible_text};
use crate::journal::{Call, FinishReason, Reply};
use crate::planner::{Callable, Prompt};
use crate::team::{Schema, names};

/// The tools and handoffs that the reply to one request may refer to.
pub(super) struct OfferedTools {
    offered: Vec<OfferedTool>,
    /// The names of the agent's other tools, which its model may remember from earlier requests.
    hidden_tools: Vec<String>,
    /// Whether the agent has an output schema.
    answer_is_json: bool,
}

struct OfferedTool {
    name: String,
    /// The tool's parameters. A handoff has None, as its arguments are never converted.
    parameters: Option<Schema>,
}

impl OfferedTools {
    /// Copies what repairs need from the prompt, which does not live until the reply arrives.
    pub fn from_prompt(prompt: &Prompt) -> Self {
        let offered = prompt.tool_specs.iter().map(|spec| OfferedTool {
            name: spec.name.to_string(),
            parameters: match spec.callable {
                Callable::Tool(tool) => Some(tool.signature.parameters.clone()),
                Callable::Handoff(_) => None,
            },
        });

        Self {
            offered: offered.collect(),
            hidden_tools: prompt.hidden_tools.clone(),
            answer_is_json: prompt.output.is_some(),
        }
    }

    /// Returns whether the agent has any tool or handoff, offered or hidden.
    pub fn has_any(&self) -> bool {
        self.names().next().is_some()
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.offered
            .iter()
            .map(|tool| &tool.name)
            .chain(&self.hidden_tools)
    }

    /// Returns the name that `written` means, ignoring case, spaces, punctuation and control
    /// tokens. Returns None if no name matches, or if several do.
    fn resolve_name(&self, written: &str) -> Option<&String> {
        if let Some(exact) = self.names().find(|name| *name == written) {
            return Some(exact);
        }

        // Control tokens such as `<|channel|>` may leak into either end of the name.
        let name = written.split("<|").find(|part| !part.trim().is_empty())?;
        let name = name.rsplit("|>").next()?.trim();
        let key = names::key(name.strip_prefix("functions.").unwrap_or(name));

        let mut matches = self.names().filter(|name| names::key(name) == key);
        match (matches.next(), matches.next()) {
            (Some(only), None) => Some(only),
            _ => None,
        }
    }

    fn parameters(&self, name: &str) -> Option<&Schema> {
        let tool = self.offered.iter().find(|tool| tool.name == name)?;
        tool.parameters.as_ref()
    }
}

/// Strips the reply's thinking and repairs its calls. If what poses as a final answer is empty, or
/// is a call written as text, this changes the reply's finish reason to say so.
pub(super) fn repair(reply: &mut Reply, tools: &OfferedTools) {
    let message = Arc::make_mut(&mut reply.message);

    let text = visible_text::without_thinking(&message.text);
    if text.len() < message.text.len() {
        message.text = text.to_owned();
    }
    for call in &mut message.calls {
        repair_call(call, tools);
    }

    let is_answer = reply.finish_reason == FinishReason::Complete
        && message.calls.is_empty()
        && !message.unfinished;
    if !is_answer {
        return;
    }

    let is_tool = |name: &str| tools.resolve_name(name).is_some();
    if message.text.trim().is_empty() && reply.images.is_empty() {
        reply.finish_reason = FinishReason::Empty;
    } else if tools.has_any()
        && call_as_text::is_call(&message.text, tools.answer_is_json, &is_tool)
    {
        reply.finish_reason = FinishReason::CallAsText;
    }
}

/// Corrects a call's misspelt name, doubly encoded arguments, and integers in place of strings.
fn repair_call(call: &mut Call, tools: &OfferedTools) {
    if let Some(name) = tools.resolve_name(&call.name) {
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

//! The building blocks of a request that the wires share.

use std::borrow::Cow;

use bytes::Bytes;
use serde::Serialize;
use serde_json::{Map, Value};

use super::strict;
use crate::journal::{AgentMessage, Attachment, Call};
use crate::planner::{Callable, Prompt, ToolSpec};
use crate::team::{Formats, Model, ToolChoice, ToolKind};
use crate::text;

/// The encoded items of a JSON array, separated by commas and without the brackets.
#[derive(Default)]
pub(super) struct JsonList {
    bytes: Vec<u8>,
    /// The offset in `bytes` at which the last item begins.
    last_item_start: usize,
}

impl JsonList {
    /// Encodes `item` and appends it.
    pub fn push(&mut self, item: &impl Serialize) {
        if !self.bytes.is_empty() {
            self.bytes.push(b',');
        }
        self.last_item_start = self.bytes.len();

        // Writing JSON with string keys to memory cannot fail.
        let _ = serde_json::to_writer(&mut self.bytes, item);
    }

    /// Returns the encoded items.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Returns all items but the last, and the last, without the comma between them.
    pub fn split_last(&self) -> (&[u8], &[u8]) {
        let earlier = &self.bytes[..self.last_item_start.saturating_sub(1)];
        let last = &self.bytes[self.last_item_start..];
        (earlier, last)
    }
}

/// A request's encoded JSON: first its settings, then its tools and its conversation.
///
/// That order lets the settings be replaced without encoding the rest again.
pub(super) struct Body {
    fields: Map<String, Value>,
    bytes: Bytes,
    /// The offset in `bytes` at which the settings end.
    fields_end: usize,
    /// Whether the request offers any tool.
    pub has_tools: bool,
    /// Whether the instructions also hold the output schema, if there is one.
    pub has_schema_in_instructions: bool,
}

impl Body {
    /// Assembles a body. Each part of `history` holds array items, as a [`JsonList`] does.
    pub fn new(
        fields: Map<String, Value>,
        tools: &JsonList,
        history_field: &str,
        history: &[&[u8]],
    ) -> Self {
        let mut bytes = open_object(&fields);
        let fields_end = bytes.len();
        let has_tools = !tools.bytes.is_empty();

        let history_length: usize = history.iter().map(|part| part.len()).sum();
        let room_for_keys = 64;
        bytes.reserve(tools.bytes.len() + history_length + room_for_keys);

        if has_tools {
            append_list(&mut bytes, "tools", &[&tools.bytes]);
        }
        append_list(&mut bytes, history_field, history);
        bytes.push(b'}');

        Self {
            fields,
            bytes: bytes.into(),
            fields_end,
            has_tools,
            has_schema_in_instructions: false,
        }
    }

    /// Returns the encoded body. The buffer is shared, not copied.
    pub fn bytes(&self) -> Bytes {
        self.bytes.clone()
    }

    /// Returns the settings, which are all fields but the tools and the conversation.
    pub fn fields(&self) -> &Map<String, Value> {
        &self.fields
    }

    /// Returns a body with the same tools and conversation, but other settings.
    pub fn with_fields(&self, fields: Map<String, Value>) -> Self {
        let mut bytes = open_object(&fields);
        let fields_end = bytes.len();
        bytes.extend_from_slice(&self.bytes[self.fields_end..]);

        Self {
            fields,
            bytes: bytes.into(),
            fields_end,
            ..*self
        }
    }
}

/// Encodes `fields` as a JSON object without its closing brace.
fn open_object(fields: &Map<String, Value>) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(fields).unwrap_or_default();
    bytes.pop();
    bytes
}

/// Appends an array field to an open object. The array holds the items of all `parts`.
fn append_list(body: &mut Vec<u8>, field: &str, parts: &[&[u8]]) {
    body.extend_from_slice(format!(",\"{field}\":[").as_bytes());
    for (index, part) in parts.iter().filter(|part| !part.is_empty()).enumerate() {
        if index > 0 {
            body.push(b',');
        }
        body.extend_from_slice(part);
    }
    body.push(b']');
}

/// The model that a history is being encoded for.
pub(super) struct EncodeContext<'a> {
    /// The model that will receive the request.
    pub model: &'a Model,
    label: String,
    origin: &'a str,
}

impl<'a> EncodeContext<'a> {
    /// Creates a recipient that accepts the raw items tagged with `origin`.
    pub fn new(model: &'a Model, origin: &'a str) -> Self {
        Self {
            model,
            label: model.label(),
            origin,
        }
    }

    /// Returns the message's raw items, if they came from this very model and are still valid.
    pub fn raw_items<'m>(&self, message: &'m AgentMessage) -> Option<&'m [Value]> {
        let raw = message.raw.as_ref()?;
        if raw.origin != self.origin {
            return None;
        }
        Some(&raw.items)
    }

    /// Returns the id under which to send `call`. An id from another provider is replaced by nine
    /// letters and digits, which every provider accepts.
    pub fn call_id<'m>(&self, message: &AgentMessage, call: &'m Call) -> Cow<'m, str> {
        if provider_name(&message.model) == provider_name(&self.label) {
            return Cow::Borrowed(&call.id);
        }
        Cow::Owned(text::digest([&call.id], 9))
    }
}

/// Returns the first part of a `provider/model` label.
fn provider_name(label: &str) -> &str {
    label
        .split_once('/')
        .map_or(label, |(provider, _)| provider)
}

/// Returns the agent's instructions, followed by its output schema unless the provider itself
/// shows that to the model.
///
/// Local servers use a response format only to restrict sampling, and their models never see it.
pub(super) fn instructions<'a>(
    model: &Model,
    prompt: &'a Prompt,
    sends_format: bool,
) -> Cow<'a, str> {
    let provider_shows_schema = sends_format && model.provider.quirks.formats == Formats::Native;

    match prompt.output {
        Some(schema) if !provider_shows_schema => {
            let with_schema = format!(
                "{}\n\nGive your final answer as a JSON object that fits this schema: {}",
                prompt.instructions,
                schema.json()
            );
            Cow::Owned(with_schema.trim_start().to_owned())
        }
        _ => Cow::Borrowed(&prompt.instructions),
    }
}

/// Returns the team's `tool_choice`. Without one, returns `required` if the agent must make a call
/// and the provider can force one.
pub(super) fn tool_choice<'a>(model: &Model, prompt: &Prompt<'a>) -> Option<&'a ToolChoice> {
    let forces_call = prompt.needs_call && model.provider.quirks.takes_forced_calls;
    match prompt.tool_choice {
        None if forces_call => Some(&ToolChoice::Required),
        choice => choice,
    }
}

/// Builds a JSON object from the entries whose value is not null, keeping their order.
pub(super) fn non_null_fields<const N: usize>(entries: [(&str, Value); N]) -> Map<String, Value> {
    entries
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name.into(), value))
        .collect()
}

/// A function tool, as both of OpenAI's APIs describe one.
#[derive(Serialize)]
pub(super) struct Function<'a> {
    name: &'a str,
    description: &'a str,
    parameters: Cow<'a, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    strict: Option<bool>,
}

impl<'a> Function<'a> {
    /// Describes a tool, with a strict schema if the provider supports that and the tool has one.
    ///
    /// An MCP server's schema goes as it is, because making it strict would change its meaning.
    pub fn new(spec: &'a ToolSpec, supports_strict: bool) -> Self {
        let signature = spec.callable.signature();
        let is_served = match spec.callable {
            Callable::Tool(tool) => matches!(tool.kind, ToolKind::Mcp { .. }),
            Callable::Handoff(_) => false,
        };

        let strict_schema = if supports_strict && !is_served {
            signature.parameters.strict(strict::for_openai)
        } else {
            None
        };
        let parameters = match strict_schema {
            Some(schema) => Cow::Borrowed(schema),
            None => without_empty_required(signature.parameters.json()),
        };

        Self {
            name: &spec.name,
            description: &signature.description,
            parameters,
            strict: supports_strict.then_some(strict_schema.is_some()),
        }
    }
}

/// Removes an empty `required`, which means nothing and which Groq refuses beside empty
/// `properties`.
fn without_empty_required(schema: &Value) -> Cow<'_, Value> {
    let mut schema = Cow::Borrowed(schema);
    if schema["required"].as_array().is_some_and(Vec::is_empty)
        && let Some(keywords) = schema.to_mut().as_object_mut()
    {
        keywords.shift_remove("required");
    }
    schema
}

/// Returns the output schema as both of OpenAI's APIs take it, or None if the agent has none.
pub(super) fn output_format(prompt: &Prompt) -> Option<Map<String, Value>> {
    let schema = prompt.output?;
    let strict_schema = schema.strict(strict::for_openai);
    let json = strict_schema.unwrap_or(schema.json()).clone();

    Some(non_null_fields([
        ("name", "final_output".into()),
        ("schema", json),
        ("strict", strict_schema.is_some().into()),
    ]))
}

/// Returns the file's content as a `data:` URL.
pub(super) fn data_url(file: &Attachment) -> String {
    format!("data:{};base64,{}", file.media_type, file.base64)
}

//! The parts of a request that all wires share.

use std::borrow::Cow;

use bytes::Bytes;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::journal::{AgentMessage, Attachment, Call};
use crate::planner::{Callable, Prompt, ToolSpec};
use crate::team::{Formats, Model, ToolChoice, ToolKind};
use crate::text;

/// The inside of a JSON array.
#[derive(Default)]
pub(super) struct JsonList {
    bytes: Vec<u8>,
    /// Where the last item begins.
    last: usize,
}

impl JsonList {
    pub fn push(&mut self, item: &impl Serialize) {
        if !self.bytes.is_empty() {
            self.bytes.push(b',');
        }
        self.last = self.bytes.len();
        // Writing JSON with string keys to memory cannot fail.
        let _ = serde_json::to_writer(&mut self.bytes, item);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// All items but the last, and the last.
    pub fn split_last(&self) -> (&[u8], &[u8]) {
        (
            &self.bytes[..self.last.saturating_sub(1)],
            &self.bytes[self.last..],
        )
    }
}

/// A request's JSON: its settings, which can still be changed, then its tools and its conversation.
pub(super) struct Body {
    fields: Map<String, Value>,
    bytes: Bytes,
    /// Where the settings end in `bytes`.
    fields_end: usize,
    pub has_tools: bool,
    /// Whether an output schema would be in the instructions too.
    pub has_schema_in_words: bool,
}

impl Body {
    /// Each part of `history` is the inside of a JSON array.
    pub fn new(
        fields: Map<String, Value>,
        tools: &JsonList,
        history_field: &str,
        history: &[&[u8]],
    ) -> Self {
        let mut bytes = open_object(&fields);
        let fields_end = bytes.len();
        let has_tools = !tools.bytes.is_empty();

        bytes
            .reserve(tools.bytes.len() + history.iter().map(|part| part.len()).sum::<usize>() + 64);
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
            has_schema_in_words: false,
        }
    }

    pub fn bytes(&self) -> Bytes {
        self.bytes.clone()
    }

    pub fn fields(&self) -> &Map<String, Value> {
        &self.fields
    }

    /// The same tools and conversation under other settings.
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

/// `fields` as JSON, without the closing brace.
fn open_object(fields: &Map<String, Value>) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(fields).unwrap_or_default();
    bytes.pop();
    bytes
}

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

/// The model that a history is being written for.
pub(super) struct Recipient<'a> {
    pub model: &'a Model,
    label: String,
    origin: &'a str,
}

impl<'a> Recipient<'a> {
    pub fn new(model: &'a Model, origin: &'a str) -> Self {
        Self {
            model,
            label: model.label(),
            origin,
        }
    }

    /// The provider's own items, if they came from this very model and still match the calls.
    pub fn raw<'m>(&self, message: &'m AgentMessage) -> Option<&'m [Value]> {
        message
            .raw
            .as_ref()
            .filter(|raw| raw.origin == self.origin)
            .map(|raw| raw.items.as_slice())
    }

    /// Another provider's id becomes nine letters and digits, which is legal everywhere.
    pub fn call_id<'m>(&self, message: &AgentMessage, call: &'m Call) -> Cow<'m, str> {
        let provider = |label: &'_ str| label.split('/').next().map(str::to_owned);
        if message.model == self.label || provider(&message.model) == provider(&self.label) {
            return call.id.as_str().into();
        }
        text::digest([&call.id], 9).into()
    }
}

/// The agent's instructions, and its output schema unless the provider itself shows that to the model.
///
/// Local servers use a response format only to restrict sampling, and their models never see it.
pub(super) fn instructions<'a>(
    model: &Model,
    prompt: &'a Prompt,
    sends_format: bool,
) -> Cow<'a, str> {
    let is_shown = sends_format && model.provider.quirks.formats == Formats::Native;
    match prompt.output {
        Some(schema) if !is_shown => {
            let demand = format!(
                "Give your final answer as a JSON object that fits this schema: {}",
                schema.json()
            );
            format!("{}\n\n{demand}", prompt.instructions)
                .trim_start()
                .to_owned()
                .into()
        }
        _ => Cow::Borrowed(&prompt.instructions),
    }
}

/// The team's `tool_choice`, or else `required` where the agent must make a call and the provider can demand one.
pub(super) fn tool_choice<'a>(model: &Model, prompt: &Prompt<'a>) -> Option<&'a ToolChoice> {
    let demands_call = prompt.needs_call && model.provider.quirks.takes_forced_calls;
    prompt
        .tool_choice
        .or(demands_call.then_some(&ToolChoice::Required))
}

/// The fields that are set, in order.
pub(super) fn fields<const N: usize>(all: [(&str, Value); N]) -> Map<String, Value> {
    all.into_iter()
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
    /// A server's schema goes as it is: making it strict would change what it means.
    pub fn new(spec: &'a ToolSpec, knows_strict: bool) -> Self {
        let signature = spec.callable.signature();
        let is_served = matches!(spec.callable, Callable::Tool(tool) if matches!(tool.kind, ToolKind::Served { .. }));
        let strict = (knows_strict && !is_served)
            .then(|| signature.parameters.strict(super::strict::for_openai))
            .flatten();
        Self {
            name: &spec.name,
            description: &signature.description,
            parameters: strict.map_or_else(
                || without_empty_required(signature.parameters.json()),
                Cow::Borrowed,
            ),
            strict: knows_strict.then_some(strict.is_some()),
        }
    }
}

/// An empty `required` says nothing, and Groq refuses it beside empty `properties`.
fn without_empty_required(schema: &Value) -> Cow<'_, Value> {
    let mut schema = Cow::Borrowed(schema);
    if schema["required"].as_array().is_some_and(Vec::is_empty)
        && let Some(keywords) = schema.to_mut().as_object_mut()
    {
        keywords.shift_remove("required");
    }
    schema
}

/// `name`, `schema` and `strict`, as both of OpenAI's APIs take an output schema.
pub(super) fn output_format(prompt: &Prompt) -> Option<Map<String, Value>> {
    let schema = prompt.output?;
    let strict = schema.strict(super::strict::for_openai);
    let json = strict.unwrap_or(schema.json()).clone();
    Some(fields([
        ("name", "final_output".into()),
        ("schema", json),
        ("strict", strict.is_some().into()),
    ]))
}

pub(super) fn data_url(file: &Attachment) -> String {
    format!("data:{};base64,{}", file.media_type, file.base64)
}

//! Encodes requests for Chat Completions, as OpenAI defines it and compatible servers speak it.

mod reader;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::request::{self, EncodeContext, Function, JsonList, data_url, non_null_fields};
use super::wire::{Reader, Wire};
use crate::journal::{AgentMessage, Attachment, Message};
use crate::planner::Prompt;
use crate::team::{Formats, Model, PdfPart, ToolChoice};

/// The wire format of the Chat Completions API.
pub(super) struct Chat;

/// A system, user or tool message whose content is plain text.
#[derive(Serialize)]
struct TextMessage<'a> {
    role: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a str>,
    content: &'a str,
}

impl<'a> TextMessage<'a> {
    fn new(role: &'static str, content: &'a str) -> Self {
        Self {
            role,
            tool_call_id: None,
            content,
        }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: Function<'a>,
}

impl Wire for Chat {
    fn path(&self) -> &'static str {
        "chat/completions"
    }

    fn history_field(&self) -> &'static str {
        "messages"
    }

    fn fields(&self, model: &Model, prompt: &Prompt) -> Map<String, Value> {
        let settings = &prompt.agent.settings;
        let quirks = &model.provider.quirks;
        let stream_options = quirks
            .stream_options
            .then(|| json!({"include_usage": true}));
        let reasoning_effort = settings.reasoning_effort.as_deref();

        let mut tool_choice = None;
        let mut parallel_tool_calls = None;
        if sends_tools(model, prompt) {
            tool_choice = request::tool_choice(model, prompt).map(encode_tool_choice);
            parallel_tool_calls = settings.parallel_tool_calls;
        }

        non_null_fields([
            ("model", model.name.as_str().into()),
            ("stream", true.into()),
            ("stream_options", stream_options.into()),
            ("temperature", settings.temperature.into()),
            ("top_p", settings.top_p.into()),
            (quirks.max_tokens, settings.max_tokens.into()),
            ("reasoning_effort", reasoning_effort.into()),
            ("tool_choice", tool_choice.into()),
            ("parallel_tool_calls", parallel_tool_calls.into()),
            ("response_format", response_format(model, prompt).into()),
        ])
    }

    fn write_tools(&self, model: &Model, prompt: &Prompt, out: &mut JsonList) {
        if !sends_tools(model, prompt) {
            return;
        }

        for spec in &prompt.tool_specs {
            let function = Function::new(spec, model.provider.quirks.strict_tools);
            out.push(&Tool { function });
        }
    }

    fn with_cache_mark(&self, model: &Model, item: &[u8]) -> Option<Value> {
        let model_prefix = model.provider.quirks.cache_marks_for?;
        if !model.name.starts_with(model_prefix) {
            return None;
        }

        // Only a content part can carry the mark, so plain text becomes a list of one part.
        let mut message: Value = serde_json::from_slice(item).ok()?;
        if let Some(text) = message["content"].as_str()
            && !text.trim().is_empty()
        {
            message["content"] = json!([{"type": "text", "text": text}]);
        }

        let last_part = message["content"].as_array_mut()?.last_mut()?;
        last_part["cache_control"] = json!({"type": "ephemeral"});
        Some(message)
    }

    fn write_preamble(&self, model: &Model, prompt: &Prompt, out: &mut JsonList) {
        let instructions = request::instructions(model, prompt, true);
        if !instructions.is_empty() {
            out.push(&TextMessage::new("system", &instructions));
        }
    }

    fn write_message(
        &self,
        context: &EncodeContext,
        message: &Message,
        out: &mut JsonList,
    ) -> Result<(), String> {
        match message {
            Message::User(user) => {
                write_user_message(context, &user.text, user.attachments.iter(), out)
            }
            Message::Agent(message) => write_agent_message(context, message, out),
        }
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<reader::ChatReader>::default()
    }
}

/// Returns whether the request includes tools. A request that only reformats an answer leaves them
/// out unless the provider has native formats, so that a response format can be sent.
fn sends_tools(model: &Model, prompt: &Prompt) -> bool {
    !prompt.tool_specs.is_empty()
        && (!prompt.reformatting || model.provider.quirks.formats == Formats::Native)
}

fn encode_tool_choice(choice: &ToolChoice) -> Value {
    match choice {
        ToolChoice::Tool(name) => json!({"type": "function", "function": {"name": name}}),
        other => other.word().into(),
    }
}

/// Returns the `response_format` field, if there is an output schema and the provider can take it.
fn response_format(model: &Model, prompt: &Prompt) -> Option<Value> {
    match model.provider.quirks.formats {
        Formats::WithoutTools | Formats::JsonMode if sends_tools(model, prompt) => None,
        Formats::InWords => None,
        Formats::JsonMode => prompt.output.map(|_| json!({"type": "json_object"})),
        Formats::Native | Formats::WithoutTools => {
            let format = request::output_format(prompt)?;
            Some(json!({"type": "json_schema", "json_schema": format}))
        }
    }
}

fn write_user_message<'a>(
    context: &EncodeContext,
    text: &str,
    files: impl Iterator<Item = &'a Attachment>,
    out: &mut JsonList,
) -> Result<(), String> {
    let mut parts = Vec::new();
    for file in files {
        parts.push(file_part(context.model, file)?);
    }

    if parts.is_empty() {
        out.push(&TextMessage::new("user", text));
    } else {
        parts.insert(0, json!({"type": "text", "text": text}));
        out.push(&json!({"role": "user", "content": parts}));
    }
    Ok(())
}

/// Encodes an image or a PDF as a content part. Fails if the provider takes no PDF files.
fn file_part(model: &Model, file: &Attachment) -> Result<Value, String> {
    if file.is_image() {
        return Ok(json!({"type": "image_url", "image_url": {"url": data_url(file)}}));
    }

    match model.provider.quirks.pdf_part {
        Some(PdfPart::File) => Ok(json!({
            "type": "file",
            "file": {"filename": file.name, "file_data": data_url(file)},
        })),
        Some(PdfPart::DocumentUrl) => {
            Ok(json!({"type": "document_url", "document_url": data_url(file)}))
        }
        None => Err(format!(
            "cannot be sent {}: its API takes no PDF files. Attach the text, or use another \
             provider",
            file.name
        )),
    }
}

/// Appends the assistant message, a tool message for each result, and any images from the tools.
fn write_agent_message(
    context: &EncodeContext,
    message: &AgentMessage,
    out: &mut JsonList,
) -> Result<(), String> {
    out.push(&assistant_message(context, message));
    for (call, output) in message.results() {
        out.push(&TextMessage {
            role: "tool",
            tool_call_id: Some(&context.call_id(message, call)),
            content: &output.text,
        });
    }

    // A tool message holds only text, so images follow in a user message. Some servers refuse one
    // straight after a tool message, so a filler goes between them.
    let has_images = message.images().next().is_some();
    if has_images {
        let filler = AgentMessage {
            text: "Noted.".into(),
            ..AgentMessage::default()
        };
        out.push(&assistant_message(context, &filler));

        let caption = "The images that the tools returned:";
        write_user_message(context, caption, message.images(), out)?;
    }
    Ok(())
}

/// Encodes an agent's text, reasoning and calls.
///
/// The message's raw item, if it has one, holds the reasoning and each call's `extra_content`.
fn assistant_message(context: &EncodeContext, message: &AgentMessage) -> Value {
    let quirks = &context.model.provider.quirks;
    let raw = context
        .raw_items(message)
        .and_then(|items| items.first())
        .unwrap_or(&Value::Null);
    let has_calls = !message.calls.is_empty();

    let content = if has_calls && message.text.is_empty() {
        None
    } else {
        Some(&message.text)
    };
    let mut encoded = json!({"role": "assistant", "content": content});

    if !raw["reasoning_details"].is_null() {
        encoded["reasoning_details"] = raw["reasoning_details"].clone();
    }

    // Reasoning matters only beside calls, unless the provider demands it everywhere.
    if let Some(field) = quirks.reasoning_field {
        let reasoning = raw[field].as_str();
        if quirks.needs_reasoning || (has_calls && reasoning.is_some()) {
            encoded[field] = reasoning.unwrap_or_default().into();
        }
    }

    if has_calls {
        encoded["tool_calls"] = tool_calls(context, message, &raw["extra_content"]).into();
    }
    encoded
}

/// Encodes the message's calls. `extra_contents` holds the provider's data for each, by position.
fn tool_calls(
    context: &EncodeContext,
    message: &AgentMessage,
    extra_contents: &Value,
) -> Vec<Value> {
    let needs_signature = context.model.provider.quirks.needs_signature;
    let mut encoded_calls = Vec::with_capacity(message.calls.len());

    for (index, call) in message.calls.iter().enumerate() {
        let mut encoded = json!({
            "id": context.call_id(message, call),
            "type": "function",
            "function": {"name": call.replayable_name(), "arguments": call.replayable_arguments()},
        });

        let extra_content = &extra_contents[index];
        if !extra_content.is_null() {
            encoded["extra_content"] = extra_content.clone();
        } else if index == 0 && needs_signature {
            // The first call must have a thought signature. This placeholder skips the check.
            encoded["extra_content"] =
                json!({"google": {"thought_signature": "skip_thought_signature_validator"}});
        }
        encoded_calls.push(encoded);
    }
    encoded_calls
}

//! Encodes requests for OpenAI's Responses API.
//!
//! Nothing is stored at the provider, so each request carries the whole history.

mod reader;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::request::{self, EncodeContext, Function, JsonList, data_url, non_null_fields};
use super::wire::{Reader, Wire};
use crate::journal::{AgentMessage, Attachment, Call, Message};
use crate::planner::Prompt;
use crate::team::{Hosted, Model, ToolChoice};

/// The smallest `max_output_tokens` that the API accepts.
const MIN_OUTPUT_TOKENS: u64 = 16;

/// The wire format of the Responses API.
pub(super) struct Responses;

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    #[serde(flatten)]
    function: Function<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function_call_output")]
struct CallOutputItem<'a> {
    call_id: &'a str,
    output: Content<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "message")]
struct MessageItem<'a> {
    role: &'static str,
    content: Content<'a>,
}

/// The content of a message or a tool result: a string, or a list of parts if there are files.
#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Text(&'a str),
    Parts(Vec<Value>),
}

impl<'a> Content<'a> {
    fn new(text: &'a str, files: &[Attachment]) -> Self {
        if files.is_empty() {
            return Self::Text(text);
        }

        let mut parts = Vec::with_capacity(1 + files.len());
        parts.push(json!({"type": "input_text", "text": text}));
        parts.extend(files.iter().map(file_part));
        Self::Parts(parts)
    }
}

impl Wire for Responses {
    fn path(&self) -> &'static str {
        "responses"
    }

    /// llama.cpp does.
    fn may_hide_token_limit(&self) -> bool {
        true
    }

    fn missing_endpoint_advice(&self, provider: &str) -> Option<String> {
        Some(format!(
            "If this server has no Responses API, choose Chat Completions in the team \
             file:\n  providers:\n    {provider}: {{api: chat}}"
        ))
    }

    fn history_field(&self) -> &'static str {
        "input"
    }

    fn accepts_user_after_results(&self) -> bool {
        true
    }

    fn fields(&self, model: &Model, prompt: &Prompt) -> Map<String, Value> {
        let settings = &prompt.agent.settings;
        let max_output_tokens = settings
            .max_tokens
            .map(|limit| limit.max(MIN_OUTPUT_TOKENS));
        let reasoning = settings
            .reasoning_effort
            .as_ref()
            .map(|effort| json!({"effort": effort}));

        let mut tool_choice = None;
        let mut parallel_tool_calls = None;
        if !prompt.tool_specs.is_empty() {
            tool_choice = request::tool_choice(model, prompt)
                .map(|choice| encode_tool_choice(choice, prompt));
            parallel_tool_calls = settings.parallel_tool_calls;
        }

        let text_format = text_format(prompt);
        let instructions = request::instructions(model, prompt, text_format.is_some());
        let instructions = (!instructions.is_empty()).then_some(instructions);

        non_null_fields([
            ("model", model.name.as_str().into()),
            ("stream", true.into()),
            ("store", false.into()),
            ("include", included_outputs(prompt).into()),
            ("instructions", instructions.into()),
            ("temperature", settings.temperature.into()),
            ("top_p", settings.top_p.into()),
            ("max_output_tokens", max_output_tokens.into()),
            ("reasoning", reasoning.into()),
            ("tool_choice", tool_choice.into()),
            ("parallel_tool_calls", parallel_tool_calls.into()),
            ("text", text_format.into()),
        ])
    }

    fn write_tools(&self, _: &Model, prompt: &Prompt, out: &mut JsonList) {
        for spec in &prompt.tool_specs {
            match spec.callable.hosted() {
                Some(hosted) => out.push(&hosted_tool(hosted)),
                None => out.push(&Tool {
                    function: Function::new(spec, true),
                }),
            }
        }
    }

    fn write_message(
        &self,
        context: &EncodeContext,
        message: &Message,
        out: &mut JsonList,
    ) -> Result<(), String> {
        match message {
            Message::User(user) => out.push(&MessageItem {
                role: "user",
                content: Content::new(&user.text, &user.attachments),
            }),
            Message::Agent(message) => write_agent_message(context, message, out),
        }
        Ok(())
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<reader::ResponsesReader>::default()
    }
}

/// Encodes a tool choice. A hosted tool is not a function, so it is forced through `allowed_tools`.
fn encode_tool_choice(choice: &ToolChoice, prompt: &Prompt) -> Value {
    let ToolChoice::Tool(name) = choice else {
        return choice.word().into();
    };

    let spec = prompt.tool_specs.iter().find(|spec| spec.name == *name);
    match spec.and_then(|spec| spec.callable.hosted()) {
        Some(hosted) => {
            json!({"type": "allowed_tools", "mode": "required", "tools": [{"type": hosted.kind}]})
        }
        None => json!({"type": "function", "name": name}),
    }
}

/// Returns the `text` field, which holds the output schema, or None if the agent has no schema.
fn text_format(prompt: &Prompt) -> Option<Value> {
    let mut format = request::output_format(prompt)?;
    format.shift_insert(0, "type".into(), "json_schema".into());
    Some(json!({"format": format}))
}

/// Returns the `include` field, which asks for the reasoning and the results of hosted tools.
fn included_outputs(prompt: &Prompt) -> Vec<&'static str> {
    let mut include = vec!["reasoning.encrypted_content"];

    for hosted in prompt
        .tool_specs
        .iter()
        .filter_map(|spec| spec.callable.hosted())
    {
        match hosted.kind.as_str() {
            "web_search" => include.push("web_search_call.action.sources"),
            "file_search" => include.push("file_search_call.results"),
            "code_interpreter" => include.push("code_interpreter_call.outputs"),
            _ => {}
        }
    }
    include
}

fn hosted_tool(hosted: &Hosted) -> Map<String, Value> {
    let mut tool = Map::new();
    tool.insert("type".into(), hosted.kind.as_str().into());
    tool.extend(hosted.options.clone());
    tool
}

fn file_part(file: &Attachment) -> Value {
    if file.is_image() {
        json!({"type": "input_image", "image_url": data_url(file), "detail": "auto"})
    } else {
        json!({"type": "input_file", "filename": file.name, "file_data": data_url(file)})
    }
}

/// Appends an agent's text and calls, followed by the results of those calls.
fn write_agent_message(context: &EncodeContext, message: &AgentMessage, out: &mut JsonList) {
    if let Some(items) = context.raw_items(message) {
        write_raw_items(context, message, items, out);
    } else {
        if !message.text.is_empty() {
            out.push(&MessageItem {
                role: "assistant",
                content: Content::Text(&message.text),
            });
        }
        for call in &message.calls {
            out.push(&function_call_item(context, message, call));
        }
    }

    for (call, output) in message.results() {
        out.push(&CallOutputItem {
            call_id: &context.call_id(message, call),
            output: Content::new(&output.text, &output.images),
        });
    }
}

/// Replays the provider's own items for a message, in their original order.
fn write_raw_items(
    context: &EncodeContext,
    message: &AgentMessage,
    items: &[Value],
    out: &mut JsonList,
) {
    let mut calls = message.calls.iter();

    for item in items {
        match item["type"].as_str() {
            // The journal's call takes the raw one's position, as it may have been repaired.
            Some("function_call") => {
                let Some(call) = calls.next() else {
                    continue;
                };
                let mut encoded = function_call_item(context, message, call);
                if item["id"].is_string() {
                    encoded["id"] = item["id"].clone();
                }
                out.push(&encoded);
            }
            Some("image_generation_call") => {
                let names = ["type", "id", "status", "result"];
                let entries = names.map(|name| (name, item[name].clone()));
                out.push(&non_null_fields(entries));
            }
            _ => out.push(item),
        }
    }
}

fn function_call_item(context: &EncodeContext, message: &AgentMessage, call: &Call) -> Value {
    json!({
        "type": "function_call",
        "call_id": context.call_id(message, call),
        "name": call.replayable_name(),
        "arguments": call.replayable_arguments(),
    })
}

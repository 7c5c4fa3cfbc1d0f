//! Encodes requests for Anthropic's Messages API, with prompt caching on.

mod reader;

use serde::Serialize;
use serde_json::{Map, Value, json};

use self::reader::{AnthropicReader, CONTAINER_ITEM_TYPE};
use super::request::{self, EncodeContext, JsonList, non_null_fields};
use super::strict;
use super::wire::{Reader, Wire};
use crate::journal::{AgentMessage, Attachment, Call, Message};
use crate::planner::Prompt;
use crate::team::{Hosted, Model, ToolChoice};

/// The output limit for an agent that sets none. The API demands a limit, and thinking counts
/// towards it. Every current model of Anthropic's allows this many tokens.
pub(super) const DEFAULT_MAX_TOKENS: u64 = 64_000;
/// The output limit for a model that rejects the default.
pub(super) const FALLBACK_MAX_TOKENS: u64 = 16_384;

/// The wire format of the Messages API.
pub(super) struct Anthropic;

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a Value,
}

impl Wire for Anthropic {
    fn path(&self) -> &'static str {
        "messages"
    }

    fn version_segment(&self) -> Option<&'static str> {
        Some("v1")
    }

    fn required_headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("anthropic-version", "2023-06-01")]
    }

    fn key_header(&self) -> Option<&'static str> {
        Some("x-api-key")
    }

    fn history_field(&self) -> &'static str {
        "messages"
    }

    fn binds_raw_to_prompt(&self) -> bool {
        true
    }

    fn fields(&self, model: &Model, prompt: &Prompt) -> Map<String, Value> {
        let settings = &prompt.agent.settings;
        let max_tokens = settings.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS);
        let effort = settings.reasoning_effort.as_deref();
        let schema = prompt
            .output
            .and_then(|schema| strict::for_anthropic(schema.json()));
        let instructions = request::instructions(model, prompt, schema.is_some());

        // The mark on the system prompt lets conversations share the cached instructions. The
        // top-level mark moves along with the end of this conversation.
        let cache_mark = json!({"type": "ephemeral"});
        let system = if instructions.trim().is_empty() {
            Value::Null
        } else {
            json!([{"type": "text", "text": instructions, "cache_control": cache_mark}])
        };

        let thinking = match effort {
            None => Value::Null,
            Some("none") => json!({"type": "disabled"}),
            Some(_) => json!({"type": "adaptive"}),
        };

        non_null_fields([
            ("model", model.name.as_str().into()),
            ("stream", true.into()),
            ("max_tokens", max_tokens.into()),
            ("cache_control", cache_mark),
            ("system", system),
            ("temperature", settings.temperature.into()),
            ("top_p", settings.top_p.into()),
            ("thinking", thinking),
            ("output_config", output_config(effort, schema).into()),
            ("tool_choice", tool_choice(prompt).into()),
        ])
    }

    fn field_from_raw_items(&self, raw: &[Value]) -> Option<(&'static str, Value)> {
        let item = raw.last()?;
        if item["type"] != CONTAINER_ITEM_TYPE {
            return None;
        }
        Some(("container", item["id"].clone()))
    }

    fn write_tools(&self, _: &Model, prompt: &Prompt, out: &mut JsonList) {
        for spec in &prompt.tool_specs {
            let signature = spec.callable.signature();
            match spec.callable.hosted() {
                Some(hosted) => out.push(&server_tool(hosted)),
                None => out.push(&Tool {
                    name: &spec.name,
                    description: &signature.description,
                    input_schema: signature.parameters.json(),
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
            Message::User(user) => {
                write_blocks("user", content_blocks(&user.text, &user.attachments), out);
            }
            Message::Agent(message) => {
                write_blocks("assistant", assistant_blocks(context, message), out);
                write_blocks("user", tool_result_blocks(context, message), out);
            }
        }
        Ok(())
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<AnthropicReader>::default()
    }
}

/// Returns the `output_config` field, or None if it would be empty.
fn output_config(effort: Option<&str>, schema: Option<Value>) -> Option<Map<String, Value>> {
    let effort = effort.filter(|&effort| effort != "none");
    let format = schema.map(|schema| json!({"type": "json_schema", "schema": schema}));

    let config = non_null_fields([("effort", effort.into()), ("format", format.into())]);
    (!config.is_empty()).then_some(config)
}

/// Returns the `tool_choice` field, which also says whether calls may be parallel.
///
/// `must_hand_off` does not force a call, because this API's newer models refuse that. An explicit
/// `tool_choice` is sent as it is.
fn tool_choice(prompt: &Prompt) -> Option<Value> {
    if prompt.tool_specs.is_empty() {
        return None;
    }

    let one_at_a_time = prompt.agent.settings.parallel_tool_calls == Some(false);
    let mut choice = match prompt.tool_choice {
        Some(ToolChoice::None) => return Some(json!({"type": "none"})),
        None if !one_at_a_time => return None,
        None | Some(ToolChoice::Auto) => json!({"type": "auto"}),
        Some(ToolChoice::Required) => json!({"type": "any"}),
        Some(ToolChoice::Tool(name)) => json!({"type": "tool", "name": name}),
    };

    if one_at_a_time {
        choice["disable_parallel_tool_use"] = true.into();
    }
    Some(choice)
}

/// Describes a tool that Anthropic hosts. It accepts OpenAI's options too, so that one definition
/// serves a list of models.
fn server_tool(hosted: &Hosted) -> Map<String, Value> {
    let (versioned_type, name) = match hosted.kind.as_str() {
        "web_search" => ("web_search_20250305", "web_search"),
        "web_fetch" => ("web_fetch_20250910", "web_fetch"),
        _ => ("code_execution_20250825", "code_execution"),
    };
    let mut tool = non_null_fields([("type", versioned_type.into()), ("name", name.into())]);

    for (option, value) in &hosted.options {
        match (option.as_str(), value) {
            ("filters", Value::Object(filters)) => tool.extend(filters.clone()),
            ("search_context_size" | "container", _) => {}
            _ => {
                tool.insert(option.clone(), value.clone());
            }
        }
    }
    tool
}

/// Appends a message that consists of `blocks`, unless there are none.
fn write_blocks(role: &str, blocks: Vec<Value>, out: &mut JsonList) {
    if !blocks.is_empty() {
        out.push(&non_null_fields([
            ("role", role.into()),
            ("content", blocks.into()),
        ]));
    }
}

/// Returns a block for each file and then one for the text. The API refuses a blank text block.
fn content_blocks(text: &str, files: &[Attachment]) -> Vec<Value> {
    let mut blocks: Vec<_> = files.iter().map(file_block).collect();
    if !text.trim().is_empty() {
        blocks.push(json!({"type": "text", "text": text}));
    }
    blocks
}

fn file_block(file: &Attachment) -> Value {
    let block_type = if file.is_image() { "image" } else { "document" };
    let source = json!({"type": "base64", "media_type": file.media_type, "data": file.base64});
    json!({"type": block_type, "source": source})
}

/// Returns the blocks of an agent's message, replaying its raw items if they are still valid.
fn assistant_blocks(context: &EncodeContext, message: &AgentMessage) -> Vec<Value> {
    let mut calls = message
        .calls
        .iter()
        .map(|call| tool_use_block(context, message, call));

    let Some(raw) = context.raw_items(message) else {
        let mut blocks = content_blocks(&message.text, &[]);
        blocks.extend(calls);
        return blocks;
    };

    let mut blocks = Vec::new();
    for block in raw {
        match block["type"].as_str() {
            // The journal's call takes the raw one's position, as it may have been repaired.
            Some("tool_use") => blocks.extend(calls.next()),
            Some("text")
                if block["text"]
                    .as_str()
                    .is_none_or(|text| text.trim().is_empty()) => {}
            Some(CONTAINER_ITEM_TYPE) | None => {}
            Some(_) => blocks.push(block.clone()),
        }
    }
    blocks
}

fn tool_use_block(context: &EncodeContext, message: &AgentMessage, call: &Call) -> Value {
    json!({
        "type": "tool_use",
        "id": context.call_id(message, call),
        "name": call.replayable_name(),
        "input": call.args().unwrap_or(json!({})),
    })
}

fn tool_result_blocks(context: &EncodeContext, message: &AgentMessage) -> Vec<Value> {
    let mut blocks = Vec::new();

    for (call, output) in message.results() {
        let content = content_blocks(&output.text, &output.images);
        let content = (!content.is_empty()).then_some(content);
        let block = non_null_fields([
            ("type", "tool_result".into()),
            ("tool_use_id", context.call_id(message, call).into()),
            ("content", content.into()),
            ("is_error", output.status.is_error().then_some(true).into()),
        ]);
        blocks.push(block.into());
    }
    blocks
}

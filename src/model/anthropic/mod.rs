//! Anthropic's Messages API, with prompt caching on.

mod reader;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::request::{self, JsonList, Recipient};
use super::{Reader, Wire, strict};
use crate::journal::{AgentMessage, Attachment, Call, Message};
use crate::planner::Prompt;
use crate::team::{Hosted, Model, ToolChoice};

/// The API demands a limit, and thinking counts towards it. Every current model of Anthropic's allows this many.
pub(super) const DEFAULT_MAX_TOKENS: u64 = 64_000;
/// For a model that refuses the default.
pub(super) const FALLBACK_MAX_TOKENS: u64 = 16_384;
/// The `type` of the raw item that remembers a code container. It is ours, and is never sent as a block.
const CONTAINER: &str = "container";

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

    fn history_field(&self) -> &'static str {
        "messages"
    }

    fn binds_raw_to_brief(&self) -> bool {
        true
    }

    fn fields(&self, model: &Model, prompt: &Prompt) -> Map<String, Value> {
        let (settings, cached) = (&prompt.agent.settings, json!({"type": "ephemeral"}));
        let effort = settings.reasoning_effort.as_deref();
        let format = prompt
            .output
            .and_then(|schema| strict::for_anthropic(schema.json()));
        let instructions = request::instructions(model, prompt, format.is_some());
        let output = request::fields([
            ("effort", effort.filter(|&effort| effort != "none").into()),
            (
                "format",
                format
                    .map(|schema| json!({"type": "json_schema", "schema": schema}))
                    .into(),
            ),
        ]);
        // One mark lets conversations share the instructions, and the other follows this conversation.
        let system = json!([{"type": "text", "text": instructions, "cache_control": cached}]);
        request::fields([
            ("model", model.name.as_str().into()),
            ("stream", true.into()),
            ("max_tokens", settings.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS).into()),
            ("cache_control", cached),
            ("system", Some(system).filter(|_| !instructions.trim().is_empty()).into()),
            ("temperature", settings.temperature.into()),
            ("top_p", settings.top_p.into()),
            (
                "thinking",
                effort.map(|effort| json!({"type": if effort == "none" { "disabled" } else { "adaptive" }})).into(),
            ),
            ("output_config", Some(output).filter(|output| !output.is_empty()).into()),
            ("tool_choice", tool_choice(prompt).into()),
        ])
    }

    fn carried_over(&self, raw: &[Value]) -> Option<(&'static str, Value)> {
        raw.last()
            .filter(|item| item["type"] == CONTAINER)
            .map(|container| ("container", container["id"].clone()))
    }

    fn tools(&self, _: &Model, prompt: &Prompt, out: &mut JsonList) {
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

    fn message(&self, to: &Recipient, message: &Message, out: &mut JsonList) -> Result<(), String> {
        let mut push = |role: &str, content: Vec<Value>| {
            if !content.is_empty() {
                out.push(&request::fields([
                    ("role", role.into()),
                    ("content", content.into()),
                ]));
            }
        };
        match message {
            Message::User(user) => push("user", blocks(&user.text, &user.attachments)),
            Message::Agent(said) => {
                push("assistant", assistant_blocks(to, said));
                let results = said.results().map(|(call, output)| {
                    let content = Some(blocks(&output.text, &output.images))
                        .filter(|content| !content.is_empty());
                    let result = request::fields([
                        ("type", "tool_result".into()),
                        ("tool_use_id", to.call_id(said, call).into()),
                        ("content", content.into()),
                        ("is_error", output.status.is_error().then_some(true).into()),
                    ]);
                    result.into()
                });
                push("user", results.collect());
            }
        }
        Ok(())
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<reader::AnthropicReader>::default()
    }
}

/// An agent that needs a call is not forced to make one, because the newer models of this API refuse that.
fn tool_choice(prompt: &Prompt) -> Option<Value> {
    let one_at_a_time = prompt.agent.settings.parallel_tool_calls == Some(false);
    let mut choice = match prompt.tool_choice {
        _ if prompt.tool_specs.is_empty() => return None,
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

/// Takes OpenAI's options too, so that one definition serves a list of models.
fn server_tool(hosted: &Hosted) -> Map<String, Value> {
    let (kind, name) = match hosted.kind.as_str() {
        "web_search" => ("web_search_20250305", "web_search"),
        "web_fetch" => ("web_fetch_20250910", "web_fetch"),
        _ => ("code_execution_20250825", "code_execution"),
    };
    let mut tool = request::fields([("type", kind.into()), ("name", name.into())]);
    for (option, value) in &hosted.options {
        match (option.as_str(), value) {
            ("filters", Value::Object(filters)) => tool.extend(filters.clone()),
            ("search_context_size" | "container", _) => {}
            _ => drop(tool.insert(option.clone(), value.clone())),
        }
    }
    tool
}

/// The API refuses a text block that is blank.
fn blocks(text: &str, files: &[Attachment]) -> Vec<Value> {
    let files = files.iter().map(|file| {
        let source = json!({"type": "base64", "media_type": file.media_type, "data": file.base64});
        json!({"type": if file.is_image() { "image" } else { "document" }, "source": source})
    });
    files
        .chain((!text.trim().is_empty()).then(|| json!({"type": "text", "text": text})))
        .collect()
}

fn assistant_blocks(to: &Recipient, said: &AgentMessage) -> Vec<Value> {
    let mut calls = said.calls.iter().map(|call: &Call| {
        json!({"type": "tool_use", "id": to.call_id(said, call), "name": call.replayable_name(), "input": call.args().unwrap_or(json!({}))})
    });
    let Some(raw) = to.raw(said) else {
        return blocks(&said.text, &[]).into_iter().chain(calls).collect();
    };
    let replayed = raw
        .iter()
        .filter_map(|block| match block["type"].as_str()? {
            "tool_use" => calls.next(),
            "text" if block["text"].as_str()?.trim().is_empty() => None,
            CONTAINER => None,
            _ => Some(block.clone()),
        });
    replayed.collect()
}

//! Assembles a reply from a Messages stream, block by block.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::journal::{AgentMessage, Call, Citation, FinishReason, HostedCall, Raw, Reply, Usage};
use crate::model::json::{array_or_empty, count_or_zero, string_or_empty};
use crate::model::provider_error::ProviderError;
use crate::model::wire::{Reader, StreamProgress};

/// The `type` of the raw item that remembers a code execution container. The item is our own, and
/// is never sent as a block.
pub(super) const CONTAINER_ITEM_TYPE: &str = "container";

/// The union of the fields of all event types.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Event<'a> {
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    index: u64,
    message: Value,
    content_block: Map<String, Value>,
    delta: Delta,
    usage: Value,
    error: Value,
}

/// The union of the fields of a content block's delta and the message's delta.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta {
    text: Option<String>,
    partial_json: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    citation: Option<Value>,
    stop_reason: Option<String>,
    stop_details: Value,
    container: Value,
}

/// A content block that is still arriving.
struct PartialBlock {
    block: Value,
    /// The JSON text of the block's `input` so far.
    input_json: String,
}

/// The [`Reader`] for the Messages API.
#[derive(Default)]
pub(super) struct AnthropicReader {
    /// The content blocks, by index.
    blocks: BTreeMap<u64, PartialBlock>,
    usage: Map<String, Value>,
    /// The latest message delta that had a stop reason.
    stop_delta: Delta,
    /// It is None until the stream has ended properly.
    finish_reason: Option<FinishReason>,
}

impl Reader for AnthropicReader {
    fn read_event(
        &mut self,
        data: &str,
        on_text: &dyn Fn(&str),
    ) -> Result<StreamProgress, ProviderError> {
        let event: Event = serde_json::from_str(data)
            .map_err(|error| ProviderError::unreadable_event(data, &error))?;
        if !event.error.is_null() {
            return Err(ProviderError::from_event(&json!({"error": event.error})));
        }

        match &*event.kind {
            "message_start" => self.start_message(&event.message),
            "content_block_start" => {
                let partial = PartialBlock {
                    block: event.content_block.into(),
                    input_json: String::new(),
                };
                self.blocks.insert(event.index, partial);
            }
            "content_block_delta" => {
                if let Some(partial) = self.blocks.get_mut(&event.index) {
                    partial.apply_delta(event.delta, on_text);
                }
            }
            "message_delta" => {
                self.update_usage(&event.usage);
                if event.delta.stop_reason.is_some() {
                    self.stop_delta = event.delta;
                }
            }
            "message_stop" => self.finish_reason = Some(finish_reason_of(&self.stop_delta)?),
            "ping" => return Ok(StreamProgress::KeepAlive),
            _ => {}
        }

        if self.finish_reason.is_some() {
            Ok(StreamProgress::End)
        } else {
            Ok(StreamProgress::Part)
        }
    }

    fn usage(&self) -> Usage {
        parse_usage(&self.usage.clone().into())
    }

    fn finish(self: Box<Self>) -> Result<Option<Reply>, ProviderError> {
        let Some(finish_reason) = self.finish_reason else {
            return Ok(None);
        };

        let mut reply = Reply {
            finish_reason,
            usage: parse_usage(&self.usage.into()),
            ..Reply::default()
        };
        let mut message = AgentMessage {
            unfinished: self.stop_delta.stop_reason.as_deref() == Some("pause_turn"),
            ..AgentMessage::default()
        };

        let mut items = Vec::new();
        for PartialBlock {
            mut block,
            input_json,
        } in self.blocks.into_values()
        {
            read_block(&mut block, input_json, &mut message, &mut reply);
            items.push(block);
        }
        if let Some(id) = self.stop_delta.container.get("id") {
            items.push(json!({"type": CONTAINER_ITEM_TYPE, "id": id}));
        }

        // Only a complete reply keeps its raw items. One that was cut off may end in a block with
        // no signature, or in a search with no result.
        let is_plain = |block: &Value| block["type"] == "tool_use" || block["type"] == "text";
        let needs_raw_items = message.unfinished || !items.iter().all(is_plain);
        if reply.finish_reason == FinishReason::Complete && needs_raw_items {
            message.raw = Some(Raw {
                origin: String::new(),
                items,
            });
        }

        reply.message = message.into();
        Ok(Some(reply))
    }
}

impl AnthropicReader {
    /// Reads the first event. After a call from the provider's own code, it holds the whole reply.
    fn start_message(&mut self, message: &Value) {
        self.update_usage(&message["usage"]);
        if message["stop_reason"].is_null() {
            return;
        }

        self.stop_delta = Delta::deserialize(message).unwrap_or_default();
        for (index, block) in (0..).zip(array_or_empty(&message["content"])) {
            let partial = PartialBlock {
                block: block.clone(),
                input_json: String::new(),
            };
            self.blocks.insert(index, partial);
        }
    }

    /// Overwrites the counts that `usage` has. They are running totals, and an event may omit some.
    fn update_usage(&mut self, usage: &Value) {
        let Some(counts) = usage.as_object() else {
            return;
        };

        for (name, count) in counts {
            if !count.is_null() {
                self.usage.insert(name.clone(), count.clone());
            }
        }
    }
}

impl PartialBlock {
    fn apply_delta(&mut self, delta: Delta, on_text: &dyn Fn(&str)) {
        if let Some(text) = delta.text {
            on_text(&text);
            self.append_to_field("text", text);
        }
        if let Some(partial_json) = delta.partial_json {
            self.input_json.push_str(&partial_json);
        }
        if let Some(thinking) = delta.thinking {
            self.append_to_field("thinking", thinking);
        }
        if let Some(signature) = delta.signature {
            self.append_to_field("signature", signature);
        }

        if let Some(citation) = delta.citation {
            match self.block.get_mut("citations") {
                Some(Value::Array(citations)) => citations.push(citation),
                _ => self.block["citations"] = json!([citation]),
            }
        }
    }

    fn append_to_field(&mut self, field: &str, piece: String) {
        match self.block.get_mut(field) {
            Some(Value::String(text)) => text.push_str(&piece),
            _ => self.block[field] = piece.into(),
        }
    }
}

/// Interprets the stop reason. One that is missing or unknown fails the attempt.
fn finish_reason_of(stop_delta: &Delta) -> Result<FinishReason, ProviderError> {
    match stop_delta.stop_reason.as_deref() {
        Some("end_turn" | "stop_sequence" | "tool_use" | "pause_turn") => {
            Ok(FinishReason::Complete)
        }
        Some("max_tokens") => Ok(FinishReason::CutOff("max_tokens".into())),
        Some("model_context_window_exceeded") => Err(ProviderError::out_of_context()),
        Some("refusal") => {
            let explanation = stop_delta.stop_details["explanation"]
                .as_str()
                .unwrap_or("it gave no reason");
            Ok(FinishReason::Refused(explanation.into()))
        }
        reason => Err(ProviderError::interrupted(
            reason.unwrap_or("no reason was given"),
        )),
    }
}

/// Adds a finished block's content to `message` and `reply`. A hosted call's streamed input is also
/// written into the block, which is sent back later.
fn read_block(
    block: &mut Value,
    input_json: String,
    message: &mut AgentMessage,
    reply: &mut Reply,
) {
    match string_or_empty(&block["type"]).as_str() {
        "text" => {
            message.text += block["text"].as_str().unwrap_or_default();
            let citations = array_or_empty(&block["citations"]);
            reply
                .citations
                .extend(citations.iter().filter_map(Citation::of));
        }
        "tool_use" => {
            let arguments = if input_json.is_empty() && block["input"].is_object() {
                block["input"].to_string()
            } else {
                input_json
            };
            message.calls.push(Call {
                id: string_or_empty(&block["id"]),
                name: string_or_empty(&block["name"]),
                arguments,
                result: None,
            });
        }
        "server_tool_use" => {
            if let Ok(input) = serde_json::from_str(&input_json) {
                block["input"] = input;
            }

            // Separate the text before the hosted call from the text after it.
            if !message.text.is_empty() && !message.text.ends_with(char::is_whitespace) {
                message.text += "\n\n";
            }

            reply.hosted.push(HostedCall {
                name: string_or_empty(&block["name"]),
                args: block["input"].clone(),
                result: String::new(),
            });
        }
        kind if kind.ends_with("_tool_result") => {
            if let Some(call) = reply.hosted.iter_mut().find(|call| call.result.is_empty()) {
                call.result = summarize_hosted_result(&block["content"]);
            }
        }
        _ => {}
    }
}

/// Summarizes a hosted tool's result. The summary is never empty, which marks the call as answered.
fn summarize_hosted_result(content: &Value) -> String {
    let single_value = ["stdout", "error_code", "url"]
        .iter()
        .find_map(|field| content[field].as_str());
    let summary = match single_value {
        Some(value) => value.to_owned(),
        None => {
            let pages = array_or_empty(content);
            let urls: Vec<_> = pages
                .iter()
                .filter_map(|page| page["url"].as_str())
                .collect();
            urls.join(" ")
        }
    };

    if summary.is_empty() {
        return "completed".into();
    }
    summary
}

fn parse_usage(usage: &Value) -> Usage {
    let cached_tokens = count_or_zero(&usage["cache_read_input_tokens"]);
    let cache_write_tokens = count_or_zero(&usage["cache_creation_input_tokens"]);

    // This API leaves cache reads and writes out of `input_tokens`, whereas `Usage` includes them.
    let input_tokens = count_or_zero(&usage["input_tokens"])
        .saturating_add(cached_tokens)
        .saturating_add(cache_write_tokens);

    let mut total = Usage {
        input_tokens,
        output_tokens: count_or_zero(&usage["output_tokens"]),
        cached_tokens,
        reasoning_tokens: count_or_zero(&usage["output_tokens_details"]["thinking_tokens"]),
        cache_write_tokens,
        hour_cache_write_tokens: count_or_zero(
            &usage["cache_creation"]["ephemeral_1h_input_tokens"],
        ),
        ..Usage::default()
    };

    // The server's compaction of a long conversation is billed, and is not in the counts above.
    for iteration in array_or_empty(&usage["iterations"]) {
        if iteration["type"] == "compaction" {
            total.add(&parse_usage(iteration));
        }
    }
    total
}

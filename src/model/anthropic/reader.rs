//! Assembles a Messages stream, block by block.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::journal::{AgentMessage, Call, Citation, FinishReason, HostedCall, Raw, Reply, Usage};
use crate::model::trouble::Trouble;
use crate::model::{Reader, Received, count, list, string};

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

#[derive(Default)]
pub(super) struct AnthropicReader {
    /// Each block, and the JSON of its `input` so far.
    blocks: BTreeMap<u64, (Value, String)>,
    usage: Map<String, Value>,
    end: Delta,
    /// Set once the stream has come to a proper end.
    ending: Option<FinishReason>,
}

impl Reader for AnthropicReader {
    fn event(&mut self, data: &str, on_text: &dyn Fn(&str)) -> Result<Received, Trouble> {
        let event: Event =
            serde_json::from_str(data).map_err(|error| Trouble::unreadable(data, &error))?;
        match &*event.kind {
            _ if !event.error.is_null() => {
                return Err(Trouble::in_stream(&json!({"error": event.error})));
            }
            "message_start" => self.note_usage(&event.message["usage"]),
            "content_block_start" => drop(
                self.blocks
                    .insert(event.index, (event.content_block.into(), String::new())),
            ),
            "content_block_delta" => self.extend_block(event.index, event.delta, on_text),
            "message_delta" => {
                self.note_usage(&event.usage);
                if event.delta.stop_reason.is_some() {
                    self.end = event.delta;
                }
            }
            "message_stop" => self.ending = Some(ending_of(&self.end)?),
            "ping" => return Ok(Received::KeepAlive),
            _ => {}
        }
        Ok(if self.ending.is_some() {
            Received::End
        } else {
            Received::Part
        })
    }

    fn finish(self: Box<Self>) -> Option<Reply> {
        let Self {
            blocks,
            usage,
            end,
            ending: Some(ending),
        } = *self
        else {
            return None;
        };
        let mut reply = Reply {
            ending,
            usage: usage_of(&usage.into()),
            ..Reply::default()
        };
        let mut message = AgentMessage {
            unfinished: end.stop_reason.as_deref() == Some("pause_turn"),
            ..AgentMessage::default()
        };
        let mut items = Vec::new();
        for (mut block, input) in blocks.into_values() {
            read_block(&mut block, input, &mut message, &mut reply);
            items.push(block);
        }
        items.extend(
            end.container
                .get("id")
                .map(|id| json!({"type": super::CONTAINER, "id": id})),
        );
        // A reply that was cut off may end in a block with no signature, or a search with no result.
        let is_plain = |block: &Value| block["type"] == "tool_use" || block["type"] == "text";
        if reply.ending == FinishReason::Complete
            && (message.unfinished || !items.iter().all(is_plain))
        {
            message.raw = Some(Raw {
                origin: String::new(),
                items,
            });
        }
        Some(Reply {
            message: message.into(),
            ..reply
        })
    }
}

impl AnthropicReader {
    /// Counts are totals so far, and a later event may leave some out.
    fn note_usage(&mut self, usage: &Value) {
        let present = usage
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, count)| !count.is_null());
        self.usage
            .extend(present.map(|(name, count)| (name.clone(), count.clone())));
    }

    fn extend_block(&mut self, index: u64, delta: Delta, on_text: &dyn Fn(&str)) {
        let Some((block, input)) = self.blocks.get_mut(&index) else {
            return;
        };
        delta.text.iter().for_each(|text| on_text(text));
        input.extend(delta.partial_json);
        for (field, more) in [
            ("text", delta.text),
            ("thinking", delta.thinking),
            ("signature", delta.signature),
        ] {
            match (more, block.get_mut(field)) {
                (Some(more), Some(Value::String(so_far))) => so_far.push_str(&more),
                (Some(more), _) => block[field] = more.into(),
                (None, _) => {}
            }
        }
        match (delta.citation, block.get_mut("citations")) {
            (Some(citation), Some(Value::Array(citations))) => citations.push(citation),
            (Some(citation), _) => block["citations"] = json!([citation]),
            (None, _) => {}
        }
    }
}

fn ending_of(end: &Delta) -> Result<FinishReason, Trouble> {
    match end.stop_reason.as_deref() {
        Some("end_turn" | "stop_sequence" | "tool_use" | "pause_turn") => {
            Ok(FinishReason::Complete)
        }
        Some("max_tokens") => Ok(FinishReason::CutOff("max_tokens".into())),
        Some("model_context_window_exceeded") => Err(Trouble::out_of_context()),
        Some("refusal") => {
            let explanation = end.stop_details["explanation"]
                .as_str()
                .unwrap_or("it gave no reason");
            Ok(FinishReason::Refused(explanation.into()))
        }
        reason => Err(Trouble::interrupted(
            reason.unwrap_or("no reason was given"),
        )),
    }
}

fn read_block(block: &mut Value, input: String, message: &mut AgentMessage, reply: &mut Reply) {
    match string(&block["type"]).as_str() {
        "text" => {
            message.text += block["text"].as_str().unwrap_or_default();
            reply
                .citations
                .extend(list(&block["citations"]).iter().filter_map(Citation::of));
        }
        "tool_use" => {
            let arguments = if input.is_empty() && block["input"].is_object() {
                block["input"].to_string()
            } else {
                input
            };
            message.calls.push(Call {
                id: string(&block["id"]),
                name: string(&block["name"]),
                arguments,
                result: None,
            });
        }
        "server_tool_use" => {
            if let Ok(input) = serde_json::from_str(&input) {
                block["input"] = input;
            }
            if !message.text.is_empty() && !message.text.ends_with(char::is_whitespace) {
                message.text += "\n\n";
            }
            reply.hosted.push(HostedCall {
                name: string(&block["name"]),
                args: block["input"].clone(),
                result: String::new(),
            });
        }
        kind if kind.ends_with("_tool_result") => {
            if let Some(call) = reply.hosted.iter_mut().find(|call| call.result.is_empty()) {
                let content = &block["content"];
                let said = ["stdout", "error_code", "url"]
                    .iter()
                    .find_map(|field| content[field].as_str());
                let found = || {
                    list(content)
                        .iter()
                        .filter_map(|page| page["url"].as_str())
                        .collect::<Vec<_>>()
                        .join(" ")
                };
                call.result = Some(said.map_or_else(found, String::from))
                    .filter(|result| !result.is_empty())
                    .unwrap_or("completed".into());
            }
        }
        _ => {}
    }
}

fn usage_of(usage: &Value) -> Usage {
    let (cached_tokens, cache_write_tokens) = (
        count(&usage["cache_read_input_tokens"]),
        count(&usage["cache_creation_input_tokens"]),
    );
    Usage {
        input_tokens: count(&usage["input_tokens"])
            .saturating_add(cached_tokens)
            .saturating_add(cache_write_tokens),
        output_tokens: count(&usage["output_tokens"]),
        cached_tokens,
        reasoning_tokens: count(&usage["output_tokens_details"]["thinking_tokens"]),
        cache_write_tokens,
        hour_cache_write_tokens: count(&usage["cache_creation"]["ephemeral_1h_input_tokens"]),
        ..Usage::default()
    }
}

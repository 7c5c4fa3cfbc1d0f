//! Assembles a reply from a Responses stream.
//!
//! Text deltas are used only for display. The reply itself is built from the finished items.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::journal::{AgentMessage, Call, Citation, FinishReason, HostedCall, Raw, Reply, Usage};
use crate::model::json::{array_or_empty, count_or_zero, string_or_empty};
use crate::model::provider_error::ProviderError;
use crate::model::request::non_null_fields;
use crate::model::wire::{Reader, StreamProgress};
use crate::team::as_text;

/// The union of the fields of all event types.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Event<'a> {
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    delta: Value,
    item: Value,
    response: Option<Response>,
    error: Value,
}

/// The response object, as the stream's final event reports it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    status: Option<String>,
    output: Option<Vec<Value>>,
    usage: Value,
    incomplete_details: Value,
    error: Value,
}

/// The [`Reader`] for the Responses API.
#[derive(Default)]
pub(super) struct ResponsesReader {
    /// The output items that have finished.
    items: Vec<Value>,
    /// Whether the current item is commentary, whose text is not streamed to the user.
    in_commentary: bool,
    /// It is None until the stream has ended properly.
    finish_reason: Option<FinishReason>,
    usage: Usage,
}

impl Reader for ResponsesReader {
    fn read_event(
        &mut self,
        data: &str,
        on_text: &dyn Fn(&str),
    ) -> Result<StreamProgress, ProviderError> {
        if data.trim() == "[DONE]" {
            return Ok(StreamProgress::End);
        }

        let event: Event = serde_json::from_str(data)
            .map_err(|error| ProviderError::unreadable_event(data, &error))?;

        match &*event.kind {
            "response.output_text.delta" if !self.in_commentary => {
                on_text(event.delta.as_str().unwrap_or(""));
            }
            "response.output_item.added" => {
                self.in_commentary = event.item["phase"] == "commentary";
            }
            "response.output_item.done" => self.items.push(event.item),
            "response.completed" | "response.incomplete" | "response.failed" => {
                self.read_final_event(&event.kind, event.response.unwrap_or_default())?;
                return Ok(StreamProgress::End);
            }
            "keepalive" | "ping" | "response.in_progress" => return Ok(StreamProgress::KeepAlive),
            kind if kind == "error" || (kind.is_empty() && !event.error.is_null()) => {
                let whole_event: Value = serde_json::from_str(data).unwrap_or_default();
                return Err(ProviderError::from_event(&whole_event));
            }
            _ => {}
        }
        Ok(StreamProgress::Part)
    }

    fn usage(&self) -> Usage {
        self.usage
    }

    fn finish(self: Box<Self>) -> Result<Option<Reply>, ProviderError> {
        let Some(reported_reason) = self.finish_reason else {
            return Ok(None);
        };

        let items = self.items;
        let finish_reason = refine_finish_reason(reported_reason, &items);

        let calls: Vec<_> = items_of_type(&items, "function_call")
            .map(parse_call)
            .collect();
        let text = reply_text(&items, !calls.is_empty());
        let hosted = items.iter().filter_map(parse_hosted_call).collect();
        let citations = message_parts(&items)
            .flat_map(|part| array_or_empty(&part["annotations"]))
            .filter_map(Citation::of)
            .collect();
        let images = items_of_type(&items, "image_generation_call")
            .filter_map(|call| call["result"].as_str().map(String::from))
            .collect();

        let message = AgentMessage {
            text,
            calls,
            raw: replayable_items(items),
            ..AgentMessage::default()
        };
        Ok(Some(Reply {
            message: message.into(),
            finish_reason,
            usage: self.usage,
            hosted,
            citations,
            images,
            ..Reply::default()
        }))
    }
}

impl ResponsesReader {
    fn read_final_event(
        &mut self,
        event_type: &str,
        response: Response,
    ) -> Result<(), ProviderError> {
        self.usage = parse_usage(&response.usage);
        self.finish_reason = Some(finish_reason_of(event_type, &response)?);

        // Some servers send their items only in the final event.
        if let Some(output) = response.output
            && output.len() > self.items.len()
        {
            self.items = output;
        }
        Ok(())
    }
}

/// Interprets the final event. Some servers end every stream with `response.completed`, so the
/// response's own status counts too.
fn finish_reason_of(event_type: &str, response: &Response) -> Result<FinishReason, ProviderError> {
    let status = response.status.as_deref().unwrap_or("completed");

    if event_type == "response.failed" || status == "failed" {
        return Err(ProviderError::from_event(&json!({"error": response.error})));
    }

    if event_type == "response.incomplete" || status == "incomplete" {
        let reason = response.incomplete_details["reason"]
            .as_str()
            .unwrap_or("incomplete");
        return match reason {
            "content_filter" => Ok(FinishReason::Refused(
                "the provider's content filter stopped it".into(),
            )),
            "length" | "incomplete" => Ok(FinishReason::CutOff(reason.into())),
            _ if reason.starts_with("max_") => Ok(FinishReason::CutOff(reason.into())),
            _ => Err(ProviderError::interrupted(reason)),
        };
    }

    if status == "completed" {
        Ok(FinishReason::Complete)
    } else {
        Err(ProviderError::interrupted(status))
    }
}

/// Overrides the reported finish reason if the items hold a refusal or are incomplete.
fn refine_finish_reason(reported: FinishReason, items: &[Value]) -> FinishReason {
    if let Some(refusal) = message_parts(items).find(|part| part["type"] == "refusal") {
        return FinishReason::Refused(string_or_empty(&refusal["refusal"]));
    }

    let is_incomplete = |item: &Value| is_message_or_call(item) && item["status"] == "incomplete";
    if reported == FinishReason::Complete && items.iter().any(is_incomplete) {
        return FinishReason::CutOff("a part of it is incomplete".into());
    }
    reported
}

/// Returns the text of all messages if there are calls, and otherwise only the final answer, which
/// is the last message that is not commentary.
fn reply_text(items: &[Value], has_calls: bool) -> String {
    let mut messages = items_of_type(items, "message");

    if has_calls {
        let texts: Vec<_> = messages.map(message_text).collect();
        return texts.join("\n\n");
    }

    let answer = messages.rfind(|message| message["phase"] != "commentary");
    answer.map(message_text).unwrap_or_default()
}

fn items_of_type<'a>(
    items: &'a [Value],
    item_type: &'static str,
) -> impl DoubleEndedIterator<Item = &'a Value> {
    items.iter().filter(move |item| item["type"] == item_type)
}

/// Returns the content parts of all message items.
fn message_parts(items: &[Value]) -> impl Iterator<Item = &Value> {
    items_of_type(items, "message").flat_map(|message| array_or_empty(&message["content"]))
}

fn message_text(message: &Value) -> String {
    let parts = array_or_empty(&message["content"]);
    parts
        .iter()
        .filter_map(|part| part["text"].as_str())
        .collect()
}

fn is_message_or_call(item: &Value) -> bool {
    item["type"] == "message" || item["type"] == "function_call"
}

fn parse_call(item: &Value) -> Call {
    let arguments = if item["arguments"].is_null() {
        String::new()
    } else {
        as_text(item["arguments"].clone())
    };

    Call {
        id: string_or_empty(&item["call_id"]),
        name: string_or_empty(&item["name"]),
        arguments,
        result: None,
    }
}

/// Describes a call to a tool that the provider ran. Returns None for any other item.
fn parse_hosted_call(item: &Value) -> Option<HostedCall> {
    const ARGUMENT_FIELDS: [&str; 6] = [
        "action",
        "queries",
        "code",
        "revised_prompt",
        "name",
        "arguments",
    ];

    let name = item["type"].as_str()?.strip_suffix("_call")?;
    if name == "function" {
        return None;
    }

    let args = non_null_fields(ARGUMENT_FIELDS.map(|field| (field, item[field].clone())));
    Some(HostedCall {
        name: name.into(),
        args: args.into(),
        result: summarize_hosted_result(item),
    })
}

/// Returns the file names, logs and output of a hosted call, or its status if it has none of those.
fn summarize_hosted_result(item: &Value) -> String {
    let results = array_or_empty(&item["results"]);
    let outputs = array_or_empty(&item["outputs"]);
    let lines: Vec<_> = results
        .iter()
        .chain(outputs)
        .filter_map(|entry| entry["filename"].as_str().or(entry["logs"].as_str()))
        .chain(item["output"].as_str())
        .collect();

    let summary = lines.join("\n");
    if summary.is_empty() {
        return string_or_empty(&item["status"]);
    }
    summary
}

/// Returns the items that the server will accept back, or None if they say no more than the
/// reply's text and calls do.
fn replayable_items(mut items: Vec<Value>) -> Option<Raw> {
    let is_reasoning = |item: &Value| item["type"] == "reasoning";

    // The server accepts reasoning only together with the item that follows it.
    while items.last().is_some_and(is_reasoning) {
        items.pop();
    }

    // Reasoning also needs its encrypted payload, and an item with an id needs its reasoning. So
    // if a payload is missing, only messages and calls are kept, without their ids.
    let lacks_payload = |item: &Value| item["encrypted_content"].as_str().is_none_or(str::is_empty);
    if items
        .iter()
        .any(|item| is_reasoning(item) && lacks_payload(item))
    {
        items.retain(is_message_or_call);
        for item in &mut items {
            *item = without_id(item);
        }
    }

    let is_plain = |item: &Value| {
        item["type"] == "function_call" || (item["type"] == "message" && item["phase"].is_null())
    };
    if items.iter().all(is_plain) {
        return None;
    }
    Some(Raw {
        origin: String::new(),
        items,
    })
}

/// Reduces a message to its text and phase, and a call to a placeholder that keeps its position.
fn without_id(item: &Value) -> Value {
    if item["type"] != "message" {
        return json!({"type": "function_call"});
    }

    json!({
        "type": "message",
        "role": "assistant",
        "content": message_text(item),
        "phase": item["phase"],
    })
}

fn parse_usage(usage: &Value) -> Usage {
    Usage {
        input_tokens: count_or_zero(&usage["input_tokens"]),
        output_tokens: count_or_zero(&usage["output_tokens"]),
        cached_tokens: count_or_zero(&usage["input_tokens_details"]["cached_tokens"]),
        reasoning_tokens: count_or_zero(&usage["output_tokens_details"]["reasoning_tokens"]),
        cache_write_tokens: count_or_zero(&usage["input_tokens_details"]["cache_write_tokens"]),
        cost_usd: usage["cost"].as_f64(),
        ..Usage::default()
    }
}

//! Assembles a reply from a Chat Completions stream, however the server splits and labels it.

use std::borrow::Cow;
use std::mem;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::journal::{AgentMessage, Call, Citation, FinishReason, Raw, Reply, Usage};
use crate::model::json::{array_or_empty, count_or_zero};
use crate::model::provider_error::ProviderError;
use crate::model::wire::{Reader, StreamProgress};
use crate::team::as_text;

/// The data of one event. One is parsed for every token, so rare fields are boxed or left unparsed.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Chunk<'a> {
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Box<Value>>,
    /// Groq's extension, which holds its usage.
    x_groq: Option<Box<Value>>,
    error: Option<Box<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Choice<'a> {
    delta: Option<Delta<'a>>,
    finish_reason: Option<String>,
    error: Option<Box<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    refusal: Option<String>,
    tool_calls: Option<Vec<CallDelta>>,
    reasoning_content: Option<String>,
    #[serde(borrow)]
    reasoning: Option<&'a RawValue>,
    reasoning_details: Option<Vec<Value>>,
    annotations: Option<Vec<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CallDelta {
    index: Option<u64>,
    id: Option<String>,
    function: Option<FunctionDelta>,
    extra_content: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FunctionDelta {
    name: Option<String>,
    arguments: Value,
}

/// A tool call that is still arriving.
struct PartialCall {
    index: Option<u64>,
    call: Call,
    /// Provider data that must be sent back with the call, such as a thought signature.
    extra_content: Value,
}

/// The [`Reader`] for the Chat Completions API.
#[derive(Default)]
pub(super) struct ChatReader {
    text: String,
    refusal: String,
    calls: Vec<PartialCall>,
    /// Servers call the same thing `reasoning_content` or `reasoning`, and accept it back only
    /// under their own name, so the two are kept apart.
    reasoning_content: Option<String>,
    reasoning: String,
    reasoning_details: Vec<Value>,
    citations: Vec<Citation>,
    /// An error is kept until the stream ends, because the usage arrives after the reason.
    finish_reason: Option<Result<FinishReason, ProviderError>>,
    usage: Usage,
    /// Whether the `[DONE]` event has arrived.
    is_done: bool,
}

impl Reader for ChatReader {
    fn read_event(
        &mut self,
        data: &str,
        on_text: &dyn Fn(&str),
    ) -> Result<StreamProgress, ProviderError> {
        if data.trim() == "[DONE]" {
            self.is_done = true;
            return Ok(StreamProgress::End);
        }

        let chunk: Chunk = serde_json::from_str(data)
            .map_err(|error| ProviderError::unreadable_event(data, &error))?;
        let choices = chunk.choices.unwrap_or_default();
        let choice = choices.into_iter().next().unwrap_or_default();
        if let Some(error) = chunk.error.or(choice.error) {
            return Err(ProviderError::from_event(&json!({"error": error})));
        }

        let usages = [
            chunk.usage.as_deref(),
            chunk.x_groq.as_ref().and_then(|groq| groq.get("usage")),
        ];
        if let Some(usage) = usages.into_iter().flatten().find(|usage| usage.is_object()) {
            self.usage = parse_usage(usage);
        }

        let has_content = match choice.delta {
            Some(delta) => self.apply_delta(delta, on_text),
            None => false,
        };

        if let Some(reason) = choice.finish_reason
            && !reason.is_empty()
        {
            // A gateway may follow the model's own reason with a plain `stop`.
            if matches!(self.finish_reason, None | Some(Ok(FinishReason::Complete))) {
                self.finish_reason = Some(finish_reason_of(&reason));
            }
        }

        if has_content {
            Ok(StreamProgress::Part)
        } else {
            Ok(StreamProgress::KeepAlive)
        }
    }

    fn usage(&self) -> Usage {
        self.usage
    }

    fn finish(mut self: Box<Self>) -> Result<Option<Reply>, ProviderError> {
        let reported_reason = self.finish_reason.take().transpose()?;

        // Some servers give no finish reason at all, and only end with `[DONE]`.
        if reported_reason.is_none() && !self.is_done {
            return Ok(None);
        }

        let raw = self.take_raw_item();
        let finish_reason = if self.refusal.is_empty() {
            reported_reason.unwrap_or(FinishReason::Complete)
        } else {
            FinishReason::Refused(self.refusal)
        };

        // The list would keep the larger buffer of the partial calls for the whole conversation.
        let mut calls: Vec<_> = self.calls.into_iter().map(|partial| partial.call).collect();
        calls.shrink_to_fit();

        let message = AgentMessage {
            text: self.text,
            calls,
            raw,
            ..AgentMessage::default()
        };
        Ok(Some(Reply {
            message: message.into(),
            finish_reason,
            usage: self.usage,
            citations: self.citations,
            ..Reply::default()
        }))
    }
}

impl ChatReader {
    /// Moves the reasoning and each call's `extra_content` into one raw item, for later requests
    /// to send back. Returns None if there is nothing to send back.
    fn take_raw_item(&mut self) -> Option<Raw> {
        let reasoning = mem::take(&mut self.reasoning);
        let details = mem::take(&mut self.reasoning_details);
        let extra_contents: Vec<_> = self
            .calls
            .iter_mut()
            .map(|partial| partial.extra_content.take())
            .collect();

        let mut item = Map::new();
        if let Some(reasoning_content) = self.reasoning_content.take() {
            item.insert("reasoning_content".into(), reasoning_content.into());
        }
        if !details.is_empty() {
            item.insert("reasoning_details".into(), details.into());
        } else if !reasoning.is_empty() {
            item.insert("reasoning".into(), reasoning.into());
        }
        if !extra_contents.iter().all(Value::is_null) {
            item.insert("extra_content".into(), extra_contents.into());
        }

        if item.is_empty() {
            return None;
        }
        Some(Raw {
            origin: String::new(),
            items: vec![item.into()],
        })
    }

    /// Adds a delta to the reply. Returns whether there was anything in it.
    fn apply_delta(&mut self, delta: Delta, on_text: &dyn Fn(&str)) -> bool {
        let mut has_content = false;

        if let Some(content) = delta.content {
            let text = content_text(content);
            on_text(&text);
            self.text.push_str(&text);
            has_content |= content.get() != r#""""#;
        }
        if let Some(refusal) = delta.refusal {
            self.refusal.push_str(&refusal);
            has_content |= !refusal.is_empty();
        }
        for annotation in delta.annotations.iter().flatten() {
            self.citations
                .extend(Citation::of(&annotation["url_citation"]));
        }

        if let Some(piece) = delta.reasoning_content {
            self.reasoning_content
                .get_or_insert_default()
                .push_str(&piece);
            has_content |= !piece.is_empty();
        }
        if let Some(piece) = delta.reasoning.map(content_text) {
            self.reasoning.push_str(&piece);
            has_content |= !piece.is_empty();
        }
        for detail in delta.reasoning_details.into_iter().flatten() {
            self.add_reasoning_detail(detail);
            has_content = true;
        }

        for call in delta.tool_calls.into_iter().flatten() {
            self.apply_call_delta(call);
            has_content = true;
        }
        has_content
    }

    /// Adds a piece of `reasoning_details`. The pieces of one block are joined, because its
    /// signature is valid only for the whole text.
    fn add_reasoning_detail(&mut self, piece: Value) {
        let open_block = self
            .reasoning_details
            .iter_mut()
            .rfind(|block| block["type"] == piece["type"] && block["index"] == piece["index"])
            .filter(|block| continues_reasoning_block(block, &piece));

        match (open_block, piece) {
            (Some(Value::Object(block)), Value::Object(piece)) => {
                merge_reasoning_piece(block, piece)
            }
            (_, piece) => self.reasoning_details.push(piece),
        }
    }

    fn apply_call_delta(&mut self, delta: CallDelta) {
        let function = delta.function.unwrap_or_default();
        let id = delta.id.unwrap_or_default();
        let name = function.name.unwrap_or_default();
        let arguments = if function.arguments.is_null() {
            String::new()
        } else {
            as_text(function.arguments)
        };

        let position = match self.continued_call(delta.index, &id, &name, &arguments) {
            Some(position) => position,
            None => self.start_call(delta.index, id),
        };
        let partial = &mut self.calls[position];

        // A name may arrive in pieces, or be repeated whole in every delta.
        if partial.call.name != name {
            partial.call.name.push_str(&name);
        }
        partial.call.arguments.push_str(&arguments);
        if !delta.extra_content.is_null() {
            partial.extra_content = delta.extra_content;
        }
    }

    /// Adds an empty call, and returns its position.
    fn start_call(&mut self, index: Option<u64>, id: String) -> usize {
        self.calls.push(PartialCall {
            index,
            call: Call {
                id,
                ..Call::default()
            },
            extra_content: Value::Null,
        });
        self.calls.len() - 1
    }

    /// Returns the position of the call that a delta continues, or None if it starts a new call.
    fn continued_call(
        &self,
        index: Option<u64>,
        id: &str,
        name: &str,
        arguments: &str,
    ) -> Option<usize> {
        let matching_position = self.calls.iter().rposition(|partial| {
            let index_matches = index.is_none() || partial.index == index;
            let id_matches = id.is_empty() || partial.call.id == id;
            index_matches && id_matches
        });
        let position = match matching_position {
            Some(position) => position,
            // A delta with neither id nor name cannot start a call, so it continues the latest.
            None if id.is_empty() && name.is_empty() => self.calls.len().checked_sub(1)?,
            None => return None,
        };

        // A name that follows complete arguments starts another call, even under the same index.
        let call = &self.calls[position].call;
        let only_repeats_name = name == call.name && arguments.is_empty() && !id.is_empty();
        if !name.is_empty() && !only_repeats_name && is_complete_object(&call.arguments) {
            return None;
        }
        Some(position)
    }
}

fn is_complete_object(json: &str) -> bool {
    json.trim_end().ends_with('}') && serde_json::from_str::<IgnoredAny>(json).is_ok()
}

/// Returns whether `piece` belongs to `block`. Encrypted data comes whole, and text that follows a
/// signature starts another block.
fn continues_reasoning_block(block: &Value, piece: &Value) -> bool {
    let is_filled = |value: &Value| value.as_str().is_some_and(|text| !text.is_empty());
    let starts_another = is_filled(&block["signature"]) && is_filled(&piece["text"]);
    piece["data"].is_null() && !starts_another
}

/// Appends the piece's text and summary to the block's. Its other fields replace the block's,
/// unless they are empty.
fn merge_reasoning_piece(block: &mut Map<String, Value>, piece: Map<String, Value>) {
    for (field, value) in piece {
        let is_appended = field == "text" || field == "summary";
        match (block.get_mut(&field), value) {
            (Some(Value::String(text)), Value::String(addition)) if is_appended => {
                text.push_str(&addition);
            }
            (Some(_), value) if value.is_null() || value == "" => {}
            (_, value) => {
                block.insert(field, value);
            }
        }
    }
}

/// Interprets a finish reason. Only one that is known to mean a proper end completes a reply.
fn finish_reason_of(finish_reason: &str) -> Result<FinishReason, ProviderError> {
    // Gemini adds its own reason after a colon.
    let reason = finish_reason
        .split(':')
        .next()
        .unwrap_or_default()
        .trim()
        .to_lowercase();

    match reason.as_str() {
        "stop" | "tool_calls" | "tool_call" | "function_call" | "tool_use" | "end_turn"
        | "stop_sequence" | "eos" | "eos_token" | "complete" | "completed" => {
            Ok(FinishReason::Complete)
        }
        "length" | "model_length" | "max_tokens" | "model_context_window_exceeded" => {
            Ok(FinishReason::CutOff("it reached the token limit".into()))
        }
        "content_filter"
        | "content_filtered"
        | "guardrail_intervened"
        | "refusal"
        | "safety"
        | "sensitive"
        | "recitation"
        | "prohibited_content" => Ok(FinishReason::Refused(format!(
            "the provider's content filter stopped it ({finish_reason})"
        ))),
        _ => Err(ProviderError::interrupted(finish_reason)),
    }
}

/// Returns the text of a content field. Mistral's reasoning models send a list of parts in place
/// of a string.
fn content_text(content: &RawValue) -> Cow<'_, str> {
    // A string without escapes can be borrowed.
    if let Ok(text) = serde_json::from_str::<&str>(content.get()) {
        return Cow::Borrowed(text);
    }

    match serde_json::from_str(content.get()).unwrap_or_default() {
        Value::String(text) => Cow::Owned(text),
        parts => array_or_empty(&parts)
            .iter()
            .filter_map(|part| part["text"].as_str())
            .collect(),
    }
}

fn parse_usage(usage: &Value) -> Usage {
    let input_details = &usage["prompt_tokens_details"];
    let input_tokens = count_or_zero(&usage["prompt_tokens"]);
    let cached_tokens = count_or_zero(&input_details["cached_tokens"])
        .max(count_or_zero(&usage["prompt_cache_hit_tokens"]));

    // Gemini counts its thinking only in the total.
    let completion_tokens = count_or_zero(&usage["completion_tokens"]);
    let total_tokens = count_or_zero(&usage["total_tokens"]);
    let output_tokens = completion_tokens.max(total_tokens.saturating_sub(input_tokens));
    let reasoning_tokens = count_or_zero(&usage["completion_tokens_details"]["reasoning_tokens"])
        .max(output_tokens - completion_tokens);

    Usage {
        input_tokens,
        output_tokens,
        cached_tokens,
        reasoning_tokens,
        cache_write_tokens: count_or_zero(&input_details["cache_write_tokens"]),
        cost_usd: usage["cost"].as_f64(),
        ..Usage::default()
    }
}

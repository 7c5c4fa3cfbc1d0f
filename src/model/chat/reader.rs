//! Assembles a Chat Completions stream, however the server cuts and labels its pieces.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::journal::{AgentMessage, Call, Citation, FinishReason, Raw, Reply, Usage};
use crate::model::trouble::Trouble;
use crate::model::{Reader, Received, count, list, request};
use crate::team::as_text;

/// One of these is parsed for every token, so what is rare is boxed or left unparsed.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Chunk<'a> {
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Box<Value>>,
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

struct OpenCall {
    index: Option<u64>,
    call: Call,
    extra_content: Value,
}

#[derive(Default)]
pub(super) struct ChatReader {
    text: String,
    refusal: String,
    calls: Vec<OpenCall>,
    /// Servers name the same thing `reasoning_content` or `reasoning`, and take it back only under their own name.
    reasoning_content: Option<String>,
    reasoning: String,
    reasoning_details: Vec<Value>,
    citations: Vec<Citation>,
    ending: Option<FinishReason>,
    usage: Usage,
    done: bool,
}

impl Reader for ChatReader {
    fn event(&mut self, data: &str, on_text: &dyn Fn(&str)) -> Result<Received, Trouble> {
        if data.trim() == "[DONE]" {
            self.done = true;
            return Ok(Received::End);
        }
        let chunk: Chunk =
            serde_json::from_str(data).map_err(|error| Trouble::unreadable(data, &error))?;
        let choice = chunk
            .choices
            .into_iter()
            .flatten()
            .next()
            .unwrap_or_default();
        if let Some(error) = chunk.error.or(choice.error) {
            return Err(Trouble::in_stream(&json!({"error": error})));
        }
        let usages = [
            chunk.usage.as_deref(),
            chunk.x_groq.as_ref().and_then(|groq| groq.get("usage")),
        ];
        if let Some(usage) = usages.into_iter().flatten().find(|usage| usage.is_object()) {
            self.usage = usage_of(usage);
        }

        let has_content = choice.delta.is_some_and(|delta| self.delta(delta, on_text));
        if let Some(reason) = choice.finish_reason.filter(|reason| !reason.is_empty()) {
            let ending = ending_of(&reason)?;
            // A gateway may follow the model's own reason with a plain `stop`.
            if self
                .ending
                .as_ref()
                .is_none_or(|earlier| *earlier == FinishReason::Complete)
            {
                self.ending = Some(ending);
            }
        }
        Ok(if has_content {
            Received::Part
        } else {
            Received::KeepAlive
        })
    }

    fn finish(self: Box<Self>) -> Option<Reply> {
        // Some servers give no finish reason at all, and only end with `[DONE]`.
        let ending = match self.ending {
            None if !self.done => return None,
            _ if !self.refusal.is_empty() => FinishReason::Refused(self.refusal),
            ending => ending.unwrap_or(FinishReason::Complete),
        };
        let (calls, extras): (Vec<_>, Vec<_>) = self
            .calls
            .into_iter()
            .map(|open| (open.call, open.extra_content))
            .unzip();
        let opaque = request::fields([
            ("reasoning_content", self.reasoning_content.into()),
            (
                "reasoning",
                (!self.reasoning.is_empty() && self.reasoning_details.is_empty())
                    .then_some(self.reasoning)
                    .into(),
            ),
            (
                "reasoning_details",
                Some(self.reasoning_details)
                    .filter(|details| !details.is_empty())
                    .into(),
            ),
            (
                "extra_content",
                Some(extras)
                    .filter(|extras| !extras.iter().all(Value::is_null))
                    .into(),
            ),
        ]);
        let raw = (!opaque.is_empty()).then(|| Raw {
            origin: String::new(),
            items: vec![opaque.into()],
        });
        let message = AgentMessage {
            text: self.text,
            calls,
            raw,
            ..AgentMessage::default()
        };
        Some(Reply {
            message: message.into(),
            ending,
            usage: self.usage,
            citations: self.citations,
            ..Reply::default()
        })
    }
}

impl ChatReader {
    /// Adds a delta to the reply. Returns whether there was anything in it.
    fn delta(&mut self, delta: Delta, on_text: &dyn Fn(&str)) -> bool {
        let mut has_content = false;

        if let Some(content) = delta.content {
            let text = words(content);
            on_text(&text);
            self.text.push_str(&text);
            has_content |= content.get() != r#""""#;
        }
        if let Some(refusal) = delta.refusal {
            self.refusal.push_str(&refusal);
            has_content |= !refusal.is_empty();
        }
        for note in delta.annotations.iter().flatten() {
            self.citations.extend(Citation::of(&note["url_citation"]));
        }

        if let Some(more) = delta.reasoning_content {
            self.reasoning_content
                .get_or_insert_default()
                .push_str(&more);
            has_content |= !more.is_empty();
        }
        if let Some(more) = delta.reasoning.map(words) {
            self.reasoning.push_str(&more);
            has_content |= !more.is_empty();
        }
        for detail in delta.reasoning_details.into_iter().flatten() {
            self.reasoning_detail(detail);
            has_content = true;
        }

        for call in delta.tool_calls.into_iter().flatten() {
            self.call_delta(call);
            has_content = true;
        }
        has_content
    }

    /// Joins the pieces of one block of reasoning, as its signature holds only for the whole text.
    fn reasoning_detail(&mut self, piece: Value) {
        // Encrypted data comes whole, and a signature ends its block.
        let is_continued = |block: &&mut Value| {
            let is_signed = block["signature"]
                .as_str()
                .is_some_and(|signature| !signature.is_empty());
            let begins_another =
                is_signed && piece["text"].as_str().is_some_and(|text| !text.is_empty());
            piece["data"].is_null() && !begins_another
        };
        let block = self
            .reasoning_details
            .iter_mut()
            .rfind(|block| block["type"] == piece["type"] && block["index"] == piece["index"]);

        match (block.filter(is_continued), piece) {
            (Some(Value::Object(block)), Value::Object(piece)) => {
                for (field, more) in piece {
                    match (block.get_mut(&field), more) {
                        (Some(Value::String(text)), Value::String(more))
                            if field == "text" || field == "summary" =>
                        {
                            text.push_str(&more);
                        }
                        (Some(_), more) if more.is_null() || more == "" => {}
                        (_, more) => {
                            block.insert(field, more);
                        }
                    }
                }
            }
            (_, piece) => self.reasoning_details.push(piece),
        }
    }

    fn call_delta(&mut self, delta: CallDelta) {
        let FunctionDelta { name, arguments } = delta.function.unwrap_or_default();
        let (id, name) = (delta.id.unwrap_or_default(), name.unwrap_or_default());
        let arguments = if arguments.is_null() {
            String::new()
        } else {
            as_text(arguments)
        };
        let position = self
            .continued_call(delta.index, &id, &name, &arguments)
            .unwrap_or_else(|| {
                self.calls.push(OpenCall {
                    index: delta.index,
                    call: Call {
                        id,
                        ..Call::default()
                    },
                    extra_content: Value::Null,
                });
                self.calls.len() - 1
            });
        let open = &mut self.calls[position];
        if open.call.name != name {
            open.call.name.push_str(&name);
        }
        open.call.arguments.push_str(&arguments);
        if !delta.extra_content.is_null() {
            open.extra_content = delta.extra_content;
        }
    }

    /// Which call a piece belongs to. Nothing, if it opens a new one.
    fn continued_call(
        &self,
        index: Option<u64>,
        id: &str,
        name: &str,
        arguments: &str,
    ) -> Option<usize> {
        let same_index = |open: &OpenCall| index.is_none() || open.index == index;
        let position = match self
            .calls
            .iter()
            .rposition(|open| same_index(open) && (id.is_empty() || open.call.id == id))
        {
            None if id.is_empty() && name.is_empty() => self.calls.len().checked_sub(1)?,
            found => found?,
        };
        let call = &self.calls[position].call;
        let is_whole = || {
            call.arguments.trim_end().ends_with('}')
                && serde_json::from_str::<IgnoredAny>(&call.arguments).is_ok()
        };
        let only_repeats_name = name == call.name && arguments.is_empty() && !id.is_empty();
        (name.is_empty() || only_repeats_name || !is_whole()).then_some(position)
    }
}

/// Only a reason that is known to mean a proper end completes a reply.
fn ending_of(finish_reason: &str) -> Result<FinishReason, Trouble> {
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
        _ => Err(Trouble::interrupted(finish_reason)),
    }
}

/// Mistral's reasoning models send a list of parts in place of a string.
fn words(content: &RawValue) -> Cow<'_, str> {
    serde_json::from_str(content.get())
        .map(Cow::Borrowed)
        .unwrap_or_else(
            |_| match serde_json::from_str(content.get()).unwrap_or_default() {
                Value::String(text) => text.into(),
                parts => list(&parts)
                    .iter()
                    .filter_map(|part| part["text"].as_str())
                    .collect(),
            },
        )
}

fn usage_of(usage: &Value) -> Usage {
    let (input_tokens, written) = (
        count(&usage["prompt_tokens"]),
        count(&usage["completion_tokens"]),
    );
    // Gemini counts its thinking in the total alone.
    let output_tokens = written.max(count(&usage["total_tokens"]).saturating_sub(input_tokens));
    Usage {
        input_tokens,
        output_tokens,
        cached_tokens: count(&usage["prompt_tokens_details"]["cached_tokens"])
            .max(count(&usage["prompt_cache_hit_tokens"])),
        reasoning_tokens: count(&usage["completion_tokens_details"]["reasoning_tokens"])
            .max(output_tokens - written),
        cache_write_tokens: count(&usage["prompt_tokens_details"]["cache_write_tokens"]),
        cost_usd: usage["cost"].as_f64(),
        ..Usage::default()
    }
}

//! Assembles a Responses stream: deltas are for the display, finished items for the history.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::journal::{AgentMessage, Call, Citation, FinishReason, HostedCall, Raw, Reply, Usage};
use crate::model::trouble::Trouble;
use crate::model::{Reader, Received, count, list, request, string};
use crate::team::as_text;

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

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    status: Option<String>,
    output: Option<Vec<Value>>,
    usage: Value,
    incomplete_details: Value,
    error: Value,
}

#[derive(Default)]
pub(super) struct ResponsesReader {
    items: Vec<Value>,
    in_commentary: bool,
    end: Option<(FinishReason, Usage)>,
}

impl Reader for ResponsesReader {
    fn event(&mut self, data: &str, on_text: &dyn Fn(&str)) -> Result<Received, Trouble> {
        if data.trim() == "[DONE]" {
            return Ok(Received::End);
        }
        let event: Event =
            serde_json::from_str(data).map_err(|error| Trouble::unreadable(data, &error))?;
        let response = event.response.unwrap_or_default();
        let ending = match &*event.kind {
            "response.output_text.delta" if !self.in_commentary => {
                on_text(event.delta.as_str().unwrap_or(""));
                return Ok(Received::Part);
            }
            "response.output_item.added" => {
                self.in_commentary = event.item["phase"] == "commentary";
                return Ok(Received::Part);
            }
            "response.output_item.done" => {
                self.items.push(event.item);
                return Ok(Received::Part);
            }
            "response.completed" | "response.incomplete" | "response.failed" => {
                ending_of(&event.kind, &response)?
            }
            "keepalive" | "ping" | "response.in_progress" => return Ok(Received::KeepAlive),
            kind if kind == "error" || (kind.is_empty() && !event.error.is_null()) => {
                return Err(Trouble::in_stream(
                    &serde_json::from_str(data).unwrap_or_default(),
                ));
            }
            _ => return Ok(Received::Part),
        };
        // Some servers send items in their last event alone.
        if let Some(output) = response
            .output
            .filter(|output| output.len() > self.items.len())
        {
            self.items = output;
        }
        self.end = Some((ending, usage_of(&response.usage)));
        Ok(Received::End)
    }

    fn finish(self: Box<Self>) -> Option<Reply> {
        let (mut ending, usage) = self.end?;
        let of_type =
            |kind: &'static str| self.items.iter().filter(move |item| item["type"] == kind);
        let calls: Vec<_> = of_type("function_call").map(call_of).collect();
        if ending == FinishReason::Complete
            && of_type("function_call")
                .chain(of_type("message"))
                .any(|item| item["status"] == "incomplete")
        {
            ending = FinishReason::CutOff("a part of it is incomplete".into());
        }
        let mut parts = of_type("message").flat_map(|message| list(&message["content"]));
        if let Some(refusal) = parts.find(|part| part["type"] == "refusal") {
            ending = FinishReason::Refused(string(&refusal["refusal"]));
        }
        let words = |message: &Value| {
            list(&message["content"])
                .iter()
                .filter_map(|part| part["text"].as_str())
                .collect::<String>()
        };
        let text = match calls.is_empty() {
            true => of_type("message")
                .rfind(|message| message["phase"] != "commentary")
                .map(words)
                .unwrap_or_default(),
            false => of_type("message")
                .map(words)
                .collect::<Vec<_>>()
                .join("\n\n"),
        };
        let notes = of_type("message")
            .flat_map(|message| list(&message["content"]))
            .flat_map(|part| list(&part["annotations"]));
        let citations = notes.filter_map(Citation::of).collect();
        let images = of_type("image_generation_call")
            .filter_map(|call| call["result"].as_str().map(String::from))
            .collect();
        let hosted = self.items.iter().filter_map(hosted_call).collect();
        let message = AgentMessage {
            text,
            calls,
            raw: replayable(self.items),
            ..AgentMessage::default()
        };
        Some(Reply {
            message: message.into(),
            ending,
            usage,
            hosted,
            citations,
            images,
            ..Reply::default()
        })
    }
}

/// Some servers end every stream with `response.completed`, so the response's own status counts too.
fn ending_of(event: &str, response: &Response) -> Result<FinishReason, Trouble> {
    let status = response.status.as_deref().unwrap_or("completed");

    if event == "response.failed" || status == "failed" {
        return Err(Trouble::in_stream(&json!({"error": response.error})));
    }
    if event == "response.incomplete" || status == "incomplete" {
        return match response.incomplete_details["reason"]
            .as_str()
            .unwrap_or("incomplete")
        {
            "content_filter" => Ok(FinishReason::Refused(
                "the provider's content filter stopped it".into(),
            )),
            reason if reason.starts_with("max_") || ["length", "incomplete"].contains(&reason) => {
                Ok(FinishReason::CutOff(reason.into()))
            }
            reason => Err(Trouble::interrupted(reason)),
        };
    }
    if status == "completed" {
        Ok(FinishReason::Complete)
    } else {
        Err(Trouble::interrupted(status))
    }
}

fn call_of(item: &Value) -> Call {
    let arguments = if item["arguments"].is_null() {
        String::new()
    } else {
        as_text(item["arguments"].clone())
    };
    Call {
        id: string(&item["call_id"]),
        name: string(&item["name"]),
        arguments,
        result: None,
    }
}

fn hosted_call(item: &Value) -> Option<HostedCall> {
    let name = item["type"]
        .as_str()?
        .strip_suffix("_call")
        .filter(|&name| name != "function")?;
    let args = request::fields(
        [
            "action",
            "queries",
            "code",
            "revised_prompt",
            "name",
            "arguments",
        ]
        .map(|field| (field, item[field].clone())),
    );
    let found = [&item["results"], &item["outputs"]]
        .into_iter()
        .flat_map(list)
        .filter_map(|it| it["filename"].as_str().or(it["logs"].as_str()));
    let found = found
        .chain(item["output"].as_str())
        .collect::<Vec<_>>()
        .join("\n");
    Some(HostedCall {
        name: name.into(),
        args: args.into(),
        result: if found.is_empty() {
            string(&item["status"])
        } else {
            found
        },
    })
}

/// The items that the server will take back, if they say more than the text and the calls do.
fn replayable(mut items: Vec<Value>) -> Option<Raw> {
    let is_reasoning = |item: &Value| item["type"] == "reasoning";
    // Reasoning needs its payload and the item after it; an item with an id needs its reasoning.
    while items.pop_if(|item| is_reasoning(item)).is_some() {}
    if items.iter().any(|item| {
        is_reasoning(item) && item["encrypted_content"].as_str().is_none_or(str::is_empty)
    }) {
        items.retain(|item| item["type"] == "message" || item["type"] == "function_call");
        for item in &mut items {
            let text: String = list(&item["content"])
                .iter()
                .filter_map(|part| part["text"].as_str())
                .collect();
            *item = match item["type"] == "message" {
                true => {
                    json!({"type": "message", "role": "assistant", "content": text, "phase": item["phase"]})
                }
                false => json!({"type": "function_call"}),
            };
        }
    }
    let is_plain = |item: &Value| {
        item["type"] == "function_call" || (item["type"] == "message" && item["phase"].is_null())
    };
    (!items.iter().all(is_plain)).then(|| Raw {
        origin: String::new(),
        items,
    })
}

fn usage_of(usage: &Value) -> Usage {
    Usage {
        input_tokens: count(&usage["input_tokens"]),
        output_tokens: count(&usage["output_tokens"]),
        cached_tokens: count(&usage["input_tokens_details"]["cached_tokens"]),
        reasoning_tokens: count(&usage["output_tokens_details"]["reasoning_tokens"]),
        cache_write_tokens: count(&usage["input_tokens_details"]["cache_write_tokens"]),
        cost_usd: usage["cost"].as_f64(),
        ..Usage::default()
    }
}

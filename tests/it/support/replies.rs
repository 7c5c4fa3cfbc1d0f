//! What the server answers, written once and streamed on any wire.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Request, Wire};

#[derive(Clone, Debug)]
pub struct Reply {
    text: String,
    calls: Vec<(String, String)>,
    raw: Option<String>,
    thinks: bool,
    cut_off: bool,
    /// The share of the stream, in thousandths, that is sent before it ends.
    sent: usize,
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub delay: Duration,
    pub chunk: usize,
    pub hangs: bool,
}

pub fn say(text: &str) -> Reply {
    let (calls, raw, headers, delay) = Default::default();
    Reply {
        text: text.into(),
        calls,
        raw,
        thinks: false,
        cut_off: false,
        sent: 1000,
        status: 200,
        headers,
        delay,
        chunk: 1 << 20,
        hangs: false,
    }
}

pub fn call(name: &str, args: Value) -> Reply {
    say("").and(name, args)
}

pub fn transfer(agent: &str) -> Reply {
    call(&format!("transfer_to_{agent}"), json!({}))
}

pub fn raw(body: &str) -> Reply {
    Reply {
        raw: Some(body.into()),
        ..say("")
    }
}

pub fn events(events: impl IntoIterator<Item = Value>) -> Reply {
    raw(&stream(events))
}

/// An error that asks to be retried at once, if at all.
pub fn status(status: u16, message: &str) -> Reply {
    Reply {
        status,
        ..raw(&json!({"error": {"message": message}}).to_string())
    }
    .header("retry-after-ms", "1")
}

fn stream(events: impl IntoIterator<Item = Value>) -> String {
    let line = |event: Value| match (&event, event["type"].as_str()) {
        (Value::String(data), _) => format!("data: {data}\n\n"),
        (_, Some(kind)) => format!("event: {kind}\ndata: {event}\n\n"),
        _ => format!("data: {event}\n\n"),
    };
    events.into_iter().map(line).collect()
}

fn pieces(text: &str) -> Vec<String> {
    text.chars()
        .collect::<Vec<_>>()
        .chunks(5)
        .map(String::from_iter)
        .collect()
}

impl Reply {
    /// A string is sent as it is, so that arguments can be broken.
    pub fn and(mut self, name: &str, args: Value) -> Self {
        self.calls.push((
            name.into(),
            args.as_str().map_or_else(|| args.to_string(), String::from),
        ));
        self
    }

    pub fn thinking(self) -> Self {
        Self {
            thinks: true,
            ..self
        }
    }

    pub fn at_token_limit(self) -> Self {
        Self {
            cut_off: true,
            ..self
        }
    }

    pub fn broken_at(self, thousandths: usize) -> Self {
        Self {
            sent: thousandths,
            ..self
        }
    }

    pub fn then_hang(self) -> Self {
        Self {
            hangs: true,
            ..self
        }
    }

    pub fn after(self, ms: u64) -> Self {
        Self {
            delay: Duration::from_millis(ms),
            ..self
        }
    }

    pub fn in_chunks_of(self, bytes: usize) -> Self {
        Self {
            chunk: bytes,
            ..self
        }
    }

    pub fn with_status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.retain(|(known, _)| known != name);
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Every reply reports 100 input tokens, 40 of them cached, and 20 output tokens.
    pub fn bytes(&self, request: &Request, number: usize) -> Vec<u8> {
        let whole = self.raw.clone().unwrap_or_else(|| match request.wire {
            Wire::Responses => stream(self.responses(request, number)),
            Wire::Chat => stream(self.chat(number)),
            Wire::Anthropic => stream(self.anthropic(request, number)),
        });
        whole.as_bytes()[..whole.len() * self.sent / 1000].to_vec()
    }

    fn responses(&self, request: &Request, number: usize) -> Vec<Value> {
        let done = |item: Value| json!({"type": "response.output_item.done", "item": item});
        let mut events = vec![json!({"type": "response.created", "response": {"output": []}})];
        if self.thinks {
            let sealed = format!("sealed for {}", request.body["model"]);
            events.push(done(
                json!({"type": "reasoning", "id": format!("rs_{number}"), "summary": [], "encrypted_content": sealed}),
            ));
        }
        if !self.text.is_empty() {
            events.extend(
                pieces(&self.text)
                    .iter()
                    .map(|piece| json!({"type": "response.output_text.delta", "delta": piece})),
            );
            let content = json!([{"type": "output_text", "text": self.text, "annotations": [], "logprobs": []}]);
            events.push(done(json!({"type": "message", "id": format!("msg_{number}"), "role": "assistant", "status": "completed", "content": content})));
        }
        events.extend(self.calls.iter().enumerate().map(|(index, (name, args))| {
            let (id, call_id) = (format!("fc_{number}_{index}"), format!("call_{number}_{index}"));
            done(json!({"type": "function_call", "id": id, "call_id": call_id, "name": name, "arguments": args}))
        }));
        let usage = json!({"input_tokens": 100, "output_tokens": 20, "input_tokens_details": {"cached_tokens": 40}});
        let kind = if self.cut_off {
            "response.incomplete"
        } else {
            "response.completed"
        };
        let details = self.cut_off.then(|| json!({"reason": "max_output_tokens"}));
        events.push(
            json!({"type": kind, "response": {"usage": usage, "incomplete_details": details}}),
        );
        events
    }

    fn chat(&self, number: usize) -> Vec<Value> {
        let mut deltas = vec![json!({"role": "assistant", "content": ""})];
        deltas.extend(
            self.thinks
                .then(|| json!({"reasoning_content": "Let me think."})),
        );
        deltas.extend(
            pieces(&self.text)
                .iter()
                .map(|piece| json!({"content": piece})),
        );
        for (index, (name, args)) in self.calls.iter().enumerate() {
            let opening = json!({"index": index, "id": format!("call_{number}_{index}"), "type": "function", "function": {"name": name, "arguments": ""}});
            let rest = pieces(args)
                .into_iter()
                .map(|piece| json!({"index": index, "function": {"arguments": piece}}));
            deltas.extend(
                [opening]
                    .into_iter()
                    .chain(rest)
                    .map(|call| json!({"tool_calls": [call]})),
            );
        }
        let reason = if self.cut_off {
            "length"
        } else if self.calls.is_empty() {
            "stop"
        } else {
            "tool_calls"
        };
        let usage = json!({"prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 40}});
        let ending = [
            json!({"choices": [{"delta": {}, "finish_reason": reason}]}),
            json!({"choices": [], "usage": usage}),
            json!("[DONE]"),
        ];
        deltas
            .into_iter()
            .map(|delta| json!({"choices": [{"index": 0, "delta": delta}]}))
            .chain(ending)
            .collect()
    }

    fn anthropic(&self, request: &Request, number: usize) -> Vec<Value> {
        let mut blocks: Vec<(Value, Vec<Value>)> = Vec::new();
        if self.thinks {
            let signature = json!({"type": "signature_delta", "signature": request.signature(request.history().len())});
            let thinking = json!({"type": "thinking_delta", "thinking": "Let me think."});
            blocks.push((
                json!({"type": "thinking", "thinking": "", "signature": ""}),
                vec![thinking, signature],
            ));
        }
        let text = pieces(&self.text)
            .into_iter()
            .map(|piece| json!({"type": "text_delta", "text": piece}));
        blocks.push((json!({"type": "text", "text": ""}), text.collect()));
        for (index, (name, args)) in self.calls.iter().enumerate() {
            let input = pieces(args)
                .into_iter()
                .map(|piece| json!({"type": "input_json_delta", "partial_json": piece}));
            blocks.push((
                json!({"type": "tool_use", "id": format!("toolu_{number}_{index}"), "name": name, "input": {}}),
                input.collect(),
            ));
        }
        let usage = json!({"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 1});
        let mut events = vec![
            json!({"type": "message_start", "message": {"usage": usage}}),
            json!({"type": "ping"}),
        ];
        for (index, (block, deltas)) in blocks.into_iter().enumerate() {
            events.push(
                json!({"type": "content_block_start", "index": index, "content_block": block}),
            );
            events.extend(deltas.into_iter().map(
                |delta| json!({"type": "content_block_delta", "index": index, "delta": delta}),
            ));
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        let reason = if self.cut_off {
            "max_tokens"
        } else if self.calls.is_empty() {
            "end_turn"
        } else {
            "tool_use"
        };
        events.push(json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 20}}));
        events.push(json!({"type": "message_stop"}));
        events
    }
}

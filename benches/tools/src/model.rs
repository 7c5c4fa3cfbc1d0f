//! What the model says. The user's message holds its orders, such as `turns=200 delay=0`.
//!
//! It counts the tool results in each request, so a client gets the right answer only if it sent them all.

use memchr::memmem;
use serde_json::{Value, json};

/// Every tool result ends with this.
pub const RESULT_END: &str = "END_OF_RESULT";

pub enum Reply {
    /// This text, in so many equal deltas.
    Say(String, usize),
    Call(Vec<(String, Value)>),
}

pub fn order(body: &[u8], name: &str) -> Option<usize> {
    let start = memmem::find(body, format!(" {name}=").as_bytes())? + name.len() + 2;
    let digits = body[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    str::from_utf8(&body[start..start + digits]).ok()?.parse().ok()
}

pub fn reply(body: &[u8]) -> (Reply, usize) {
    let has = |text: &str| memmem::find(body, text.as_bytes()).is_some();
    let results = memmem::find_iter(body, RESULT_END).count();
    let call = |name: &str, args: Value| Reply::Call(vec![(name.into(), args)]);
    let lookup = || ("lookup".to_owned(), json!({"key": format!("k{results}")}));
    let reply = match order(body, "turns") {
        Some(turns) if results < turns => Reply::Call(vec![lookup(); order(body, "together").unwrap_or(1)]),
        Some(_) => match order(body, "deltas") {
            Some(deltas) => Reply::Say("word ".into(), deltas),
            None => Reply::Say(format!("done after {results} results"), 1),
        },
        None if has("You are a guard") => Reply::Say(r#"{"tripwire": false, "reason": "fine"}"#.into(), 1),
        None if has("You answer at once") => Reply::Say("Sorry.".into(), 1),
        None if has("You are triage") => call("transfer_to_refunds", json!({})),
        None if results == 0 => Reply::Call(vec![lookup()]),
        None if has("You are the expert") => Reply::Say(format!("no nuts {RESULT_END}"), 1),
        None if results == 1 => call("expert", json!({"input": "Any nuts?"})),
        None => Reply::Say(format!("done after {results} results"), 1),
    };
    (reply, results)
}

/// Each event, and how often it is sent.
pub type Events = Vec<(String, usize)>;

fn event(out: &mut Events, data: &Value, times: usize) {
    let name = data["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
    out.push((format!("{name}data: {data}\n\n"), times));
}

pub fn stream(path: &str, reply: &Reply, turn: usize) -> Events {
    let mut out = Vec::new();
    let id = |name: &str, index: usize| format!("call_{}_{turn}_{index}", name.len());
    let write = if path.ends_with("/responses") { responses } else if path.ends_with("/messages") { anthropic } else { chat };
    write(&mut out, reply, &id);
    out
}

type Ids<'a> = &'a dyn Fn(&str, usize) -> String;

fn chat(out: &mut Events, reply: &Reply, id: Ids) {
    let chunk = |choices: Value| json!({"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices});
    let delta = |delta: Value, reason: Value| chunk(json!([{"index": 0, "delta": delta, "finish_reason": reason}]));
    event(out, &delta(json!({"role": "assistant", "content": ""}), Value::Null), 1);
    let reason = match reply {
        Reply::Say(text, times) => {
            event(out, &delta(json!({"content": text}), Value::Null), *times);
            "stop"
        }
        Reply::Call(calls) => {
            for (index, (name, args)) in calls.iter().enumerate() {
                let call = json!({"index": index, "id": id(name, index), "type": "function", "function": {"name": name, "arguments": args.to_string()}});
                event(out, &delta(json!({"tool_calls": [call]}), Value::Null), 1);
            }
            "tool_calls"
        }
    };
    event(out, &delta(json!({}), reason.into()), 1);
    let mut last = chunk(json!([]));
    last["usage"] = json!({"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120});
    event(out, &last, 1);
    out.push(("data: [DONE]\n\n".into(), 1));
}

fn responses(out: &mut Events, reply: &Reply, id: Ids) {
    let items: Vec<Value> = match reply {
        Reply::Say(text, times) => {
            event(out, &json!({"type": "response.output_text.delta", "item_id": "m", "output_index": 0, "delta": text}), *times);
            vec![json!({"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": text.repeat(*times)}]})]
        }
        Reply::Call(calls) => {
            let call = |(index, (name, args)): (usize, &(String, Value))| json!({"type": "function_call", "call_id": id(name, index), "name": name, "arguments": args.to_string()});
            calls.iter().enumerate().map(call).collect()
        }
    };
    items.iter().for_each(|item| event(out, &json!({"type": "response.output_item.done", "item": item}), 1));
    event(out, &json!({"type": "response.completed", "response": {"output": items, "usage": {"input_tokens": 100, "output_tokens": 20}}}), 1);
}

fn anthropic(out: &mut Events, reply: &Reply, id: Ids) {
    event(out, &json!({"type": "message_start", "message": {"usage": {"input_tokens": 100}}}), 1);
    let mut block = |index: usize, start: Value, delta: Value, times: usize| {
        event(out, &json!({"type": "content_block_start", "index": index, "content_block": start}), 1);
        event(out, &json!({"type": "content_block_delta", "index": index, "delta": delta}), times);
        event(out, &json!({"type": "content_block_stop", "index": index}), 1);
    };
    let reason = match reply {
        Reply::Say(text, times) => {
            block(0, json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text}), *times);
            "end_turn"
        }
        Reply::Call(calls) => {
            for (index, (name, args)) in calls.iter().enumerate() {
                let start = json!({"type": "tool_use", "id": id(name, index), "name": name, "input": {}});
                block(index, start, json!({"type": "input_json_delta", "partial_json": args.to_string()}), 1);
            }
            "tool_use"
        }
    };
    event(out, &json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 20}}), 1);
    event(out, &json!({"type": "message_stop"}), 1);
}

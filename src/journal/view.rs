//! Views of a conversation: the built-in filters, and the JSON that actions read and write.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{AgentMessage, Attachment, Call, Message, Output, ToolStatus, UserMessage};
use crate::{team, text};

/// The text that replaces input which a provider refused.
const LEFT_OUT: &str = "[Left out, because the model's provider refused it.]";

/// Returns the message without its raw provider items, which only fit the history that they came
/// from.
pub(super) fn portable(message: &Message) -> Message {
    match message {
        Message::Agent(reply) if reply.raw.is_some() => {
            let mut reply = AgentMessage::clone(reply);
            reply.raw = None;
            Message::Agent(reply.into())
        }
        other => other.clone(),
    }
}

/// Returns the conversation without tool calls and results. A reply with no text is dropped.
pub fn remove_all_tools(view: &[Message]) -> Vec<Message> {
    let mut filtered = Vec::new();
    for message in view {
        match message {
            Message::User(_) => filtered.push(message.clone()),
            Message::Agent(reply) if reply.text.trim().is_empty() => {}
            Message::Agent(reply) => {
                let text_only = AgentMessage::from_text(reply.text.clone());
                filtered.push(Message::Agent(text_only.into()));
            }
        }
    }
    filtered
}

/// Returns a conversation of just the user's latest message, or an empty one if there is none.
pub fn last_user_message(view: &[Message]) -> Vec<Message> {
    match view.iter().rfind(|message| message.is_from_user()) {
        Some(message) => vec![message.clone()],
        None => Vec::new(),
    }
}

/// Returns the last `count` messages, trimmed to start with a message from the user. If none of
/// them is from the user, the user's latest message is put before them.
pub fn keep_last(view: &[Message], count: usize) -> Vec<Message> {
    let (dropped, kept) = view.split_at(view.len().saturating_sub(count));
    if let Some(first) = kept.iter().position(Message::is_from_user) {
        return kept[first..].iter().map(portable).collect();
    }

    let mut filtered = last_user_message(dropped);
    filtered.extend(kept.iter().map(portable));
    filtered
}

/// Returns the conversation with a summary in place of its first `count` messages. The user's
/// latest message is always kept, and with `keeps_pinned` so are the skills that were loaded.
pub(super) fn summarised(
    view: &[Message],
    count: usize,
    summary: &str,
    keeps_pinned: bool,
) -> Vec<Message> {
    let (older, newer) = view.split_at(count.min(view.len()));

    let mut shortened = if newer.iter().any(Message::is_from_user) {
        Vec::new()
    } else {
        last_user_message(older)
    };
    let text = format!("A summary of the earlier conversation:\n{summary}");
    shortened.push(Message::from_engine(text));
    if keeps_pinned {
        shortened.extend(pinned_calls(older));
    }
    shortened.extend(newer.iter().map(portable));
    shortened
}

/// Returns one reply that holds the calls whose results are pinned, or None if there are none.
fn pinned_calls(view: &[Message]) -> Option<Message> {
    let mut pinned = AgentMessage::default();
    let mut seen = std::collections::HashSet::new();

    for message in view {
        let Message::Agent(reply) = message else {
            continue;
        };
        for (call, output) in reply.results() {
            if output.is_pinned && seen.insert(&output.text) {
                pinned.calls.push(call.clone());
            }
        }
    }
    (!pinned.calls.is_empty()).then(|| Message::Agent(pinned.into()))
}

/// Returns versions of the conversation that each leave out something which a provider may have
/// refused in an earlier run, the smallest loss first.
///
/// All that is left out comes before the user's latest message: the messages that no model has
/// replied to, the results of calls that no model has read, and the message that led to those
/// calls.
pub(super) fn without_refused_input(view: &[Message]) -> Vec<Vec<Message>> {
    let Some(latest) = view.iter().rposition(Message::is_from_user) else {
        return Vec::new();
    };
    let view: Vec<_> = view.iter().map(portable).collect();
    let (earlier, current) = view.split_at(latest);

    let unanswered = earlier
        .iter()
        .rev()
        .take_while(|message| message.is_from_user())
        .count();
    let answered = &earlier[..latest - unanswered];

    let mut candidates = Vec::new();
    if unanswered > 1 {
        candidates.push(earlier[..latest - 1].to_vec());
    }
    if unanswered > 0 {
        candidates.push(answered.to_vec());
    }
    if let Some(without_results) = without_last_results(answered) {
        let without_both = without_last_message(&without_results);
        candidates.extend([
            without_results,
            without_last_message(answered),
            without_both,
        ]);
    }

    candidates
        .into_iter()
        .map(|earlier| [&earlier, current].concat())
        .collect()
}

/// Returns the conversation with placeholders for its last results, or None unless it ends in
/// calls. The model still learns which of them succeeded.
fn without_last_results(view: &[Message]) -> Option<Vec<Message>> {
    let mut view = view.to_vec();
    let Some(Message::Agent(reply)) = view.last_mut() else {
        return None;
    };
    if reply.calls.is_empty() {
        return None;
    }

    for call in &mut Arc::make_mut(reply).calls {
        let Some(output) = &mut call.result else {
            continue;
        };
        let outcome = if output.status.is_error() {
            "did not succeed"
        } else {
            "succeeded"
        };
        *output = Output::new(output.status, format!("The call {outcome}. {LEFT_OUT}"));
    }
    Some(view)
}

/// Returns the conversation with a placeholder for the user's last message.
fn without_last_message(view: &[Message]) -> Vec<Message> {
    let mut view = view.to_vec();
    if let Some(message) = view.iter_mut().rfind(|message| message.is_from_user()) {
        *message = Message::user(LEFT_OUT);
    }
    view
}

/// Returns the conversation as `{role, content}` objects, with `tool_calls` and `tool` results.
pub fn to_json(view: &[Message]) -> Vec<Value> {
    let mut messages = Vec::new();
    for message in view {
        match message {
            Message::User(message) => messages.push(user_message_to_json(message)),
            Message::Agent(reply) => {
                messages.push(reply_to_json(reply));
                for (call, output) in reply.results() {
                    messages.push(json!({
                        "role": "tool",
                        "tool_call_id": call.id,
                        "name": call.name,
                        "content": output.text,
                    }));
                }
            }
        }
    }
    messages
}

fn user_message_to_json(message: &UserMessage) -> Value {
    let mut json = json!({"role": "user", "content": message.text});
    if !message.attachments.is_empty() {
        let names = message.attachments.iter().map(|file| file.name.as_str());
        json["attachments"] = names.collect();
    }
    json
}

fn reply_to_json(reply: &AgentMessage) -> Value {
    let mut json = json!({"role": "assistant", "content": reply.text});
    if !reply.calls.is_empty() {
        json["tool_calls"] = reply.calls.iter().map(call_to_json).collect();
    }
    json
}

fn call_to_json(call: &Call) -> Value {
    let args = call.args().unwrap_or(json!({}));
    json!({"id": call.id, "name": call.name, "args": args})
}

/// A message in the JSON that a filter writes.
#[derive(Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum JsonMessage {
    User {
        content: String,
        #[serde(default)]
        attachments: Vec<String>,
    },
    Assistant {
        content: Option<String>,
        #[serde(default)]
        tool_calls: Vec<JsonCall>,
    },
    Tool {
        tool_call_id: String,
        content: Value,
    },
}

/// A tool call in the JSON that a filter writes.
#[derive(Deserialize)]
struct JsonCall {
    id: String,
    name: String,
    args: Value,
}

/// Parses the conversation that a filter made of `original`. A call and its result stay only if
/// the filter kept both.
pub fn from_json(output: &str, original: &[Message]) -> Result<Vec<Message>, String> {
    let mut json: Value = serde_json::from_str(output)
        .map_err(|error| format!("its output is not JSON ({error})"))?;
    let list = json.get_mut("messages").map(Value::take).unwrap_or(json);
    let messages = Vec::<JsonMessage>::deserialize(list)
        .map_err(|error| format!("its output is not a list of messages ({error})"))?;

    let mut view = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        match message {
            JsonMessage::User {
                content,
                attachments,
            } => {
                let message = UserMessage {
                    text: content.clone(),
                    attachments: find_attachments(attachments, original),
                    from_engine: false,
                };
                view.push(Message::User(message.into()));
            }
            JsonMessage::Assistant {
                content,
                tool_calls,
            } => {
                let mut reply = AgentMessage::from_text(content.clone().unwrap_or_default());
                let later = &messages[index + 1..];
                for (call_index, call) in tool_calls.iter().enumerate() {
                    reply
                        .calls
                        .extend(pair_with_result(call, later, (index, call_index)));
                }

                if !reply.calls.is_empty() || !reply.text.trim().is_empty() {
                    view.push(Message::Agent(reply.into()));
                }
            }
            // A result is read together with its call.
            JsonMessage::Tool { .. } => {}
        }
    }

    if view.is_empty() {
        return Err("it left no messages".into());
    }
    Ok(view)
}

/// Returns the latest attachment in `view` for each of `names` that has one.
fn find_attachments(names: &[String], view: &[Message]) -> Vec<Attachment> {
    let find = |name: &String| {
        view.iter()
            .filter_map(Message::as_user)
            .flat_map(|message| &message.attachments)
            .rfind(|file| file.name == *name)
    };
    names.iter().filter_map(find).cloned().collect()
}

/// Joins a call with its result among the `later` messages, or returns None if it has none.
/// `position` is the index of its message and its index in that message.
fn pair_with_result(
    call: &JsonCall,
    later: &[JsonMessage],
    position: (usize, usize),
) -> Option<Call> {
    let result = later.iter().find_map(|message| match message {
        JsonMessage::Tool {
            tool_call_id,
            content,
        } if *tool_call_id == call.id => Some(team::as_text(content.clone())),
        _ => None,
    })?;

    Some(Call {
        // A filter may have repeated or invented an id.
        id: text::digest([format!("{}{position:?}", call.id)], 9),
        name: call.name.clone(),
        arguments: call.args.to_string(),
        result: Some(Output::new(ToolStatus::Succeeded, result)),
    })
}

//! Views of a conversation: the built-in filters, and the JSON that actions read and write.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{AgentMessage, Call, Message, Output, ToolStatus, UserMessage};
use crate::{team, text};

const LEFT_OUT: &str = "[Left out, because the model's provider refused it.]";

/// The same message without what only fits the history that it came from.
pub(crate) fn portable(message: &Message) -> Message {
    match message {
        Message::Agent(said) if said.raw.is_some() => Message::Agent(
            AgentMessage {
                raw: None,
                ..(**said).clone()
            }
            .into(),
        ),
        other => other.clone(),
    }
}

pub fn remove_all_tools(view: &[Message]) -> Vec<Message> {
    let words_alone = |message: &Message| match message {
        Message::Agent(said) if said.text.trim().is_empty() => None,
        Message::Agent(said) => Some(Message::Agent(
            AgentMessage {
                text: said.text.clone(),
                ..Default::default()
            }
            .into(),
        )),
        user => Some(user.clone()),
    };
    view.iter().filter_map(words_alone).collect()
}

pub fn last_user_message(view: &[Message]) -> Vec<Message> {
    view.iter()
        .rfind(|message| message.as_user().is_some())
        .cloned()
        .into_iter()
        .collect()
}

/// The last `count` messages, from a user's message on. It always holds the user's latest.
pub fn keep_last(view: &[Message], count: usize) -> Vec<Message> {
    let (dropped, kept) = view.split_at(view.len().saturating_sub(count));
    match kept.iter().position(|message| message.as_user().is_some()) {
        Some(first) => kept[first..].iter().map(portable).collect(),
        None => last_user_message(dropped)
            .into_iter()
            .chain(kept.iter().map(portable))
            .collect(),
    }
}

/// A summary in place of the first `count` messages. The user's latest message stays as it was.
pub(crate) fn summarised(view: &[Message], count: usize, summary: &str) -> Vec<Message> {
    let (older, newer) = view.split_at(count.min(view.len()));
    let text = format!("A summary of the earlier conversation:\n{summary}");
    let summary = Message::User(
        UserMessage {
            text,
            from_runner: true,
            ..UserMessage::default()
        }
        .into(),
    );
    let request = if newer.iter().any(|message| message.as_user().is_some()) {
        Vec::new()
    } else {
        last_user_message(older)
    };
    request
        .into_iter()
        .chain([summary])
        .chain(newer.iter().map(portable))
        .collect()
}

/// The conversation without each thing that a provider may have refused in an earlier run, the smallest loss first.
///
/// The suspects come before the user's latest message: the messages that no model has replied to, the results of
/// calls that none has read, and the message that led to those calls.
pub(crate) fn without_suspects(view: &[Message]) -> Vec<Vec<Message>> {
    let Some(latest) = view.iter().rposition(|message| message.as_user().is_some()) else {
        return Vec::new();
    };
    let view: Vec<_> = view.iter().map(portable).collect();
    let (earlier, current) = view.split_at(latest);

    let unanswered = earlier
        .iter()
        .rev()
        .take_while(|message| message.as_user().is_some())
        .count();
    let answered = &earlier[..latest - unanswered];

    let mut choices = Vec::new();
    if unanswered > 1 {
        choices.push(earlier[..latest - 1].to_vec());
    }
    if unanswered > 0 {
        choices.push(answered.to_vec());
    }
    if let Some(without_results) = without_last_results(answered) {
        let without_both = without_last_message(&without_results);
        choices.extend([
            without_results,
            without_last_message(answered),
            without_both,
        ]);
    }

    choices
        .into_iter()
        .map(|earlier| [&earlier, current].concat())
        .collect()
}

/// None unless the conversation ends in calls. The model still learns which of them succeeded.
fn without_last_results(view: &[Message]) -> Option<Vec<Message>> {
    let mut view = view.to_vec();
    let Some(Message::Agent(said)) = view.last_mut() else {
        return None;
    };
    said.calls.first()?;

    for output in Arc::make_mut(said)
        .calls
        .iter_mut()
        .filter_map(|call| call.result.as_mut())
    {
        let verdict = if output.status.is_error() {
            "did not succeed"
        } else {
            "succeeded"
        };
        *output = Output::new(output.status, format!("The call {verdict}. {LEFT_OUT}"));
    }
    Some(view)
}

fn without_last_message(view: &[Message]) -> Vec<Message> {
    let mut view = view.to_vec();
    if let Some(message) = view.iter_mut().rfind(|message| message.as_user().is_some()) {
        *message = Message::user(LEFT_OUT);
    }
    view
}

/// The conversation as `{role, content}` objects, with `tool_calls` and `tool` results.
pub fn to_json(view: &[Message]) -> Vec<Value> {
    let mut all = Vec::new();
    for message in view {
        match message {
            Message::User(user) => {
                let mut json = json!({"role": "user", "content": user.text});
                if !user.attachments.is_empty() {
                    json["attachments"] = user
                        .attachments
                        .iter()
                        .map(|file| file.name.as_str())
                        .collect();
                }
                all.push(json);
            }
            Message::Agent(said) => {
                let mut json = json!({"role": "assistant", "content": said.text});
                if !said.calls.is_empty() {
                    let call = |call: &Call| json!({"id": call.id, "name": call.name, "args": call.args().unwrap_or(json!({}))});
                    json["tool_calls"] = said.calls.iter().map(call).collect();
                }
                all.push(json);
                all.extend(said.results().map(|(call, output)| {
                    json!({"role": "tool", "tool_call_id": call.id, "name": call.name, "content": output.text})
                }));
            }
        }
    }
    all
}

#[derive(Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Written {
    User {
        content: String,
        #[serde(default)]
        attachments: Vec<String>,
    },
    Assistant {
        content: Option<String>,
        #[serde(default)]
        tool_calls: Vec<WrittenCall>,
    },
    Tool {
        tool_call_id: String,
        content: Value,
    },
}

#[derive(Deserialize)]
struct WrittenCall {
    id: String,
    name: String,
    args: Value,
}

/// Reads what a filter made of `original`. A call and a result stay only if both were kept.
pub fn from_json(written: &str, original: &[Message]) -> Result<Vec<Message>, String> {
    let mut json: Value = serde_json::from_str(written)
        .map_err(|error| format!("its output is not JSON ({error})"))?;
    let list = json.get_mut("messages").map(Value::take).unwrap_or(json);
    let written = Vec::<Written>::deserialize(list)
        .map_err(|error| format!("its output is not a list of messages ({error})"))?;
    let files = || {
        original
            .iter()
            .filter_map(Message::as_user)
            .flat_map(|user| &user.attachments)
    };
    let mut view = Vec::new();
    for (index, message) in written.iter().enumerate() {
        match message {
            Written::User {
                content,
                attachments,
            } => {
                let attachments = attachments
                    .iter()
                    .filter_map(|name| files().rfind(|file| file.name == *name))
                    .cloned()
                    .collect();
                view.push(Message::User(
                    UserMessage {
                        text: content.clone(),
                        attachments,
                        from_runner: false,
                    }
                    .into(),
                ));
            }
            Written::Assistant {
                content,
                tool_calls,
            } => {
                let calls = tool_calls
                    .iter()
                    .enumerate()
                    .filter_map(|(at, call)| answered(call, &written[index + 1..], (index, at)));
                let said = AgentMessage {
                    text: content.clone().unwrap_or_default(),
                    calls: calls.collect(),
                    ..Default::default()
                };
                if !said.calls.is_empty() || !said.text.trim().is_empty() {
                    view.push(Message::Agent(Arc::new(said)));
                }
            }
            Written::Tool { .. } => {}
        }
    }
    if view.is_empty() {
        Err("it left no messages".into())
    } else {
        Ok(view)
    }
}

fn answered(call: &WrittenCall, later: &[Written], place: (usize, usize)) -> Option<Call> {
    let result = later.iter().find_map(|message| match message {
        Written::Tool {
            tool_call_id,
            content,
        } if *tool_call_id == call.id => Some(team::as_text(content.clone())),
        _ => None,
    })?;
    Some(Call {
        // A filter may have repeated or invented an id.
        id: text::digest([format!("{}{place:?}", call.id)], 9),
        name: call.name.clone(),
        arguments: call.args.to_string(),
        result: Some(Output::new(ToolStatus::Succeeded, result)),
    })
}

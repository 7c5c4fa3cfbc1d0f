//! Chat Completions, as OpenAI defines it and as compatible servers speak it.

mod reader;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::request::{self, Function, JsonList, Recipient, data_url};
use super::{Reader, Wire};
use crate::journal::{AgentMessage, Attachment, Message};
use crate::planner::Prompt;
use crate::team::{Formats, Model, PdfPart, ToolChoice};

pub(super) struct Chat;

#[derive(Serialize)]
struct Said<'a> {
    role: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a str>,
    content: &'a str,
}

impl<'a> Said<'a> {
    fn by(role: &'static str, content: &'a str) -> Self {
        Self {
            role,
            tool_call_id: None,
            content,
        }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: Function<'a>,
}

fn has_tools(model: &Model, prompt: &Prompt) -> bool {
    !prompt.tool_specs.is_empty()
        && (!prompt.reformatting || model.provider.quirks.formats == Formats::Native)
}

impl Wire for Chat {
    fn path(&self) -> &'static str {
        "chat/completions"
    }

    fn history_field(&self) -> &'static str {
        "messages"
    }

    fn fields(&self, model: &Model, prompt: &Prompt) -> Map<String, Value> {
        let (settings, quirks, has_tools) = (
            &prompt.agent.settings,
            &model.provider.quirks,
            has_tools(model, prompt),
        );
        let tool_choice = request::tool_choice(model, prompt)
            .filter(|_| has_tools)
            .map(|choice| match choice {
                ToolChoice::Tool(name) => json!({"type": "function", "function": {"name": name}}),
                other => other.word().into(),
            });
        let format = match quirks.formats {
            Formats::WithoutTools | Formats::JsonMode if has_tools => None,
            Formats::InWords => None,
            Formats::JsonMode => prompt.output.map(|_| json!({"type": "json_object"})),
            Formats::Native | Formats::WithoutTools => request::output_format(prompt)
                .map(|it| json!({"type": "json_schema", "json_schema": it})),
        };
        request::fields([
            ("model", model.name.as_str().into()),
            ("stream", true.into()),
            (
                "stream_options",
                quirks
                    .stream_options
                    .then(|| json!({"include_usage": true}))
                    .into(),
            ),
            ("temperature", settings.temperature.into()),
            ("top_p", settings.top_p.into()),
            (quirks.max_tokens, settings.max_tokens.into()),
            (
                "reasoning_effort",
                settings.reasoning_effort.as_deref().into(),
            ),
            ("tool_choice", tool_choice.into()),
            (
                "parallel_tool_calls",
                settings.parallel_tool_calls.filter(|_| has_tools).into(),
            ),
            ("response_format", format.into()),
        ])
    }

    fn tools(&self, model: &Model, prompt: &Prompt, out: &mut JsonList) {
        for spec in prompt
            .tool_specs
            .iter()
            .filter(|_| has_tools(model, prompt))
        {
            out.push(&Tool {
                function: Function::new(spec, model.provider.quirks.strict_tools),
            });
        }
    }

    fn with_cache_mark(&self, model: &Model, item: &[u8]) -> Option<Value> {
        if !model
            .name
            .starts_with(model.provider.quirks.cache_marks_for?)
        {
            return None;
        }

        let mut message: Value = serde_json::from_slice(item).ok()?;
        if let Some(text) = message["content"]
            .as_str()
            .filter(|text| !text.trim().is_empty())
        {
            message["content"] = json!([{"type": "text", "text": text}]);
        }
        message["content"].as_array_mut()?.last_mut()?["cache_control"] =
            json!({"type": "ephemeral"});
        Some(message)
    }

    fn preamble(&self, model: &Model, prompt: &Prompt, out: &mut JsonList) {
        let instructions = request::instructions(model, prompt, true);
        if !instructions.is_empty() {
            out.push(&Said::by("system", &instructions));
        }
    }

    fn message(&self, to: &Recipient, message: &Message, out: &mut JsonList) -> Result<(), String> {
        match message {
            Message::User(user) => user_message(to, &user.text, user.attachments.iter(), out),
            Message::Agent(said) => {
                out.push(&assistant_message(to, said));
                for (call, output) in said.results() {
                    out.push(&Said {
                        role: "tool",
                        tool_call_id: Some(&to.call_id(said, call)),
                        content: &output.text,
                    });
                }
                // A tool message holds text alone. Some servers refuse a user's message straight after one.
                if said.images().next().is_some() {
                    out.push(&assistant_message(
                        to,
                        &AgentMessage {
                            text: "Noted.".into(),
                            ..AgentMessage::default()
                        },
                    ));
                    user_message(
                        to,
                        "The images that the tools returned:",
                        said.images(),
                        out,
                    )?;
                }
                Ok(())
            }
        }
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<reader::ChatReader>::default()
    }
}

fn user_message<'a>(
    to: &Recipient,
    text: &str,
    files: impl Iterator<Item = &'a Attachment>,
    out: &mut JsonList,
) -> Result<(), String> {
    let part = |file: &Attachment| match to.model.provider.quirks.pdf_part {
        _ if file.is_image() => {
            Ok(json!({"type": "image_url", "image_url": {"url": data_url(file)}}))
        }
        Some(PdfPart::File) => Ok(
            json!({"type": "file", "file": {"filename": file.name, "file_data": data_url(file)}}),
        ),
        Some(PdfPart::DocumentUrl) => {
            Ok(json!({"type": "document_url", "document_url": data_url(file)}))
        }
        None => Err(format!(
            "cannot be sent {}: its API takes no PDF files. Attach the text, or use another provider",
            file.name
        )),
    };

    let mut parts = files.map(part).collect::<Result<Vec<_>, _>>()?;
    if parts.is_empty() {
        out.push(&Said::by("user", text));
    } else {
        parts.insert(0, json!({"type": "text", "text": text}));
        out.push(&json!({"role": "user", "content": parts}));
    }
    Ok(())
}

/// The raw item, if there is one, holds the reasoning fields, and each call's `extra_content`.
fn assistant_message(to: &Recipient, said: &AgentMessage) -> Value {
    let quirks = &to.model.provider.quirks;
    let raw = to.raw(said).and_then(<[_]>::first).unwrap_or(&Value::Null);
    let mut message = json!({"role": "assistant", "content": (!said.text.is_empty() || said.calls.is_empty()).then_some(&said.text)});
    if !raw["reasoning_details"].is_null() {
        message["reasoning_details"] = raw["reasoning_details"].clone();
    }

    // Reasoning matters only beside calls, unless the provider demands it everywhere.
    if let Some(field) = quirks.reasoning_field {
        match raw[field].as_str() {
            Some(reasoning) if quirks.needs_reasoning || !said.calls.is_empty() => {
                message[field] = reasoning.into()
            }
            None if quirks.needs_reasoning => message[field] = "".into(),
            _ => {}
        }
    }
    if said.calls.is_empty() {
        return message;
    }

    let calls = said.calls.iter().enumerate().map(|(index, call)| {
        let function =
            json!({"name": call.replayable_name(), "arguments": call.replayable_arguments()});
        let mut call =
            json!({"id": to.call_id(said, call), "type": "function", "function": function});
        match &raw["extra_content"][index] {
            Value::Null if index == 0 && quirks.needs_signature => {
                call["extra_content"] =
                    json!({"google": {"thought_signature": "skip_thought_signature_validator"}});
            }
            Value::Null => {}
            extra => call["extra_content"] = extra.clone(),
        }
        call
    });
    message["tool_calls"] = calls.collect();
    message
}

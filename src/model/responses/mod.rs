//! OpenAI's Responses API. Nothing is stored at the provider, so each request carries the whole history.

mod reader;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::request::{self, Function, JsonList, Recipient, data_url};
use super::{Reader, Wire};
use crate::journal::{AgentMessage, Attachment, Call, Message};
use crate::planner::Prompt;
use crate::team::{Model, ToolChoice};

pub(super) struct Responses;

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    #[serde(flatten)]
    function: Function<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function_call_output")]
struct CallOutput<'a> {
    call_id: &'a str,
    output: Content<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "message")]
struct Said<'a> {
    role: &'static str,
    content: Content<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Text(&'a str),
    Parts(Vec<Value>),
}

impl<'a> Content<'a> {
    fn of(text: &'a str, files: &[Attachment]) -> Self {
        if files.is_empty() {
            return Self::Text(text);
        }
        let files = files.iter().map(|file| match file.is_image() {
            true => json!({"type": "input_image", "image_url": data_url(file), "detail": "auto"}),
            false => {
                json!({"type": "input_file", "filename": file.name, "file_data": data_url(file)})
            }
        });
        Self::Parts(
            [json!({"type": "input_text", "text": text})]
                .into_iter()
                .chain(files)
                .collect(),
        )
    }
}

impl Wire for Responses {
    fn path(&self) -> &'static str {
        "responses"
    }

    fn history_field(&self) -> &'static str {
        "input"
    }

    fn takes_user_after_results(&self) -> bool {
        true
    }

    fn fields(&self, model: &Model, prompt: &Prompt) -> Map<String, Value> {
        let (settings, has_tools) = (&prompt.agent.settings, !prompt.tool_specs.is_empty());
        let tool_choice = request::tool_choice(model, prompt).filter(|_| has_tools).map(|choice| match choice {
            ToolChoice::Tool(name) => {
                match prompt.tool_specs.iter().find(|spec| spec.name == *name).and_then(|spec| spec.callable.hosted()) {
                    Some(hosted) => {
                        json!({"type": "allowed_tools", "mode": "required", "tools": [{"type": hosted.kind}]})
                    }
                    None => json!({"type": "function", "name": name}),
                }
            }
            other => other.word().into(),
        });
        let format = request::output_format(prompt).map(|mut format| {
            format.shift_insert(0, "type".into(), "json_schema".into());
            json!({"format": format})
        });
        let instructions = request::instructions(model, prompt, format.is_some());
        let results = prompt.tool_specs.iter().filter_map(|spec| {
            match spec.callable.hosted()?.kind.as_str() {
                "web_search" => Some("web_search_call.action.sources"),
                "file_search" => Some("file_search_call.results"),
                "code_interpreter" => Some("code_interpreter_call.outputs"),
                _ => None,
            }
        });
        let include: Vec<_> = ["reasoning.encrypted_content"]
            .into_iter()
            .chain(results)
            .collect();
        request::fields([
            ("model", model.name.as_str().into()),
            ("stream", true.into()),
            ("store", false.into()),
            ("include", include.into()),
            (
                "instructions",
                Some(&*instructions).filter(|text| !text.is_empty()).into(),
            ),
            ("temperature", settings.temperature.into()),
            ("top_p", settings.top_p.into()),
            (
                "max_output_tokens",
                settings.max_tokens.map(|most| most.max(16)).into(),
            ),
            (
                "reasoning",
                settings
                    .reasoning_effort
                    .as_ref()
                    .map(|effort| json!({"effort": effort}))
                    .into(),
            ),
            ("tool_choice", tool_choice.into()),
            (
                "parallel_tool_calls",
                settings.parallel_tool_calls.filter(|_| has_tools).into(),
            ),
            ("text", format.into()),
        ])
    }

    fn tools(&self, _: &Model, prompt: &Prompt, out: &mut JsonList) {
        for spec in &prompt.tool_specs {
            match spec.callable.hosted() {
                Some(hosted) => out.push(
                    &[("type".into(), hosted.kind.as_str().into())]
                        .into_iter()
                        .chain(hosted.options.clone())
                        .collect::<Map<_, _>>(),
                ),
                None => out.push(&Tool {
                    function: Function::new(spec, true),
                }),
            }
        }
    }

    fn message(&self, to: &Recipient, message: &Message, out: &mut JsonList) -> Result<(), String> {
        let said = match message {
            Message::User(user) => {
                out.push(&Said {
                    role: "user",
                    content: Content::of(&user.text, &user.attachments),
                });
                return Ok(());
            }
            Message::Agent(said) => said,
        };
        match to.raw(said) {
            Some(items) => own_items(to, said, items, out),
            None => {
                if !said.text.is_empty() {
                    out.push(&Said {
                        role: "assistant",
                        content: Content::Text(&said.text),
                    });
                }
                said.calls
                    .iter()
                    .for_each(|call| out.push(&function_call(to, said, call)));
            }
        }
        for (call, output) in said.results() {
            out.push(&CallOutput {
                call_id: &to.call_id(said, call),
                output: Content::of(&output.text, &output.images),
            });
        }
        Ok(())
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<reader::ResponsesReader>::default()
    }
}

fn function_call(to: &Recipient, said: &AgentMessage, call: &Call) -> Value {
    json!({"type": "function_call", "call_id": to.call_id(said, call), "name": call.replayable_name(), "arguments": call.replayable_arguments()})
}

fn own_items(to: &Recipient, said: &AgentMessage, items: &[Value], out: &mut JsonList) {
    let mut calls = said.calls.iter();
    for item in items {
        match item["type"].as_str() {
            Some("function_call") => {
                let Some(mut call) = calls.next().map(|call| function_call(to, said, call)) else {
                    continue;
                };
                if item["id"].is_string() {
                    call["id"] = item["id"].clone();
                }
                out.push(&call);
            }
            Some("image_generation_call") => {
                out.push(&request::fields(
                    ["type", "id", "status", "result"].map(|field| (field, item[field].clone())),
                ));
            }
            _ => out.push(item),
        }
    }
}

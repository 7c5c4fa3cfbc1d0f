//! Requests of any wire in one form, and the rules that providers hold them to.

use std::collections::HashSet;

use axum::http::{HeaderMap, Uri};
use serde_json::{Value, json};

use super::Wire;

#[derive(Clone, Debug)]
pub struct Request {
    pub wire: Wire,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    User(String),
    Assistant(String),
    Call {
        id: String,
        name: String,
        args: String,
    },
    Result {
        id: String,
        text: String,
    },
}

pub fn each(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string, or the text of a list of parts.
fn words(value: &Value) -> String {
    value.as_str().map_or_else(
        || {
            each(value)
                .iter()
                .filter_map(|part| part["text"].as_str())
                .collect()
        },
        String::from,
    )
}

fn spoken(role: &Value, text: String) -> Option<Item> {
    match role.as_str()? {
        "user" => Some(Item::User(text)),
        "assistant" if !text.is_empty() => Some(Item::Assistant(text)),
        _ => None,
    }
}

fn require(holds: bool, complaint: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint.into()) }
}

impl Request {
    pub fn new(uri: Uri, headers: HeaderMap, body: &[u8]) -> Self {
        let wire = match uri.path().rsplit('/').next() {
            Some("responses") => Wire::Responses,
            Some("messages") => Wire::Anthropic,
            _ => Wire::Chat,
        };
        Self {
            wire,
            uri,
            headers,
            body: serde_json::from_slice(body).unwrap_or_default(),
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn history(&self) -> &[Value] {
        each(
            &self.body[if self.wire == Wire::Responses {
                "input"
            } else {
                "messages"
            }],
        )
    }

    pub fn instructions(&self) -> String {
        match self.wire {
            Wire::Responses => words(&self.body["instructions"]),
            Wire::Anthropic => words(&self.body["system"]),
            Wire::Chat => self
                .history()
                .iter()
                .filter(|it| it["role"] == "system")
                .map(|it| words(&it["content"]))
                .collect(),
        }
    }

    /// Each function tool, as `{name, description, parameters}`.
    pub fn tools(&self) -> Vec<Value> {
        let tools = each(&self.body["tools"]).iter().map(|tool| match self.wire {
            Wire::Responses => tool.clone(),
            Wire::Chat => tool["function"].clone(),
            Wire::Anthropic => {
                json!({"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]})
            }
        });
        tools
            .filter(|tool| tool["parameters"].is_object())
            .collect()
    }

    pub fn tool_names(&self) -> Vec<String> {
        self.tools()
            .iter()
            .map(|tool| words(&tool["name"]))
            .collect()
    }

    pub fn items(&self) -> Vec<Item> {
        let call = |id: &Value, name: &Value, args: String| Item::Call {
            id: words(id),
            name: words(name),
            args,
        };
        let result = |id: &Value, text: &Value| Item::Result {
            id: words(id),
            text: words(text),
        };
        let mut items = Vec::new();
        for it in self.history() {
            match (self.wire, it["type"].as_str()) {
                (Wire::Responses, Some("function_call")) => {
                    items.push(call(&it["call_id"], &it["name"], words(&it["arguments"])))
                }
                (Wire::Responses, Some("function_call_output")) => {
                    items.push(result(&it["call_id"], &it["output"]))
                }
                (Wire::Chat, _) if it["role"] == "tool" => {
                    items.push(result(&it["tool_call_id"], &it["content"]))
                }
                (Wire::Anthropic, _) if it["content"].is_array() => {
                    items.extend(each(&it["content"]).iter().filter_map(|block| {
                        match block["type"].as_str()? {
                            "tool_use" => Some(call(
                                &block["id"],
                                &block["name"],
                                block["input"].to_string(),
                            )),
                            "tool_result" => Some(result(&block["tool_use_id"], &block["content"])),
                            "text" => spoken(&it["role"], words(&block["text"])),
                            _ => None,
                        }
                    }));
                }
                _ => {
                    items.extend(spoken(&it["role"], words(&it["content"])));
                    let calls = each(&it["tool_calls"]).iter();
                    items.extend(calls.map(|it| {
                        call(
                            &it["id"],
                            &it["function"]["name"],
                            words(&it["function"]["arguments"]),
                        )
                    }));
                }
            }
        }
        items
    }

    pub fn results(&self) -> Vec<String> {
        self.items()
            .into_iter()
            .filter_map(|item| {
                if let Item::Result { text, .. } = item {
                    Some(text)
                } else {
                    None
                }
            })
            .collect()
    }

    pub fn user_messages(&self) -> Vec<String> {
        self.items()
            .into_iter()
            .filter_map(|item| {
                if let Item::User(text) = item {
                    Some(text)
                } else {
                    None
                }
            })
            .collect()
    }

    /// How many results have come since the user last spoke.
    pub fn results_this_turn(&self) -> usize {
        let since_user = self
            .items()
            .into_iter()
            .rev()
            .take_while(|item| !matches!(item, Item::User(_)));
        since_user
            .filter(|item| matches!(item, Item::Result { .. }))
            .count()
    }

    pub fn check(&self) -> Result<(), String> {
        let is_legal = |name: &str, most| {
            (1..=most).contains(&name.len())
                && name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        let (mut ids, mut open, mut answering) = (HashSet::new(), HashSet::new(), false);
        for item in self.items() {
            match item {
                Item::Call { id, name, args } => {
                    require(!answering || open.is_empty(), "a call has no result")?;
                    require(
                        is_legal(&id, 40) && ids.insert(id.clone()),
                        "a call id is illegal or repeated",
                    )?;
                    require(is_legal(&name, 64), "a call's name is illegal")?;
                    require(
                        serde_json::from_str::<Value>(&args).is_ok_and(|args| args.is_object()),
                        "arguments are not a JSON object",
                    )?;
                    open.insert(id);
                    answering = false;
                }
                Item::Result { id, .. } => {
                    require(open.remove(&id), "a result has no call")?;
                    answering = true;
                }
                Item::User(_) | Item::Assistant(_) => {
                    require(open.is_empty(), "a call has no result")?
                }
            }
        }
        require(open.is_empty(), "the last call has no result")?;
        require(
            self.body["stream"] == true && !self.history().is_empty(),
            "nothing to answer",
        )?;
        let names = self.tool_names();
        require(
            names.iter().all(|name| is_legal(name, 64)),
            "a tool's name is illegal",
        )?;
        require(
            names.iter().collect::<HashSet<_>>().len() == names.len(),
            "two tools share a name",
        )?;
        require(self.body["tools"] != json!([]), "tools is empty")?;
        require(
            !self.body["tools"].is_null() || self.body["tool_choice"].is_null(),
            "tool_choice without tools",
        )?;
        self.tools()
            .iter()
            .filter(|tool| tool["strict"] == true)
            .try_for_each(|tool| check_strict(&tool["parameters"]))?;
        match self.wire {
            Wire::Responses => self.check_responses(),
            Wire::Chat => require(
                self.history()
                    .iter()
                    .all(|it| it["tool_calls"] != json!([])),
                "tool_calls is empty",
            ),
            Wire::Anthropic => self.check_anthropic(),
        }
    }

    fn check_responses(&self) -> Result<(), String> {
        require(
            self.body["store"] == false,
            "the provider would store the conversation",
        )?;
        for (index, item) in self.history().iter().enumerate() {
            if item["type"] == "reasoning" {
                require(
                    item["encrypted_content"] == format!("sealed for {}", self.body["model"]),
                    "invalid_encrypted_content",
                )?;
                let next = self.history().get(index + 1);
                require(
                    next.is_some_and(|next| next["id"].is_string()),
                    "reasoning without its following item",
                )?;
            }
            let has_reasoning = self.history()[..index]
                .iter()
                .rev()
                .take_while(|it| it["id"].is_string())
                .any(|it| it["type"] == "reasoning");
            require(
                item["type"] != "function_call" || item["id"].is_null() || has_reasoning,
                "a call without its reasoning",
            )?;
        }
        Ok(())
    }

    fn check_anthropic(&self) -> Result<(), String> {
        require(
            self.body["max_tokens"].is_u64() && self.header("anthropic-version").is_some(),
            "max_tokens and the version are required",
        )?;
        require(
            self.history()[0]["role"] == "user",
            "the first message must be the user's",
        )?;
        for (index, message) in self.history().iter().enumerate() {
            require(
                message["content"] != json!([]) && message["content"] != "",
                "an empty message",
            )?;
            for block in each(&message["content"]) {
                require(
                    block["type"] != "text" || !words(&block["text"]).trim().is_empty(),
                    "an empty text block",
                )?;
                require(
                    block["type"] != "thinking" || block["signature"] == self.signature(index),
                    "thinking is bound to a different conversation",
                )?;
            }
        }
        let last = self.history().last().unwrap();
        let continues_pause = each(&last["content"])
            .iter()
            .any(|block| block["type"] == "server_tool_use");
        require(
            last["role"] == "user" || continues_pause,
            "this model does not support a prefill",
        )
    }

    /// What Anthropic would sign a thinking block with that follows the first `messages` messages.
    pub fn signature(&self, messages: usize) -> String {
        use std::hash::{Hash, Hasher};
        let mut hash = std::hash::DefaultHasher::new();
        let prefix = json!([
            self.body["model"],
            self.instructions(),
            self.tools(),
            &self.history()[..messages]
        ]);
        prefix.to_string().hash(&mut hash);
        format!("signed-{:x}", hash.finish())
    }
}

pub fn check_strict(schema: &Value) -> Result<(), String> {
    if let Some(properties) = schema["properties"].as_object() {
        require(
            schema["additionalProperties"] == false,
            "a strict object must be closed",
        )?;
        require(
            properties
                .keys()
                .all(|name| each(&schema["required"]).contains(&json!(name))),
            "a strict object must require all",
        )?;
        properties.values().try_for_each(check_strict)?;
    }
    each(&schema["anyOf"])
        .iter()
        .chain(schema.get("items"))
        .try_for_each(check_strict)
}

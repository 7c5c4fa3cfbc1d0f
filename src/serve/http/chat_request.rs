//! The parts of a Chat Completions request that the service reads.

use serde::Deserialize;
use serde_json::Value;

use super::error::ApiError;
use crate::team::names;

/// The body of `POST /v1/chat/completions`. Its model, tools and settings are ignored.
#[derive(Deserialize)]
pub(super) struct ChatRequest {
    #[serde(default)]
    pub messages: Vec<ChatMessage>,
    /// The session and the vars, among whatever else the client puts here.
    #[serde(default)]
    pub metadata: Value,
    /// The client's id for the person who writes.
    #[serde(default)]
    user: Value,
    /// The newer name of the same.
    #[serde(default)]
    safety_identifier: Value,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize)]
pub(super) struct ChatMessage {
    #[serde(default)]
    pub role: ChatRole,
    /// A text, or a list of parts.
    #[serde(default)]
    content: Value,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum ChatRole {
    User,
    Assistant,
    /// A system message or a tool's result. The team has its own, so these are ignored.
    #[default]
    #[serde(other)]
    Other,
}

impl ChatRequest {
    /// Returns the client's own ids for the conversation and then for its user.
    pub fn client_ids(&self) -> Vec<String> {
        const FIELDS: [&str; 5] = ["conversationid", "threadid", "thread", "chatid", "userid"];

        let in_metadata = FIELDS.iter().filter_map(|field| {
            let mut fields = self.metadata.as_object()?.iter();
            Some(fields.find(|(name, _)| names::key(name) == *field)?.1)
        });
        in_metadata
            .chain([&self.user, &self.safety_identifier])
            .filter(|id| !id.is_null() && *id != "")
            .map(Value::to_string)
            .collect()
    }

    pub fn wants_stream(&self) -> bool {
        self.stream == Some(true)
    }

    /// Returns whether a stream is to end in a chunk with the token counts.
    pub fn wants_usage(&self) -> bool {
        self.stream_options
            .as_ref()
            .is_some_and(|options| options.include_usage == Some(true))
    }
}

impl ChatMessage {
    /// Returns the message's text. Fails if it holds anything else.
    pub fn text(&self) -> Result<String, ApiError> {
        let Some(parts) = self.content.as_array() else {
            return Ok(self.content.as_str().unwrap_or("").into());
        };

        let texts: Option<Vec<_>> = parts.iter().map(|part| part["text"].as_str()).collect();
        match texts {
            Some(texts) => Ok(texts.join("\n")),
            None => Err(ApiError::invalid(
                "this endpoint takes text only; leave out images, audio and files",
            )),
        }
    }
}

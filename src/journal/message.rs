//! The conversation, in a form that belongs to no vendor.
//!
//! A call holds its own result, so no filter, crash or handoff can separate the two.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::is_default;
use crate::team::{check_exact, names};

pub const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    User(Arc<UserMessage>),
    Agent(Arc<AgentMessage>),
}

impl Message {
    pub fn user(text: impl Into<String>) -> Self {
        Self::User(UserMessage::from(text.into()).into())
    }

    /// The bytes of its text, calls and results.
    pub fn size(&self) -> usize {
        match self {
            Self::User(user) => user.text.len(),
            Self::Agent(said) => {
                said.text.len()
                    + said
                        .results()
                        .map(|(call, output)| call.arguments.len() + output.text.len())
                        .sum::<usize>()
            }
        }
    }

    /// A message from the user, and not a correction that the runner sent in that role.
    pub fn as_user(&self) -> Option<&UserMessage> {
        match self {
            Self::User(message) if !message.from_runner => Some(message),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UserMessage {
    pub text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    #[serde(skip_serializing_if = "is_default")]
    pub from_runner: bool,
}

impl From<String> for UserMessage {
    fn from(text: String) -> Self {
        Self {
            text,
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub name: String,
    pub media_type: String,
    pub base64: Arc<str>,
}

impl Attachment {
    /// Nothing, unless the bytes are an image or a PDF that models take.
    pub fn of(name: &str, bytes: &[u8]) -> Option<Self> {
        let media_type = infer::get(bytes)?.mime_type();
        let is_taken = media_type == "application/pdf" || IMAGE_TYPES.contains(&media_type);
        is_taken.then(|| Self {
            name: name.into(),
            media_type: media_type.into(),
            base64: BASE64_STANDARD.encode(bytes).into(),
        })
    }

    pub fn is_image(&self) -> bool {
        self.media_type.starts_with("image/")
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentMessage {
    /// `provider/name` of the model that wrote it.
    pub model: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw: Option<Raw>,
    /// The provider paused in the middle of this message, and goes on when it is sent back.
    #[serde(skip_serializing_if = "is_default")]
    pub unfinished: bool,
}

impl AgentMessage {
    /// The images among its calls' results.
    pub fn images(&self) -> impl Iterator<Item = &Attachment> {
        self.results().flat_map(|(_, output)| &output.images)
    }

    /// The calls in the order of their results: tools as asked, then ignored handoffs, then the handoff.
    pub fn results(&self) -> impl Iterator<Item = (&Call, &Output)> {
        let ranked = |rank| {
            self.calls.iter().filter_map(move |call| {
                let output = call.result.as_ref()?;
                let its_rank = match output.status {
                    ToolStatus::Ignored => 1,
                    ToolStatus::Transferred => 2,
                    _ => 0,
                };
                (its_rank == rank).then_some((call, output))
            })
        };
        (0..3).flat_map(ranked)
    }
}

/// A reply as its provider sent it, for parts such as reasoning that only their origin accepts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Raw {
    pub origin: String,
    pub items: Vec<Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which may not be JSON.
    pub arguments: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Output>,
}

impl Call {
    pub fn args(&self) -> Result<Value, String> {
        if self.arguments.trim().is_empty() {
            return Ok(Map::new().into());
        }

        let parsed: Map<_, _> = serde_json::from_str(&self.arguments)
            .map_err(|error| format!("the arguments are not a valid JSON object ({error})"))?;
        let args = parsed.into();
        check_exact(&self.arguments, &args)?;
        Ok(args)
    }

    /// A name that the model invented may be one that no API takes back.
    pub fn replayable_name(&self) -> String {
        if names::is_legal(&self.name) {
            self.name.clone()
        } else {
            names::legal(&self.name)
        }
    }

    /// The arguments as history may repeat them: some servers refuse a request that holds invalid JSON.
    pub fn replayable_arguments(&self) -> &str {
        let is_object = self.arguments.trim_start().starts_with('{');
        if is_object && serde_json::from_str::<serde::de::IgnoredAny>(&self.arguments).is_ok() {
            &self.arguments
        } else {
            "{}"
        }
    }
}

/// What the model is told about a call.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Output {
    pub text: Arc<str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Attachment>,
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "fate")]
    pub status: ToolStatus,
    /// The call was not run, because the model kept repeating it.
    #[serde(skip_serializing_if = "is_default")]
    pub stopped_loop: bool,
}

impl Output {
    pub fn image(image: Attachment) -> Self {
        Self {
            images: vec![image],
            ..Self::new(ToolStatus::Succeeded, "[1 image]")
        }
    }

    pub fn new(status: ToolStatus, text: impl Into<Arc<str>>) -> Self {
        Self {
            text: text.into(),
            status,
            ..Self::default()
        }
    }

    pub fn shortened(mut self, max_output: usize) -> Self {
        if let Some(shorter) = crate::text::shorten(&self.text, max_output) {
            self.text = shorter.into();
        }
        self
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolStatus {
    #[default]
    Succeeded,
    Failed,
    /// It began, and nobody knows whether it took effect.
    Unknown,
    /// It never began: its arguments were bad, or a hook or a person said no.
    Refused,
    /// It ran, and a hook or a guardrail kept its result back.
    Withheld,
    Transferred,
    /// A handoff that lost to another in the same reply.
    Ignored,
}

impl ToolStatus {
    pub fn is_error(self) -> bool {
        !matches!(self, Self::Succeeded | Self::Transferred | Self::Ignored)
    }
}

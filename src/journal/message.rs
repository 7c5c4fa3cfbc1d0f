//! The conversation, in a form that belongs to no vendor.
//!
//! A call holds its own result, so no filter, crash or handoff can separate the two.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::is_default;
use crate::team::{check_exact, names};

/// The media types of the images that models accept.
pub const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// What marks a result as an error for a model, as not every API has a flag for that.
const ERROR_LABEL: &str = "Error: ";

/// One message of a conversation.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// A message in the user's role.
    User(Arc<UserMessage>),
    /// A model's reply, with the results of its calls.
    Agent(Arc<AgentMessage>),
}

impl Message {
    /// Creates a text message from the user.
    pub fn user(text: impl Into<String>) -> Self {
        Self::User(UserMessage::from(text.into()).into())
    }

    /// Creates a message that the engine sends in the user's role, such as a correction.
    pub(crate) fn from_engine(text: String) -> Self {
        let message = UserMessage {
            text,
            from_engine: true,
            ..UserMessage::default()
        };
        Self::User(message.into())
    }

    /// Returns the size in bytes of its text, calls and results.
    pub fn size(&self) -> usize {
        match self {
            Self::User(message) => message.text.len(),
            Self::Agent(reply) => {
                let calls_size: usize = reply
                    .results()
                    .map(|(call, output)| call.arguments.len() + output.text.len())
                    .sum();
                reply.text.len() + calls_size
            }
        }
    }

    /// Returns whether the user wrote this message, and not a model or the engine.
    pub(super) fn is_from_user(&self) -> bool {
        self.as_user().is_some()
    }

    /// Returns the message if the user wrote it, and None if a model or the engine did.
    pub fn as_user(&self) -> Option<&UserMessage> {
        match self {
            Self::User(message) if !message.from_engine => Some(message),
            _ => None,
        }
    }
}

/// A message in the user's role.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UserMessage {
    /// The text, including that of any attached text files.
    pub text: String,
    /// The attached images and PDFs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// Whether the engine wrote it, as it does a correction or a summary.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "from_runner")]
    pub from_engine: bool,
}

impl From<String> for UserMessage {
    fn from(text: String) -> Self {
        Self {
            text,
            ..Self::default()
        }
    }
}

/// An image or a PDF in a message or in a tool's result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    /// The file's name.
    pub name: String,
    /// Its media type, such as `image/png`.
    pub media_type: String,
    /// Its content, in Base64.
    pub base64: Arc<str>,
}

impl Attachment {
    /// Creates an attachment. Returns None unless the bytes are a PDF, or an image that models
    /// accept.
    pub fn of(name: &str, bytes: &[u8]) -> Option<Self> {
        let media_type = infer::get(bytes)?.mime_type();
        let is_supported = media_type == "application/pdf" || IMAGE_TYPES.contains(&media_type);
        is_supported.then(|| Self {
            name: name.into(),
            media_type: media_type.into(),
            base64: BASE64_STANDARD.encode(bytes).into(),
        })
    }

    /// Returns whether it is an image, and not a PDF.
    pub fn is_image(&self) -> bool {
        self.media_type.starts_with("image/")
    }
}

/// A message that a model wrote.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentMessage {
    /// The model that wrote it, as `provider/name`.
    pub model: String,
    /// Its text, which may be empty.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// Its tool calls, each with its result once that is known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    /// The same message in its provider's own format.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw: Option<Raw>,
    /// Whether the provider paused in the middle of this message, and continues when it is sent
    /// back.
    #[serde(skip_serializing_if = "is_default")]
    pub unfinished: bool,
}

impl AgentMessage {
    /// Creates a message that has only text.
    pub(super) fn from_text(text: String) -> Self {
        Self {
            text,
            ..Self::default()
        }
    }

    /// Returns the message as its model sees it, with each result's note at the end of its text.
    pub(super) fn with_notes_in_results(mut self: Arc<Self>) -> Arc<Self> {
        if self.results().all(|(_, output)| output.note.is_none()) {
            return self;
        }

        let calls = Arc::make_mut(&mut self).calls.iter_mut();
        for output in calls.filter_map(|call| call.result.as_mut()) {
            if let Some(note) = output.note.take() {
                output.text = format!("{}\n[{note}]", output.text).into();
            }
        }
        self
    }

    /// Iterates over the images in its calls' results.
    pub fn images(&self) -> impl Iterator<Item = &Attachment> {
        self.results().flat_map(|(_, output)| &output.images)
    }

    /// Iterates over the calls that have results, in the order that the model sees them: tools in
    /// the order of their calls, then ignored handoffs, then the handoff that was taken.
    pub fn results(&self) -> impl Iterator<Item = (&Call, &Output)> {
        let rank_of = |output: &Output| match output.status {
            ToolStatus::Ignored => 1,
            ToolStatus::Transferred => 2,
            _ => 0,
        };

        // One pass for each rank sorts them without allocating.
        (0..3).flat_map(move |rank| {
            self.calls
                .iter()
                .filter_map(|call| Some((call, call.result.as_ref()?)))
                .filter(move |(_, output)| rank_of(output) == rank)
        })
    }
}

/// A reply as its provider sent it, for parts such as reasoning that only their origin accepts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Raw {
    /// Identifies where the items came from, and so where they may be sent back.
    pub origin: String,
    /// The reply's parts, in the provider's wire format.
    pub items: Vec<Value>,
}

/// A tool call that a model made.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Call {
    /// The id that pairs the call with its result on the wire.
    pub id: String,
    /// The tool's name, as the model wrote it.
    pub name: String,
    /// The arguments as the model wrote them, which may not be JSON.
    pub arguments: String,
    /// The result, once the call has returned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Output>,
}

impl Call {
    /// Parses the arguments as a JSON object. Blank arguments count as an empty one.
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

    /// Returns the name in a form that history may repeat. The model may have invented one that no
    /// API accepts back.
    pub fn replayable_name(&self) -> String {
        if names::is_legal(&self.name) {
            self.name.clone()
        } else {
            names::legal(&self.name)
        }
    }

    /// Returns the arguments in a form that history may repeat. Some servers refuse a request that
    /// holds invalid JSON.
    pub fn replayable_arguments(&self) -> &str {
        let is_object = self.arguments.trim_start().starts_with('{');
        if is_object && serde_json::from_str::<serde::de::IgnoredAny>(&self.arguments).is_ok() {
            &self.arguments
        } else {
            "{}"
        }
    }
}

/// The result of a call, as the model is told it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Output {
    /// The tool's output, or the error message.
    pub text: Arc<str>,
    /// Whether `text` is JSON, if its source knows. Only a Rust function does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_json: Option<bool>,
    /// The images that the tool returned.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Attachment>,
    /// How the call ended.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "fate")]
    pub status: ToolStatus,
    /// Whether the call was not run because the model kept repeating it.
    #[serde(skip_serializing_if = "is_default")]
    pub stopped_loop: bool,
    /// The fields of the state that a Python function wrote through its context.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Arc<Map<String, Value>>>,
    /// The passages that a search found, which join the run's citations.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub citations: Vec<super::Citation>,
    /// The files that `text` was read from, by their paths from the team file. A recording is stale
    /// once one of them changes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files_read: Vec<String>,
    /// What the model is told after `text` about the call's approval. It is no part of the result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<Arc<str>>,
    /// Whether `text` is instructions, which stay in the conversation when that is summarised.
    #[serde(skip_serializing_if = "is_default")]
    pub is_pinned: bool,
}

impl Output {
    /// Creates a successful result that is one image.
    pub fn image(image: Attachment) -> Self {
        Self {
            images: vec![image],
            ..Self::new(ToolStatus::Succeeded, "[1 image]")
        }
    }

    /// Creates a result that has only text.
    pub fn new(status: ToolStatus, text: impl Into<Arc<str>>) -> Self {
        Self {
            text: text.into(),
            status,
            ..Self::default()
        }
    }

    /// Creates a result that tells the model of an error.
    pub fn error(status: ToolStatus, reason: &str) -> Self {
        Self::new(status, format!("{ERROR_LABEL}{reason}"))
    }

    /// Returns the text of an [`Output::error`] without its label, for use in another message.
    pub fn reason_in(text: &str) -> &str {
        text.strip_prefix(ERROR_LABEL).unwrap_or(text)
    }

    /// Returns the text as JSON if it is that, and otherwise as a string. So that no digit is lost,
    /// text such as `1.50` stays a string.
    pub fn parsed(&self) -> Value {
        let text = &*self.text;
        let is_exact = |json: &Value| match json {
            Value::Number(number) => number.to_string() == text.trim(),
            _ => true,
        };

        match serde_json::from_str(text) {
            Ok(json) if self.is_json != Some(false) && is_exact(&json) => json,
            _ => text.into(),
        }
    }

    /// Cuts the middle out of a text that is longer than `max_output` bytes.
    pub fn shortened(mut self, max_output: usize) -> Self {
        if let Some(shorter) = crate::text::shorten(&self.text, max_output) {
            self.text = shorter.into();
        }
        self
    }
}

/// How a call ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolStatus {
    /// It ran and succeeded.
    #[default]
    Succeeded,
    /// It ran and failed.
    Failed,
    /// It began, and nobody knows whether it took effect.
    Unknown,
    /// It never began: its arguments were bad, or a hook or a person rejected it.
    Refused,
    /// It ran, and a hook or a guardrail withheld its result.
    Withheld,
    /// It is a handoff that was taken.
    Transferred,
    /// It is a handoff that lost to another in the same reply.
    Ignored,
}

impl ToolStatus {
    /// Returns whether the result is reported as an error.
    pub fn is_error(self) -> bool {
        !matches!(self, Self::Succeeded | Self::Transferred | Self::Ignored)
    }
}

//! Models, their settings, and the providers that serve them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

use super::{Environment, Pricing};
use crate::yaml::Span;

pub struct Model {
    pub provider: Arc<Provider>,
    /// The name that the provider knows.
    pub name: String,
    pub pricing: Pricing,
    pub span: Span,
    /// The provider whose models have such names, if the team file names no provider and that is not the default one.
    pub(super) likely_provider: Option<&'static str>,
}

impl Model {
    /// What is wrong and what to write, if the name is another provider's.
    pub fn missing_provider(&self) -> Option<(String, String)> {
        let (name, provider) = (&self.name, self.likely_provider?);
        let message = format!("`{name}` names no provider, so it would be asked of `openai`");
        Some((
            message,
            format!(
                "write `{provider}/{name}`, or `openai/{name}` for a gateway at OPENAI_BASE_URL"
            ),
        ))
    }

    pub fn label(&self) -> String {
        format!("{}/{}", self.provider.name, self.name)
    }
}

pub struct Provider {
    pub name: String,
    pub api: Api,
    pub base_url: String,
    pub api_key: Option<ApiKey>,
    /// The variable to set, if this provider cannot work without a key and has none.
    pub missing_key: Option<&'static str>,
    pub headers: Vec<(String, String)>,
    pub retries: usize,
    /// How long the server may send nothing but keep-alives.
    pub idle_timeout: Duration,
    pub quirks: Quirks,
}

impl Provider {
    pub fn takes_pdf(&self) -> bool {
        self.api != Api::Chat || self.quirks.pdf_part.is_some()
    }
}

pub enum ApiKey {
    Fixed { value: String, header: KeyHeader },
    Command(KeyCommand),
}

impl ApiKey {
    /// None if the value is blank.
    pub(super) fn fixed(value: &str, header: KeyHeader) -> Option<Self> {
        match value.trim() {
            "" => None,
            value => Some(Self::Fixed {
                value: value.into(),
                header,
            }),
        }
    }
}

/// The header that carries a key.
#[derive(Clone, Copy)]
pub enum KeyHeader {
    /// The one that the provider's API defines.
    Usual,
    /// `Authorization: Bearer`, whatever the API.
    Bearer,
    Named(&'static str),
}

/// A program that prints a key, for keys that expire.
pub struct KeyCommand {
    pub words: Vec<String>,
    /// The folder of the file that names it.
    pub folder: PathBuf,
    /// It gets every variable, because cloud tools find their account there and no model gives it input.
    pub environment: Environment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Responses,
    Chat,
    Anthropic,
}

impl Api {
    /// As `providers` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Responses => "responses",
            Self::Chat => "chat",
            Self::Anthropic => "anthropic",
        }
    }
}

/// Where a service departs from the API that it imitates.
#[derive(Clone, Copy)]
pub struct Quirks {
    /// Chat Completions: the name of the limit on output tokens.
    pub max_tokens: &'static str,
    /// Chat Completions: whether `strict` and `stream_options` are known fields.
    pub strict_tools: bool,
    pub stream_options: bool,
    pub formats: Formats,
    /// Chat Completions: how a message holds a PDF, if it can.
    pub pdf_part: Option<PdfPart>,
    /// Chat Completions: the field in which its own reasoning goes back to it, if it may.
    pub reasoning_field: Option<&'static str>,
    /// Chat Completions: whether every assistant message must have that field.
    pub needs_reasoning: bool,
    /// Chat Completions: whether each reply's first call must carry a thought signature.
    pub needs_signature: bool,
    /// Whether its models usually accept `tool_choice: required`.
    pub takes_forced_calls: bool,
    /// Chat Completions: models whose name begins so cache a prompt only up to a `cache_control` mark.
    pub cache_marks_for: Option<&'static str>,
    /// Whether it is known to drop the start of a prompt that is too long, with no error.
    pub truncates_prompts: bool,
}

/// The type of a content part that holds a PDF.
#[derive(Clone, Copy)]
pub enum PdfPart {
    File,
    DocumentUrl,
}

/// How a service takes an output schema. Only a native format stands in for telling the model the schema.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Formats {
    /// The service shows the schema to the model, and holds it to that.
    Native,
    /// A response format suppresses tool calls, so it goes only in a request without tools.
    WithoutTools,
    /// It promises JSON but takes no schema, so the model is told the schema.
    JsonMode,
    /// It takes no format while it streams, so the model is only told.
    InWords,
}

#[derive(Clone, Default)]
pub struct ModelSettings {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub max_tokens: Option<u64>,
    pub tool_choice: Option<ToolChoice>,
    pub parallel_tool_calls: Option<bool>,
    pub reasoning_effort: Option<String>,
    /// The tokens that the model can hold. Near it, older turns are summarised.
    pub context_window: Option<u64>,
    pub extra_body: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ToolChoice {
    Auto,
    Required,
    None,
    Tool(String),
}

impl ToolChoice {
    /// As a team file and OpenAI's APIs spell it.
    pub fn word(&self) -> &str {
        match self {
            Self::Auto => "auto",
            Self::Required => "required",
            Self::None => "none",
            Self::Tool(name) => name,
        }
    }
}

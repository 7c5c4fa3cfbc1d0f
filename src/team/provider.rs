//! Models, their settings, and the providers that serve them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

use super::{Environment, Pricing};
use crate::yaml::Span;

/// A model at a particular provider.
pub struct Model {
    /// The provider that serves the model.
    pub provider: Arc<Provider>,
    /// The name that the provider knows.
    pub name: String,
    /// The model's prices and context window.
    pub pricing: Pricing,
    /// Where the model is named.
    pub span: Span,
    /// The provider that the name seems to belong to. It is set only if the team file names no
    /// provider, and the likely one is not the default.
    pub(super) likely_provider: Option<&'static str>,
}

impl Model {
    /// Returns an error message and its help text if the model is written without a provider and
    /// seems not to be the default provider's.
    pub fn missing_provider(&self) -> Option<(String, String)> {
        let provider = self.likely_provider?;
        let name = &self.name;

        let message = format!("`{name}` names no provider, so it would be asked of `openai`");
        let help = format!(
            "write `{provider}/{name}`, or `openai/{name}` for a gateway at OPENAI_BASE_URL"
        );
        Some((message, help))
    }

    /// Returns the model's full name, as `provider/name`.
    pub fn label(&self) -> String {
        format!("{}/{}", self.provider.name, self.name)
    }
}

/// A service that serves models, and how to connect to it.
pub struct Provider {
    /// The prefix in a model's `provider/name`.
    pub name: String,
    /// The API that the provider speaks.
    pub api: Api,
    /// The URL before the API's own path, such as `/responses`.
    pub base_url: String,
    /// The source of the key, or None if there is no key.
    pub api_key: Option<ApiKey>,
    /// The variable to set, if this provider cannot work without a key and has none.
    pub missing_key: Option<&'static str>,
    /// Extra headers for each request, as (name, value).
    pub headers: Vec<(String, String)>,
    /// How often a transient error is retried.
    pub retries: usize,
    /// How long the server may send nothing but keep-alives.
    pub idle_timeout: Duration,
    /// How the provider departs from its API.
    pub quirks: Quirks,
}

impl Provider {
    /// Returns whether a message to this provider can hold a PDF.
    pub fn takes_pdf(&self) -> bool {
        self.api != Api::Chat || self.quirks.pdf_part.is_some()
    }
}

/// The source of a provider's API key.
pub enum ApiKey {
    /// A key that is known when the team loads.
    Fixed {
        /// The key itself.
        value: String,
        /// The header that carries it.
        header: KeyHeader,
    },
    /// A key that a program prints.
    Command(KeyCommand),
}

impl ApiKey {
    /// Creates a fixed key from the trimmed `value`. Returns None if it is blank.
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
    /// A header of this name.
    Named(&'static str),
}

/// A program that prints a key, for keys that expire.
pub struct KeyCommand {
    /// The program and its arguments.
    pub words: Vec<String>,
    /// The folder of the file that names the program.
    pub folder: PathBuf,
    /// The program's environment. It gets every variable, because cloud tools find their account
    /// there and no model gives it input.
    pub environment: Environment,
}

/// The wire protocol that a provider speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// OpenAI's Responses API.
    Responses,
    /// OpenAI's Chat Completions API.
    Chat,
    /// Anthropic's Messages API.
    Anthropic,
}

impl Api {
    /// Every API.
    const ALL: [Self; 3] = [Self::Responses, Self::Chat, Self::Anthropic];

    /// Returns the API that a team file calls `name`, if there is one.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|api| api.name() == name)
    }

    /// Returns the API's name as a team file spells it under `providers`.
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
    /// Chat Completions: whether it knows a tool's `strict` field.
    pub strict_tools: bool,
    /// Chat Completions: whether it knows the `stream_options` field.
    pub stream_options: bool,
    /// How it takes an output schema.
    pub formats: Formats,
    /// Chat Completions: how a message holds a PDF, if it can.
    pub pdf_part: Option<PdfPart>,
    /// Chat Completions: the field in which a model's reasoning is sent back, or None if it may not
    /// be sent back.
    pub reasoning_field: Option<&'static str>,
    /// Chat Completions: whether every assistant message must have `reasoning_field`.
    pub needs_reasoning: bool,
    /// Chat Completions: whether each reply's first call must carry a thought signature.
    pub needs_signature: bool,
    /// Whether its models usually accept `tool_choice: required`.
    pub takes_forced_calls: bool,
    /// Chat Completions: the name prefix of models that cache a prompt only up to a `cache_control`
    /// mark.
    pub cache_marks_for: Option<&'static str>,
    /// Whether it is known to drop the start of a prompt that is too long, with no error.
    pub truncates_prompts: bool,
}

/// The type of a content part that holds a PDF.
#[derive(Clone, Copy)]
pub enum PdfPart {
    /// A `file` part, as OpenAI defines it.
    File,
    /// A `document_url` part, as Mistral defines it.
    DocumentUrl,
}

/// How a service takes an output schema. With all but `Native`, the prompt must state the schema.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Formats {
    /// The service shows the schema to the model, and enforces it.
    Native,
    /// A response format suppresses tool calls, so it goes only in a request without tools.
    WithoutTools,
    /// The service guarantees JSON but takes no schema.
    JsonMode,
    /// The service takes no response format while it streams, so only the prompt has the schema.
    InWords,
}

/// An agent's `model_settings`. A setting that is None keeps its default.
#[derive(Clone, Default)]
pub struct ModelSettings {
    /// The sampling temperature.
    pub temperature: Option<f64>,
    /// The probability mass for nucleus sampling.
    pub top_p: Option<f64>,
    /// The longest reply, in tokens.
    pub max_tokens: Option<u64>,
    /// Whether the model must call a tool. It is reset once the agent has made a call.
    pub tool_choice: Option<ToolChoice>,
    /// Whether one reply may hold several calls.
    pub parallel_tool_calls: Option<bool>,
    /// How hard a reasoning model thinks, such as `low` or `high`.
    pub reasoning_effort: Option<String>,
    /// The tokens that the model can hold. Near it, older turns are summarised.
    pub context_window: Option<u64>,
    /// Fields that are merged into each request's body.
    pub extra_body: Map<String, Value>,
}

/// Whether a model may or must call a tool.
#[derive(Clone, Debug, PartialEq)]
pub enum ToolChoice {
    /// The model decides.
    Auto,
    /// The model must call some tool.
    Required,
    /// The model may call no tool.
    None,
    /// The model must call the tool of this name.
    Tool(String),
}

impl ToolChoice {
    /// Returns the choice as a team file and OpenAI's APIs spell it.
    pub fn word(&self) -> &str {
        match self {
            Self::Auto => "auto",
            Self::Required => "required",
            Self::None => "none",
            Self::Tool(name) => name,
        }
    }
}

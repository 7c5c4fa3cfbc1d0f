//! Models, their settings, and the providers that serve them.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

use crate::yaml::Span;

pub struct Model {
    pub provider: Arc<Provider>,
    /// The name that the provider knows.
    pub name: String,
    pub price: Option<Price>,
    pub span: Span,
}

impl Model {
    pub fn label(&self) -> String {
        format!("{}/{}", self.provider.name, self.name)
    }
}

/// US dollars a million tokens.
#[derive(Clone, Copy)]
pub struct Price {
    pub input: f64,
    pub cached: f64,
    pub output: f64,
}

pub struct Provider {
    pub name: String,
    pub api: Api,
    pub base_url: String,
    pub api_key: Option<String>,
    /// The variable to set, if this provider cannot work without a key and has none.
    pub missing_key: Option<&'static str>,
    pub headers: Vec<(String, String)>,
    pub retries: usize,
    /// How long the server may stay silent.
    pub idle_timeout: Duration,
    pub quirks: Quirks,
}

impl Provider {
    pub fn takes_pdf(&self) -> bool {
        self.api != Api::Chat || self.quirks.files
    }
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
    /// The header that carries the key, if not `Authorization: Bearer`.
    pub key_header: Option<&'static str>,
    /// Chat Completions: the name of the limit on output tokens.
    pub max_tokens: &'static str,
    /// Chat Completions: whether `strict` and `stream_options` are known fields.
    pub strict_tools: bool,
    pub stream_options: bool,
    pub formats: Formats,
    /// Chat Completions: whether a message may hold a PDF.
    pub files: bool,
    /// Chat Completions: whether its own `reasoning_content` may go back to it, and whether it must.
    pub takes_reasoning: bool,
    pub needs_reasoning: bool,
    /// Chat Completions: whether each reply's first call must carry a thought signature.
    pub needs_signature: bool,
}

/// How a Chat Completions service takes an output schema.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Formats {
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

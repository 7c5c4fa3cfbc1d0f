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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Responses,
    Chat,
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
}

impl Quirks {
    /// What is safe to send to a server that nothing is known about.
    pub const COMPATIBLE: Self = Self {
        key_header: None,
        max_tokens: "max_tokens",
        strict_tools: false,
        stream_options: true,
        formats: Formats::WithoutTools,
        files: false,
        takes_reasoning: true,
        needs_reasoning: false,
        needs_signature: false,
    };
    const OPENAI: Self = Self {
        max_tokens: "max_completion_tokens",
        strict_tools: true,
        formats: Formats::Native,
        files: true,
        ..Self::COMPATIBLE
    };
}

pub struct BuiltIn {
    pub name: &'static str,
    pub api: Api,
    pub base_url: &'static str,
    pub key: Option<&'static str>,
    pub quirks: Quirks,
}

pub const BUILT_IN: &[BuiltIn] = &[
    BuiltIn {
        name: "openai",
        api: Api::Responses,
        base_url: "${OPENAI_BASE_URL:-https://api.openai.com/v1}",
        key: Some("OPENAI_API_KEY"),
        quirks: Quirks::OPENAI,
    },
    BuiltIn {
        name: "ollama",
        api: Api::Chat,
        base_url: "${OLLAMA_BASE_URL:-http://127.0.0.1:11434/v1}",
        key: None,
        quirks: Quirks::COMPATIBLE,
    },
    BuiltIn {
        name: "llamacpp",
        api: Api::Chat,
        base_url: "${LLAMACPP_BASE_URL:-http://127.0.0.1:8080/v1}",
        key: None,
        quirks: Quirks::COMPATIBLE,
    },
];

#[derive(Clone, Default)]
pub struct ModelSettings {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub max_tokens: Option<u64>,
    pub tool_choice: Option<ToolChoice>,
    pub parallel_tool_calls: Option<bool>,
    pub reasoning_effort: Option<String>,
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

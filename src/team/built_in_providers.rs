//! The providers that need no definition, and how each departs from the API that it speaks.

use super::{Api, Formats, Quirks};

pub(super) struct BuiltIn {
    pub name: &'static str,
    pub api: Api,
    pub base_url: &'static str,
    /// The variable that holds its key, and no other provider's.
    pub key: Option<&'static str>,
    pub quirks: Quirks,
}

/// What is safe to send to a server that nothing is known about.
pub(super) const COMPATIBLE: Quirks = Quirks {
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

const OPENAI: Quirks = Quirks {
    max_tokens: "max_completion_tokens",
    strict_tools: true,
    formats: Formats::Native,
    files: true,
    ..COMPATIBLE
};

const fn chat(name: &'static str, base_url: &'static str, key: Option<&'static str>, quirks: Quirks) -> BuiltIn {
    BuiltIn { name, api: Api::Chat, base_url, key, quirks }
}

pub(super) const BUILT_IN: &[BuiltIn] = &[
    BuiltIn {
        name: "openai",
        api: Api::Responses,
        base_url: "${OPENAI_BASE_URL:-https://api.openai.com/v1}",
        key: Some("OPENAI_API_KEY"),
        quirks: OPENAI,
    },
    BuiltIn {
        name: "anthropic",
        api: Api::Anthropic,
        base_url: "${ANTHROPIC_BASE_URL:-https://api.anthropic.com}",
        key: Some("ANTHROPIC_API_KEY"),
        quirks: COMPATIBLE,
    },
    BuiltIn {
        name: "azure",
        api: Api::Responses,
        base_url: "${AZURE_OPENAI_ENDPOINT}/openai/v1",
        key: Some("AZURE_OPENAI_API_KEY"),
        quirks: Quirks { key_header: Some("api-key"), ..OPENAI },
    },
    chat(
        "gemini",
        "${GEMINI_BASE_URL:-https://generativelanguage.googleapis.com/v1beta/openai}",
        Some("GEMINI_API_KEY"),
        Quirks { needs_signature: true, ..COMPATIBLE },
    ),
    chat("ollama", "${OLLAMA_BASE_URL:-http://127.0.0.1:11434/v1}", None, COMPATIBLE),
    chat("llamacpp", "${LLAMACPP_BASE_URL:-http://127.0.0.1:8080/v1}", None, COMPATIBLE),
    chat(
        "openrouter",
        "${OPENROUTER_BASE_URL:-https://openrouter.ai/api/v1}",
        Some("OPENROUTER_API_KEY"),
        Quirks { files: true, ..COMPATIBLE },
    ),
    chat(
        "groq",
        "${GROQ_BASE_URL:-https://api.groq.com/openai/v1}",
        Some("GROQ_API_KEY"),
        Quirks { takes_reasoning: false, formats: Formats::InWords, ..COMPATIBLE },
    ),
    chat(
        "deepseek",
        "${DEEPSEEK_BASE_URL:-https://api.deepseek.com/v1}",
        Some("DEEPSEEK_API_KEY"),
        Quirks { needs_reasoning: true, formats: Formats::JsonMode, ..COMPATIBLE },
    ),
    chat(
        "mistral",
        "${MISTRAL_BASE_URL:-https://api.mistral.ai/v1}",
        Some("MISTRAL_API_KEY"),
        Quirks { stream_options: false, takes_reasoning: false, ..COMPATIBLE },
    ),
    chat("xai", "${XAI_BASE_URL:-https://api.x.ai/v1}", Some("XAI_API_KEY"), COMPATIBLE),
];

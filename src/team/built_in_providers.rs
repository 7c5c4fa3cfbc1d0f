//! The providers that need no definition, and how each departs from the API that it speaks.

use super::{Api, Formats, KeyHeader, PdfPart, Quirks};

/// A provider that a team can use without defining it.
pub(super) struct BuiltIn {
    /// The prefix in a model's `provider/name`.
    pub name: &'static str,
    /// The API that the provider speaks.
    pub api: Api,
    /// The provider's own base URL, or None if each customer has their own.
    pub default_url: Option<&'static str>,
    /// The variables that override the base URL. The first one that is set is used.
    pub url_variables: &'static [(&'static str, UrlForm)],
    /// The variables that hold its key, and no other provider's. The first one that is set is used.
    pub key_variables: &'static [(&'static str, KeyHeader)],
    /// Headers that are sent if their variable is set, as (header, variable).
    pub header_variables: &'static [(&'static str, &'static str)],
    /// The provider's id in the table of list prices.
    pub price_list: Option<&'static str>,
    /// The prefixes of its own models' names, for a provider that is often pointed at servers with
    /// other models.
    pub model_prefixes: Option<&'static [&'static str]>,
    /// How the provider departs from its API.
    pub quirks: Quirks,
}

/// The form in which an environment variable gives a provider's address.
#[derive(Clone, Copy)]
pub(super) enum UrlForm {
    /// A complete base URL.
    BaseUrl,
    /// A resource's address, which may or may not end in `/openai/v1`.
    AzureEndpoint,
    /// `host`, `host:port` or a URL, as Ollama's own programs read it.
    OllamaHost,
}

impl UrlForm {
    /// Converts a variable's value in this form to a base URL.
    pub fn base_url(self, value: &str) -> String {
        let value = value.trim();
        let trimmed = value.trim_end_matches('/').trim_end_matches("/v1");

        match self {
            Self::BaseUrl => value.into(),
            Self::AzureEndpoint => format!("{}/openai/v1", trimmed.trim_end_matches("/openai")),
            Self::OllamaHost => format!("{}/v1", ollama_origin(trimmed)),
        }
    }
}

/// Completes an `OLLAMA_HOST` value with the default scheme, host and port.
fn ollama_origin(host: &str) -> String {
    // The server listens on 0.0.0.0 to accept every address. A client finds it on this machine.
    let origin = match host.split_once("://") {
        Some(_) => host.to_owned(),
        None if host.starts_with(':') => format!("http://127.0.0.1{host}"),
        None if host.contains(':') && !host.ends_with(']') => format!("http://{host}"),
        None => format!("http://{host}:11434"),
    };
    origin.replace("//0.0.0.0", "//127.0.0.1")
}

/// The quirks that are safe to assume of an unknown OpenAI-compatible server.
pub(super) const COMPATIBLE: Quirks = Quirks {
    max_tokens: "max_tokens",
    strict_tools: false,
    stream_options: true,
    formats: Formats::WithoutTools,
    pdf_part: None,
    reasoning_field: Some("reasoning_content"),
    needs_reasoning: false,
    needs_signature: false,
    takes_forced_calls: true,
    cache_marks_for: None,
    truncates_prompts: false,
};

/// The quirks of OpenAI's own service, which Azure shares.
const OPENAI_QUIRKS: Quirks = Quirks {
    max_tokens: "max_completion_tokens",
    strict_tools: true,
    formats: Formats::Native,
    pdf_part: Some(PdfPart::File),
    ..COMPATIBLE
};

/// The values for the fields that an entry of [`BUILT_IN`] leaves out.
const CHAT_DEFAULTS: BuiltIn = BuiltIn {
    name: "",
    api: Api::Chat,
    default_url: None,
    url_variables: &[],
    key_variables: &[],
    header_variables: &[],
    price_list: None,
    model_prefixes: None,
    quirks: COMPATIBLE,
};

/// Every built-in provider.
pub(super) const BUILT_IN: &[BuiltIn] = &[
    BuiltIn {
        name: "openai",
        api: Api::Responses,
        default_url: Some("https://api.openai.com/v1"),
        url_variables: &[("OPENAI_BASE_URL", UrlForm::BaseUrl)],
        key_variables: &[("OPENAI_API_KEY", KeyHeader::Usual)],
        header_variables: &[
            ("OpenAI-Organization", "OPENAI_ORG_ID"),
            ("OpenAI-Project", "OPENAI_PROJECT_ID"),
        ],
        price_list: Some("openai"),
        model_prefixes: Some(&["gpt-", "chatgpt-", "codex-", "ft:", "o1", "o3", "o4"]),
        quirks: OPENAI_QUIRKS,
    },
    BuiltIn {
        name: "anthropic",
        api: Api::Anthropic,
        default_url: Some("https://api.anthropic.com"),
        url_variables: &[("ANTHROPIC_BASE_URL", UrlForm::BaseUrl)],
        key_variables: &[
            ("ANTHROPIC_API_KEY", KeyHeader::Usual),
            ("ANTHROPIC_AUTH_TOKEN", KeyHeader::Bearer),
        ],
        price_list: Some("anthropic"),
        model_prefixes: Some(&["claude-"]),
        quirks: Quirks {
            formats: Formats::Native,
            ..COMPATIBLE
        },
        ..CHAT_DEFAULTS
    },
    BuiltIn {
        name: "azure",
        api: Api::Responses,
        url_variables: &[("AZURE_OPENAI_ENDPOINT", UrlForm::AzureEndpoint)],
        key_variables: &[
            ("AZURE_OPENAI_API_KEY", KeyHeader::Named("api-key")),
            ("AZURE_OPENAI_AD_TOKEN", KeyHeader::Bearer),
        ],
        price_list: Some("azure"),
        quirks: OPENAI_QUIRKS,
        ..CHAT_DEFAULTS
    },
    BuiltIn {
        name: "gemini",
        default_url: Some("https://generativelanguage.googleapis.com/v1beta/openai"),
        url_variables: &[("GEMINI_BASE_URL", UrlForm::BaseUrl)],
        key_variables: &[
            ("GEMINI_API_KEY", KeyHeader::Usual),
            ("GOOGLE_API_KEY", KeyHeader::Usual),
        ],
        price_list: Some("google"),
        quirks: Quirks {
            needs_signature: true,
            ..COMPATIBLE
        },
        ..CHAT_DEFAULTS
    },
    BuiltIn {
        name: "ollama",
        default_url: Some("http://127.0.0.1:11434/v1"),
        url_variables: &[
            ("OLLAMA_BASE_URL", UrlForm::BaseUrl),
            ("OLLAMA_HOST", UrlForm::OllamaHost),
        ],
        quirks: Quirks {
            reasoning_field: Some("reasoning"),
            truncates_prompts: true,
            ..COMPATIBLE
        },
        ..CHAT_DEFAULTS
    },
    BuiltIn {
        name: "llamacpp",
        default_url: Some("http://127.0.0.1:8080/v1"),
        url_variables: &[("LLAMACPP_BASE_URL", UrlForm::BaseUrl)],
        ..CHAT_DEFAULTS
    },
    BuiltIn {
        name: "openrouter",
        default_url: Some("https://openrouter.ai/api/v1"),
        url_variables: &[("OPENROUTER_BASE_URL", UrlForm::BaseUrl)],
        key_variables: &[("OPENROUTER_API_KEY", KeyHeader::Usual)],
        price_list: Some("openrouter"),
        quirks: Quirks {
            pdf_part: Some(PdfPart::File),
            cache_marks_for: Some("anthropic/"),
            ..COMPATIBLE
        },
        ..CHAT_DEFAULTS
    },
    BuiltIn {
        name: "groq",
        default_url: Some("https://api.groq.com/openai/v1"),
        url_variables: &[("GROQ_BASE_URL", UrlForm::BaseUrl)],
        key_variables: &[("GROQ_API_KEY", KeyHeader::Usual)],
        price_list: Some("groq"),
        quirks: Quirks {
            reasoning_field: None,
            formats: Formats::InWords,
            ..COMPATIBLE
        },
        ..CHAT_DEFAULTS
    },
    BuiltIn {
        name: "deepseek",
        default_url: Some("https://api.deepseek.com/v1"),
        url_variables: &[("DEEPSEEK_BASE_URL", UrlForm::BaseUrl)],
        key_variables: &[("DEEPSEEK_API_KEY", KeyHeader::Usual)],
        price_list: Some("deepseek"),
        quirks: Quirks {
            needs_reasoning: true,
            takes_forced_calls: false,
            formats: Formats::JsonMode,
            ..COMPATIBLE
        },
        ..CHAT_DEFAULTS
    },
    BuiltIn {
        name: "mistral",
        default_url: Some("https://api.mistral.ai/v1"),
        url_variables: &[("MISTRAL_BASE_URL", UrlForm::BaseUrl)],
        key_variables: &[("MISTRAL_API_KEY", KeyHeader::Usual)],
        price_list: Some("mistral"),
        quirks: Quirks {
            stream_options: false,
            reasoning_field: None,
            pdf_part: Some(PdfPart::DocumentUrl),
            ..COMPATIBLE
        },
        ..CHAT_DEFAULTS
    },
    BuiltIn {
        name: "xai",
        default_url: Some("https://api.x.ai/v1"),
        url_variables: &[("XAI_BASE_URL", UrlForm::BaseUrl)],
        key_variables: &[("XAI_API_KEY", KeyHeader::Usual)],
        price_list: Some("x-ai"),
        ..CHAT_DEFAULTS
    },
];

#[cfg(test)]
mod tests {
    use super::UrlForm;

    #[test]
    fn addresses_are_read_as_the_providers_own_programs_read_them() {
        for (host, url) in [
            ("0.0.0.0", "http://127.0.0.1:11434/v1"),
            (":5000", "http://127.0.0.1:5000/v1"),
            ("box:5000", "http://box:5000/v1"),
            ("[::1]", "http://[::1]:11434/v1"),
            ("https://box.example/", "https://box.example/v1"),
            ("http://box:1/v1", "http://box:1/v1"),
        ] {
            assert_eq!(UrlForm::OllamaHost.base_url(host), url);
        }

        for path in ["", "/", "/openai", "/openai/v1", "/openai/v1/"] {
            let url = UrlForm::AzureEndpoint.base_url(&format!("https://a.example{path}"));
            assert_eq!(url, "https://a.example/openai/v1");
        }
    }
}

//! Failed attempts: what a provider's error says, and whether trying again can help.

use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::error::Error;
use crate::journal::{ModelError, Recovery};
use crate::team::{Api, Model};
use crate::text;

/// A server that asks for a longer wait than this is given up on.
const MAX_WAIT: Duration = Duration::from_secs(120);
const MAX_MESSAGE: usize = 1500;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Trouble {
    pub message: String,
    pub nature: Nature,
    pub status: Option<StatusCode>,
    /// How long the server asked us to wait.
    pub wait: Option<Duration>,
    /// The provider's own words, if it rejected the request as invalid. They may name a setting.
    pub rejection: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Nature {
    Passing,
    RateLimit,
    Lasting,
    BadKey,
    UnknownModel,
    Curable(Recovery),
}

impl Nature {
    /// Whether the same request may succeed later.
    pub fn is_retried(self) -> bool {
        matches!(self, Self::Passing | Self::RateLimit)
    }
}

impl Trouble {
    pub fn new(nature: Nature, message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            nature,
            status: None,
            wait: None,
            rejection: None,
        }
    }

    pub fn unreadable(data: &str, error: &serde_json::Error) -> Self {
        Self::new(
            Nature::Passing,
            format!(
                "sent an event that cannot be read ({error}): {}",
                text::excerpt(data, 200)
            ),
        )
    }

    pub fn silent(limit: Duration) -> Self {
        let limit = humantime::format_duration(limit);
        Self::new(
            Nature::Passing,
            format!("timed out: it sent nothing for {limit}, other than keep-alives"),
        )
    }

    /// A reply whose finish reason does not say that it is whole.
    pub fn interrupted(reason: &str) -> Self {
        Self::new(
            Nature::Passing,
            format!("did not finish its reply ({})", text::excerpt(reason, 100)),
        )
    }

    pub fn out_of_context() -> Self {
        Self::new(
            Nature::Curable(Recovery::Shorten),
            "filled its context window before its reply was complete",
        )
    }

    pub fn of_response(status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let wait = requested_wait(header("retry-after-ms"), header("retry-after"))
            .or_else(|| wait_in_body(body));
        let waits_too_long = wait.filter(|&wait| wait > MAX_WAIT);

        let by_status = nature_of_status(status.as_u16());
        let by_words = nature_in_words(body, by_status);
        let nature = match (header("x-should-retry"), by_words.unwrap_or(by_status)) {
            (Some("true"), nature) if by_words.is_none() && !nature.is_retried() => Nature::Passing,
            (Some("false"), nature) if nature.is_retried() => Nature::Lasting,
            (_, nature) if nature.is_retried() && waits_too_long.is_some() => Nature::Lasting,
            (_, nature) => nature,
        };

        let mut message = format!("answered {status}: {}", reason_in(body));
        if let Some(wait) = waits_too_long {
            message += &format!(" (it asks for a wait of {} s)", wait.as_secs());
        }
        if let Some(id) = header("x-request-id").or(header("request-id")) {
            message += &format!(" (request {id})");
        }
        Self {
            message,
            nature,
            status: Some(status),
            wait,
            rejection: rejection(nature, body),
        }
    }

    /// An error that came under HTTP 200.
    pub fn in_stream(error: &Value) -> Self {
        const RATE_LIMITS: &[&str] = &["rate_limit", "too_many_requests", "resource_exhausted"];
        const PASSING: &[&str] = &[
            "server_error",
            "overloaded",
            "api_error",
            "timeout",
            "internal",
            "unavailable",
            "no_capacity",
        ];

        let inner = if error["error"].is_object() {
            &error["error"]
        } else {
            error
        };
        let whole = error.to_string();
        let labels =
            format!("{} {} {}", inner["type"], inner["code"], inner["status"]).to_lowercase();
        let has_label = |words: &[&str]| words.iter().any(|word| labels.contains(word));
        let code = inner["code"]
            .as_u64()
            .or_else(|| inner["code"].as_str()?.parse().ok());

        let by_label = match code.and_then(|code| u16::try_from(code).ok()) {
            _ if has_label(RATE_LIMITS) => Nature::RateLimit,
            _ if has_label(PASSING) || whole.to_lowercase().contains("overloaded") => {
                Nature::Passing
            }
            Some(status @ 400..600) => nature_of_status(status),
            _ => Nature::Curable(Recovery::DropRefused),
        };
        let nature = nature_in_words(&whole, by_label).unwrap_or(by_label);

        let message = format!("reported an error: {}", reason_in(&whole));
        Self {
            message,
            nature,
            status: None,
            wait: wait_in_body(&whole),
            rejection: rejection(nature, &whole),
        }
    }

    /// A 200 with no event in it.
    pub fn without_events(body: &str) -> Self {
        match serde_json::from_str::<Value>(body) {
            Ok(json) if !json["error"].is_null() => Self::in_stream(&json),
            _ if body.lines().all(|line| {
                line.is_empty()
                    || [":", "data", "event"]
                        .iter()
                        .any(|start| line.starts_with(start))
            }) =>
            {
                Self::cut_short()
            }
            _ => Self::new(
                Nature::Lasting,
                format!("did not answer with an event stream: {}", reason_in(body)),
            ),
        }
    }

    pub fn cut_short() -> Self {
        Self::new(
            Nature::Passing,
            "closed the stream before the reply was complete",
        )
    }

    /// The fault that ends a request after so many attempts, with what the user can do about it.
    pub fn into_fault(self, model: &Model, requests: u64) -> ModelError {
        let mut message = format!("{} {}", model.label(), self.message);
        if requests > 1 {
            message += &format!(" (tried {requests} times)");
        }
        if let Some(advice) = self.advice(model) {
            message += &format!("\n{advice}");
        }

        let recovery = if let Nature::Curable(recovery) = self.nature {
            Some(recovery)
        } else {
            None
        };
        ModelError {
            failure: Error::provider(message),
            requests,
            recovery,
        }
    }

    fn advice(&self, model: &Model) -> Option<String> {
        const NO_ENDPOINT: [StatusCode; 3] = [
            StatusCode::NOT_FOUND,
            StatusCode::METHOD_NOT_ALLOWED,
            StatusCode::NOT_IMPLEMENTED,
        ];

        let provider = &model.provider.name;
        match (self.nature, self.status) {
            (Nature::UnknownModel, _) => Some(format!(
                "`{provider}` has no model `{}` for you: it may be misspelt, retired or not installed. Choose another \
                 with `model: {provider}/NAME` in the team file, or with `--model {provider}/NAME`.",
                model.name
            )),
            (Nature::BadKey, _) => Some(format!("Check the key of the provider `{provider}`.")),
            (_, Some(status)) if model.provider.api == Api::Responses && NO_ENDPOINT.contains(&status) => {
                Some(format!(
                    "If this server has no Responses API, choose Chat Completions in the team file:\n  \
                 providers:\n    {provider}: {{api: chat}}"
                ))
            }
            (_, Some(status)) if status.is_redirection() => {
                Some("A key never follows a redirect: set `base_url` to the new address.".into())
            }
            _ if self.message.contains("UnknownIssuer") => {
                Some("If a private authority signed its certificate, name that one's file in SSL_CERT_FILE.".into())
            }
            (Nature::Curable(_), _) if self.message.contains("max_tokens") => {
                Some("Set `model_settings.max_tokens` to what this model allows.".into())
            }
            _ => None,
        }
    }
}

fn nature_of_status(status: u16) -> Nature {
    match status {
        401 => Nature::BadKey,
        429 => Nature::RateLimit,
        408 | 409 | 500.. => Nature::Passing,
        400 | 413 | 415 | 422 => Nature::Curable(Recovery::DropRefused),
        _ => Nature::Lasting,
    }
}

/// Faults that only an error's words tell apart, as providers share no codes for them.
fn nature_in_words(body: &str, by_status: Nature) -> Option<Nature> {
    const SPENT: &[&str] = &[
        "insufficient_quota",
        "billing_error",
        "billing_hard_limit_reached",
        "credit balance",
        "credit_balance_exhausted",
        "spend limit",
        "spend_limit_exceeded",
        "usage limits",
        "usage_limit_",
        "exceeded_current_quota",
        "perdayperproject",
    ];
    const BAD_KEY: &[&str] = &[
        "incorrect api key",
        "api key not valid",
        "api_key_invalid",
        "expiredtoken",
        "token has expired",
        "token is expired",
    ];
    const TOO_LONG: &[&str] = &[
        "context_length_exceeded",
        "context length",
        "context window",
        "context size",
        "context limit",
        "prompt is too long",
        "input is too long",
        "maximum prompt length",
        "input token count",
        "input tokens exceed",
        "reduce the length of the messages",
        "too_many_prompt_tokens",
        "request_too_large",
    ];
    const STALE: &[&str] = &[
        "encrypted_content",
        "encrypted content",
        "different conversation",
        "invalid `signature`",
        "required following item",
        "required 'reasoning' item",
        "item with id",
    ];
    // Some of these come with a 403 or a 500.
    const REFUSED: &[&str] = &[
        "encrypted content is not supported",
        "content_filter",
        "content_policy",
        "was flagged",
        "image input",
        "invalid image",
        "failed to load image",
    ];
    const KINDS: &[(Nature, &[&str])] = &[
        (Nature::Lasting, SPENT),
        (Nature::BadKey, BAD_KEY),
        (Nature::Curable(Recovery::Shorten), TOO_LONG),
        (Nature::Curable(Recovery::DropRefused), REFUSED),
        (Nature::Curable(Recovery::DropReasoning), STALE),
        (Nature::Passing, &["tool_use_failed"]),
    ];

    let lowercase = body.to_lowercase();
    let listed = KINDS
        .iter()
        .find(|(_, phrases)| phrases.iter().any(|phrase| lowercase.contains(phrase)));
    match listed {
        // A limit on tokens a minute is worded like an overflow, but passes.
        Some((Nature::Curable(_), _)) if by_status == Nature::RateLimit => None,
        Some((nature, _)) => Some(*nature),
        None if !by_status.is_retried() && names_unknown_model(&lowercase) => {
            Some(Nature::UnknownModel)
        }
        None => None,
    }
}

fn names_unknown_model(lowercase_body: &str) -> bool {
    const CODES: &[&str] = &[
        "model_not_found",
        "model_decommissioned",
        "deploymentnotfound",
        "invalid_model",
        "invalid model",
        "unknown model",
        "not a valid model",
        "model not exist",
        "model identifier is invalid",
    ];
    const MISSING: &[&str] = &[
        "not found",
        "not_found",
        "does not exist",
        "no longer",
        "retired",
    ];

    let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| lowercase_body.contains(phrase));
    let begins_with_model = reason_in(lowercase_body)
        .split_whitespace()
        .take(3)
        .any(|word| word.starts_with("model"));
    has_any(CODES) || (begins_with_model && has_any(MISSING))
}

/// The words of an error that may be about a setting: its sentence, and the parameter that it blames.
fn rejection(nature: Nature, body: &str) -> Option<String> {
    if !matches!(
        nature,
        Nature::Curable(Recovery::DropRefused | Recovery::Shorten)
    ) {
        return None;
    }

    let json: Value = serde_json::from_str(body).unwrap_or_default();
    Some(format!(
        "{} {}",
        reason_in(body),
        json["error"]["param"].as_str().unwrap_or_default()
    ))
}

/// Gemini gives its wait in the body, as `"retryDelay": "14s"`.
fn wait_in_body(body: &str) -> Option<Duration> {
    let json: Value = serde_json::from_str(body).ok()?;
    let details = json
        .pointer("/error/details")
        .or(json.pointer("/0/error/details"))?
        .as_array()?;
    let seconds = details
        .iter()
        .find_map(|detail| detail["retryDelay"].as_str()?.strip_suffix('s'))?;
    requested_wait(None, Some(seconds))
}

fn requested_wait(milliseconds: Option<&str>, after: Option<&str>) -> Option<Duration> {
    let seconds = |text: &str, unit: f64| {
        Duration::try_from_secs_f64(text.trim().parse::<f64>().ok()? * unit).ok()
    };
    let date = |text: &str| {
        Some(
            httpdate::parse_http_date(text)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    };
    milliseconds
        .and_then(|text| seconds(text, 0.001))
        .or_else(|| after.and_then(|text| seconds(text, 1.0).or_else(|| date(text))))
}

/// The sentence in an error body, wherever this provider keeps it.
fn reason_in(body: &str) -> String {
    const PLACES: [&str; 6] = [
        "/error/message",
        "/0/error/message",
        "/errors/0/message",
        "/error",
        "/detail",
        "/message",
    ];
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let sentence = PLACES
        .iter()
        .find_map(|place| json.pointer(place)?.as_str())
        .map(String::from);
    let reason = sentence
        .or_else(|| validation_errors(&json))
        .unwrap_or_else(|| body.into());

    let upstream = json
        .pointer("/error/metadata/raw")
        .and_then(Value::as_str)
        .map(|raw| format!(" ({raw})"));
    match text::excerpt(
        &format!("{reason}{}", upstream.unwrap_or_default()),
        MAX_MESSAGE,
    ) {
        empty if empty.is_empty() => "no reason given".into(),
        reason => reason,
    }
}

/// Pydantic's list of errors, without the `input` in which it repeats the whole request.
fn validation_errors(json: &Value) -> Option<String> {
    let errors = json["detail"]
        .as_array()
        .or(json["message"]["detail"].as_array())?;
    let described = errors.iter().map(|error| {
        format!(
            "{} at {}",
            error["msg"].as_str().unwrap_or("invalid"),
            error["loc"]
        )
    });
    Some(described.collect::<Vec<_>>().join("; "))
}

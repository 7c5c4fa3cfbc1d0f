//! Classifies a provider's error by its status, its labels and its wording.

use serde_json::Value;

use super::body::error_reason;
use crate::journal::Recovery;

/// The category of a failed attempt, which decides what happens next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::model) enum ErrorClass {
    /// The same request may succeed after a backoff.
    Transient,
    /// The provider is throttling requests, so all requests to the model must slow down.
    RateLimit,
    /// Retrying cannot help.
    Permanent,
    /// The provider refused the API key.
    BadKey,
    /// The provider does not offer the model.
    UnknownModel,
    /// The request may succeed once the planner has changed it in the given way.
    Recoverable(Recovery),
}

impl ErrorClass {
    /// Returns whether the same request may succeed later.
    pub fn is_retryable(self) -> bool {
        matches!(self, Self::Transient | Self::RateLimit)
    }
}

/// Labels of a stream error that mean a rate limit.
const RATE_LIMIT_LABELS: &[&str] = &["rate_limit", "too_many_requests", "resource_exhausted"];

/// Labels of a stream error that mean a temporary failure.
const TRANSIENT_LABELS: &[&str] = &[
    "server_error",
    "overloaded",
    "api_error",
    "timeout",
    "internal",
    "unavailable",
    "no_capacity",
];

/// Phrases that mean that the account is out of credit or quota.
const QUOTA_EXHAUSTED: &[&str] = &[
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

/// Phrases that mean that the key is wrong or has expired.
const BAD_KEY: &[&str] = &[
    "incorrect api key",
    "api key not valid",
    "api_key_invalid",
    "expiredtoken",
    "token has expired",
    "token is expired",
];

/// Phrases that mean that the prompt does not fit the model's context window.
const PROMPT_TOO_LONG: &[&str] = &[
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

/// Phrases that mean that reasoning from an earlier reply is no longer accepted.
const STALE_REASONING: &[&str] = &[
    "encrypted_content",
    "encrypted content",
    "different conversation",
    "invalid `signature`",
    "required following item",
    "required 'reasoning' item",
    "item with id",
];

/// Phrases that mean that the request's content was refused. Some come with a 403 or a 500.
const CONTENT_REFUSED: &[&str] = &[
    "encrypted content is not supported",
    "content_filter",
    "content_policy",
    "was flagged",
    "image input",
    "invalid image",
    "failed to load image",
];

/// The class that each list of phrases indicates. The first list that matches wins.
const PHRASES_BY_CLASS: &[(ErrorClass, &[&str])] = &[
    (ErrorClass::Permanent, QUOTA_EXHAUSTED),
    (ErrorClass::BadKey, BAD_KEY),
    (ErrorClass::Recoverable(Recovery::Shorten), PROMPT_TOO_LONG),
    (
        ErrorClass::Recoverable(Recovery::DropRefused),
        CONTENT_REFUSED,
    ),
    (
        ErrorClass::Recoverable(Recovery::DropReasoning),
        STALE_REASONING,
    ),
    (ErrorClass::Transient, &["tool_use_failed"]),
];

/// Phrases that mean an unknown model wherever they appear.
const UNKNOWN_MODEL: &[&str] = &[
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

/// Phrases that mean an unknown model only if the model is the message's subject.
const NOT_FOUND: &[&str] = &[
    "not found",
    "not_found",
    "does not exist",
    "no longer",
    "retired",
];

/// Classifies an error by its HTTP status alone.
pub(super) fn from_status(status: u16) -> ErrorClass {
    match status {
        401 => ErrorClass::BadKey,
        429 => ErrorClass::RateLimit,
        408 | 409 | 500.. => ErrorClass::Transient,
        400 | 413 | 415 | 422 => ErrorClass::Recoverable(Recovery::DropRefused),
        _ => ErrorClass::Permanent,
    }
}

/// Classifies an error event by its `type`, `code` and `status` fields, as it has no HTTP status.
///
/// `body` is `event` as text.
pub(super) fn from_labels(event: &Value, body: &str) -> ErrorClass {
    let error = if event["error"].is_object() {
        &event["error"]
    } else {
        event
    };

    let labels = format!("{} {} {}", error["type"], error["code"], error["status"]).to_lowercase();
    if contains_any(&labels, RATE_LIMIT_LABELS) {
        return ErrorClass::RateLimit;
    }
    if contains_any(&labels, TRANSIENT_LABELS) || body.to_lowercase().contains("overloaded") {
        return ErrorClass::Transient;
    }

    // The code may be an HTTP status, as a number or as a string.
    let code = error["code"]
        .as_u64()
        .or_else(|| error["code"].as_str()?.parse().ok());
    match code.and_then(|code| u16::try_from(code).ok()) {
        Some(status @ 400..600) => from_status(status),
        _ => ErrorClass::Recoverable(Recovery::DropRefused),
    }
}

/// Classifies the errors that only their wording tells apart, as providers share no codes for them.
///
/// Returns None if the wording gives no reason to depart from `by_status`.
pub(super) fn from_wording(body: &str, by_status: ErrorClass) -> Option<ErrorClass> {
    let lowercase_body = body.to_lowercase();
    let matched = PHRASES_BY_CLASS
        .iter()
        .find(|(_, phrases)| contains_any(&lowercase_body, phrases));

    match matched {
        // A limit on tokens per minute is worded like a context overflow, but is temporary.
        Some((ErrorClass::Recoverable(_), _)) if by_status == ErrorClass::RateLimit => None,
        Some((class, _)) => Some(*class),
        None if !by_status.is_retryable() && reports_unknown_model(&lowercase_body) => {
            Some(ErrorClass::UnknownModel)
        }
        None => None,
    }
}

fn reports_unknown_model(lowercase_body: &str) -> bool {
    let is_about_model = error_reason(lowercase_body)
        .split_whitespace()
        .take(3)
        .any(|word| word.starts_with("model"));

    contains_any(lowercase_body, UNKNOWN_MODEL)
        || (is_about_model && contains_any(lowercase_body, NOT_FOUND))
}

fn contains_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

//! Describes a failed attempt: what the provider's error says, and whether trying again can help.

mod body;
mod class;

use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

pub(super) use self::class::ErrorClass;

use self::body::{error_reason, wait_in_body, wait_in_headers};
use crate::error::Error;
use crate::journal::{ModelError, Recovery, Usage};
use crate::model::registry::wire_for;
use crate::team::Model;
use crate::text;

/// The longest wait that a server may ask for. If it asks for more, the request is not retried.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(120);

/// The statuses with which a server says that it does not implement an API.
const NO_ENDPOINT_STATUSES: [StatusCode; 3] = [
    StatusCode::NOT_FOUND,
    StatusCode::METHOD_NOT_ALLOWED,
    StatusCode::NOT_IMPLEMENTED,
];

/// The failure of one attempt. It becomes a [`ModelError`] if the request is not tried again.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct ProviderError {
    /// What went wrong, worded to follow the model's label, as in "answered 500".
    pub message: String,
    /// The category that decides whether the request is retried.
    pub class: ErrorClass,
    /// The HTTP status, if the error came from an unsuccessful response.
    pub status: Option<StatusCode>,
    /// How long the server asked us to wait.
    pub retry_after: Option<Duration>,
    /// The provider's own words, if it rejected the request as invalid. They may name a setting.
    pub rejection: Option<String>,
    /// The tokens that the server reported for the attempt, if it reported any.
    pub usage: Option<Box<Usage>>,
}

impl ProviderError {
    /// Creates an error that has only a class and a message.
    pub fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            class,
            status: None,
            retry_after: None,
            rejection: None,
            usage: None,
        }
    }

    /// Adds the tokens that the attempt used before it failed.
    pub fn billed(mut self, usage: Usage) -> Self {
        if usage.total_tokens() > 0 {
            self.usage = Some(Box::new(usage));
        }
        self
    }

    /// Creates an error after which the request is retried.
    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Transient, message)
    }

    /// Creates an error after which the request is not retried.
    pub fn permanent(message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Permanent, message)
    }

    /// Reports an event whose data cannot be parsed.
    pub fn unreadable_event(data: &str, error: &serde_json::Error) -> Self {
        let excerpt = text::excerpt(data, 200);
        Self::transient(format!(
            "sent an event that cannot be read ({error}): {excerpt}"
        ))
    }

    /// Reports that the server made no progress for `limit`.
    pub fn idle_timeout(limit: Duration) -> Self {
        let limit = humantime::format_duration(limit);
        Self::transient(format!(
            "timed out: it sent nothing for {limit}, other than keep-alives"
        ))
    }

    /// Reports a reply whose finish reason does not say that it is complete.
    pub fn interrupted(reason: &str) -> Self {
        let reason = text::excerpt(reason, 100);
        Self::transient(format!("did not finish its reply ({reason})"))
    }

    /// Reports a stream that ended before its final event.
    pub fn closed_early() -> Self {
        Self::transient("closed the stream before the reply was complete")
    }

    /// Reports that the context window filled up in the middle of the reply.
    pub fn out_of_context() -> Self {
        Self::new(
            ErrorClass::Recoverable(Recovery::Shorten),
            "filled its context window before its reply was complete",
        )
    }

    /// Interprets a response with an unsuccessful status.
    pub fn from_response(status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let retry_after = wait_in_headers(header("retry-after-ms"), header("retry-after"))
            .or_else(|| wait_in_body(body));
        let excessive_wait = retry_after.filter(|&wait| wait > MAX_RETRY_AFTER);

        let by_status = class::from_status(status.as_u16());
        let by_wording = class::from_wording(body, by_status);
        let mut class = by_wording.unwrap_or(by_status);

        // The server can forbid a retry. It can also invite one, unless its wording rules that out.
        let should_retry = header("x-should-retry");
        if class.is_retryable() {
            if should_retry == Some("false") || excessive_wait.is_some() {
                class = ErrorClass::Permanent;
            }
        } else if should_retry == Some("true") && by_wording.is_none() {
            class = ErrorClass::Transient;
        }

        let mut message = format!("answered {status}: {}", error_reason(body));
        if let Some(wait) = excessive_wait {
            message += &format!(" (it asks for a wait of {} s)", wait.as_secs());
        }
        if let Some(id) = header("x-request-id").or(header("request-id")) {
            message += &format!(" (request {id})");
        }

        Self {
            message,
            class,
            status: Some(status),
            retry_after,
            rejection: rejection_text(class, body),
            usage: None,
        }
    }

    /// Interprets an error that arrived in a response with status 200.
    pub fn from_event(event: &Value) -> Self {
        let body = event.to_string();
        let by_labels = class::from_labels(event, &body);
        let class = class::from_wording(&body, by_labels).unwrap_or(by_labels);

        Self {
            message: format!("reported an error: {}", error_reason(&body)),
            class,
            status: None,
            retry_after: wait_in_body(&body),
            rejection: rejection_text(class, &body),
            usage: None,
        }
    }

    /// Interprets a stream's `error:` line, which llama.cpp sends although it is no field of an
    /// event. Returns None if `body` has no such line.
    pub fn from_error_line(body: &str) -> Option<Self> {
        let data = body.lines().find_map(|line| line.strip_prefix("error:"))?;
        let error = serde_json::from_str(data).unwrap_or_else(|_| Value::from(data.trim()));
        Some(Self::from_event(&json!({"error": error})))
    }

    /// Interprets a response with status 200 that held no event.
    pub fn from_body_without_events(body: &str) -> Self {
        if let Ok(json) = serde_json::from_str::<Value>(body)
            && !json["error"].is_null()
        {
            return Self::from_event(&json);
        }

        if body.lines().all(is_event_stream_line) {
            return Self::closed_early();
        }

        let reason = error_reason(body);
        Self::permanent(format!("did not answer with an event stream: {reason}"))
    }

    /// Converts this into the error that ends a request after `requests` attempts, adding advice
    /// on what the user can do about it.
    pub fn into_model_error(self, model: &Model, requests: u64) -> ModelError {
        let mut message = format!("{} {}", model.label(), self.message);
        if requests > 1 {
            message += &format!(" (tried {requests} times)");
        }
        if let Some(advice) = self.advice(model) {
            if !message.ends_with(['.', '!', '?']) {
                message.push('.');
            }
            message += &format!("\n{advice}");
        }

        let recovery = match self.class {
            ErrorClass::Recoverable(recovery) => Some(recovery),
            _ => None,
        };
        ModelError {
            error: Error::provider(message),
            requests,
            failed_usage: None,
            recovery,
        }
    }

    fn advice(&self, model: &Model) -> Option<String> {
        let provider = &model.provider.name;

        if self.class == ErrorClass::UnknownModel {
            return Some(format!(
                "`{provider}` has no model `{}` for you: it may be misspelt, retired or not \
                 installed. Choose another with `model: {provider}/NAME` in the team file.",
                model.name
            ));
        }
        if self.class == ErrorClass::BadKey {
            return Some(format!("Check the key of the provider `{provider}`."));
        }

        if let Some(status) = self.status {
            if NO_ENDPOINT_STATUSES.contains(&status)
                && let Some(advice) = wire_for(model.provider.api).missing_endpoint_advice(provider)
            {
                return Some(advice);
            }
            if status.is_redirection() {
                let advice = "A key never follows a redirect: set `base_url` to the new address.";
                return Some(advice.into());
            }
        }

        if self.message.contains("UnknownIssuer") {
            let advice = "If a private authority signed its certificate, name that one's file in \
                          SSL_CERT_FILE.";
            return Some(advice.into());
        }
        if matches!(self.class, ErrorClass::Recoverable(_)) && self.message.contains("max_tokens") {
            return Some("Set `model_settings.max_tokens` to what this model allows.".into());
        }
        if self.class == ErrorClass::Recoverable(Recovery::Shorten) && self.status.is_some() {
            let advice = "Shorten the message, the instructions or a tool's `max_output`, or \
                          choose a model with a larger context.";
            return Some(advice.into());
        }
        None
    }
}

/// Returns whether `line` could belong to a stream of server-sent events.
fn is_event_stream_line(line: &str) -> bool {
    line.is_empty()
        || [":", "data", "event"]
            .iter()
            .any(|prefix| line.starts_with(prefix))
}

/// Returns the parts of an error that may name a setting: its message, and the parameter that it
/// blames. Returns None if an error of this class cannot be about a setting.
fn rejection_text(class: ErrorClass, body: &str) -> Option<String> {
    let may_blame_setting = matches!(
        class,
        ErrorClass::Recoverable(Recovery::DropRefused | Recovery::Shorten)
    );
    if !may_blame_setting {
        return None;
    }

    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let parameter = json["error"]["param"].as_str().unwrap_or_default();
    Some(format!("{} {parameter}", error_reason(body)))
}

//! Extracts the reason and the requested wait from an error response, in any provider's format.

use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::text;

const MAX_REASON_LENGTH: usize = 1500;

/// The JSON pointers at which providers put an error's message, in order of preference.
const MESSAGE_POINTERS: [&str; 6] = [
    "/error/message",
    "/0/error/message",
    "/errors/0/message",
    "/error",
    "/detail",
    "/message",
];

/// Returns the human-readable message in an error body, or else an excerpt of the body itself.
pub(super) fn error_reason(body: &str) -> String {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let message = MESSAGE_POINTERS
        .iter()
        .find_map(|pointer| json.pointer(pointer)?.as_str());
    let mut reason = match message {
        Some(message) => message.to_owned(),
        None => validation_errors(&json).unwrap_or_else(|| body.into()),
    };

    // A gateway may attach the error of the provider behind it.
    if let Some(upstream) = json.pointer("/error/metadata/raw").and_then(Value::as_str) {
        reason += &format!(" ({upstream})");
    }

    let excerpt = text::excerpt(&reason, MAX_REASON_LENGTH);
    if excerpt.is_empty() {
        return "no reason given".into();
    }
    excerpt
}

/// Describes Pydantic's list of errors, without the `input` in which it repeats the whole request.
fn validation_errors(json: &Value) -> Option<String> {
    let errors = json["detail"]
        .as_array()
        .or(json["message"]["detail"].as_array())?;

    let descriptions: Vec<_> = errors
        .iter()
        .map(|error| {
            let message = error["msg"].as_str().unwrap_or("invalid");
            format!("{message} at {}", error["loc"])
        })
        .collect();
    Some(descriptions.join("; "))
}

/// Returns the wait that an error body asks for. Gemini puts it there, as `"retryDelay": "14s"`.
pub(super) fn wait_in_body(body: &str) -> Option<Duration> {
    let json: Value = serde_json::from_str(body).ok()?;
    let details = json
        .pointer("/error/details")
        .or(json.pointer("/0/error/details"))?;

    let seconds = details
        .as_array()?
        .iter()
        .find_map(|detail| detail["retryDelay"].as_str()?.strip_suffix('s'))?;
    parse_retry_after(seconds)
}

/// Returns the wait that the `retry-after-ms` header, or else the `retry-after` header, asks for.
pub(super) fn wait_in_headers(
    retry_after_ms: Option<&str>,
    retry_after: Option<&str>,
) -> Option<Duration> {
    if let Some(milliseconds) = retry_after_ms
        && let Some(wait) = parse_duration(milliseconds, 0.001)
    {
        return Some(wait);
    }
    parse_retry_after(retry_after?)
}

/// Parses a number of seconds or an HTTP date. A date in the past means no wait.
fn parse_retry_after(text: &str) -> Option<Duration> {
    if let Some(wait) = parse_duration(text, 1.0) {
        return Some(wait);
    }

    let date = httpdate::parse_http_date(text).ok()?;
    Some(date.duration_since(SystemTime::now()).unwrap_or_default())
}

fn parse_duration(text: &str, seconds_per_unit: f64) -> Option<Duration> {
    let units: f64 = text.trim().parse().ok()?;
    Duration::try_from_secs_f64(units * seconds_per_unit).ok()
}

//! Failed attempts: what a provider's error says, and whether trying again can help.

use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::run::Remedy;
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
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Nature {
    Passing,
    RateLimit,
    Lasting,
    Curable(Remedy),
}

impl Trouble {
    pub fn new(nature: Nature, message: impl Into<String>) -> Self {
        Self { message: message.into(), nature, status: None, wait: None }
    }

    pub fn unreadable(data: &str, error: &serde_json::Error) -> Self {
        Self::new(Nature::Passing, format!("sent an event that cannot be read ({error}): {}", text::excerpt(data, 200)))
    }

    pub fn of_response(status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let wait = requested_wait(header("retry-after-ms"), header("retry-after"));
        let by_status = match status.as_u16() {
            429 => Nature::RateLimit,
            408 | 409 | 500.. => Nature::Passing,
            _ => Nature::Lasting,
        };
        let nature = match header("x-should-retry") {
            _ if wait.is_some_and(|wait| wait > MAX_WAIT) => Nature::Lasting,
            Some("false") => Nature::Lasting,
            Some("true") if by_status == Nature::Lasting => Nature::Passing,
            _ => nature_in_words(body).unwrap_or(by_status),
        };
        let mut message = format!("answered {status}: {}", reason_in(body));
        if let Some(wait) = wait.filter(|&wait| wait > MAX_WAIT) {
            message += &format!(" (it asks for a wait of {} s)", wait.as_secs());
        }
        if let Some(id) = header("x-request-id").or(header("request-id")) {
            message += &format!(" (request {id})");
        }
        Self { message, nature, status: Some(status), wait }
    }

    /// An error that came under HTTP 200.
    pub fn in_stream(error: &Value) -> Self {
        const PASSING: &[&str] = &["server_error", "overloaded", "api_error", "timeout", "internal", "unavailable"];
        let inner = if error["error"].is_object() { &error["error"] } else { error };
        let (whole, labels) =
            (error.to_string(), format!("{} {} {}", inner["type"], inner["code"], inner["status"]).to_lowercase());
        let code = inner["code"].as_u64().or_else(|| inner["code"].as_str()?.parse().ok());
        let by_label = match code {
            _ if code == Some(429) || labels.contains("rate_limit") => Nature::RateLimit,
            Some(408 | 409 | 500..600) => Nature::Passing,
            _ if PASSING.iter().any(|word| labels.contains(word)) || whole.to_lowercase().contains("overloaded") => {
                Nature::Passing
            }
            _ => Nature::Lasting,
        };
        Self::new(nature_in_words(&whole).unwrap_or(by_label), format!("reported an error: {}", reason_in(&whole)))
    }

    /// A 200 with no event in it.
    pub fn without_events(body: &str) -> Self {
        match serde_json::from_str::<Value>(body) {
            Ok(json) if !json["error"].is_null() => Self::in_stream(&json),
            _ if body
                .lines()
                .all(|line| line.is_empty() || [":", "data", "event"].iter().any(|start| line.starts_with(start))) =>
            {
                Self::cut_short()
            }
            _ => Self::new(Nature::Lasting, format!("did not answer with an event stream: {}", reason_in(body))),
        }
    }

    pub fn cut_short() -> Self {
        Self::new(Nature::Passing, "closed the stream before the reply was complete")
    }
}

/// Faults that only an error's words tell apart, as providers share no codes for them.
fn nature_in_words(body: &str) -> Option<Nature> {
    const SPENT: &[&str] = &["insufficient_quota", "billing_error", "credit balance", "spend limit", "usage limits"];
    const TOO_LONG: &[&str] = &[
        "context_length_exceeded",
        "context length",
        "context window",
        "context size",
        "prompt is too long",
        "maximum prompt length",
        "input token count",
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
    const KINDS: &[(Nature, &[&str])] = &[
        (Nature::Lasting, SPENT),
        (Nature::Curable(Remedy::Shorten), TOO_LONG),
        (Nature::Curable(Remedy::DropReasoning), STALE),
        (Nature::Passing, &["tool_use_failed"]),
    ];
    let body = body.to_lowercase();
    KINDS.iter().find(|(_, phrases)| phrases.iter().any(|phrase| body.contains(phrase))).map(|(nature, _)| *nature)
}

fn requested_wait(milliseconds: Option<&str>, after: Option<&str>) -> Option<Duration> {
    let seconds = |text: &str, unit: f64| Duration::try_from_secs_f64(text.trim().parse::<f64>().ok()? * unit).ok();
    let date =
        |text: &str| Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    milliseconds
        .and_then(|text| seconds(text, 0.001))
        .or_else(|| after.and_then(|text| seconds(text, 1.0).or_else(|| date(text))))
}

/// The sentence in an error body, wherever this provider keeps it.
fn reason_in(body: &str) -> String {
    const PLACES: [&str; 6] =
        ["/error/message", "/0/error/message", "/errors/0/message", "/error", "/detail", "/message"];
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let reason = PLACES.iter().find_map(|place| json.pointer(place)?.as_str()).unwrap_or(body);
    let upstream = json.pointer("/error/metadata/raw").and_then(Value::as_str).map(|raw| format!(" ({raw})"));
    match text::excerpt(&format!("{reason}{}", upstream.unwrap_or_default()), MAX_MESSAGE) {
        empty if empty.is_empty() => "no reason given".into(),
        reason => reason,
    }
}

//! The team as a model of the Chat Completions API.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::chat_request::{ChatRequest, ChatRole};
use super::error::ApiError;
use super::history;
use super::request::{Body, ServiceState, header, invalid_body};
use super::sse::{self, SseEncoder};
use crate::engine::{self, Update};
use crate::journal::{Report, RunId, Status};
use crate::render::customer_text;
use crate::serve::submission::{Attempt, Submission};
use crate::serve::{Service, vars};
use crate::team::names;
use crate::text;

const CHUNK: &str = "chat.completion.chunk";

/// `GET /v1/models`
pub(super) async fn models(State(service): ServiceState) -> Json<Value> {
    let model = json!({
        "id": service.engine.team.name(),
        "object": "model",
        "created": 0,
        "owned_by": "crumb-agents",
    });
    Json(json!({"object": "list", "data": [model]}))
}

/// `POST /v1/chat/completions`
pub(super) async fn complete(
    State(service): ServiceState,
    headers: HeaderMap,
    Body(body): Body<Value>,
) -> Result<Response, ApiError> {
    let request = ChatRequest::deserialize(&body).map_err(invalid_body)?;
    let (last, earlier) = match request.messages.split_last() {
        Some((last, earlier)) if last.role == ChatRole::User => (last, earlier),
        _ => {
            return Err(ApiError::invalid(
                "`messages` must end with a message from the user",
            ));
        }
    };

    let session = request.metadata["session"].as_str().map(String::from);
    let mut submission = Submission {
        message: last.text()?,
        session: header(&headers, "x-crumb-session").or(session),
        vars: vars::from_metadata_and_header(&service.engine.team, &request.metadata, &headers)?,
        key: header(&headers, "idempotency-key"),
        client_ids: request.client_ids(),
        ..Submission::default()
    };
    submission.attempt = attempt(&headers, &body, &submission);

    let mut completion = Completion::new(service.clone(), request.wants_usage());
    if submission.session.is_none() {
        check_no_session_was_meant(&service, &request.metadata)?;
        history::recall(&service, earlier, &mut submission).await?;

        let sent = earlier
            .iter()
            .filter(|message| message.role != ChatRole::Other);
        completion.dropped_messages = sent.count() - submission.history.len();
        completion.question = Some(submission.message.clone());
    }

    if request.wants_stream() {
        return sse::stream_run(&service, submission, completion).await;
    }
    let report = service.run_to_end(submission).await?;
    Ok(Json(completion.whole(&report).await).into_response())
}

/// Reads the retry count that OpenAI's own clients send.
fn attempt(headers: &HeaderMap, body: &Value, submission: &Submission) -> Option<Attempt> {
    let count = header(headers, "x-stainless-retry-count")?;
    let request = json!([body, submission.session, submission.vars]);

    Some(Attempt {
        request: text::digest([request.to_string()], 26),
        is_retry: count != "0",
    })
}

/// Refuses a near miss of `metadata.session` where a cap over `calls` would be lost with it.
/// Elsewhere it passes, because clients put ids of their own in `metadata`.
fn check_no_session_was_meant(service: &Service, metadata: &Value) -> Result<(), ApiError> {
    let is_near_miss =
        |name: &str| names::key(name).starts_with("session") || names::is_typo(name, "session");

    for (name, _) in metadata.as_object().into_iter().flatten() {
        if is_near_miss(name) && service.engine.team.approvals_depend_on_calls() {
            return Err(ApiError::invalid(format!(
                "`metadata.{name}` names no session, and this team's approvals need one; \
                 send `metadata.session` as a string"
            )));
        }
    }
    Ok(())
}

fn finish_reason(report: &Report) -> &'static str {
    match report.status {
        Status::Blocked => "content_filter",
        Status::Limit => "length",
        _ => "stop",
    }
}

/// The response to one request, whole or in chunks.
struct Completion {
    service: Arc<Service>,
    /// The user's message, if no session keeps the conversation.
    question: Option<String>,
    /// How many earlier messages had not passed the guardrails, and were left out.
    dropped_messages: usize,
    wants_usage: bool,
    /// The run's id, once it is known.
    run: RunId,
    /// The text that the client has been sent.
    sent: String,
    /// The API cannot take text back, so what follows a step or a retry begins a new paragraph.
    needs_paragraph: bool,
}

impl Completion {
    fn new(service: Arc<Service>, wants_usage: bool) -> Self {
        Self {
            service,
            question: None,
            dropped_messages: 0,
            wants_usage,
            run: RunId::default(),
            sent: String::new(),
            needs_paragraph: false,
        }
    }

    /// Returns the response to a request that is not streamed.
    async fn whole(mut self, report: &Report) -> Value {
        self.run = report.run.clone().unwrap_or_default();
        self.sent = customer_text(report, &self.service.engine.team);
        self.remember(report).await;

        let choice = json!({
            "index": 0,
            "message": {"role": "assistant", "content": self.sent},
            "finish_reason": finish_reason(report),
        });
        self.object("chat.completion", json!([choice]), Some(report))
    }

    /// Wraps `choices` in a response object. With a report, it also says how the run ended.
    fn object(&self, kind: &str, choices: Value, report: Option<&Report>) -> Value {
        let mut object = json!({
            "id": format!("chatcmpl-{}", self.run),
            "object": kind,
            "created": engine::now() / 1000,
            "model": self.service.engine.team.name(),
            "choices": choices,
        });
        let Some(report) = report else { return object };

        object["usage"] = json!({
            "prompt_tokens": report.usage.input_tokens,
            "completion_tokens": report.usage.output_tokens,
            "total_tokens": report.usage.total_tokens(),
        });
        object["crumb"] = json!({
            "run": report.run,
            "status": report.status,
            "last_agent": report.last_agent,
            "error": self.service.public_error(report),
            "dropped_messages": self.dropped_messages,
        });
        object
    }

    fn chunk(&self, delta: Value, report: Option<&Report>) -> String {
        let choice =
            json!({"index": 0, "delta": delta, "finish_reason": report.map(finish_reason)});
        self.object(CHUNK, json!([choice]), report).to_string()
    }

    /// Returns the chunk that adds `text` to the answer.
    fn text_chunk(&mut self, text: &str) -> String {
        let start = self.sent.len();
        if self.needs_paragraph && start > 0 {
            self.sent.push_str("\n\n");
        }
        self.sent.push_str(text);
        self.needs_paragraph = false;

        let content = &self.sent[start..];
        let delta = if start == 0 {
            json!({"role": "assistant", "content": content})
        } else {
            json!({"content": content})
        };
        self.chunk(delta, None)
    }

    async fn remember(&self, report: &Report) {
        if let Some(question) = &self.question
            && report.error.is_none()
        {
            history::remember(&self.service, question, &self.sent, report).await;
        }
    }
}

impl SseEncoder for Completion {
    fn update(&mut self, update: Update) -> Option<String> {
        match update {
            Update::Text { text, .. } => Some(self.text_chunk(text)),
            Update::Started { run, .. } => {
                self.run = run.into();
                None
            }
            Update::Retry { .. } if !self.sent.is_empty() && !self.needs_paragraph => {
                self.needs_paragraph = true;
                let notice = self.text_chunk("[That reply broke off, and begins again.]");
                self.needs_paragraph = true;
                Some(notice)
            }
            _ => {
                self.needs_paragraph = true;
                None
            }
        }
    }

    async fn finish(mut self, report: Report) -> Vec<String> {
        let text = customer_text(&report, &self.service.engine.team);
        self.run = report.run.clone().unwrap_or_default();
        self.needs_paragraph = true;

        // A structured answer was streamed with the model's own spacing.
        let was_streamed = self.sent.trim_end().ends_with(text.trim())
            || serde_json::from_str(&self.sent)
                .is_ok_and(|json: Value| json == report.final_output);

        let mut events = Vec::new();
        if !was_streamed {
            events.push(self.text_chunk(&text));
        }
        self.remember(&report).await;

        events.push(self.chunk(json!({}), Some(&report)));
        if self.wants_usage {
            events.push(self.object(CHUNK, json!([]), Some(&report)).to_string());
        }
        events.push("[DONE]".into());
        events
    }
}

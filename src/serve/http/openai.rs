//! The team as a model of the Chat Completions API.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::error::{ApiError, Body};
use super::history::{self, text_of};
use super::live::{self, Narrator};
use super::{Shared, header};
use crate::engine::{self, Update};
use crate::journal::{Report, Status};
use crate::serve::Service;
use crate::serve::keys::Attempt;
use crate::serve::service::Order;
use crate::team::names;
use crate::text;

pub(super) async fn models(State(service): Shared) -> Json<Value> {
    Json(
        json!({"object": "list", "data": [{"id": service.engine.team.name(), "object": "model", "created": 0, "owned_by": "crumb-agents"}]}),
    )
}

pub(super) async fn complete(
    State(service): Shared,
    headers: HeaderMap,
    Body(request): Body<Value>,
) -> Result<Response, ApiError> {
    let messages = request["messages"]
        .as_array()
        .map_or(&[][..], Vec::as_slice);
    let Some((last, earlier)) = messages
        .split_last()
        .filter(|(last, _)| last["role"] == "user")
    else {
        return Err(ApiError::invalid(
            "`messages` must end with a message from the user",
        ));
    };
    let mut order = Order {
        message: text_of(last)?,
        session: header(&headers, "x-crumb-session")
            .or_else(|| request["metadata"]["session"].as_str().map(Into::into)),
        vars: service.vars_in(&headers, &request["metadata"])?,
        key: header(&headers, "idempotency-key"),
        ..Order::default()
    };
    order.attempt = header(&headers, "x-stainless-retry-count").map(|count| Attempt {
        request: text::digest(
            [json!([request, order.session, order.vars]).to_string()],
            26,
        ),
        is_retry: count != "0",
    });

    if order.session.is_none() {
        check_no_session_was_meant(&service, &request["metadata"])?;
        history::recall(&service, earlier, &mut order).await?;
    }
    let sent = earlier
        .iter()
        .filter(|message| message["role"] == "user" || message["role"] == "assistant")
        .count();
    let mut completion = Completion {
        dropped: if order.session.is_none() {
            sent - order.history.len()
        } else {
            0
        },
        service: service.clone(),
        question: order.session.is_none().then(|| order.message.clone()),
        wants_usage: request["stream_options"]["include_usage"] == true,
        run: String::new(),
        shown: String::new(),
        is_interrupted: false,
    };
    if request["stream"] == true {
        return live::narrate(&service, order, completion).await;
    }
    let report = service.accept(order, None).await?.report.await?;
    completion.run = report.run.clone().unwrap_or_default();
    completion.shown = service.in_words(&report);
    completion.remember(&report).await;
    let choice = json!({"index": 0, "message": {"role": "assistant", "content": completion.shown}, "finish_reason": finish_reason(&report)});
    Ok(Json(completion.object("chat.completion", json!([choice]), Some(&report))).into_response())
}

/// Clients put ids of their own in `metadata`, so a near miss is refused only where a cap would be lost with it.
fn check_no_session_was_meant(service: &Service, metadata: &Value) -> Result<(), ApiError> {
    let mut written = metadata
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.keys());
    match written
        .find(|name| names::key(name).starts_with("session") || names::is_slip(name, "session"))
    {
        Some(name) if service.engine.team.approvals_depend_on_calls() => {
            Err(ApiError::invalid(format!(
                "`metadata.{name}` names no session, and this team's approvals need one; send `metadata.session` as a string"
            )))
        }
        _ => Ok(()),
    }
}

fn finish_reason(report: &Report) -> &'static str {
    match report.status {
        Status::Blocked => "content_filter",
        Status::Limit => "length",
        _ => "stop",
    }
}

struct Completion {
    service: Arc<Service>,
    /// The user's message, if no session keeps the conversation.
    question: Option<String>,
    /// Earlier messages that had not passed the guardrails, and were left out.
    dropped: usize,
    wants_usage: bool,
    run: String,
    shown: String,
    /// The API cannot take text back, so what follows a step or a retry begins a new paragraph.
    is_interrupted: bool,
}

impl Completion {
    fn object(&self, kind: &str, choices: Value, report: Option<&Report>) -> Value {
        let mut object = json!({"id": format!("chatcmpl-{}", self.run), "object": kind, "created": engine::now() / 1000, "model": self.service.engine.team.name(), "choices": choices});
        if let Some(Report {
            usage,
            run,
            status,
            last_agent,
            error,
            ..
        }) = report
        {
            object["usage"] = json!({"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens, "total_tokens": usage.total_tokens()});
            let error = error
                .as_ref()
                .map(|failure| self.service.without_details(failure));
            object["crumb"] = json!({"run": run, "status": status, "last_agent": last_agent, "error": error, "dropped_messages": self.dropped});
        }
        object
    }

    fn chunk(&self, delta: Value, report: Option<&Report>) -> String {
        let choice =
            json!({"index": 0, "delta": delta, "finish_reason": report.map(finish_reason)});
        self.object("chat.completion.chunk", json!([choice]), report)
            .to_string()
    }

    fn say(&mut self, text: &str) -> String {
        let start = self.shown.len();
        self.shown.extend([
            if std::mem::take(&mut self.is_interrupted) && start > 0 {
                "\n\n"
            } else {
                ""
            },
            text,
        ]);
        let role = (start == 0).then_some(("role", "assistant"));
        self.chunk(
            role.into_iter()
                .chain([("content", &self.shown[start..])])
                .collect(),
            None,
        )
    }

    async fn remember(&self, report: &Report) {
        if let Some(question) = self.question.as_ref().filter(|_| report.error.is_none()) {
            history::remember(&self.service, question, &self.shown, report).await;
        }
    }
}

impl Narrator for Completion {
    fn update(&mut self, update: Update) -> Option<String> {
        match update {
            Update::Text { text, .. } => return Some(self.say(text)),
            Update::Started { run, .. } => self.run = run.into(),
            Update::Retry { .. } if !self.shown.is_empty() && !self.is_interrupted => {
                self.is_interrupted = true;
                let notice = self.say("[That reply broke off, and begins again.]");
                self.is_interrupted = true;
                return Some(notice);
            }
            _ => self.is_interrupted = true,
        }
        None
    }

    async fn finish(mut self, report: Report) -> Vec<String> {
        let words = self.service.in_words(&report);
        (self.run, self.is_interrupted) = (report.run.clone().unwrap_or_default(), true);
        // A structured answer was streamed with the model's own spacing.
        let is_shown = self.shown.trim_end().ends_with(words.trim())
            || serde_json::from_str(&self.shown)
                .is_ok_and(|json: Value| json == report.final_output);
        let rest = (!is_shown).then(|| self.say(&words));
        self.remember(&report).await;
        let usage = self.wants_usage.then(|| {
            self.object("chat.completion.chunk", json!([]), Some(&report))
                .to_string()
        });
        rest.into_iter()
            .chain([self.chunk(json!({}), Some(&report))])
            .chain(usage)
            .chain(["[DONE]".into()])
            .collect()
    }
}

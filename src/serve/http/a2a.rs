//! The team as an A2A 1.0 agent, in the HTTP+JSON binding. A task is a run, and a context is a session.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::Response;
use serde_json::{Value, json};

use super::error::{ApiError, Body};
use super::live::{self, Narrator};
use super::{Shared, header};
use crate::engine::Update;
use crate::journal::{Report, Status};
use crate::serve::Service;
use crate::serve::service::{Order, Refusal, new_conversation};
use crate::{text, tool};

/// Keeps contexts apart from the sessions that the owner's backend names.
const PREFIX: &str = "a2a:";
const UNIQUE_ID: usize = 16;

pub(super) async fn card(State(service): Shared, headers: HeaderMap) -> Json<Value> {
    let team = &service.engine.team;
    let scheme = if header(&headers, "x-forwarded-proto").is_some_and(|scheme| scheme == "https") {
        "https"
    } else {
        "http"
    };
    let url = format!(
        "{scheme}://{}/a2a",
        header(&headers, "host").unwrap_or_default()
    );
    Json(json!({
        "name": team.name(), "description": team.description(), "version": env!("CARGO_PKG_VERSION"),
        "supportedInterfaces": [{"url": url, "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": true},
        "securitySchemes": {"token": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
        "securityRequirements": [{"schemes": {"token": {"list": []}}}],
        "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain", "application/json"],
        "skills": [{"id": team.name(), "name": team.name(), "description": team.description(), "tags": ["chat"]}],
    }))
}

pub(super) async fn send(
    State(service): Shared,
    headers: HeaderMap,
    Body(request): Body<Value>,
) -> Result<Json<Value>, ApiError> {
    let report = service
        .accept(order(&service, &headers, &request).await?, None)
        .await?
        .report
        .await?;
    Ok(Json(json!({"task": task(&service, &report)})))
}

pub(super) async fn stream(
    State(service): Shared,
    headers: HeaderMap,
    Body(request): Body<Value>,
) -> Result<Response, ApiError> {
    let order = order(&service, &headers, &request).await?;
    let updates = Updates {
        service: service.clone(),
        context: context_of(order.session.as_deref()).into(),
        task: None,
        appends: false,
    };
    live::narrate(&service, order, updates).await
}

pub(super) async fn fetch(
    State(service): Shared,
    Path(run): Path<String>,
) -> Result<Json<Value>, ApiError> {
    Ok(Json(task(&service, &service.state(&run).await?.report())))
}

pub(super) async fn unsupported() -> ApiError {
    ApiError::invalid("this agent's tasks cannot be listed, cancelled or subscribed to")
}

async fn order(service: &Service, headers: &HeaderMap, request: &Value) -> Result<Order, ApiError> {
    let message = &request["message"];
    let field = |name: &str| message[name].as_str().filter(|value| !value.is_empty());
    let id =
        field("messageId").ok_or_else(|| ApiError::invalid("the message needs a `messageId`"))?;
    // Some clients count their messages from 1, so a short id does not tell a repeat from another caller.
    let key =
        header(headers, "idempotency-key").or_else(|| (id.len() >= UNIQUE_ID).then(|| id.into()));
    let words = tool::a2a::text_of(message)
        .ok_or_else(|| ApiError::invalid("this agent takes text and data parts only"))?;
    let context = match (field("contextId"), field("taskId")) {
        (Some(context), _) => context.into(),
        (None, Some(run)) => {
            let session = service.summary(run).await?.session;
            session
                .as_deref()
                .and_then(|session| session.strip_prefix(PREFIX))
                .ok_or(Refusal::NotFound)?
                .into()
        }
        (None, None) => new_conversation(key.as_deref())?,
    };
    let key = key.map(|key| text::digest([&context, &key], 26));
    let vars = service.vars_in(
        headers,
        request.get("metadata").unwrap_or(&message["metadata"]),
    )?;
    Ok(Order {
        message: words,
        session: Some(format!("{PREFIX}{context}")),
        vars,
        key,
        ..Order::default()
    })
}

fn context_of(session: Option<&str>) -> &str {
    session
        .and_then(|session| session.strip_prefix(PREFIX))
        .unwrap_or("")
}

fn task(service: &Service, report: &Report) -> Value {
    let (run, context) = (
        report.run.as_deref().unwrap_or(""),
        context_of(report.session.as_deref()),
    );
    let state = match report.status {
        Status::Running => "TASK_STATE_WORKING",
        Status::Completed => "TASK_STATE_COMPLETED",
        Status::Paused if report.pending.iter().any(|call| call.is_question) => {
            "TASK_STATE_INPUT_REQUIRED"
        }
        Status::Paused => "TASK_STATE_AUTH_REQUIRED",
        Status::Blocked => "TASK_STATE_REJECTED",
        Status::Cancelled => "TASK_STATE_CANCELED",
        Status::Failed | Status::Invalid | Status::Limit => "TASK_STATE_FAILED",
    };
    let mut task = json!({"id": run, "contextId": context, "status": {"state": state}, "metadata": {"last_agent": report.last_agent}});
    if report.status == Status::Completed {
        let kind = if report.final_output.is_string() {
            "text"
        } else {
            "data"
        };
        task["artifacts"] =
            json!([{"artifactId": "answer", "parts": [{kind: report.final_output}]}]);
    } else {
        let id = format!("{run}-{}", report.steps.len());
        task["status"]["message"] = json!({"messageId": id, "taskId": run, "contextId": context, "role": "ROLE_AGENT", "parts": [{"text": service.in_words(report)}]});
    }
    task
}

struct Updates {
    service: Arc<Service>,
    context: String,
    task: Option<String>,
    /// Whether the next text goes on from the last, or takes its place.
    appends: bool,
}

impl Updates {
    fn event(&self, kind: &str, mut fields: Value) -> String {
        (fields["taskId"], fields["contextId"]) = (json!(self.task), json!(self.context));
        json!({kind: fields}).to_string()
    }
}

impl Narrator for Updates {
    fn update(&mut self, update: Update) -> Option<String> {
        let append = std::mem::replace(&mut self.appends, matches!(update, Update::Text { .. }));
        match update {
            Update::Started { run, .. } => {
                self.task = Some(run.into());
                Some(
                    json!({"task": {"id": run, "contextId": self.context, "status": {"state": "TASK_STATE_WORKING"}}})
                        .to_string(),
                )
            }
            Update::Text { text, .. } => Some(self.event(
                "artifactUpdate",
                json!({"artifact": {"artifactId": "answer", "parts": [{"text": text}]}, "append": append}),
            )),
            _ => None,
        }
    }

    async fn finish(self, report: Report) -> Vec<String> {
        let task = task(&self.service, &report);
        if self.task.is_none() {
            return vec![json!({"task": task}).to_string()];
        }
        let answer = task["artifacts"].get(0).map(|artifact| {
            self.event(
                "artifactUpdate",
                json!({"artifact": artifact, "lastChunk": true}),
            )
        });
        answer
            .into_iter()
            .chain([self.event(
                "statusUpdate",
                json!({"status": task["status"], "metadata": task["metadata"]}),
            )])
            .collect()
    }
}

//! The team as an A2A 1.0 agent, in the HTTP+JSON binding.
//!
//! A task is a run, and a context is a session.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::ApiError;
use super::request::{Body, ServiceState, header};
use super::sse::{self, SseEncoder};
use crate::engine::Update;
use crate::journal::{Report, RunId, Status};
use crate::render::customer_text;
use crate::serve::submission::{Refusal, Submission};
use crate::serve::{Service, random, vars};
use crate::{text, tool};

/// Keeps contexts apart from the sessions that the owner's backend names.
const SESSION_PREFIX: &str = "a2a:";
/// The shortest message id that serves as an idempotency key. Some clients count their messages
/// from 1, so a short id does not tell a repeat from another caller's message.
const MIN_UNIQUE_ID: usize = 16;

/// The body of `message:send` and `message:stream`.
#[derive(Deserialize)]
pub(super) struct SendRequest {
    #[serde(default)]
    message: UserMessage,
    metadata: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UserMessage {
    message_id: Option<String>,
    context_id: Option<String>,
    task_id: Option<String>,
    parts: Value,
    metadata: Value,
}

/// `GET /.well-known/agent-card.json`
pub(super) async fn card(State(service): ServiceState, headers: HeaderMap) -> Json<Value> {
    let team = &service.engine.team;
    let is_secure = header(&headers, "x-forwarded-proto").is_some_and(|scheme| scheme == "https");
    let scheme = if is_secure { "https" } else { "http" };
    let host = header(&headers, "host").unwrap_or_default();

    Json(json!({
        "name": team.name(),
        "description": team.description(),
        "version": env!("CARGO_PKG_VERSION"),
        "supportedInterfaces": [{
            "url": format!("{scheme}://{host}/a2a"),
            "protocolBinding": "HTTP+JSON",
            "protocolVersion": "1.0",
        }],
        "capabilities": {"streaming": true},
        "securitySchemes": {"token": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
        "securityRequirements": [{"schemes": {"token": {"list": []}}}],
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain", "application/json"],
        "skills": [{
            "id": team.name(),
            "name": team.name(),
            "description": team.description(),
            "tags": ["chat"],
        }],
    }))
}

/// `POST /a2a/message:send`
pub(super) async fn send(
    State(service): ServiceState,
    headers: HeaderMap,
    Body(request): Body<SendRequest>,
) -> Result<Json<Value>, ApiError> {
    let submission = submission(&service, &headers, request).await?;
    let report = service.run_to_end(submission).await?;
    Ok(Json(json!({"task": task(&service, &report)})))
}

/// `POST /a2a/message:stream`
pub(super) async fn stream(
    State(service): ServiceState,
    headers: HeaderMap,
    Body(request): Body<SendRequest>,
) -> Result<Response, ApiError> {
    let submission = submission(&service, &headers, request).await?;
    let encoder = TaskEncoder {
        service: service.clone(),
        context: context_of(submission.session.as_deref()).into(),
        task: None,
        appends: false,
    };
    sse::stream_run(&service, submission, encoder).await
}

/// `GET /a2a/tasks/ID`
pub(super) async fn fetch(
    State(service): ServiceState,
    Path(run): Path<RunId>,
) -> Result<Json<Value>, ApiError> {
    let report = service.state(&run).await?.report();
    Ok(Json(task(&service, &report)))
}

/// Answers the protocol's other methods.
pub(super) async fn unsupported() -> ApiError {
    ApiError::invalid("this agent's tasks cannot be listed, cancelled or subscribed to")
}

async fn submission(
    service: &Service,
    headers: &HeaderMap,
    request: SendRequest,
) -> Result<Submission, ApiError> {
    let message = request.message;
    let Some(id) = unless_empty(message.message_id) else {
        return Err(ApiError::invalid("the message needs a `messageId`"));
    };
    let Some(text) = tool::a2a::text_of(&json!({"parts": message.parts})) else {
        return Err(ApiError::invalid(
            "this agent takes text and data parts only",
        ));
    };

    let unique_id = Some(id).filter(|id| id.len() >= MIN_UNIQUE_ID);
    let key = header(headers, "idempotency-key").or(unique_id);
    let context = match (
        unless_empty(message.context_id),
        unless_empty(message.task_id),
    ) {
        (Some(context), _) => context,
        (None, Some(run)) => context_of_run(service, &run.into()).await?,
        (None, None) => random::conversation_name(key.as_deref())?,
    };

    let metadata = request.metadata.unwrap_or(message.metadata);
    Ok(Submission {
        message: text,
        session: Some(format!("{SESSION_PREFIX}{context}")),
        vars: vars::from_metadata_and_header(&service.engine.team, &metadata, headers)?,
        key: key.map(|key| text::digest([&context, &key], 26)),
        ..Submission::default()
    })
}

/// Protobuf's JSON may write an absent text as an empty one.
fn unless_empty(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

async fn context_of_run(service: &Service, run: &RunId) -> Result<String, Refusal> {
    let session = service.summary(run).await?.session.unwrap_or_default();
    let context = session
        .strip_prefix(SESSION_PREFIX)
        .ok_or(Refusal::NotFound)?;
    Ok(context.into())
}

fn context_of(session: Option<&str>) -> &str {
    session
        .and_then(|session| session.strip_prefix(SESSION_PREFIX))
        .unwrap_or("")
}

fn task_state(report: &Report) -> &'static str {
    let has_question = report.pending.iter().any(|call| call.is_question);
    match report.status {
        Status::Running => "TASK_STATE_WORKING",
        Status::Completed => "TASK_STATE_COMPLETED",
        Status::Escalated => "TASK_STATE_INPUT_REQUIRED",
        Status::Paused if has_question => "TASK_STATE_INPUT_REQUIRED",
        Status::Paused => "TASK_STATE_AUTH_REQUIRED",
        Status::Blocked => "TASK_STATE_REJECTED",
        Status::Cancelled => "TASK_STATE_CANCELED",
        Status::Failed | Status::Invalid | Status::Limit => "TASK_STATE_FAILED",
    }
}

/// Returns a run as an A2A task. An answer is its artifact, and anything else its status message.
fn task(service: &Service, report: &Report) -> Value {
    let run = report.run.as_deref().unwrap_or("");
    let context = context_of(report.session.as_deref());
    let mut task = json!({
        "id": run,
        "contextId": context,
        "status": {"state": task_state(report)},
        "metadata": {"last_agent": report.last_agent},
    });

    if report.status == Status::Completed {
        let part = match &report.final_output {
            Value::String(text) => json!({"text": text}),
            data => json!({"data": data}),
        };
        task["artifacts"] = json!([{"artifactId": "answer", "parts": [part]}]);
    } else {
        task["status"]["message"] = json!({
            "messageId": format!("{run}-{}", report.steps.len()),
            "taskId": run,
            "contextId": context,
            "role": "ROLE_AGENT",
            "parts": [{"text": customer_text(report, &service.engine.team)}],
        });
    }
    task
}

/// Streams a run as a task and its updates.
struct TaskEncoder {
    service: Arc<Service>,
    context: String,
    /// The task's id, once the client has been sent the task.
    task: Option<String>,
    /// Whether the next text goes on from the last, or takes its place.
    appends: bool,
}

impl TaskEncoder {
    fn event(&self, kind: &str, mut fields: Value) -> String {
        fields["taskId"] = json!(self.task);
        fields["contextId"] = json!(self.context);
        json!({kind: fields}).to_string()
    }
}

impl SseEncoder for TaskEncoder {
    fn update(&mut self, update: Update) -> Option<String> {
        let append = self.appends;
        self.appends = matches!(update, Update::Text { .. });

        match update {
            Update::Started { run, .. } => {
                self.task = Some(run.into());
                let status = json!({"state": "TASK_STATE_WORKING"});
                let task = json!({"id": run, "contextId": self.context, "status": status});
                Some(json!({"task": task}).to_string())
            }
            Update::Text { text, .. } => {
                let artifact = json!({"artifactId": "answer", "parts": [{"text": text}]});
                let fields = json!({"artifact": artifact, "append": append});
                Some(self.event("artifactUpdate", fields))
            }
            _ => None,
        }
    }

    async fn finish(self, report: Report) -> Vec<String> {
        let task = task(&self.service, &report);
        // A repeat of an earlier request has had no updates.
        if self.task.is_none() {
            return vec![json!({"task": task}).to_string()];
        }

        let mut events = Vec::new();
        if let Some(artifact) = task["artifacts"].get(0) {
            let fields = json!({"artifact": artifact, "lastChunk": true});
            events.push(self.event("artifactUpdate", fields));
        }

        let fields = json!({"status": task["status"], "metadata": task["metadata"]});
        events.push(self.event("statusUpdate", fields));
        events
    }
}

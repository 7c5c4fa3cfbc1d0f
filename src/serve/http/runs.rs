//! `/v1/runs`: the command line's result object and events, over HTTP.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::access::Role;
use super::error::ApiError;
use super::request::{Body, ServiceState, header};
use super::sse::{self, SseEncoder};
use crate::engine::Update;
use crate::journal::{Report, RunId, timestamp, view};
use crate::render::events::PublicEvent;
use crate::serve::submission::Submission;
use crate::serve::{Service, vars};

/// The body of `POST /v1/runs`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewRun {
    message: String,
    session: Option<String>,
    vars: Option<Map<String, Value>>,
    #[serde(default)]
    stream: bool,
}

/// `POST /v1/runs`
pub(super) async fn start(
    State(service): ServiceState,
    Extension(role): Extension<Role>,
    headers: HeaderMap,
    Body(body): Body<NewRun>,
) -> Result<Response, ApiError> {
    let mut vars = body.vars.unwrap_or_default();
    vars.extend(vars::from_header(&headers)?);
    let submission = Submission {
        message: body.message,
        session: header(&headers, "x-crumb-session").or(body.session),
        vars,
        key: header(&headers, "idempotency-key"),
        ..Submission::default()
    };

    if body.stream {
        let encoder = EventEncoder {
            service: service.clone(),
            role,
        };
        return sse::stream_run(&service, submission, encoder).await;
    }

    let report = service.run_to_end(submission).await?;
    Ok(Json(visible_to(role, &service, report)).into_response())
}

/// `GET /v1/runs/ID`
pub(super) async fn fetch(
    State(service): ServiceState,
    Extension(role): Extension<Role>,
    Path(run): Path<RunId>,
) -> Result<Json<Value>, ApiError> {
    let state = service.state(&run).await?;
    let mut result = json!(visible_to(role, &service, state.report()));

    if role == Role::Staff {
        let conversation = state.root().map(|root| view::to_json(&root.view));
        result["vars"] = state.start.vars.clone();
        result["started"] = timestamp(state.start.time).into();
        result["conversation"] = conversation.unwrap_or_default().into();
    }
    Ok(Json(result))
}

/// `GET /healthz`
pub(super) async fn health(State(service): ServiceState) -> (StatusCode, &'static str) {
    if service.is_healthy().await {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "unavailable\n")
    }
}

fn visible_to(role: Role, service: &Service, report: Report) -> Report {
    match role {
        Role::Staff => report,
        Role::Caller => service.for_caller(report),
    }
}

/// Streams the events that `--events` prints, as far as the role may see them.
struct EventEncoder {
    service: Arc<Service>,
    role: Role,
}

impl SseEncoder for EventEncoder {
    fn update(&mut self, update: Update) -> Option<String> {
        let visible = match update {
            _ if self.role == Role::Staff => update,
            Update::Started { .. } | Update::Text { .. } => update,
            Update::Retry { wait, .. } => Update::Retry {
                reason: "the model's reply failed",
                wait,
            },
            _ => return None,
        };
        serde_json::to_string(&PublicEvent::of(visible)?).ok()
    }

    async fn finish(self, report: Report) -> Vec<String> {
        let report = visible_to(self.role, &self.service, report);
        vec![serde_json::to_string(&PublicEvent::Result(&report)).unwrap_or_default()]
    }
}

//! What only staff may do, and the page on which they do it.

use axum::Json;
use axum::extract::{Path, State};
use axum::response::{Html, IntoResponse};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::ApiError;
use super::request::{Body, ServiceState};
use crate::engine;
use crate::journal::{Decision, Report, RunId};
use crate::render::page as trace_page;
use crate::store::Filter;

/// How many of the store's latest runs are searched for the team's own.
const LISTED_RUNS: usize = 200;
/// The page's content security policy: it loads nothing but its own script.
const POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; \
    style-src 'unsafe-inline'; frame-ancestors 'none'; form-action 'none'";

/// `GET /`
pub(super) async fn page() -> impl IntoResponse {
    (
        [("content-security-policy", POLICY)],
        Html(include_str!("../page/staff.html").replace("/* shared */", trace_page::STYLE)),
    )
}

/// `GET /staff.js`
pub(super) async fn script() -> impl IntoResponse {
    (
        [("content-type", "text/javascript; charset=utf-8")],
        include_str!("../page/staff.js"),
    )
}

/// `GET /v1/runs`
pub(super) async fn runs(State(service): ServiceState) -> Result<Json<Value>, ApiError> {
    let team = service.team_id();
    let mut latest = service.store.runs(Filter::All, LISTED_RUNS).await?;

    latest.retain(|run| run.team == team);
    Ok(Json(json!(latest)))
}

/// `GET /v1/runs/ID/trace`
pub(super) async fn trace(
    State(service): ServiceState,
    Path(run): Path<RunId>,
) -> Result<Html<String>, ApiError> {
    let store = &*service.store;
    let summary = service.summary(&run).await?;

    let team = engine::stored_team(store, &summary.definition).await.ok();
    let entries = store.entries_through(&summary).await?;
    let status = store.status(&summary).await?;
    Ok(Html(trace_page::page(team.as_ref(), &entries, status)))
}

/// `GET /v1/approvals`
pub(super) async fn approvals(State(service): ServiceState) -> Result<Json<Value>, ApiError> {
    let team = service.team_id();
    let mut waiting = service.store.pending_calls().await?;

    waiting.retain(|call| call.team == team);
    Ok(Json(json!(waiting)))
}

/// The body of `POST /v1/approvals/ID`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DecisionBody {
    decision: Choice,
    reason: Option<String>,
    by: Option<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Choice {
    Approve,
    Reject,
}

/// `POST /v1/approvals/ID`
pub(super) async fn decide(
    State(service): ServiceState,
    Path(call): Path<String>,
    Body(body): Body<DecisionBody>,
) -> Result<Json<Report>, ApiError> {
    let by = body.by.unwrap_or_else(|| "staff".into());
    let decision = Decision {
        approved: body.decision == Choice::Approve,
        reason: body.reason,
        by,
        time: engine::now(),
    };
    Ok(Json(service.decide(&call, decision).await?))
}

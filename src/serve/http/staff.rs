//! What only staff may do, and the page on which they do it.

use axum::Json;
use axum::extract::{Path, State};
use axum::response::{Html, IntoResponse};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Shared;
use super::error::{ApiError, Body};
use crate::engine;
use crate::journal::{Decision, Report};
use crate::render::page as trace_page;
use crate::store::Filter;

const LISTED_RUNS: usize = 200;
const POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'; form-action 'none'";

pub(super) async fn page() -> impl IntoResponse {
    (
        [("content-security-policy", POLICY)],
        Html(include_str!("../page/staff.html").replace("/* shared */", trace_page::STYLE)),
    )
}

pub(super) async fn script() -> impl IntoResponse {
    (
        [("content-type", "text/javascript; charset=utf-8")],
        include_str!("../page/staff.js"),
    )
}

pub(super) async fn runs(State(service): Shared) -> Result<Json<Value>, ApiError> {
    let (latest, team) = (
        service.store.runs(Filter::All, LISTED_RUNS).await?,
        service.team(),
    );
    Ok(Json(
        latest
            .iter()
            .filter(|run| run.team == team)
            .map(|run| json!(run))
            .collect(),
    ))
}

pub(super) async fn trace(
    State(service): Shared,
    Path(run): Path<String>,
) -> Result<Html<String>, ApiError> {
    let (summary, store) = (service.summary(&run).await?, &*service.store);
    let team = engine::stored_team(store, &summary.definition).await.ok();
    Ok(Html(trace_page::page(
        team.as_ref(),
        &store.entries_through(&summary).await?,
        store.status(&summary).await?,
    )))
}

pub(super) async fn approvals(State(service): Shared) -> Result<Json<Value>, ApiError> {
    let team = service.team();
    Ok(Json(
        service
            .store
            .waiting()
            .await?
            .into_iter()
            .filter(|call| call["team"] == team)
            .collect(),
    ))
}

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

pub(super) async fn decide(
    State(service): Shared,
    Path(call): Path<String>,
    Body(verdict): Body<DecisionBody>,
) -> Result<Json<Report>, ApiError> {
    let by = verdict.by.unwrap_or_else(|| "staff".into());
    let decision = Decision {
        approved: verdict.decision == Choice::Approve,
        reason: verdict.reason,
        by,
        time: engine::now(),
    };
    Ok(Json(service.decide(&call, decision).await?.report.await?))
}

//! What only staff may read and decide. The console is built on these.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::response::Html;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::error::ApiError;
use super::request::{Body, Parameters, ServiceState};
use super::sessions::{self, staff_name};
use crate::engine::{self, Unattended};
use crate::error::Error;
use crate::journal::{Decision, Detail, PendingCall, Report, RunId};
use crate::render::page as trace_page;
use crate::render::transcript::{Reader, Transcript};
use crate::runs::{self, Grouping, Pages, Selection};
use crate::serve::Service;
use crate::store::Filter;

/// How many runs are listed unless `limit` says otherwise.
const DEFAULT_LIMIT: usize = 200;
const MAX_LIMIT: usize = 1000;

/// The parameters beside the filters.
#[derive(Deserialize)]
pub(super) struct ListOptions {
    limit: Option<usize>,
    #[serde(default)]
    by: Grouping,
}

async fn pages<'a>(
    service: &'a Service,
    selection: &Selection,
    limit: usize,
) -> Result<Pages<'a>, Error> {
    let team = service.team_id();
    selection
        .pages(&*service.store, Some(&team), limit, Arc::new(Unattended))
        .await
}

/// `GET /v1/runs`
pub(super) async fn runs(
    State(service): ServiceState,
    Parameters(selection): Parameters<Selection>,
    Parameters(options): Parameters<ListOptions>,
) -> Result<Json<Value>, ApiError> {
    let limit = options.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT);

    let mut listed = Vec::new();
    for run in pages(&service, &selection, limit).await?.collect().await? {
        let mut row = json!(run.summary);
        row["cost_usd"] = run.totals.usage().cost_usd.into();
        listed.push(row);
    }
    Ok(Json(listed.into()))
}

/// `GET /v1/stats`
pub(super) async fn stats(
    State(service): ServiceState,
    Parameters(selection): Parameters<Selection>,
    Parameters(options): Parameters<ListOptions>,
) -> Result<Json<Vec<Value>>, ApiError> {
    let pages = pages(&service, &selection, usize::MAX).await?;
    Ok(Json(runs::totals(pages, options.by).await?))
}

/// `GET /v1/team`
pub(super) async fn team(State(service): ServiceState) -> Json<Value> {
    let team = &service.engine.team;
    let agents = team
        .agents
        .iter()
        .map(|agent| json!({"name": agent.name, "human": agent.is_human}));
    let vars = team
        .vars
        .names()
        .filter(|name| !service.vars.contains_key(*name));

    Json(
        json!({"name": team.name(), "agents": Value::from_iter(agents), "vars": Value::from_iter(vars)}),
    )
}

/// `GET /v1/runs/ID/conversation`
pub(super) async fn conversation(
    State(service): ServiceState,
    Path(run): Path<RunId>,
) -> Result<Json<Value>, ApiError> {
    let transcript = transcript_through(&service, &run).await?;
    Ok(Json(sessions::to_json(&transcript, Reader::Staff)))
}

/// Reads a run's conversation, as far as that run.
async fn transcript_through(service: &Service, run: &RunId) -> Result<Transcript, ApiError> {
    let summary = service.summary(run).await?;
    let entries = service.store.entries_through(&summary).await?;
    Ok(Transcript::of(entries, &service.engine.team, Reader::Staff))
}

/// `GET /v1/escalations`
pub(super) async fn escalations(State(service): ServiceState) -> Result<Json<Value>, ApiError> {
    let team = service.team_id();
    let mut taken = service.store.runs(Filter::Taken, usize::MAX).await?;

    taken.retain(|run| run.team == team);
    taken.reverse();
    Ok(Json(json!(taken)))
}

/// `GET /v1/approvals/ID`: the call's conversation, its decision, and its own result.
pub(super) async fn approval(
    State(service): ServiceState,
    Path(call): Path<String>,
) -> Result<Json<Value>, ApiError> {
    let transcript = transcript_through(&service, &PendingCall::run_of(&call)).await?;
    let state = &transcript.state;

    let mut json = sessions::to_json(&transcript, Reader::Staff);
    json["waits"] = state.find_pending(&call).is_some().into();
    json["decision"] = json!(state.decision_on(&call));
    json["run_status"] = json!(state.status());
    if let Some(step) = state.step_of_decided(&call)
        && let Detail::Tool { result, error, .. } = &step.detail
    {
        json["result"] = json!(result);
        json["error"] = json!(error);
    }
    Ok(Json(json))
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
    args: Option<Map<String, Value>>,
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
    let decision = Decision {
        approved: body.decision == Choice::Approve,
        reason: body.reason,
        changes: body.args.unwrap_or_default(),
        by: staff_name(body.by),
        time: engine::now(),
    };
    Ok(Json(service.decide(&call, decision).await?))
}

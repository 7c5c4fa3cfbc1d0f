//! `/v1/runs`: the command line's result object and events, over HTTP.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::access::Role;
use super::error::{ApiError, Body};
use super::live::{self, Narrator};
use super::{Shared, header, vars_of};
use crate::engine::Update;
use crate::journal::{Report, view};
use crate::render::events::PublicEvent;
use crate::serve::Service;
use crate::serve::service::Order;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewRun {
    message: String,
    session: Option<String>,
    vars: Option<Map<String, Value>>,
    #[serde(default)]
    stream: bool,
}

pub(super) async fn start(
    State(service): Shared,
    Extension(role): Extension<Role>,
    headers: HeaderMap,
    Body(new): Body<NewRun>,
) -> Result<Response, ApiError> {
    let vars = new
        .vars
        .into_iter()
        .flatten()
        .chain(vars_of(&headers)?)
        .collect();
    let session = header(&headers, "x-crumb-session").or(new.session);
    let order = Order {
        message: new.message,
        session,
        vars,
        key: header(&headers, "idempotency-key"),
        ..Order::default()
    };
    if new.stream {
        return live::narrate(
            &service,
            order,
            Events {
                service: service.clone(),
                role,
            },
        )
        .await;
    }
    Ok(Json(role.view(&service, service.accept(order, None).await?.report.await?)).into_response())
}

pub(super) async fn fetch(
    State(service): Shared,
    Extension(role): Extension<Role>,
    Path(run): Path<String>,
) -> Result<Json<Value>, ApiError> {
    let state = service.state(&run).await?;
    let mut result = json!(role.view(&service, state.report()));
    if role == Role::Staff {
        (result["vars"], result["started"]) = (
            state.start.vars.clone(),
            crate::journal::timestamp(state.start.time).into(),
        );
        result["conversation"] = state
            .root()
            .map(|root| view::to_json(&root.view))
            .unwrap_or_default()
            .into();
    }
    Ok(Json(result))
}

pub(super) async fn health(State(service): Shared) -> (StatusCode, &'static str) {
    match service.is_healthy().await {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "unavailable\n"),
    }
}

impl Role {
    fn view(self, service: &Service, report: Report) -> Report {
        if self == Self::Staff {
            report
        } else {
            service.for_caller(report)
        }
    }
}

struct Events {
    service: Arc<Service>,
    role: Role,
}

impl Narrator for Events {
    fn update(&mut self, update: Update) -> Option<String> {
        let update = match (self.role, update) {
            (Role::Staff, _) | (Role::Caller, Update::Started { .. } | Update::Text { .. }) => {
                update
            }
            (Role::Caller, Update::Retry { wait, .. }) => Update::Retry {
                why: "the model's reply failed",
                wait,
            },
            (Role::Caller, _) => return None,
        };
        serde_json::to_string(&PublicEvent::of(update)?).ok()
    }

    async fn finish(self, report: Report) -> Vec<String> {
        serde_json::to_string(&PublicEvent::Result(&self.role.view(&self.service, report)))
            .into_iter()
            .collect()
    }
}

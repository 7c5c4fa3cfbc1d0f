//! The service over HTTP: one file a protocol.

mod a2a;
mod access;
mod error;
mod history;
mod live;
mod openai;
mod runs;
mod staff;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::HeaderMap;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{get, post};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::{Map, Value};

pub use self::access::{Access, Token};
use super::Service;
use super::mcp_team::TeamServer;
use crate::error::Error;
use crate::team::names;

const MAX_BODY: usize = 4 << 20;

type Shared = axum::extract::State<Arc<Service>>;

pub fn router(service: Arc<Service>, access: Access) -> Router {
    let access = Arc::new(access);
    let for_staff = Router::new()
        .route("/v1/runs", get(staff::runs))
        .route("/v1/runs/{id}/trace", get(staff::trace))
        .route("/v1/approvals", get(staff::approvals))
        .route("/v1/approvals/{id}", post(staff::decide))
        .route_layer(from_fn(access::require_staff));
    Router::new()
        .route("/v1/runs", post(runs::start))
        .route("/v1/runs/{id}", get(runs::fetch))
        .route("/v1/chat/completions", post(openai::complete))
        .route("/v1/models", get(openai::models))
        .route("/a2a/message:send", post(a2a::send))
        .route("/a2a/message:stream", post(a2a::stream))
        .route("/a2a/tasks", get(a2a::unsupported))
        .route("/a2a/tasks/{id}", get(a2a::fetch).post(a2a::unsupported))
        .route_service("/mcp", mcp(service.clone()))
        .merge(for_staff)
        .route_layer(from_fn_with_state(access.clone(), access::require_token))
        .route("/", get(staff::page))
        .route("/staff.js", get(staff::script))
        .route("/.well-known/agent-card.json", get(a2a::card))
        .fallback(error::no_such_path)
        .method_not_allowed_fallback(error::no_such_method)
        .layer(from_fn_with_state(access, access::refuse_strangers))
        // A load balancer asks under whatever name it knows.
        .route("/healthz", get(runs::health))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .with_state(service)
}

/// It keeps no session of its own, so any replica can take any request.
fn mcp(service: Arc<Service>) -> StreamableHttpService<TeamServer, NeverSessionManager> {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_max_request_body_bytes(MAX_BODY);
    // `refuse_strangers` has checked both.
    let config = config.disable_allowed_hosts().disable_allowed_origins();
    StreamableHttpService::new(
        move || Ok(TeamServer(service.clone())),
        Arc::default(),
        config,
    )
}

fn header(headers: &HeaderMap, name: &str) -> Option<String> {
    headers
        .get(name)
        .filter(|value| !value.is_empty())
        .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
}

pub(super) fn vars_of(headers: &HeaderMap) -> Result<Map<String, Value>, Error> {
    let vars = header(headers, "x-crumb-vars")
        .map(|json| serde_json::from_str(&json))
        .transpose();
    Ok(vars
        .map_err(|error| Error::usage(format!("X-Crumb-Vars must be a JSON object: {error}")))?
        .unwrap_or_default())
}

impl Service {
    /// Clients put things of their own in `metadata`, so only the names that the team declares are vars.
    /// One that comes close is passed on too, to be refused.
    fn vars_in(&self, headers: &HeaderMap, metadata: &Value) -> Result<Map<String, Value>, Error> {
        let is_meant = |name: &str| {
            self.engine
                .team
                .vars
                .names()
                .any(|var| names::key(var) == names::key(name) || names::is_slip(name, var))
        };
        let declared = metadata
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| is_meant(name));
        // A proxy in front sets the header, and its user must not overrule that.
        Ok(declared
            .map(|(name, value)| (name.clone(), value.clone()))
            .chain(vars_of(headers)?)
            .collect())
    }
}

//! The service over HTTP: one file for each protocol.

mod a2a;
mod access;
mod assets;
mod chat_request;
mod customers;
mod error;
mod history;
mod log;
mod openai;
mod rate_limits;
mod request;
mod runs;
mod session_events;
mod sessions;
mod sse;
mod staff;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{get, post};
use axum::{Extension, Router};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};

pub use self::access::{Access, Token};
pub use self::rate_limits::RateLimits;
use self::request::MAX_BODY;
use super::Service;
use super::mcp_team::TeamServer;

/// Returns every route of the service, behind its access checks.
pub fn router(service: Arc<Service>, access: Access) -> Router {
    let access = Arc::new(access);
    let for_staff = Router::new()
        .route("/v1/runs", get(staff::runs))
        .route("/v1/runs/{id}/trace", get(staff::trace))
        .route("/v1/approvals", get(staff::approvals))
        .route("/v1/runs/{id}/conversation", get(staff::conversation))
        .route(
            "/v1/approvals/{id}",
            get(staff::approval).post(staff::decide),
        )
        .route("/v1/escalations", get(staff::escalations))
        .route("/v1/stats", get(staff::stats))
        .route("/v1/team", get(staff::team))
        .route("/v1/sessions/{name}/take", post(sessions::take))
        .route("/v1/sessions/{name}/reply", post(sessions::reply))
        .route("/v1/sessions/{name}/release", post(sessions::release))
        .route_layer(from_fn(access::require_staff));

    Router::new()
        .route("/v1/runs", post(runs::start))
        .route("/v1/runs/{id}", get(runs::fetch))
        .route("/v1/sessions", post(sessions::open))
        .route("/v1/chat/completions", post(openai::complete))
        .route("/v1/models", get(openai::models))
        .route("/a2a/message:send", post(a2a::send))
        .route("/a2a/message:stream", post(a2a::stream))
        .route("/a2a/tasks", get(a2a::unsupported))
        .route("/a2a/tasks/{id}", get(a2a::fetch).post(a2a::unsupported))
        .route_service("/mcp", mcp(service.clone()))
        .merge(for_staff)
        .route_layer(from_fn_with_state(access.clone(), access::require_token))
        // These take a customer's token too, and check it themselves.
        .route(access::SESSION_ROUTE, get(sessions::read))
        .route(access::EVENTS_ROUTE, get(session_events::stream))
        .route(access::MESSAGES_ROUTE, post(sessions::write))
        .route("/", get(assets::console))
        .route("/console/{file}", get(assets::console_script))
        .route(access::WIDGET_ROUTE, get(assets::widget))
        .route("/.well-known/agent-card.json", get(a2a::card))
        .fallback(error::no_such_path)
        .method_not_allowed_fallback(error::no_such_method)
        .layer(access.cors())
        .layer(Extension(access.clone()))
        .layer(from_fn_with_state(access, access::check_host_and_origin))
        .layer(from_fn(log::log_request))
        // A load balancer asks under whatever name it knows, and too often to log.
        .route("/healthz", get(runs::health))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .with_state(service)
}

/// Returns the MCP endpoint. It keeps no session of its own, so any replica can take any request.
fn mcp(service: Arc<Service>) -> StreamableHttpService<TeamServer, NeverSessionManager> {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_max_request_body_bytes(MAX_BODY);
    // `check_host_and_origin` has checked both.
    let config = config.disable_allowed_hosts().disable_allowed_origins();
    StreamableHttpService::new(
        move || Ok(TeamServer(service.clone())),
        Arc::default(),
        config,
    )
}

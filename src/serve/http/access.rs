//! Authentication, and the checks that keep web pages from reaching the server.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{MatchedPath, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use super::error::ApiError;
use super::rate_limits::RateLimits;
use super::request::{MAX_BODY, body_too_large, header};
use crate::error::Error;
use crate::serve::TokenPolicy;
use crate::serve::random::random_name;

// The only routes that a page of another site may call.
pub(super) const SESSION_ROUTE: &str = "/v1/sessions/{name}";
pub(super) const EVENTS_ROUTE: &str = "/v1/sessions/{name}/events";
pub(super) const MESSAGES_ROUTE: &str = "/v1/sessions/{name}/messages";
pub(super) const WIDGET_ROUTE: &str = "/widget.js";

/// How long a browser may remember that a site is allowed.
const PREFLIGHT_LIFETIME: Duration = Duration::from_secs(600);

/// The tokens and host names that the server accepts.
pub struct Access {
    /// The token of the owner's backend.
    pub caller: Token,
    /// The token that may also decide approvals and read traces.
    pub staff: Token,
    /// Names besides `localhost` under which the server is reached.
    pub hosts: Vec<String>,
    /// Whether the server listens on loopback alone.
    pub is_loopback_only: bool,
    /// The sites whose pages may use the chat box, as browsers name them in `Origin`.
    pub origins: Vec<String>,
    pub customer_tokens: TokenPolicy,
    pub rate_limits: RateLimits,
}

/// A bearer token.
pub struct Token {
    /// The text that a client must send.
    pub value: String,
    /// Whether the server made it up, and so must show it.
    pub is_generated: bool,
}

/// Which token a request came with.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Caller,
    Staff,
}

impl Token {
    /// Uses the token that was given, or makes a random one if that is missing or blank.
    pub fn given_or_generated(given: Option<&str>) -> Result<Self, Error> {
        Ok(
            match given.map(str::trim).filter(|token| !token.is_empty()) {
                Some(token) => Self {
                    value: token.into(),
                    is_generated: false,
                },
                None => Self {
                    value: random_name()?,
                    is_generated: true,
                },
            },
        )
    }

    /// Compares in constant time.
    fn matches(&self, presented: &str) -> bool {
        self.value.as_bytes().ct_eq(presented.as_bytes()).into()
    }
}

impl Access {
    /// Returns whether a `Host` header names this server.
    ///
    /// This guards against DNS rebinding: a hostile page can point a name of its own at this
    /// server, but not an address.
    fn is_own_host(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else {
            return false;
        };
        let name = authority.host().trim_matches(['[', ']']);

        let is_own_address = name
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback() || !self.is_loopback_only);
        let mut own_names = self.hosts.iter().map(String::as_str).chain(["localhost"]);
        is_own_address || own_names.any(|own| own.eq_ignore_ascii_case(name))
    }

    /// Returns the layer that lets the pages of `origins` read their responses.
    pub(super) fn cors(&self) -> CorsLayer {
        let origins = self.origins.iter().filter_map(|origin| origin.parse().ok());
        CorsLayer::new()
            .allow_origin(AllowOrigin::list(origins))
            .allow_methods([Method::GET, Method::POST])
            .allow_headers(AllowHeaders::mirror_request())
            .max_age(PREFLIGHT_LIFETIME)
    }

    /// Returns the role that a token proves, if it is one of the server's own.
    pub(super) fn role(&self, token: &str) -> Option<Role> {
        if self.caller.matches(token) {
            Some(Role::Caller)
        } else if self.staff.matches(token) {
            Some(Role::Staff)
        } else {
            None
        }
    }
}

/// Returns the token of an `Authorization` header, or an empty text if there is none.
pub(super) fn bearer_token(headers: &HeaderMap) -> String {
    let authorization = header(headers, "authorization").unwrap_or_default();
    match authorization.split_once(' ') {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.into(),
        _ => String::new(),
    }
}

/// Returns the `Origin` of a request from the page of another site.
pub(super) fn foreign_origin(headers: &HeaderMap) -> Option<String> {
    let origin = header(headers, "origin")?;
    let host = header(headers, "host").unwrap_or_default();

    let origin_host = origin.split_once("://").map(|(_, host)| host);
    let is_own = origin_host.is_some_and(|it| it.eq_ignore_ascii_case(&host));
    (!is_own).then_some(origin)
}

/// Refuses a request for another host, from another site's page, or with too large a body.
pub(super) async fn check_host_and_origin(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let headers = request.headers();
    let host = header(headers, "host").unwrap_or_default();
    if !access.is_own_host(&host) {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "this server does not go by that Host; name it with --allow-host",
        ));
    }

    if let Some(origin) = foreign_origin(headers) {
        let route = request.extensions().get().map_or("", MatchedPath::as_str);
        let is_for_chat_box =
            [SESSION_ROUTE, EVENTS_ROUTE, MESSAGES_ROUTE, WIDGET_ROUTE].contains(&route);
        if !is_for_chat_box {
            return Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "pages of another Origin may not call this server",
            ));
        }
        if !access.origins.contains(&origin) {
            tracing::warn!(
                origin,
                "a page tried to use the chat box; allow its site with --allow-origin"
            );
            return Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "this Origin may not use the chat box; name it with --allow-origin",
            ));
        }
    }

    let length = header(headers, "content-length").and_then(|length| length.parse::<usize>().ok());
    if length.is_some_and(|length| length > MAX_BODY) {
        return Err(body_too_large());
    }
    Ok(next.run(request).await)
}

/// Refuses a request with no valid token, and gives the others their [`Role`].
pub(super) async fn require_token(
    State(access): State<Arc<Access>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let Some(role) = access.role(&bearer_token(request.headers())) else {
        return Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "send the server's token as `Authorization: Bearer TOKEN`",
        ));
    };

    request.extensions_mut().insert(role);
    Ok(next.run(request).await)
}

/// Refuses a request that did not come with the staff token.
pub(super) async fn require_staff(
    Extension(role): Extension<Role>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    match role {
        Role::Staff => Ok(next.run(request).await),
        Role::Caller => Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "this needs the staff token, CRUMB_STAFF_TOKEN",
        )),
    }
}

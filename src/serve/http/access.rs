//! Authentication, and the checks that keep web pages from reaching the server.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;

use super::error::ApiError;
use super::request::{MAX_BODY, body_too_large, header};
use crate::error::Error;
use crate::serve::random::random_name;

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

    /// Returns the role that an `Authorization` header proves, if any.
    fn role(&self, authorization: &str) -> Option<Role> {
        let (scheme, token) = authorization.split_once(' ')?;
        if !scheme.eq_ignore_ascii_case("bearer") {
            None
        } else if self.caller.matches(token) {
            Some(Role::Caller)
        } else if self.staff.matches(token) {
            Some(Role::Staff)
        } else {
            None
        }
    }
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

    if let Some(origin) = header(headers, "origin") {
        let is_same_site = origin
            .split_once("://")
            .is_some_and(|(_, origin_host)| origin_host.eq_ignore_ascii_case(&host));
        if !is_same_site {
            return Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "pages of another Origin may not call this server",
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
    let authorization = header(request.headers(), "authorization").unwrap_or_default();
    let Some(role) = access.role(&authorization) else {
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

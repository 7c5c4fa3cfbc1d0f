//! Who may come in.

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
use super::{MAX_BODY, header};
use crate::error::Error;
use crate::serve::service::unguessable;

pub struct Access {
    pub caller: Token,
    pub staff: Token,
    /// Names besides `localhost` under which the server is reached.
    pub hosts: Vec<String>,
    pub is_loopback_only: bool,
}

pub struct Token {
    pub value: String,
    pub is_generated: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Caller,
    Staff,
}

impl Token {
    pub fn given_or_generated(given: Option<&str>) -> Result<Self, Error> {
        let given = given.map(str::trim).filter(|token| !token.is_empty());
        Ok(Self {
            value: given.map_or_else(unguessable, |token| Ok(token.into()))?,
            is_generated: given.is_none(),
        })
    }

    fn is(&self, shown: &str) -> bool {
        self.value.as_bytes().ct_eq(shown.as_bytes()).into()
    }
}

impl Access {
    /// A hostile page can point a name of its own at this server, but not an address.
    fn is_own(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else {
            return false;
        };
        let name = authority.host().trim_matches(['[', ']']);
        name.parse()
            .is_ok_and(|address: IpAddr| address.is_loopback() || !self.is_loopback_only)
            || self
                .hosts
                .iter()
                .map(String::as_str)
                .chain(["localhost"])
                .any(|own| own.eq_ignore_ascii_case(name))
    }
}

pub(super) async fn refuse_strangers(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let host = header(request.headers(), "host").unwrap_or_default();
    if !access.is_own(&host) {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "this server does not go by that Host; name it with --allow-host",
        ));
    }
    if header(request.headers(), "origin").is_some_and(|origin| {
        origin
            .split_once("://")
            .is_none_or(|(_, from)| !from.eq_ignore_ascii_case(&host))
    }) {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "pages of another Origin may not call this server",
        ));
    }
    if header(request.headers(), "content-length")
        .and_then(|length| length.parse().ok())
        .is_some_and(|length: usize| length > MAX_BODY)
    {
        return Err(ApiError::too_large());
    }
    Ok(next.run(request).await)
}

pub(super) async fn require_token(
    State(access): State<Arc<Access>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let credentials = header(request.headers(), "authorization").unwrap_or_default();
    let role = match credentials
        .split_once(' ')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
    {
        Some((_, token)) if access.caller.is(token) => Role::Caller,
        Some((_, token)) if access.staff.is(token) => Role::Staff,
        _ => {
            return Err(ApiError::new(
                StatusCode::UNAUTHORIZED,
                "send the server's token as `Authorization: Bearer TOKEN`",
            ));
        }
    };
    request.extensions_mut().insert(role);
    Ok(next.run(request).await)
}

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

//! Who may open the session that a request's path names.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;

use super::access::{Access, Role, bearer_token, foreign_origin};
use super::error::ApiError;
use crate::render::transcript::Reader;
use crate::serve::Service;

/// A request's right to one session. Extracting it checks the token.
pub(super) struct Visitor {
    pub session: String,
    pub reader: Reader,
    /// When the token expires, in Unix milliseconds, if it is a customer's.
    pub customer_until: Option<u64>,
}

impl FromRequestParts<Arc<Service>> for Visitor {
    type Rejection = ApiError;

    async fn from_request_parts(
        request: &mut Parts,
        service: &Arc<Service>,
    ) -> Result<Self, ApiError> {
        let Path(session) = Path::<String>::from_request_parts(request, service)
            .await
            .map_err(|rejection| ApiError::invalid(rejection.body_text()))?;
        let Some(access) = request.extensions.get::<Arc<Access>>() else {
            return Err(unauthorized());
        };

        let token = bearer_token(&request.headers);
        let (reader, customer_until) = match access.role(&token) {
            Some(_) if foreign_origin(&request.headers).is_some() => {
                let message = "a page must use a customer token, from POST /v1/sessions";
                return Err(ApiError::new(StatusCode::FORBIDDEN, message));
            }
            Some(Role::Staff) => (Reader::Staff, None),
            Some(Role::Caller) => (Reader::Customer, None),
            None => {
                let expiry = service.token_expiry(&token, &session, &access.customer_tokens);
                let expires = expiry.await?.ok_or_else(unauthorized)?;
                access.rate_limits.count_request(&session)?;
                (Reader::Customer, Some(expires))
            }
        };

        Ok(Self {
            session,
            reader,
            customer_until,
        })
    }
}

fn unauthorized() -> ApiError {
    ApiError::new(
        StatusCode::UNAUTHORIZED,
        "this token does not open this session, or has expired",
    )
}

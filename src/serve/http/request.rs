//! Reading a request's headers and body.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Query, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use serde::de::DeserializeOwned;

use super::error::ApiError;
use crate::serve::Service;

/// The largest request body, in bytes.
pub(super) const MAX_BODY: usize = 4 << 20;

/// How a handler takes the service.
pub(super) type ServiceState = State<Arc<Service>>;

/// Returns a header's text, or None if it is missing or empty.
pub(super) fn header(headers: &HeaderMap, name: &str) -> Option<String> {
    let value = headers.get(name).filter(|value| !value.is_empty())?;
    Some(String::from_utf8_lossy(value.as_bytes()).into_owned())
}

pub(super) fn body_too_large() -> ApiError {
    let message = format!("the body is larger than the limit of {} MB", MAX_BODY >> 20);
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

pub(super) fn invalid_body(error: serde_json::Error) -> ApiError {
    ApiError::invalid(format!("the body is not valid: {error}"))
}

/// The parameters of a URL's query.
pub(super) struct Parameters<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, ApiError> {
        match Query::try_from_uri(&request.uri) {
            Ok(Query(parameters)) => Ok(Self(parameters)),
            Err(rejection) => Err(ApiError::invalid(rejection.body_text())),
        }
    }
}

/// A JSON body, whatever its content type: `curl -d` calls it a form.
pub(super) struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let bytes = match Bytes::from_request(request, state).await {
            Ok(bytes) => bytes,
            Err(rejection) if rejection.status() == StatusCode::PAYLOAD_TOO_LARGE => {
                return Err(body_too_large());
            }
            Err(rejection) => return Err(ApiError::new(rejection.status(), rejection.body_text())),
        };

        // Where every field is optional, so is the body.
        let json: &[u8] = if bytes.is_empty() { b"{}" } else { &bytes };
        serde_json::from_slice(json).map(Self).map_err(invalid_body)
    }
}

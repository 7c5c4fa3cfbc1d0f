//! A request that started no run, in the shape that OpenAI's clients read too.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::MAX_BODY;
use crate::error::{Error, ErrorKind};
use crate::serve::service::Refusal;

pub(super) struct ApiError {
    status: StatusCode,
    message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn too_large() -> Self {
        Self::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is larger than the limit of {} MB", MAX_BODY >> 20),
        )
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let status = match &refusal {
            Refusal::NotFound => StatusCode::NOT_FOUND,
            Refusal::Full => StatusCode::TOO_MANY_REQUESTS,
            Refusal::Stopping
            | Refusal::Failed(Error {
                kind: ErrorKind::Store,
                ..
            }) => StatusCode::SERVICE_UNAVAILABLE,
            Refusal::Failed(Error {
                kind: ErrorKind::Usage,
                ..
            }) => StatusCode::BAD_REQUEST,
            Refusal::Paused
            | Refusal::Failed(Error {
                kind: ErrorKind::Busy,
                ..
            }) => StatusCode::CONFLICT,
            Refusal::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, refusal.message())
    }
}

impl From<Error> for ApiError {
    fn from(failure: Error) -> Self {
        Refusal::from(failure).into()
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some(("www-authenticate", "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some(("retry-after", "1"))
            }
            _ => None,
        };
        let body = json!({"error": {"code": self.status.as_u16(), "message": self.message}});
        (self.status, AppendHeaders(advice), Json(body)).into_response()
    }
}

pub(super) async fn no_such_path() -> ApiError {
    ApiError::new(
        StatusCode::NOT_FOUND,
        "there is no such path; runs start at POST /v1/runs",
    )
}

pub(super) async fn no_such_method() -> ApiError {
    ApiError::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "this path takes another method",
    )
}

/// A JSON body, whatever its content type: `curl -d` calls it a form.
pub(super) struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let bytes = Bytes::from_request(request, state)
            .await
            .map_err(|refused| match refused.status() {
                StatusCode::PAYLOAD_TOO_LARGE => ApiError::too_large(),
                status => ApiError::new(status, refused.body_text()),
            })?;
        serde_json::from_slice(&bytes)
            .map(Self)
            .map_err(|error| ApiError::invalid(format!("the body is not valid: {error}")))
    }
}

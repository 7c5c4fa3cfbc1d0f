//! The answer to a request that started no run, in a shape that OpenAI's clients read too.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde_json::json;

use crate::error::{Error, ErrorKind};
use crate::serve::submission::Refusal;

/// An HTTP status with a message for the caller.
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
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let status = match &refusal {
            Refusal::NotFound => StatusCode::NOT_FOUND,
            Refusal::Full => StatusCode::TOO_MANY_REQUESTS,
            Refusal::Stopping => StatusCode::SERVICE_UNAVAILABLE,
            Refusal::Paused => StatusCode::CONFLICT,
            Refusal::Failed(error) => match error.kind {
                ErrorKind::Store => StatusCode::SERVICE_UNAVAILABLE,
                ErrorKind::Usage | ErrorKind::Guardrail => StatusCode::BAD_REQUEST,
                ErrorKind::Busy => StatusCode::CONFLICT,
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            },
        };
        Self::new(status, refusal.message())
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Refusal::from(error).into()
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let extra_header = match self.status {
            StatusCode::UNAUTHORIZED => Some(("www-authenticate", "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some(("retry-after", "1"))
            }
            _ => None,
        };

        let body = json!({"error": {"code": self.status.as_u16(), "message": self.message}});
        (self.status, AppendHeaders(extra_header), Json(body)).into_response()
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

//! `/v1/sessions`: a conversation for its customer, and its takeover by staff.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::access::Access;
use super::customers::Visitor;
use super::error::ApiError;
use super::request::{Body, ServiceState, header};
use crate::error::{Error, ErrorKind};
use crate::journal::{StaffActionKind, timestamp};
use crate::render::transcript::{Reader, Transcript};
use crate::serve::random::random_name;
use crate::serve::submission::Refusal;
use crate::serve::{Service, vars};

/// The longest message from a customer's token, in characters.
const MAX_MESSAGE: usize = 4000;

type Answer = Result<Json<Value>, ApiError>;

/// The body of `POST /v1/sessions`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewToken {
    session: Option<String>,
    vars: Option<Map<String, Value>>,
}

/// `POST /v1/sessions`
pub(super) async fn open(
    State(service): ServiceState,
    Extension(access): Extension<Arc<Access>>,
    headers: HeaderMap,
    Body(body): Body<NewToken>,
) -> Answer {
    let session = match body.session {
        Some(name) => name,
        None => random_name()?,
    };
    let mut vars = body.vars.unwrap_or_default();
    vars.extend(vars::from_header(&headers)?);

    let (token, expires) = service
        .issue_token(&session, vars, &access.customer_tokens)
        .await?;
    Ok(Json(
        json!({"session": session, "token": token, "expires": timestamp(expires)}),
    ))
}

/// `GET /v1/sessions/NAME`
pub(super) async fn read(State(service): ServiceState, visitor: Visitor) -> Answer {
    show(&service, &visitor.session, visitor.reader).await
}

async fn show(service: &Service, session: &str, reader: Reader) -> Answer {
    let transcript = service.transcript(session, reader).await?;
    let mut conversation = to_json(&transcript, reader);
    conversation["session"] = session.into();
    Ok(Json(conversation))
}

/// Returns a conversation, with what `reader` may know of it.
pub(super) fn to_json(transcript: &Transcript, reader: Reader) -> Value {
    let state = &transcript.state;
    let mut json = json!({
        "session": state.start.session,
        "status": transcript.status(),
        "entries": transcript.items,
    });

    if reader == Reader::Staff {
        json["vars"] = state.start.vars.clone();
        json["state"] = state.session_state.values.clone().into();
        json["takeover"] = json!(state.takeover);
        json["pending"] = json!(Vec::from_iter(state.pending.values()));
    }
    json
}

/// The body of `POST /v1/sessions/NAME/messages`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewMessage {
    message: String,
}

/// `POST /v1/sessions/NAME/messages`
pub(super) async fn write(
    State(service): ServiceState,
    Extension(access): Extension<Arc<Access>>,
    visitor: Visitor,
    headers: HeaderMap,
    Body(NewMessage { message }): Body<NewMessage>,
) -> Answer {
    let is_customer = visitor.customer_until.is_some();
    if is_customer {
        if message.chars().count() > MAX_MESSAGE {
            let reason = format!("a message may have at most {MAX_MESSAGE} characters");
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
        }
        access.rate_limits.count_message(&visitor.session)?;
    }
    if message.trim().is_empty() {
        return Err(ApiError::invalid("the message is empty"));
    }

    let key = header(&headers, "idempotency-key");
    match service.write(&visitor.session, message, key).await {
        Ok(()) => show(&service, &visitor.session, visitor.reader).await,
        Err(Refusal::Failed(error)) if is_customer => Err(without_details(&service, error).into()),
        Err(refusal) => Err(refusal.into()),
    }
}

/// Returns an error whose message a customer may read, and logs the one that it replaces.
fn without_details(service: &Service, error: Error) -> Error {
    if matches!(
        error.kind,
        ErrorKind::Guardrail | ErrorKind::Busy | ErrorKind::Store
    ) {
        return error;
    }

    tracing::error!(error = error.message, "a customer's message was refused");
    Error::usage(service.engine.team.messages.failed_in_chat())
}

/// The body of `POST /v1/sessions/NAME/take`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Take {
    by: Option<String>,
}

/// `POST /v1/sessions/NAME/take`
pub(super) async fn take(
    State(service): ServiceState,
    Path(session): Path<String>,
    headers: HeaderMap,
    Body(body): Body<Take>,
) -> Answer {
    act(&service, &session, StaffActionKind::Take, body.by, &headers).await
}

/// The body of `POST /v1/sessions/NAME/reply`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reply {
    message: String,
    by: Option<String>,
}

/// `POST /v1/sessions/NAME/reply`
pub(super) async fn reply(
    State(service): ServiceState,
    Path(session): Path<String>,
    headers: HeaderMap,
    Body(body): Body<Reply>,
) -> Answer {
    act(
        &service,
        &session,
        StaffActionKind::Reply(body.message),
        body.by,
        &headers,
    )
    .await
}

/// The body of `POST /v1/sessions/NAME/release`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Release {
    to: Option<String>,
    by: Option<String>,
}

/// `POST /v1/sessions/NAME/release`
pub(super) async fn release(
    State(service): ServiceState,
    Path(session): Path<String>,
    headers: HeaderMap,
    Body(body): Body<Release>,
) -> Answer {
    act(
        &service,
        &session,
        StaffActionKind::Release(body.to),
        body.by,
        &headers,
    )
    .await
}

async fn act(
    service: &Service,
    session: &str,
    kind: StaffActionKind,
    by: Option<String>,
    headers: &HeaderMap,
) -> Answer {
    if service.latest_run(session).await?.is_none() {
        return Err(ApiError::new(
            StatusCode::NOT_FOUND,
            "this team has no such session",
        ));
    }

    let key = header(headers, "idempotency-key");
    service
        .act_as_staff(session, kind, staff_name(by), key)
        .await?;
    show(service, session, Reader::Staff).await
}

/// Returns the name under which an action of staff is stored.
pub(super) fn staff_name(by: Option<String>) -> String {
    by.filter(|name| !name.trim().is_empty())
        .unwrap_or_else(|| "staff".into())
}

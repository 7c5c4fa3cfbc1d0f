//! `http`: a request built from values that cannot change where it goes.

use std::cell::LazyCell;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION, RETRY_AFTER};
use reqwest::{Method, Response, StatusCode, Url};
use serde_json::Value;

use crate::journal::{Attachment, Outcome, Output, ToolStatus};
use crate::net::{self, MAX_REDIRECTS, Net};
use crate::planner::Job;
use crate::team::{Http, as_text};
use crate::text;

const ERROR_BODY: usize = 2000;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(30);

pub(super) struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Value>,
}

pub(super) async fn run(http: &Http, timeout: Duration, job: &Job, net: &Net) -> Outcome {
    match request(http, job) {
        Ok(request) => send(request, timeout, job, net).await,
        Err(why) => Outcome::PermanentError(why),
    }
}

fn request(http: &Http, job: &Job) -> Result<Request, String> {
    let method: Method = http
        .method
        .parse()
        .map_err(|_| format!("`{}` is not an HTTP method", http.method))?;
    let (mut url, headers) = place(http, job)?;
    let in_url = LazyCell::new(|| http.url.names());
    let has_body = !matches!(method, Method::GET | Method::HEAD);
    let query = http
        .query
        .as_ref()
        .map(|query| query.value(&job.scope))
        .transpose()?;
    for (name, value) in query
        .as_ref()
        .or((!has_body).then_some(&job.input))
        .and_then(Value::as_object)
        .into_iter()
        .flatten()
    {
        // A second value for a name would let a model overrule one that the URL fixes.
        if query.is_none()
            && (url.query_pairs().any(|(fixed, _)| fixed == *name)
                || in_url.contains(&format!("args.{name}")))
        {
            continue;
        }
        for value in value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
            .iter()
            .filter(|value| !value.is_null())
        {
            url.query_pairs_mut()
                .append_pair(name, &as_text(value.clone()));
        }
    }
    let body = http
        .json
        .as_ref()
        .map(|json| json.value(&job.scope))
        .transpose()?
        .or_else(|| has_body.then(|| (*job.input).clone()));
    Ok(Request {
        method,
        url,
        headers,
        body,
    })
}

/// Where the request goes, and with which headers.
pub(super) fn place(http: &Http, job: &Job) -> Result<(Url, HeaderMap), String> {
    let written = http.url.text(&job.scope)?;
    check_path(&written, http.url.source())?;
    let headers = http
        .headers
        .iter()
        .map(|(name, value)| Ok((name.clone(), value.text(&job.scope)?)))
        .collect::<Result<Vec<_>, String>>()?;
    Ok((net::url(&written)?, net::headers(&headers)?))
}

/// Servers read `..` as a step up even when it is encoded, and `/orders/` as all orders.
fn check_path(rendered: &str, source: &str) -> Result<(), String> {
    let odd_segments = |url: &str| {
        let path = url.split(['?', '#']).next().unwrap_or(url);
        let path = path
            .split_once("://")
            .filter(|(scheme, _)| !scheme.contains('/'))
            .map_or(path, |(_, rest)| rest);
        path.split('/')
            .filter(|segment| ["", ".", ".."].contains(segment))
            .count()
    };
    if odd_segments(rendered) > odd_segments(source) {
        return Err(
            "a value in the URL's path is empty, `.` or `..`, which would name another resource"
                .into(),
        );
    }
    Ok(())
}

pub(super) async fn send(mut request: Request, timeout: Duration, job: &Job, net: &Net) -> Outcome {
    if let Ok(key) = HeaderValue::from_str(&job.idempotency_key()) {
        request
            .headers
            .entry(HeaderName::from_static("idempotency-key"))
            .or_insert(key);
    }
    let exchange = async {
        let response = follow_redirects(request, net).await?;
        let wait = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        Ok((
            read(response, job.idempotent).await,
            wait.map(Duration::from_secs),
        ))
    };
    match tokio::time::timeout(timeout, exchange).await {
        Ok(Ok((outcome @ Outcome::TransientError(_), Some(wait)))) if job.may_retry => {
            tokio::time::sleep(MAX_RETRY_AFTER.min(wait)).await;
            outcome
        }
        Ok(Ok((outcome, _)) | Err(outcome)) => outcome,
        Err(_) => super::timed_out(timeout),
    }
}

/// Only within one origin, so that headers go nowhere else, and only where the request stays as it is.
pub(super) async fn follow_redirects(request: Request, net: &Net) -> Result<Response, Outcome> {
    let Request {
        method,
        mut url,
        headers,
        body,
    } = request;
    for _ in 0..=MAX_REDIRECTS {
        let mut builder = net
            .client(&url)
            .map_err(Outcome::PermanentError)?
            .request(method.clone(), url.clone())
            .headers(headers.clone());
        if let Some(body) = &body {
            builder = builder.json(body);
        }
        let response = builder.send().await.map_err(|error| {
            let never_sent = error.is_connect();
            let why = format!(
                "{} did not answer: {}",
                net::shown(&url),
                text::with_causes(&error.without_url())
            );
            if never_sent {
                Outcome::TransientError(why)
            } else {
                Outcome::Unknown(why)
            }
        })?;
        let keeps_request =
            method == Method::GET || matches!(response.status().as_u16(), 307 | 308);
        match net::redirect(&response).filter(|next| keeps_request && next.origin() == url.origin())
        {
            Some(next) => url = next,
            None => return Ok(response),
        }
    }
    Err(Outcome::PermanentError(format!(
        "it was redirected more than {MAX_REDIRECTS} times"
    )))
}

pub(super) async fn read(response: Response, idempotent: bool) -> Outcome {
    let (status, headers) = (response.status(), response.headers().clone());
    if status.is_success() {
        let is_image = headers
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"image/"));
        return match net::body(response).await {
            Ok(body) if is_image && let Some(image) = Attachment::of("image", &body) => {
                Outcome::Done(Output::image(image))
            }
            Ok(body) => Outcome::Done(Output::new(
                ToolStatus::Succeeded,
                net::text(&headers, &body),
            )),
            Err(why) => Outcome::Unknown(format!("HTTP {status}, but {why}")),
        };
    }
    let moved = headers
        .get(LOCATION)
        .and_then(|place| place.to_str().ok())
        .map(|place| format!(" to {place}, which is not followed"));
    let why = format!(
        "HTTP {status}{}: {}",
        moved.unwrap_or_default(),
        net::body_start(response, ERROR_BODY).await.trim()
    );
    match status {
        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => Outcome::TransientError(why),
        // A gateway cannot know what became of the request behind it.
        StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => Outcome::Unknown(why),
        _ if status.is_server_error() && idempotent => Outcome::TransientError(why),
        _ => Outcome::PermanentError(why),
    }
}

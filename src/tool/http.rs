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

const MAX_ERROR_BODY_BYTES: usize = 2000;
/// The longest `Retry-After` delay that is honoured.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(30);

/// A rendered request, which can be sent again after a redirect.
pub(super) struct Request {
    /// The HTTP method.
    pub method: Method,
    /// The URL, including its query.
    pub url: Url,
    /// The headers, which may hold credentials.
    pub headers: HeaderMap,
    /// The JSON body, if there is one.
    pub body: Option<Value>,
}

/// Performs an `http` action.
pub(super) async fn run(http: &Http, timeout: Duration, job: &Job, net: &Net) -> Outcome {
    match build_request(http, job) {
        Ok(request) => send(request, timeout, job, net).await,
        Err(reason) => Outcome::PermanentError(reason),
    }
}

/// Renders the request. Unless the action says otherwise, the job's input is the query of a GET
/// or HEAD, and the body of any other method.
fn build_request(http: &Http, job: &Job) -> Result<Request, String> {
    let method: Method = http
        .method
        .parse()
        .map_err(|_| format!("`{}` is not an HTTP method", http.method))?;
    let has_body = !matches!(method, Method::GET | Method::HEAD);
    let (mut url, headers) = url_and_headers(http, job)?;

    if let Some(query) = &http.query {
        let query = query.value(&job.scope)?;
        for (name, value) in query.as_object().into_iter().flatten() {
            append_query_parameter(&mut url, name, value);
        }
    } else if !has_body {
        append_input_as_query(&mut url, http, &job.input);
    }

    let body = match &http.json {
        Some(json) => Some(json.value(&job.scope)?),
        None if has_body => Some((*job.input).clone()),
        None => None,
    };
    Ok(Request {
        method,
        url,
        headers,
        body,
    })
}

/// Adds the fields of `input` to the query, except those that the URL already has or uses.
fn append_input_as_query(url: &mut Url, http: &Http, input: &Value) {
    let template_variables = LazyCell::new(|| http.url.names());

    for (name, value) in input.as_object().into_iter().flatten() {
        // A second value for a name would let a model overrule one that the URL fixes.
        let is_fixed = url.query_pairs().any(|(fixed, _)| fixed == *name);
        if is_fixed || template_variables.contains(&format!("args.{name}")) {
            continue;
        }
        append_query_parameter(url, name, value);
    }
}

/// Adds `name=value` to the query. A list repeats the name, and nulls are left out.
fn append_query_parameter(url: &mut Url, name: &str, value: &Value) {
    let values = match value {
        Value::Array(items) => items.as_slice(),
        one => std::slice::from_ref(one),
    };
    for value in values.iter().filter(|value| !value.is_null()) {
        url.query_pairs_mut()
            .append_pair(name, &as_text(value.clone()));
    }
}

/// Renders the action's URL and headers.
pub(super) fn url_and_headers(http: &Http, job: &Job) -> Result<(Url, HeaderMap), String> {
    let url = http.url.text(&job.scope)?;
    check_path(&url, http.url.source())?;

    let mut headers = Vec::new();
    for (name, value) in &http.headers {
        headers.push((name.clone(), value.text(&job.scope)?));
    }
    Ok((net::url(&url)?, net::headers(&headers)?))
}

/// Refuses a URL in which rendering added an empty or dot segment. Servers read `..` as a step up
/// even when it is encoded, and `/orders/` as all orders.
fn check_path(rendered: &str, source: &str) -> Result<(), String> {
    if count_empty_or_dot_segments(rendered) > count_empty_or_dot_segments(source) {
        return Err(
            "a value in the URL's path is empty, `.` or `..`, which would name another resource"
                .into(),
        );
    }
    Ok(())
}

fn count_empty_or_dot_segments(url: &str) -> usize {
    let before_query = url.split(['?', '#']).next().unwrap_or(url);
    let host_and_path = match before_query.split_once("://") {
        Some((scheme, rest)) if !scheme.contains('/') => rest,
        _ => before_query,
    };
    host_and_path
        .split('/')
        .filter(|segment| ["", ".", ".."].contains(segment))
        .count()
}

/// Sends the request with the job's idempotency key. If a retry will follow, this also waits for
/// the response's `Retry-After`.
async fn send(mut request: Request, timeout: Duration, job: &Job, net: &Net) -> Outcome {
    if let Ok(key) = HeaderValue::from_str(&job.idempotency_key()) {
        request
            .headers
            .entry(HeaderName::from_static("idempotency-key"))
            .or_insert(key);
    }

    let exchange = async {
        match follow_redirects(request, net).await {
            Ok(response) => {
                let delay = retry_after(&response);
                (read_outcome(response, job.idempotent).await, delay)
            }
            Err(outcome) => (outcome, None),
        }
    };
    let Ok((outcome, delay)) = tokio::time::timeout(timeout, exchange).await else {
        return super::timed_out(timeout);
    };

    let will_retry = job.may_retry && matches!(outcome, Outcome::TransientError(_));
    if will_retry && let Some(delay) = delay {
        tokio::time::sleep(MAX_RETRY_AFTER.min(delay)).await;
    }
    outcome
}

/// Returns the response's `Retry-After`, if it is a number of seconds.
fn retry_after(response: &Response) -> Option<Duration> {
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    seconds.parse().ok().map(Duration::from_secs)
}

/// Sends the request, and follows the redirects that keep its method and body. It stays within one
/// origin, so that the headers go nowhere else.
pub(super) async fn follow_redirects(request: Request, net: &Net) -> Result<Response, Outcome> {
    let Request {
        method,
        mut url,
        headers,
        body,
    } = request;

    for _ in 0..=MAX_REDIRECTS {
        let client = net.client(&url).map_err(Outcome::PermanentError)?;
        let mut builder = client
            .request(method.clone(), url.clone())
            .headers(headers.clone());
        if let Some(body) = &body {
            builder = builder.json(body);
        }
        let response = builder
            .send()
            .await
            .map_err(|error| send_error_outcome(&url, error))?;

        let keeps_request =
            method == Method::GET || matches!(response.status().as_u16(), 307 | 308);
        match net::redirect(&response) {
            Some(next) if keeps_request && next.origin() == url.origin() => url = next,
            _ => return Ok(response),
        }
    }

    Err(Outcome::PermanentError(format!(
        "it was redirected more than {MAX_REDIRECTS} times"
    )))
}

/// Classifies a request that got no response. Only one that never connected is safe to repeat.
fn send_error_outcome(url: &Url, error: reqwest::Error) -> Outcome {
    let never_sent = error.is_connect();
    let reason = format!(
        "{} did not answer: {}",
        net::display_url(url),
        text::with_causes(&error.without_url())
    );
    if never_sent {
        Outcome::TransientError(reason)
    } else {
        Outcome::Unknown(reason)
    }
}

/// Reads a response into an outcome. Most server errors are transient only if the call is
/// `idempotent`.
pub(super) async fn read_outcome(response: Response, idempotent: bool) -> Outcome {
    let status = response.status();
    let headers = response.headers().clone();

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
            Err(reason) => Outcome::Unknown(format!("HTTP {status}, but {reason}")),
        };
    }

    let redirect_note = headers
        .get(LOCATION)
        .and_then(|location| location.to_str().ok())
        .map(|location| format!(" to {location}, which is not followed"));
    let reason = format!(
        "HTTP {status}{}: {}",
        redirect_note.unwrap_or_default(),
        net::body_start(response, MAX_ERROR_BODY_BYTES).await.trim()
    );
    match status {
        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => {
            Outcome::TransientError(reason)
        }
        // A gateway cannot know what became of the request behind it.
        StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => Outcome::Unknown(reason),
        _ if status.is_server_error() && idempotent => Outcome::TransientError(reason),
        _ => Outcome::PermanentError(reason),
    }
}

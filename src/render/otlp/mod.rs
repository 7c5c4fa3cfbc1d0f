//! Exports traces over OTLP/HTTP.
//!
//! Export is off unless the standard `OTEL_*` variables name a collector. A background task does
//! the sending, so it never delays a run.

mod spans;

use std::sync::OnceLock;
use std::time::Duration;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use percent_encoding::percent_decode_str;
use prost::Message;
use serde_json::{Map, Value, json};
use tokio::sync::{mpsc, oneshot};

use super::output;
use crate::journal::State;
use crate::net::{self, Net};
use crate::{engine, text};

/// How many runs may wait to be exported. Any more are dropped.
const QUEUE_CAPACITY: usize = 4096;
/// The most runs that are sent in one request.
const BATCH_SIZE: usize = 128;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the program waits for the collector at its end, unless a timeout is set.
const DEFAULT_FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// An item in the exporter's queue.
enum ExportTask {
    /// The spans of one run.
    Spans(Vec<Value>),
    /// A request to be notified once everything queued earlier has been sent.
    Flush(oneshot::Sender<()>),
}

/// The exporter's queue, set on first use. It holds `None` if export is off.
static EXPORTER: OnceLock<Option<mpsc::Sender<ExportTask>>> = OnceLock::new();

/// Returns the variable `OTEL_{name}`, or `None` if it is unset or empty.
fn otel_variable(name: &str) -> Option<String> {
    std::env::var(format!("OTEL_{name}"))
        .ok()
        .filter(|value| !value.is_empty())
}

/// Returns an exporter setting for traces, or else the one for all signals.
fn exporter_setting(name: &str) -> Option<String> {
    otel_variable(&format!("EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| otel_variable(&format!("EXPORTER_OTLP_{name}")))
}

fn timeout() -> Option<Duration> {
    exporter_setting("TIMEOUT")?
        .parse()
        .ok()
        .map(Duration::from_millis)
}

/// Parses a percent-encoded list of the form `name=value,name=value`.
fn parse_pairs(list: Option<String>) -> Vec<(String, String)> {
    let decoded = |text: &str| {
        percent_decode_str(text.trim())
            .decode_utf8_lossy()
            .into_owned()
    };
    list.iter()
        .flat_map(|list| list.split(','))
        .filter_map(|pair| pair.split_once('='))
        .map(|(name, value)| (decoded(name), decoded(value)))
        .collect()
}

/// Queues the spans of a run that has stopped. Does nothing if export is off or the queue is full.
pub fn export(state: &State) {
    let Some(exporter) = EXPORTER.get_or_init(start_exporter) else {
        return;
    };

    let capture = otel_variable("INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
        .unwrap_or_default()
        .to_lowercase();
    let with_text = capture == "true" || capture.starts_with("span");

    let spans = spans::spans(state, engine::now(), with_text);
    let _ = exporter.try_send(ExportTask::Spans(spans));
}

/// Waits until the queued spans have been sent, and warns if that times out.
pub async fn flush() {
    let Some(Some(exporter)) = EXPORTER.get() else {
        return;
    };

    let (notify, notified) = oneshot::channel();
    let flushed = async {
        let _ = exporter.send(ExportTask::Flush(notify)).await;
        let _ = notified.await;
    };

    let limit = timeout().unwrap_or(DEFAULT_FLUSH_TIMEOUT);
    if tokio::time::timeout(limit, flushed).await.is_err() {
        output::warning(
            "the OpenTelemetry collector did not answer in time; \
             OTEL_EXPORTER_OTLP_TIMEOUT gives it longer",
        );
    }
}

/// Spawns the background task and returns its queue, or `None` if export is off.
fn start_exporter() -> Option<mpsc::Sender<ExportTask>> {
    let is_disabled =
        otel_variable("SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let uses_other_exporter =
        otel_variable("TRACES_EXPORTER").is_some_and(|names| !names.contains("otlp"));
    if is_disabled || uses_other_exporter {
        return None;
    }

    let endpoint = otel_variable("EXPORTER_OTLP_TRACES_ENDPOINT").or_else(|| {
        let base = otel_variable("EXPORTER_OTLP_ENDPOINT")?;
        Some(format!("{}/v1/traces", base.trim_end_matches('/')))
    })?;

    let (exporter, queue) = mpsc::channel(QUEUE_CAPACITY);
    tokio::spawn(export_batches(endpoint, queue));
    Some(exporter)
}

/// Sends queued spans in batches. Only the first failure is reported.
async fn export_batches(endpoint: String, mut queue: mpsc::Receiver<ExportTask>) {
    let net = Net::default();
    let mut tasks = Vec::new();
    let mut has_warned = false;

    while queue.recv_many(&mut tasks, BATCH_SIZE).await > 0 {
        let mut spans = Vec::new();
        let mut flush_waiters = Vec::new();
        for task in tasks.drain(..) {
            match task {
                ExportTask::Spans(run_spans) => spans.extend(run_spans),
                ExportTask::Flush(waiter) => flush_waiters.push(waiter),
            }
        }

        if !spans.is_empty() {
            let sent = send(&net, &endpoint, spans).await;
            if let Err(reason) = sent
                && !has_warned
            {
                has_warned = true;
                output::warning(&format!("the trace was not exported: {reason}"));
            }
        }

        for waiter in flush_waiters {
            let _ = waiter.send(());
        }
    }
}

/// Posts one batch of spans to the collector.
async fn send(net: &Net, endpoint: &str, spans: Vec<Value>) -> Result<(), String> {
    let (content_type, body) = encode(request_json(spans))?;

    let url = net::url(endpoint)?;
    let client = net.client(&url)?;
    let headers = net::headers(&parse_pairs(exporter_setting("HEADERS")))?;
    let request = client
        .post(url)
        .headers(headers)
        .header("content-type", content_type)
        .body(body)
        .timeout(timeout().unwrap_or(DEFAULT_TIMEOUT));

    let response = request.send().await;
    match response.and_then(reqwest::Response::error_for_status) {
        Ok(_) => Ok(()),
        Err(error) => Err(text::with_causes(&error.without_url())),
    }
}

/// Returns the export request for `spans`, in OTLP's JSON form.
fn request_json(spans: Vec<Value>) -> String {
    let mut resource = Map::new();
    resource.insert("service.name".into(), "crumb-agents".into());
    for (key, value) in parse_pairs(otel_variable("RESOURCE_ATTRIBUTES")) {
        resource.insert(key, value.into());
    }
    if let Some(name) = otel_variable("SERVICE_NAME") {
        resource.insert("service.name".into(), name.into());
    }

    let request = json!({
        "resourceSpans": [{
            "resource": {"attributes": spans::attributes(&resource.into())},
            "scopeSpans": [{
                "scope": {"name": "crumb-agents", "version": env!("CARGO_PKG_VERSION")},
                "spans": spans,
            }],
        }],
    });
    request.to_string()
}

/// Encodes a JSON export request in the configured protocol. Returns the content type and body.
fn encode(json: String) -> Result<(&'static str, Vec<u8>), String> {
    match exporter_setting("PROTOCOL").as_deref() {
        Some("http/json") => Ok(("application/json", json.into_bytes())),
        Some("http/protobuf") | None => {
            let request: ExportTraceServiceRequest =
                serde_json::from_str(&json).map_err(|error| error.to_string())?;
            Ok(("application/x-protobuf", request.encode_to_vec()))
        }
        Some(other) => Err(format!(
            "the protocol `{other}` is not supported; use `http/protobuf` or `http/json`"
        )),
    }
}

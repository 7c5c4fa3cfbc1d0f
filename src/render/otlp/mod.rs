//! Export over OTLP/HTTP. It is off unless the standard variables name a collector, and never holds a run up.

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

/// Runs that wait for the collector. Any more are dropped.
const QUEUE: usize = 4096;
const BATCH: usize = 128;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the program waits for the collector at its end, unless a timeout is set.
const LAST_WAIT: Duration = Duration::from_secs(1);

enum Parcel {
    Spans(Vec<Value>),
    Flush(oneshot::Sender<()>),
}

static EXPORTER: OnceLock<Option<mpsc::Sender<Parcel>>> = OnceLock::new();

fn variable(name: &str) -> Option<String> {
    std::env::var(format!("OTEL_{name}"))
        .ok()
        .filter(|value| !value.is_empty())
}

/// The setting for traces, or else the one for all signals.
fn setting(name: &str) -> Option<String> {
    variable(&format!("EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("EXPORTER_OTLP_{name}")))
}

fn timeout() -> Option<Duration> {
    setting("TIMEOUT")?.parse().ok().map(Duration::from_millis)
}

fn pairs(list: Option<String>) -> Vec<(String, String)> {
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

/// Queues a run that has stopped.
pub fn export(state: &State) {
    if let Some(exporter) = EXPORTER.get_or_init(start) {
        let capture = variable("INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
            .unwrap_or_default()
            .to_lowercase();
        let _ = exporter.try_send(Parcel::Spans(spans::spans(
            state,
            engine::now(),
            capture == "true" || capture.starts_with("span"),
        )));
    }
}

pub async fn flush() {
    let Some(Some(exporter)) = EXPORTER.get() else {
        return;
    };
    let (flushed, confirmation) = oneshot::channel();
    let sent = async {
        (
            exporter.send(Parcel::Flush(flushed)).await,
            confirmation.await,
        )
    };
    if tokio::time::timeout(timeout().unwrap_or(LAST_WAIT), sent)
        .await
        .is_err()
    {
        output::warning(
            "the OpenTelemetry collector did not answer in time; OTEL_EXPORTER_OTLP_TIMEOUT gives it longer",
        );
    }
}

fn start() -> Option<mpsc::Sender<Parcel>> {
    let is_off = variable("SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"))
        || variable("TRACES_EXPORTER").is_some_and(|it| !it.contains("otlp"));
    let general = || {
        variable("EXPORTER_OTLP_ENDPOINT")
            .map(|base| format!("{}/v1/traces", base.trim_end_matches('/')))
    };
    let endpoint = variable("EXPORTER_OTLP_TRACES_ENDPOINT")
        .or_else(general)
        .filter(|_| !is_off)?;
    let (exporter, mut queue) = mpsc::channel(QUEUE);
    tokio::spawn(async move {
        let (net, mut parcels, mut has_warned) = (Net::default(), Vec::new(), false);
        while queue.recv_many(&mut parcels, BATCH).await > 0 {
            let spans: Vec<_> = parcels
                .iter_mut()
                .filter_map(|it| {
                    if let Parcel::Spans(spans) = it {
                        Some(std::mem::take(spans))
                    } else {
                        None
                    }
                })
                .flatten()
                .collect();
            if !spans.is_empty()
                && let Err(why) = send(&net, &endpoint, spans).await
                && !std::mem::replace(&mut has_warned, true)
            {
                output::warning(&format!("the trace was not exported: {why}"));
            }
            parcels.drain(..).for_each(|parcel| {
                if let Parcel::Flush(flushed) = parcel {
                    flushed.send(()).unwrap_or_default()
                }
            });
        }
    });
    Some(exporter)
}

async fn send(net: &Net, endpoint: &str, spans: Vec<Value>) -> Result<(), String> {
    let named = [("service.name".into(), "crumb-agents".into())]
        .into_iter()
        .chain(pairs(variable("RESOURCE_ATTRIBUTES")));
    let resource: Map<_, _> = named
        .chain(variable("SERVICE_NAME").map(|name| ("service.name".into(), name)))
        .map(|(key, value)| (key, value.into()))
        .collect();
    let scope = json!({"scope": {"name": "crumb-agents", "version": env!("CARGO_PKG_VERSION")}, "spans": spans});
    let request = json!({"resourceSpans": [{"resource": {"attributes": spans::attributes(&resource.into())}, "scopeSpans": [scope]}]}).to_string();
    let (kind, body) = match setting("PROTOCOL").as_deref() {
        Some("http/json") => ("application/json", request.into_bytes()),
        Some("http/protobuf") | None => (
            "application/x-protobuf",
            serde_json::from_str::<ExportTraceServiceRequest>(&request)
                .map_err(|error| error.to_string())?
                .encode_to_vec(),
        ),
        Some(other) => {
            return Err(format!(
                "the protocol `{other}` is not supported; use `http/protobuf` or `http/json`"
            ));
        }
    };
    let url = net::url(endpoint)?;
    let post = net
        .client(&url)?
        .post(url)
        .headers(net::headers(&pairs(setting("HEADERS")))?)
        .header("content-type", kind);
    let response = post
        .body(body)
        .timeout(timeout().unwrap_or(DEFAULT_TIMEOUT))
        .send()
        .await;
    response
        .and_then(reqwest::Response::error_for_status)
        .map(drop)
        .map_err(|error| text::with_causes(&error.without_url()))
}

//! One request over HTTP, with its retries. All wires share it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use reqwest::StatusCode;

use super::route::Route;
use super::stream::{self, unless_silent};
use super::trouble::{Nature, Trouble};
use super::{Progress, Sink, Transcript, wire};
use crate::failure::Kind;
use crate::net::{self, Net};
use crate::run::{Ask, Ending, Fault, Reply, Usage};
use crate::sync::lock;
use crate::team::{Api, Model};
use crate::text;

/// How long a patient request waits while the provider refuses everyone.
const PATIENCE: Duration = Duration::from_secs(90);
const MAX_ERROR_BODY: usize = 64 << 10;

/// The real models.
pub struct Models {
    net: Arc<Net>,
    routes: Mutex<HashMap<String, Result<Arc<Route>, String>>>,
    patient: AtomicBool,
}

impl Models {
    pub fn new(net: Arc<Net>) -> Self {
        Self { net, routes: Mutex::default(), patient: false.into() }
    }

    /// From now on a 429 costs time, and none of a request's retries.
    pub fn wait_out_rate_limits(&self) {
        self.patient.store(true, Ordering::Relaxed);
    }

    fn route(&self, model: &Model) -> Result<Arc<Route>, String> {
        lock(&self.routes).entry(model.label()).or_insert_with(|| Route::to(model).map(Arc::new)).clone()
    }

    /// Finds what would make every request to `model` fail.
    pub fn check(&self, model: &Model) -> Result<(), String> {
        self.route(model).map(drop)
    }

    pub fn ask(
        &self,
        ask: &Ask,
        transcript: &mut Transcript,
        sink: Sink,
    ) -> impl Future<Output = Result<Reply, Fault>> + use<> {
        let prepared = self.route(ask.model).and_then(|route| {
            let (body, origin) = transcript.body(ask, &route.account)?;
            let (net, model, patient) = (self.net.clone(), ask.model.clone(), self.patient.load(Ordering::Relaxed));
            let (shows_text, max_tokens) = (ask.streams, ask.brief.agent.settings.max_tokens);
            Ok((Exchange { route, patient, net, model, origin, sink, shows_text, max_tokens }, body))
        });
        let prepared = prepared.map_err(|why| fault(ask.model, &Trouble::new(Nature::Lasting, why), 0));
        async move {
            let (exchange, body) = prepared?;
            exchange.with_retries(body).await
        }
    }
}

struct Exchange {
    route: Arc<Route>,
    patient: bool,
    net: Arc<Net>,
    model: Arc<Model>,
    origin: String,
    sink: Sink,
    shows_text: bool,
    max_tokens: Option<u64>,
}

impl Exchange {
    async fn with_retries(&self, body: Bytes) -> Result<Reply, Fault> {
        let backoff =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(500)).with_max_delay(Duration::from_secs(8));
        let (mut delays, mut requests) = (backoff.without_max_times().build(), 1);
        loop {
            let slot = self.route.pace.slot().await;
            let trouble = match self.attempt(body.clone()).await {
                Ok(reply) => {
                    self.route.pace.succeeded();
                    return Ok(self.signed(reply, requests, body.len()));
                }
                Err(trouble) => trouble,
            };
            let delay = delays.next().unwrap_or_default().mul_f64(0.75 + fastrand::f64() / 4.0);
            let wait = trouble.wait.unwrap_or(delay);
            let is_free =
                trouble.nature == Nature::RateLimit && self.route.pace.limited(wait) < PATIENCE && self.patient;
            drop(slot);
            let may_retry = matches!(trouble.nature, Nature::Passing | Nature::RateLimit)
                && requests <= self.model.provider.retries as u64;
            if !is_free && !may_retry {
                return Err(fault(&self.model, &trouble, requests));
            }
            requests += u64::from(!is_free);
            (self.sink)(Progress::Retry { why: &format!("{} {}", self.model.label(), trouble.message), wait });
            tokio::time::sleep(wait).await;
        }
    }

    async fn attempt(&self, body: Bytes) -> Result<Reply, Trouble> {
        let provider = &self.model.provider;
        let client = self.net.client(&self.route.url).map_err(|why| Trouble::new(Nature::Lasting, why))?;
        let request = client.post(self.route.url.clone()).headers(self.route.headers.clone()).body(body);
        let response = unless_silent(provider.idle_timeout, request.send()).await?.map_err(|error| {
            let address = error.url().map(net::shown).unwrap_or_default();
            Trouble::new(
                Nature::Passing,
                format!("cannot be reached at {address}: {}", text::with_causes(&error.without_url())),
            )
        })?;
        if response.status().is_success() {
            return stream::read(response, provider.idle_timeout, wire(provider.api).reader(), &|text| self.show(text))
                .await;
        }
        let (status, headers) = (response.status(), response.headers().clone());
        let body = unless_silent(provider.idle_timeout, net::body_start(response, MAX_ERROR_BODY)).await?;
        Err(Trouble::of_response(status, &headers, &body))
    }

    fn show(&self, text: &str) {
        if self.shows_text && !text.is_empty() {
            (self.sink)(Progress::Text(text));
        }
    }

    /// Adds what the wire does not know: who wrote the reply and what it cost.
    fn signed(&self, mut reply: Reply, requests: u64, sent: usize) -> Reply {
        let (message, usage) = (Arc::make_mut(&mut reply.message), &mut reply.usage);
        message.model = self.model.label();
        message.raw.iter_mut().for_each(|raw| raw.origin.clone_from(&self.origin));
        usage.requests = requests;
        // llama.cpp's Responses API calls such a reply complete.
        if self.model.provider.api == Api::Responses
            && reply.ending == Ending::Complete
            && Some(usage.output_tokens) == self.max_tokens
        {
            reply.ending = Ending::CutOff("it reached the token limit".into());
        }
        if usage.total_tokens() == 0 {
            let written = message.text.len() + message.calls.iter().map(|call| call.arguments.len()).sum::<usize>();
            usage.estimated_tokens = ((sent + written) / 4) as u64;
        } else if usage.cost_usd.is_none() {
            usage.cost_usd = cost(&self.model, usage);
        }
        reply
    }
}

fn fault(model: &Model, trouble: &Trouble, requests: u64) -> Fault {
    let provider = &model.provider;
    let mut message = format!("{} {}", model.label(), trouble.message);
    if requests > 1 {
        message += &format!(" (tried {requests} times)");
    }
    let lacks_endpoint = [StatusCode::NOT_FOUND, StatusCode::METHOD_NOT_ALLOWED, StatusCode::NOT_IMPLEMENTED];
    match trouble.status {
        Some(status) if provider.api == Api::Responses && lacks_endpoint.contains(&status) => {
            message += &format!(
                "\nIf this server has no Responses API, choose Chat Completions in the team file:\n  providers:\n    {}: {{api: chat}}",
                provider.name
            );
        }
        Some(StatusCode::UNAUTHORIZED) => message += &format!("\nCheck the key of the provider `{}`.", provider.name),
        Some(status) if status.is_redirection() => {
            message += "\nA key never follows a redirect: set `base_url` to the new address."
        }
        _ => {}
    }
    let remedy = if let Nature::Curable(remedy) = trouble.nature { Some(remedy) } else { None };
    Fault { failure: Kind::Provider.because(message), requests, remedy }
}

/// Anthropic charges more for tokens that it writes to its cache.
fn cost(model: &Model, usage: &Usage) -> Option<f64> {
    let price = model.price?;
    let surcharge = usage.cache_write_tokens as f64 * 0.25 + usage.hour_cache_write_tokens as f64 * 0.75;
    let fresh = usage.input_tokens.saturating_sub(usage.cached_tokens) as f64
        + if model.provider.api == Api::Anthropic { surcharge } else { 0.0 };
    Some(
        (fresh * price.input + usage.cached_tokens as f64 * price.cached + usage.output_tokens as f64 * price.output)
            / 1e6,
    )
}

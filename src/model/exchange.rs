//! One request over HTTP, with its retries. All wires share it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{StatusCode, Url};

use super::pace::Pace;
use super::stream::{self, unless_silent};
use super::trouble::{Nature, Trouble};
use super::{Progress, Sink, Transcript, wire};
use crate::failure::Kind;
use crate::net::{self, Net};
use crate::run::{Ask, Ending, Fault, Reply, Usage};
use crate::sync::lock;
use crate::team::{Api, Model, Provider};
use crate::text;

/// How long a patient request waits while the provider refuses everyone.
const PATIENCE: Duration = Duration::from_secs(90);
const MAX_ERROR_BODY: usize = 64 << 10;

/// The real models.
pub struct Models {
    net: Arc<Net>,
    paces: Mutex<HashMap<String, Arc<Pace>>>,
    patient: AtomicBool,
}

impl Models {
    pub fn new(net: Arc<Net>) -> Self {
        Self { net, paces: Mutex::default(), patient: false.into() }
    }

    /// From now on a 429 costs time, and none of a request's retries.
    pub fn wait_out_rate_limits(&self) {
        self.patient.store(true, Ordering::Relaxed);
    }

    /// Finds what would make every request to `provider` fail.
    pub fn check(provider: &Provider) -> Result<(), String> {
        endpoint(provider).and(headers(provider)).map(drop)
    }

    pub fn ask(
        &self,
        ask: &Ask,
        transcript: &mut Transcript,
        sink: Sink,
    ) -> impl Future<Output = Result<Reply, Fault>> + use<> {
        let Model { provider, name, .. } = &**ask.model;
        let account = text::digest(
            [&provider.base_url, provider.api_key.as_deref().unwrap_or(""), name, wire(provider.api).path()],
            12,
        );
        let (body, origin) = transcript
            .body(ask, &account)
            .map_or_else(|why| (Err(why), String::new()), |(body, origin)| (Ok(body), origin));
        let pace = lock(&self.paces).entry(account).or_default().clone();
        let exchange = Exchange {
            pace,
            patient: self.patient.load(Ordering::Relaxed),
            net: self.net.clone(),
            model: ask.model.clone(),
            origin,
            sink,
            shows_text: ask.streams,
            max_tokens: ask.brief.agent.settings.max_tokens,
        };
        async move {
            let body = body.map_err(|why| exchange.fault(&Trouble::new(Nature::Lasting, why), 0))?;
            exchange.with_retries(body).await
        }
    }
}

struct Exchange {
    pace: Arc<Pace>,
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
            let slot = self.pace.slot().await;
            let trouble = match self.attempt(body.clone()).await {
                Ok(reply) => {
                    self.pace.succeeded();
                    return Ok(self.signed(reply, requests, body.len()));
                }
                Err(trouble) => trouble,
            };
            let delay = delays.next().unwrap_or_default().mul_f64(0.75 + fastrand::f64() / 4.0);
            let wait = trouble.wait.unwrap_or(delay);
            let is_free = trouble.nature == Nature::RateLimit && self.pace.limited(wait) < PATIENCE && self.patient;
            drop(slot);
            let may_retry = matches!(trouble.nature, Nature::Passing | Nature::RateLimit)
                && requests <= self.model.provider.retries as u64;
            if !is_free && !may_retry {
                return Err(self.fault(&trouble, requests));
            }
            requests += u64::from(!is_free);
            (self.sink)(Progress::Retry { why: &format!("{} {}", self.model.label(), trouble.message), wait });
            tokio::time::sleep(wait).await;
        }
    }

    async fn attempt(&self, body: Bytes) -> Result<Reply, Trouble> {
        let provider = &self.model.provider;
        let lasting = |why: String| Trouble::new(Nature::Lasting, why);
        let url = endpoint(provider).map_err(lasting)?;
        let request =
            self.net.client(&url).map_err(lasting)?.post(url).headers(headers(provider).map_err(lasting)?).body(body);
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

    fn fault(&self, trouble: &Trouble, requests: u64) -> Fault {
        let provider = &self.model.provider;
        let mut message = format!("{} {}", self.model.label(), trouble.message);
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
            Some(StatusCode::UNAUTHORIZED) => {
                message += &format!("\nCheck the key of the provider `{}`.", provider.name)
            }
            Some(status) if status.is_redirection() => {
                message += "\nA key never follows a redirect: set `base_url` to the new address."
            }
            _ => {}
        }
        let remedy = if let Nature::Curable(remedy) = trouble.nature { Some(remedy) } else { None };
        Fault { failure: Kind::Provider.because(message), requests, remedy }
    }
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

fn endpoint(provider: &Provider) -> Result<Url, String> {
    let mut url = net::url(&provider.base_url)?;
    let mut path: Vec<_> = url.path().split('/').filter(|part| !part.is_empty()).collect();
    // Anthropic's own clients take a base URL without the version.
    if provider.api == Api::Anthropic && path.last() != Some(&"v1") {
        path.push("v1");
    }
    path.push(wire(provider.api).path());
    url.set_path(&path.join("/"));
    Ok(url)
}

fn headers(provider: &Provider) -> Result<HeaderMap, String> {
    let is_anthropic = provider.api == Api::Anthropic;
    let version = is_anthropic.then(|| ("anthropic-version".to_owned(), "2023-06-01".to_owned()));
    let key =
        provider.api_key.as_ref().map(|key| match provider.quirks.key_header.or(is_anthropic.then_some("x-api-key")) {
            Some(name) => (name.to_owned(), key.clone()),
            None => (AUTHORIZATION.to_string(), format!("Bearer {key}")),
        });
    let mut headers = HeaderMap::from_iter([
        (CONTENT_TYPE, HeaderValue::from_static("application/json")),
        (ACCEPT, HeaderValue::from_static("text/event-stream")),
    ]);
    for (name, value) in key.iter().chain(&version).chain(&provider.headers) {
        let illegal = || format!("the header `{name}` holds a character that HTTP does not allow");
        let mut value = HeaderValue::from_str(value).map_err(|_| illegal())?;
        value.set_sensitive(true);
        headers.insert(HeaderName::from_bytes(name.as_bytes()).map_err(|_| illegal())?, value);
    }
    Ok(headers)
}

//! One request over HTTP, with its retries. All wires share it.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use reqwest::Response;

use super::credentials::Headers;
use super::repair::{self, OfferedTools};
use super::request::Body;
use super::route::Route;
use super::stream::{self, unless_silent};
use super::trouble::{Nature, Trouble};
use super::truncation::LeastTokens;
use super::visible_text::VisibleText;
use super::{Progress, Sink, adjustments, wire};
use crate::journal::{FinishReason, ModelError, Reply};
use crate::net::{self, Net};
use crate::sync::lock;
use crate::team::{Api, Billed, Model};
use crate::text;

/// How long a request that waits out rate limits waits while the provider refuses everyone.
const RATE_LIMIT_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_ERROR_BODY: usize = 64 << 10;
/// A server that restarts closes all of our pooled connections at once, so the next one may be closed too.
const MAX_RECONNECTS: usize = 3;

pub(super) struct Exchange {
    pub route: Arc<Route>,
    pub net: Arc<Net>,
    pub model: Arc<Model>,
    pub body: Body,
    /// What the reply's raw items are tagged with.
    pub origin: String,
    pub least_tokens: LeastTokens,
    pub tools: OfferedTools,
    pub max_tokens: Option<u64>,
    pub waits_out_rate_limits: bool,
    pub shows_text: bool,
    pub sink: Sink,
}

impl Exchange {
    pub async fn complete(mut self) -> Result<Reply, ModelError> {
        // The price table is decoded while the request is in flight, so nobody waits for it.
        let model = self.model.clone();
        let loading = model
            .pricing
            .needs_loading()
            .then(|| tokio::task::spawn_blocking(move || model.pricing.load()));

        let mut reply = self.with_retries().await?;

        if let Some(loading) = loading {
            let _ = loading.await;
        }
        self.add_cost(&mut reply);
        Ok(reply)
    }

    async fn with_retries(&mut self) -> Result<Reply, ModelError> {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(500))
            .with_max_delay(Duration::from_secs(8));
        let mut delays = backoff.without_max_times().build();
        let mut retries_left = self.model.provider.retries;
        let mut requests = 1;
        let mut changes = Vec::new();

        loop {
            let permit = self.route.pace.slot().await;
            let trouble = match self.attempt().await {
                Ok(mut reply) => {
                    self.route.pace.succeeded();
                    self.remember(changes);
                    reply.usage.requests = requests;
                    return Ok(reply);
                }
                Err(trouble) => trouble,
            };

            if let Some((body, change)) = trouble
                .rejection
                .as_ref()
                .and_then(|why| adjustments::adjust(&self.body, why))
            {
                self.body = body;
                changes.push((change, trouble.message));
                requests += 1;
                continue;
            }

            let delay = delays
                .next()
                .unwrap_or_default()
                .mul_f64(0.75 + fastrand::f64() / 4.0);
            let wait = trouble.wait.unwrap_or(delay);
            let limited_for =
                (trouble.nature == Nature::RateLimit).then(|| self.route.pace.limited(wait));
            drop(permit);

            let is_free = self.waits_out_rate_limits
                && limited_for.is_some_and(|time| time < RATE_LIMIT_TIMEOUT);
            if !is_free {
                if retries_left == 0 || !trouble.nature.is_retried() {
                    return Err(trouble.into_fault(&self.model, requests));
                }
                retries_left -= 1;
                requests += 1;
            }

            (self.sink)(Progress::Retry {
                why: &format!("{} {}", self.model.label(), trouble.message),
                wait,
            });
            tokio::time::sleep(wait).await;
        }
    }

    /// Keeps the changes after which the request succeeded, and tells the user of each new one.
    fn remember(&self, changes: Vec<(String, String)>) {
        for (change, error) in changes {
            if self.route.adjustments.remember(&change) {
                let model = self.model.label();
                (self.sink)(Progress::Warning(&format!(
                    "requests to {model} are now sent {change}, because it {error}"
                )));
            }
        }
    }

    /// One attempt. It is repeated once if the key that a command printed has expired.
    async fn attempt(&self) -> Result<Reply, Trouble> {
        let credentials = &self.route.endpoint.credentials;
        let mut is_fresh_key = false;

        loop {
            let headers = credentials
                .headers(|key| (self.sink)(Progress::Key(key)))
                .await;
            let headers = headers.map_err(|why| Trouble::new(Nature::Lasting, why))?;

            match self.attempt_with(&headers).await {
                Err(trouble)
                    if trouble.nature == Nature::BadKey
                        && headers.is_renewable
                        && !is_fresh_key =>
                {
                    credentials.expire(&headers).await;
                    is_fresh_key = true;
                }
                result => return result,
            }
        }
    }

    async fn attempt_with(&self, headers: &Headers) -> Result<Reply, Trouble> {
        let provider = &self.model.provider;
        let response = self.send(headers).await?;

        if !response.status().is_success() {
            let status = response.status();
            let response_headers = response.headers().clone();
            let body = unless_silent(
                provider.idle_timeout,
                net::body_start(response, MAX_ERROR_BODY),
            )
            .await?;
            return Err(Trouble::of_response(status, &response_headers, &body));
        }

        let visible = Mutex::new(VisibleText::new(self.tools.any()));
        let on_text = |piece: &str| {
            if self.shows_text {
                lock(&visible).push(piece, |text| (self.sink)(Progress::Text(text)));
            }
        };
        let mut reply = stream::read(
            response,
            provider.idle_timeout,
            wire(provider.api).reader(),
            &on_text,
        )
        .await?;

        self.least_tokens.check(&reply.usage, provider)?;
        self.finish(&mut reply);

        let was_held_back = self.shows_text && !lock(&visible).has_shown_any();
        if was_held_back
            && reply.ending == FinishReason::Complete
            && !reply.message.text.trim().is_empty()
        {
            (self.sink)(Progress::Text(&reply.message.text));
        }
        Ok(reply)
    }

    async fn send(&self, headers: &Headers) -> Result<Response, Trouble> {
        let endpoint = &self.route.endpoint;
        let client = self
            .net
            .client(&endpoint.url)
            .map_err(|why| Trouble::new(Nature::Lasting, why))?;
        let mut reconnects = 0;

        loop {
            let request = client
                .post(endpoint.url.clone())
                .headers(headers.all.clone())
                .body(self.body.bytes());
            let error =
                match unless_silent(self.model.provider.idle_timeout, request.send()).await? {
                    Ok(response) => {
                        endpoint.has_answered.store(true, Ordering::Relaxed);
                        return Ok(response);
                    }
                    Err(error) => error,
                };

            // A server may close an idle connection just as we use it. That is no outage.
            let may_be_pooled =
                endpoint.has_answered.load(Ordering::Relaxed) && !error.is_connect();
            if may_be_pooled && reconnects < MAX_RECONNECTS {
                reconnects += 1;
                continue;
            }

            let address = net::shown(&endpoint.url);
            let cause = text::with_causes(&error.without_url());
            return Err(Trouble::new(
                Nature::Passing,
                format!("cannot be reached at {address}: {cause}"),
            ));
        }
    }

    /// Adds what the wire does not know, and repairs the model's slips.
    fn finish(&self, reply: &mut Reply) {
        let message = Arc::make_mut(&mut reply.message);
        message.model = self.model.label();
        if let Some(raw) = &mut message.raw {
            raw.origin.clone_from(&self.origin);
        }

        if reply.usage.total_tokens() == 0 {
            let written = message.text.len()
                + message
                    .calls
                    .iter()
                    .map(|call| call.arguments.len())
                    .sum::<usize>();
            reply.usage.estimated_tokens = ((self.body.bytes().len() + written) / 4) as u64;
        }

        // llama.cpp's Responses API calls such a reply complete.
        let is_at_limit = Some(reply.usage.output_tokens) == self.max_tokens;
        if self.model.provider.api == Api::Responses
            && reply.ending == FinishReason::Complete
            && is_at_limit
        {
            reply.ending = FinishReason::CutOff("it reached the token limit".into());
        }

        repair::repair(reply, &self.tools);
    }

    fn add_cost(&self, reply: &mut Reply) {
        reply.context_window = self
            .model
            .pricing
            .context_window(reply.usage.total_tokens());

        let usage = &mut reply.usage;
        if usage.cost_usd.is_none() && usage.estimated_tokens == 0 {
            usage.cost_usd = self.model.pricing.cost(Billed {
                input: usage.input_tokens,
                cache_read: usage.cached_tokens,
                cache_write: usage.cache_write_tokens,
                hour_cache_write: usage.hour_cache_write_tokens,
                output: usage.output_tokens,
                web_searches: reply
                    .hosted
                    .iter()
                    .filter(|call| call.name == "web_search")
                    .count() as u64,
            });
        }
    }
}

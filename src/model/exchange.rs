//! Sends one model request over HTTP and retries it. All wires share this code.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use reqwest::Response;

use super::adjustments;
use super::credentials::Headers;
use super::progress::{Progress, Sink};
use super::provider_error::{ErrorClass, ProviderError};
use super::registry::wire_for;
use super::repair::{self, OfferedTools};
use super::request::Body;
use super::route::Route;
use super::stream::{self, with_idle_timeout};
use super::truncation::MinInputTokens;
use super::visible_text::{self, VisibleText};
use crate::journal::{FinishReason, ModelError, Reply, Usage};
use crate::net::{self, Net};
use crate::planner::Budget;
use crate::sync::lock;
use crate::team::{Billed, Model};
use crate::text;

/// How long the provider may refuse every request before waiting out a 429 starts to cost retries.
const RATE_LIMIT_TIMEOUT: Duration = Duration::from_secs(90);
/// The shortest wait before a retry, so that `Retry-After: 0` cannot cause a busy loop.
const MIN_RETRY_DELAY: Duration = Duration::from_millis(20);
const MAX_ERROR_BODY_BYTES: usize = 64 << 10;
/// How often one attempt reconnects. A server that restarts closes all of our pooled connections
/// at once, so the next one may be closed too.
const MAX_RECONNECTS: usize = 3;
/// The ratio used to estimate usage when the server reports none.
const BYTES_PER_TOKEN: usize = 4;

/// An encoded request, with everything that is needed to send it and to process its reply.
pub(super) struct Exchange {
    /// The endpoint, rate limiter and known adjustments of the model.
    pub route: Arc<Route>,
    /// The source of HTTP clients.
    pub net: Arc<Net>,
    /// The model that the request is for.
    pub model: Arc<Model>,
    /// The request's body. It is replaced when the provider rejects one of its settings.
    pub body: Body,
    /// The tag for the reply's raw items, which decides where they may be sent back.
    pub origin: String,
    /// The bounds that reveal whether the server truncated the prompt.
    pub min_input_tokens: MinInputTokens,
    /// The tools against which the reply's calls are repaired.
    pub tools: OfferedTools,
    /// The agent's limit on output tokens, if it has one.
    pub max_tokens: Option<u64>,
    /// Whether a 429 is retried without spending one of the request's retries.
    pub waits_out_rate_limits: bool,
    /// Whether the reply's text goes to `sink` as it arrives.
    pub streams_text: bool,
    /// What the run may still use.
    pub budget: Budget,
    /// The tokens and the cost of the attempts that have failed and were billed.
    pub failed_usage: Option<Box<Usage>>,
    /// The receiver of progress notifications.
    pub sink: Sink,
}

/// A change to the body that is not yet known to help.
struct TrialAdjustment {
    description: String,
    /// The message of the error that prompted the change.
    error_message: String,
}

impl Exchange {
    /// Sends the request, with retries, and returns the repaired reply with its cost.
    pub async fn complete(mut self) -> Result<Reply, ModelError> {
        // The price table is decoded while the request is in flight, so nobody waits for it.
        let model = self.model.clone();
        let price_loader = if model.pricing.needs_loading() {
            Some(tokio::task::spawn_blocking(move || model.pricing.load()))
        } else {
            None
        };

        let mut reply = match self.attempt_with_retries().await {
            Ok(reply) => reply,
            Err(mut error) => {
                error.failed_usage = self.failed_usage;
                return Err(error);
            }
        };

        if let Some(price_loader) = price_loader {
            let _ = price_loader.await;
        }
        let web_searches = reply.hosted.iter().filter(|call| call.name == "web_search");
        self.add_cost(&mut reply.usage, web_searches.count());
        reply.context_window = self
            .model
            .pricing
            .context_window(reply.usage.total_tokens());
        reply.failed_usage = self.failed_usage;
        Ok(reply)
    }

    async fn attempt_with_retries(&mut self) -> Result<Reply, ModelError> {
        let mut backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(500))
            .with_max_delay(Duration::from_secs(8))
            .without_max_times()
            .build();
        let mut retries_left = self.model.provider.retries;
        let mut request_count = 1;
        let mut trials = Vec::new();

        loop {
            let route = self.route.clone();
            let permit = route.rate_limiter.acquire().await;
            let error = match self.attempt().await {
                Ok(mut reply) => {
                    self.route.rate_limiter.record_success();
                    self.remember_adjustments(trials);
                    reply.usage.requests = request_count;
                    return Ok(reply);
                }
                Err(error) => error,
            };

            if let Some(usage) = &error.usage {
                let is_budget_spent = self.count_failed_attempt(**usage);
                if is_budget_spent {
                    return Err(error.into_model_error(&self.model, request_count));
                }
            }

            // A rejected setting is changed and the request sent again at once, costing no retry.
            if let Some(rejection) = &error.rejection
                && let Some((body, description)) = adjustments::adjust(&self.body, rejection)
            {
                self.body = body;
                trials.push(TrialAdjustment {
                    description,
                    error_message: error.message,
                });
                request_count += 1;
                continue;
            }

            let jitter = 0.75 + fastrand::f64() / 4.0;
            let backoff_delay = backoff.next().unwrap_or_default().mul_f64(jitter);
            let wait = error
                .retry_after
                .unwrap_or(backoff_delay)
                .max(MIN_RETRY_DELAY);

            // The limiter hears of a 429 while this request still counts as in flight.
            let mut is_free_retry = false;
            if error.class == ErrorClass::RateLimit {
                let limited_for = self.route.rate_limiter.record_rate_limit(wait);
                is_free_retry = self.waits_out_rate_limits && limited_for < RATE_LIMIT_TIMEOUT;
            }
            drop(permit);

            if !is_free_retry {
                if retries_left == 0 || !error.class.is_retryable() {
                    return Err(error.into_model_error(&self.model, request_count));
                }
                retries_left -= 1;
                request_count += 1;
            }

            (self.sink)(Progress::Retry {
                reason: &format!("{} {}", self.model.label(), error.message),
                wait,
            });
            tokio::time::sleep(wait).await;
        }
    }

    /// Adds a failed attempt's usage to the others'. Returns whether they have spent the budget.
    fn count_failed_attempt(&mut self, mut usage: Usage) -> bool {
        self.add_cost(&mut usage, 0);

        let total = self.failed_usage.get_or_insert_default();
        total.add(&usage);
        self.budget.is_spent_by(total)
    }

    /// Stores the changes after which the request succeeded, and warns the user of each new one.
    fn remember_adjustments(&self, trials: Vec<TrialAdjustment>) {
        for TrialAdjustment {
            description,
            error_message,
        } in trials
        {
            let is_new = self.route.adjustments.remember(&description);
            if is_new {
                let model = self.model.label();
                let warning = format!(
                    "requests to {model} are now sent {description}, because it {error_message}"
                );
                (self.sink)(Progress::Warning(&warning));
            }
        }
    }

    /// Makes one attempt. It is repeated once if the key that a command printed has expired.
    async fn attempt(&self) -> Result<Reply, ProviderError> {
        let credentials = &self.route.endpoint.credentials;
        let mut has_renewed_key = false;

        loop {
            let headers = credentials
                .headers(|key| (self.sink)(Progress::Key(key)))
                .await
                .map_err(ProviderError::permanent)?;
            let result = self.attempt_with_headers(&headers).await;

            let is_bad_key = matches!(&result, Err(error) if error.class == ErrorClass::BadKey);
            let should_renew_key = is_bad_key && headers.is_renewable && !has_renewed_key;
            if !should_renew_key {
                return result;
            }

            credentials.expire(&headers).await;
            has_renewed_key = true;
        }
    }

    async fn attempt_with_headers(&self, headers: &Headers) -> Result<Reply, ProviderError> {
        let provider = &self.model.provider;
        let response = self.send(headers).await?;

        let status = response.status();
        if !status.is_success() {
            let response_headers = response.headers().clone();
            let read_body = net::body_start(response, MAX_ERROR_BODY_BYTES);
            let body = with_idle_timeout(provider.idle_timeout, read_body).await?;
            return Err(ProviderError::from_response(
                status,
                &response_headers,
                &body,
            ));
        }

        let omits_opening_tag = &self.route.omits_opening_tag;
        let mut visible = VisibleText::new(self.tools.has_any());
        if omits_opening_tag.load(Ordering::Relaxed) {
            visible.begin_in_thinking();
        }

        let visible = Mutex::new(visible);
        let on_text = |piece: &str| {
            if self.streams_text {
                lock(&visible).push(piece, |text| (self.sink)(Progress::Text(text)));
            }
        };
        let reader = wire_for(provider.api).reader();
        let mut reply =
            stream::read_reply(response, provider.idle_timeout, reader, &on_text).await?;

        self.min_input_tokens
            .check(&reply.usage, provider)
            .map_err(|error| error.billed(reply.usage))?;
        let has_omitted = visible_text::omits_opening_tag(&reply.message.text);
        omits_opening_tag.store(has_omitted, Ordering::Relaxed);
        self.finalize_reply(&mut reply);

        // Text that looked like a tool call was held back. Show it if it was an answer after all.
        let was_held_back = self.streams_text && !lock(&visible).has_shown_any();
        if was_held_back
            && reply.finish_reason == FinishReason::Complete
            && !reply.message.text.trim().is_empty()
        {
            (self.sink)(Progress::Text(&reply.message.text));
        }
        Ok(reply)
    }

    /// Posts the body and waits for the response's headers, reconnecting if necessary.
    async fn send(&self, headers: &Headers) -> Result<Response, ProviderError> {
        let endpoint = &self.route.endpoint;
        let idle_timeout = self.model.provider.idle_timeout;
        let client = self
            .net
            .client(&endpoint.url)
            .map_err(ProviderError::permanent)?;
        let mut reconnects = 0;

        loop {
            let request = client
                .post(endpoint.url.clone())
                .headers(headers.map.clone())
                .body(self.body.bytes());
            let error = match with_idle_timeout(idle_timeout, request.send()).await? {
                Ok(response) => {
                    endpoint.has_answered.store(true, Ordering::Relaxed);
                    return Ok(response);
                }
                Err(error) => error,
            };

            // A server may close an idle connection just as we use it. That is not an outage.
            let may_be_pooled =
                endpoint.has_answered.load(Ordering::Relaxed) && !error.is_connect();
            if may_be_pooled && reconnects < MAX_RECONNECTS {
                reconnects += 1;
                continue;
            }

            let address = net::display_url(&endpoint.url);
            let cause = text::with_causes(&error.without_url());
            let message = format!("cannot be reached at {address}: {cause}");
            return Err(ProviderError::transient(message));
        }
    }

    /// Fills in what the wire's reader does not know, and repairs the model's mistakes.
    fn finalize_reply(&self, reply: &mut Reply) {
        let message = Arc::make_mut(&mut reply.message);
        message.model = self.model.label();
        if let Some(raw) = &mut message.raw {
            raw.origin.clone_from(&self.origin);
        }

        if reply.usage.total_tokens() == 0 {
            let argument_bytes: usize = message.calls.iter().map(|call| call.arguments.len()).sum();
            let total_bytes = self.body.bytes().len() + message.text.len() + argument_bytes;
            reply.usage.estimated_tokens = (total_bytes / BYTES_PER_TOKEN) as u64;
        }

        let is_at_limit = Some(reply.usage.output_tokens) == self.max_tokens;
        if wire_for(self.model.provider.api).may_hide_token_limit()
            && reply.finish_reason == FinishReason::Complete
            && is_at_limit
        {
            reply.finish_reason = FinishReason::CutOff("it reached the token limit".into());
        }

        repair::repair(reply, &self.tools);
    }

    /// Prices `usage`. A cost that the provider reported is kept, and estimated usage is not priced.
    fn add_cost(&self, usage: &mut Usage, web_searches: usize) {
        if usage.cost_usd.is_some() || usage.estimated_tokens != 0 {
            return;
        }

        usage.cost_usd = self.model.pricing.cost(Billed {
            input: usage.input_tokens,
            cache_read: usage.cached_tokens,
            cache_write: usage.cache_write_tokens,
            hour_cache_write: usage.hour_cache_write_tokens,
            output: usage.output_tokens,
            web_searches: web_searches as u64,
        });
    }
}

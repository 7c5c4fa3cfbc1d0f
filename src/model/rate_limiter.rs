//! Limits concurrent requests to a model once its provider has answered 429.
//!
//! The limit follows additive increase, multiplicative decrease (AIMD): a 429 halves it, and it
//! grows again as requests succeed.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::sync::lock;

/// An adaptive concurrency limit that all requests to one model share.
#[derive(Default)]
pub(super) struct RateLimiter {
    state: Mutex<State>,
    permit_available: Notify,
}

#[derive(Default)]
struct State {
    in_flight: usize,
    /// How many requests may be in flight. It is None, meaning unlimited, until the first 429.
    window: Option<f64>,
    /// No request starts before this time.
    paused_until: Option<Instant>,
    /// The time of the first 429 since the last success.
    limited_since: Option<Instant>,
}

impl State {
    fn has_capacity(&self) -> bool {
        self.window
            .is_none_or(|window| (self.in_flight as f64) < window.floor())
    }
}

/// The right to have one request in flight. Dropping it lets another request start.
pub(super) struct Permit<'a>(&'a RateLimiter);

impl RateLimiter {
    /// Waits until any pause is over and the window has room for another request.
    pub async fn acquire(&self) -> Permit<'_> {
        loop {
            let paused_until = {
                let mut state = lock(&self.state);
                let paused_until = state.paused_until.filter(|&time| time > Instant::now());
                if paused_until.is_none() && state.has_capacity() {
                    state.in_flight += 1;
                    // One wake-up may stand for several free permits, so pass it on.
                    self.permit_available.notify_one();
                    return Permit(self);
                }
                paused_until
            };

            match paused_until {
                Some(time) => tokio::time::sleep_until(time).await,
                None => self.permit_available.notified().await,
            }
        }
    }

    /// Widens the window, by about one request for each full window of successes.
    pub fn record_success(&self) {
        let mut state = lock(&self.state);
        state.limited_since = None;
        state.window = state.window.map(|window| window + 1.0 / window);
    }

    /// Halves the window and pauses all requests for `wait`.
    ///
    /// Returns how long the provider has been refusing requests without a success between.
    pub fn record_rate_limit(&self, wait: Duration) -> Duration {
        let mut state = lock(&self.state);
        let now = Instant::now();

        // Requests that were refused together halve the window only once.
        let is_paused = state.paused_until.is_some_and(|time| time > now);
        if !is_paused {
            let window = state.window.unwrap_or(state.in_flight as f64);
            state.window = Some((window / 2.0).max(1.0));
        }

        state.paused_until = state.paused_until.max(Some(now + wait));
        state.limited_since.get_or_insert(now).elapsed()
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let limiter = self.0;
        lock(&limiter.state).in_flight -= 1;
        limiter.permit_available.notify_one();
    }
}

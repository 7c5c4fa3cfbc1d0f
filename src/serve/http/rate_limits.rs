//! How fast the customer of one session may send. Each replica counts by itself.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::http::StatusCode;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};

use super::error::ApiError;

const MESSAGES_A_MINUTE: NonZeroU32 = NonZeroU32::new(20).unwrap();
const REQUESTS_A_MINUTE: NonZeroU32 = NonZeroU32::new(120).unwrap();
/// After how many requests the sessions that have been quiet are forgotten.
const REQUESTS_PER_CLEANING: u64 = 10_000;

/// The counts of every session. A new token for a session does not reset them.
pub struct RateLimits {
    messages: DefaultKeyedRateLimiter<String>,
    requests: DefaultKeyedRateLimiter<String>,
    request_count: AtomicU64,
}

impl Default for RateLimits {
    fn default() -> Self {
        Self {
            messages: RateLimiter::keyed(Quota::per_minute(MESSAGES_A_MINUTE)),
            requests: RateLimiter::keyed(Quota::per_minute(REQUESTS_A_MINUTE)),
            request_count: AtomicU64::new(0),
        }
    }
}

impl RateLimits {
    /// Counts a request of any kind.
    pub(super) fn count_request(&self, session: &String) -> Result<(), ApiError> {
        let count = self.request_count.fetch_add(1, Ordering::Relaxed);
        if count.is_multiple_of(REQUESTS_PER_CLEANING) {
            self.messages.retain_recent();
            self.requests.retain_recent();
        }

        let counted = self.requests.check_key(session);
        counted.map_err(|_| too_many(REQUESTS_A_MINUTE, "requests"))
    }

    pub(super) fn count_message(&self, session: &String) -> Result<(), ApiError> {
        let counted = self.messages.check_key(session);
        counted.map_err(|_| too_many(MESSAGES_A_MINUTE, "messages"))
    }
}

fn too_many(limit: NonZeroU32, what: &str) -> ApiError {
    let message = format!("a customer may send {limit} {what} a minute; try again shortly");
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, message)
}

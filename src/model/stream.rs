//! Reads a response's server-sent events into a reply, within limits on size and idle time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use reqwest::Response;
use sse_stream::SseByteStream;
use tokio::time::timeout;

use super::provider_error::ProviderError;
use super::wire::{Reader, StreamProgress};
use crate::journal::Reply;
use crate::sync::lock;
use crate::text;

const MAX_STREAM_BYTES: usize = 256 << 20;
/// How much of a body is kept for the error message, in case it turns out to hold no events.
const BODY_PREFIX_BYTES: usize = 2048;
/// How long to keep reading a finished stream. Its connection is reusable only if it is drained.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(5);

/// Awaits `future`, and fails with an idle timeout if that takes longer than `limit`.
pub(super) async fn with_idle_timeout<T>(
    limit: Duration,
    future: impl Future<Output = T>,
) -> Result<T, ProviderError> {
    timeout(limit, future)
        .await
        .map_err(|_| ProviderError::idle_timeout(limit))
}

/// The state that the event loop shares with its [`ChunkSource`], which the SSE parser owns.
#[derive(Default)]
struct SharedState {
    /// The body's first bytes.
    body_prefix: Mutex<Vec<u8>>,
    /// Whether a part of the reply has arrived since the last chunk was requested.
    has_advanced: AtomicBool,
}

/// Feeds the response's events to `reader`, and returns the reply that it assembles.
pub(super) async fn read_reply(
    response: Response,
    idle_timeout: Duration,
    mut reader: Box<dyn Reader>,
    on_text: &(dyn Fn(&str) + Sync),
) -> Result<Reply, ProviderError> {
    let shared = Arc::new(SharedState::default());
    let source = ChunkSource {
        response,
        bytes_received: 0,
        idle_timeout,
        idle_since: Instant::now(),
        shared: shared.clone(),
    };
    let mut events = SseByteStream::new(stream::try_unfold(source, ChunkSource::next).boxed());
    let mut has_seen_event = false;
    let mut stream_error = None;

    while let Some(event) = events.next().await {
        let data = match event {
            Ok(event) => event.data.unwrap_or_default(),
            Err(error) => {
                stream_error = Some(to_provider_error(error));
                break;
            }
        };
        if data.trim().is_empty() {
            continue;
        }

        has_seen_event = true;
        let progress = reader.read_event(&data, on_text);
        match progress.map_err(|error| error.billed(reader.usage()))? {
            StreamProgress::KeepAlive => {}
            StreamProgress::Part => shared.has_advanced.store(true, Ordering::Relaxed),
            StreamProgress::End => {
                let _ = timeout(DRAIN_TIMEOUT, events.count()).await;
                break;
            }
        }
    }

    // A complete reply counts even if the stream broke after it.
    let usage = reader.usage();
    if let Some(reply) = reader.finish().map_err(|error| error.billed(usage))? {
        return Ok(reply);
    }

    let body_prefix = lock(&shared.body_prefix);
    let body_prefix = String::from_utf8_lossy(&body_prefix);
    let error = match ProviderError::from_error_line(&body_prefix).or(stream_error) {
        Some(error) => error,
        None if has_seen_event => ProviderError::closed_early(),
        None => ProviderError::from_body_without_events(&body_prefix),
    };
    Err(error.billed(usage))
}

/// Yields a response's body in chunks. Keep-alive bytes do not reset its idle timeout.
struct ChunkSource {
    response: Response,
    bytes_received: usize,
    idle_timeout: Duration,
    idle_since: Instant,
    shared: Arc<SharedState>,
}

impl ChunkSource {
    /// Returns the next chunk along with the source itself, as `try_unfold` requires.
    async fn next(mut self) -> Result<Option<(Bytes, Self)>, ProviderError> {
        if self.shared.has_advanced.swap(false, Ordering::Relaxed) {
            self.idle_since = Instant::now();
        }

        let Some(time_left) = self.idle_timeout.checked_sub(self.idle_since.elapsed()) else {
            return Err(ProviderError::idle_timeout(self.idle_timeout));
        };
        let Ok(result) = timeout(time_left, self.response.chunk()).await else {
            return Err(ProviderError::idle_timeout(self.idle_timeout));
        };
        let chunk = match result {
            Ok(Some(chunk)) => chunk,
            Ok(None) => return Ok(None),
            Err(error) => {
                let cause = text::with_causes(&error.without_url());
                return Err(ProviderError::transient(format!(
                    "broke off its stream: {cause}"
                )));
            }
        };

        if self.bytes_received < BODY_PREFIX_BYTES {
            let length = chunk.len().min(BODY_PREFIX_BYTES - self.bytes_received);
            lock(&self.shared.body_prefix).extend_from_slice(&chunk[..length]);
        }

        self.bytes_received += chunk.len();
        if self.bytes_received > MAX_STREAM_BYTES {
            let message = format!("sent more than {} MB in one reply", MAX_STREAM_BYTES >> 20);
            return Err(ProviderError::permanent(message));
        }
        Ok(Some((chunk, self)))
    }
}

/// Unwraps an error that came from the [`ChunkSource`], or describes one from the SSE parser.
fn to_provider_error(error: sse_stream::Error) -> ProviderError {
    let cause = std::error::Error::source(&error);
    match cause.and_then(|cause| cause.downcast_ref::<ProviderError>()) {
        Some(source_error) => source_error.clone(),
        None => ProviderError::transient(format!("sent a broken stream: {error}")),
    }
}

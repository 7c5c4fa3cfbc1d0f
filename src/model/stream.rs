//! Reads a response's events into a reply, within limits on size and silence.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use reqwest::Response;
use sse_stream::SseByteStream;
use tokio::time::timeout;

use super::trouble::{Nature, Trouble};
use super::{Reader, Received};
use crate::journal::Reply;
use crate::sync::lock;
use crate::text;

const MAX_STREAM: usize = 256 << 20;
/// How much of a body is kept, to show if it turns out to hold no events.
const START: usize = 2048;
/// A finished stream is read to its end, so that its connection can be used again, but not for long.
const DRAIN: Duration = Duration::from_millis(5);

pub(super) async fn unless_silent<T>(
    limit: Duration,
    future: impl Future<Output = T>,
) -> Result<T, Trouble> {
    timeout(limit, future)
        .await
        .map_err(|_| Trouble::silent(limit))
}

/// What the reader of events and the source of their bytes share.
#[derive(Default)]
struct Shared {
    /// The body's first bytes.
    start: Mutex<Vec<u8>>,
    /// Whether a part of the reply has arrived since the last chunk was asked for.
    has_advanced: AtomicBool,
}

pub(super) async fn read(
    response: Response,
    idle: Duration,
    mut reader: Box<dyn Reader>,
    on_text: &(dyn Fn(&str) + Sync),
) -> Result<Reply, Trouble> {
    let shared = Arc::new(Shared::default());
    let source = Chunks {
        response,
        received: 0,
        idle,
        idle_since: Instant::now(),
        shared: shared.clone(),
    };
    let mut events = SseByteStream::new(stream::try_unfold(source, Chunks::next).boxed());
    let mut any_event = false;
    let mut broken = None;

    while let Some(event) = events.next().await {
        let data = match event {
            Ok(event) => event.data.unwrap_or_default(),
            Err(error) => {
                broken = Some(trouble_of(error));
                break;
            }
        };
        if data.trim().is_empty() {
            continue;
        }

        any_event = true;
        match reader.event(&data, on_text)? {
            Received::KeepAlive => {}
            Received::Part => shared.has_advanced.store(true, Ordering::Relaxed),
            Received::End => {
                let _ = timeout(DRAIN, events.count()).await;
                break;
            }
        }
    }

    reader.finish().ok_or_else(|| match broken {
        Some(trouble) => trouble,
        None if any_event => Trouble::cut_short(),
        None => Trouble::without_events(&String::from_utf8_lossy(&lock(&shared.start))),
    })
}

/// A response's body. Bytes that only keep the connection alive do not put off its timeout.
struct Chunks {
    response: Response,
    received: usize,
    idle: Duration,
    idle_since: Instant,
    shared: Arc<Shared>,
}

impl Chunks {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>, Trouble> {
        if self.shared.has_advanced.swap(false, Ordering::Relaxed) {
            self.idle_since = Instant::now();
        }

        let time_left = self
            .idle
            .checked_sub(self.idle_since.elapsed())
            .ok_or_else(|| Trouble::silent(self.idle))?;
        let chunk = timeout(time_left, self.response.chunk())
            .await
            .map_err(|_| Trouble::silent(self.idle))?;
        let chunk = chunk.map_err(|error| {
            Trouble::new(
                Nature::Passing,
                format!(
                    "broke off its stream: {}",
                    text::with_causes(&error.without_url())
                ),
            )
        })?;
        let Some(chunk) = chunk else { return Ok(None) };

        if self.received < START {
            lock(&self.shared.start)
                .extend_from_slice(&chunk[..chunk.len().min(START - self.received)]);
        }
        self.received += chunk.len();
        if self.received > MAX_STREAM {
            return Err(Trouble::new(
                Nature::Lasting,
                format!("sent more than {} MB in one reply", MAX_STREAM >> 20),
            ));
        }
        Ok(Some((chunk, self)))
    }
}

fn trouble_of(error: sse_stream::Error) -> Trouble {
    let ours = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<Trouble>());
    ours.cloned()
        .unwrap_or_else(|| Trouble::new(Nature::Passing, format!("sent a broken stream: {error}")))
}

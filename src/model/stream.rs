//! Reads a response's events into a reply, within limits on size and silence.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use reqwest::Response;
use sse_stream::SseByteStream;
use tokio::time::timeout;

use super::Reader;
use super::trouble::{Nature, Trouble};
use crate::run::Reply;
use crate::sync::lock;
use crate::text;

const MAX_STREAM: usize = 256 << 20;
/// How much of a body is kept, to show if it turns out to hold no events.
const START: usize = 2048;
/// A finished stream is read to its end, so that its connection can be used again, but not for long.
const DRAIN: Duration = Duration::from_millis(5);

pub(super) async fn unless_silent<T>(limit: Duration, future: impl Future<Output = T>) -> Result<T, Trouble> {
    let silent = |_| {
        Trouble::new(Nature::Passing, format!("timed out: it sent nothing for {}", humantime::format_duration(limit)))
    };
    timeout(limit, future).await.map_err(silent)
}

pub(super) async fn read(
    response: Response,
    idle: Duration,
    mut reader: Box<dyn Reader>,
    on_text: &(dyn Fn(&str) + Sync),
) -> Result<Reply, Trouble> {
    let start = Arc::new(Mutex::new(Vec::new()));
    let mut events = SseByteStream::new(chunks(response, idle, start.clone()));
    let (mut any_event, mut broken) = (false, None);
    while let Some(event) = events.next().await {
        let Ok(event) = event.map_err(|error| broken = Some(trouble_of(error))) else { break };
        let Some(data) = event.data.filter(|data| !data.trim().is_empty()) else { continue };
        any_event = true;
        if reader.event(&data, on_text)? {
            let _ = timeout(DRAIN, events.count()).await;
            break;
        }
    }
    reader.finish().ok_or_else(|| match broken {
        Some(trouble) => trouble,
        None if any_event => Trouble::cut_short(),
        None => Trouble::without_events(&String::from_utf8_lossy(&lock(&start))),
    })
}

fn chunks(
    response: Response,
    idle: Duration,
    start: Arc<Mutex<Vec<u8>>>,
) -> BoxStream<'static, Result<Bytes, Trouble>> {
    let next = move |(mut response, received, start): (Response, usize, Arc<Mutex<Vec<u8>>>)| async move {
        let chunk = unless_silent(idle, response.chunk()).await?.map_err(|error| {
            Trouble::new(Nature::Passing, format!("broke off its stream: {}", text::with_causes(&error.without_url())))
        })?;
        let Some(chunk) = chunk else { return Ok(None) };
        lock(&start).extend_from_slice(&chunk[..chunk.len().min(START.saturating_sub(received))]);
        let received = received + chunk.len();
        if received > MAX_STREAM {
            return Err(Trouble::new(Nature::Lasting, format!("sent more than {} MB in one reply", MAX_STREAM >> 20)));
        }
        Ok(Some((chunk, (response, received, start))))
    };
    stream::try_unfold((response, 0, start), next).boxed()
}

fn trouble_of(error: sse_stream::Error) -> Trouble {
    let ours = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<Trouble>());
    ours.cloned().unwrap_or_else(|| Trouble::new(Nature::Passing, format!("sent a broken stream: {error}")))
}

//! A run as server-sent events, in any protocol.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use super::error::ApiError;
use crate::engine::{Host, Update};
use crate::journal::Report;
use crate::serve::Service;
use crate::serve::submission::Submission;
use crate::sync::lock;

/// Turns a run into one protocol's events. Each method returns the events' `data`.
pub(super) trait SseEncoder: Send + 'static {
    /// Encodes an update, or returns None if the protocol leaves it out.
    fn update(&mut self, update: Update) -> Option<String>;

    /// Encodes the end of the run.
    fn finish(self, report: Report) -> impl Future<Output = Vec<String>> + Send;
}

/// The host of a streamed run. It sends each update to the response.
struct Watcher<E> {
    /// None once the run has ended.
    encoder: Mutex<Option<E>>,
    sender: mpsc::UnboundedSender<String>,
}

impl<E: SseEncoder> Watcher<E> {
    async fn finish(&self, report: Report) {
        let Some(encoder) = lock(&self.encoder).take() else {
            return;
        };
        for data in encoder.finish(report).await {
            let _ = self.sender.send(data);
        }
    }
}

impl<E: SseEncoder> Host for Watcher<E> {
    fn update(&self, update: Update) {
        if let Some(encoder) = lock(&self.encoder).as_mut()
            && let Some(data) = encoder.update(update)
        {
            // The run goes on if the caller has hung up.
            let _ = self.sender.send(data);
        }
    }
}

/// Accepts a message, and answers with its run's events.
pub(super) async fn stream_run(
    service: &Arc<Service>,
    submission: Submission,
    encoder: impl SseEncoder,
) -> Result<Response, ApiError> {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let watcher = Arc::new(Watcher {
        encoder: Mutex::new(Some(encoder)),
        sender,
    });

    let accepted = service.accept(submission, Some(watcher.clone())).await?;
    let headers = [("x-crumb-run", accepted.run.to_string())];
    tokio::spawn(async move {
        let report = accepted.report.await.unwrap_or_else(Report::from);
        watcher.finish(report).await;
    });

    let data = stream::poll_fn(move |context| receiver.poll_recv(context));
    let events = data.map(|data| Ok::<_, Infallible>(Event::default().data(data)));
    Ok((headers, Sse::new(events).keep_alive(KeepAlive::default())).into_response())
}

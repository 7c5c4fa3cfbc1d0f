//! A run as server-sent events, in the words of any protocol.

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
use crate::serve::service::Order;
use crate::sync::lock;

/// Each method gives the data of events.
pub(super) trait Narrator: Send + 'static {
    fn update(&mut self, update: Update) -> Option<String>;

    fn finish(self, report: Report) -> impl Future<Output = Vec<String>> + Send;
}

struct Watcher<N> {
    narrator: Mutex<Option<N>>,
    events: mpsc::UnboundedSender<String>,
}

impl<N: Narrator> Host for Watcher<N> {
    fn update(&self, update: Update) {
        if let Some(data) = lock(&self.narrator)
            .as_mut()
            .and_then(|narrator| narrator.update(update))
        {
            let _ = self.events.send(data);
        }
    }
}

pub(super) async fn narrate(
    service: &Arc<Service>,
    order: Order,
    narrator: impl Narrator,
) -> Result<Response, ApiError> {
    let (events, mut queue) = mpsc::unbounded_channel();
    let watcher = Arc::new(Watcher {
        narrator: Mutex::new(Some(narrator)),
        events,
    });
    let accepted = service.accept(order, Some(watcher.clone())).await?;
    let header = [("x-crumb-run", accepted.run.clone())];
    tokio::spawn(async move {
        let report = accepted.report.await.unwrap_or_else(Report::from);
        let Some(narrator) = lock(&watcher.narrator).take() else {
            return;
        };
        narrator
            .finish(report)
            .await
            .into_iter()
            .for_each(|data| drop(watcher.events.send(data)));
    });
    let events = stream::poll_fn(move |context| queue.poll_recv(context))
        .map(|data| Ok::<_, Infallible>(Event::default().data(data)));
    Ok((header, Sse::new(events).keep_alive(KeepAlive::default())).into_response())
}

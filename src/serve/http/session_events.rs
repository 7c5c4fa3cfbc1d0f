//! `GET /v1/sessions/NAME/events`: a session's entries as they come, and its reply as it is written.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures_util::stream;
use serde_json::json;
use tokio::sync::{mpsc, watch};

use super::customers::Visitor;
use super::error::ApiError;
use super::request::{ServiceState, header};
use crate::engine;
use crate::journal::Status;
use crate::serve::Service;
use crate::serve::watchers::{Channel, Live};

/// The most streams of one session that a customer may find open on one replica.
const MAX_STREAMS: usize = 10;

/// Answers with the entries after `Last-Event-ID`, or all of them, and then with each change.
pub(super) async fn stream(
    State(service): ServiceState,
    visitor: Visitor,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let channel = service.watchers.open(&visitor.session);
    if visitor.customer_until.is_some() && channel.receiver_count() >= MAX_STREAMS {
        let reason = format!("this conversation is open in {MAX_STREAMS} places already");
        return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, reason));
    }

    let (sender, mut receiver) = mpsc::channel(1);
    let last_id = header(&headers, "last-event-id").and_then(|id| id.parse().ok());
    let follower = Follower {
        news: channel.subscribe(),
        _channel: channel,
        service,
        visitor,
        sender,
        sent_entries: last_id.unwrap_or(0),
        sent_status: None,
        sent_draft: (0, 0),
    };
    tokio::spawn(follower.run());

    let events = stream::poll_fn(move |context| receiver.poll_recv(context));
    let sse = Sse::new(events).keep_alive(KeepAlive::default());
    // nginx would otherwise keep the events back.
    Ok(([("x-accel-buffering", "no")], sse).into_response())
}

/// Sends one client what is new to it.
struct Follower {
    service: Arc<Service>,
    visitor: Visitor,
    /// Keeps the session among the watched ones.
    _channel: Arc<Channel>,
    news: watch::Receiver<Live>,
    sender: mpsc::Sender<Result<Event, Infallible>>,
    sent_entries: usize,
    /// The status and the number of entries that the client was last told of.
    sent_status: Option<(Option<Status>, usize)>,
    /// The number of the draft that the client has, and how many of its bytes.
    sent_draft: (u64, usize),
}

impl Follower {
    /// Runs until the client leaves, its token expires, the server stops or the store fails. A
    /// client then connects again.
    async fn run(mut self) {
        let sender = self.sender.clone();
        let stopping = self.service.stopping.clone();
        let until = self.visitor.customer_until.unwrap_or(u64::MAX);
        let lifetime = Duration::from_millis(until.saturating_sub(engine::now()));

        tokio::select! {
            _ = self.follow() => {}
            () = sender.closed() => {}
            () = stopping.cancelled() => {}
            () = tokio::time::sleep(lifetime) => {}
        }
    }

    /// Returns None once it cannot go on.
    async fn follow(&mut self) -> Option<()> {
        let mut read_version = None;
        loop {
            let version = self.news.borrow_and_update().version;
            if read_version != Some(version) {
                read_version = Some(version);
                // Boxed, so that an idle stream does not hold the memory for reading a session.
                Box::pin(self.send_entries()).await?;
            }

            self.send_draft().await?;
            self.news.changed().await.ok()?;
        }
    }

    async fn send_entries(&mut self) -> Option<()> {
        let Visitor {
            session, reader, ..
        } = &self.visitor;
        let transcript = self.service.transcript(session, *reader).await.ok()?;
        let status = transcript.status();
        let items = transcript.items;

        // Fewer entries than before mean that the session was deleted, and has begun again.
        if items.len() < self.sent_entries {
            self.sent_entries = 0;
        }
        for item in &items[self.sent_entries..] {
            let mut data = json!(item);
            data["type"] = "entry".into();
            self.send(
                Event::default()
                    .id(item.id.to_string())
                    .data(data.to_string()),
            )
            .await?;
        }
        self.sent_entries = items.len();

        if self.sent_status != Some((status, items.len())) {
            self.sent_status = Some((status, items.len()));
            let data = json!({"type": "status", "status": status, "entries": items.len()});
            self.send(Event::default().data(data.to_string())).await?;
        }
        Some(())
    }

    async fn send_draft(&mut self) -> Option<()> {
        let (sent_number, sent_length) = self.sent_draft;
        let data = {
            let draft = &self.news.borrow().draft;
            let replaces = draft.number != sent_number || sent_length == 0;
            let text = &draft.text[if replaces { 0 } else { sent_length }..];
            self.sent_draft = (draft.number, draft.text.len());

            let withdraws = replaces && sent_length > 0;
            if text.is_empty() && !withdraws {
                return Some(());
            }
            json!({"type": "text", "name": draft.agent, "text": text, "replaces": replaces})
        };
        self.send(Event::default().data(data.to_string())).await
    }

    async fn send(&self, event: Event) -> Option<()> {
        self.sender.send(Ok(event)).await.ok()
    }
}

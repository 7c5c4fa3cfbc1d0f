//! A run as a stream of events.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::Stream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::engine::{Host, Update};
use crate::error::Error;
use crate::journal::{Report, RunId, Step};

/// Something that happened in a run. Secrets are already redacted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The run has started. This comes before every other event.
    Started {
        /// The run's id.
        run: RunId,
    },
    /// A model has written more of what may become the answer. An answer that has a schema, or that
    /// must pass an output guardrail, is not streamed.
    Text {
        /// The agent that is writing.
        agent: String,
        /// The new text.
        text: String,
    },
    /// A model request is sent again, so the text that it streamed so far is void.
    Retry {
        /// Why the request failed.
        reason: String,
    },
    /// A tool call has started and has no result yet.
    ToolStarted(Step),
    /// A step has finished.
    Step(Step),
    /// A running tool has reported its progress.
    Progress(String),
    /// Something went wrong that does not stop the run.
    Warning(String),
}

/// A run in progress, from [`Team::stream`](crate::Team::stream). It is a [`Stream`] of events.
///
/// Dropping it does not stop the run.
#[derive(Debug)]
pub struct RunStream {
    pub(super) events: UnboundedReceiver<Event>,
    pub(super) cancel: CancellationToken,
    pub(super) task: JoinHandle<Report>,
}

impl RunStream {
    /// Returns the next event, or None once the run has stopped.
    pub async fn next(&mut self) -> Option<Event> {
        self.events.recv().await
    }

    /// Cancels the run. This interrupts running tools, whose outcome is then unknown.
    pub fn cancel(&self) {
        self.cancel.cancel();
    }

    /// Waits for the run to stop, and returns its report. Events that were not read are dropped.
    pub async fn report(self) -> Report {
        drop(self.events);
        join(self.task).await
    }
}

impl Stream for RunStream {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        self.events.poll_recv(context)
    }
}

/// Waits for the task that drives a run.
pub(super) async fn join(task: JoinHandle<Report>) -> Report {
    match task.await {
        Ok(report) => report,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_) => Error::cancelled("the runtime was shut down during the run").into(),
    }
}

/// A host that sends each update to a [`RunStream`].
pub(super) struct EventSender(pub UnboundedSender<Event>);

impl Host for EventSender {
    fn update(&self, update: Update) {
        let event = match update {
            Update::Started { run, .. } => Event::Started { run: run.into() },
            Update::ModelRequestStarted { .. } => return,
            Update::Text { agent, text } => Event::Text {
                agent: agent.into(),
                text: text.into(),
            },
            Update::Retry { reason, .. } => Event::Retry {
                reason: reason.into(),
            },
            Update::Step(step) if step.is_running() => Event::ToolStarted(step.clone()),
            Update::Step(step) => Event::Step(step.clone()),
            Update::Progress(message) => Event::Progress(message.into()),
            Update::Warning(message) => Event::Warning(message.into()),
        };

        // The run goes on even if nobody listens any more.
        let _ = self.0.send(event);
    }
}

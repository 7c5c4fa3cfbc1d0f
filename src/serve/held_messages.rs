//! Keeps a message that comes while its session waits for an approval, and delivers it afterwards.

use std::sync::Arc;

use super::Service;
use crate::engine::{self, ClaimedRun, RunRequest};
use crate::error::Error;
use crate::journal::{PendingCall, RunId, Status};

impl Service {
    /// Holds a message if it must wait. Returns the run that keeps it, or None if it need not wait.
    pub(super) async fn hold_if_due(
        self: &Arc<Self>,
        session: &str,
        text: &str,
    ) -> Result<Option<RunId>, Error> {
        let latest = self.latest_run(session).await?;
        if !latest.is_some_and(|run| must_wait(&run.pending, run.holds_messages)) {
            return Ok(None);
        }

        // The pause may have ended before the claim.
        let claimed = ClaimedRun::claim_session(&self.store, &self.team_id(), session).await?;
        let state = &claimed.state;
        let pending: Vec<_> = state.pending.values().cloned().collect();
        if !must_wait(&pending, !state.held_messages.is_empty()) {
            return Ok(None);
        }

        let run = state.start.run.clone();
        let status = state.status();
        claimed.hold_message(&self.engine, text.into()).await?;

        self.watchers.changed(session);
        self.deliver_held_soon(session, status);
        Ok(Some(run))
    }

    /// Delivers a session's held messages in the background, unless its latest run, which has this
    /// `status`, is not over. If that fails, recovery tries again.
    pub(super) fn deliver_held_soon(self: &Arc<Self>, session: &str, status: Status) {
        let service = self.clone();
        let session = session.to_owned();
        self.tasks
            .spawn(async move { service.deliver_held(session, status).await });
    }

    /// Starts a run for a session's held messages, unless its latest run is not over.
    pub(super) async fn deliver_held(
        self: Arc<Self>,
        session: String,
        status: Status,
    ) -> Result<(), Error> {
        if matches!(status, Status::Running | Status::Paused) {
            return Ok(());
        }
        let Ok(permit) = self.permit() else {
            return Ok(());
        };

        let request = RunRequest {
            session: Some(session),
            delivers_held: true,
            served: true,
            ..RunRequest::default()
        };
        let run = self.engine.start(request).await?;
        self.launch(run, None, permit);
        Ok(())
    }
}

/// Returns whether a new message must wait: for an approval, or behind others that do. The answer
/// to a question never waits.
fn must_wait(pending: &[PendingCall], holds_messages: bool) -> bool {
    let has_question = pending.iter().any(|call| call.is_question);
    let awaits_approval = pending.iter().any(|call| !call.has_expired(engine::now()));
    !has_question && (awaits_approval || holds_messages)
}

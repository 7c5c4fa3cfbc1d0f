//! Keeps a message that comes while its session is paused, and delivers it afterwards.

use std::sync::Arc;

use super::Service;
use super::submission::Submission;
use crate::engine::{self, ClaimedRun, RunRequest};
use crate::error::Error;
use crate::journal::{PendingCall, RunId, Status};

impl Service {
    /// Holds a message that `arrived` at this time, if its session is paused and it is no answer to
    /// a question. Returns the run that keeps it.
    pub(super) async fn hold_if_paused(
        self: &Arc<Self>,
        session: &str,
        submission: &Submission,
        arrived: u64,
    ) -> Result<Option<RunId>, Error> {
        let latest = self.latest_run(session).await?;
        if !latest.is_some_and(|run| must_wait(&run.pending, arrived)) {
            return Ok(None);
        }

        // The pause may have ended before the claim.
        let claimed = ClaimedRun::claim_session(&self.store, &self.team_id(), session).await?;
        let state = &claimed.state;
        let pending: Vec<_> = state.pending.values().cloned().collect();
        if !must_wait(&pending, arrived) {
            return Ok(None);
        }

        let run = state.start.run.clone();
        let text = submission.message.clone();
        claimed
            .hold_message(&self.engine, text, submission.key.clone())
            .await?;

        self.watchers.changed(session);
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

/// Returns whether a message that `arrived` at this time must wait for the end of a pause.
fn must_wait(pending: &[PendingCall], arrived: u64) -> bool {
    let is_answer = pending.iter().any(|call| call.is_asked_by(arrived));
    let is_paused = pending.iter().any(|call| !call.has_expired(engine::now()));
    is_paused && !is_answer
}

//! A session as a whole: reading it, writing in it, and what staff do with it.

use std::sync::Arc;

use super::Service;
use super::submission::{Refusal, Submission};
use crate::engine::{self, ClaimedRun, Unattended};
use crate::error::Error;
use crate::journal::StaffActionKind;
use crate::render::transcript::{Reader, Transcript};
use crate::store::Filter;

impl Service {
    /// Reads a session. One that has not begun has an empty transcript.
    pub(super) async fn transcript(
        &self,
        session: &str,
        reader: Reader,
    ) -> Result<Transcript, Error> {
        let filter = Filter::Session {
            team: self.team_id(),
            name: session.into(),
        };
        let entries = self.store.entries(filter).await?;
        Ok(Transcript::of(entries, &self.engine.team, reader))
    }

    /// Takes a customer's message. Returns once its run has stopped, or it is held for later.
    pub(super) async fn write(
        self: &Arc<Self>,
        session: &str,
        message: String,
        key: Option<String>,
    ) -> Result<(), Refusal> {
        // With the channel open, a client that connects in the middle still gets the whole reply.
        let channel = self.watchers.open(session);

        let submission = Submission {
            message,
            session: Some(session.into()),
            // A customer chooses the key, and must not reach another session's run with it.
            key: key.map(|key| self.kv_key("session", &[session, &key])),
            chat_arrival: Some(engine::now()),
            ..Submission::default()
        };

        let queue = channel.borrow().queue.clone();
        let turn = queue.lock().await;
        let accepted = self.accept(submission, Some(Arc::new(Unattended))).await?;
        drop(turn);
        self.watchers.changed(session);

        accepted.report.await?;
        Ok(())
    }

    /// Stores what the member of staff `by` does with a session, once no run is at work in it.
    pub(super) async fn act_as_staff(
        &self,
        session: &str,
        kind: StaffActionKind,
        by: String,
        key: Option<String>,
    ) -> Result<(), Error> {
        let key = key.map(|key| self.kv_key("staff", &[&key]));
        let claimed = ClaimedRun::claim_session(&self.store, &self.team_id(), session).await?;
        claimed.act_as_staff(&self.engine, kind, by, key).await?;

        self.watchers.changed(session);
        Ok(())
    }
}

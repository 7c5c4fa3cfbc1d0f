//! Recognises a client that has written before, although it names no session and sends no history.
//!
//! Its earlier calls are not known, so a cap over `calls` must not start from zero again.

use super::service::Service;
use super::submission::Submission;
use crate::error::Error;
use crate::journal::RunId;
use crate::store::{Claim, KvEntry};

/// A client's id, which this task holds until it is in the store.
pub(super) struct Client {
    kv_key: String,
    _claim: Option<Claim>,
}

impl Service {
    /// Marks the submission as lacking earlier calls if its client has written before, or is
    /// writing now. Returns None if it has no client id, or if no approval depends on the answer.
    pub(super) async fn claim_client(
        &self,
        submission: &mut Submission,
    ) -> Result<Option<Client>, Error> {
        let Some(id) = &submission.client_id else {
            return Ok(None);
        };
        if !self.engine.team.approvals_depend_on_calls() {
            return Ok(None);
        }

        let kv_key = self.kv_key("client", &[id]);
        let claim = self.store.claim(&kv_key).await?;
        if claim.is_none() || self.store.kv_get(&kv_key).await?.is_some() {
            submission.lacks_earlier_calls = true;
        }
        Ok(Some(Client {
            kv_key,
            _claim: claim,
        }))
    }

    /// Stores that a client has begun `run`.
    pub(super) async fn remember_client(&self, client: Client, run: &RunId) -> Result<(), Error> {
        let entry = KvEntry {
            run: run.clone(),
            value: String::new(),
        };
        self.store.kv_set(&client.kv_key, entry).await
    }
}

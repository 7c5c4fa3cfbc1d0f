//! Recognises a client that has written before, although it names no session and sends no history.
//!
//! Its earlier calls are not known, so a cap over `calls` must not start from zero again.

use super::service::Service;
use super::submission::Submission;
use crate::error::Error;
use crate::journal::RunId;
use crate::store::{Claim, KvEntry};

/// A client's ids, of which this task holds the first until they are in the store.
pub(super) struct Client {
    kv_keys: Vec<String>,
    _claim: Option<Claim>,
}

impl Service {
    /// Marks a submission with no session as lacking earlier calls, if its first client id has been
    /// seen before. Returns None if it has no such id, or if no approval depends on the answer.
    pub(super) async fn claim_client(
        &self,
        submission: &mut Submission,
    ) -> Result<Option<Client>, Error> {
        if submission.client_ids.is_empty() || !self.engine.team.approvals_depend_on_calls() {
            return Ok(None);
        }

        let ids = submission.client_ids.iter();
        let kv_keys: Vec<_> = ids.map(|id| self.kv_key("client", &[id])).collect();
        let claim = self.store.claim(&kv_keys[0]).await?;

        let is_known = claim.is_none() || self.store.kv_get(&kv_keys[0]).await?.is_some();
        if is_known && submission.session.is_none() {
            submission.lacks_earlier_calls = true;
        }
        Ok(Some(Client {
            kv_keys,
            _claim: claim,
        }))
    }

    /// Stores that a client has begun `run`.
    pub(super) async fn remember_client(&self, client: Client, run: &RunId) -> Result<(), Error> {
        for key in &client.kv_keys {
            let entry = KvEntry {
                run: run.clone(),
                value: String::new(),
            };
            self.store.kv_set(key, entry).await?;
        }
        Ok(())
    }
}

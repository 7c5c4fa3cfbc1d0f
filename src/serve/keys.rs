//! Idempotency keys: each is a note in the store that names its run.

use std::time::{Duration, Instant};

use super::service::{POLL, Service};
use crate::failure::{Failure, Kind};
use crate::store::{Claim, Filter};

const KEY_PATIENCE: Duration = Duration::from_secs(15);

impl Service {
    pub(super) async fn claim_key(&self, name: &str) -> Result<Claim, Failure> {
        let since = Instant::now();
        while since.elapsed() < KEY_PATIENCE {
            match self.store.claim(name).await? {
                Some(claim) => return Ok(claim),
                None => tokio::time::sleep(POLL).await,
            }
        }
        Err(Kind::Busy.because("another request with this Idempotency-Key is being taken in; try again"))
    }

    /// A key is noted before its run is stored, so a crash between the two leaves a key that is still free.
    pub(super) async fn run_of_key(&self, name: &str, fingerprint: &str) -> Result<Option<String>, Failure> {
        let note = self.store.note(name).await?.unwrap_or_default();
        let Some((run, first)) = note.split_once(' ') else { return Ok(None) };
        if first != fingerprint {
            return Err(Kind::Usage.because("this Idempotency-Key was used for another request; use a new key"));
        }
        Ok(self.store.runs(Filter::Run(run.into()), 1).await?.pop().map(|summary| summary.run))
    }
}

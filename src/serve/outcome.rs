//! How a run ended, by the store, where this task did not see it to its end.
//!
//! A run that is unfinished in the store may go on, so it is never reported as failed.

use std::time::{Duration, Instant};

use super::service::{POLL, Service};
use crate::engine::Run;
use crate::error::Error;
use crate::journal::{Report, State, Status};
use crate::store::{self, Filter};

/// How long a caller waits for a run that nobody is driving. It is long enough for recovery to take the run up.
const UNATTENDED_TIMEOUT: Duration = Duration::from_secs(4);

enum Standing {
    Driven,
    Unattended,
    Stopped,
}

impl Service {
    /// Waits for a run that another task or replica is driving. Its status is `running` if nobody finishes it.
    pub(super) async fn outcome(&self, run: &str) -> Result<Report, Error> {
        let lock_key = self.store.run(run).await?.lock_key();
        self.wait_for(run, &lock_key).await;
        Ok(self.stored_state(run).await?.report())
    }

    /// `committed` is how many entries the store had before this request. Fails if it has certainly taken no more.
    pub(super) async fn after_store_failure(
        &self,
        run: Run,
        last_known: Report,
        committed: u64,
        failure: Error,
    ) -> Result<Report, Error> {
        let start = run.state.start.clone();
        drop(run);

        let lock_key = store::lock_key(&self.team(), start.session.as_deref(), &start.run);
        let has_stopped = self.wait_for(&start.run, &lock_key).await;

        match tokio::time::timeout(UNATTENDED_TIMEOUT, self.stored_state(&start.run)).await {
            Ok(Ok(state)) if has_stopped && state.length == committed => Err(failure),
            Ok(Ok(state)) if state.length > 0 => Ok(state.report()),
            _ => Ok(last_known.still_running()),
        }
    }

    /// Returns whether the run is known to have stopped.
    async fn wait_for(&self, run: &str, lock_key: &str) -> bool {
        let mut unattended = Duration::ZERO;

        while unattended < UNATTENDED_TIMEOUT && !self.stopping.is_cancelled() {
            let since = Instant::now();
            let standing =
                tokio::time::timeout(UNATTENDED_TIMEOUT, self.standing(run, lock_key)).await;
            if matches!(standing, Ok(Ok(Standing::Stopped))) {
                return true;
            }

            tokio::time::sleep(POLL).await;
            if !matches!(standing, Ok(Ok(Standing::Driven))) {
                unattended += since.elapsed();
            }
        }
        false
    }

    async fn standing(&self, run: &str, lock_key: &str) -> Result<Standing, Error> {
        // The claim comes first: while a lost connection still holds it, its last append may yet be committed.
        let is_claimed = self.store.is_claimed(lock_key).await?;
        let status = self
            .store
            .runs(Filter::Run(run.into()), 1)
            .await?
            .pop()
            .map(|summary| summary.status);

        Ok(match (status, is_claimed) {
            (Some(Status::Running), true) => Standing::Driven,
            (Some(Status::Running), false) | (None | Some(Status::Paused), true) => {
                Standing::Unattended
            }
            _ => Standing::Stopped,
        })
    }

    async fn stored_state(&self, run: &str) -> Result<State, Error> {
        Ok(State::of(
            self.store.entries(Filter::Run(run.into())).await?,
        ))
    }
}

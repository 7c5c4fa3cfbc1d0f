//! Finds out from the store how a run ended, where this task did not drive it to its end.
//!
//! A run that is unfinished in the store may go on, so it is never reported as failed.

use std::time::{Duration, Instant};

use super::service::{POLL_INTERVAL, Service};

use crate::error::Error;
use crate::journal::{Report, RunId, Start, State, Status};
use crate::store::{self, Filter};

/// How long a caller waits for a run that nobody is driving. It is long enough for recovery to
/// resume the run.
const UNATTENDED_TIMEOUT: Duration = Duration::from_secs(4);

/// What the store says of a run at one moment.
enum RunState {
    /// It is unfinished, and someone holds its claim.
    Driven,
    /// It may still go on, but nobody is known to be driving it.
    Unattended,
    /// It has stopped, or was never stored.
    Stopped,
}

impl Service {
    /// Waits for a run that another task or replica is driving.
    ///
    /// Its status is `running` if nobody finishes it.
    pub(super) async fn outcome(&self, run: &RunId) -> Result<Report, Error> {
        let lock_key = self.store.run(run).await?.lock_key();
        self.wait_for(run, &lock_key).await;
        Ok(self.stored_state(run).await?.report())
    }

    /// Returns what to tell a caller whose run the store stopped taking.
    ///
    /// `committed` is how many entries the store had before this request. Fails with `error` if
    /// the store has certainly taken no more.
    pub(super) async fn after_store_failure(
        &self,
        start: &Start,
        last_known: Report,
        committed: u64,
        error: Error,
    ) -> Result<Report, Error> {
        let lock_key = store::lock_key(&self.team_id(), start.session.as_deref(), &start.run);
        let has_stopped = self.wait_for(&start.run, &lock_key).await;

        match tokio::time::timeout(UNATTENDED_TIMEOUT, self.stored_state(&start.run)).await {
            Ok(Ok(state)) if has_stopped && state.length == committed => Err(error),
            Ok(Ok(state)) if state.length > 0 => Ok(state.report()),
            _ => Ok(last_known.still_running()),
        }
    }

    /// Polls the store. Returns whether the run is known to have stopped.
    async fn wait_for(&self, run: &RunId, lock_key: &str) -> bool {
        let mut unattended = Duration::ZERO;

        while unattended < UNATTENDED_TIMEOUT && !self.stopping.is_cancelled() {
            let since = Instant::now();
            let run_state =
                tokio::time::timeout(UNATTENDED_TIMEOUT, self.run_state(run, lock_key)).await;
            if matches!(run_state, Ok(Ok(RunState::Stopped))) {
                return true;
            }

            tokio::time::sleep(POLL_INTERVAL).await;
            if !matches!(run_state, Ok(Ok(RunState::Driven))) {
                unattended += since.elapsed();
            }
        }
        false
    }

    async fn run_state(&self, run: &RunId, lock_key: &str) -> Result<RunState, Error> {
        // The claim comes first: while a lost connection still holds it, its last append may yet
        // be committed.
        let is_claimed = self.store.is_claimed(lock_key).await?;
        let status = self.find_run(run).await?.map(|summary| summary.status);

        Ok(match (status, is_claimed) {
            (Some(Status::Running), true) => RunState::Driven,
            (Some(Status::Running), false) | (None | Some(Status::Paused), true) => {
                RunState::Unattended
            }
            _ => RunState::Stopped,
        })
    }

    /// Folds the entries of one run.
    pub(super) async fn stored_state(&self, run: &RunId) -> Result<State, Error> {
        Ok(State::of(
            self.store.entries(Filter::Run(run.clone())).await?,
        ))
    }
}

//! The work that no request asks for: it resumes the served runs that nobody drives, rejects the
//! calls that have expired, delivers held messages, and looks for changes to watched sessions.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::Service;
use super::known_runs::Known;
use crate::engine::{self, ClaimedRun};
use crate::error::{Error, ErrorKind};
use crate::journal::{RunId, Status};
use crate::store::{Filter, RunSummary};
use crate::team::Limits;

/// How often the store is searched for such runs.
const INTERVAL: Duration = Duration::from_secs(2);
/// How often the store is asked about the sessions that are watched.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
/// How often expired tokens are deleted.
const CLEANING_INTERVAL: Duration = Duration::from_secs(60);

impl Service {
    /// Does that work until the service stops.
    pub async fn work_in_background(self: Arc<Self>) {
        let work = async { tokio::join!(self.recover(), self.watch(), self.clean()) };
        self.stopping.run_until_cancelled(work).await;
    }

    /// `recover` logs a failure of the store, so this only tries again.
    async fn watch(&self) {
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let _ = self.watchers.poll(&*self.store, &self.team_id()).await;
        }
    }

    async fn clean(&self) {
        loop {
            tokio::time::sleep(CLEANING_INTERVAL).await;
            let _ = self.store.kv_delete_expired(engine::now()).await;
        }
    }

    /// Sweeps the store at regular intervals. A problem is logged once while it lasts.
    async fn recover(self: &Arc<Self>) {
        let mut logged = HashSet::new();

        loop {
            let problems = match self.sweep().await {
                Ok(problems) => problems,
                Err(error) => HashSet::from([error.message]),
            };
            for problem in problems.difference(&logged) {
                tracing::warn!(error = problem, "recovery failed");
            }

            logged = problems;
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// Takes up each of the team's runs that is due, oldest first. Returns why some could not be.
    async fn sweep(self: &Arc<Self>) -> Result<HashSet<String>, Error> {
        let with_outcomes = self.known_runs.runs_with_outcomes();
        let unfinished = self.store.runs(Filter::Unfinished, usize::MAX).await?;
        self.known_runs.forget_finished(&with_outcomes, &unfinished);

        let mut problems = HashSet::new();
        let mut note = |what: &str, run: &RunSummary, result: Result<(), Error>| {
            if let Err(error) = result
                && error.kind != ErrorKind::Busy
            {
                problems.insert(format!("cannot take up the {what} {}: {error}", run.run));
            }
        };

        for run in self.own(unfinished) {
            if self.store.is_interrupted(&run).await? {
                note("interrupted run", &run, self.resume(&run.run).await);
            }
        }
        for run in self.own(self.store.runs(Filter::Waiting, usize::MAX).await?) {
            if run
                .pending
                .iter()
                .any(|call| call.has_expired(engine::now()))
            {
                note("expired run", &run, self.reject_expired(&run.run).await);
            }
        }
        for run in self.own(self.store.runs(Filter::Holding, usize::MAX).await?) {
            let session = run.session.clone().unwrap_or_default();
            let delivered = self.clone().deliver_held(session, run.status).await;
            note("messages held by the run", &run, delivered);
        }
        Ok(problems)
    }

    /// Returns those of `runs` that a server of this team answers for, oldest first.
    fn own(&self, mut runs: Vec<RunSummary>) -> Vec<RunSummary> {
        let team = self.team_id();
        runs.retain(|run| run.team == team && (run.served || run.holds_messages));
        runs.reverse();
        runs
    }

    /// Resumes a paused run, which rejects its expired calls.
    async fn reject_expired(self: &Arc<Self>, run: &RunId) -> Result<(), Error> {
        let Ok(permit) = self.permit() else {
            return Ok(());
        };

        let claimed = ClaimedRun::claim(&self.store, run).await?;
        let mut pending = claimed.state.pending.values();
        if pending.any(|call| call.has_expired(engine::now())) {
            let run = claimed
                .resume(Some(&self.engine), Limits::default())
                .await?;
            self.launch(run, None, permit);
        }
        Ok(())
    }

    async fn resume(self: &Arc<Self>, run: &RunId) -> Result<(), Error> {
        let outcomes = match self.known_runs.get(run) {
            Some(Known::Driven) => return Ok(()),
            Some(Known::Outcomes(outcomes)) => outcomes,
            None => Vec::new(),
        };

        // Most have only just ended, and a claim would hold up their session's next message.
        if self.store.run(run).await?.status != Status::Running {
            return Ok(());
        }
        let Ok(permit) = self.permit() else {
            return Ok(());
        };

        let claimed = ClaimedRun::claim(&self.store, run).await?;
        if claimed.state.status() == Status::Running {
            let claimed = claimed.with_outcomes(outcomes);
            let run = claimed
                .resume(Some(&self.engine), Limits::default())
                .await?;
            self.launch(run, None, permit);
        }
        Ok(())
    }
}

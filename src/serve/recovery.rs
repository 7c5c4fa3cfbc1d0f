//! Resumes the served runs that nobody drives, because their process died or their store failed.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Service;
use crate::engine::{ClaimedRun, DrivenRun};
use crate::error::{Error, ErrorKind};
use crate::journal::{Id, Outcome, RunId, Status};

use crate::store::{Filter, RunSummary};
use crate::sync::lock;
use crate::team::Limits;

/// How often the store is searched for such runs.
const INTERVAL: Duration = Duration::from_secs(2);

/// What this process knows of its runs, and the store may not.
#[derive(Default)]
pub(super) struct RunRecovery(Mutex<HashMap<RunId, Known>>);

#[derive(Clone)]
enum Known {
    /// A task still drives the run, although its claim may have been lost with a connection.
    Driven,
    /// The store failed. These tools have finished, so nobody need be asked whether to run them again.
    Outcomes(Vec<(Id, Outcome)>),
}

impl RunRecovery {
    pub fn drive_begins(&self, run: &RunId) {
        lock(&self.0).insert(run.clone(), Known::Driven);
    }

    pub fn drive_ended(&self, run: &DrivenRun) {
        let id = &run.state.start.run;
        if run.store_error.is_some() {
            lock(&self.0).insert(id.clone(), Known::Outcomes(run.state.outcomes()));
        } else {
            lock(&self.0).remove(id);
        }
    }

    fn runs_with_outcomes(&self) -> Vec<RunId> {
        let known = lock(&self.0);
        let with_outcomes = known
            .iter()
            .filter(|(_, known)| matches!(known, Known::Outcomes(_)));
        with_outcomes.map(|(run, _)| run.clone()).collect()
    }

    /// Forgets those of `runs` that another replica has finished, or that were never stored.
    fn forget_finished(&self, runs: &[RunId], unfinished: &[RunSummary]) {
        for run in runs {
            if unfinished.iter().all(|summary| summary.run != *run) {
                lock(&self.0).remove(run);
            }
        }
    }
}

impl Service {
    /// Resumes interrupted runs until the service stops. A problem is logged once while it lasts.
    pub async fn recover(self: Arc<Self>) {
        let mut logged = HashSet::new();

        while !self.stopping.is_cancelled() {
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

    /// Resumes each of the team's interrupted runs, oldest first. Returns why some could not be.
    async fn sweep(self: &Arc<Self>) -> Result<HashSet<String>, Error> {
        let with_outcomes = self.recovery.runs_with_outcomes();
        let unfinished = self.store.runs(Filter::Unfinished, usize::MAX).await?;
        self.recovery.forget_finished(&with_outcomes, &unfinished);

        let team = self.team_id();
        let mut problems = HashSet::new();
        for summary in unfinished.iter().rev() {
            let is_ours = summary.served && summary.team == team;
            if !is_ours || !self.store.is_interrupted(summary).await? {
                continue;
            }

            if let Err(error) = self.resume(&summary.run).await
                && error.kind != ErrorKind::Busy
            {
                let run = &summary.run;
                problems.insert(format!("cannot take up the interrupted run {run}: {error}"));
            }
        }
        Ok(problems)
    }

    async fn resume(self: &Arc<Self>, run: &RunId) -> Result<(), Error> {
        let known = lock(&self.recovery.0).get(run).cloned();
        let outcomes = match known {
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

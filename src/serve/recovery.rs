//! Resumes the served runs that nobody drives, because their process died or their store failed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::Service;
use super::known_runs::Known;
use crate::engine::ClaimedRun;
use crate::error::{Error, ErrorKind};
use crate::journal::{RunId, Status};
use crate::store::Filter;
use crate::team::Limits;

/// How often the store is searched for such runs.
const INTERVAL: Duration = Duration::from_secs(2);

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
        let with_outcomes = self.known_runs.runs_with_outcomes();
        let unfinished = self.store.runs(Filter::Unfinished, usize::MAX).await?;
        self.known_runs.forget_finished(&with_outcomes, &unfinished);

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

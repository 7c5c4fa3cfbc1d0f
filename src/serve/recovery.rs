//! Takes up the served runs whose process died or stalled.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Service;
use crate::engine::{ClaimedRun, Run};
use crate::error::{Error, ErrorKind};
use crate::journal::{Id, Outcome, Status};
use crate::render::output;
use crate::store::Filter;
use crate::sync::lock;
use crate::team::Limits;

const INTERVAL: Duration = Duration::from_secs(2);

/// What this process knows of its runs, and the store may not.
#[derive(Default)]
pub(super) struct RunRecovery(Mutex<HashMap<String, Known>>);

#[derive(Clone)]
enum Known {
    /// A task still drives it, although its claim may have been lost with a connection.
    Driven,
    /// The store failed. These tools have finished, so nobody need be asked whether to run them again.
    Outcomes(Vec<(Id, Outcome)>),
}

impl RunRecovery {
    pub fn drive_begins(&self, run: &str) {
        lock(&self.0).insert(run.into(), Known::Driven);
    }

    pub fn drive_ended(&self, run: &Run) {
        let id = &run.state.start.run;
        match run.store_failure() {
            Some(_) => lock(&self.0).insert(id.clone(), Known::Outcomes(run.state.outcomes())),
            None => lock(&self.0).remove(id),
        };
    }
}

impl Service {
    /// Goes on until the service stops. A fault is told once for as long as it lasts.
    pub async fn recover(self: Arc<Self>) {
        let mut told = HashSet::new();
        while !self.stopping.is_cancelled() {
            let faults = self
                .sweep()
                .await
                .unwrap_or_else(|failure| [failure.message].into());
            faults
                .difference(&told)
                .for_each(|fault| output::warning(fault));
            told = faults;
            tokio::time::sleep(INTERVAL).await;
        }
    }

    async fn sweep(self: &Arc<Self>) -> Result<HashSet<String>, Error> {
        let (team, mut faults) = (self.team(), HashSet::new());
        let waiting: Vec<_> = lock(&self.recovery.0)
            .iter()
            .filter(|(_, known)| matches!(known, Known::Outcomes(_)))
            .map(|(run, _)| run.clone())
            .collect();
        let unfinished = self.store.runs(Filter::Unfinished, usize::MAX).await?;

        // Another replica has finished these, or they were never stored.
        for run in waiting
            .iter()
            .filter(|run| unfinished.iter().all(|other| other.run != **run))
        {
            lock(&self.recovery.0).remove(run);
        }

        for run in unfinished
            .iter()
            .rev()
            .filter(|run| run.served && run.team == team)
        {
            if !self.store.is_claimed(&run.lock_key()).await?
                && let Err(failure) = self.take_up(&run.run).await
                && failure.kind != ErrorKind::Busy
            {
                faults.insert(format!(
                    "cannot take up the interrupted run {}: {failure}",
                    run.run
                ));
            }
        }
        Ok(faults)
    }

    async fn take_up(self: &Arc<Self>, run: &str) -> Result<(), Error> {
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
        let Ok(place) = self.place() else {
            return Ok(());
        };
        let paused = ClaimedRun::claim(&self.store, run).await?;
        if paused.state.status() == Status::Running {
            self.launch(
                paused
                    .with_outcomes(outcomes)
                    .resume(Some(&self.engine), Limits::default())
                    .await?,
                None,
                place,
            );
        }
        Ok(())
    }
}

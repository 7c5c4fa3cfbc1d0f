//! Takes up the served runs whose process died or stalled.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::Service;
use crate::failure::{Failure, Kind};
use crate::render::output;
use crate::run::Status;
use crate::runner::Paused;
use crate::store::Filter;
use crate::team::Limits;

const INTERVAL: Duration = Duration::from_secs(2);

impl Service {
    /// Goes on until the service stops. A fault is told once for as long as it lasts.
    pub async fn recover(self: Arc<Self>) {
        let mut told = HashSet::new();
        while !self.stopping.is_cancelled() {
            let faults = self.sweep().await.unwrap_or_else(|failure| [failure.message].into());
            faults.difference(&told).for_each(|fault| output::warning(fault));
            told = faults;
            tokio::time::sleep(INTERVAL).await;
        }
    }

    async fn sweep(self: &Arc<Self>) -> Result<HashSet<String>, Failure> {
        let (team, mut faults) = (self.team(), HashSet::new());
        let unfinished = self.store.runs(Filter::Unfinished, usize::MAX).await?;
        for run in unfinished.iter().rev().filter(|run| run.served && run.team == team) {
            if !self.store.is_claimed(&run.subject()).await?
                && let Err(failure) = self.take_up(&run.run).await
                && failure.kind != Kind::Busy
            {
                faults.insert(format!("cannot take up the interrupted run {}: {failure}", run.run));
            }
        }
        Ok(faults)
    }

    async fn take_up(self: &Arc<Self>, run: &str) -> Result<(), Failure> {
        // Most have only just ended, and a claim would hold up their session's next message.
        if self.store.run(run).await?.status != Status::Running {
            return Ok(());
        }
        let Ok(place) = self.place() else { return Ok(()) };
        let paused = Paused::claim(&self.store, run).await?;
        if paused.state.status() == Status::Running {
            self.launch(paused.resume(Some(&self.runner), Limits::default()).await?, None, place);
        }
        Ok(())
    }
}

//! The state that all requests share, and the tasks that drive runs.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Map, Value};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::health::Health;
use super::known_runs::KnownRuns;
use super::submission::{Accepted, Refusal};
use super::watchers::{Publisher, Watchers};
use crate::engine::{DrivenRun, Engine, Host, Run, Unattended};
use crate::error::Error;
use crate::journal::{Report, RunId, State};
use crate::render::otlp;
use crate::store::{Filter, RunSummary, Store};
use crate::text;

/// How long runs may go on once the service is stopping. After that they only finish their tools.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);
/// How often the store is asked again while a request waits for another task or replica.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// One team, served to many callers at once.
pub struct Service {
    pub(super) engine: Arc<Engine>,
    pub(super) store: Arc<dyn Store>,
    /// The owner's vars, which no caller can change.
    pub(super) vars: Map<String, Value>,
    /// One permit for each run that may be driven at once.
    permits: Arc<Semaphore>,
    /// Each run is a task of its own, so that it outlives its caller's connection.
    pub(super) tasks: TaskTracker,
    /// Cancelled when the service takes no more runs.
    pub(super) stopping: CancellationToken,
    /// Cancelled when unfinished runs are to be left for the next server.
    handover: CancellationToken,
    health: Health,
    pub(super) known_runs: KnownRuns,
    pub(super) watchers: Watchers,
}

impl Service {
    /// Makes a service that drives at most `max_runs` runs at once.
    pub fn new(
        engine: Arc<Engine>,
        store: Arc<dyn Store>,
        vars: Map<String, Value>,
        max_runs: usize,
    ) -> Arc<Self> {
        Arc::new(Self {
            engine,
            store,
            vars,
            permits: Arc::new(Semaphore::new(max_runs.min(Semaphore::MAX_PERMITS))),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            handover: CancellationToken::new(),
            health: Health::default(),
            known_runs: KnownRuns::default(),
            watchers: Watchers::default(),
        })
    }

    /// Returns whether the service could take a run now.
    pub(super) async fn is_healthy(&self) -> bool {
        !self.stopping.is_cancelled() && self.health.check(&*self.store).await
    }

    /// Takes a permit for one more run, without waiting.
    pub(super) fn permit(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        if self.stopping.is_cancelled() {
            return Err(Refusal::Stopping);
        }
        self.permits
            .clone()
            .try_acquire_owned()
            .map_err(|_| Refusal::Full)
    }

    /// Drives a run in a task of its own. A `watcher` sees its updates.
    pub(super) fn launch(
        self: &Arc<Self>,
        mut run: Run,
        watcher: Option<Arc<dyn Host>>,
        permit: OwnedSemaphorePermit,
    ) -> Accepted {
        let id = run.state.start.run.clone();
        run.hand_over_on(self.handover.clone());
        self.known_runs.drive_begins(&id);

        let service = self.clone();
        let committed = run.committed();
        let mut host = watcher.unwrap_or_else(|| Arc::new(Unattended));
        if let Some(session) = &run.state.start.session
            && let Some(channel) = self.watchers.get(session)
        {
            host = Arc::new(Publisher {
                channel,
                inner: host,
            });
        }
        let driving = run.drive(host, std::future::pending()).boxed();

        // Each phase is boxed apart, so that an open conversation holds memory for only one.
        let task = self
            .tasks
            .spawn(driving.then(move |driven| service.conclude(driven, committed, permit).boxed()));
        let report = task.map(|joined| match joined {
            Ok(report) => report,
            Err(error) => Err(Error::cancelled(error.to_string())),
        });
        Accepted {
            run: id,
            report: report.boxed(),
        }
    }

    /// Returns what to tell the caller of a run that has been driven. `committed` is how many of
    /// its entries the store had before.
    async fn conclude(
        self: Arc<Self>,
        driven: DrivenRun,
        committed: u64,
        permit: OwnedSemaphorePermit,
    ) -> Result<Report, Error> {
        // Recovery may need this permit to take the run up again.
        self.known_runs.drive_ended(&driven);
        drop(permit);

        if let Some(session) = &driven.state.start.session {
            self.watchers.run_stopped(session);
            if !driven.state.held_messages.is_empty() {
                self.deliver_held_soon(session, driven.report.status);
            }
        }

        if let Some(error) = driven.store_error {
            let start = &driven.state.start;
            return self
                .after_store_failure(start, driven.report, committed, error)
                .await;
        }

        otlp::export(&driven.state);
        Ok(driven.report)
    }

    /// Takes no more runs. Those that do not end in time are left in the store for the next server.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, self.tasks.wait()).await;

        self.handover.cancel();
        self.tasks.wait().await;
        self.engine.shut_down().await;
    }

    /// Returns what the store knows the team by.
    pub(super) fn team_id(&self) -> String {
        self.engine.team.definition.id()
    }

    /// Returns a key for the store's key-value table, which no other team's can equal.
    pub(super) fn kv_key(&self, kind: &str, parts: &[&str]) -> String {
        let team = self.team_id();
        let parts = [&[team.as_str()], parts].concat();
        format!("{kind} {}", text::digest(parts, 26))
    }

    /// Looks up a run of this team. The store may hold other teams' runs, which stay hidden.
    pub(super) async fn find_run(&self, run: &RunId) -> Result<Option<RunSummary>, Error> {
        let found = self.store.runs(Filter::Run(run.clone()), 1).await?.pop();
        Ok(found.filter(|summary| summary.team == self.team_id()))
    }

    /// Like `find_run`, for a run that a caller has named.
    pub(super) async fn summary(&self, run: &RunId) -> Result<RunSummary, Refusal> {
        self.find_run(run).await?.ok_or(Refusal::NotFound)
    }

    /// Looks up the latest run of one of this team's sessions.
    pub(super) async fn latest_run(&self, session: &str) -> Result<Option<RunSummary>, Error> {
        let filter = Filter::Session {
            team: self.team_id(),
            name: session.into(),
        };
        Ok(self.store.runs(filter, 1).await?.pop())
    }

    /// Folds a run's journal, after those of its session's earlier runs.
    pub(super) async fn state(&self, run: &RunId) -> Result<State, Refusal> {
        let summary = self.summary(run).await?;
        let entries = self.store.entries_through(&summary).await?;
        Ok(State::of(entries))
    }
}

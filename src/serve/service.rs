//! Takes runs in, whatever the protocol. A run is a task of its own, so it outlives its caller's connection.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::{Map, Value};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::health::Health;
use super::keys::Attempt;
use super::log::{self, Logging};
use super::recovery::RunRecovery;
use crate::engine::{ClaimedCall, Engine, Host, Run, RunRequest};
use crate::error::{Error, ErrorKind};
use crate::journal::{Decision, Message, Report, State, Status};
use crate::render::otlp;
use crate::store::{Filter, RunSummary, Store};
use crate::text;

/// How long runs may go on once the service is stopping. After that they only finish their tools.
const GRACE: Duration = Duration::from_secs(5);
/// A session's last run may have answered a moment before another replica sees it released.
const SESSION_PATIENCE: Duration = Duration::from_millis(500);
pub(super) const POLL: Duration = Duration::from_millis(50);

pub struct Service {
    pub engine: Arc<Engine>,
    pub(super) store: Arc<dyn Store>,
    /// The owner's vars, which no caller can change.
    vars: Map<String, Value>,
    places: Arc<Semaphore>,
    runs: TaskTracker,
    pub(super) stopping: CancellationToken,
    handover: CancellationToken,
    pub(super) health: Health,
    pub(super) recovery: RunRecovery,
}

#[derive(Clone, Default)]
pub(super) struct Order {
    pub message: String,
    pub session: Option<String>,
    pub vars: Map<String, Value>,
    /// An order that repeats a key gets the first one's run.
    pub key: Option<String>,
    /// Set for a client that counts its retries.
    pub attempt: Option<Attempt>,
    /// For a caller who keeps the conversation: what was said, and who is listening.
    pub history: Vec<Message>,
    pub agent: Option<String>,
    pub lacks_earlier_calls: bool,
}

pub(super) struct Accepted {
    pub run: String,
    /// How the run ended. An error means that the store failed before it had taken anything, so nothing was done.
    pub report: BoxFuture<'static, Result<Report, Error>>,
}

pub(super) enum Refusal {
    Failed(Error),
    NotFound,
    Paused,
    Full,
    Stopping,
}

impl From<Error> for Refusal {
    fn from(failure: Error) -> Self {
        Self::Failed(failure)
    }
}

impl Refusal {
    pub fn message(&self) -> &str {
        match self {
            Self::Failed(failure) if failure.kind == ErrorKind::Store => {
                "the store is unavailable; try again shortly"
            }
            Self::Failed(failure) => &failure.message,
            Self::NotFound => "this team has no such run",
            Self::Paused => {
                "this conversation waits for a person's approval, and takes no message until then"
            }
            Self::Full => "the server is at its limit of concurrent runs; try again shortly",
            Self::Stopping => "the server is stopping; try again shortly",
        }
    }
}

impl Service {
    pub fn new(
        engine: Arc<Engine>,
        store: Arc<dyn Store>,
        vars: Map<String, Value>,
        max_runs: usize,
    ) -> Arc<Self> {
        let places = Semaphore::new(max_runs.min(Semaphore::MAX_PERMITS)).into();
        let (runs, stopping, handover, health, recovery) = Default::default();
        Arc::new(Self {
            engine,
            store,
            vars,
            places,
            runs,
            stopping,
            handover,
            health,
            recovery,
        })
    }

    pub(super) fn place(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        if self.stopping.is_cancelled() {
            return Err(Refusal::Stopping);
        }
        self.places
            .clone()
            .try_acquire_owned()
            .map_err(|_| Refusal::Full)
    }

    /// With a `watcher`, who will hear the run's id before its end, the run is in the store on return.
    pub(super) async fn accept(
        self: &Arc<Self>,
        order: Order,
        watcher: Option<Arc<dyn Host>>,
    ) -> Result<Accepted, Refusal> {
        let service = self.clone();
        let accepting = self.runs.spawn(async move {
            let attempt = order.attempt.clone();
            let accepted = async {
                service
                    .clone()
                    .begin(order, watcher, service.place()?)
                    .await
            }
            .await;

            if accepted.is_err()
                && let Some(attempt) = attempt
            {
                service.note_refusal(&attempt).await;
            }
            accepted
        });
        accepting.await.map_err(|_| Refusal::Stopping)?
    }

    async fn begin(
        self: Arc<Self>,
        order: Order,
        watcher: Option<Arc<dyn Host>>,
        place: OwnedSemaphorePermit,
    ) -> Result<Accepted, Refusal> {
        let key = self.claim_key(&order).await?;
        if let Some(key) = &key
            && let Some(run) = self.earlier_run(key, order.session.as_deref()).await?
        {
            // Waiting takes no place: the run may need one to be taken up again.
            let id = run.clone();
            return Ok(Accepted {
                run,
                report: async move { self.outcome(&id).await }.boxed(),
            });
        }

        let mut run = self.start(order).await?;
        if let Some(key) = &key {
            self.remember_key(key, &run.state.start.run).await?;
        }

        let committed = run.committed();
        if (key.is_some() || watcher.is_some())
            && let Err(failure) = run.commit().await
        {
            drop((key, place));
            let (id, report) = (run.state.start.run.clone(), run.state.report());
            let report = self
                .after_store_failure(run, report, committed, failure)
                .await?;
            return Ok(Accepted {
                run: id,
                report: std::future::ready(Ok(report)).boxed(),
            });
        }
        Ok(self.launch(run, watcher, place))
    }

    async fn start(&self, mut order: Order) -> Result<Run, Refusal> {
        if let Some(fixed) = order.vars.keys().find(|name| self.vars.contains_key(*name)) {
            return Err(Error::usage(format!(
                "the server sets the var `{fixed}` itself; leave it out"
            ))
            .into());
        }
        if order
            .session
            .as_ref()
            .is_some_and(|name| name.trim().is_empty())
        {
            return Err(
                Error::usage("the session's name is empty; name one, or leave it out").into(),
            );
        }
        order.vars.extend(self.vars.clone());
        let since = Instant::now();
        loop {
            let Order {
                message,
                session,
                vars,
                history,
                agent,
                lacks_earlier_calls,
                ..
            } = order.clone();
            let request = RunRequest {
                message: message.into(),
                session,
                vars,
                history,
                agent,
                lacks_earlier_calls,
                served: true,
                ..RunRequest::default()
            };
            match self.engine.start(request).await {
                Err(failure)
                    if failure.kind == ErrorKind::Busy && since.elapsed() < SESSION_PATIENCE =>
                {
                    tokio::time::sleep(POLL).await
                }
                // The runner's own words name the waiting calls' arguments, which are for staff.
                Err(failure)
                    if failure.kind == ErrorKind::Usage && self.awaits_approval(&order).await? =>
                {
                    return Err(Refusal::Paused);
                }
                started => return Ok(started?),
            }
        }
    }

    async fn awaits_approval(&self, order: &Order) -> Result<bool, Error> {
        let Some(name) = order.session.clone() else {
            return Ok(false);
        };
        let latest = self
            .store
            .runs(
                Filter::Session {
                    team: self.team(),
                    name,
                },
                1,
            )
            .await?
            .pop();
        Ok(latest.is_some_and(|run| {
            run.status == Status::Paused && run.pending.iter().all(|call| !call.is_question)
        }))
    }

    pub(super) async fn decide(
        self: &Arc<Self>,
        call: &str,
        decision: Decision,
    ) -> Result<Accepted, Refusal> {
        let place = self.place()?;
        let waiting = self
            .summary(call.split('-').next().unwrap_or(call))
            .await?
            .pending;
        if decision.approved
            && decision.reason.is_none()
            && waiting.iter().any(|it| it.id == call && it.is_question)
        {
            return Err(Error::usage("that is a question; give its answer as the `reason`").into());
        }
        let run = ClaimedCall::claim(&self.store, call)
            .await?
            .decide(Some(&self.engine), decision)
            .await?;
        Ok(self.launch(run, None, place))
    }

    pub(super) fn launch(
        self: &Arc<Self>,
        mut run: Run,
        watcher: Option<Arc<dyn Host>>,
        place: OwnedSemaphorePermit,
    ) -> Accepted {
        let (service, id) = (self.clone(), run.state.start.run.clone());
        run.hand_over_on(self.handover.clone());
        self.recovery.drive_begins(&id);

        let task = self.runs.spawn(async move {
            let committed = run.committed();
            let report = run
                .drive(Arc::new(Logging(watcher)), std::future::pending())
                .await;
            service.recovery.drive_ended(&run);
            drop(place);

            if let Some(failure) = run.store_failure().cloned() {
                return service
                    .after_store_failure(run, report, committed, failure)
                    .await;
            }
            log::failed_run(&report);
            otlp::export(&run.state);
            Ok(report)
        });

        let report = task
            .map(|joined| joined.unwrap_or_else(|error| Err(Error::cancelled(error.to_string()))));
        Accepted {
            run: id,
            report: report.boxed(),
        }
    }

    pub(super) fn team(&self) -> String {
        self.engine.team.definition.id()
    }

    pub(super) fn note_name(&self, kind: &str, parts: &[&str]) -> String {
        format!(
            "{kind} {}",
            text::digest([&[&*self.team()], parts].concat(), 26)
        )
    }

    /// A store may hold other teams' runs, which are not this service's to show.
    pub(super) async fn summary(&self, run: &str) -> Result<RunSummary, Refusal> {
        let found = self.store.runs(Filter::Run(run.into()), 1).await?.pop();
        found
            .filter(|summary| summary.team == self.team())
            .ok_or(Refusal::NotFound)
    }

    pub(super) async fn state(&self, run: &str) -> Result<State, Refusal> {
        Ok(State::of(
            self.store
                .entries_through(&self.summary(run).await?)
                .await?,
        ))
    }

    /// Takes no more runs. Those that do not end in time are left in the store, for the next server to take up.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.runs.close();
        let _ = tokio::time::timeout(GRACE, self.runs.wait()).await;
        self.handover.cancel();
        self.runs.wait().await;
        self.engine.shut_down().await;
    }
}

/// 128 bits that nobody can guess.
pub(super) fn unguessable() -> Result<String, Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::tool(format!("the system gave no random bytes: {error}")))?;
    Ok(text::digest([bytes], 26))
}

/// The name of a conversation that the caller has not named. A repeated request must come to the same one.
pub(super) fn new_conversation(key: Option<&str>) -> Result<String, Error> {
    key.map_or_else(unguessable, |key| Ok(text::digest([key], 26)))
}

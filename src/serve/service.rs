//! Takes runs in, whatever the protocol. A run is a task of its own, so it outlives its caller's connection.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Map, Value};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::failure::{Failure, Kind};
use crate::render::otlp;
use crate::run::{Decision, Message, Report, State, Status};
use crate::runner::{Host, Request, Run, Runner, Unattended, Waiting};
use crate::store::{Filter, Store, Summary};
use crate::team::as_text;
use crate::text;

/// How long runs may go on once the service is stopping. After that they only finish their tools.
const GRACE: Duration = Duration::from_secs(5);
/// A session's last run may have answered a moment before another replica sees it released.
const SESSION_PATIENCE: Duration = Duration::from_millis(500);
pub(super) const POLL: Duration = Duration::from_millis(50);

pub struct Service {
    pub runner: Arc<Runner>,
    pub(super) store: Arc<dyn Store>,
    /// The owner's vars, which no caller can change.
    vars: Map<String, Value>,
    places: Arc<Semaphore>,
    runs: TaskTracker,
    pub(super) stopping: CancellationToken,
    handover: CancellationToken,
}

#[derive(Clone, Default)]
pub(super) struct Order {
    pub message: String,
    pub session: Option<String>,
    pub vars: Map<String, Value>,
    /// An order that repeats a key gets the first one's run.
    pub key: Option<String>,
    /// For a caller who keeps the conversation: what was said, and who is listening.
    pub history: Vec<Message>,
    pub agent: Option<String>,
}

pub(super) struct Accepted {
    pub run: String,
    task: JoinHandle<Report>,
}

impl Accepted {
    pub async fn report(self) -> Report {
        self.task.await.unwrap_or_else(|error| Kind::Cancelled.because(error.to_string()).into())
    }
}

pub(super) enum Refusal {
    Failed(Failure),
    NotFound,
    Paused,
    Full,
    Stopping,
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Refusal {
    pub fn message(&self) -> &str {
        match self {
            Self::Failed(failure) => &failure.message,
            Self::NotFound => "this team has no such run",
            Self::Paused => "this session waits for a person's approval, and takes no message until then",
            Self::Full => "the server is at its limit of concurrent runs; try again shortly",
            Self::Stopping => "the server is stopping; try again shortly",
        }
    }
}

impl Service {
    pub fn new(runner: Arc<Runner>, store: Arc<dyn Store>, vars: Map<String, Value>, max_runs: usize) -> Arc<Self> {
        let places = Semaphore::new(max_runs.min(Semaphore::MAX_PERMITS)).into();
        let (runs, stopping, handover) = Default::default();
        Arc::new(Self { runner, store, vars, places, runs, stopping, handover })
    }

    pub(super) fn place(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        if self.stopping.is_cancelled() {
            return Err(Refusal::Stopping);
        }
        self.places.clone().try_acquire_owned().map_err(|_| Refusal::Full)
    }

    /// With a `watcher`, who will hear the run's id before its end, the run is in the store on return.
    pub(super) async fn accept(
        self: &Arc<Self>,
        order: Order,
        watcher: Option<Arc<dyn Host>>,
    ) -> Result<Accepted, Refusal> {
        let (place, service) = (self.place()?, self.clone());
        let accepting = self.runs.spawn(async move { service.begin(order, watcher, place).await });
        accepting.await.map_err(|_| Refusal::Stopping)?
    }

    async fn begin(
        self: Arc<Self>,
        order: Order,
        watcher: Option<Arc<dyn Host>>,
        place: OwnedSemaphorePermit,
    ) -> Result<Accepted, Refusal> {
        let mut key = None;
        if let Some(name) = order.key.as_ref().map(|key| self.note_name("key", &[key])) {
            let fingerprint = text::digest(
                [serde_json::json!([order.message, order.session, order.vars, order.history]).to_string()],
                16,
            );
            let claim = self.claim_key(&name).await?;
            if let Some(run) = self.run_of_key(&name, &fingerprint).await? {
                let id = run.clone();
                let task = tokio::spawn(async move { (self.outcome(&id).await.unwrap_or_else(Report::from), place).0 });
                return Ok(Accepted { run, task });
            }
            key = Some((name, fingerprint, claim));
        }
        let mut run = self.start(order).await?;
        if let Some((name, fingerprint, _)) = &key {
            self.store.set_note(name, Some(format!("{} {fingerprint}", run.state.start.run))).await?;
        }
        if key.is_some() || watcher.is_some() {
            run.keep().await?;
        }
        Ok(self.launch(run, watcher, place))
    }

    async fn start(&self, mut order: Order) -> Result<Run, Refusal> {
        if let Some(fixed) = order.vars.keys().find(|name| self.vars.contains_key(*name)) {
            return Err(Kind::Usage.because(format!("the server sets the var `{fixed}` itself; leave it out")).into());
        }
        if order.session.as_ref().is_some_and(|name| name.trim().is_empty()) {
            return Err(Kind::Usage.because("the session's name is empty; name one, or leave it out").into());
        }
        order.vars.extend(self.vars.clone());
        let since = Instant::now();
        loop {
            let Order { message, session, vars, history, agent, .. } = order.clone();
            let request =
                Request { message: message.into(), session, vars, history, agent, served: true, ..Request::default() };
            match self.runner.start(request).await {
                Err(failure) if failure.kind == Kind::Busy && since.elapsed() < SESSION_PATIENCE => {
                    tokio::time::sleep(POLL).await
                }
                // The runner's own words name the waiting calls' arguments, which are for staff.
                Err(failure) if failure.kind == Kind::Usage && self.awaits_approval(&order).await? => {
                    return Err(Refusal::Paused);
                }
                started => return Ok(started?),
            }
        }
    }

    async fn awaits_approval(&self, order: &Order) -> Result<bool, Failure> {
        let Some(name) = order.session.clone() else { return Ok(false) };
        let latest = self.store.runs(Filter::Session { team: self.team(), name }, 1).await?.pop();
        Ok(latest.is_some_and(|run| run.status == Status::Paused && run.pending.iter().all(|call| !call.is_question)))
    }

    pub(super) async fn decide(self: &Arc<Self>, call: &str, decision: Decision) -> Result<Accepted, Refusal> {
        let place = self.place()?;
        let waiting = self.summary(call.split('-').next().unwrap_or(call)).await?.pending;
        if decision.approved && decision.reason.is_none() && waiting.iter().any(|it| it.id == call && it.is_question) {
            return Err(Kind::Usage.because("that is a question; give its answer as the `reason`").into());
        }
        let run = Waiting::claim(&self.store, call).await?.decide(Some(&self.runner), decision).await?;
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
        let task = self.runs.spawn(async move {
            let _place = place;
            let report = run.drive(watcher.unwrap_or_else(|| Arc::new(Unattended)), std::future::pending()).await;
            // The store's view is the true one: another replica may have taken the run over.
            if report.error.as_ref().is_some_and(|failure| failure.kind == Kind::Store) {
                return service.outcome(&run.state.start.run).await.unwrap_or(report);
            }
            otlp::export(&run.state);
            report
        });
        Accepted { run: id, task }
    }

    /// Waits for a run that another task or replica is driving.
    async fn outcome(&self, run: &str) -> Result<Report, Failure> {
        while self.store.run(run).await?.status == Status::Running && !self.stopping.is_cancelled() {
            tokio::time::sleep(POLL).await;
        }
        Ok(State::of(self.store.entries(Filter::Run(run.into())).await?).report())
    }

    pub(super) fn team(&self) -> String {
        self.runner.team.definition.id()
    }

    pub(super) fn note_name(&self, kind: &str, parts: &[&str]) -> String {
        format!("{kind} {}", text::digest([&[&*self.team()], parts].concat(), 26))
    }

    /// A store may hold other teams' runs, which are not this service's to show.
    pub(super) async fn summary(&self, run: &str) -> Result<Summary, Refusal> {
        let found = self.store.runs(Filter::Run(run.into()), 1).await?.pop();
        found.filter(|summary| summary.team == self.team()).ok_or(Refusal::NotFound)
    }

    pub(super) async fn state(&self, run: &str) -> Result<State, Refusal> {
        Ok(State::of(self.store.entries_through(&self.summary(run).await?).await?))
    }

    /// Takes no more runs. Those that do not end in time are left in the store, for the next server to take up.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.runs.close();
        let _ = tokio::time::timeout(GRACE, self.runs.wait()).await;
        self.handover.cancel();
        self.runs.wait().await;
        self.runner.shut_down().await;
    }
}

/// How a run ended, for a protocol that carries text alone.
pub(super) fn in_words(report: &Report) -> String {
    let run = report.run.as_deref().unwrap_or("");
    match (report.status, &report.error, report.pending.iter().find(|call| call.is_question)) {
        (Status::Completed, ..) => as_text(report.final_output.clone()),
        (_, Some(failure), _) => format!("The request did not complete: {failure}"),
        (Status::Paused, _, Some(question)) => question.reason.clone(),
        (Status::Paused, ..) => format!("This waits for a person's approval (run {run})."),
        _ => format!("The request is still being worked on (run {run})."),
    }
}

/// 128 bits that nobody can guess.
pub(super) fn unguessable() -> Result<String, Failure> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| Kind::Tool.because(format!("the system gave no random bytes: {error}")))?;
    Ok(text::digest([bytes], 26))
}

/// The name of a conversation that the caller has not named. A repeated request must come to the same one.
pub(super) fn new_conversation(key: Option<&str>) -> Result<String, Failure> {
    key.map_or_else(unguessable, |key| Ok(text::digest([key], 26)))
}

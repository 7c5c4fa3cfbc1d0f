//! A loaded team, and the ways to start and continue its runs.

use std::fmt;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Instrument;

use super::stream::{self, EventSender};
use super::{Decision, Message, RunStream};
use crate::engine::{ClaimedCall, ClaimedRun, Engine, Host, Run, Unattended};
use crate::error::Error;
use crate::journal::{PendingCall, Report, RunId};
use crate::store::{Filter, Store};
use crate::team::Limits;

/// A loaded team of agents.
///
/// It can have many runs at once. Clones are cheap, and share its connections, servers and store.
///
/// Each run is a Tokio task. Dropping the future that waits for it does not stop it, so a caller
/// who gives up never cuts a payment in half. Use [`RunStream::cancel`] to stop a run.
#[derive(Clone)]
pub struct Team {
    engine: Arc<Engine>,
    runs: TaskTracker,
}

impl Team {
    pub(super) fn new(engine: Arc<Engine>) -> Self {
        Self {
            engine,
            runs: TaskTracker::new(),
        }
    }

    /// Runs a message until the run completes, pauses or fails. The report's `status` says which.
    ///
    /// # Errors
    ///
    /// An error means that no run began: for example, a var is missing or the session is busy. A
    /// run that began and then failed has its error in the report.
    pub async fn run(&self, message: impl Into<Message>) -> Result<Report, Error> {
        let _in_progress = self.enter()?;
        let run = self.start(message.into()).await?;
        Ok(self.drive(run).await)
    }

    /// Like [`run`](Self::run), but returns as soon as the run has begun, with its events to come.
    ///
    /// ```
    /// # use crumb_agents::*;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let team = Team::from_file("agents/escalation.yaml")
    /// #     .script("agents/escalation.script.yaml").load().await?;
    /// let mut run = team.stream("Order 1042 never came.").await?;
    ///
    /// let mut shown = String::new();
    /// while let Some(event) = run.next().await {
    ///     if let Event::Text { text, .. } = event {
    ///         shown += &text;
    ///     }
    /// }
    /// assert_eq!(run.report().await.final_output, shown);
    /// # Ok(()) }
    /// ```
    pub async fn stream(&self, message: impl Into<Message>) -> Result<RunStream, Error> {
        let _in_progress = self.enter()?;
        let run = self.start(message.into()).await?;

        let (sender, events) = mpsc::unbounded_channel();
        let cancel = CancellationToken::new();
        let task = self.spawn(run, Arc::new(EventSender(sender)), cancel.clone());
        Ok(RunStream {
            events,
            cancel,
            task,
        })
    }

    /// Returns the team's calls that wait for a person, oldest first. This needs a store.
    pub async fn pending(&self) -> Result<Vec<PendingCall>, Error> {
        let _in_progress = self.enter()?;
        let team = self.engine.team.definition.id();
        let calls = self.store()?.pending_calls().await?;

        let own_calls = calls.into_iter().filter(|stored| stored.team == team);
        Ok(own_calls.map(|stored| stored.call).collect())
    }

    /// Decides the pending call with this id, and continues its run. This needs a store.
    ///
    /// The run may have paused in another process. It continues under the team file as it was then,
    /// with the functions that are registered now.
    ///
    /// ```
    /// # use crumb_agents::*;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = folder.path().join("runs.db").display().to_string();
    /// # let script = folder.path().join("script.yaml");
    /// # std::fs::write(&script, "Desk: [{call: refund, args: {amount: 40}}, {say: Refunded.}]")?;
    /// let yaml = "
    /// id: desk
    /// agents:
    ///   Desk: {tools: [refund]}
    /// tools:
    ///   refund: {parameters: {amount: number}, needs_approval: true, template: done}
    /// ";
    /// let team = Team::from_yaml(yaml).script(script).store(store).load().await?;
    ///
    /// let paused = team.run("Refund my order.").await?;
    /// assert_eq!(paused.status, Status::Paused);
    ///
    /// let report = team.decide(&paused.pending[0].id, Decision::approve().by("Meera")).await?;
    /// assert_eq!(report.status, Status::Completed);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// An error means that nothing was decided. If several callers decide one call, all but the
    /// first get an error.
    pub async fn decide(&self, call: &str, decision: Decision) -> Result<Report, Error> {
        let _in_progress = self.enter()?;
        self.check_own_run(&PendingCall::run_of(call)).await?;

        let claimed = ClaimedCall::claim(self.store()?, call).await?;

        // An answer is stored as an approval, so refuse it unless the call is a question.
        if decision.is_answer() && !claimed.pending.is_question {
            return Err(Error::usage(format!(
                "{call} is not a question; approve or reject it"
            )));
        }

        let run = claimed
            .decide(Some(&self.engine), decision.into_recorded())
            .await?;
        Ok(self.drive(run).await)
    }

    /// Returns the ids of the team's unfinished runs that nobody is driving, as after a crash,
    /// oldest first. This needs a store.
    pub async fn interrupted(&self) -> Result<Vec<RunId>, Error> {
        let _in_progress = self.enter()?;
        let store = self.store()?;
        let team = self.engine.team.definition.id();
        let unfinished = store.runs(Filter::Unfinished, usize::MAX).await?;

        let mut ids = Vec::new();
        for summary in unfinished.into_iter().rev() {
            if summary.team == team && store.is_interrupted(&summary).await? {
                ids.push(summary.run);
            }
        }
        Ok(ids)
    }

    /// Continues a run that was [interrupted](Self::interrupted), was cancelled, or failed at its
    /// provider. This needs a store.
    ///
    /// A call that may already have run is not repeated unless it is `idempotent`. The run pauses
    /// for a decision on it.
    pub async fn resume(&self, run: &str) -> Result<Report, Error> {
        let _in_progress = self.enter()?;
        self.check_own_run(run).await?;

        let claimed = ClaimedRun::claim(self.store()?, &run.into()).await?;
        if claimed.state.status().is_final() {
            return Ok(claimed.state.report());
        }

        let run = claimed
            .resume(Some(&self.engine), Limits::default())
            .await?;
        Ok(self.drive(run).await)
    }

    /// Waits for the runs in progress, stops the team's servers and closes its store. After this,
    /// no clone starts a run.
    pub async fn shut_down(self) {
        self.runs.close();
        self.runs.wait().await;

        self.engine.shut_down().await;
        if let Some(store) = &self.engine.store {
            store.close().await;
        }
    }

    async fn start(&self, message: Message) -> Result<Run, Error> {
        let request = message.into_request();
        if let Some(session) = &request.session {
            self.store()?;
            if session.trim().is_empty() {
                return Err(Error::usage("the session's name is empty"));
            }
        }
        self.engine.start(request).await
    }

    async fn drive(&self, run: Run) -> Report {
        let task = self.spawn(run, Arc::new(Unattended), CancellationToken::new());
        stream::join(task).await
    }

    fn spawn(
        &self,
        run: Run,
        host: Arc<dyn Host>,
        cancel: CancellationToken,
    ) -> JoinHandle<Report> {
        let task = async move { run.drive(host, cancel.cancelled()).await.report };
        self.runs.spawn(task.in_current_span())
    }

    /// Returns a token that makes `shut_down` wait for the caller. Fails once that has been called.
    fn enter(&self) -> Result<TaskTrackerToken, Error> {
        // The token comes first, so that `shut_down` cannot finish between the check and its use.
        let token = self.runs.token();
        if self.runs.is_closed() {
            return Err(Error::usage("the team has been shut down; load it again"));
        }
        Ok(token)
    }

    fn store(&self) -> Result<&Arc<dyn Store>, Error> {
        self.engine.store.as_ref().ok_or_else(|| {
            Error::usage(
                "sessions and decisions need a store; give the team one with `.store(path)`",
            )
        })
    }

    /// Fails unless the run is this team's. Another team's run must not call this team's functions.
    async fn check_own_run(&self, run: &str) -> Result<(), Error> {
        let owner = self.store()?.run(run).await?.team;
        if owner != self.engine.team.definition.id() {
            return Err(Error::usage(format!(
                "the run {run} belongs to another team, `{owner}`"
            )));
        }
        Ok(())
    }
}

impl fmt::Debug for Team {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = self.engine.team.definition.id();
        out.debug_struct("Team")
            .field("id", &id)
            .finish_non_exhaustive()
    }
}

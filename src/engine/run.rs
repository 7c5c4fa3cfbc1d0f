//! The run loop: plan, commit the journal, start the work, wait for an event, and plan again.
//!
//! [`Run::drive`] is the entry point, and [`Run::run_loop`] is the loop itself. The planner makes
//! every decision from the state alone. The loop only performs the effects that the planner asks
//! for, and records their results as events, which are folded into the state.
//!
//! An event reaches the store in two steps. [`Run::record`] applies it to the state and buffers
//! it, and [`Run::commit`] appends the buffer to the store. The journal is write-ahead: a tool
//! starts only after its `AttemptStarted` event is committed, so a resumed run knows of every tool that
//! may have run.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::clock::ActiveClock;
use super::in_flight::InFlight;
use super::journal_writer::JournalWriter;
use super::logging_host::{LoggingHost, log_stop};
use super::redacting_sink::RedactingSink;
use super::{Engine, Host, Unattended, Update, World};
use crate::error::{Cause, Error, Limit};
use crate::journal::{Entry, Event, Outcome, Report, State, Status};
use crate::planner::{self, Effect, PlanCache, PlanSettings};
use crate::team::ServerId;

/// A run that this process owns. It does nothing until [`Run::drive`] is called.
pub struct Run {
    /// The fold of all events recorded so far, committed or not.
    pub state: State,
    /// The team, and the resources that its runs share.
    pub engine: Arc<Engine>,
    /// Performs model requests and tool calls.
    pub(super) world: Box<dyn World>,
    /// The front end, which shows progress and prompts the user.
    pub(super) host: Arc<dyn Host>,
    /// Buffers recorded events until the next commit.
    pub(super) journal: JournalWriter,
    /// Measures the run's active time, which its timeout limits.
    pub(super) clock: ActiveClock,
    /// Events to record as soon as the run is driven, when there is a host to see them.
    pub(super) queued_events: Vec<Event>,
    /// The servers to start while the first request is in flight.
    pub(super) servers_to_warm_up: Vec<ServerId>,
    /// Whether the engine was built for this run alone, and so shuts down with it.
    pub(super) owns_engine: bool,
    /// Tells the run to stop and leave the rest to another process.
    handover: CancellationToken,
    plan_cache: PlanCache,
}

/// What is left of a run once it has been driven.
pub struct DrivenRun {
    /// The run's result object.
    pub report: Report,
    /// The fold of all its events, from which the conversation can continue.
    pub state: State,
    /// The error with which the store stopped accepting the run's entries, if it did.
    pub store_error: Option<Error>,
}

/// Why the loop ended, if not with an error.
enum LoopExit {
    /// The run completed, or paused to wait for a person.
    Stopped,
    /// The run is unfinished, and another process will resume it.
    HandedOver,
}

/// What the loop does after planning.
enum AfterPlan {
    /// Waits for the work in flight or, if there is none, for a person.
    Wait,
    /// Ends the run with this result.
    End(Result<(), Error>),
}

// Driving a run, from the outermost function inwards.
impl Run {
    /// Runs until the run completes, pauses, fails or is handed over.
    ///
    /// If `cancel` resolves first, the run is cancelled. Nothing else interrupts a running tool
    /// that is not idempotent.
    ///
    /// This consumes the run, because its claim is released at the end. To continue a paused run, claim
    /// it again.
    pub async fn drive(
        mut self,
        host: Arc<dyn Host>,
        cancel: impl Future<Output = ()>,
    ) -> DrivenRun {
        self.host = Arc::new(LoggingHost {
            run: self.state.start.run.clone(),
            inner: host,
        });
        let mut cancel = pin!(cancel.fuse());

        // Cancellation is checked first, so that no tool starts after it.
        let exit = tokio::select! {
            biased;
            () = &mut cancel => Err(Error::cancelled("the run was cancelled")),
            exit = self.run_and_drain() => exit,
        };

        // Boxing the ending keeps this future small, and a server holds thousands of them.
        Box::pin(self.conclude(exit, cancel)).await
    }

    /// Stores how the run ended, and runs its last hooks unless `cancel` resolves first.
    async fn conclude(
        mut self,
        exit: Result<LoopExit, Error>,
        cancel: impl Future<Output = ()>,
    ) -> DrivenRun {
        let report = self.finish(exit).await;
        log_stop(&report, self.state.active_ms);

        // A run that continues in another process runs its hooks there.
        // After a refused edit, the run only waits as it did.
        let has_news = report.status != Status::Running && report.refused_edit().is_none();
        if has_news && self.world.notifies() {
            tokio::select! {
                biased;
                () = self.run_notification_hooks(&report) => {}
                () = cancel => {}
            }
        }

        if self.owns_engine {
            self.engine.shut_down().await;
        }
        DrivenRun {
            report,
            state: self.state,
            store_error: self.journal.store_error,
        }
    }

    /// Runs the loop and then, however it ended, waits for the tools that are still running.
    async fn run_and_drain(&mut self) -> Result<LoopExit, Error> {
        self.host.update(Update::Started {
            run: &self.state.start.run,
            agent: self.state.root().map_or("", |root| root.agent()),
        });
        for event in std::mem::take(&mut self.queued_events) {
            self.record(event);
        }

        let mut in_flight = InFlight::default();
        let exit = self.run_loop(&mut in_flight).await;
        self.drain_tools(&mut in_flight).await?;
        exit
    }

    /// Plans, acts and records until the run ends, pauses or is handed over.
    async fn run_loop(&mut self, in_flight: &mut InFlight) -> Result<LoopExit, Error> {
        loop {
            if let AfterPlan::End(result) = self.plan(in_flight).await {
                result?;
                return Ok(LoopExit::Stopped);
            }

            // Write-ahead: commit the journal before any side effect starts.
            self.commit().await?;
            in_flight.start_tools();

            // Nothing is in flight, so ask the host for a decision, and pause if it gives none.
            if in_flight.is_empty() {
                let decided = self.prompt_for_decision().await;
                if decided {
                    continue;
                }
                return Ok(LoopExit::Stopped);
            }

            self.warm_up_servers();

            // Wait for an event, the handover signal or the timeout, whichever comes first.
            let next_event = self.handover.run_until_cancelled(in_flight.next());
            let Some(event) = self.with_timeout(next_event).await? else {
                return Ok(LoopExit::HandedOver);
            };
            self.record(event?);

            // Take every other event that is ready, so that one plan and one commit cover them.
            while let Some(event) = in_flight.try_next() {
                self.record(event?);
            }
        }
    }

    /// Records all events that follow from the state alone, then enqueues the work that is due.
    async fn plan(&mut self, in_flight: &mut InFlight) -> AfterPlan {
        loop {
            if let Some(after_plan) = self.plan_once(in_flight) {
                return after_plan;
            }

            // Steps that are all templates never wait, so yield to Ctrl-C and to other runs.
            tokio::task::consume_budget().await;
        }
    }

    /// Calls the planner once and carries out its plan.
    ///
    /// Returns None if the plan had events to record. They change the state, so the rest of that
    /// plan is stale and the caller must plan again.
    fn plan_once(&mut self, in_flight: &mut InFlight) -> Option<AfterPlan> {
        let settings = PlanSettings {
            interceptor: self.world.interceptor(),
            prefetches: self.world.prefetches(),
        };
        let plan = planner::plan(
            &self.engine.team,
            &self.state,
            settings,
            &mut self.plan_cache,
        );
        let (records, work): (Vec<_>, Vec<_>) = plan
            .effects
            .into_iter()
            .partition(|effect| matches!(effect, Effect::Record(_)));

        if !records.is_empty() {
            let events: Vec<_> = records.into_iter().filter_map(Effect::into_event).collect();
            for event in events {
                self.record(event);
            }
            return None;
        }

        if let Some(result) = plan.end {
            return Some(AfterPlan::End(result));
        }
        if let Err(timeout) = self.time_left() {
            return Some(AfterPlan::End(Err(timeout)));
        }

        // The effects borrow the state, so their `AttemptStarted` events are recorded afterwards.
        let mut started_events = Vec::new();
        for effect in work {
            let world = &mut *self.world;
            let started = in_flight.enqueue(effect, &self.engine, world, &self.state, &self.host);
            started_events.extend(started);
        }
        for event in started_events {
            self.record(event);
        }
        Some(AfterPlan::Wait)
    }

    /// Starts the run's servers in the background. Only the first call does anything.
    fn warm_up_servers(&mut self) {
        for server in self.servers_to_warm_up.drain(..) {
            if self.world.runs_tools() {
                self.engine.tools.warm_up(server);
            }
        }
    }

    /// Cancels the model requests in flight, and records the outcome of each running tool.
    ///
    /// A tool that is interrupted has an unknown outcome. So even after the run's timeout, only
    /// idempotent tools are cancelled.
    async fn drain_tools(&mut self, in_flight: &mut InFlight) -> Result<(), Error> {
        in_flight.cancel_requests();

        while in_flight.has_tools() {
            // The process may be killed before the slowest tool ends, so store what is known.
            // A store error is final, so the commit in `finish` reports it.
            let _ = self.commit().await;

            let event = match self.with_timeout(in_flight.next()).await {
                Ok(event) => event,
                Err(_timeout) => {
                    in_flight.cancel_idempotent_tools();
                    if !in_flight.has_tools() {
                        break;
                    }
                    in_flight.next().await
                }
            };
            self.record(event?);
        }
        Ok(())
    }

    /// Commits how the run ended, releases its claim, and returns its report.
    async fn finish(&mut self, exit: Result<LoopExit, Error>) -> Report {
        match exit {
            Ok(LoopExit::HandedOver) => {}
            Ok(LoopExit::Stopped) => self.record(Event::Stopped { error: None }),
            Err(error) => self.record_failure(error),
        }
        let commit_result = self.commit().await;

        // An `on_pause` hook may approve the pending call, which needs the claim.
        self.journal.claim = None;

        match commit_result {
            Ok(()) => self.state.report(),
            Err(error) if self.state.start.served => {
                let run = &self.state.start.run;
                self.warn(&format!(
                    "a server will take up the run {run} from what is stored: {error}"
                ));
                self.state.report().still_running()
            }
            Err(error) => {
                self.record_failure(error);
                self.state.report()
            }
        }
    }

    /// Runs the `on_pause` or `on_end` hooks. One that fails only causes a warning.
    pub(super) async fn run_notification_hooks(&mut self, report: &Report) {
        let hook = match report.status {
            Status::Paused | Status::Escalated => "on_pause",
            _ => "on_end",
        };

        for job in planner::notifications(&self.engine.team, &self.state, report) {
            let sink = RedactingSink::new("", &self.host, &self.engine.secrets);
            match self.world.perform(job, sink).await {
                Outcome::Done(_) | Outcome::Interrupted => {}
                Outcome::TransientError(reason)
                | Outcome::PermanentError(reason)
                | Outcome::Unknown(reason) => {
                    self.warn(&format!("an {hook} hook failed: {reason}"));
                }
            }
        }
    }

    /// Shows a warning on the host, with secrets redacted.
    fn warn(&self, message: &str) {
        let message = self.engine.secrets.redact(message);
        self.host.update(Update::Warning(&message));
    }
}

// The journal.
impl Run {
    /// Buffers an event for the next commit, applies it to the state, and shows the host the steps
    /// that it began or finished.
    pub(super) fn record(&mut self, mut event: Event) {
        // The fingerprint and the time take I/O, so the planner cannot fill them in.
        if let Event::ApprovalRequested {
            pending,
            programs,
            timeout,
            ..
        } = &mut event
        {
            let now = super::now();
            pending.since = Some(now);
            pending.expires = timeout.map(|timeout| now.saturating_add(timeout.as_millis() as u64));

            let team = &self.engine.team;
            *programs = team.programs_fingerprint(&pending.agent, &pending.tool);
        }

        let entry = Entry(self.clock.elapsed_ms(), event);
        let (entry, had_secret) = self.journal.add(&self.engine, entry);
        for step in self.state.apply(entry) {
            self.host.update(Update::Step(step));
        }

        if had_secret && !self.state.may_hold_redactions {
            self.record(Event::Redacted);
        }
    }

    /// Records that the run stopped because of `error`.
    pub(super) fn record_failure(&mut self, error: Error) {
        self.record(Event::Stopped { error: Some(error) });
    }

    /// Appends all recorded events to the store, if the run has one.
    pub async fn commit(&mut self) -> Result<(), Error> {
        self.journal.commit(&self.engine, &self.state).await
    }

    /// Returns how many of the run's entries have been sent to the store.
    pub fn committed(&self) -> u64 {
        self.state.length - self.journal.uncommitted()
    }
}

// The timeout.
impl Run {
    /// Returns the time left before the run's timeout, or None if it has no timeout. Fails if no
    /// time is left.
    fn time_left(&self) -> Result<Option<Duration>, Error> {
        let team_timeout = self.engine.team.limits.timeout;
        let Some(timeout) = self.state.limits.timeout.or(team_timeout) else {
            return Ok(None);
        };

        let elapsed = Duration::from_millis(self.clock.elapsed_ms());
        if elapsed >= timeout {
            let timeout = humantime::format_duration(timeout);
            let error = Error::budget(format!("timeout ({timeout}) was reached"));
            return Err(error.caused_by(Cause::Limit(Limit::Timeout)));
        }
        Ok(Some(timeout - elapsed))
    }

    /// Awaits `future`, and fails if the run's timeout is reached first.
    async fn with_timeout<T>(&self, future: impl Future<Output = T>) -> Result<T, Error> {
        let mut future = pin!(future);

        // When the timer fires, the next call of `time_left` returns the error.
        while let Some(time_left) = self.time_left()? {
            if let Ok(value) = tokio::time::timeout(time_left, &mut future).await {
                return Ok(value);
            }
        }
        Ok(future.await)
    }
}

// Setting a run up, before it is driven.
impl Run {
    /// Creates a run that continues from `state`, with no host yet.
    pub(super) fn new(
        engine: Arc<Engine>,
        world: Box<dyn World>,
        state: State,
        journal: JournalWriter,
    ) -> Self {
        Self {
            clock: ActiveClock::starting_at(state.active_ms),
            state,
            engine,
            world,
            host: Arc::new(Unattended),
            journal,
            queued_events: Vec::new(),
            servers_to_warm_up: Vec::new(),
            owns_engine: false,
            handover: CancellationToken::new(),
            plan_cache: PlanCache::default(),
        }
    }

    /// Starts the clock and records `event`, which is `Started` or `Resumed`.
    pub(super) fn begin(&mut self, event: Event) {
        let active_ms = match event {
            Event::Started(_) => 0,
            _ => self.state.active_ms,
        };
        self.clock = ActiveClock::starting_at(active_ms);
        self.record(event);
    }

    /// Sets the handover signal. Once it is cancelled, the run finishes its running tools and is
    /// left for another process to resume.
    pub fn hand_over_on(&mut self, signal: CancellationToken) {
        self.handover = signal;
    }
}

//! The loop: plan, journal, act, wait for what happens, and plan again.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::in_flight::InFlight;
use super::journal_writer::JournalWriter;
use super::redacting_sink::RedactingSink;
use super::{Engine, Host, Unattended, Update, World};
use crate::error::Error;
use crate::journal::{Decision, Entry, Event, Outcome, Report, State, Status};
use crate::planner::{self, Effect, PlanCache};
use crate::team::ServerId;

/// A run that this process owns.
pub struct Run {
    pub state: State,
    pub engine: Arc<Engine>,
    pub(super) world: Box<dyn World>,
    /// The servers to start while the first request is in flight.
    pub(super) servers: Vec<ServerId>,
    /// The runner was made for this run alone, and ends with it.
    pub(super) owns_engine: bool,
    pub(super) journal: JournalWriter,
    host: Arc<dyn Host>,
    /// When the working time was last known, and what it was.
    clock: (Instant, u64),
    /// What to journal first, once a host is there to see it.
    opening: Vec<Event>,
    handover: CancellationToken,
    plan_cache: PlanCache,
}

/// Why the loop ended, short of a failure.
#[derive(PartialEq)]
enum LoopExit {
    Stopped,
    HandedOver,
}

impl Run {
    pub(super) fn new(
        engine: Arc<Engine>,
        world: Box<dyn World>,
        state: State,
        journal: JournalWriter,
    ) -> Self {
        let clock = (Instant::now(), state.active_ms);
        Self {
            state,
            engine,
            world,
            servers: Vec::new(),
            owns_engine: false,
            journal,
            host: Arc::new(Unattended),
            clock,
            opening: Vec::new(),
            handover: CancellationToken::new(),
            plan_cache: PlanCache::default(),
        }
    }

    pub(super) fn begin(&mut self, event: Event) {
        self.clock = (
            Instant::now(),
            if matches!(event, Event::Started(_)) {
                0
            } else {
                self.state.active_ms
            },
        );
        self.record(event);
    }

    /// `call` is the waiting call's name.
    pub fn decide(&mut self, call: &str, decision: Decision) {
        self.opening
            .extend(self.state.find_pending(call).map(|id| Event::Decided {
                id: id.clone(),
                decision,
            }));
    }

    /// Ends the session's last run, if its process died, so that nothing of it waits any longer.
    pub(super) async fn close_if_abandoned(&mut self) -> Result<(), Error> {
        if self.state.start.session.is_some() && self.state.stopped.is_none() {
            self.record(Event::Stopped {
                failure: Some(Error::cancelled(
                    "it was interrupted, and a new message followed",
                )),
            });
        }
        self.commit().await
    }

    /// Puts all that has happened so far in the store.
    pub async fn commit(&mut self) -> Result<(), Error> {
        self.journal.commit(&self.engine, &self.state).await
    }

    /// Once `signal` is given, the run finishes its running tools and is left for another process to take up.
    pub fn hand_over_on(&mut self, signal: CancellationToken) {
        self.handover = signal;
    }

    /// Why the store stopped taking this run's entries, if it did.
    pub fn store_failure(&self) -> Option<&Error> {
        self.journal.failure.as_ref()
    }

    /// How many of the run's entries it has given to the store.
    pub fn committed(&self) -> u64 {
        self.state.length - self.journal.uncommitted()
    }

    /// Runs until the run completes, pauses or fails. Only `cancel` cuts a running tool short.
    pub async fn drive(&mut self, host: Arc<dyn Host>, cancel: impl Future<Output = ()>) -> Report {
        self.host = host;
        let mut cancel = pin!(cancel.fuse());

        let ended = tokio::select! {
            biased;
            ended = self.work() => ended,
            () = &mut cancel => Err(Error::cancelled("the run was cancelled")),
        };
        let report = self.conclude(ended).await;

        // A run that goes on elsewhere tells its hooks there.
        if report.status != Status::Running {
            tokio::select! {
                biased;
                () = self.notify(&report) => {}
                () = cancel => {}
            }
        }
        if self.owns_engine {
            self.engine.shut_down().await;
        }
        report
    }

    /// However the loop ends, its running tools finish. One that is cut short has an unknown outcome.
    async fn work(&mut self) -> Result<LoopExit, Error> {
        let mut in_flight = InFlight::default();
        let ended = self.advance(&mut in_flight).await;

        in_flight.cancel_requests();
        while in_flight.has_tools() {
            // The process may be killed before the slowest tool ends. A failure here is reported at the end.
            let _ = self.commit().await;

            let event = match self.within_time(in_flight.next()).await {
                Ok(event) => event,
                Err(_) => {
                    in_flight.cancel_idempotent_tools();
                    if !in_flight.has_tools() {
                        break;
                    }
                    in_flight.next().await
                }
            };
            self.record(event?);
        }
        ended
    }

    /// Journals how the run ended, and lets go of it.
    async fn conclude(&mut self, ended: Result<LoopExit, Error>) -> Report {
        if ended != Ok(LoopExit::HandedOver) {
            self.record(Event::Stopped {
                failure: ended.err(),
            });
        }
        let kept = self.commit().await;
        // A hook may well approve the call that it is told about.
        self.journal.claim = None;

        match kept {
            Ok(()) => self.state.report(),
            Err(failure) if self.state.start.served => {
                let run = &self.state.start.run;
                let warning =
                    format!("a server will take up the run {run} from what is stored: {failure}");
                self.host
                    .update(Update::Warning(&self.engine.secrets.redact(&warning)));
                self.state.report().still_running()
            }
            Err(failure) => {
                self.record(Event::Stopped {
                    failure: Some(failure),
                });
                self.state.report()
            }
        }
    }

    async fn advance(&mut self, in_flight: &mut InFlight) -> Result<LoopExit, Error> {
        self.host.update(Update::Started {
            run: &self.state.start.run,
            agent: self.state.root().map_or("", |root| root.agent()),
        });
        std::mem::take(&mut self.opening)
            .into_iter()
            .for_each(|event| self.record(event));
        loop {
            if let Some(end) = self.plan(in_flight).await {
                return end.map(|()| LoopExit::Stopped);
            }

            self.commit().await?;
            in_flight.start_tools();

            if in_flight.is_empty() {
                if self.ask_person().await {
                    continue;
                }
                return Ok(LoopExit::Stopped);
            }
            self.servers
                .drain(..)
                .filter(|_| self.world.is_real())
                .for_each(|server| self.engine.tools.warm_up(server));
            let Some(event) = self
                .within_time(self.handover.run_until_cancelled(in_flight.next()))
                .await?
            else {
                return Ok(LoopExit::HandedOver);
            };
            self.record(event?);
            while let Some(event) = in_flight.try_next() {
                self.record(event?);
            }
        }
    }

    /// Journals all that follows from the state alone, then launches the work that is due.
    async fn plan(&mut self, in_flight: &mut InFlight) -> Option<Result<(), Error>> {
        let engine = self.engine.clone();
        loop {
            let plan = planner::plan(&engine.team, &self.state, &mut self.plan_cache);
            let (records, work): (Vec<_>, Vec<_>) = plan
                .effects
                .into_iter()
                .partition(|effect| matches!(effect, Effect::Record(_)));
            let (end, settled) = (
                plan.end.or_else(|| self.time_left().err().map(Err)),
                records.is_empty(),
            );
            let mut events: Vec<_> = records.into_iter().filter_map(Effect::into_event).collect();
            if settled && end.is_none() {
                events.extend(work.into_iter().filter_map(|effect| {
                    in_flight.launch(effect, &engine, &mut *self.world, &self.state, &self.host)
                }));
            }
            events.into_iter().for_each(|event| self.record(event));
            if settled {
                return end;
            }
            // Steps that are all templates never wait, and must still let Ctrl-C and other runs in.
            tokio::task::consume_budget().await;
        }
    }

    pub(super) fn record(&mut self, mut event: Event) {
        if let Event::ApprovalRequested {
            pending, programs, ..
        } = &mut event
        {
            *programs = self
                .engine
                .team
                .programs_fingerprint(&pending.agent, &pending.tool);
        }

        let (entry, had_secret) = self
            .journal
            .add(&self.engine, Entry(self.active_ms(), event));
        for step in self.state.apply(entry) {
            self.host.update(Update::Step(step));
        }
        if had_secret && !self.state.may_hold_redactions {
            self.record(Event::Redacted);
        }
    }

    fn active_ms(&self) -> u64 {
        self.clock.1 + self.clock.0.elapsed().as_millis() as u64
    }

    /// Nothing, if the run has no time limit.
    fn time_left(&self) -> Result<Option<Duration>, Error> {
        let Some(limit) = self
            .state
            .limits
            .timeout
            .or(self.engine.team.limits.timeout)
        else {
            return Ok(None);
        };
        let left = limit
            .checked_sub(Duration::from_millis(self.active_ms()))
            .filter(|left| !left.is_zero());
        left.map(Some).ok_or_else(|| {
            Error::budget(format!(
                "timeout ({}) was reached",
                humantime::format_duration(limit)
            ))
        })
    }

    async fn within_time<T>(&self, future: impl Future<Output = T>) -> Result<T, Error> {
        let mut future = pin!(future);
        while let Some(left) = self.time_left()? {
            if let Ok(value) = tokio::time::timeout(left, &mut future).await {
                return Ok(value);
            }
        }
        Ok(future.await)
    }

    /// Whether the host found someone to decide on a waiting call.
    async fn ask_person(&mut self) -> bool {
        let active_ms = self.active_ms();
        for (id, pending) in self.state.pending.clone() {
            let decision = match pending.is_question {
                true => self
                    .host
                    .prompt_user(&format!("{} asks: {}", pending.agent, pending.reason))
                    .await
                    .map(super::answer),
                false => self.host.decide(&pending).await,
            };
            self.clock = (Instant::now(), active_ms);
            if let Some(decision) = decision {
                if let (true, Err(refusal)) = (decision.approved, self.check_programs(&pending.id))
                {
                    self.host.update(Update::Warning(&refusal.message));
                    continue;
                }
                self.record(Event::Decided { id, decision });
                return true;
            }
        }
        false
    }

    async fn notify(&mut self, report: &Report) {
        let name = if report.status == Status::Paused {
            "on_pause"
        } else {
            "on_end"
        };
        for job in planner::notifications(&self.engine.team, &self.state, report) {
            if let Outcome::TransientError(why)
            | Outcome::PermanentError(why)
            | Outcome::Unknown(why) = self
                .world
                .perform(
                    job,
                    RedactingSink::new("", &self.host, &self.engine.secrets),
                )
                .await
            {
                self.host.update(Update::Warning(
                    &self
                        .engine
                        .secrets
                        .redact(&format!("an {name} hook failed: {why}")),
                ));
            }
        }
    }
}

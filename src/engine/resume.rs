//! Taking up a stored run, under the definition that it started with.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::journal_writer::JournalWriter;
use super::{Engine, Live, Run, World, preflight};
use crate::error::Error;
use crate::journal::{Decision, Event, Id, Outcome, PendingCall, State, Status};
use crate::store::{Claim, Filter, RunSummary, Store};
use crate::team::{Definition, Environment, Limits, Options, Team};
use crate::text;

/// How long a decision waits for a process that is acting on another decision of the same run.
const PATIENCE: Duration = Duration::from_secs(120);

/// A stored run that this process now owns.
pub struct ClaimedRun {
    pub state: State,
    store: Arc<dyn Store>,
    claim: Claim,
    /// Where the team file is now, in case its folder has moved.
    team_file: Option<PathBuf>,
    /// How attempts ended that the store shows as still running.
    outcomes: Vec<(Id, Outcome)>,
}

/// A call that waits for a person, with its run.
pub struct ClaimedCall {
    paused: ClaimedRun,
    call: String,
}

impl ClaimedRun {
    pub async fn claim(store: &Arc<dyn Store>, run: &str) -> Result<Self, Error> {
        let summary = store.run(run).await?;
        let claim = store.claim(&summary.lock_key()).await?;
        let claim = claim
            .ok_or_else(|| Error::busy(format!("the run {run} is in use by another process")))?;
        Self::load(store, &summary, claim).await
    }

    async fn load(
        store: &Arc<dyn Store>,
        summary: &RunSummary,
        claim: Claim,
    ) -> Result<Self, Error> {
        let state = State::of(store.entries(summary.session_filter()).await?);
        if state.start.run != summary.run {
            let message = format!(
                "the run {} cannot continue: its session has gone on to {}",
                summary.run, state.start.run
            );
            return Err(Error::usage(message));
        }
        Ok(Self {
            state,
            store: store.clone(),
            claim,
            team_file: None,
            outcomes: Vec::new(),
        })
    }

    pub fn with_team_file(mut self, file: Option<&Path>) -> Result<Self, Error> {
        self.team_file = file
            .map(|file| Definition::new(file, Options::default()))
            .transpose()?
            .map(|team| team.path);
        Ok(self)
    }

    pub fn with_outcomes(self, outcomes: Vec<(Id, Outcome)>) -> Self {
        Self { outcomes, ..self }
    }

    /// Continues under the team as it was when the run started, with `current` if that is the same.
    pub async fn resume(self, current: Option<&Arc<Engine>>, limits: Limits) -> Result<Run, Error> {
        let run = self.take_up(current).await?;
        if let Some(folder) = run.engine.team.missing_folder() {
            return Err(Error::definition(format!(
                "the run's tools work in {}, which no longer exists. Nothing was decided. If the team has moved, name its file with --team",
                folder.display()
            )));
        }
        run.resumed(limits)
    }

    /// Ends the run where it stands, so that nothing of it waits any longer.
    pub async fn cancel(self, engine: &Arc<Engine>, why: &str) -> Result<(), Error> {
        let world = Box::new(Live::new(engine.clone()));
        let mut run = Run::new(
            engine.clone(),
            world,
            self.state,
            JournalWriter::new(Some(self.claim)),
        );

        run.record(Event::Stopped {
            failure: Some(Error::cancelled(why)),
        });
        run.commit().await
    }

    async fn take_up(self, current: Option<&Arc<Engine>>) -> Result<Run, Error> {
        let hash = &self.state.start.definition;
        let shared = current.filter(|engine| engine.began(&self.state)).cloned();
        let owns_engine = shared.is_none();

        let engine = match shared {
            Some(engine) => engine,
            None => {
                let mut definition = stored_definition(&*self.store, hash).await?;
                let team_file = self
                    .team_file
                    .as_ref()
                    .or(current.map(|engine| &engine.team.definition.path));
                if let Some(file) = team_file.filter(|_| !definition.path.exists()) {
                    definition = definition.moved_to(file);
                }
                Engine::new(definition, Some(self.store))?
            }
        };

        let mut run = Run::new(
            engine.clone(),
            Box::new(Live::new(engine)),
            self.state,
            JournalWriter::new(Some(self.claim)),
        );
        run.owns_engine = owns_engine;
        for (id, outcome) in self.outcomes {
            if run.state.is_running(&id) {
                run.record(Event::Finished { id, outcome });
            }
        }
        Ok(run)
    }
}

impl Engine {
    /// Continues a run that no store keeps.
    pub fn resume_in(
        self: &Arc<Self>,
        world: Box<dyn World>,
        state: State,
        limits: Limits,
    ) -> Result<Run, Error> {
        if state.status() != Status::Paused {
            return Err(Error::usage(
                "there is no pause to continue; give the turn a `user` message",
            ));
        }
        Run::new(self.clone(), world, state, JournalWriter::default()).resumed(limits)
    }
}

impl Run {
    /// Refuses, and changes nothing, if the environment would send the run's calls elsewhere.
    pub(super) fn resumed(mut self, limits: Limits) -> Result<Self, Error> {
        let (start, team) = (&self.state.start, &self.engine.team);
        let reach = team
            .reach(team.find(&start.agent)?, self.world.uses_providers())
            .without_tools(start.mocked());
        let target_fingerprints = preflight::target_fingerprints(&reach, &start.run);
        let changed: Vec<_> = start
            .target_fingerprints
            .iter()
            .filter(|(name, then)| {
                target_fingerprints
                    .get(*name)
                    .is_some_and(|now| now != *then)
            })
            .map(|(name, _)| name)
            .collect();
        if !changed.is_empty() {
            return Err(Error::definition(format!(
                "the run started with another value of {}, which says where its calls go. Nothing was decided; set it as it was, and try again",
                text::quoted_list(changed)
            )));
        }
        if self.world.is_real() {
            preflight::check(&self.engine.models, &reach)?;
        }
        reach.check_prices(limits)?;
        self.begin(Event::Resumed { limits });
        Ok(self)
    }

    /// An approval is for the program as it was when the call began to wait.
    pub(super) fn check_programs(&self, call: &str) -> Result<(), Error> {
        let Some(id) = self.state.find_pending(call) else {
            return Ok(());
        };
        let PendingCall { agent, tool, .. } = &self.state.pending[id];
        let team = &self.engine.team;

        let then = self.state.pending_programs.get(id);
        let problem = match team.missing_program(agent, tool) {
            Some(program) => format!("`{tool}` runs {program}, which does not exist"),
            None if then.is_some() && team.programs_fingerprint(agent, tool).as_ref() != then => {
                format!("the program behind `{tool}` has changed since the call was made")
            }
            None => return Ok(()),
        };
        Err(Error::definition(format!(
            "{problem}. Nothing was decided; put it back, or reject the call"
        )))
    }

    /// A message to a paused conversation answers its question, or is refused.
    pub(super) async fn answered(mut self, message: String) -> Result<Self, Error> {
        let Some(question) = self.state.question().map(|question| question.id.clone()) else {
            let waits = self.state.pending.values().map(|call| {
                format!(
                    "\n  {}  {} {}",
                    call.id,
                    call.tool,
                    text::excerpt(&call.args.to_string(), 200)
                )
            });
            return Err(Error::usage(format!(
                "this session is paused, and takes no new message until each of these is approved or rejected:{}",
                waits.collect::<String>()
            )));
        };
        let mut run = match self.engine.store.clone().zip(self.journal.claim.take()) {
            Some((store, claim)) => {
                ClaimedRun {
                    state: self.state,
                    store,
                    claim,
                    team_file: None,
                    outcomes: Vec::new(),
                }
                .resume(Some(&self.engine), Limits::default())
                .await?
            }
            None => self.resumed(Limits::default())?,
        };
        run.decide(&question, super::answer(message));
        Ok(run)
    }
}

pub async fn stored_definition(store: &dyn Store, hash: &str) -> Result<Definition, Error> {
    let json = store.definition(hash).await?.unwrap_or_default();
    serde_json::from_str(&json)
        .map_err(|_| Error::store("the store is damaged: the run's team is not in it"))
}

/// The team as it was, to read a run by. It needs no key, and no variable.
pub async fn stored_team(store: &dyn Store, hash: &str) -> Result<Team, Error> {
    let definition = stored_definition(store, hash).await?;
    let environment = Environment::of(&definition).unwrap_or_default();
    Team::from_definition(definition, &environment)
}

impl ClaimedCall {
    /// Of all who race for one call, one gets it; the others are told that it is decided.
    pub async fn claim(store: &Arc<dyn Store>, call: &str) -> Result<Self, Error> {
        let (run, since) = (call.split('-').next().unwrap_or(call), Instant::now());
        loop {
            let summary = store.runs(Filter::Run(run.into()), 1).await?.pop();
            let Some(summary) =
                summary.filter(|summary| summary.pending.iter().any(|pending| pending.id == call))
            else {
                return Err(not_waiting(store, run, call).await);
            };
            if let Some(claim) = store.claim(&summary.lock_key()).await? {
                let paused = ClaimedRun::load(store, &summary, claim).await?;
                if paused.state.find_pending(call).is_some() {
                    return Ok(Self {
                        paused,
                        call: call.into(),
                    });
                }
                return Err(not_waiting(store, run, call).await);
            }
            if since.elapsed() > PATIENCE {
                return Err(Error::busy(format!(
                    "the run {run} is in use by another process; nothing was decided"
                )));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    pub fn with_team_file(self, file: Option<&Path>) -> Result<Self, Error> {
        Ok(Self {
            paused: self.paused.with_team_file(file)?,
            ..self
        })
    }

    pub async fn decide(
        self,
        current: Option<&Arc<Engine>>,
        decision: Decision,
    ) -> Result<Run, Error> {
        let is_question = self
            .paused
            .state
            .pending
            .values()
            .any(|pending| pending.id == self.call && pending.is_question);
        if is_question && decision.approved && decision.reason.is_none() {
            let run = &self.paused.state.start.run;
            return Err(Error::usage(format!(
                "that is a question; answer it with `crumb-agents resume {run} --answer TEXT`"
            )));
        }

        let mut run = self.paused.resume(current, Limits::default()).await?;
        if decision.approved {
            run.check_programs(&self.call)?;
        }
        run.decide(&self.call, decision);
        Ok(run)
    }
}

async fn not_waiting(store: &Arc<dyn Store>, run: &str, call: &str) -> Error {
    let state = State::of(
        store
            .entries(Filter::Run(run.into()))
            .await
            .unwrap_or_default(),
    );
    Error::usage(match state.decision_on(call) {
        Some(Decision {
            approved, by, time, ..
        }) => {
            format!(
                "{call} was already {} by {by} at {}",
                if *approved { "approved" } else { "rejected" },
                crate::journal::timestamp(*time)
            )
        }
        None => format!(
            "no call `{call}` is waiting in this store; `crumb-agents approvals` lists those that are"
        ),
    })
}

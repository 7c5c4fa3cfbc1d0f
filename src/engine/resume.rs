//! Resumes a stored run, under the definition that it started with.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::journal_writer::JournalWriter;
use super::{Engine, Live, Run, World, preflight};
use crate::error::{Cause, Error};
use crate::journal::{Event, Id, Outcome, RunId, State, Status};
use crate::store::{Claim, RunSummary, Store};
use crate::team::{Definition, Environment, Limits, Options, Team};

/// How long a person's action waits for a process that is working on the same run.
pub(super) const CLAIM_TIMEOUT: Duration = Duration::from_secs(120);
pub(super) const CLAIM_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A stored run that this process has claimed, and may resume or cancel.
pub struct ClaimedRun {
    /// The fold of the run's journal, and of the earlier runs of its session.
    pub state: State,
    store: Arc<dyn Store>,
    claim: Claim,
    /// Where the team file is now, in case its folder has moved.
    team_file: Option<PathBuf>,
    /// The known outcomes of attempts that the store may show as still running.
    outcomes: Vec<(Id, Outcome)>,
}

impl ClaimedRun {
    /// Wraps a run that is already claimed and loaded.
    pub(super) fn new(state: State, store: Arc<dyn Store>, claim: Claim) -> Self {
        Self {
            state,
            store,
            claim,
            team_file: None,
            outcomes: Vec::new(),
        }
    }

    /// Claims and loads the run with this id. Fails at once if another process has it.
    pub async fn claim(store: &Arc<dyn Store>, run: &RunId) -> Result<Self, Error> {
        let summary = store.run(run).await?;
        let Some(claim) = store.claim(&summary.lock_key()).await? else {
            return Err(Error::busy(format!(
                "the run {run} is in use by another process"
            )));
        };
        Self::load(store, &summary, claim).await
    }

    /// Reads a claimed run from the store. Fails unless it is the latest run of its session.
    pub(super) async fn load(
        store: &Arc<dyn Store>,
        summary: &RunSummary,
        claim: Claim,
    ) -> Result<Self, Error> {
        let state = State::of(store.entries(summary.session_filter()).await?);
        if state.start.run != summary.run {
            return Err(Error::usage(format!(
                "the run {} cannot continue: its session has gone on to {}",
                summary.run, state.start.run
            )));
        }
        Ok(Self::new(state, store.clone(), claim))
    }

    /// Sets where the team file is now, in case its folder has moved.
    pub fn with_team_file(mut self, file: Option<&Path>) -> Result<Self, Error> {
        self.team_file = match file {
            Some(file) => Some(Definition::new(file, Options::default())?.path),
            None => None,
        };
        Ok(self)
    }

    /// Supplies outcomes that never reached the store, so that their attempts do not count as
    /// interrupted.
    pub fn with_outcomes(self, outcomes: Vec<(Id, Outcome)>) -> Self {
        Self { outcomes, ..self }
    }

    /// Resumes the run under the team as it was when the run started.
    ///
    /// The `current` engine is used if it has that same definition. Otherwise a new engine is
    /// built from the stored one.
    pub async fn resume(self, current: Option<&Arc<Engine>>, limits: Limits) -> Result<Run, Error> {
        let run = self.into_run(current).await?;

        if let Some(folder) = run.engine.team.missing_folder() {
            return Err(Error::definition(format!(
                "the run's tools work in {}, which no longer exists. Nothing was decided",
                folder.display()
            ))
            .caused_by(Cause::FolderMoved));
        }
        run.resume(limits)
    }

    /// Ends the run as cancelled, so that none of its calls stays pending.
    pub async fn cancel(self, engine: &Arc<Engine>, reason: &str) -> Result<(), Error> {
        let error = Some(Error::cancelled(reason));
        self.append(engine, Event::Stopped { error }).await?;
        Ok(())
    }

    /// Adds one event to the run's journal, and releases the claim. It does not drive the run.
    pub(super) async fn append(self, engine: &Arc<Engine>, event: Event) -> Result<Run, Error> {
        let world = Box::new(Live::new(engine.clone()));
        let journal = JournalWriter::new(Some(self.claim));
        let mut run = Run::new(engine.clone(), world, self.state, journal);

        run.record(event);
        run.commit().await?;
        run.journal.claim = None;
        Ok(run)
    }

    /// Builds the [`Run`] on an engine that has its definition, and records the supplied outcomes.
    async fn into_run(self, current: Option<&Arc<Engine>>) -> Result<Run, Error> {
        let reusable = current.filter(|engine| engine.has_definition_of(&self.state));
        let engine = match reusable {
            Some(engine) => engine.clone(),
            None => {
                let hash = &self.state.start.definition;
                let mut definition = stored_definition(&*self.store, hash).await?;

                let current_file = current.map(|engine| &engine.team.definition.path);
                if let Some(file) = self.team_file.as_ref().or(current_file)
                    && !definition.path.exists()
                {
                    definition = definition.moved_to(file);
                }
                let functions = current.map(|engine| engine.tools.functions.clone());
                Engine::with_functions(definition, Some(self.store), functions.unwrap_or_default())?
            }
        };

        let world = Box::new(Live::new(engine.clone()));
        let journal = JournalWriter::new(Some(self.claim));
        let mut run = Run::new(engine, world, self.state, journal);
        run.owns_engine = reusable.is_none();

        for (id, outcome) in self.outcomes {
            if run.state.is_running(&id) {
                run.record(Event::AttemptFinished { id, outcome });
            }
        }
        Ok(run)
    }
}

impl Engine {
    /// Resumes, in `world`, a paused run that is not in any store.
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
        Run::new(self.clone(), world, state, JournalWriter::default()).resume(limits)
    }
}

impl Run {
    /// Runs the preflight checks and records `Resumed`.
    ///
    /// Fails, and changes nothing, if the environment would now send the run's calls elsewhere.
    pub(super) fn resume(mut self, limits: Limits) -> Result<Self, Error> {
        let start = &self.state.start;
        let team = &self.engine.team;
        let reachable = team
            .reach(team.find(&start.agent)?, self.world.uses_providers())
            .without_tools(self.world.intercepted_tools());

        preflight::check_targets_unchanged(&reachable, start)?;
        if self.world.runs_tools() {
            preflight::check(&self.engine, &reachable)?;
        }
        reachable.check_prices(limits)?;

        self.begin(Event::Resumed { limits });
        self.reject_expired();
        Ok(self)
    }
}

/// Reads the definition that the store keeps under `hash`.
pub async fn stored_definition(store: &dyn Store, hash: &str) -> Result<Definition, Error> {
    let json = store.definition(hash).await?.unwrap_or_default();
    serde_json::from_str(&json)
        .map_err(|_| Error::store("the store is damaged: the run's team is not in it"))
}

/// Loads a stored team in order to display one of its runs. This needs no API key and no
/// environment variable.
pub async fn stored_team(store: &dyn Store, hash: &str) -> Result<Team, Error> {
    let definition = stored_definition(store, hash).await?;
    let environment = Environment::of(&definition).unwrap_or_default();
    Team::from_definition(definition, &environment)
}

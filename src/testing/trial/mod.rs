//! Runs one case once, through the real loop.

mod checks;
mod simulation;

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::Value;

use super::case::Case;
use super::expectation::AssertionFailure;
use super::recorded::Recorded;
use super::recorder::{Backend, Divergence, FileUse, Recorder, RunLabel, TrialLog};
use super::recording::{self, Exchanges, READS_FILES, Recording};
use super::scripted_host::ScriptedHost;
use super::{diff, setup, steps};
use crate::direct;
use crate::engine::{Engine, Live, Run, RunRequest, Unattended, World};
use crate::error::{Error, ErrorKind};
use crate::journal::{Report, State, Status};
use crate::sync::lock;
use crate::team::Limits;
use crate::yaml::Problem;

/// The key under which a recording keeps the `setup` that its results followed.
const SETUP: &str = "setup";

/// Where a trial's model replies come from, and whether they are recorded.
pub(super) enum Mode {
    /// Uses only scripts and recordings.
    Offline,
    /// Uses the real model where the case has no script, and records the exchanges.
    Record,
    /// Like `Record`, but a request that has not changed keeps its recorded reply.
    RecordChanges,
    /// Uses the real model, even if the case has a script or a recording.
    Live,
    /// Records what these worlds answer. There is one for each turn, and the last turn's is first.
    Import(Mutex<Vec<Box<dyn World>>>),
}

/// What happened in one trial.
#[derive(Default)]
pub(super) struct TrialResult {
    /// The expectations that did not hold.
    pub failures: Vec<AssertionFailure>,
    /// The error that kept the case from being evaluated at all, if one did.
    pub error: Option<Error>,
    /// Where the trial departed from its recording, if that is stale.
    pub divergence: Option<Divergence>,
    /// The report of each turn.
    pub reports: Vec<Report>,
    /// What a simulated customer and the team said to each other.
    pub conversation: Vec<Utterance>,
    /// What the trial recorded, sorted by key.
    pub exchanges: Exchanges,
    /// Each agent that was expected to answer, paired with the one that did.
    pub routes: Vec<(String, String)>,
    /// How long the trial took.
    pub duration: Duration,
}

/// One message of a simulated conversation.
#[derive(Serialize)]
pub(super) struct Utterance {
    /// `Customer`, or the name of an agent.
    pub speaker: String,
    pub text: String,
}

impl TrialResult {
    /// Returns whether the trial had no error and every expectation held.
    pub fn passed(&self) -> bool {
        self.failures.is_empty() && self.error.is_none()
    }

    /// Returns whether some turn ended with an error from a model provider.
    pub fn has_provider_error(&self) -> bool {
        self.reports
            .iter()
            .filter_map(|report| report.error.as_ref())
            .any(|error| error.kind == ErrorKind::Provider)
    }
}

/// Runs a case, unless its recording is current and only changes are to be recorded.
pub(super) async fn run(case: &Case, recording: &Arc<Recording>, mode: &Mode) -> TrialResult {
    let is_replayable =
        case.script.is_none() && case.call.is_none() && recording.cases.contains_key(&case.name);
    if is_replayable && matches!(mode, Mode::RecordChanges) {
        let replayed = play(case, recording, &Mode::Offline).await;
        if replayed.divergence.is_none() {
            return replayed;
        }
    }
    play(case, recording, mode).await
}

/// Runs every turn of a case and checks its expectations.
async fn play(case: &Case, recording: &Arc<Recording>, mode: &Mode) -> TrialResult {
    let started = Instant::now();

    // A server or a Python module may keep data, so each trial has its own.
    let tools = Arc::new(case.engine.tools.with_own_servers());
    let mut trial = Trial {
        case,
        engine: case.engine.with_tools(tools.clone()),
        direct_engine: case
            .direct_engine
            .as_ref()
            .map(|engine| engine.with_tools(tools.clone())),
        mode,
        recording,
        log: Arc::default(),
        state: None,
        result: TrialResult::default(),
    };
    let error = trial.run_and_check().await.err();
    tools.shut_down().await;

    let mut result = trial.result;
    let mut log = lock(&trial.log);
    result.divergence = log.divergence.take();
    if result.divergence.is_some() && !recording.cases.contains_key(&case.name) {
        return TrialResult {
            error: Some(no_recording_error(case)),
            ..TrialResult::default()
        };
    }
    match &result.divergence {
        // Other failures and errors may only follow from the stale recording, so it replaces them.
        Some(divergence) => result.failures = vec![stale_recording_failure(case, divergence)],
        None => result.error = error,
    }

    // A stored run may have had another workspace than its case will.
    if log.file_use == FileUse::Reads && !matches!(mode, Mode::Import(_)) {
        log.exchanges.insert(READS_FILES.into(), true.into());
    }
    if let Some(setup) = &case.setup
        && !log.exchanges.is_empty()
    {
        log.exchanges.insert(SETUP.into(), setup.clone());
    }
    result.exchanges = recording::sorted(std::mem::take(&mut log.exchanges));
    result.duration = started.elapsed();
    result
}

fn no_recording_error(case: &Case) -> Error {
    let problem = Problem::new(
        &case.span,
        "this case needs a model, and has no recording",
        "run `crumb-agents test --record` once, with a key; or give the case a `script`",
    );
    problem.into()
}

fn stale_recording_failure(case: &Case, divergence: &Divergence) -> AssertionFailure {
    let details = format!(
        "{} is not what was recorded (- then, + now):\n{}\n\
         If the change is intended, record again with --record.",
        divergence.subject, divergence.difference
    );
    AssertionFailure {
        span: case.span.clone(),
        label: "stale recording".into(),
        details,
    }
}

/// A trial in progress.
struct Trial<'a> {
    case: &'a Case,
    /// The case's engines, with the trial's own servers.
    engine: Arc<Engine>,
    direct_engine: Option<Arc<Engine>>,
    mode: &'a Mode,
    recording: &'a Arc<Recording>,
    log: Arc<Mutex<TrialLog>>,
    /// The state after the latest turn, from which the next one goes on.
    state: Option<State>,
    result: TrialResult,
}

impl Trial<'_> {
    async fn run_and_check(&mut self) -> Result<(), Error> {
        self.compare_setup();
        self.set_up().await?;
        match &self.case.simulation {
            Some(simulation) => self.simulate(simulation).await?,
            None => self.run_written_turns().await?,
        }
        self.check_server_tools().await
    }

    async fn run_written_turns(&mut self) -> Result<(), Error> {
        let case = self.case;

        for (number, turn) in (1..).zip(&case.turns) {
            let first_request = lock(&self.log).requests.len();
            let host = Arc::new(ScriptedHost::new(&turn.decisions));
            let report = self.run_turn(number, turn.user.as_deref(), &host).await?;
            self.result.failures.extend(host.unused_decision_failures());

            self.check_ending(number, turn, &report);
            if let Some(expect) = &turn.expect {
                self.check_expectations(
                    expect,
                    &report,
                    first_request,
                    RunLabel::TurnJudge(number),
                )
                .await?;
            }
            self.result.reports.push(report);
        }

        if let Some(expect) = &case.overall
            && let Some(merged) = self.result.reports.iter().cloned().reduce(merge_reports)
        {
            self.check_expectations(expect, &merged, 0, RunLabel::OverallJudge)
                .await?;
        }
        Ok(())
    }

    /// Logs a divergence if a replay's results were recorded after another `setup`.
    fn compare_setup(&self) {
        let case = self.case;
        let is_replay =
            matches!(self.mode, Mode::Offline) && case.script.is_none() && case.call.is_none();
        let Some(exchanges) = self.recording.cases.get(&case.name) else {
            return;
        };

        let recorded = exchanges.get(SETUP).unwrap_or(&Value::Null);
        let current = case.setup.as_ref().unwrap_or(&Value::Null);
        if is_replay && recorded != current {
            lock(&self.log).divergence = Some(Divergence {
                subject: "the `setup`".into(),
                difference: diff::changed_lines(recorded, current),
            });
        }
    }

    /// Runs the case's `setup`, unless a recording stands in for all that it could affect.
    async fn set_up(&self) -> Result<(), Error> {
        let case = self.case;
        let Some(engine) = &self.direct_engine else {
            return Ok(());
        };

        let is_needed = match (self.mode, self.recording.cases.get(&case.name)) {
            (Mode::Import(_), _) => false,
            (Mode::Offline, Some(exchanges)) if case.script.is_none() && case.call.is_none() => {
                exchanges.contains_key(READS_FILES)
            }
            _ => true,
        };
        if case.setup.is_none() || !is_needed {
            return Ok(());
        }

        let request = RunRequest {
            agent: Some(setup::AGENT.into()),
            ..self.request(&case.name)
        };
        let run = engine.start(request).await?;
        match run
            .drive(Arc::new(Unattended), pending())
            .await
            .report
            .error
        {
            Some(error) => Err(Error::new(error.kind, format!("in `setup`, {error}"))),
            None => Ok(()),
        }
    }

    /// Runs the turn with this number, counted from 1. Its report holds only its own steps.
    async fn run_turn(
        &mut self,
        number: usize,
        message: Option<&str>,
        host: &Arc<ScriptedHost>,
    ) -> Result<Report, Error> {
        // A paused run is continued, so its report will begin with the steps that it has now.
        let mut earlier = self.state.take();
        let earlier_steps = match &earlier {
            Some(state) if state.status() == Status::Paused => state.steps.len(),
            _ => 0,
        };

        if let Some(state) = &mut earlier
            && self.replays_format_1()
        {
            state.forget_refusals();
        }

        let run = self.start_run(number, message, earlier).await?;
        let driven = run.drive(host.clone(), pending()).await;
        self.state = Some(driven.state);
        let mut report = driven.report;

        report.steps.drain(..earlier_steps.min(report.steps.len()));
        if self.case.call.is_some() {
            report.final_output = steps::direct_call_output(&report);
        }
        if report.status == Status::Invalid
            && let Some(error) = &report.error
        {
            return Err(error.clone());
        }
        Ok(report)
    }

    /// Starts the run of a turn: a direct call, a user's message, or the rest of a paused run.
    async fn start_run(
        &self,
        number: usize,
        message: Option<&str>,
        earlier: Option<State>,
    ) -> Result<Run, Error> {
        let case = self.case;
        let label = RunLabel::Turn(number);

        if let Some(call) = &case.call
            && let Some(engine) = &self.direct_engine
        {
            let world = direct::world(engine, &call.tool, &call.args, None);
            let recorder = self.recorder(engine, label, Some(world))?;
            return engine.start_in(recorder, self.request(&call.tool)).await;
        }

        let recorder = self.recorder(&self.engine, label, self.scripted_world())?;
        let Some(message) = message else {
            let paused = earlier.unwrap_or_default();
            return self.engine.resume_in(recorder, paused, Limits::default());
        };

        let agent = if number == 1 {
            case.agent.clone()
        } else {
            None
        };
        let request = RunRequest {
            agent,
            earlier,
            ..self.request(message)
        };
        self.engine.start_in(recorder, request).await
    }

    /// Returns a request to run `message` with the case's vars and state.
    fn request(&self, message: &str) -> RunRequest {
        let limits = Limits {
            max_repeats: self.replays_format_1().then_some(u64::MAX),
            ..Limits::default()
        };

        RunRequest {
            vars: self.case.vars.clone(),
            state: self.case.state.clone(),
            limits,
            ..message.into()
        }
    }

    /// Returns whether the trial replays a case that was first recorded in format 1.
    fn replays_format_1(&self) -> bool {
        let is_replay = matches!(self.mode, Mode::Offline) && self.case.script.is_none();
        is_replay && self.recording.is_from_format_1(&self.case.name)
    }

    /// Creates the world for one run. `offline_world` needs no recording, if the run has one.
    fn recorder(
        &self,
        engine: &Arc<Engine>,
        label: RunLabel,
        offline_world: Option<Box<dyn World>>,
    ) -> Result<Box<Recorder>, Error> {
        Ok(Box::new(Recorder {
            engine: engine.clone(),
            backend: self.backend(engine, offline_world)?,
            log: self.log.clone(),
            label,
            mocks: self.case.mocks.clone(),
            fixed_now: self.case.now.clone(),
        }))
    }

    fn backend(
        &self,
        engine: &Arc<Engine>,
        offline_world: Option<Box<dyn World>>,
    ) -> Result<Backend, Error> {
        if let Mode::Import(worlds) = self.mode
            && let Some(world) = lock(worlds).pop()
        {
            return Ok(Backend::Record {
                world,
                earlier: None,
            });
        }
        if let Some(world) = offline_world {
            return Ok(Backend::PassThrough(world));
        }

        match self.mode {
            Mode::Live => Ok(Backend::PassThrough(live_world(engine))),
            Mode::Record | Mode::Import(_) => Ok(Backend::Record {
                world: live_world(engine),
                earlier: None,
            }),
            Mode::RecordChanges => Ok(Backend::Record {
                world: live_world(engine),
                earlier: self.recorded(),
            }),
            Mode::Offline if self.needs_no_recording() => {
                Ok(Backend::PassThrough(live_world(engine)))
            }
            // A case that asks for nothing, such as one that a pattern blocks, has no recording.
            Mode::Offline => Ok(Backend::Replay(self.recorded().unwrap_or_else(|| {
                Recorded {
                    recording: self.recording.clone(),
                    exchanges: Arc::default(),
                }
            }))),
        }
    }

    /// Returns whether the case has no recording, and its team routes or searches with no model at all.
    fn needs_no_recording(&self) -> bool {
        let team = &self.case.engine.team;
        let agents = &team.agents;
        !self.recording.cases.contains_key(&self.case.name)
            && (agents.iter().any(|agent| agent.router.is_some()) || !team.document_sets.is_empty())
            && !agents.iter().any(|agent| agent.asks_model())
    }

    /// Returns what has been recorded of the case, if anything.
    fn recorded(&self) -> Option<Recorded> {
        Some(Recorded {
            recording: self.recording.clone(),
            exchanges: self.recording.cases.get(&self.case.name)?.clone(),
        })
    }

    /// Returns a world in which the case's script replies, or None if no script applies.
    fn scripted_world(&self) -> Option<Box<dyn World>> {
        if matches!(self.mode, Mode::Live) {
            return None;
        }

        let script = self.case.script.clone()?;
        Some(Box::new(Live::scripted(self.engine.clone(), script)))
    }
}

fn live_world(engine: &Arc<Engine>) -> Box<dyn World> {
    Box::new(Live::new(engine.clone()))
}

/// Merges the reports of two turns: the later one's ending, with the steps, path and usage of both.
fn merge_reports(mut earlier: Report, mut later: Report) -> Report {
    earlier.steps.append(&mut later.steps);

    // If the later turn continued the same run, its path and usage already cover both turns.
    if earlier.run != later.run {
        earlier.path.append(&mut later.path);
        earlier.path.dedup();
        later.path = earlier.path;
        later.usage.add(&earlier.usage);
    }

    Report {
        steps: earlier.steps,
        ..later
    }
}

//! Playing one case once, through the real loop.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use serde_json::json;

use super::expectation::{Expectations, Miss, own_error};
use super::recording::{Recording, Tape};
use super::stage::{Log, Source, Stage};
use super::suite::{Case, Ruling, Turn};
use crate::engine::{Engine, Host, Live, RunRequest, Unattended, Update, World};
use crate::error::{Error, ErrorKind};
use crate::journal::{Decision, Detail, PendingCall, Report, State, Status};
use crate::sync::lock;
use crate::team::{JUDGE, Limits, names};
use crate::text;
use crate::yaml::{Problem, Span};

#[derive(Clone)]
pub(super) enum Mode {
    /// Scripts and recordings alone.
    Offline,
    Record,
    /// The real model, whatever else the case has.
    Live,
    /// Records what these worlds answer, one for each turn.
    Import(Arc<Mutex<Vec<Box<dyn World>>>>),
}

#[derive(Default)]
pub(super) struct Played {
    pub misses: Vec<Miss>,
    /// The case could not be judged at all.
    pub error: Option<Error>,
    pub reports: Vec<Report>,
    pub tape: Tape,
    /// Each agent that was expected to answer, and the one that did.
    pub routes: Vec<(String, String)>,
    pub time: Duration,
}

impl Played {
    pub fn passed(&self) -> bool {
        self.misses.is_empty() && self.error.is_none()
    }
}

struct Play<'a> {
    case: &'a Case,
    mode: &'a Mode,
    recording: &'a Arc<Recording>,
    log: Arc<Mutex<Log>>,
    state: Option<State>,
    played: Played,
}

pub(super) async fn play(case: &Case, recording: &Arc<Recording>, mode: &Mode) -> Played {
    let since = Instant::now();
    let mut play = Play {
        case,
        mode,
        recording,
        log: Arc::default(),
        state: None,
        played: Played::default(),
    };
    let (error, mut played, mut log) = (play.all_turns().await.err(), play.played, lock(&play.log));
    played.error = error.filter(|_| log.stale.is_none());
    if let Some((what, difference)) = log.stale.take() {
        let details = format!(
            "{what} is not what was recorded (- then, + now):\n{difference}\nIf the change is intended, record again with --record."
        );
        played.misses = vec![Miss {
            span: case.span.clone(),
            what: "stale recording".into(),
            details,
        }];
    }
    Played {
        tape: in_order(std::mem::take(&mut log.tape)),
        time: since.elapsed(),
        ..played
    }
}

/// By position, with numbers as numbers, so that finishing order never changes the file.
fn in_order(tape: Tape) -> Tape {
    let mut exchanges: Vec<_> = tape.into_iter().collect();
    let padded = |part: &[u8]| {
        if part[0].is_ascii_digit() {
            [&vec![b'0'; 8usize.saturating_sub(part.len())], part].concat()
        } else {
            part.to_vec()
        }
    };
    exchanges.sort_by_cached_key(|(place, _)| {
        place
            .as_bytes()
            .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
            .flat_map(padded)
            .collect::<Vec<_>>()
    });
    exchanges.into_iter().collect()
}

impl Play<'_> {
    async fn all_turns(&mut self) -> Result<(), Error> {
        for (index, turn) in self.case.turns.iter().enumerate() {
            let asked_before = lock(&self.log).asked.len();
            let report = self.turn(index + 1, turn).await?;
            let is_last = index + 1 == self.case.turns.len();
            let deciding = turn
                .expect
                .as_ref()
                .or(self.case.overall.as_ref().filter(|_| is_last));
            self.check_status(&report, deciding, &turn.span);
            if self.case.call.is_some() && !deciding.is_some_and(Expectations::expects_error) {
                let failed = |error: &str| {
                    Miss::new(
                        &turn.span,
                        "call",
                        "a result; to expect an error, add `error_contains`",
                        error,
                    )
                };
                self.played.misses.extend(own_error(&report).map(failed));
            }
            if let Some(expect) = &turn.expect {
                self.check(
                    expect,
                    &report,
                    asked_before,
                    &format!("{} judge", index + 1),
                )
                .await?;
            }
            self.played.reports.push(report);
        }
        if let (Some(expect), Some(all)) = (
            &self.case.overall,
            self.played.reports.iter().cloned().reduce(joined),
        ) {
            self.check(expect, &all, 0, "all judge").await?;
        }
        self.check_served_names().await
    }

    /// `own` is the world that needs no recording, if the case has one.
    fn stage(
        &self,
        engine: &Arc<Engine>,
        scene: &str,
        own: Option<Box<dyn World>>,
    ) -> Result<Box<Stage>, Error> {
        let live = || Box::new(Live::new(engine.clone()));
        let source = match (self.mode, own) {
            (Mode::Import(worlds), _) if let Some(world) = lock(worlds).pop() => Source::Real {
                world,
                records: true,
            },
            (_, Some(world)) => Source::Real {
                world,
                records: false,
            },
            (Mode::Live, None) => Source::Real {
                world: live(),
                records: false,
            },
            (Mode::Record | Mode::Import(_), None) => Source::Real {
                world: live(),
                records: true,
            },
            (Mode::Offline, None) => {
                let help = "run `crumb-agents test --record` once, with a key; or give the case a `script`";
                let missing = || {
                    Problem::new(
                        &self.case.span,
                        "this case needs a model, and has no recording",
                        help,
                    )
                };
                Source::Replay {
                    tape: self
                        .recording
                        .cases
                        .get(&self.case.name)
                        .ok_or_else(missing)?
                        .clone(),
                    recording: self.recording.clone(),
                }
            }
        };
        Ok(Box::new(Stage {
            engine: engine.clone(),
            source,
            log: self.log.clone(),
            scene: scene.into(),
            vars: engine.vars(self.case.vars.clone(), None)?,
        }))
    }

    fn scripted(&self) -> Option<Box<dyn World>> {
        let script = self
            .case
            .script
            .clone()
            .filter(|_| !matches!(self.mode, Mode::Live))?;
        Some(Box::new(Live::scripted(self.case.engine.clone(), script)))
    }

    fn request(&self, message: &str) -> RunRequest {
        let is_replay = matches!(self.mode, Mode::Offline) && self.case.script.is_none();
        let limits = if is_replay {
            self.recording.limits_of(&self.case.name)
        } else {
            Limits::default()
        };
        RunRequest {
            vars: self.case.vars.clone(),
            mocks: Some(self.case.mocks.clone()),
            limits,
            ..message.into()
        }
    }

    async fn turn(&mut self, number: usize, turn: &Turn) -> Result<Report, Error> {
        let (case, scene, earlier) = (self.case, number.to_string(), self.state.take());
        let steps_before = earlier
            .as_ref()
            .filter(|state| state.status() == Status::Paused)
            .map_or(0, |state| state.steps.len());
        let mut run = match (&case.call, &case.direct, &turn.user) {
            (Some((tool, args)), Some(direct), _) => {
                direct
                    .start_in(
                        self.stage(direct, &scene, Some(direct.calling(tool, args, None)))?,
                        self.request(tool),
                    )
                    .await?
            }
            (_, _, Some(message)) => {
                let request = RunRequest {
                    agent: case.agent.clone().filter(|_| number == 1),
                    earlier,
                    ..self.request(message)
                };
                case.engine
                    .start_in(self.stage(&case.engine, &scene, self.scripted())?, request)
                    .await?
            }
            _ => case.engine.resume_in(
                self.stage(&case.engine, &scene, self.scripted())?,
                earlier.unwrap_or_default(),
                Limits::default(),
            )?,
        };
        let staff = Arc::new(Staff(Mutex::new(
            turn.rulings
                .iter()
                .map(|ruling| (ruling.clone(), false))
                .collect(),
        )));
        let mut report = run.drive(staff.clone(), std::future::pending()).await;
        report.steps.drain(..steps_before.min(report.steps.len()));
        self.state = Some(run.state);
        if case.call.is_some() {
            let own_result = report.steps.iter().find_map(|step| {
                if let Detail::Tool { result, .. } = &step.detail {
                    result.as_deref()
                } else {
                    None
                }
            });
            report.final_output = own_result
                .map(|result| serde_json::from_str(result).unwrap_or_else(|_| json!(result)))
                .unwrap_or_default();
        }
        if let Some(failure) = report
            .error
            .clone()
            .filter(|_| report.status == Status::Invalid)
        {
            return Err(failure);
        }
        for (Ruling { tool, approved, .. }, _) in lock(&staff.0).iter().filter(|(_, used)| !used) {
            let what = if *approved { "approve" } else { "reject" };
            self.played.misses.push(Miss::new(
                &tool.span,
                what,
                &format!("a call of {} that waits for a decision", tool.name),
                "none waited",
            ));
        }
        Ok(report)
    }

    /// A turn that a later one continues may pause. Any other must complete, unless the case says otherwise.
    fn check_status(&mut self, report: &Report, expect: Option<&Expectations>, turn: &Span) {
        let is_continued = expect.is_none()
            && report.status == Status::Paused
            && self.played.reports.len() + 1 < self.case.turns.len();
        let expected = expect.map_or(Status::Completed, |expect| expect.status);
        if !is_continued
            && (report.status != expected
                || report
                    .error
                    .as_ref()
                    .is_some_and(|failure| failure.kind == ErrorKind::Script))
        {
            let waits = report.pending.iter().map(|call| {
                format!(
                    "{} waits for a decision; add it to `approve` or `reject`",
                    call.tool
                )
            });
            let why: Vec<_> = report
                .error
                .iter()
                .map(|failure| failure.message.clone())
                .chain(waits)
                .collect();
            let actual = format!("{}: {}", report.status.name(), why.join("; "));
            self.played.misses.push(Miss::new(
                expect.map_or(turn, |expect| &expect.span),
                "status",
                expected.name(),
                actual.trim_end_matches(": "),
            ));
        }
    }

    async fn check(
        &mut self,
        expect: &Expectations,
        report: &Report,
        asked_before: usize,
        scene: &str,
    ) -> Result<(), Error> {
        self.played
            .misses
            .extend(expect.misses(report, &lock(&self.log).asked[asked_before..]));
        self.played
            .routes
            .extend(expect.last_agent.clone().zip(report.last_agent.clone()));
        let (Some((rubric, span)), Some(judge)) = (&expect.rubric, &self.case.direct) else {
            return Ok(());
        };
        let said: Vec<_> = self
            .case
            .turns
            .iter()
            .take(self.played.reports.len() + 1)
            .filter_map(|turn| turn.user.as_ref())
            .collect();
        let message =
            json!({"rubric": rubric, "user_messages": said, "answer": report.final_output})
                .to_string();
        let request = RunRequest {
            agent: Some(JUDGE.into()),
            ..self.request(&message)
        };
        let verdict = judge
            .start_in(self.stage(judge, scene, None)?, request)
            .await?
            .drive(Arc::new(Unattended), std::future::pending())
            .await;
        if verdict.final_output["pass"] != true {
            let reason = verdict
                .error
                .map(|failure| failure.message)
                .or(verdict.final_output["reason"].as_str().map(Into::into));
            self.played.misses.push(Miss::new(
                span,
                "judge",
                rubric,
                &reason.unwrap_or_default(),
            ));
        }
        Ok(())
    }

    /// A misspelled name under `not_called` would pass for ever, so servers are asked for theirs.
    async fn check_served_names(&self) -> Result<(), Error> {
        let (engine, mut known) = (&self.case.engine, Vec::new());
        let used = |id| {
            engine
                .team
                .agents
                .iter()
                .flat_map(|agent| &agent.servers)
                .any(|used| used.server == id)
        };
        for server in engine
            .team
            .servers
            .iter()
            .filter(|server| !self.case.served.is_empty() && used(server.id))
        {
            let tool_list = match self
                .state
                .as_ref()
                .and_then(|state| state.tool_list(&server.name))
            {
                Some(tool_list) => tool_list.clone(),
                None => {
                    self.stage(
                        engine,
                        "names",
                        self.scripted().or(self
                            .case
                            .call
                            .as_ref()
                            .map(|_| Box::new(Live::new(engine.clone())) as _)),
                    )?
                    .list(server.id)
                    .await?
                }
            };
            known.extend(
                tool_list
                    .resolve(&engine.team, server)?
                    .iter()
                    .flat_map(|tool| {
                        [
                            tool.name().to_owned(),
                            names::legal(&format!("{}__{}", server.name, tool.own_name())),
                        ]
                    }),
            );
        }
        let Some(unknown) = self
            .case
            .served
            .iter()
            .find(|tool| !known.contains(&tool.name))
        else {
            return Ok(());
        };
        let help = text::suggest(
            &unknown.name,
            engine
                .team
                .all_tools()
                .map(|tool| tool.name())
                .chain(known.iter().step_by(2).map(String::as_str)),
        );
        Err(Problem::new(
            &unknown.span,
            format!("the team has no tool `{}`", unknown.name),
            help,
        )
        .into())
    }
}

/// Two turns as one: the later's ending, with the steps, path and usage of both.
fn joined(mut earlier: Report, mut later: Report) -> Report {
    earlier.steps.append(&mut later.steps);
    if earlier.run != later.run {
        earlier.path.append(&mut later.path);
        earlier.path.dedup();
        later.usage.add(&earlier.usage);
        later.path = earlier.path;
    }
    Report {
        steps: earlier.steps,
        ..later
    }
}

/// A turn's `approve` and `reject`, each with whether it has been used.
struct Staff(Mutex<Vec<(Ruling, bool)>>);

#[async_trait]
impl Host for Staff {
    fn update(&self, _: Update) {}

    /// A tool's rulings are used in order, and its last one for any further call.
    async fn decide(&self, pending: &PendingCall) -> Option<Decision> {
        let mut rulings = lock(&self.0);
        let (ruling, used) = rulings
            .iter_mut()
            .filter(|(ruling, _)| ruling.tool.name == pending.tool)
            .reduce(|first, next| if first.1 { next } else { first })?;
        *used = true;
        Some(Decision {
            approved: ruling.approved,
            reason: ruling.reason.clone(),
            by: "the test".into(),
            time: crate::engine::now(),
        })
    }

    fn shows_text(&self) -> bool {
        false
    }
}

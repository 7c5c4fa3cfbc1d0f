//! One team file with one model, and how it routes a row.

use std::collections::{HashMap, HashSet, VecDeque};
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Map, Value};

use super::dataset::{self, LabelledRow};
use super::settings::Settings;
use super::world::{self, EarlyStop, NOT_RUN, ReadOnlyWorld};
use crate::engine::{Engine, RunRequest, Unattended};
use crate::error::{Cause, Error, ErrorKind};
use crate::journal::{Detail, Report, Usage};
use crate::planner::StopPoint;
use crate::render::output;
use crate::team::{AgentId, Definition, Limits, Options, Team};
use crate::text;

/// What stands for the agent of a row on which the model gave no usable reply.
const NO_AGENT: &str = "(none)";

/// A team that is ready to be measured.
pub(super) struct Variant {
    /// What tells it from the other variants.
    pub name: String,
    pub engine: Arc<Engine>,
    /// The agent that gets each message first.
    pub start: AgentId,
    /// Whether it asks no model.
    pub router_only: bool,
    /// The values of `state` fields that each conversation starts with.
    state: Map<String, Value>,
    early_stop: Arc<EarlyStop>,
}

/// What became of one row.
#[derive(Clone)]
pub(super) struct RowOutcome {
    /// The agent that got the message, or the error that kept it from being known.
    pub agent: Result<String, Error>,
    /// Whether that is the agent of its label.
    pub is_correct: bool,
    /// Whether routers alone took it there, by example.
    pub is_routed: bool,
    /// The tools that a model called, and that were not run.
    pub tools_not_run: Vec<String>,
    pub usage: Usage,
    pub duration: Duration,
}

/// Loads each team with each model, and names each pair.
pub(super) fn load_engines(settings: &Settings) -> Result<Vec<(String, Arc<Engine>)>, Error> {
    let mut models: Vec<_> = settings.models.iter().cloned().map(Some).collect();
    if models.is_empty() {
        models.push(None);
    }

    let mut engines = Vec::new();
    for path in &settings.teams {
        for model in &models {
            let file = text::display_path(path);
            let name = match model {
                Some(model) if settings.teams.len() == 1 => model.clone(),
                Some(model) => format!("{file} with {model}"),
                None => file,
            };

            let options = Options {
                model: model.clone(),
                ..settings.options.clone()
            };
            let definition = Definition::new(path, options)?;
            let engine = Engine::with_changed_team(definition, &[], world::keep_only_routing)?;
            engines.push((name, engine));
        }
    }
    Ok(engines)
}

impl Variant {
    /// Checks that the team can run every row, and works out where each run may end.
    pub fn new(
        name: String,
        engine: Arc<Engine>,
        rows: &[LabelledRow],
        settings: &Settings,
    ) -> Result<Self, Error> {
        let team = &engine.team;
        let labelled = labelled_agents(&engine, rows, settings)?;
        let start = match &settings.agent {
            Some(name) => team.find(name)?,
            None => team.start,
        };

        let choosers = agents_that_choose(team, start, &labelled);
        let router_only = is_router_only(&engine, start, &choosers, settings)?;
        let stop_points = team.agents.iter().map(|agent| {
            if !choosers.contains(&agent.id) {
                return Some(StopPoint::OnArrival);
            }
            router_only.then_some(StopPoint::BeforeModel)
        });

        let limits = Limits {
            max_cost: settings.max_cost,
            ..Limits::default()
        };
        team.reach(start, true).check_prices(limits)?;
        check_mocks(team, settings)?;
        warn_of_state_conditions(team, start, settings);

        Ok(Self {
            name,
            start,
            router_only,
            state: starting_state(team, settings)?,
            early_stop: Arc::new(EarlyStop {
                stop_points: stop_points.collect(),
                mocks: settings.mocks.clone(),
            }),
            engine,
        })
    }

    /// Runs a row until its agent is known.
    pub async fn run(&self, row: &LabelledRow, max_cost: Option<f64>) -> RowOutcome {
        let started = Instant::now();
        let request = RunRequest {
            agent: Some(self.engine.team[self.start].name.clone()),
            vars: row.vars.clone(),
            state: self.state.clone(),
            limits: Limits {
                max_cost,
                ..Limits::default()
            },
            ..row.message.as_str().into()
        };

        let world = ReadOnlyWorld::new(&self.engine, self.early_stop.clone());
        let report = match self.engine.start_in(Box::new(world), request).await {
            Ok(run) => run.drive(Arc::new(Unattended), pending()).await.report,
            Err(error) => Report::from(error),
        };

        // A model that gives nothing usable has got the row wrong. Other errors say nothing of it.
        let agent = match &report.error {
            None => Ok(report.last_agent.clone().unwrap_or_default()),
            Some(error) if matches!(error.kind, ErrorKind::ModelBehavior | ErrorKind::MaxTurns) => {
                Ok(NO_AGENT.into())
            }
            Some(error) => Err(error.clone()),
        };
        RowOutcome {
            is_correct: agent
                .as_ref()
                .is_ok_and(|agent| self.fits(&row.label, agent)),
            is_routed: self.is_routed(&report),
            tools_not_run: tools_not_run(&report),
            usage: report.usage,
            duration: started.elapsed(),
            agent,
        }
    }

    /// Returns a label as the team spells it.
    pub fn agent_name<'a>(&'a self, label: &'a str) -> &'a str {
        let team = &self.engine.team;
        team.find(label).map_or(label, |id| &team[id].name)
    }

    /// Returns whether `agent` is the right one for `label`. A router's `otherwise` stands for the
    /// router, as it gets the messages that stay there.
    pub fn fits(&self, label: &str, agent: &str) -> bool {
        let team = &self.engine.team;
        let Ok(id) = team.find(label) else {
            return false;
        };

        let otherwise = team[id].router.as_ref().and_then(|router| router.otherwise);
        team[id].name == agent || otherwise.is_some_and(|id| team[id].name == agent)
    }

    /// Returns whether each step was a handoff by example, and no choice was left after the last.
    fn is_routed(&self, report: &Report) -> bool {
        let has_other_choice = report.steps.iter().any(|step| match step.detail {
            Detail::Handoff { confidence, .. } => confidence.is_none(),
            Detail::NotRouted { .. } | Detail::Model { .. } => true,
            _ => false,
        });

        let last_agent = report.last_agent.as_deref().unwrap_or_default();
        let has_arrived = self
            .engine
            .team
            .find(last_agent)
            .is_ok_and(|id| self.early_stop.stop_points[id.0] == Some(StopPoint::OnArrival));
        has_arrived && !has_other_choice
    }
}

/// Returns the agents that the labels name. Fails if a row's label or vars do not fit the team.
fn labelled_agents(
    engine: &Engine,
    rows: &[LabelledRow],
    settings: &Settings,
) -> Result<HashSet<AgentId>, Error> {
    let mut agents = HashSet::new();
    let mut problems = Vec::new();

    for row in rows {
        let checked = engine.vars(row.vars.clone(), None);
        match checked.and_then(|_| engine.team.find(&row.label)) {
            Ok(agent) => {
                agents.insert(agent);
            }
            Err(error) => {
                let team = text::display_path(&engine.team.definition.path);
                problems.push((row.line, format!("for {team}, {error}")));
            }
        }
    }

    dataset::refuse_if_any(&problems, settings)?;
    Ok(agents)
}

/// Returns the agents that must take their turn: the first, and each one that has a labelled agent
/// behind it. An agent is behind another if the shortest way to it leads through that one.
fn agents_that_choose(
    team: &Team,
    start: AgentId,
    labelled: &HashSet<AgentId>,
) -> HashSet<AgentId> {
    let mut depths = HashMap::from([(start, 0)]);
    let mut nearest_first = Vec::new();
    let mut to_visit = VecDeque::from([start]);
    while let Some(id) = to_visit.pop_front() {
        nearest_first.push(id);
        for handoff in &team[id].handoffs {
            if !depths.contains_key(&handoff.to) {
                depths.insert(handoff.to, depths[&id] + 1);
                to_visit.push_back(handoff.to);
            }
        }
    }

    let mut choosers = HashSet::from([start]);
    for id in nearest_first.into_iter().rev() {
        let targets = team[id].handoffs.iter().map(|handoff| handoff.to);
        let mut behind = targets.filter(|target| depths[target] > depths[&id]);
        if behind.any(|target| labelled.contains(&target) || choosers.contains(&target)) {
            choosers.insert(id);
        }
    }
    choosers
}

/// Returns whether to measure the router alone: on request, or for want of a key. Fails if neither
/// the router nor the models can be used.
fn is_router_only(
    engine: &Engine,
    start: AgentId,
    choosers: &HashSet<AgentId>,
    settings: &Settings,
) -> Result<bool, Error> {
    let team = &engine.team;
    let has_router = team[start].router.is_some();
    if settings.router_only && !has_router {
        let name = &team[start].name;
        return Err(Error::usage(format!(
            "--router-only needs a `router` on {name}"
        )));
    }
    if settings.router_only {
        return Ok(true);
    }

    let askers = team.agents.iter().filter(|agent| agent.asks_model());
    let models: Vec<_> = askers
        .filter(|agent| choosers.contains(&agent.id))
        .flat_map(|agent| &agent.models)
        .collect();
    if models.is_empty() || settings.options.script.is_some() {
        return Ok(false);
    }

    match engine.check_models(&models) {
        Ok(()) => Ok(false),
        Err(error) => match error.cause {
            Some(Cause::MissingKey(variable)) if has_router && settings.models.is_empty() => {
                output::note(&format!(
                    "{variable} is not set, so this measures the router alone."
                ));
                Ok(true)
            }
            _ => Err(error),
        },
    }
}

fn starting_state(team: &Team, settings: &Settings) -> Result<Map<String, Value>, Error> {
    let mut state = Map::new();
    for (name, value) in &settings.state {
        let value = team.state.accept(name, value.clone());
        let value = value.map_err(|reason| Error::usage(format!("in --state, {reason}")))?;
        state.insert(name.clone(), value);
    }
    Ok(state)
}

/// Fails if a mock names no tool. A server's tools are not known yet, so any name may be one.
fn check_mocks(team: &Team, settings: &Settings) -> Result<(), Error> {
    let tools = team.all_tools().map(|tool| tool.name());
    let has_servers = team.agents.iter().any(|agent| !agent.servers.is_empty());

    for name in settings.mocks.keys() {
        if !has_servers && !tools.clone().any(|tool| tool == name) {
            let help = text::suggest(name, tools);
            return Err(Error::usage(format!(
                "the team has no tool `{name}` to mock; {help}"
            )));
        }
    }
    Ok(())
}

/// Warns if some handoffs may be closed to every row, as to a customer who has not signed in.
fn warn_of_state_conditions(team: &Team, start: AgentId, settings: &Settings) {
    let targets: Vec<_> = team[start]
        .handoffs
        .iter()
        .filter(|handoff| handoff.when.as_ref().is_some_and(|when| when.reads_state))
        .map(|handoff| &team[handoff.to].name)
        .collect();

    if !targets.is_empty() && settings.state.is_empty() {
        output::warning(&format!(
            "handing off to {} depends on the state, and each row begins a new conversation. \
             Set a field with --state NAME=VALUE",
            text::quoted_list(targets)
        ));
    }
}

fn tools_not_run(report: &Report) -> Vec<String> {
    let mut names = Vec::new();
    for step in &report.steps {
        if let Detail::Tool { name, result, .. } = &step.detail
            && result
                .as_ref()
                .is_some_and(|result| result.starts_with(NOT_RUN))
        {
            names.push(name.clone());
        }
    }
    names
}

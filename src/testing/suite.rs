//! Loads a test file: its cases, each with the engine, script and mocks that it runs with.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::case::{Case, DirectCall, ScriptedDecision, Turn};
use super::customer::{self, Simulation};
use super::expectation::{Expectations, value_as_written};
use super::files;
use super::grammar::TESTS;
use super::mocks::Mocks;
use super::name_checker::NameChecker;
use super::recording::Recording;
use super::{judge, setup};
use crate::direct;
use crate::engine::Engine;
use crate::error::Error;
use crate::model::Script;
use crate::team::{Checks, Definition, Options, Team, ToolKind, as_text};
use crate::text;
use crate::yaml::{self, Node, Problems, Source};

/// The length to which a case's first message is cut when it serves as the case's name.
const DEFAULT_NAME_WIDTH: usize = 80;

/// A loaded test file.
pub(super) struct Suite {
    /// The path of the test file.
    pub path: PathBuf,
    /// The cases, in the file's order.
    pub cases: Vec<Arc<Case>>,
    /// The recording beside the test file.
    pub recording: Arc<Recording>,
    /// Every engine that the cases use, once each.
    pub engines: Vec<Arc<Engine>>,
}

impl Suite {
    /// Parses and checks a test file, and loads its team, scripts and recording.
    pub fn load(source: &Arc<Source>, options: &Options) -> Result<Self, Error> {
        let mut problems = Problems::default();
        let Some(root) = yaml::parse(source, &mut problems) else {
            return Err(problems.into());
        };
        TESTS.check(&root, &mut problems);

        let case_nodes = root.items_of("cases");
        let team_file = match root.get("team") {
            Some(team) if !case_nodes.is_empty() => team.path(),
            _ => {
                problems.add(
                    &root.span,
                    "a test file needs `team` and at least one of `cases`",
                    "add what is missing",
                );
                return Err(problems.into());
            }
        };

        let mut loader = Loader {
            root: &root,
            team_file,
            options,
            problems,
            engines: HashMap::new(),
            scripts: HashMap::new(),
        };
        let cases = loader.load_cases(case_nodes)?;
        let recording = Recording::load_for(&source.path)?;

        loader.problems.or(Self {
            path: source.path.clone(),
            cases,
            recording: Arc::new(recording),
            engines: loader.engines.into_values().collect(),
        })
    }
}

/// The settings that two cases must have in common to share an engine.
#[derive(PartialEq, Eq, Hash)]
struct EngineKey {
    workspace: Option<PathBuf>,
    direct_calls: bool,
    /// The actions of `setup`, as JSON.
    setup: Option<String>,
}

/// The state kept while the cases of one file are loaded.
struct Loader<'a> {
    root: &'a Node,
    team_file: PathBuf,
    options: &'a Options,
    problems: Problems,
    /// The engines made so far.
    engines: HashMap<EngineKey, Arc<Engine>>,
    /// The script files loaded so far.
    scripts: HashMap<PathBuf, Arc<Script>>,
}

impl Loader<'_> {
    fn load_cases(&mut self, nodes: &[Node]) -> Result<Vec<Arc<Case>>, Error> {
        let mut cases = Vec::new();
        let mut names = HashSet::new();
        for node in nodes {
            let case = self.load_case(node)?;
            if !names.insert(case.name.clone()) {
                self.problems.add(
                    &node.span,
                    format!("another case is named `{}`", case.name),
                    "give each its own `name`",
                );
            }
            cases.push(Arc::new(case));
        }
        Ok(cases)
    }

    fn load_case(&mut self, node: &Node) -> Result<Case, Error> {
        let engine = self.engine(node, false)?;
        let script = match self.setting(node, "script") {
            Some(script) => Some(self.script(&script, &engine.team)?),
            None => None,
        };

        let mut names = NameChecker {
            team: &engine.team,
            problems: &mut self.problems,
            server_tools: Vec::new(),
        };
        let mocks = read_mocks(self.root, node, &mut names);
        let (turns, overall) = read_turns(node, &mut names);
        let call = read_direct_call(node, &mut names);
        let agent = node.get("agent").map(|agent| names.agent(agent));
        let state = names.state(merged_entries(self.root, node, "state"));
        let server_tools = names.server_tools;
        let now = self.now(node, &engine.team);

        let expectations: Vec<_> = turns
            .iter()
            .filter_map(|turn| turn.expect.as_ref())
            .chain(&overall)
            .collect();
        if expectations.iter().all(|expect| expect.is_empty()) {
            self.problems.add(
                &node.span,
                "this case expects nothing, so it could never fail",
                "add `expect`, such as `{last_agent: ...}`",
            );
        }

        let simulation = node
            .get("simulate")
            .map(|it| Simulation::read(it, &mut self.problems));
        let first_message = match &simulation {
            Some(simulation) => Some(simulation.goal.as_str()),
            None => turns.first().and_then(|turn| turn.user.as_deref()),
        };
        self.check_opening(node, first_message.is_some());
        self.check_decisions_are_in_turns(node);

        let has_judge = expectations.iter().any(|expect| expect.rubric.is_some());
        let setup = setup::agent(self.root, node).map(|(_, agent)| agent.json());
        let direct_engine =
            if call.is_some() || simulation.is_some() || has_judge || setup.is_some() {
                Some(self.engine(node, true)?)
            } else {
                None
            };

        Ok(Case {
            name: case_name(node, first_message),
            span: node.span.clone(),
            engine,
            direct_engine,
            setup,
            agent,
            vars: read_vars(self.root, node),
            state,
            now,
            mocks: Arc::new(mocks),
            script,
            call,
            simulation,
            turns,
            overall,
            server_tools,
        })
    }

    /// Returns the case's value for `key`, or else the file's.
    fn setting(&self, case: &Node, key: &str) -> Option<Node> {
        case.get(key).or(self.root.get(key)).cloned()
    }

    /// Returns the time that a case fixes, in the form that templates see.
    fn now(&mut self, case: &Node, team: &Team) -> Option<String> {
        let node = self.setting(case, "now")?;
        let now = team.timezone.now_at(node.text()).ok();
        if now.is_none() {
            let help = "write it as 2027-03-01, 2027-03-01T09:30 or 2027-03-01T09:30+05:30";
            self.problems
                .add(&node.span, "this is not a date or a time", help);
        }
        now
    }

    /// Returns an engine for a case. Cases with the same settings share one.
    fn engine(&mut self, case: &Node, direct_calls: bool) -> Result<Arc<Engine>, Error> {
        let setup = setup::agent(self.root, case);
        let key = EngineKey {
            setup: setup.as_ref().map(|(_, agent)| agent.json().to_string()),
            workspace: self.setting(case, "workspace").map(|folder| folder.path()),
            direct_calls,
        };
        if let Some(engine) = self.engines.get(&key) {
            return Ok(engine.clone());
        }

        let options = Options {
            workspace: key.workspace.clone(),
            ..self.options.clone()
        };
        let mut definition = Definition::new(&self.team_file, options)?;
        definition.workspace = self.root.span.folder().into();

        let engine = Engine::with_changed_team(definition, setup.as_slice(), |team| {
            if direct_calls {
                direct::add_caller(team);
                judge::add_to(team);
                customer::add_to(team);
            }
        })?;
        self.engines.insert(key, engine.clone());
        Ok(engine)
    }

    /// Returns the script that `node` holds inline or names by `file`. A file is loaded once.
    fn script(&mut self, node: &Node, team: &Team) -> Result<Arc<Script>, Error> {
        let file = match node.get("file") {
            Some(file) if file.is_scalar() => file.path(),
            _ => return Ok(Arc::new(Script::read(node, team, &mut self.problems))),
        };
        if let Some(script) = self.scripts.get(&file) {
            return Ok(script.clone());
        }

        let script = Arc::new(Script::load(&files::read_source(&file)?, team)?);
        self.scripts.insert(file, script.clone());
        Ok(script)
    }

    /// Reports a case that does not begin with exactly one message or one call.
    fn check_opening(&mut self, case: &Node, has_message: bool) {
        let openings = ["user", "turns", "call", "simulate"]
            .iter()
            .filter(|key| case.get(key).is_some())
            .count();
        let has_call = case.get("call").is_some();

        if openings != 1 || !(has_message || has_call) {
            self.problems.add(
                &case.span,
                "a case begins with one message, or one call",
                "give it one of `user`, `call`, `simulate`, or `turns` of which the first has `user`",
            );
        }
    }

    /// Reports an `approve` or a `reject` that stands beside `turns` and not inside a turn.
    fn check_decisions_are_in_turns(&mut self, case: &Node) {
        if case.get("turns").is_none() {
            return;
        }

        for name in ["approve", "reject"] {
            if let Some((key, _)) = case.entry(name) {
                self.problems
                    .add(&key.span, "a decision belongs to one turn", "move it there");
            }
        }
    }
}

/// Returns a case's `name`, or else the start of its first message, or else the tool that it calls.
fn case_name(case: &Node, first_message: Option<&str>) -> String {
    if let Some(name) = case.string_of("name") {
        return name;
    }

    let tool = case.string_of("call");
    let opening = first_message.or(tool.as_deref()).unwrap_or_default();
    text::excerpt(opening, DEFAULT_NAME_WIDTH)
}

/// Returns the file's entries under `key` and then the case's, so that in a map the case's win.
fn merged_entries<'a>(
    root: &'a Node,
    case: &'a Node,
    key: &str,
) -> impl Iterator<Item = &'a (Node, Node)> {
    root.entries_of(key).iter().chain(case.entries_of(key))
}

fn read_vars(root: &Node, case: &Node) -> Map<String, Value> {
    merged_entries(root, case, "vars")
        .map(|(name, value)| (name.text().to_owned(), value_as_written(value)))
        .collect()
}

fn read_mocks(root: &Node, case: &Node, names: &mut NameChecker) -> Mocks {
    let results = merged_entries(root, case, "mock")
        .map(|(tool, result)| (read_mocked_tool(tool, names), read_mock_result(result)))
        .collect();
    Mocks {
        results,
        real: case.is_set("real"),
    }
}

/// Returns the name of a mocked tool or guardrail, and reports a tool that cannot be mocked.
fn read_mocked_tool(name: &Node, names: &mut NameChecker) -> String {
    let team = names.team;
    let mut guardrails = team.all_checks().flat_map(Checks::guardrails);
    if guardrails.any(|guardrail| guardrail.name == name.text()) {
        return name.text().into();
    }

    let is_hosted = names
        .team
        .all_tools()
        .any(|tool| tool.name() == name.text() && matches!(tool.kind, ToolKind::Hosted(_)));
    if is_hosted {
        names.problems.add(
            &name.span,
            "a hosted tool runs inside the model's reply",
            "a script or a recording stands in for both; remove this mock",
        );
    }

    names.tool(name).name
}

/// Returns the output of a mocked tool, or its error if the mock is `{error: ...}`.
fn read_mock_result(result: &Node) -> Result<String, String> {
    match result.entries() {
        [(key, error)] if key.text() == "error" => Err(as_text(error.json())),
        _ if result.is_scalar() => Ok(result.text().into()),
        _ => Ok(result.json().to_string()),
    }
}

fn read_direct_call(case: &Node, names: &mut NameChecker) -> Option<DirectCall> {
    let tool = case.get("call")?;
    Some(DirectCall {
        tool: names.tool(tool).name,
        args: case.get("args").map_or(Map::new().into(), Node::json),
    })
}

/// Returns a case's turns, and its expectations for all of them together.
fn read_turns(case: &Node, names: &mut NameChecker) -> (Vec<Turn>, Option<Expectations>) {
    if case.get("turns").is_none() {
        return (vec![read_turn(case, names)], None);
    }

    let turns = case
        .items_of("turns")
        .iter()
        .map(|turn| read_turn(turn, names))
        .collect();
    let overall = read_expectations(case, names);
    (turns, overall)
}

fn read_turn(turn: &Node, names: &mut NameChecker) -> Turn {
    Turn {
        span: turn.span.clone(),
        user: turn.string_of("user"),
        decisions: read_decisions(turn, names),
        expect: read_expectations(turn, names),
    }
}

fn read_expectations(parent: &Node, names: &mut NameChecker) -> Option<Expectations> {
    let expect = parent.get("expect")?;
    Some(Expectations::read(expect, names))
}

/// Reads a turn's approvals and then its rejections.
fn read_decisions(turn: &Node, names: &mut NameChecker) -> Vec<ScriptedDecision> {
    let mut decisions = Vec::new();
    for entry in turn.items_of("approve") {
        let mut approve = |tool: &Node, changes: &[(Node, Node)]| {
            let changes = changes
                .iter()
                .map(|(name, value)| (name.text().into(), value.json()));
            decisions.push(ScriptedDecision {
                tool: names.tool(tool),
                approved: true,
                changes: changes.collect(),
                reason: None,
            });
        };

        if entry.is_scalar() {
            approve(entry, &[]);
        }
        for (tool, changes) in entry.entries() {
            approve(tool, changes.entries());
        }
    }

    // `reject` is either a map from tool to reason, or a list of tools.
    for (tool, reason) in turn.entries_of("reject") {
        decisions.push(ScriptedDecision {
            tool: names.tool(tool),
            approved: false,
            changes: Map::new(),
            reason: Some(reason.text().to_owned()),
        });
    }
    for tool in turn.items_of("reject") {
        if tool.is_scalar() {
            decisions.push(ScriptedDecision {
                tool: names.tool(tool),
                approved: false,
                changes: Map::new(),
                reason: None,
            });
        }
    }
    decisions
}

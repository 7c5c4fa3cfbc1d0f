//! A test file, loaded: its cases, each with the runner, script and mocks that it plays with.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::expectation::{Expectations, as_written};
use super::grammar::TESTS;
use super::recording::Recording;
use crate::engine::Engine;
use crate::error::Error;
use crate::journal::Mocks;
use crate::model::Script;
use crate::team::{Agent, Definition, NameRef, Options, StepKind, Team, ToolKind, as_text};
use crate::text;
use crate::yaml::{self, Node, Problems, Source, Span};

pub(super) struct Suite {
    pub path: PathBuf,
    pub cases: Vec<Arc<Case>>,
    pub recording: Arc<Recording>,
    pub runners: Vec<Arc<Engine>>,
}

pub(super) struct Case {
    pub name: String,
    pub span: Span,
    pub engine: Arc<Engine>,
    /// For direct calls and for the judge, if the case has either.
    pub direct: Option<Arc<Engine>>,
    pub agent: Option<String>,
    pub vars: Map<String, Value>,
    pub mocks: Arc<Mocks>,
    pub script: Option<Arc<Script>>,
    pub call: Option<(String, Value)>,
    pub turns: Vec<Turn>,
    /// For all turns together.
    pub overall: Option<Expectations>,
    /// Tools that the case names and the team's files do not, which a server must then have.
    pub served: Vec<NameRef>,
}

pub(super) struct Turn {
    pub span: Span,
    pub user: Option<String>,
    pub rulings: Vec<Ruling>,
    pub expect: Option<Expectations>,
}

/// An `approve` or a `reject`.
#[derive(Clone)]
pub(super) struct Ruling {
    pub tool: NameRef,
    pub approved: bool,
    pub reason: Option<String>,
}

/// What the names in a case are checked against.
pub(super) struct Names<'a> {
    pub team: &'a Team,
    pub problems: &'a mut Problems,
    served: Vec<NameRef>,
}

impl Names<'_> {
    pub fn agent(&mut self, name: &Node) -> String {
        self.team
            .named(name, self.problems)
            .map(|agent| self.team[agent].name.clone())
            .unwrap_or_default()
    }

    /// A misspelled argument under `not_called` would pass for ever.
    pub fn check_arguments(&mut self, tool: &str, args: &Node) {
        let tools: Vec<_> = self
            .team
            .all_tools()
            .filter(|known| known.name() == tool)
            .collect();
        if tools.is_empty()
            || tools
                .iter()
                .any(|tool| tool.infers_parameters || !tool.signature.parameters.is_closed())
        {
            return;
        }
        let known = tools.iter().flat_map(|tool| {
            tool.signature
                .parameters
                .names()
                .chain(tool.bind.iter().map(|(name, _)| name.as_str()))
        });
        let known: Vec<_> = known.collect();
        for (name, _) in args
            .entries()
            .iter()
            .filter(|(name, _)| !known.contains(&name.text()))
        {
            self.problems.add(
                &name.span,
                format!("`{tool}` has no argument `{}`", name.text()),
                text::suggest(name.text(), &known),
            );
        }
    }

    pub fn tool(&mut self, name: &Node) -> NameRef {
        let mention = NameRef {
            name: name.text().into(),
            span: name.span.clone(),
        };
        let handoffs = self
            .team
            .agents
            .iter()
            .flat_map(|agent| &agent.handoffs)
            .map(|handoff| handoff.signature.name.as_str());
        let steps = self
            .team
            .agents
            .iter()
            .flat_map(Agent::all_steps)
            .filter(|step| matches!(step.kind, StepKind::Action { .. }));
        let steps: Vec<_> = steps.map(|step| step.name.as_str()).collect();
        let known = self
            .team
            .all_tools()
            .map(|tool| tool.name())
            .chain(handoffs)
            .chain(steps.iter().copied());
        if !known.clone().any(|known| known == mention.name) {
            match self
                .team
                .agents
                .iter()
                .any(|agent| !agent.servers.is_empty())
            {
                true => self.served.push(mention.clone()),
                false => self.problems.add(
                    &name.span,
                    format!("the team has no tool `{}`", mention.name),
                    text::suggest(&mention.name, known),
                ),
            }
        }
        mention
    }
}

struct Loader<'a> {
    root: &'a Node,
    options: &'a Options,
    problems: Problems,
    runners: HashMap<(PathBuf, Option<PathBuf>, bool), Arc<Engine>>,
    scripts: HashMap<PathBuf, Arc<Script>>,
}

pub(super) fn source(path: &Path) -> Result<Arc<Source>, Error> {
    let read = path.canonicalize().and_then(|path| {
        Ok(Source {
            text: text::read_file(&path)?,
            path,
        })
    });
    read.map(Arc::new)
        .map_err(|error| Error::definition(format!("cannot read {}: {error}", text::shown(path))))
}

impl Suite {
    pub fn load(source: &Arc<Source>, options: &Options) -> Result<Self, Error> {
        let mut problems = Problems::default();
        let Some(root) = yaml::parse(source, &mut problems) else {
            return Err(problems.into());
        };
        TESTS.check(&root, &mut problems);
        let Some(team) = root
            .get("team")
            .filter(|_| !root.items_of("cases").is_empty())
        else {
            problems.add(
                &root.span,
                "a test file needs `team` and at least one of `cases`",
                "add what is missing",
            );
            return Err(problems.into());
        };
        let mut loader = Loader {
            root: &root,
            options,
            problems,
            runners: HashMap::new(),
            scripts: HashMap::new(),
        };
        let (mut cases, mut names) = (Vec::new(), HashSet::new());
        for node in root.items_of("cases") {
            let case = loader.case(node, &team.path())?;
            if !names.insert(case.name.clone()) {
                loader.problems.add(
                    &node.span,
                    format!("another case is named `{}`", case.name),
                    "give each its own `name`",
                );
            }
            cases.push(Arc::new(case));
        }
        let recording = Recording::beside(&source.path)?.into();
        loader.problems.or(Self {
            path: source.path.clone(),
            cases,
            recording,
            runners: loader.runners.into_values().collect(),
        })
    }
}

impl Loader<'_> {
    /// The case's value for `key`, or else the file's.
    fn setting(&self, case: &Node, key: &str) -> Option<Node> {
        case.get(key).or(self.root.get(key)).cloned()
    }

    fn engine(
        &mut self,
        team: &Path,
        case: &Node,
        direct_calls: bool,
    ) -> Result<Arc<Engine>, Error> {
        let key = (
            team.to_owned(),
            self.setting(case, "workspace").map(|folder| folder.path()),
            direct_calls,
        );
        if !self.runners.contains_key(&key) {
            let mut definition = Definition::new(
                team,
                Options {
                    direct_calls,
                    workspace: key.1.clone(),
                    ..self.options.clone()
                },
            )?;
            definition.workspace = self.root.span.folder().into();
            self.runners
                .insert(key.clone(), Engine::new(definition, None)?);
        }
        Ok(self.runners[&key].clone())
    }

    fn case(&mut self, node: &Node, team: &Path) -> Result<Case, Error> {
        let engine = self.engine(team, node, false)?;
        let script = self
            .setting(node, "script")
            .map(|script| self.script(&script, &engine.team))
            .transpose()?;
        let layered = |key| self.root.entries_of(key).iter().chain(node.entries_of(key));
        let names = &mut Names {
            team: &engine.team,
            problems: &mut self.problems,
            served: Vec::new(),
        };
        let mocks = layered("mock")
            .map(|(tool, result)| (mocked(tool, names), mock(result)))
            .collect();
        let several = node.get("turns").is_some();
        let turns: Vec<_> = if several {
            node.items_of("turns")
        } else {
            std::slice::from_ref(node)
        }
        .iter()
        .map(|it| turn(it, names))
        .collect();
        let overall = node
            .get("expect")
            .filter(|_| several)
            .map(|expect| Expectations::read(expect, names));
        let call = node.get("call").map(|tool| {
            (
                names.tool(tool).name,
                node.get("args").map_or(Map::new().into(), Node::json),
            )
        });
        let (agent, served) = (
            node.get("agent").map(|agent| names.agent(agent)),
            std::mem::take(&mut names.served),
        );
        let expectations = || {
            turns
                .iter()
                .filter_map(|turn| turn.expect.as_ref())
                .chain(&overall)
        };
        if expectations().all(Expectations::is_empty) {
            self.problems.add(
                &node.span,
                "this case expects nothing, so it could never fail",
                "add `expect`, such as `{last_agent: ...}`",
            );
        }
        self.check_opening(node, turns.first().is_some_and(|turn| turn.user.is_some()));
        let vars = layered("vars")
            .map(|(name, value)| (name.text().to_owned(), as_written(value)))
            .collect();
        let is_direct = call.is_some() || expectations().any(|expect| expect.rubric.is_some());
        let untitled = || {
            turns
                .first()
                .and_then(|turn| turn.user.clone())
                .or(node.string_of("call"))
                .unwrap_or_default()
        };
        Ok(Case {
            name: node
                .string_of("name")
                .unwrap_or_else(|| text::excerpt(&untitled(), 80)),
            span: node.span.clone(),
            direct: is_direct
                .then(|| self.engine(team, node, true))
                .transpose()?,
            mocks: Mocks {
                results: mocks,
                real: node.is_set("real"),
            }
            .into(),
            engine,
            agent,
            vars,
            script,
            call,
            turns,
            overall,
            served,
        })
    }

    fn check_opening(&mut self, case: &Node, has_message: bool) {
        let openings = ["user", "turns", "call"]
            .iter()
            .filter(|key| case.get(key).is_some())
            .count();
        if openings != 1 || (!has_message && case.get("call").is_none()) {
            self.problems.add(
                &case.span,
                "a case begins with one message, or one call",
                "give it `user`, or `call`, or `turns` of which the first has `user`",
            );
        }
        for (key, _) in ["approve", "reject"]
            .iter()
            .filter_map(|key| case.entry(key))
            .filter(|_| case.get("turns").is_some())
        {
            self.problems
                .add(&key.span, "a decision belongs to one turn", "move it there");
        }
    }

    fn script(&mut self, node: &Node, team: &Team) -> Result<Arc<Script>, Error> {
        let Some(file) = node
            .get("file")
            .filter(|file| file.is_scalar())
            .map(Node::path)
        else {
            return Ok(Script::read(node, team, &mut self.problems).into());
        };
        if !self.scripts.contains_key(&file) {
            self.scripts
                .insert(file.clone(), Script::load(&source(&file)?, team)?.into());
        }
        Ok(self.scripts[&file].clone())
    }
}

fn mocked(tool: &Node, names: &mut Names) -> String {
    if names
        .team
        .all_tools()
        .any(|known| known.name() == tool.text() && matches!(known.kind, ToolKind::Hosted(_)))
    {
        names.problems.add(
            &tool.span,
            "a hosted tool runs inside the model's reply",
            "a script or a recording stands in for both; remove this mock",
        );
    }
    names.tool(tool).name
}

fn mock(result: &Node) -> Result<String, String> {
    match result.entries() {
        [(key, error)] if key.text() == "error" => Err(as_text(error.json())),
        _ if result.is_scalar() => Ok(result.text().into()),
        _ => Ok(result.json().to_string()),
    }
}

fn turn(node: &Node, names: &mut Names) -> Turn {
    let approvals = node
        .items_of("approve")
        .iter()
        .map(|tool| (tool, true, None));
    let with_reasons = node
        .entries_of("reject")
        .iter()
        .map(|(tool, reason)| (tool, false, Some(reason.text().to_owned())));
    let rejections = node
        .items_of("reject")
        .iter()
        .filter(|tool| tool.is_scalar())
        .map(|tool| (tool, false, None));
    let rulings = approvals.chain(with_reasons).chain(rejections);
    Turn {
        span: node.span.clone(),
        user: node.string_of("user"),
        rulings: rulings
            .map(|(tool, approved, reason)| Ruling {
                tool: names.tool(tool),
                approved,
                reason,
            })
            .collect(),
        expect: node
            .get("expect")
            .map(|expect| Expectations::read(expect, names)),
    }
}

//! Loads a team file and its includes into a [`Team`].
//!
//! The first pass (`declarations`) checks each file against the grammar and collects its names. The
//! second builds each part of the team. The loader goes on after a mistake, to report all of them
//! together: a method that cannot build its part records a problem and returns None or a
//! placeholder.

mod actions;
mod agents;
mod checks;
mod commands;
mod declarations;
mod examples;
#[cfg(test)]
mod grammar_tests;
mod hosted;
mod http;
mod models;
mod people;
mod permissions;
mod pitfalls;
mod providers;
mod python;
mod routers;
mod schemas;
mod search;
mod servers;
mod short_form;
mod skills;
mod state;
mod steps;
mod substitution;
mod templates;
mod tools;

pub use checks::pattern;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;

use self::declarations::Declared;
use self::substitution::TextKind;
use super::{
    AgentId, Definition, DocumentSet, Environment, Limits, NameRef, Options, Owner, Provider,
    Schema, StateFields, Team, Tool, Variable,
};
use crate::error::Error;
use crate::text;
use crate::yaml::{self, Node, Problems, Source};

impl Team {
    /// Loads the team file at `path`, with the environment of this process.
    pub fn load(path: &Path, options: Options) -> Result<Self, Error> {
        let definition = Definition::new(path, options)?;
        let environment = Environment::of(&definition)?;
        Self::from_definition(definition, &environment)
    }

    /// Loads a team from a definition, whose files may come from disk or from a stored run.
    pub fn from_definition(
        definition: Definition,
        environment: &Environment,
    ) -> Result<Self, Error> {
        Self::with_extra_agents(definition, environment, &[])
    }

    /// Like [`Self::from_definition`], with more agents than the files have, each a name and a
    /// definition.
    pub fn with_extra_agents(
        mut definition: Definition,
        environment: &Environment,
        extra_agents: &[(Node, Node)],
    ) -> Result<Self, Error> {
        let source = definition.read_named(&definition.path.clone())?;
        let mut problems = Problems::default();
        let Some(root) = yaml::parse(&source, &mut problems) else {
            return Err(problems.into());
        };

        let loader = Loader {
            definition,
            environment,
            problems,
            owner: Owner::Team,
            variables: Vec::new(),
            declared: Declared::default(),
            vars: Schema::default(),
            state: StateFields::default(),
            state_reads: Vec::new(),
            state_writes: Vec::new(),
            reads_time: false,
            agent_ids: HashMap::new(),
            tools: IndexMap::new(),
            providers: HashMap::new(),
            named_tools: Vec::new(),
            workers: Vec::new(),
            document_sets: Vec::new(),
            functions: Vec::new(),
            programs: Vec::new(),
            program_folders: Vec::new(),
            missing_programs: Vec::new(),

            root: root.clone(),
        };
        loader.team(&root, extra_agents)
    }
}

/// The state of one load. Each submodule adds the methods for one part of the team.
struct Loader<'a> {
    /// Reads the team's files, and keeps them so that the same team can be loaded again.
    definition: Definition,
    environment: &'a Environment,
    problems: Problems,
    /// The part that is being loaded, which owns the environment variables that turn up.
    owner: Owner,
    /// Every use of an environment variable so far.
    variables: Vec<Variable>,
    /// The top-level mapping of the team file.
    root: Node,
    declared: Declared,
    /// The schema of the team's `vars`.
    vars: Schema,
    /// The fields of the team's `state`.
    state: StateFields,
    /// Each place so far where one of those fields is read.
    state_reads: Vec<NameRef>,
    /// The fields that the `set` blocks so far write.
    state_writes: Vec<String>,
    /// Whether anything so far reads `now` or `today`.
    reads_time: bool,
    /// The agents' ids, by normalized name.
    agent_ids: HashMap<String, AgentId>,
    /// The top-level tools. None marks one that failed to load, so that its uses are not reported
    /// too.
    tools: IndexMap<String, Option<Arc<Tool>>>,
    /// The providers built so far. Each is built when a model first uses it.
    providers: HashMap<String, Arc<Provider>>,
    /// The tools that hooks, rules and conditions name, which must turn out to exist.
    named_tools: Vec<NameRef>,
    /// The Python workers that the actions loaded so far need.
    workers: Vec<python::Worker>,
    /// The documents that those actions search.
    document_sets: Vec<Arc<DocumentSet>>,
    /// The Rust functions that those actions name.
    functions: Vec<(Owner, NameRef)>,
    /// The local programs and source files that actions and servers run.
    programs: Vec<PathBuf>,
    /// The folders in which those programs start.
    program_folders: Vec<PathBuf>,
    /// The programs that are named and do not exist.
    missing_programs: Vec<(Owner, NameRef)>,
}

impl Loader<'_> {
    /// Runs both passes. Returns the team, or an error that lists every problem.
    fn team(mut self, root: &Node, extra_agents: &[(Node, Node)]) -> Result<Team, Error> {
        self.declared.files.insert(self.definition.path.clone());
        self.declare(root);
        for agent @ (name, _) in extra_agents {
            self.declared
                .agents
                .insert(name.text().into(), agent.clone());
        }
        self.assign_agent_ids();

        // `vars` and `state` come before any template, whose names are checked against them.
        self.definition.written_id = root
            .get("id")
            .map(|id| self.constant(id, TextKind::Prose))
            .filter(|id| !id.is_empty());
        self.vars = self.schema(root.get("vars"));
        self.state = self.state_fields(root.get("state"));
        let timezone = self.timezone(root.get("timezone"));
        let checks = self.checks(root);
        let start = root
            .get("start")
            .and_then(|name| self.agent_id(name))
            .unwrap_or_default();
        let workspace = self.workspace(root);
        let permissions = self.permissions(root);
        let messages = self.messages(root);

        let mut servers = self.servers();
        self.load_top_level_tools();
        let models = self.team_models();
        let mut agents = self.agents(&models);
        self.add_labelled_examples(root, &mut agents);
        let embeddings = self.embeddings(root, &agents);

        self.check_tools_exist(&checks, &agents);
        self.check_judges(&checks, &agents);
        self.check_humans_are_not_nested(&agents);
        if agents.is_empty() && self.tools.is_empty() {
            let help = "the smallest team is `agents: {Helper: {instructions: Be brief.}}`";
            self.problems
                .add(&root.span, "the file defines no agents", help);
        }

        servers.extend(self.take_python_workers());

        let allowed_warnings = match root.get("check") {
            Some(check) => name_refs(check.items_of("allow")),
            None => Vec::new(),
        };
        let team = self.problems.or(Team {
            agents,
            embeddings,
            document_sets: self.document_sets,
            start,
            span: root.span.clone(),
            models,
            written_model: root.get("model").map(Node::json).unwrap_or_default(),
            tools: self.tools.into_values().flatten().collect(),
            servers,
            functions: self.functions,
            vars: self.vars,
            state: self.state,
            state_reads: self.state_reads,
            state_writes: self.state_writes,
            timezone,
            reads_time: self.reads_time,
            messages,
            limits: root.get("limits").map(limits).unwrap_or_default(),
            checks,
            workspace,
            permissions,
            programs: self.programs,
            program_folders: self.program_folders,
            missing_programs: self.missing_programs,

            named_tools: self.named_tools,
            allowed_warnings,
            variables: self.variables,
            definition: self.definition,
            by_name: self.agent_ids,
        })?;
        routers::check_routers(&team).or(team)
    }

    /// Reads the file that `path` names. Reports a problem and returns None if it cannot.
    fn read_file(&mut self, path: &Node) -> Option<Arc<Source>> {
        if !self.check_path_is_fixed(path) {
            return None;
        }

        match self.definition.read(&path.path()) {
            Ok(source) => Some(source),
            Err(error) => {
                let message = format!("cannot read {}: {error}", text::display_path(&path.path()));
                let help = "a path is relative to the file that names it";
                self.problems.add(&path.span, message, help);
                None
            }
        }
    }

    /// Runs `load`, attributing the environment variables that it reads to `owner`.
    fn owned_by<T>(&mut self, owner: Owner, load: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.owner, owner);
        let loaded = load(self);
        self.owner = outer;
        loaded
    }

    /// Returns the value of `key`, or `node` itself if it is the short form. If the key is missing,
    /// reports that `noun` needs it.
    fn required<'n>(&mut self, node: &'n Node, key: &str, noun: &str) -> Option<&'n Node> {
        let value = node.short_for(key);
        if value.is_none() {
            self.problems.add(
                &node.span,
                format!("{noun} needs `{key}`"),
                format!("add `{key}:`"),
            );
        }
        value
    }

    /// Returns the key and value of the first of `kinds` that `node` has. Reports any further ones,
    /// and reports at `report_at` if there is none.
    fn one_of<'n>(
        &mut self,
        node: &'n Node,
        report_at: &Node,
        kinds: &[&str],
    ) -> Option<(&'n str, &'n Node)> {
        let mut present = node
            .entries()
            .iter()
            .filter(|(key, _)| kinds.contains(&key.text()));
        let Some((kind, value)) = present.next() else {
            self.problems.add(
                &report_at.span,
                "this does not say what to do",
                format!("add one of {}", text::quoted_list(kinds)),
            );
            return None;
        };

        for (other, _) in present {
            let message = format!(
                "`{}` and `{}` cannot be combined",
                kind.text(),
                other.text()
            );
            self.problems
                .add(&other.span, message, "keep one of the two");
        }
        Some((kind.text(), value))
    }

    /// Reports those of `keys` that `node` has, as they mean nothing beside `kind`.
    fn refuse<'k>(&mut self, node: &Node, keys: impl IntoIterator<Item = &'k str>, kind: &str) {
        for (key, _) in keys.into_iter().filter_map(|key| node.entry(key)) {
            self.problems.add(
                &key.span,
                format!("`{}` does not apply to `{kind}`", key.text()),
                "remove it",
            );
        }
    }
}

/// Returns the name written at `node`, with its span for later error messages.
fn name_ref(node: &Node) -> NameRef {
    NameRef {
        name: node.text().into(),
        span: node.span.clone(),
    }
}

/// Returns a [`NameRef`] for each of `nodes`.
fn name_refs(nodes: &[Node]) -> Vec<NameRef> {
    nodes.iter().map(name_ref).collect()
}

/// Reads the team's `limits`.
fn limits(node: &Node) -> Limits {
    Limits {
        max_turns: node.count_of("max_turns"),
        max_depth: node.count_of("max_depth"),
        max_repeats: node.count_of("max_repeats"),
        max_requests: node.count_of("max_requests"),
        max_total_tokens: node.count_of("max_total_tokens"),
        max_cost: node.get("max_cost").and_then(Node::number),
        timeout: node.get("timeout").and_then(Node::duration),
    }
}

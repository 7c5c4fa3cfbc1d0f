//! From files to a [`Team`]. The loader goes on after a mistake, to report all of them together.

mod actions;
mod agents;
mod checks;
mod hosted;
mod http;
mod models;
mod permissions;
mod pitfalls;
mod providers;
mod python;
mod schemas;
mod servers;
mod stand_ins;
mod steps;
mod texts;
mod tools;

pub use checks::pattern;
pub use stand_ins::JUDGE;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;

use self::texts::Use;
use super::{
    AgentId, Checks, Definition, Environment, Limits, NameRef, Options, Owner, Provider, Schema,
    ServerId, Team, Tool, Variable, grammar, names,
};
use crate::error::Error;
use crate::text;
use crate::yaml::{self, Node, Problems, Source, Span};

const MAX_FILES: usize = 256;

impl Team {
    pub fn load(path: &Path, options: Options) -> Result<Self, Error> {
        let definition = Definition::new(path, options)?;
        let environment = Environment::of(&definition)?;
        Self::from_definition(definition, &environment)
    }

    pub fn from_definition(
        mut definition: Definition,
        environment: &Environment,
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
            agent_ids: HashMap::new(),
            tools: IndexMap::new(),
            providers: HashMap::new(),
            named_tools: Vec::new(),
            workers: Vec::new(),
            programs: Vec::new(),
            program_folders: Vec::new(),
            missing_programs: Vec::new(),
            commented_texts: Vec::new(),
            root: root.clone(),
        };
        loader.team(&root)
    }
}

type Section = IndexMap<String, (Node, Node)>;

/// The named things of the team file and of all that it includes, as written.
#[derive(Default)]
struct Declared {
    agents: Section,
    tools: Section,
    servers: Section,
    providers: Section,
    files: HashSet<PathBuf>,
}

struct Loader<'a> {
    definition: Definition,
    environment: &'a Environment,
    problems: Problems,
    /// The part that is being loaded, which owns the variables that turn up.
    owner: Owner,
    variables: Vec<Variable>,
    root: Node,
    declared: Declared,
    vars: Schema,
    agent_ids: HashMap<String, AgentId>,
    tools: IndexMap<String, Option<Arc<Tool>>>,
    providers: HashMap<String, Arc<Provider>>,
    named_tools: Vec<NameRef>,
    workers: Vec<python::Worker>,
    programs: Vec<PathBuf>,
    program_folders: Vec<PathBuf>,
    missing_programs: Vec<NameRef>,
    commented_texts: Vec<Span>,
}

impl Loader<'_> {
    fn team(mut self, root: &Node) -> Result<Team, Error> {
        self.declared.files.insert(self.definition.path.clone());
        self.declare(root);
        self.name_agents();
        self.definition.written_id = root
            .get("id")
            .map(|id| self.constant(id, Use::Prose))
            .filter(|id| !id.is_empty());
        self.vars = self.schema(root.get("vars"));
        let mut checks = self.checks(root);
        let mut start = root
            .get("start")
            .and_then(|name| self.agent_id(name))
            .unwrap_or_default();
        let (workspace, permissions) = (self.workspace(root), self.permissions(root));
        let mut servers = self.servers();
        for (name, (key, node)) in self.declared.tools.clone() {
            let tool = self.owned_by(Owner::Tool(name.clone()), |loader| {
                loader.tool(Some(&key), &node)
            });
            self.tools.insert(name, tool);
        }
        let mut agents = self.agents();
        self.check_tools_exist(&checks, &agents);
        self.check_judges(&checks, &agents);
        if agents.is_empty() && self.tools.is_empty() {
            let help = "the smallest team is `agents: {Helper: {instructions: Be brief.}}`";
            self.problems
                .add(&root.span, "the file defines no agents", help);
        }
        if self.definition.options.direct_calls {
            start = AgentId(agents.len());
            agents.extend(self.stand_ins(&agents));
            // There is no message to guard, and no answer.
            checks = Checks {
                before_tool: checks.before_tool,
                after_tool: checks.after_tool,
                ..Checks::default()
            };
        }
        servers.extend(self.workers());
        self.problems.or(Team {
            agents,
            start,
            tools: self.tools.into_values().flatten().collect(),
            servers,
            vars: self.vars,
            limits: root.get("limits").map(limits).unwrap_or_default(),
            checks,
            workspace,
            permissions,
            programs: self.programs,
            program_folders: self.program_folders,
            missing_programs: self.missing_programs,
            commented_texts: self.commented_texts,
            named_tools: self.named_tools,
            allowed_warnings: root
                .get("check")
                .map_or([].as_slice(), |check| check.items_of("allow"))
                .iter()
                .map(servers::name_ref)
                .collect(),
            variables: self.variables,
            definition: self.definition,
            by_name: self.agent_ids,
        })
    }

    fn declare(&mut self, file: &Node) {
        grammar::TEAM.check(file, &mut self.problems);
        self.check_not_cut_by_comments(file, false);
        let Declared {
            agents,
            tools,
            servers,
            providers,
            ..
        } = &mut self.declared;
        for (keys, section) in [
            (["agents"].as_slice(), agents),
            (&["tools"], tools),
            (&["mcp_servers", "mcpServers"], servers),
            (&["providers"], providers),
        ] {
            for (name, node) in keys
                .iter()
                .flat_map(|key| file.entries_of(key))
                .filter(|(name, _)| !name.text().starts_with("x-"))
            {
                if let Some((first, _)) = section.get(name.text()) {
                    let message = format!("`{}` is already defined at {}", name.text(), first.span);
                    self.problems
                        .add(&name.span, message, "rename or remove one of the two");
                } else {
                    section.insert(name.text().into(), (name.clone(), node.clone()));
                }
            }
        }
        file.items_of("include")
            .iter()
            .for_each(|path| self.include(path));
    }

    fn include(&mut self, named: &Node) {
        if !self.declared.files.insert(without_detours(&named.path())) {
            return;
        }
        if self.declared.files.len() > MAX_FILES {
            return self.problems.add(
                &named.span,
                format!("a team may have {MAX_FILES} files"),
                "merge some of them",
            );
        }
        let Some(file) = self
            .read(named)
            .and_then(|source| yaml::parse(&source, &mut self.problems))
        else {
            return;
        };
        self.declare(&file);
        let merged = |key: &str| grammar::INCLUDED.contains(&key) || key.starts_with("x-");
        for (key, _) in file.entries().iter().filter(|(key, _)| !merged(key.text())) {
            let message = format!("`{}` would have no effect in an included file", key.text());
            self.problems.add(
                &key.span,
                message,
                "move it to the team file, or onto an agent",
            );
        }
    }

    fn read(&mut self, named: &Node) -> Option<Arc<Source>> {
        if !self.check_path_is_fixed(named) {
            return None;
        }
        let source = self.definition.read(&named.path()).map_err(|error| {
            let message = format!("cannot read {}: {error}", text::shown(&named.path()));
            self.problems.add(
                &named.span,
                message,
                "a path is relative to the file that names it",
            );
        });
        source.ok()
    }

    fn name_agents(&mut self) {
        for (index, (name, (key, _))) in self.declared.agents.iter().enumerate() {
            let simplified = names::key(name);
            if simplified.is_empty() {
                self.problems.add(
                    &key.span,
                    "an agent's name needs a letter or a digit",
                    "rename it",
                );
            } else if let Some(other) = self.agent_ids.insert(simplified, AgentId(index)) {
                let message = format!(
                    "`{name}` and `{}` are the same name",
                    self.agent_name(other)
                );
                self.problems.add(
                    &key.span,
                    message,
                    "case, spaces and punctuation do not count; rename one",
                );
            }
        }
    }

    fn agent_name(&self, id: AgentId) -> &str {
        self.declared.agents[id.0].0.text()
    }

    fn agent_id(&mut self, name: &Node) -> Option<AgentId> {
        let id = self.agent_ids.get(&names::key(name.text())).copied();
        if id.is_none() {
            let help = text::suggest(name.text(), self.declared.agents.keys());
            self.problems.add(
                &name.span,
                format!("there is no agent `{}`", name.text()),
                help,
            );
        }
        id
    }

    fn server_id(&mut self, name: &Node) -> Option<ServerId> {
        let id = self
            .declared
            .servers
            .get_index_of(name.text())
            .map(ServerId);
        if id.is_none() {
            let help = text::suggest(name.text(), self.declared.servers.keys());
            self.problems.add(
                &name.span,
                format!("there is no MCP server `{}`", name.text()),
                help,
            );
        }
        id
    }

    fn owned_by<T>(&mut self, owner: Owner, load: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.owner, owner);
        let loaded = load(self);
        self.owner = outer;
        loaded
    }

    /// The value of a key that `node` cannot do without.
    fn required<'n>(&mut self, node: &'n Node, key: &str, what: &str) -> Option<&'n Node> {
        let value = node.short_for(key);
        if value.is_none() {
            self.problems.add(
                &node.span,
                format!("{what} needs `{key}`"),
                format!("add `{key}:`"),
            );
        }
        value
    }

    /// The one of `kinds` that `node` has.
    fn one_of<'n>(
        &mut self,
        node: &'n Node,
        at: &Node,
        kinds: &[&str],
    ) -> Option<(&'n str, &'n Node)> {
        let mut present = node
            .entries()
            .iter()
            .filter(|(key, _)| kinds.contains(&key.text()));
        let Some((kind, value)) = present.next() else {
            self.problems.add(
                &at.span,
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

    /// Refuses those of `keys` that `node` has, as they mean nothing beside `kind`.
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

/// Folds `..` away, so that a file included along two paths is read once.
fn without_detours(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut folded, part| {
        match part {
            std::path::Component::ParentDir => drop(folded.pop()),
            part => folded.push(part),
        }
        folded
    })
}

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

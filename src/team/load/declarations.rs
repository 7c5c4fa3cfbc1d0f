//! The first pass: collects the names that the team file and its includes declare, so that the
//! second pass can resolve a reference to any of them.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use indexmap::IndexMap;

use super::Loader;
use crate::team::{AgentId, ServerId, grammar, names};
use crate::text;
use crate::yaml::{self, Node, Problems};

/// The most files that a team may consist of, counting the team file.
const MAX_FILES: usize = 256;

/// Maps each declared name to its key node and its value node, in the order of declaration.
type Section = IndexMap<String, (Node, Node)>;

/// The named things of the team file and of all that it includes, as written.
#[derive(Default)]
pub(super) struct Declared {
    /// The agents. An agent's index here is its [`AgentId`].
    pub agents: Section,
    /// The top-level tools.
    pub tools: Section,
    /// The MCP servers. A server's index here is its [`ServerId`].
    pub servers: Section,
    /// The model providers.
    pub providers: Section,
    /// The files seen so far, so that each is included only once.
    pub files: HashSet<PathBuf>,
}

impl Loader<'_> {
    /// Checks a file against the grammar, and collects its declarations and those of its includes.
    pub(super) fn declare(&mut self, file: &Node) {
        grammar::TEAM.check(file, &mut self.problems);
        self.check_not_cut_by_comments(file, false);

        let declared = &mut self.declared;
        let problems = &mut self.problems;
        add_entries(&mut declared.agents, file.entries_of("agents"), problems);
        add_entries(&mut declared.tools, file.entries_of("tools"), problems);
        add_entries(
            &mut declared.servers,
            file.entries_of("mcp_servers"),
            problems,
        );
        add_entries(
            &mut declared.servers,
            file.entries_of("mcpServers"),
            problems,
        );
        add_entries(
            &mut declared.providers,
            file.entries_of("providers"),
            problems,
        );

        for path in file.items_of("include") {
            self.include(path);
        }
    }

    /// Collects the declarations of the file at `path`, unless it has been included already.
    fn include(&mut self, path: &Node) {
        let is_new = self.declared.files.insert(normalize(&path.path()));
        if !is_new {
            return;
        }
        if self.declared.files.len() > MAX_FILES {
            let message = format!("a team may have {MAX_FILES} files");
            self.problems.add(&path.span, message, "merge some of them");
            return;
        }

        let Some(source) = self.read_file(path) else {
            return;
        };
        let Some(file) = yaml::parse(&source, &mut self.problems) else {
            return;
        };
        self.declare(&file);

        for (key, _) in file.entries() {
            let name = key.text();
            if !grammar::INCLUDED.contains(&name) && !name.starts_with("x-") {
                let message = format!("`{name}` would have no effect in an included file");
                let help = "move it to the team file, or onto an agent";
                self.problems.add(&key.span, message, help);
            }
        }
    }

    /// Gives each declared agent its id, and reports names that are empty or that collide once
    /// normalized.
    pub(super) fn assign_agent_ids(&mut self) {
        for (index, (name, (key, _))) in self.declared.agents.iter().enumerate() {
            let normalized = names::key(name);
            if normalized.is_empty() {
                self.problems.add(
                    &key.span,
                    "an agent's name needs a letter or a digit",
                    "rename it",
                );
            } else if let Some(other) = self.agent_ids.insert(normalized, AgentId(index)) {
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

    /// Returns an agent's name as it was declared.
    pub(super) fn agent_name(&self, id: AgentId) -> &str {
        let (name, _) = &self.declared.agents[id.0];
        name.text()
    }

    /// Resolves a reference to an agent. Reports a problem and returns None if there is no such
    /// agent.
    pub(super) fn agent_id(&mut self, name: &Node) -> Option<AgentId> {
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

    /// Resolves a reference to an MCP server. Reports a problem and returns None if there is no
    /// such server.
    pub(super) fn server_id(&mut self, name: &Node) -> Option<ServerId> {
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
}

/// Adds `entries` to `section`, skipping `x-` extension keys and reporting duplicate names.
fn add_entries(section: &mut Section, entries: &[(Node, Node)], problems: &mut Problems) {
    for (name, node) in entries {
        if name.text().starts_with("x-") {
            continue;
        }

        if let Some((first, _)) = section.get(name.text()) {
            let message = format!("`{}` is already defined at {}", name.text(), first.span);
            problems.add(&name.span, message, "rename or remove one of the two");
        } else {
            section.insert(name.text().into(), (name.clone(), node.clone()));
        }
    }
}

/// Resolves `..` lexically, so that a file included along two paths is read once.
fn normalize(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            normalized.pop();
        } else {
            normalized.push(component);
        }
    }
    normalized
}

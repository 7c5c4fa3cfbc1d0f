//! A team file, resolved into a graph in which every name refers to something that exists.
//!
//! [`grammar`] lists the keys of a team file, and `load` turns the files into a [`Team`]. The other
//! modules define the parts of a team.

mod action;
mod agent;
mod built_in_providers;
mod built_in_tools;
mod condition;
mod definition;
pub mod env_file;
mod environment;
mod exact_json;
mod expression;
pub mod grammar;
mod helpers;
mod jinja;
mod limits;
mod load;
mod messages;
pub mod names;
mod permissions;
mod prices;
mod programs;
mod provider;
mod python;
mod reach;
mod reference;
mod router;
mod rule;
mod schema;
mod search;
mod secret_names;
mod secret_values;
mod server;
mod shell_line;
mod skill;
mod state;
mod steps;
mod template;
pub mod time;
mod tool;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use action::{Action, ActionKind, Http, Process, ProcessEnv, Program};
pub use agent::*;
pub use built_in_tools::BuiltInTool;
pub use condition::Condition;
pub use definition::{Definition, Options};
pub use environment::{Environment, Owner, Role, Variable};
pub use exact_json::check_exact;
pub use jinja::Scope;
pub use limits::Limits;
pub use load::pattern;
pub use messages::Messages;
pub use permissions::{Mode, PermissionDecision, Permissions};
pub use prices::{Billed, Pricing};
pub use provider::*;
pub use python::{Injection, PythonModule, PythonSource};
pub use reach::Reachable;
pub use reference::{AgentId, NameRef, ServerId};
pub use router::{Embeddings, Example, HubRepository, RouterSettings};
pub use rule::{Rule, Subject, glob};
pub use schema::{Leniency, Schema};
pub use search::{DocumentSet, DocumentSource, Search};
pub use secret_values::{KEY_PREFIXES, MIN_SECRET_LENGTH, Secret, secret_values};
pub use server::*;
pub use skill::{LOAD_SKILL, SKILL_FILE, Skill, skill_catalog};
pub use state::{Assignments, StateFields};
pub use steps::{FixedStep, Repeat, StepKind};
pub use template::{Template, ValueTemplate, as_text, url_part};
pub use tool::*;

use crate::error::Error;
use crate::text;
use crate::yaml::{Node, Problems, Span};

/// A loaded team: its agents, tools, servers and settings. Index it with an [`AgentId`].
pub struct Team {
    /// Every agent, in the order of their ids.
    pub agents: Vec<Agent>,
    /// The agent that receives the first message, unless a run names another.
    pub start: AgentId,
    /// The model with which its routers and searches compare texts.
    pub embeddings: Embeddings,
    /// The documents that its `search` actions name.
    pub document_sets: Vec<Arc<DocumentSet>>,
    /// Where the team file begins.
    span: Span,
    /// The models of an agent that names none.
    models: Vec<Arc<Model>>,
    /// The top-level `model`, as the file has it.
    written_model: serde_json::Value,
    /// The tools defined under `tools:`, whether or not an agent has them.
    pub tools: Vec<Arc<Tool>>,
    /// Every MCP server and Python worker, in the order of their ids.
    pub servers: Vec<Arc<Server>>,
    /// The Rust functions that its actions name, each with the part of the team that needs it.
    functions: Vec<(Owner, NameRef)>,
    /// The schema of the values that each run is given.
    pub vars: Schema,
    /// The fields that a session remembers.
    pub state: StateFields,
    /// Each place where a template or a condition reads one of those fields.
    pub state_reads: Vec<NameRef>,
    /// The fields that some `set` writes.
    pub state_writes: Vec<String>,
    /// The zone of `now` and `today`.
    pub timezone: time::Zone,
    /// Whether any template or condition reads `now` or `today`.
    pub reads_time: bool,
    /// What a customer is told where no agent speaks.
    pub messages: Messages,
    /// The limits that apply where a run sets none of its own.
    pub limits: Limits,
    /// The team-wide guardrails and hooks.
    pub checks: Checks,
    /// The folder that the team works in.
    pub workspace: PathBuf,
    /// The team-wide `permissions:` block.
    pub permissions: Permissions,
    /// The local programs and source files that its actions and servers run.
    pub programs: Vec<PathBuf>,
    /// The folders in which its programs start.
    program_folders: Vec<PathBuf>,
    /// The programs that it names and that do not exist, each with the part that needs it.
    pub missing_programs: Vec<(Owner, NameRef)>,
    /// The tools that its hooks, rules and conditions name, which some agent must have.
    pub named_tools: Vec<NameRef>,
    /// The entries of `check.allow`.
    pub allowed_warnings: Vec<NameRef>,
    /// Every use of an environment variable.
    pub variables: Vec<Variable>,
    /// The files and options that it was loaded from, to load the same team again later.
    pub definition: Definition,
    /// Each agent's id, by the [`names::key`] of its name.
    by_name: HashMap<String, AgentId>,
}

impl Team {
    /// Finds an agent by name, without regard to case, spaces or punctuation.
    pub fn find(&self, name: &str) -> Result<AgentId, Error> {
        if let Some(&id) = self.by_name.get(&names::key(name)) {
            return Ok(id);
        }

        let help = self.suggest_agent(name);
        Err(Error::usage(format!(
            "the team has no agent `{name}`; {help}"
        )))
    }

    /// Finds the agent that another file, such as a script, names at `node`. If there is none,
    /// adds a problem and returns None.
    pub fn named(&self, node: &Node, problems: &mut Problems) -> Option<AgentId> {
        let name = node.text();
        if let Ok(id) = self.find(name) {
            return Some(id);
        }

        let help = self.suggest_agent(name);
        problems.add(&node.span, format!("the team has no agent `{name}`"), help);
        None
    }

    fn suggest_agent(&self, unknown_name: &str) -> String {
        text::suggest(unknown_name, self.agents.iter().map(|agent| &agent.name))
    }

    /// Returns the permissions of the team, and of each agent that has an action which `is_wanted`.
    pub fn permissions_around(&self, is_wanted: impl Fn(&Action) -> bool) -> Vec<&Permissions> {
        let has_action = |agent: &&Agent| agent.actions().any(|action| is_wanted(action));
        let agents = self.agents.iter().filter(has_action);
        agents
            .map(|agent| &agent.permissions)
            .chain([&self.permissions])
            .collect()
    }

    /// Adds an agent that has the team's models and nothing else, and returns it to be filled in.
    pub fn add_agent(&mut self, name: &str) -> &mut Agent {
        let id = AgentId(self.agents.len());
        self.by_name.insert(names::key(name), id);

        self.agents.push(Agent {
            id,
            name: name.into(),
            span: self.span.clone(),
            description: String::new(),
            instructions: None,
            models: self.models.clone(),
            written_model: self.written_model.clone(),
            settings: ModelSettings::default(),
            tools: Vec::new(),
            skills: Arc::default(),
            servers: Vec::new(),
            handoffs: Vec::new(),
            output: None,
            stop_at: StopAt::Never,
            checks: Checks::default(),
            max_turns: None,
            must_hand_off: false,
            is_human: false,
            permissions: Permissions::default(),
            steps: Vec::new(),
            examples: Vec::new(),
            router: None,
        });
        &mut self.agents[id.0]
    }

    /// Returns the tools that the team's files define, under `tools:` or inside an agent. A tool
    /// that agents share appears more than once.
    pub fn all_tools(&self) -> impl Iterator<Item = &Arc<Tool>> + Clone {
        let agent_tools = self.agents.iter().flat_map(|agent| &agent.tools);
        self.tools.iter().chain(agent_tools)
    }

    /// Returns the guardrails and hooks of each agent, and then the team's own.
    pub fn all_checks(&self) -> impl Iterator<Item = &Checks> {
        let agent_checks = self.agents.iter().map(|agent| &agent.checks);
        agent_checks.chain([&self.checks])
    }

    /// Returns whether any `needs_approval` condition reads the earlier tool calls.
    pub fn approvals_depend_on_calls(&self) -> bool {
        let tool_approvals = self.all_tools().map(|tool| &tool.approval);
        let server_approvals = self
            .servers
            .iter()
            .flat_map(|server| &server.approval.named)
            .map(|(_, approval)| approval);

        tool_approvals
            .chain(server_approvals)
            .any(|approval| matches!(approval, Approval::When(condition) if condition.reads_calls))
    }

    /// Returns whether the `when` condition of any tool or handoff reads the earlier tool calls.
    pub fn offers_depend_on_calls(&self) -> bool {
        let tool_conditions = self.all_tools().filter_map(|tool| tool.when.as_ref());
        let handoff_conditions = self
            .agents
            .iter()
            .flat_map(|agent| &agent.handoffs)
            .filter_map(|handoff| handoff.when.as_ref());

        tool_conditions
            .chain(handoff_conditions)
            .any(|condition| condition.reads_calls)
    }

    /// Returns whether `check.allow` lists `rule`, or `rule(subject)`.
    pub fn allows(&self, rule: &str, subject: &str) -> bool {
        let exact = format!("{rule}({subject})");
        let mut allowed = self.allowed_warnings.iter();
        allowed.any(|allowed| allowed.name == rule || allowed.name == exact)
    }

    /// Returns the team file's name without its extension.
    pub fn name(&self) -> String {
        let stem = self.definition.path.file_stem().unwrap_or_default();
        stem.to_string_lossy().into_owned()
    }

    /// Returns the description that other programs see: the starting agent's, or a default.
    pub fn description(&self) -> String {
        let description = &self[self.start].description;
        if description.is_empty() {
            format!("Ask the {} team.", self.name())
        } else {
            description.clone()
        }
    }
}

impl std::ops::Index<AgentId> for Team {
    type Output = Agent;

    fn index(&self, id: AgentId) -> &Agent {
        &self.agents[id.0]
    }
}

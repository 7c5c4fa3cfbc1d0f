//! A team file, resolved into a graph in which no name can dangle.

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
mod load;
pub mod names;
mod permissions;
mod prices;
mod programs;
mod provider;
mod reach;
mod schema;
mod secret_values;
mod server;
mod shell_line;
mod steps;
mod template;
mod tool;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use action::{Action, ActionKind, Http, Process, ProcessEnv, Program};
pub use agent::*;
pub use built_in_tools::BuiltInTool;
pub use condition::Condition;
pub use definition::{Definition, Options};
pub use environment::{Environment, Owner, Role, Variable};
pub use exact_json::check_exact;
pub use load::{JUDGE, pattern};
pub use permissions::{Mode, PermissionDecision, Permissions, Rule, Subject, glob};
pub use prices::{Billed, Pricing};
pub use programs::fingerprint;
pub use provider::*;
pub use reach::Reachable;
pub use schema::{Leniency, Schema};
pub use secret_values::{KEY_PREFIXES, MIN_SECRET_LENGTH, Secret, secret_values};
pub use server::*;
pub use steps::{FixedStep, StepKind};
pub use template::{Scope, Template, ValueTemplate, url_part};
pub use tool::*;

use crate::error::Error;
use crate::text;
use crate::yaml::{Node, Problems, Span};

pub struct Team {
    pub agents: Vec<Agent>,
    pub start: AgentId,
    /// The tools defined under `tools:`, whether or not an agent has them.
    pub tools: Vec<Arc<Tool>>,
    pub servers: Vec<Arc<Server>>,
    pub vars: Schema,
    pub limits: Limits,
    pub checks: Checks,
    /// The folder that the team works in.
    pub workspace: std::path::PathBuf,
    pub permissions: Permissions,
    /// The local programs and source files that its actions and servers run.
    pub programs: Vec<std::path::PathBuf>,
    /// The folders in which its programs start.
    program_folders: Vec<std::path::PathBuf>,
    /// Programs that it names and that do not exist.
    pub missing_programs: Vec<NameRef>,
    /// Texts that a YAML comment may have cut short.
    pub commented_texts: Vec<Span>,
    /// Tools that its hooks, rules and conditions name, which some agent must have.
    pub named_tools: Vec<NameRef>,
    /// The entries of `check.allow`.
    pub allowed_warnings: Vec<NameRef>,
    /// Every use of an environment variable.
    pub variables: Vec<Variable>,
    /// What it was loaded from, to load the same team again later.
    pub definition: Definition,
    by_name: HashMap<String, AgentId>,
}

impl Team {
    /// The agent of that name, without regard to case, spaces or punctuation.
    pub fn find(&self, name: &str) -> Result<AgentId, Error> {
        self.by_name.get(&names::key(name)).copied().ok_or_else(|| {
            let help = text::suggest(name, self.agents.iter().map(|agent| &agent.name));
            Error::usage(format!("the team has no agent `{name}`; {help}"))
        })
    }

    /// The agent that another file, such as a script, names at `node`.
    pub fn named(&self, node: &Node, problems: &mut Problems) -> Option<AgentId> {
        let found = self.find(node.text()).ok();
        if found.is_none() {
            let help = text::suggest(node.text(), self.agents.iter().map(|agent| &agent.name));
            problems.add(
                &node.span,
                format!("the team has no agent `{}`", node.text()),
                help,
            );
        }
        found
    }

    /// The tools that its files define, by name or in place. One that agents share comes more than once.
    pub fn all_tools(&self) -> impl Iterator<Item = &Arc<Tool>> + Clone {
        self.tools
            .iter()
            .chain(self.agents.iter().flat_map(|agent| &agent.tools))
    }

    /// The guardrails and hooks of the team, and of each agent.
    pub fn all_checks(&self) -> impl Iterator<Item = &Checks> {
        self.agents
            .iter()
            .map(|agent| &agent.checks)
            .chain([&self.checks])
    }

    pub fn approvals_depend_on_calls(&self) -> bool {
        let of_servers = self
            .servers
            .iter()
            .flat_map(|server| &server.approval.named)
            .map(|(_, approval)| approval);
        let mut all = self
            .all_tools()
            .map(|tool| &tool.approval)
            .chain(of_servers);
        all.any(|approval| matches!(approval, Approval::When(condition) if condition.reads_calls))
    }

    /// Whether a tool or a handoff is offered, or not, by the calls that came before.
    pub fn offers_depend_on_calls(&self) -> bool {
        let of_handoffs = self
            .agents
            .iter()
            .flat_map(|agent| &agent.handoffs)
            .map(|handoff| &handoff.when);
        self.all_tools()
            .map(|tool| &tool.when)
            .chain(of_handoffs)
            .flatten()
            .any(|when| when.reads_calls)
    }

    /// The team's file name without its extension.
    pub fn name(&self) -> String {
        self.definition
            .path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    /// What other programs are told that it does.
    pub fn description(&self) -> String {
        let written = Some(self[self.start].description.clone()).filter(|it| !it.is_empty());
        written.unwrap_or_else(|| format!("Ask the {} team.", self.name()))
    }
}

impl std::ops::Index<AgentId> for Team {
    type Output = Agent;

    fn index(&self, id: AgentId) -> &Agent {
        &self.agents[id.0]
    }
}

/// A run's limits. What is unset takes its default, or is unlimited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_turns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_depth: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_repeats: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_requests: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_total_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_cost: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
}

impl Limits {
    pub const DEFAULT_TURNS: u64 = 10;
    pub const DEFAULT_DEPTH: u64 = 5;
    pub const DEFAULT_REPEATS: u64 = 2;
    pub const REQUESTS_PER_TURN: u64 = 20;

    /// These limits, with `base` filling what they leave unset.
    pub fn over(self, base: Self) -> Self {
        Self {
            max_turns: self.max_turns.or(base.max_turns),
            max_depth: self.max_depth.or(base.max_depth),
            max_repeats: self.max_repeats.or(base.max_repeats),
            max_requests: self.max_requests.or(base.max_requests),
            max_total_tokens: self.max_total_tokens.or(base.max_total_tokens),
            max_cost: self.max_cost.or(base.max_cost),
            timeout: self.timeout.or(base.timeout),
        }
    }
}

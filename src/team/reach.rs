//! The parts of a team that a run can reach from its starting agent. The run needs no other part's
//! variables, servers or providers.

use std::collections::HashSet;
use std::sync::Arc;

use super::{
    Agent, AgentId, Checks, FixedStep, Instructions, Judge, Limits, Model, NameRef, Owner, Server,
    ServerId, Team, ToolKind, Variable,
};
use crate::error::Error;
use crate::yaml::Problems;

/// The parts of a team that one run can reach.
pub struct Reachable<'a> {
    team: &'a Team,
    /// The reachable agents, including the starting one.
    pub agents: Vec<&'a Agent>,
    /// Every reachable part, in the form in which a variable names its owner.
    owners: HashSet<Owner>,
}

impl Team {
    /// Finds what a run that starts at `start` can reach. If `uses_models` is false, as under a
    /// script, the run needs no provider.
    pub fn reach(&self, start: AgentId, uses_models: bool) -> Reachable<'_> {
        let mut agents = Vec::new();
        let mut owners = HashSet::from([Owner::Team]);
        let mut to_visit: Vec<AgentId> = guardrail_agents(&self.checks).chain([start]).collect();

        while let Some(id) = to_visit.pop() {
            let is_new = owners.insert(Owner::Agent(id));
            if !is_new {
                continue;
            }

            let agent = &self[id];
            agents.push(agent);
            owners.extend(
                agent
                    .tools
                    .iter()
                    .map(|tool| Owner::Tool(tool.name().into())),
            );
            owners.extend(agent.all_servers().map(Owner::Server));
            if uses_models && agent.asks_model() {
                add_model_owners(agent, &mut owners);
            }

            to_visit.extend(agent.handoffs.iter().map(|handoff| handoff.to));
            to_visit.extend(agent.nested());
        }

        Reachable {
            team: self,
            agents,
            owners,
        }
    }
}

impl Agent {
    /// Returns the servers behind the agent's MCP tools, Python functions and instructions.
    pub fn all_servers(&self) -> impl Iterator<Item = ServerId> {
        let mcp_servers = self.servers.iter().map(|server_use| server_use.server);
        let tool_actions = self.tools.iter().filter_map(|tool| tool.action());
        let python_workers = tool_actions
            .chain(self.instruction_actions())
            .filter_map(|action| action.python())
            .map(|(worker, _)| worker);
        let prompt_server = match &self.instructions {
            Some(Instructions::Prompt { server, .. }) => Some(*server),
            _ => None,
        };

        mcp_servers.chain(python_workers).chain(prompt_server)
    }

    /// Returns the agents that this one runs in child frames: as tools, guardrails or steps.
    pub fn nested(&self) -> impl Iterator<Item = AgentId> {
        let as_tools = self.tools.iter().filter_map(|tool| match &tool.kind {
            ToolKind::Agent(as_tool) => Some(as_tool.agent),
            _ => None,
        });
        let as_steps = self.all_steps().filter_map(FixedStep::agent);

        as_tools
            .chain(guardrail_agents(&self.checks))
            .chain(as_steps)
    }
}

/// Adds what an agent needs only if it sends real model requests.
fn add_model_owners(agent: &Agent, owners: &mut HashSet<Owner>) {
    owners.insert(Owner::Models);
    for model in &agent.models {
        owners.insert(Owner::Provider(model.provider.name.clone()));
    }
    for tool in &agent.tools {
        if let ToolKind::Hosted(hosted) = &tool.kind {
            owners.insert(Owner::Hosted(hosted.kind.clone()));
        }
    }
}

/// Returns the agents that act as guardrails in `checks`.
fn guardrail_agents(checks: &Checks) -> impl Iterator<Item = AgentId> {
    checks
        .guardrails()
        .filter_map(|guardrail| match guardrail.judge {
            Judge::Agent(agent) => Some(agent),
            _ => None,
        })
}

impl<'a> Reachable<'a> {
    /// Removes the named tools, which will not run and so need none of their variables.
    pub fn without_tools(mut self, names: Vec<String>) -> Self {
        for name in names {
            self.owners.remove(&Owner::Tool(name));
        }
        self
    }

    /// Returns the uses of environment variables in the reachable parts.
    pub fn variables(&self) -> impl Iterator<Item = &'a Variable> {
        self.team
            .variables
            .iter()
            .filter(|variable| self.owners.contains(&variable.owner))
    }

    /// Returns the Rust functions that the reachable parts name.
    pub fn functions(&self) -> impl Iterator<Item = &'a NameRef> {
        self.only_reachable(&self.team.functions)
    }

    /// Returns the programs that the reachable parts name, and that do not exist.
    pub fn missing_programs(&self) -> impl Iterator<Item = &'a NameRef> {
        self.only_reachable(&self.team.missing_programs)
    }

    fn only_reachable(&self, names: &'a [(Owner, NameRef)]) -> impl Iterator<Item = &'a NameRef> {
        names
            .iter()
            .filter(|(owner, _)| self.owners.contains(owner))
            .map(|(_, name)| name)
    }

    /// Checks that every reachable model has a price if `max_cost` is set, because the limit would
    /// otherwise mean nothing.
    pub fn check_prices(&self, limits: Limits) -> Result<(), Error> {
        if limits.over(self.team.limits).max_cost.is_none() {
            return Ok(());
        }

        let models = self
            .agents
            .iter()
            .filter(|agent| agent.asks_model())
            .flat_map(|agent| &agent.models);

        let mut problems = Problems::default();
        for model in models.filter(|model| !model.pricing.is_known()) {
            let label = model.label();
            let message = format!("`max_cost` is set, and {label} has no price");
            let help = format!(
                "add `prices: {{{label}: {{input: ..., output: ...}}}}`, in US dollars a million \
                 tokens"
            );
            problems.add(&model.span, message, help);
        }
        problems.or(())
    }

    /// Returns the reachable MCP servers and Python workers.
    pub fn servers(&self) -> impl Iterator<Item = &'a Arc<Server>> {
        self.team
            .servers
            .iter()
            .filter(|server| self.owners.contains(&Owner::Server(server.id)))
    }

    /// Returns the models that the run may call. There are none if it needs no provider.
    pub fn models(&self) -> impl Iterator<Item = &'a Arc<Model>> {
        let needed = self.owners.contains(&Owner::Models);
        self.agents
            .iter()
            .filter(move |agent| needed && agent.asks_model())
            .flat_map(|agent| &agent.models)
    }
}

//! What a run can get to from the agent that starts it. It needs nothing else.

use std::collections::HashSet;
use std::sync::Arc;

use super::{
    Agent, AgentId, Checks, FixedStep, Instructions, Judge, Limits, Model, Owner, Server, ServerId,
    Team, ToolKind, Variable,
};
use crate::error::Error;
use crate::yaml::Problems;

pub struct Reachable<'a> {
    team: &'a Team,
    pub agents: Vec<&'a Agent>,
    owners: HashSet<Owner>,
}

impl Team {
    /// Without `models`, as under a script, no provider is needed.
    pub fn reach(&self, start: AgentId, models: bool) -> Reachable<'_> {
        let mut reach = Reachable {
            team: self,
            agents: Vec::new(),
            owners: HashSet::from([Owner::Team]),
        };
        let mut waiting: Vec<AgentId> = judges(&self.checks).chain([start]).collect();
        while let Some(id) = waiting.pop() {
            if !reach.owners.insert(Owner::Agent(id)) {
                continue;
            }
            let agent = &self[id];
            reach.agents.push(agent);
            reach.owners.extend(
                agent
                    .tools
                    .iter()
                    .map(|tool| Owner::Tool(tool.name().into())),
            );
            reach.owners.extend(agent.all_servers().map(Owner::Server));
            waiting.extend(
                agent
                    .handoffs
                    .iter()
                    .map(|handoff| handoff.to)
                    .chain(agent.nested()),
            );
            if models && agent.steps.is_empty() {
                let providers = agent
                    .models
                    .iter()
                    .map(|model| Owner::Provider(model.provider.name.clone()));
                let hosted = agent.tools.iter().filter_map(|tool| {
                    if let ToolKind::Hosted(hosted) = &tool.kind {
                        Some(Owner::Hosted(hosted.kind.clone()))
                    } else {
                        None
                    }
                });
                reach
                    .owners
                    .extend(providers.chain(hosted).chain([Owner::Models]));
            }
        }
        reach
    }
}

impl Agent {
    /// The servers behind its tools, its Python functions and its instructions.
    pub fn all_servers(&self) -> impl Iterator<Item = ServerId> {
        let workers = self.tools.iter().filter_map(|tool| Some(tool.python()?.0));
        let prompt = if let Some(Instructions::Prompt { server, .. }) = &self.instructions {
            Some(*server)
        } else {
            None
        };
        self.servers
            .iter()
            .map(|used| used.server)
            .chain(workers)
            .chain(prompt)
    }

    /// The agents that it runs in frames of their own.
    pub fn nested(&self) -> impl Iterator<Item = AgentId> {
        let as_tools = self.tools.iter().filter_map(|tool| match &tool.kind {
            ToolKind::Agent(nested) => Some(nested.agent),
            _ => None,
        });
        as_tools
            .chain(judges(&self.checks))
            .chain(self.all_steps().filter_map(FixedStep::agent))
    }
}

fn judges(checks: &Checks) -> impl Iterator<Item = AgentId> {
    checks
        .guardrails()
        .filter_map(|guardrail| match guardrail.judge {
            Judge::Agent(agent) => Some(agent),
            _ => None,
        })
}

impl<'a> Reachable<'a> {
    /// A tool that is mocked needs none of its variables.
    pub fn without_tools<'n>(mut self, names: impl Iterator<Item = &'n String>) -> Self {
        for name in names {
            self.owners.remove(&Owner::Tool(name.clone()));
        }
        self
    }

    pub fn variables(&self) -> impl Iterator<Item = &'a Variable> {
        self.team
            .variables
            .iter()
            .filter(|variable| self.owners.contains(&variable.owner))
    }

    /// A limit on cost would mean nothing with a model that has no price.
    pub fn check_prices(&self, limits: Limits) -> Result<(), Error> {
        let mut problems = Problems::default();
        let models = self
            .agents
            .iter()
            .filter(|agent| agent.steps.is_empty())
            .flat_map(|agent| &agent.models)
            .filter(|_| limits.over(self.team.limits).max_cost.is_some());
        for model in models.filter(|model| !model.pricing.is_known()) {
            let help = format!(
                "add `prices: {{{}: {{input: ..., output: ...}}}}`, in US dollars a million tokens",
                model.label()
            );
            problems.add(
                &model.span,
                format!("`max_cost` is set, and {} has no price", model.label()),
                help,
            );
        }
        problems.or(())
    }

    pub fn servers(&self) -> impl Iterator<Item = &'a Arc<Server>> {
        self.team
            .servers
            .iter()
            .filter(|server| self.owners.contains(&Owner::Server(server.id)))
    }

    /// None, if the run needs no provider.
    pub fn models(&self) -> impl Iterator<Item = &'a Arc<Model>> {
        let needed = self.owners.contains(&Owner::Models);
        self.agents
            .iter()
            .filter(move |agent| needed && agent.steps.is_empty())
            .flat_map(|agent| &agent.models)
    }
}

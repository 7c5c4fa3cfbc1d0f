//! Lists what an agent can call, including the tools that are known only once a server lists them.

use std::collections::HashMap;
use std::sync::Arc;

use super::callable::{Callable, ToolSpec};
use super::{Effect, Halt, Planned, Planner};
use crate::error::Error;
use crate::journal::tool_list::is_allowed;
use crate::journal::{State, ToolList};
use crate::team::{Agent, ServerId, ServerUse, Team, Tool, ToolKind, names};
use crate::text;
use crate::yaml::Problems;

/// Returns what `name` stands for among `tool_specs`, or None if it is not among them.
pub(super) fn find_callable<'a>(tool_specs: &[ToolSpec<'a>], name: &str) -> Option<Callable<'a>> {
    let spec = tool_specs.iter().find(|spec| spec.name == name)?;
    Some(spec.callable)
}

/// Returns all that `agent` could be offered, as far as `state` knows its servers.
pub fn offered<'a>(
    team: &'a Team,
    state: &'a State,
    agent: &'a Agent,
) -> Result<Vec<ToolSpec<'a>>, Error> {
    let mut planner = Planner::new(team, state);
    let checked = planner.tool_specs(agent, &[]).and_then(|tool_specs| {
        planner.check_named_tools_exist(agent, &tool_specs)?;
        Ok(tool_specs)
    });

    match checked {
        Ok(tool_specs) => Ok(tool_specs),
        Err(Halt::Fail(error) | Halt::Abort(error)) => Err(error),
        // A tool list is missing, so only what the team file defines is known.
        Err(Halt::Wait) => {
            let own_tools = agent.tools.iter();
            let tools = own_tools.map(|tool| planner.described_tool(tool).unwrap_or(tool));
            Ok(with_handoffs(tools, agent))
        }
    }
}

/// Returns the specs of the agent's handoffs alone.
pub(super) fn handoff_specs(agent: &Agent) -> Vec<ToolSpec<'_>> {
    with_handoffs(std::iter::empty(), agent)
}

/// Returns the specs of `tools`, followed by those of the agent's handoffs.
fn with_handoffs<'a>(tools: impl Iterator<Item = &'a Tool>, agent: &'a Agent) -> Vec<ToolSpec<'a>> {
    let handoffs = agent.handoffs.iter().map(Callable::Handoff);
    let callables = tools.map(Callable::Tool).chain(handoffs);
    callables.map(ToolSpec::new).collect()
}

impl<'a> Planner<'a> {
    /// Returns everything that `agent` can call, except the names in `hidden`: its servers' tools,
    /// its own, then its handoffs.
    pub(super) fn tool_specs(
        &mut self,
        agent: &'a Agent,
        hidden: &[String],
    ) -> Planned<Vec<ToolSpec<'a>>> {
        let served = self.join_all(&agent.servers, Self::served_tools)?;
        let own = self.join_all(&agent.tools, |planner, tool| planner.described_tool(tool))?;
        let mut tool_specs = with_handoffs(served.into_iter().flatten().chain(own), agent);

        if !agent.servers.is_empty() {
            self.rename_clashes(&mut tool_specs);
        }
        tool_specs.retain(|spec| !hidden.iter().any(|name| *name == spec.name));
        Ok(tool_specs)
    }

    /// Returns a server's tool list and the tools made from it, and requests the list if need be.
    fn await_tool_list(&mut self, server: ServerId) -> Planned<(&'a ToolList, &'a [Tool])> {
        let server = &self.team.servers[server.0];
        let Some(tool_list) = self.state.tool_list(&server.name) else {
            return self.wait_for(Effect::ListTools(server.id));
        };

        let tools = tool_list.resolve(self.team, server).map_err(Halt::Abort)?;
        Ok((tool_list, tools))
    }

    /// Returns a Python tool as its worker describes it, and any other tool as it is.
    fn described_tool(&mut self, tool: &'a Tool) -> Planned<&'a Tool> {
        let Some((worker, _)) = tool.python() else {
            return Ok(tool);
        };

        let (_, listed) = self.await_tool_list(worker)?;
        let has_same_action = |other: &&Tool| match (other.action(), tool.action()) {
            (Some(theirs), Some(ours)) => Arc::ptr_eq(theirs, ours),
            _ => false,
        };
        Ok(listed.iter().find(has_same_action).unwrap_or(tool))
    }

    /// Returns those tools of a server that the agent is allowed to use.
    fn served_tools(&mut self, server_use: &'a ServerUse) -> Planned<Vec<&'a Tool>> {
        let (tool_list, tools) = self.await_tool_list(server_use.server)?;

        let server = &self.team.servers[server_use.server.0];
        let mut problems = Problems::default();
        tool_list.check_names(server, server_use.only.iter().flatten(), &mut problems);
        problems.or(()).map_err(Halt::Abort)?;

        let only = server_use.only.as_deref();
        let allowed = tools
            .iter()
            .filter(|tool| is_allowed(tool.own_name(), only));
        Ok(allowed.collect())
    }

    /// Renames each server's tool that shares its name with another. It takes the server's name in
    /// front, and then a hash if it still clashes.
    fn rename_clashes(&self, tool_specs: &mut [ToolSpec]) {
        for add_hash in [false, true] {
            let mut counts = HashMap::<_, usize>::new();
            for spec in tool_specs.iter() {
                *counts.entry(&spec.name).or_default() += 1;
            }
            let clashing: Vec<bool> = tool_specs
                .iter()
                .map(|spec| counts[&spec.name] > 1)
                .collect();

            for (spec, clashes) in tool_specs.iter_mut().zip(clashing) {
                if clashes
                    && let Callable::Tool(tool) = spec.callable
                    && let ToolKind::Mcp { server, name } = &tool.kind
                {
                    let qualified = format!("{}__{name}", self.team.servers[server.0].name);
                    let new_name = if add_hash {
                        names::with_hash(&spec.name, &qualified)
                    } else {
                        names::legal(&qualified)
                    };
                    spec.name = new_name.into();
                }
            }
        }
    }

    /// Aborts the run if the agent's or the team's settings name a tool that does not exist.
    ///
    /// The loader could not check these names, as it did not know the servers' tools.
    pub(super) fn check_named_tools_exist(
        &self,
        agent: &Agent,
        tool_specs: &[ToolSpec],
    ) -> Planned<()> {
        if agent.servers.is_empty() {
            return Ok(());
        }

        let tools = tool_specs.iter().filter_map(|spec| spec.callable.tool());
        let own_names = tools.map(|tool| tool.own_name());
        let known = tool_specs.iter().map(|spec| &*spec.name).chain(own_names);

        let mut problems = Problems::default();
        for pattern in agent.named_tools() {
            if !known.clone().any(|name| pattern.matches(name)) {
                problems.add(
                    &pattern.span,
                    format!("{} has no tool `{}`", agent.name, pattern.name),
                    text::suggest(&pattern.name, known.clone()),
                );
            }
        }
        self.check_team_patterns_match(&mut problems);
        problems.or(()).map_err(Halt::Abort)
    }

    /// Adds a problem for each of the team's tool patterns that matches no tool. It adds none until
    /// every server that an agent uses has listed its tools.
    fn check_team_patterns_match(&self, problems: &mut Problems) {
        if self.team.named_tools.is_empty() {
            return;
        }

        let tools = self.team.all_tools();
        let mut known: Vec<String> = tools.map(|tool| tool.name().to_owned()).collect();
        for server_use in self.team.agents.iter().flat_map(|agent| &agent.servers) {
            let server = &self.team.servers[server_use.server.0];
            let Some(tool_list) = self.state.tool_list(&server.name) else {
                return;
            };
            for tool in &tool_list.tools {
                known.push(tool.name.clone());
                known.push(names::legal(&tool.name));
                known.push(names::legal(&format!("{}__{}", server.name, tool.name)));
            }
        }

        for pattern in &self.team.named_tools {
            if !known.iter().any(|name| pattern.matches(name)) {
                problems.add(
                    &pattern.span,
                    format!("`{}` matches no tool", pattern.name),
                    text::suggest(&pattern.name, &known),
                );
            }
        }
    }
}

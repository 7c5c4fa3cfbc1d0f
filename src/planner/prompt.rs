//! What an agent is told and offered in one request.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use super::work::{Repeat, into_result};
use super::{Effect, FrameContext, Halt, Planned, Planner, Work, repeats};
use crate::error::Error;
use crate::journal::tool_list::is_allowed;
use crate::journal::{Id, State, ToolList, ToolStatus};
use crate::team::{
    Agent, Condition, Handoff, Hosted, Instructions, Schema, ServerId, ServerUse, Signature, Team,
    Tool, ToolChoice, ToolKind, names,
};
use crate::text;
use crate::yaml::{Problem, Problems};

pub struct Prompt<'a> {
    pub agent: &'a Agent,
    pub instructions: Cow<'a, str>,
    pub tool_specs: Vec<ToolSpec<'a>>,
    /// The tools and handoffs that are not offered: their `when` does not hold, or the model is stuck on them.
    pub hidden: Vec<String>,
    pub tool_choice: Option<&'a ToolChoice>,
    /// Only a call will do as a reply, so an API that can demand one should.
    pub needs_call: bool,
    pub output: Option<&'a Schema>,
    /// The agent has answered in the wrong format, and only has to put that right.
    pub reformatting: bool,
}

impl<'a> Prompt<'a> {
    /// Other instructions for the agent's model, and nothing to call.
    pub fn plain(agent: &'a Agent, instructions: &'a str) -> Self {
        let (tool_specs, hidden) = Default::default();
        Self {
            agent,
            instructions: instructions.into(),
            tool_specs,
            hidden,
            tool_choice: None,
            needs_call: false,
            output: None,
            reformatting: false,
        }
    }
}

/// A tool or a handoff, under the name that this agent knows it by.
pub struct ToolSpec<'a> {
    pub name: Cow<'a, str>,
    pub callable: Callable<'a>,
}

#[derive(Clone, Copy)]
pub enum Callable<'a> {
    Tool(&'a Tool),
    Handoff(&'a Handoff),
}

impl<'a> ToolSpec<'a> {
    fn of(callable: Callable<'a>) -> Self {
        Self {
            name: callable.signature().name.as_str().into(),
            callable,
        }
    }
}

impl<'a> Callable<'a> {
    pub fn signature(self) -> &'a Signature {
        match self {
            Self::Tool(tool) => &tool.signature,
            Self::Handoff(handoff) => &handoff.signature,
        }
    }

    pub fn hosted(self) -> Option<&'a Hosted> {
        if let Self::Tool(Tool {
            kind: ToolKind::Hosted(hosted),
            ..
        }) = self
        {
            Some(hosted)
        } else {
            None
        }
    }

    fn when(self) -> Option<&'a Condition> {
        match self {
            Self::Tool(tool) => tool.when.as_ref(),
            Self::Handoff(handoff) => handoff.when.as_ref(),
        }
    }
}

pub(super) fn find<'a>(tool_specs: &[ToolSpec<'a>], name: &str) -> Option<Callable<'a>> {
    tool_specs
        .iter()
        .find(|spec| spec.name == name)
        .map(|spec| spec.callable)
}

impl<'a> Planner<'a> {
    pub(super) fn prompt(&mut self, context: FrameContext<'a>) -> Planned<Prompt<'a>> {
        let FrameContext {
            agent,
            frame,
            options,
            ..
        } = context;
        let (mut tool_specs, mut hidden) = (self.tool_specs(agent, &[])?, Vec::new());
        self.check_named_tools_exist(agent, &tool_specs)?;
        let stopped: Vec<_> = repeats::just_stopped(&frame.view)
            .map(|call| call.name.as_str())
            .collect();
        tool_specs.retain(|spec| {
            let shown = spec
                .callable
                .when()
                .is_none_or(|when| self.is_offered(when))
                && !stopped.contains(&&*spec.name);
            let shown = shown && !self.is_forbidden_hosted_tool(context, spec);
            hidden.extend((!shown).then(|| spec.name.to_string()));
            shown
        });
        let can_be_forced = |choice: &&ToolChoice| match choice {
            ToolChoice::Tool(name) => find(&tool_specs, name).is_some(),
            _ => true,
        };
        let tool_choice = agent.settings.tool_choice.as_ref().filter(can_be_forced);
        Ok(Prompt {
            agent,
            instructions: self.instructions(agent)?,
            tool_choice: tool_choice.filter(|_| !frame.have_called.contains(&agent.name)),
            needs_call: agent.must_hand_off,
            tool_specs,
            hidden,
            output: agent.output.as_ref().or(options.output),
            reformatting: frame.format_corrections > 0
                && frame.turn.is_none()
                && !agent.must_hand_off,
        })
    }

    fn instructions(&mut self, agent: &'a Agent) -> Planned<Cow<'a, str>> {
        let unfilled = |why| {
            let message = format!(
                "the instructions of {} cannot be filled in: {why}",
                agent.name
            );
            Halt::Abort(
                Problem::new(
                    &agent.span,
                    message,
                    "check the names that they use, and the run's vars",
                )
                .into(),
            )
        };
        match &agent.instructions {
            None => Ok("".into()),
            Some(Instructions::Text(parts))
                if let [only] = parts.as_slice()
                    && let Some(fixed) = only.constant() =>
            {
                Ok(fixed.into())
            }
            Some(Instructions::Text(parts)) => {
                let texts = parts
                    .iter()
                    .map(|part| part.text(&self.scope()))
                    .collect::<Result<Vec<_>, _>>();
                Ok(texts.map_err(unfilled)?.join("\n\n").into())
            }
            Some(Instructions::Prompt { server, name, args }) => {
                let (work, args) = (
                    Work::Prompt {
                        server: *server,
                        name: name.clone(),
                    },
                    args.value(&self.scope()).map_err(unfilled)?,
                );
                let job = self.job(
                    &Id::root().nth("prompt-", names::key(&agent.name)),
                    work,
                    self.scope(),
                    args.into(),
                    usize::MAX,
                );
                into_result(self.perform(job, Repeat::default())?)
                    .map(|text| text.to_string().into())
                    .map_err(unfilled)
            }
        }
    }

    /// Only calls that succeeded can unlock a tool, and a condition that fails hides it.
    fn is_offered(&self, when: &Condition) -> bool {
        let mut scope = self.scope();
        if when.reads_calls {
            let succeeded = self
                .state
                .calls
                .iter()
                .filter(|call| call.status == Some(ToolStatus::Succeeded));
            scope = scope.with(
                "calls",
                &succeeded
                    .map(|call| super::admission::Seen::of(&call.tool, &call.args))
                    .collect::<Vec<_>>(),
            );
        }
        when.holds(&scope).unwrap_or(false)
    }

    /// Everything that `agent` can call: its servers' tools, its own, then its handoffs.
    pub(super) fn tool_specs(
        &mut self,
        agent: &'a Agent,
        hidden: &[String],
    ) -> Planned<Vec<ToolSpec<'a>>> {
        let served = self.together(&agent.servers, Self::served_tools)?;
        let tools = served
            .into_iter()
            .flatten()
            .chain(self.together(&agent.tools, |planner, tool| planner.completed(tool))?);
        let mut tool_specs: Vec<_> = tools
            .map(Callable::Tool)
            .chain(agent.handoffs.iter().map(Callable::Handoff))
            .map(ToolSpec::of)
            .collect();
        if !agent.servers.is_empty() {
            self.rename_clashes(&mut tool_specs);
        }
        tool_specs.retain(|spec| !hidden.iter().any(|name| *name == spec.name));
        Ok(tool_specs)
    }

    fn listed(&mut self, server: ServerId) -> Planned<(&'a ToolList, &'a [Tool])> {
        let server = &self.team.servers[server.0];
        let Some(tool_list) = self.state.tool_list(&server.name) else {
            return self.wait_for(Effect::List(server.id));
        };
        Ok((
            tool_list,
            tool_list.resolve(self.team, server).map_err(Halt::Abort)?,
        ))
    }

    /// A Python tool as its worker describes it; any other as it is.
    fn completed(&mut self, tool: &'a Tool) -> Planned<&'a Tool> {
        let Some((worker, _)) = tool.python() else {
            return Ok(tool);
        };
        let is_it = |other: &&Tool| {
            other
                .action()
                .zip(tool.action())
                .is_some_and(|(theirs, ours)| Arc::ptr_eq(theirs, ours))
        };
        Ok(self.listed(worker)?.1.iter().find(is_it).unwrap_or(tool))
    }

    fn served_tools(&mut self, used: &'a ServerUse) -> Planned<Vec<&'a Tool>> {
        let ((tool_list, tools), mut problems) = (self.listed(used.server)?, Problems::default());
        tool_list.check_names(
            &self.team.servers[used.server.0],
            used.only.iter().flatten(),
            &mut problems,
        );
        problems.or(()).map_err(Halt::Abort)?;
        Ok(tools
            .iter()
            .filter(|tool| is_allowed(tool.own_name(), used.only.as_deref()))
            .collect())
    }

    /// A server's tool that shares its name with another takes the server's name in front, then a hash.
    fn rename_clashes(&self, tool_specs: &mut [ToolSpec]) {
        for hashed in [false, true] {
            let mut uses = HashMap::<_, usize>::new();
            tool_specs
                .iter()
                .for_each(|spec| *uses.entry(&spec.name).or_default() += 1);
            let clashing: Vec<bool> = tool_specs.iter().map(|spec| uses[&spec.name] > 1).collect();
            for (spec, _) in tool_specs
                .iter_mut()
                .zip(clashing)
                .filter(|(_, clashes)| *clashes)
            {
                if let Callable::Tool(Tool {
                    kind: ToolKind::Served { server, name },
                    ..
                }) = spec.callable
                {
                    let full = format!("{}__{name}", self.team.servers[server.0].name);
                    spec.name = if hashed {
                        names::with_hash(&spec.name, &full)
                    } else {
                        names::legal(&full)
                    }
                    .into();
                }
            }
        }
    }

    /// The loader could not check these names, as it did not know the servers' tools.
    fn check_named_tools_exist(&self, agent: &Agent, tool_specs: &[ToolSpec]) -> Planned<()> {
        let mut problems = Problems::default();
        if !agent.servers.is_empty() {
            let own_names = tool_specs.iter().filter_map(|spec| {
                if let Callable::Tool(tool) = spec.callable {
                    Some(tool.own_name())
                } else {
                    None
                }
            });
            let names = tool_specs.iter().map(|spec| &*spec.name).chain(own_names);
            for named in agent
                .named_tools()
                .filter(|named| !names.clone().any(|name| named.matches(name)))
            {
                problems.add(
                    &named.span,
                    format!("{} has no tool `{}`", agent.name, named.name),
                    text::suggest(&named.name, names.clone()),
                );
            }
            self.check_team_hooks_match(&mut problems);
        }
        problems.or(()).map_err(Halt::Abort)
    }

    fn check_team_hooks_match(&self, problems: &mut Problems) {
        let used = self
            .team
            .agents
            .iter()
            .flat_map(|agent| &agent.servers)
            .map(|used| &self.team.servers[used.server.0]);
        let mut patterns = self.team.named_tools.iter().peekable();
        if patterns.peek().is_none() {
            return;
        }
        let mut known: Vec<String> = self
            .team
            .all_tools()
            .map(|tool| tool.name().to_owned())
            .collect();
        for server in used {
            let Some(tool_list) = self.state.tool_list(&server.name) else {
                return;
            };
            let spellings = |name: &String| {
                [
                    name.clone(),
                    names::legal(name),
                    names::legal(&format!("{}__{name}", server.name)),
                ]
            };
            known.extend(
                tool_list
                    .tools
                    .iter()
                    .flat_map(|tool| spellings(&tool.name)),
            );
        }
        for pattern in patterns.filter(|pattern| !known.iter().any(|name| pattern.matches(name))) {
            problems.add(
                &pattern.span,
                format!("`{}` matches no tool", pattern.name),
                text::suggest(&pattern.name, &known),
            );
        }
    }
}

/// All that `agent` could be offered, as far as `state` knows its servers.
pub fn offered<'a>(
    team: &'a Team,
    state: &'a State,
    agent: &'a Agent,
) -> Result<Vec<ToolSpec<'a>>, Error> {
    let mut planner = Planner::new(team, state);
    match planner.tool_specs(agent, &[]).and_then(|tool_specs| {
        planner
            .check_named_tools_exist(agent, &tool_specs)
            .map(|()| tool_specs)
    }) {
        Ok(tool_specs) => Ok(tool_specs),
        Err(Halt::Fail(failure) | Halt::Abort(failure)) => Err(failure),
        Err(Halt::Wait) => {
            let tools = agent
                .tools
                .iter()
                .map(|tool| Callable::Tool(planner.completed(tool).unwrap_or(tool)));
            Ok(tools
                .chain(agent.handoffs.iter().map(Callable::Handoff))
                .map(ToolSpec::of)
                .collect())
        }
    }
}

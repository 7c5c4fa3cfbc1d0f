//! What an agent is told and offered in one request.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use super::work::{Repeat, into_result};
use super::{Effect, Flow, Halt, Here, Planner, Work, repeats};
use crate::failure::Failure;
use crate::run::listing::is_allowed;
use crate::run::{Fate, Id, Listing, State};
use crate::team::{
    Agent, Condition, Handoff, Hosted, Instructions, Schema, ServerId, ServerUse, Signature, Team,
    Tool, ToolChoice, ToolKind, names,
};
use crate::text;
use crate::yaml::{Problem, Problems};

pub struct Brief<'a> {
    pub agent: &'a Agent,
    pub instructions: Cow<'a, str>,
    pub offers: Vec<Offer<'a>>,
    /// The tools and handoffs that are not offered: their `when` does not hold, or the model is stuck on them.
    pub hidden: Vec<String>,
    pub tool_choice: Option<&'a ToolChoice>,
    /// Only a call will do as a reply, so an API that can demand one should.
    pub needs_call: bool,
    pub output: Option<&'a Schema>,
    /// The agent has answered in the wrong format, and only has to put that right.
    pub reformatting: bool,
}

impl<'a> Brief<'a> {
    /// Other instructions for the agent's model, and nothing to call.
    pub fn plain(agent: &'a Agent, instructions: &'a str) -> Self {
        let (offers, hidden) = Default::default();
        Self {
            agent,
            instructions: instructions.into(),
            offers,
            hidden,
            tool_choice: None,
            needs_call: false,
            output: None,
            reformatting: false,
        }
    }
}

/// A tool or a handoff, under the name that this agent knows it by.
pub struct Offer<'a> {
    pub name: Cow<'a, str>,
    pub target: Target<'a>,
}

#[derive(Clone, Copy)]
pub enum Target<'a> {
    Tool(&'a Tool),
    Handoff(&'a Handoff),
}

impl<'a> Offer<'a> {
    fn of(target: Target<'a>) -> Self {
        Self {
            name: target.signature().name.as_str().into(),
            target,
        }
    }
}

impl<'a> Target<'a> {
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

pub(super) fn find<'a>(offers: &[Offer<'a>], name: &str) -> Option<Target<'a>> {
    offers
        .iter()
        .find(|offer| offer.name == name)
        .map(|offer| offer.target)
}

impl<'a> Planner<'a> {
    pub(super) fn brief(&mut self, here: Here<'a>) -> Flow<Brief<'a>> {
        let Here {
            agent,
            frame,
            terms,
            ..
        } = here;
        let (mut offers, mut hidden) = (self.offers(agent, &[])?, Vec::new());
        self.check_named_tools_exist(agent, &offers)?;
        let stopped: Vec<_> = repeats::just_stopped(&frame.view)
            .map(|call| call.name.as_str())
            .collect();
        offers.retain(|offer| {
            let shown = offer.target.when().is_none_or(|when| self.is_offered(when))
                && !stopped.contains(&&*offer.name);
            let shown = shown && !self.is_forbidden_hosted_tool(here, offer);
            hidden.extend((!shown).then(|| offer.name.to_string()));
            shown
        });
        let can_be_forced = |choice: &&ToolChoice| match choice {
            ToolChoice::Tool(name) => find(&offers, name).is_some(),
            _ => true,
        };
        let tool_choice = agent.settings.tool_choice.as_ref().filter(can_be_forced);
        Ok(Brief {
            agent,
            instructions: self.instructions(agent)?,
            tool_choice: tool_choice.filter(|_| !frame.have_called.contains(&agent.name)),
            needs_call: agent.must_hand_off,
            offers,
            hidden,
            output: agent.output.as_ref().or(terms.output),
            reformatting: frame.format_corrections > 0
                && frame.turn.is_none()
                && !agent.must_hand_off,
        })
    }

    fn instructions(&mut self, agent: &'a Agent) -> Flow<Cow<'a, str>> {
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
                .filter(|call| call.fate == Some(Fate::Succeeded));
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
    pub(super) fn offers(&mut self, agent: &'a Agent, hidden: &[String]) -> Flow<Vec<Offer<'a>>> {
        let served = self.together(&agent.servers, Self::served_tools)?;
        let tools = served
            .into_iter()
            .flatten()
            .chain(self.together(&agent.tools, |planner, tool| planner.completed(tool))?);
        let mut offers: Vec<_> = tools
            .map(Target::Tool)
            .chain(agent.handoffs.iter().map(Target::Handoff))
            .map(Offer::of)
            .collect();
        if !agent.servers.is_empty() {
            self.rename_clashes(&mut offers);
        }
        offers.retain(|offer| !hidden.iter().any(|name| *name == offer.name));
        Ok(offers)
    }

    fn listed(&mut self, server: ServerId) -> Flow<(&'a Listing, &'a [Tool])> {
        let server = &self.team.servers[server.0];
        let Some(listing) = self.state.listing(&server.name) else {
            return self.wait_for(Effect::List(server.id));
        };
        Ok((
            listing,
            listing.resolve(self.team, server).map_err(Halt::Abort)?,
        ))
    }

    /// A Python tool as its worker describes it; any other as it is.
    fn completed(&mut self, tool: &'a Tool) -> Flow<&'a Tool> {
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

    fn served_tools(&mut self, used: &'a ServerUse) -> Flow<Vec<&'a Tool>> {
        let ((listing, tools), mut problems) = (self.listed(used.server)?, Problems::default());
        listing.check_names(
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
    fn rename_clashes(&self, offers: &mut [Offer]) {
        for hashed in [false, true] {
            let mut uses = HashMap::<_, usize>::new();
            offers
                .iter()
                .for_each(|offer| *uses.entry(&offer.name).or_default() += 1);
            let clashing: Vec<bool> = offers.iter().map(|offer| uses[&offer.name] > 1).collect();
            for (offer, _) in offers
                .iter_mut()
                .zip(clashing)
                .filter(|(_, clashes)| *clashes)
            {
                if let Target::Tool(Tool {
                    kind: ToolKind::Served { server, name },
                    ..
                }) = offer.target
                {
                    let full = format!("{}__{name}", self.team.servers[server.0].name);
                    offer.name = if hashed {
                        names::with_hash(&offer.name, &full)
                    } else {
                        names::legal(&full)
                    }
                    .into();
                }
            }
        }
    }

    /// The loader could not check these names, as it did not know the servers' tools.
    fn check_named_tools_exist(&self, agent: &Agent, offers: &[Offer]) -> Flow<()> {
        let mut problems = Problems::default();
        if !agent.servers.is_empty() {
            let own_names = offers.iter().filter_map(|offer| {
                if let Target::Tool(tool) = offer.target {
                    Some(tool.own_name())
                } else {
                    None
                }
            });
            let names = offers.iter().map(|offer| &*offer.name).chain(own_names);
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
            let Some(listing) = self.state.listing(&server.name) else {
                return;
            };
            let spellings = |name: &String| {
                [
                    name.clone(),
                    names::legal(name),
                    names::legal(&format!("{}__{name}", server.name)),
                ]
            };
            known.extend(listing.tools.iter().flat_map(|tool| spellings(&tool.name)));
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
) -> Result<Vec<Offer<'a>>, Failure> {
    let mut planner = Planner::new(team, state);
    match planner.offers(agent, &[]).and_then(|offers| {
        planner
            .check_named_tools_exist(agent, &offers)
            .map(|()| offers)
    }) {
        Ok(offers) => Ok(offers),
        Err(Halt::Fail(failure) | Halt::Abort(failure)) => Err(failure),
        Err(Halt::Wait) => {
            let tools = agent
                .tools
                .iter()
                .map(|tool| Target::Tool(planner.completed(tool).unwrap_or(tool)));
            Ok(tools
                .chain(agent.handoffs.iter().map(Target::Handoff))
                .map(Offer::of)
                .collect())
        }
    }
}

//! Handles calls to names that the model was not offered.

use super::callable::{Callable, ToolSpec};
use super::context::FrameContext;
use super::tool_specs::find_callable;
use super::{Halt, Planned, Planner};
use crate::error::Error;
use crate::journal::FinishReason;
use crate::journal::state::Turn;
use crate::team::{Agent, names};
use crate::text;

/// The largest edit distance at which a name counts as a misspelt handoff.
const MAX_EDITS: usize = 2;

impl Planner<'_> {
    /// Fails the frame, before any call of the reply runs, if one is a handoff that goes nowhere.
    pub(super) fn check_handoffs_exist(
        &self,
        context: FrameContext,
        turn: &Turn,
        tool_specs: &[ToolSpec],
    ) -> Planned<()> {
        if turn.finish_reason != FinishReason::Complete {
            return Ok(());
        }

        let goes_nowhere = |name: &str| {
            name.starts_with(names::TRANSFER)
                && find_callable(tool_specs, name).is_none()
                && !is_handoff_to(context.agent, name)
                && !depends_on_state(context.agent, name)
                && !self.is_near_miss(context.agent, name, tool_specs)
        };
        let calls = &turn.message.calls;
        let Some(call) = calls.iter().find(|call| goes_nowhere(&call.name)) else {
            return Ok(());
        };

        let name = &call.name;
        let agent = &context.agent.name;
        let help = if turn.hidden_tools.contains(name) {
            "its `when` condition does not hold".into()
        } else {
            format!("add the agent to the `handoffs` of {agent}, or change its instructions")
        };
        let message = format!("{agent} called `{name}`, a handoff that it does not have; {help}");
        Err(Halt::Fail(Error::model_behavior(message)))
    }

    /// Returns whether `name` looks like one of the offered handoffs. The model is then told the
    /// right names.
    fn is_near_miss(&self, agent: &Agent, name: &str, tool_specs: &[ToolSpec]) -> bool {
        let mut targets = tool_specs.iter().filter_map(|spec| match spec.callable {
            Callable::Handoff(handoff) => Some(&self.team[handoff.to]),
            Callable::Tool(_) => None,
        });

        // A handoff that exists but is hidden, or the exact name of an agent that is not offered,
        // is no misspelling.
        let mut handoffs = agent.handoffs.iter();
        if handoffs.any(|handoff| handoff.signature.name == name) {
            return false;
        }
        let mut agents = self.team.agents.iter();
        if let Some(named) = agents.find(|other| is_handoff_to(other, name)) {
            return targets.any(|target| target.id == named.id);
        }

        let written = names::key(name.trim_start_matches(names::TRANSFER));
        targets.any(|target| {
            let wanted = names::key(&names::for_agent("", &target.name));
            let is_part = wanted.contains(&written)
                || (wanted.len() > MAX_EDITS && written.contains(&wanted));
            let max_edits = MAX_EDITS.min(wanted.len() / 3);
            is_part || strsim::damerau_levenshtein(&written, &wanted) <= max_edits
        })
    }
}

/// Returns whether `call_name` is a spelling of the default name of a handoff to `agent`.
fn is_handoff_to(agent: &Agent, call_name: &str) -> bool {
    let has_same_key = call_name
        .strip_prefix(names::TRANSFER)
        .is_some_and(|name| names::key(name) == names::key(&agent.name));
    has_same_key || call_name == names::for_agent(names::TRANSFER, &agent.name)
}

/// Returns whether `agent` has a handoff of this name whose `when` reads the state. A model may
/// well try one too early, such as before a customer has signed in.
fn depends_on_state(agent: &Agent, call_name: &str) -> bool {
    let handoffs = agent.handoffs.iter();
    handoffs
        .filter(|handoff| handoff.signature.name == call_name)
        .filter_map(|handoff| handoff.when.as_ref())
        .any(|when| when.reads_state)
}

/// Returns what to tell a model that called a name which it was not offered.
pub(super) fn not_offered_message(agent: &Agent, name: &str, tool_specs: &[ToolSpec]) -> String {
    if is_handoff_to(agent, name) {
        return format!(
            "you are {} and already in charge. Handle the request yourself.",
            agent.name
        );
    }
    if agent.tools.iter().any(|tool| tool.name() == name) {
        return format!("the tool `{name}` is not available now.");
    }

    if depends_on_state(agent, name) {
        return format!("the handoff `{name}` is not available now.");
    }

    let offered = if tool_specs.is_empty() {
        "none".into()
    } else {
        text::quoted_list(tool_specs.iter().map(|spec| &spec.name))
    };
    let name = text::excerpt(name, 100);
    format!("tool `{name}` not found. Your tools: {offered}.")
}

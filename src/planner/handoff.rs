//! Handoffs: the first valid one of a reply wins, after the reply's tools have run.

use std::fmt::Write;

use serde_json::{Map, json};

use super::admission::REPEATS_UNKNOWN;
use super::call::refusal;
use super::prompt::{self, Callable, ToolSpec};
use super::work::{Repeat, Subject};
use super::{FrameContext, Halt, Planned, Planner};
use crate::error::Error;
use crate::journal::state::Turn;
use crate::journal::{Call, Event, FinishReason, Id, Message, Output, ToolStatus, view};
use crate::team::{Agent, Filter, Handoff, Leniency, names};
use crate::text;

impl<'a> Planner<'a> {
    /// A transfer that goes nowhere fails the frame before any call of its reply runs.
    pub(super) fn check_transfers_are_wired(
        &self,
        context: FrameContext,
        turn: &Turn,
        tool_specs: &[ToolSpec],
    ) -> Planned<()> {
        let is_unwired = |name: &str| {
            name.starts_with(names::TRANSFER)
                && prompt::find(tool_specs, name).is_none()
                && !is_to(context.agent, name)
                && !self.is_near_miss(context.agent, name, tool_specs)
        };
        match turn
            .message
            .calls
            .iter()
            .find(|call| turn.ending == FinishReason::Complete && is_unwired(&call.name))
        {
            None => Ok(()),
            Some(Call { name, .. }) => {
                let agent = &context.agent.name;
                let help = if turn.hidden.contains(name) {
                    "its `when` condition does not hold".into()
                } else {
                    format!(
                        "add the agent to the `handoffs` of {agent}, or change its instructions"
                    )
                };
                Err(Halt::Fail(Error::model_behavior(format!(
                    "{agent} called `{name}`, a handoff that it does not have; {help}"
                ))))
            }
        }
    }

    /// Whether `name` looks like one of the offered handoffs. The model is then told the right names.
    fn is_near_miss(&self, agent: &Agent, name: &str, tool_specs: &[ToolSpec]) -> bool {
        const MAX_EDITS: usize = 2;

        let targets = || {
            tool_specs.iter().filter_map(|spec| match spec.callable {
                Callable::Handoff(handoff) => Some(&self.team[handoff.to]),
                Callable::Tool(_) => None,
            })
        };

        // A handoff that exists but is hidden, or the exact name of an agent that is not offered, is no slip.
        if agent
            .handoffs
            .iter()
            .any(|handoff| handoff.signature.name == name)
        {
            return false;
        }
        if let Some(named) = self.team.agents.iter().find(|other| is_to(other, name)) {
            return targets().any(|callable| callable.id == named.id);
        }

        let written = names::key(name.trim_start_matches(names::TRANSFER));
        targets().any(|callable| {
            let wanted = names::key(&names::for_agent("", &callable.name));
            let is_part = wanted.contains(&written)
                || (wanted.len() > MAX_EDITS && written.contains(&wanted));
            is_part
                || strsim::damerau_levenshtein(&written, &wanted) <= MAX_EDITS.min(wanted.len() / 3)
        })
    }

    /// Settles the reply's handoff calls one by one, then makes the transfer if one succeeded.
    pub(super) fn hand_off(
        &mut self,
        context: FrameContext<'a>,
        turn: &'a Turn,
        tool_specs: &[ToolSpec<'a>],
    ) -> Planned<()> {
        let mut winner = None;
        for (index, call) in turn.message.calls.iter().enumerate() {
            let Some(Callable::Handoff(handoff)) = prompt::find(tool_specs, &call.name) else {
                continue;
            };
            let id = turn.id.nth("c", index);
            let output = match &call.result {
                Some(output) => {
                    winner = winner
                        .or((output.status == ToolStatus::Transferred).then_some((id, handoff)));
                    continue;
                }
                None if winner.is_some() => Output::new(
                    ToolStatus::Ignored,
                    "Multiple handoffs detected, ignoring this one.",
                ),
                None => self.accept_handoff(context, &id, call, handoff)?,
            };
            return self.record(Event::Returned { id, index, output });
        }
        let Some((id, handoff)) = winner else {
            return Ok(());
        };
        let view = handoff
            .filter
            .as_ref()
            .map(|filter| self.filter(&id, filter, &context.frame.view))
            .transpose()?;
        self.record(Event::HandedOff {
            frame: context.id.clone(),
            to: self.team[handoff.to].name.clone(),
            view,
        })
    }

    fn accept_handoff(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        call: &Call,
        handoff: &Handoff,
    ) -> Planned<Output> {
        let (parameters, to) = (&handoff.signature.parameters, &self.team[handoff.to].name);
        let args = if parameters.takes_nothing() {
            Ok(Map::new().into())
        } else {
            call.args()
        };
        let args = match args.and_then(|args| parameters.accept(args, Leniency::Exact)) {
            Ok(args) => args,
            Err(why) => return Ok(refusal(format!("invalid arguments: {why}"))),
        };
        if let Some(action) = &handoff.on_handoff {
            let has_begun = self.state.attempts.contains_key(&id.nth("a", 0));
            if action.acts_outside() && !has_begun && self.is_redacted(&args) {
                return Ok(super::call::refusal(super::work::HOLDS_REDACTED.into()));
            }

            let job = self.job_with_names(
                id,
                action,
                json!({"from": context.agent.name, "to": to, "args": args}),
            );
            let subject = Subject {
                agent: context.agent,
                name: &call.name,
                args: &args.into(),
            };
            let repeat = Repeat {
                retries: 0,
                unless_approved: (!action.is_idempotent()).then_some(subject),
            };
            let is_in_doubt = self
                .state
                .uncertain
                .iter()
                .any(|&earlier| self.state.calls[earlier].tool == call.name);
            if is_in_doubt
                && let Err(rejection) = self.approval(&id.part("gate"), subject, REPEATS_UNKNOWN)?
            {
                return Ok(Output::new(ToolStatus::Refused, rejection));
            }
            let Output { text, status, .. } = self.perform(job, repeat)?;
            if status.is_error() {
                return Ok(Output::new(
                    status,
                    format!("Error: the handoff did not happen: {text}"),
                ));
            }
        }
        Ok(Output::new(ToolStatus::Transferred, transfer_result(to)))
    }

    fn filter(&mut self, id: &Id, filter: &Filter, messages: &[Message]) -> Planned<Vec<Message>> {
        match filter {
            Filter::RemoveAllTools => Ok(view::remove_all_tools(messages)),
            Filter::LastUserMessage => Ok(view::last_user_message(messages)),
            Filter::KeepLast(count) => Ok(view::keep_last(messages, *count)),
            Filter::Action(action) => {
                let output = self.consult(
                    &id.part("filter"),
                    action,
                    json!({"messages": view::to_json(messages)}),
                )?;
                // Going on without the filter would show the next agent what it was meant to hide.
                output
                    .and_then(|output| view::from_json(&output, messages))
                    .map_err(|why| {
                        Halt::Fail(Error::tool(format!(
                            "the input_filter at {} failed: {why}",
                            action.span
                        )))
                    })
            }
        }
    }
}

fn is_to(agent: &Agent, call: &str) -> bool {
    call.strip_prefix(names::TRANSFER)
        .is_some_and(|name| names::key(name) == names::key(&agent.name))
        || call == names::for_agent(names::TRANSFER, &agent.name)
}

/// What to tell a model that called a name which it was not offered.
pub(super) fn why_not_offered(agent: &Agent, name: &str, tool_specs: &[ToolSpec]) -> String {
    if is_to(agent, name) {
        return format!(
            "you are {} and already in charge. Handle the request yourself.",
            agent.name
        );
    }
    if agent.tools.iter().any(|tool| tool.name() == name) {
        return format!("the tool `{name}` is not available now.");
    }

    let valid = if tool_specs.is_empty() {
        "none".into()
    } else {
        text::quoted_list(tool_specs.iter().map(|spec| &spec.name))
    };
    format!(
        "tool `{}` not found. Your tools: {valid}.",
        text::excerpt(name, 100)
    )
}

/// Byte for byte what the OpenAI Agents SDK sends, as prompts are tuned against it.
fn transfer_result(agent: &str) -> String {
    let mut name = String::new();
    for unit in json!(agent).to_string().encode_utf16() {
        let _ = if unit < 0x7f {
            name.write_char(char::from(unit as u8))
        } else {
            write!(name, "\\u{unit:04x}")
        };
    }
    format!("{{\"assistant\": {name}}}")
}

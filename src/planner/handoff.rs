//! Performs handoffs: the first valid one of a reply wins, after the reply's tools have run.

use std::fmt::Write;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::approval::{ApprovalSubject, ApprovalVerdict, REPEATS_UNKNOWN};
use super::attempts::{JobResult, REDACTED_INPUT, RetryPolicy};
use super::call::refused;
use super::callable::{Callable, ToolSpec};
use super::context::FrameContext;
use super::session_state::Writes;
use super::tool_specs::find_callable;
use super::{Halt, Planned, Planner};
use crate::error::Error;
use crate::journal::state::Turn;
use crate::journal::{Call, Event, Id, Message, Output, Segment, ToolStatus, view};
use crate::team::{Action, Filter, Handoff, Leniency};

impl<'a> Planner<'a> {
    /// Records a result for the reply's handoff calls one by one, then makes the transfer if one
    /// succeeded. Returns `Ok` only if there is no transfer to make.
    pub(super) fn hand_off(
        &mut self,
        context: FrameContext<'a>,
        turn: &'a Turn,
        tool_specs: &[ToolSpec<'a>],
    ) -> Planned<()> {
        let mut winner = None;
        for (index, call) in turn.message.calls.iter().enumerate() {
            let Some(Callable::Handoff(handoff)) = find_callable(tool_specs, &call.name) else {
                continue;
            };
            let id = Segment::call(index).under(&turn.id);

            if let Some(output) = &call.result {
                if winner.is_none() && output.status == ToolStatus::Transferred {
                    winner = Some((id, handoff));
                }
                continue;
            }

            let output = if winner.is_some() {
                let message = "Multiple handoffs detected, ignoring this one.";
                Output::new(ToolStatus::Ignored, message)
            } else {
                self.try_handoff(context, &id, call, handoff)?
            };
            return self.record(Event::Returned { id, index, output });
        }

        let Some((id, handoff)) = winner else {
            return Ok(());
        };
        let view = match &handoff.filter {
            Some(filter) => Some(self.apply_filter(&id, filter, &context.frame.view)?),
            None => None,
        };
        self.record(Event::HandedOff {
            frame: context.id.clone(),
            to: self.team[handoff.to].name.clone(),
            view,
        })
    }

    /// Validates a handoff call, runs its `on_handoff` action and applies its `set`. Returns the
    /// call's result.
    fn try_handoff(
        &mut self,
        context: FrameContext<'a>,
        id: &Id,
        call: &Call,
        handoff: &Handoff,
    ) -> Planned<Output> {
        let parameters = &handoff.signature.parameters;
        let parsed = if parameters.takes_nothing() {
            Ok(Map::new().into())
        } else {
            call.args()
        };
        let args = match parsed.and_then(|args| parameters.accept(args, Leniency::Exact)) {
            Ok(args) => Arc::new(args),
            Err(reason) => return Ok(refused(&format!("invalid arguments: {reason}"))),
        };

        let has_begun = self.state.writes.contains_key(id)
            || self
                .state
                .attempts
                .contains_key(&Segment::attempt(0).under(id));
        if !has_begun && let Some(reason) = self.handoff_refusal(call, handoff, &args) {
            return Ok(refused(&reason));
        }

        let to = &self.team[handoff.to].name;
        let subject = ApprovalSubject {
            agent: context.agent,
            name: &call.name,
            args: &args,
            tool: None,
        };
        let action_output = match &handoff.on_handoff {
            Some(action) => self.run_on_handoff(id, action, subject, to)?,
            None => Output::new(ToolStatus::Succeeded, "null"),
        };
        if action_output.status.is_error() {
            return Ok(action_output);
        }

        let writes = Writes {
            by_function: action_output.changes.as_deref(),
            set: handoff.set.as_deref(),
        };
        if writes.is_empty() {
            return Ok(transferred(to));
        }
        let scope = self
            .scope()
            .with("args", &args)
            .with("result", &action_output.parsed());
        Ok(self.write_and_tell(id, writes, scope, transferred(to)))
    }

    /// Returns why a handoff that was offered may not begin, or None if it may.
    fn handoff_refusal(&self, call: &Call, handoff: &Handoff, args: &Value) -> Option<String> {
        // The reply's tools may have changed the state since the handoff was offered.
        if let Some(when) = &handoff.when
            && when.reads_state
            && !self.when_holds(when)
        {
            return Some(format!("the handoff `{}` is not available now.", call.name));
        }

        let action = handoff.on_handoff.as_ref()?;
        if action.may_have_side_effects() && self.is_redacted(args) {
            return Some(REDACTED_INPUT.into());
        }
        None
    }

    /// Runs an `on_handoff` action. If it does not succeed, its output is the handoff's result.
    fn run_on_handoff(
        &mut self,
        id: &Id,
        action: &Arc<Action>,
        subject: ApprovalSubject,
        to: &str,
    ) -> Planned<Output> {
        let input = json!({"from": subject.agent.name, "to": to, "args": subject.args});
        let job = self.job_with_fields(id, action, input);

        let mut unknown_outcome_calls = self.state.unknown_outcome_calls.iter();
        let may_have_run =
            unknown_outcome_calls.any(|&index| self.state.calls[index].tool == subject.name);
        if may_have_run
            && let ApprovalVerdict::Rejected(rejection) =
                self.await_approval(&Segment::approval().under(id), subject, REPEATS_UNKNOWN)?
        {
            return Ok(Output::new(ToolStatus::Refused, rejection));
        }

        let policy = RetryPolicy {
            retries: 0,
            rerun_approval: (!action.is_idempotent()).then_some(subject),
        };
        let output = self.perform(job, policy)?;
        if output.status.is_error() {
            let message = format!("the handoff did not happen: {}", output.text);
            return Ok(Output::error(output.status, &message));
        }
        Ok(output)
    }

    /// Returns the conversation that an `input_filter` leaves for the next agent.
    pub(super) fn apply_filter(
        &mut self,
        id: &Id,
        filter: &Filter,
        messages: &[Message],
    ) -> Planned<Vec<Message>> {
        match filter {
            Filter::RemoveAllTools => Ok(view::remove_all_tools(messages)),
            Filter::LastUserMessage => Ok(view::last_user_message(messages)),
            Filter::KeepLast(count) => Ok(view::keep_last(messages, *count)),
            Filter::Action(action) => {
                let id = Segment::input_filter().under(id);
                let filtered =
                    match self.run_action_on_messages(&id, action, json!({}), messages)? {
                        JobResult::Succeeded(output) => view::from_json(&output, messages),
                        JobResult::Failed(reason) => Err(reason),
                    };

                // Going on without the filter would show the next agent what it was meant to hide.
                filtered.map_err(|reason| {
                    let message = format!("the input_filter at {} failed: {reason}", action.span);
                    Halt::Fail(Error::tool(message))
                })
            }
        }
    }
}

/// Returns the result of a successful handoff to `agent`.
///
/// It is byte for byte what the OpenAI Agents SDK sends, as prompts are tuned against it. That
/// includes Python's `\u` escapes for all that is not ASCII.
pub(super) fn transferred(agent: &str) -> Output {
    let mut name = String::new();
    for unit in json!(agent).to_string().encode_utf16() {
        if unit < 0x7f {
            name.push(char::from(unit as u8));
        } else {
            // Writing to a `String` cannot fail.
            let _ = write!(name, "\\u{unit:04x}");
        }
    }
    Output::new(
        ToolStatus::Transferred,
        format!("{{\"assistant\": {name}}}"),
    )
}

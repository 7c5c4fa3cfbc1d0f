//! Takes a reply's tool calls from what the model wrote to the results that it reads.

use std::cell::LazyCell;
use std::sync::Arc;

use serde_json::Value;

use super::admission::Admission;
use super::approval::{ApprovalSubject, ApprovalVerdict, Asking};
use super::attempts::{REDACTED_INPUT, RetryPolicy};
use super::callable::{Callable, ToolSpec};
use super::context::{FrameContext, ToolCall};
use super::repeats::StuckCalls;
use super::session_state::Writes;
use super::tool_specs::find_callable;
use super::unknown_calls::not_offered_message;
use super::{Halt, Planned, Planner, Work};
use crate::error::Error;
use crate::journal::state::Turn;
use crate::journal::{Event, FinishReason, Output, Segment, ToolStatus};
use crate::team::{Approval, BuiltInTool, Limits, OnError, ToolKind};

impl<'a> Planner<'a> {
    /// Runs every call that is not a handoff, concurrently. Returns once all have a result.
    pub(super) fn run_tools(
        &mut self,
        context: FrameContext<'a>,
        turn: &'a Turn,
        tool_specs: &[ToolSpec<'a>],
    ) -> Planned<()> {
        let max_repeats = self.limits.max_repeats.unwrap_or(Limits::DEFAULT_REPEATS);
        let stuck = LazyCell::new(|| StuckCalls::in_view(&context.frame.view, max_repeats));

        // Writes to the state apply in call order, so a call that has some waits for earlier ones.
        let mut earlier_write_is_due = false;

        let calls = turn.message.calls.iter().enumerate();
        let unfinished = calls.filter(|(_, call)| call.result.is_none());
        self.join_all(unfinished, |planner, (index, written)| {
            let id = Segment::call(index).under(&turn.id);
            if let FinishReason::CutOff(reason) = &turn.finish_reason {
                let message =
                    format!("the reply was cut off ({reason}), so this call was not run.");
                return planner.record_result(id, index, refused(&message));
            }

            let tool = match find_callable(tool_specs, &written.name) {
                Some(Callable::Handoff(_)) => return Ok(()),
                Some(Callable::Tool(tool)) => Some(tool),
                None => None,
            };

            let is_admitted = planner.state.call(&id).is_some();
            if !is_admitted && let Some(output) = stuck.refusal_for(written) {
                return planner.record_result(id, index, output);
            }

            let Some(tool) = tool else {
                let message = not_offered_message(context.agent, &written.name, tool_specs);
                return planner.record_result(id, index, refused(&message));
            };
            let call = ToolCall {
                id,
                context,
                written,
                tool,
            };
            let output = planner.run_call(&call, turn, tool_specs, earlier_write_is_due);
            earlier_write_is_due |= output.is_err() && tool.may_write_state();
            planner.record_result(call.id, index, output?)
        })?;

        check_no_fatal_error(turn, tool_specs)
    }

    /// Takes one call through admission, approval, execution, hooks, guardrails and `set`.
    fn run_call(
        &mut self,
        call: &ToolCall<'a>,
        turn: &Turn,
        tool_specs: &[ToolSpec<'a>],
        earlier_write_is_due: bool,
    ) -> Planned<Output> {
        let Some(record) = self.state.call(&call.id) else {
            return match self.admit(call, turn, tool_specs)? {
                Admission::Admitted {
                    args,
                    approval_reason,
                } => self.record(Event::Called {
                    id: call.id.clone(),
                    tool: call.written.name.clone(),
                    args: args.into(),
                    approval_reason,
                }),
                Admission::BadArguments(reason) => {
                    let args = call.written.args().unwrap_or_default();
                    Ok(self.error_output(call, &args, ToolStatus::Refused, &reason))
                }
                Admission::Denied(reason) => Ok(refused(&format!("the call was denied: {reason}"))),
            };
        };
        if call.tool.may_have_side_effects() && !record.began && self.is_redacted(&record.args) {
            return Ok(refused(REDACTED_INPUT));
        }

        let subject = ApprovalSubject {
            agent: call.context.agent,
            name: &call.written.name,
            args: &record.args,
            tool: Some(call.tool),
        };
        if let Some(reason) = &record.approval_reason
            && let ApprovalVerdict::Rejected(rejection) =
                self.await_editable_approval(call, turn, subject, reason)?
        {
            return Ok(Output::new(ToolStatus::Refused, rejection));
        }

        let may_need_approval =
            record.approval_reason.is_some() || !matches!(call.tool.approval, Approval::Never);
        let mut output = match self.intercept(&call.written.name, may_need_approval)? {
            Some(output) => output,
            // A Python context reads and then writes, so it must start from the earlier writes.
            None if call.tool.takes_context && earlier_write_is_due => return Err(Halt::Wait),
            None if call.tool.takes_context => self
                .seeing(self.latest_state.clone(), |planner| {
                    planner.execute(call, subject)
                })?,
            None => self.execute(call, subject)?,
        };
        if output.status.is_error() {
            output = self.error_output(call, &record.args, output.status, &output.text);
        }

        let changes = output.changes.take();
        let output = self.after_tool(call, &record.args, output)?;
        let mut output =
            self.withhold_blocked_answer(call, output.shortened(call.tool.max_output))?;
        if record.approval_reason.is_some() {
            output.note = self.approval_note(call, &record.args).map(Arc::from);
        }

        let writes = Writes {
            by_function: changes.as_deref(),
            set: call.tool.set.as_deref(),
        };
        if output.status.is_error() || writes.is_empty() {
            return Ok(output);
        }
        if earlier_write_is_due {
            return Err(Halt::Wait);
        }

        let scope = self
            .scope()
            .with("args", &record.args)
            .with("result", &output.parsed());
        Ok(self.write_and_tell(&call.id, writes, scope, output))
    }

    /// Runs the tool itself, with the final arguments in `subject`.
    fn execute(&mut self, call: &ToolCall<'a>, subject: ApprovalSubject) -> Planned<Output> {
        let tool = call.tool;
        let args = subject.args;
        let work = match &tool.kind {
            ToolKind::Agent(nested) => return self.run_as_tool(call, nested, args),
            ToolKind::BuiltIn(BuiltInTool::AskUser) => return self.ask_user(call, subject),
            ToolKind::BuiltIn(built_in) => Work::BuiltIn(*built_in, self.permissions(call.context)),
            ToolKind::Hosted(_) => {
                let message = "only the provider can run this tool";
                return Ok(Output::new(ToolStatus::Refused, message));
            }
            ToolKind::Action(action) => Work::Action(action.clone()),
            ToolKind::Mcp { server, name } => Work::McpTool {
                server: *server,
                tool: name.clone(),
            },
        };

        let scope = self.scope().with("args", args);
        let job = self.job(&call.id, work, scope, Arc::clone(args), tool.max_output);
        let policy = RetryPolicy {
            retries: tool.retries,
            rerun_approval: (!tool.idempotent).then_some(subject),
        };
        self.perform(job, policy)
    }

    /// Runs the `ask_user` tool: waits for the user's answer, and passes it through guardrails.
    fn ask_user(&mut self, call: &ToolCall<'a>, subject: ApprovalSubject) -> Planned<Output> {
        let id = Segment::question().under(&call.id);
        let question = subject.args["question"].as_str().unwrap_or_default();
        let decision = self.await_decision(&id, subject, question, Asking::Answer)?;

        let Some(answer) = decision.answer() else {
            return Ok(Output::new(ToolStatus::Refused, "the user did not answer"));
        };
        self.guard_answer_to_question(call.context, &id, answer)?;
        Ok(Output::new(ToolStatus::Succeeded, answer))
    }

    /// Words an error for the model, through the tool's `on_error` template if it has one.
    fn error_output(
        &self,
        call: &ToolCall,
        args: &Value,
        status: ToolStatus,
        error: &str,
    ) -> Output {
        if let OnError::Template(template) = &call.tool.on_error {
            let scope = self.scope().with("args", args).with("error", &error);
            if let Ok(message) = template.text(&scope) {
                return Output::new(status, message);
            }
        }
        Output::error(status, error)
    }
}

/// Aborts the run if a tool with `on_error: fail` has failed.
///
/// This comes after all results are in, so that no sibling is cut short with an unknown outcome.
fn check_no_fatal_error(turn: &Turn, tool_specs: &[ToolSpec]) -> Planned<()> {
    for (call, output) in turn.message.results() {
        if matches!(output.status, ToolStatus::Failed | ToolStatus::Unknown)
            && let Some(Callable::Tool(tool)) = find_callable(tool_specs, &call.name)
            && matches!(tool.on_error, OnError::Fail)
        {
            let reason = Output::reason_in(&output.text);
            let message = format!("the tool `{}` failed: {reason}", call.name);
            return Err(Halt::Abort(Error::tool(message)));
        }
    }
    Ok(())
}

/// Returns the output of a call that was not run.
pub(super) fn refused(reason: &str) -> Output {
    Output::error(ToolStatus::Refused, reason)
}

//! A reply's tool calls, from the model's words to the results that it reads.

use std::cell::LazyCell;
use std::sync::Arc;

use serde_json::Value;

use super::admission::Refusal;
use super::prompt::{self, Callable, ToolSpec};
use super::repeats::StuckCalls;
use super::work::{HOLDS_REDACTED, Repeat, Subject};
use super::{FrameContext, Halt, Planned, Planner, Work};
use crate::error::Error;
use crate::journal::state::Turn;
use crate::journal::{Call, FinishReason, Id, Output, ToolStatus};
use crate::team::{Approval, BuiltInTool, Limits, OnError, Tool, ToolKind};

pub(super) struct ToolCall<'a> {
    pub id: Id,
    pub context: FrameContext<'a>,
    pub written: &'a Call,
    pub tool: &'a Tool,
}

impl<'a> Planner<'a> {
    /// Runs every call that is not a handoff, side by side.
    pub(super) fn run_tools(
        &mut self,
        context: FrameContext<'a>,
        turn: &'a Turn,
        tool_specs: &[ToolSpec<'a>],
    ) -> Planned<()> {
        let max_repeats = self.limits.max_repeats.unwrap_or(Limits::DEFAULT_REPEATS);
        let stuck = LazyCell::new(|| StuckCalls::in_view(&context.frame.view, max_repeats));

        let open = turn
            .message
            .calls
            .iter()
            .enumerate()
            .filter(|(_, call)| call.result.is_none());
        let all = self.together(open, |planner, (index, written)| {
            let id = turn.id.nth("c", index);
            let output = match (&turn.ending, prompt::find(tool_specs, &written.name)) {
                (FinishReason::CutOff(why), _) => refusal(format!(
                    "the reply was cut off ({why}), so this call was not run."
                )),
                (_, Some(Callable::Handoff(_))) => return Ok(()),
                _ if planner.state.call(&id).is_none()
                    && let Some(stopped) = stuck.stop(written) =>
                {
                    stopped
                }
                (_, Some(Callable::Tool(tool))) => planner.call(
                    &ToolCall {
                        id: id.clone(),
                        context,
                        written,
                        tool,
                    },
                    turn,
                    tool_specs,
                )?,
                (_, None) => refusal(super::handoff::why_not_offered(
                    context.agent,
                    &written.name,
                    tool_specs,
                )),
            };
            planner.record_result(id, index, output)
        });
        all?;
        self.check_no_fatal_error(turn, tool_specs)
    }

    fn call(
        &mut self,
        call: &ToolCall<'a>,
        turn: &Turn,
        tool_specs: &[ToolSpec<'a>],
    ) -> Planned<Output> {
        let Some(record) = self.state.call(&call.id) else {
            return Ok(match self.admit(call, turn, tool_specs)? {
                Refusal::BadArguments(why) => self.tell_of_error(
                    call,
                    &call.written.args().unwrap_or_default(),
                    ToolStatus::Refused,
                    &why,
                ),
                Refusal::Denied(why) => refusal(format!("the call was denied: {why}")),
            });
        };
        if call.tool.acts_outside() && !record.began && self.is_redacted(&record.args) {
            return Ok(refusal(HOLDS_REDACTED.into()));
        }

        let subject = Subject {
            agent: call.context.agent,
            name: &call.written.name,
            args: &record.args,
        };
        if let Some(reason) = &record.gate
            && let Err(rejection) = self.approval(&call.id.part("gate"), subject, reason)?
        {
            return Ok(Output::new(ToolStatus::Refused, rejection));
        }
        let mut output = match self.mock(call, record.gate.is_some())? {
            Some(output) => output,
            None => self.execute(call, subject)?,
        };
        if output.status.is_error() {
            output = self.tell_of_error(call, &record.args, output.status, &output.text);
        }
        let output = self.after_tool(call, &record.args, output)?;
        self.withhold_blocked_answer(call, output.shortened(call.tool.max_output))
    }

    /// In a test, a tool that is behind an approval runs only if the case insists.
    fn mock(&self, call: &ToolCall, was_gated: bool) -> Planned<Option<Output>> {
        let (Some(mocks), name) = (&self.state.start.mocks, &call.written.name) else {
            return Ok(None);
        };
        match self.mocked(name) {
            None if !mocks.real
                && (was_gated || !matches!(call.tool.approval, Approval::Never)) =>
            {
                Err(Halt::Abort(Error::usage(format!(
                    "`{name}` is behind an approval, so a test does not run it. Add `mock: {{{name}: ...}}` to the case, or `real: true`"
                ))))
            }
            mocked => Ok(mocked),
        }
    }

    pub(super) fn mocked(&self, name: &str) -> Option<Output> {
        Some(match self.state.start.mocks.as_ref()?.results.get(name)? {
            Ok(result) => Output::new(ToolStatus::Succeeded, result.as_str()),
            Err(error) => Output::new(ToolStatus::Failed, error.as_str()),
        })
    }

    fn execute(&mut self, call: &ToolCall<'a>, subject: Subject) -> Planned<Output> {
        let ToolCall { id, tool, .. } = call;
        let work = match &tool.kind {
            ToolKind::Agent(nested) => return self.run_as_tool(call, nested, subject.args),
            ToolKind::BuiltIn(BuiltInTool::AskUser) => return self.ask_user(call, subject),
            ToolKind::BuiltIn(tool) => Work::BuiltIn(*tool, self.policy(call.context)),
            ToolKind::Hosted(_) => {
                return Ok(Output::new(
                    ToolStatus::Refused,
                    "only the provider can run this tool",
                ));
            }
            ToolKind::Action(action) => Work::Action(action.clone()),
            ToolKind::Served { server, name } => Work::Served {
                server: *server,
                tool: name.clone(),
            },
        };
        let job = self.job(
            id,
            work,
            self.scope().with("args", subject.args),
            Arc::clone(subject.args),
            tool.max_output,
        );
        self.perform(
            job,
            Repeat {
                retries: tool.retries,
                unless_approved: (!tool.idempotent).then_some(subject),
            },
        )
    }

    fn ask_user(&mut self, call: &ToolCall<'a>, subject: Subject) -> Planned<Output> {
        let id = call.id.part("question");
        let decision = self.decision(
            &id,
            subject,
            subject.args["question"].as_str().unwrap_or_default(),
            true,
        )?;
        let Some(answer) = decision.reason.as_deref().filter(|_| decision.approved) else {
            return Ok(Output::new(ToolStatus::Refused, "the user did not answer"));
        };
        self.guard_answer_to_question(call.context, &id, answer)?;
        Ok(Output::new(ToolStatus::Succeeded, answer))
    }

    fn tell_of_error(
        &self,
        call: &ToolCall,
        args: &Value,
        status: ToolStatus,
        error: &str,
    ) -> Output {
        let reworded = match &call.tool.on_error {
            OnError::Template(template) => template
                .text(&self.scope().with("args", args).with("error", &error))
                .ok(),
            OnError::TellModel | OnError::Fail => None,
        };
        Output::new(
            status,
            reworded.unwrap_or_else(|| format!("Error: {error}")),
        )
    }

    /// Comes after all results are in, so that no sibling is cut short with an unknown outcome.
    fn check_no_fatal_error(&self, turn: &Turn, tool_specs: &[ToolSpec]) -> Planned<()> {
        for (call, output) in turn
            .message
            .results()
            .filter(|(_, output)| matches!(output.status, ToolStatus::Failed | ToolStatus::Unknown))
        {
            if let Some(Callable::Tool(Tool {
                on_error: OnError::Fail,
                ..
            })) = prompt::find(tool_specs, &call.name)
            {
                let why = output.text.trim_start_matches("Error: ");
                return Err(Halt::Abort(Error::tool(format!(
                    "the tool `{}` failed: {why}",
                    call.name
                ))));
            }
        }
        Ok(())
    }
}

pub(super) fn refusal(why: String) -> Output {
    Output::new(ToolStatus::Refused, format!("Error: {why}"))
}

//! A reply's tool calls, from the model's words to the results that it reads.

use std::cell::LazyCell;
use std::sync::Arc;

use serde_json::Value;

use super::admission::Refusal;
use super::brief::{self, Offer, Target};
use super::repeats::StuckCalls;
use super::work::{HOLDS_REDACTED, Repeat, Subject};
use super::{Flow, Halt, Here, Planner, Work};
use crate::failure::Kind;
use crate::run::state::Turn;
use crate::run::{Call, Ending, Fate, Id, Output};
use crate::team::{Approval, BuiltInTool, Limits, OnError, Tool, ToolKind};

pub(super) struct ToolCall<'a> {
    pub id: Id,
    pub here: Here<'a>,
    pub written: &'a Call,
    pub tool: &'a Tool,
}

impl<'a> Planner<'a> {
    /// Runs every call that is not a handoff, side by side.
    pub(super) fn run_tools(
        &mut self,
        here: Here<'a>,
        turn: &'a Turn,
        offers: &[Offer<'a>],
    ) -> Flow<()> {
        let max_repeats = self.limits.max_repeats.unwrap_or(Limits::DEFAULT_REPEATS);
        let stuck = LazyCell::new(|| StuckCalls::in_view(&here.frame.view, max_repeats));

        let open = turn
            .message
            .calls
            .iter()
            .enumerate()
            .filter(|(_, call)| call.result.is_none());
        let all = self.together(open, |planner, (index, written)| {
            let id = turn.id.nth("c", index);
            let output = match (&turn.ending, brief::find(offers, &written.name)) {
                (Ending::CutOff(why), _) => refusal(format!(
                    "the reply was cut off ({why}), so this call was not run."
                )),
                (_, Some(Target::Handoff(_))) => return Ok(()),
                _ if planner.state.call(&id).is_none()
                    && let Some(stopped) = stuck.stop(written) =>
                {
                    stopped
                }
                (_, Some(Target::Tool(tool))) => planner.call(
                    &ToolCall {
                        id: id.clone(),
                        here,
                        written,
                        tool,
                    },
                    turn,
                    offers,
                )?,
                (_, None) => refusal(super::handoff::why_not_offered(
                    here.agent,
                    &written.name,
                    offers,
                )),
            };
            planner.record_result(id, index, output)
        });
        all?;
        self.check_no_fatal_error(turn, offers)
    }

    fn call(&mut self, call: &ToolCall<'a>, turn: &Turn, offers: &[Offer<'a>]) -> Flow<Output> {
        let Some(record) = self.state.call(&call.id) else {
            return Ok(match self.admit(call, turn, offers)? {
                Refusal::BadArguments(why) => self.tell_of_error(
                    call,
                    &call.written.args().unwrap_or_default(),
                    Fate::Refused,
                    &why,
                ),
                Refusal::Denied(why) => refusal(format!("the call was denied: {why}")),
            });
        };
        if call.tool.acts_outside() && !record.began && self.is_redacted(&record.args) {
            return Ok(refusal(HOLDS_REDACTED.into()));
        }

        let subject = Subject {
            agent: call.here.agent,
            name: &call.written.name,
            args: &record.args,
        };
        if let Some(reason) = &record.gate
            && let Err(rejection) = self.approval(&call.id.part("gate"), subject, reason)?
        {
            return Ok(Output::new(Fate::Refused, rejection));
        }
        let mut output = match self.mock(call, record.gate.is_some())? {
            Some(output) => output,
            None => self.execute(call, subject)?,
        };
        if output.fate.is_error() {
            output = self.tell_of_error(call, &record.args, output.fate, &output.text);
        }
        let output = self.after_tool(call, &record.args, output)?;
        self.withhold_blocked_answer(call, output.shortened(call.tool.max_output))
    }

    /// In a test, a tool that is behind an approval runs only if the case insists.
    fn mock(&self, call: &ToolCall, was_gated: bool) -> Flow<Option<Output>> {
        let (Some(rehearsal), name) = (&self.state.start.rehearsal, &call.written.name) else {
            return Ok(None);
        };
        match self.mocked(name) {
            None if !rehearsal.real && (was_gated || !matches!(call.tool.approval, Approval::Never)) => Err(Halt::Abort(Kind::Usage.because(format!(
                "`{name}` is behind an approval, so a test does not run it. Add `mock: {{{name}: ...}}` to the case, or `real: true`"
            )))),
            mocked => Ok(mocked),
        }
    }

    pub(super) fn mocked(&self, name: &str) -> Option<Output> {
        Some(
            match self.state.start.rehearsal.as_ref()?.mocks.get(name)? {
                Ok(result) => Output::new(Fate::Succeeded, result.as_str()),
                Err(error) => Output::new(Fate::Failed, error.as_str()),
            },
        )
    }

    fn execute(&mut self, call: &ToolCall<'a>, subject: Subject) -> Flow<Output> {
        let ToolCall { id, tool, .. } = call;
        let work = match &tool.kind {
            ToolKind::Agent(nested) => return self.run_as_tool(call, nested, subject.args),
            ToolKind::BuiltIn(BuiltInTool::AskUser) => return self.ask_user(call, subject),
            ToolKind::BuiltIn(tool) => Work::BuiltIn(*tool, self.policy(call.here)),
            ToolKind::Hosted(_) => {
                return Ok(Output::new(
                    Fate::Refused,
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

    fn ask_user(&mut self, call: &ToolCall<'a>, subject: Subject) -> Flow<Output> {
        let id = call.id.part("question");
        let decision = self.decision(
            &id,
            subject,
            subject.args["question"].as_str().unwrap_or_default(),
            true,
        )?;
        let Some(answer) = decision.reason.as_deref().filter(|_| decision.approved) else {
            return Ok(Output::new(Fate::Refused, "the user did not answer"));
        };
        self.guard_answer_to_question(call.here, &id, answer)?;
        Ok(Output::new(Fate::Succeeded, answer))
    }

    fn tell_of_error(&self, call: &ToolCall, args: &Value, fate: Fate, error: &str) -> Output {
        let reworded = match &call.tool.on_error {
            OnError::Template(template) => template
                .text(&self.scope().with("args", args).with("error", &error))
                .ok(),
            OnError::TellModel | OnError::Fail => None,
        };
        Output::new(fate, reworded.unwrap_or_else(|| format!("Error: {error}")))
    }

    /// Comes after all results are in, so that no sibling is cut short with an unknown outcome.
    fn check_no_fatal_error(&self, turn: &Turn, offers: &[Offer]) -> Flow<()> {
        for (call, output) in turn
            .message
            .results()
            .filter(|(_, output)| matches!(output.fate, Fate::Failed | Fate::Unknown))
        {
            if let Some(Target::Tool(Tool {
                on_error: OnError::Fail,
                ..
            })) = brief::find(offers, &call.name)
            {
                let why = output.text.trim_start_matches("Error: ");
                return Err(Halt::Abort(
                    Kind::Tool.because(format!("the tool `{}` failed: {why}", call.name)),
                ));
            }
        }
        Ok(())
    }
}

pub(super) fn refusal(why: String) -> Output {
    Output::new(Fate::Refused, format!("Error: {why}"))
}

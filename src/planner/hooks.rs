//! Runs the team's and the agent's hooks.
//!
//! Hooks that decide fail closed: one that fails, hangs or prints something unexpected denies.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::approval::{ApprovalSubject, ApprovalVerdict};
use super::attempts::JobResult;
use super::context::{FrameContext, ToolCall};
use super::{Job, Planned, Planner};
use crate::journal::{Id, Output, Report, Segment, State, Status, ToolStatus};
use crate::team::{Checks, Hook, Team, as_text};
use crate::text;

/// The JSON object that a tool hook prints. Empty output stands for the default, which allows.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct HookResponse {
    #[serde(default)]
    decision: HookDecision,
    reason: Option<String>,
    /// Replacement arguments, from a `before_tool` hook.
    args: Option<Value>,
    /// A replacement result, from an `after_tool` hook.
    result: Option<Value>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum HookDecision {
    #[default]
    Allow,
    Deny,
    /// A person must approve.
    Ask,
}

/// What one tool hook has ruled.
enum HookVerdict {
    /// The hook allows the call, or asks for approval.
    Proceed(HookResponse),
    /// The hook denied the call, failed or printed something unexpected.
    Denied(String),
}

/// What the `before_tool` hooks together have ruled.
pub(super) enum BeforeToolVerdict {
    /// No hook denied the call.
    Allowed {
        /// The arguments as the hooks left them.
        args: Value,
        /// The reason why a hook wants a person to approve the call, if one does.
        approval_reason: Option<String>,
    },
    /// The call is denied for this reason.
    Denied(String),
}

impl HookResponse {
    /// Parses the output of `hook`, or returns why it is not a response.
    fn parse(hook: &Hook, output: &str) -> Result<Self, String> {
        if output.trim().is_empty() {
            return Ok(Self::default());
        }

        let object = serde_json::from_str::<Map<_, _>>(output);
        object.and_then(Self::deserialize).map_err(|error| {
            format!(
                "the hook `{}` did not answer with a decision ({})",
                hook.action.label(),
                text::excerpt(&error.to_string(), 200)
            )
        })
    }
}

impl<'a> Planner<'a> {
    /// Returns the hooks of one kind that cover `call`: the team's, then the agent's.
    fn tool_hooks(&self, call: &ToolCall<'a>, kind: fn(&Checks) -> &Vec<Hook>) -> Vec<&'a Hook> {
        let of_team = kind(&self.team.checks);
        let of_agent = kind(&call.context.agent.checks);
        of_team
            .iter()
            .chain(of_agent)
            .filter(|hook| hook.covers(&call.written.name) || hook.covers(call.tool.own_name()))
            .collect()
    }

    /// Runs one `before_tool` or `after_tool` hook.
    fn run_tool_hook(&mut self, id: &Id, hook: &Hook, input: Value) -> Planned<HookVerdict> {
        let output = match self.run_idempotent_action(id, &hook.action, input)? {
            JobResult::Succeeded(output) => output,
            JobResult::Failed(reason) => return Ok(HookVerdict::Denied(reason)),
        };
        let response = match HookResponse::parse(hook, &output) {
            Ok(response) => response,
            Err(reason) => return Ok(HookVerdict::Denied(reason)),
        };

        if response.decision == HookDecision::Deny {
            let reason = response
                .reason
                .unwrap_or_else(|| "a hook did not allow it".into());
            return Ok(HookVerdict::Denied(reason));
        }
        Ok(HookVerdict::Proceed(response))
    }

    /// Runs the `before_tool` hooks in order, each on the arguments that the one before left.
    pub(super) fn before_tool(
        &mut self,
        call: &ToolCall<'a>,
        mut args: Value,
    ) -> Planned<BeforeToolVerdict> {
        let hooks = self.tool_hooks(call, |checks| &checks.before_tool);
        let mut approval_reason = None;

        for (index, hook) in hooks.into_iter().enumerate() {
            let id = Segment::before_tool_hook(index).under(&call.id);
            let input = json!({
                "agent": call.context.agent.name,
                "tool": call.written.name,
                "args": args,
            });
            let response = match self.run_tool_hook(&id, hook, input)? {
                HookVerdict::Proceed(response) => response,
                HookVerdict::Denied(reason) => return Ok(BeforeToolVerdict::Denied(reason)),
            };

            if response.result.is_some() {
                let reason = "a `before_tool` hook cannot give a `result`";
                return Ok(BeforeToolVerdict::Denied(reason.into()));
            }
            if response.decision == HookDecision::Ask && approval_reason.is_none() {
                let reason = response.reason;
                approval_reason = Some(reason.unwrap_or_else(|| "a hook asks for approval".into()));
            }
            if let Some(changed) = response.args {
                args = match self.prepare_args(call.tool, changed) {
                    Ok(prepared) => prepared,
                    Err(reason) => {
                        let reason = format!("a hook gave it {reason}");
                        return Ok(BeforeToolVerdict::Denied(reason));
                    }
                };
            }
        }
        Ok(BeforeToolVerdict::Allowed {
            args,
            approval_reason,
        })
    }

    /// Runs the `after_tool` hooks in order. Returns the output as they replaced or withheld it.
    pub(super) fn after_tool(
        &mut self,
        call: &ToolCall<'a>,
        args: &Value,
        mut output: Output,
    ) -> Planned<Output> {
        let hooks = self.tool_hooks(call, |checks| &checks.after_tool);

        for (index, hook) in hooks.into_iter().enumerate() {
            let id = Segment::after_tool_hook(index).under(&call.id);
            let input = json!({
                "agent": call.context.agent.name,
                "tool": call.written.name,
                "args": args,
                "result": output.text,
            });
            let response = match self.run_tool_hook(&id, hook, input)? {
                HookVerdict::Proceed(response) => response,
                HookVerdict::Denied(reason) => return Ok(withheld(&output, &reason)),
            };

            if response.decision == HookDecision::Ask {
                let subject = ApprovalSubject {
                    agent: call.context.agent,
                    name: &call.written.name,
                    args: &args.clone().into(),
                    tool: Some(call.tool),
                };
                let reason = format!(
                    "it has run; approve to pass its result on. {}",
                    response.reason.as_deref().unwrap_or("")
                );
                let verdict = self.await_approval(
                    &Segment::approval().under(&id),
                    subject,
                    reason.trim_end(),
                )?;
                if let ApprovalVerdict::Rejected(rejection) = verdict {
                    return Ok(withheld(&output, &rejection));
                }
            }
            if let Some(result) = response.result {
                output = Output::new(output.status, as_text(result));
            }
        }
        Ok(output)
    }

    /// Runs the `before_finish` hooks. Returns the reason if one sends the agent back to work.
    ///
    /// `source` is the turn or the call that produced the answer.
    pub(super) fn before_finish(
        &mut self,
        context: FrameContext<'a>,
        source: &Id,
        answer: &Value,
    ) -> Planned<Option<String>> {
        let of_team = context.team_checks_if_root(&self.team.checks.before_finish);
        let hooks = of_team.iter().chain(&context.agent.checks.before_finish);

        for (index, hook) in hooks.enumerate() {
            let id = Segment::before_finish_hook(index).under(source);
            let input = json!({
                "agent": context.agent.name,
                "input": context.frame.latest_message(),
                "final_output": answer,
            });
            if let JobResult::Failed(reason) =
                self.run_idempotent_action(&id, &hook.action, input)?
            {
                return Ok(Some(reason));
            }
        }
        Ok(None)
    }
}

/// Returns what the model reads in place of an output that an `after_tool` hook has denied.
fn withheld(output: &Output, reason: &str) -> Output {
    let status = if output.status.is_error() {
        output.status
    } else {
        ToolStatus::Withheld
    };
    let message = format!("the tool ran, but its result was withheld: {reason}");
    Output::error(status, &message)
}

/// Returns the jobs of the `on_pause` or `on_end` hooks of the team and of the agent in charge.
pub fn notifications(team: &Team, state: &State, report: &Report) -> Vec<Job> {
    let last_agent = report.last_agent.as_ref();
    let agent_checks = last_agent
        .and_then(|name| team.find(name).ok())
        .map(|agent| &team[agent].checks);
    let all_checks = [&team.checks].into_iter().chain(agent_checks);
    let hooks = all_checks.flat_map(|checks| match report.status {
        Status::Paused | Status::Escalated => &checks.on_pause,
        _ => &checks.on_end,
    });

    let planner = Planner::new(team, state);
    let stop_id = Segment::stop(state.length).under(&Id::root());
    let mut jobs = Vec::new();
    for (index, hook) in hooks.enumerate() {
        let id = Segment::notification_hook(index).under(&stop_id);
        jobs.push(planner.job_with_fields(&id, &hook.action, json!(report)));
    }
    jobs
}

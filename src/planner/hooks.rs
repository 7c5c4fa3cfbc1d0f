//! Runs the team's and the agent's hooks.
//!
//! Hooks that decide fail closed: one that fails, hangs or prints something unexpected denies.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::approval::ApprovalSubject;
use super::context::{FrameContext, ToolCall};
use super::{Job, Planned, Planner};
use crate::journal::{Id, Output, Report, State, Status, ToolStatus};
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

    /// Runs a tool hook. Returns its response, or the reason for a denial.
    fn run_tool_hook(
        &mut self,
        id: &Id,
        hook: &Hook,
        input: Value,
    ) -> Planned<Result<HookResponse, String>> {
        let output = self.run_check(id, &hook.action, input)?;
        let verdict = match output.and_then(|output| HookResponse::parse(hook, &output)) {
            Ok(response) if response.decision == HookDecision::Deny => {
                let reason = response.reason;
                Err(reason.unwrap_or_else(|| "a hook did not allow it".into()))
            }
            other => other,
        };
        Ok(verdict)
    }

    /// Runs the `before_tool` hooks in order, each on the arguments that the one before left.
    pub(super) fn before_tool(
        &mut self,
        call: &ToolCall<'a>,
        mut args: Value,
    ) -> Planned<Result<(Value, Option<String>), String>> {
        let hooks = self.tool_hooks(call, |checks| &checks.before_tool);
        let mut gate = None;

        for (index, hook) in hooks.into_iter().enumerate() {
            let id = call.id.nth("before", index);
            let input = json!({
                "agent": call.context.agent.name,
                "tool": call.written.name,
                "args": args,
            });
            let response = match self.run_tool_hook(&id, hook, input)? {
                Ok(response) => response,
                Err(reason) => return Ok(Err(reason)),
            };

            if response.result.is_some() {
                let reason = "a `before_tool` hook cannot give a `result`";
                return Ok(Err(reason.into()));
            }
            if response.decision == HookDecision::Ask && gate.is_none() {
                let reason = response.reason;
                gate = Some(reason.unwrap_or_else(|| "a hook asks for approval".into()));
            }
            if let Some(changed) = response.args {
                args = match self.prepare_args(call.tool, changed) {
                    Ok(prepared) => prepared,
                    Err(reason) => return Ok(Err(format!("a hook gave it {reason}"))),
                };
            }
        }
        Ok(Ok((args, gate)))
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
            let id = call.id.nth("after", index);
            let input = json!({
                "agent": call.context.agent.name,
                "tool": call.written.name,
                "args": args,
                "result": output.text,
            });
            let response = match self.run_tool_hook(&id, hook, input)? {
                Ok(response) => response,
                Err(reason) => return Ok(withheld(&output, &reason)),
            };

            if response.decision == HookDecision::Ask {
                let subject = ApprovalSubject {
                    agent: call.context.agent,
                    name: &call.written.name,
                    args: &args.clone().into(),
                };
                let reason = format!(
                    "it has run; approve to pass its result on. {}",
                    response.reason.as_deref().unwrap_or("")
                );
                let verdict = self.await_approval(&id.part("gate"), subject, reason.trim_end())?;
                if let Err(rejection) = verdict {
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
            let id = source.nth("finish", index);
            let input = json!({
                "agent": context.agent.name,
                "input": context.frame.latest_message(),
                "final_output": answer,
            });
            if let Err(reason) = self.run_check(&id, &hook.action, input)? {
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
    let message = format!("Error: the tool ran, but its result was withheld: {reason}");
    Output::new(status, message)
}

/// Returns the jobs of the `on_pause` or `on_end` hooks of the team and of the agent in charge.
pub fn notifications(team: &Team, state: &State, report: &Report) -> Vec<Job> {
    // Staff are not to be told of what happens in a test.
    if state.start.mocks.is_some() {
        return Vec::new();
    }

    let last_agent = report.last_agent.as_ref();
    let agent_checks = last_agent
        .and_then(|name| team.find(name).ok())
        .map(|agent| &team[agent].checks);
    let all_checks = [&team.checks].into_iter().chain(agent_checks);
    let hooks = all_checks.flat_map(|checks| match report.status {
        Status::Paused => &checks.on_pause,
        _ => &checks.on_end,
    });

    let planner = Planner::new(team, state);
    let stop_id = Id::root().nth("stop", state.length);
    let mut jobs = Vec::new();
    for (index, hook) in hooks.enumerate() {
        let id = stop_id.nth("h", index);
        jobs.push(planner.job_with_fields(&id, &hook.action, json!(report)));
    }
    jobs
}

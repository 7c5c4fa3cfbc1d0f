//! Hooks. One that decides, and fails, hangs or says something unexpected, denies.

use serde::Deserialize;
use serde_json::{Value, json};

use super::call::ToolCall;
use super::{FrameContext, Job, Planned, Planner};
use crate::journal::{Id, Output, Report, State, Status, ToolStatus};
use crate::team::{Checks, Hook, Team, as_text};
use crate::text;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Ruling {
    #[serde(default)]
    decision: HookDecision,
    reason: Option<String>,
    args: Option<Value>,
    result: Option<Value>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum HookDecision {
    #[default]
    Allow,
    Deny,
    Ask,
}

impl<'a> Planner<'a> {
    fn tool_hooks(&self, call: &ToolCall<'a>, kind: fn(&Checks) -> &Vec<Hook>) -> Vec<&'a Hook> {
        let all = kind(&self.team.checks)
            .iter()
            .chain(kind(&call.context.agent.checks));
        all.filter(|hook| hook.covers(&call.written.name) || hook.covers(call.tool.own_name()))
            .collect()
    }

    /// The hook's ruling, or the reason for a denial.
    fn ruling(&mut self, id: &Id, hook: &Hook, input: Value) -> Planned<Result<Ruling, String>> {
        let read = |output: std::sync::Arc<str>| {
            if output.trim().is_empty() {
                return Ok(Ruling::default());
            }
            let object = serde_json::from_str::<serde_json::Map<_, _>>(&output);
            let ruling = object.and_then(Ruling::deserialize).map_err(|error| {
                format!(
                    "the hook `{}` did not answer with a decision ({})",
                    hook.action.label(),
                    text::excerpt(&error.to_string(), 200)
                )
            })?;
            match ruling.decision {
                HookDecision::Deny => Err(ruling
                    .reason
                    .unwrap_or_else(|| "a hook did not allow it".into())),
                _ => Ok(ruling),
            }
        };
        Ok(self.consult(id, &hook.action, input)?.and_then(read))
    }

    /// Gives the arguments as the hooks left them, and why a hook wants a person to be asked.
    pub(super) fn before_tool(
        &mut self,
        call: &ToolCall<'a>,
        mut args: Value,
    ) -> Planned<Result<(Value, Option<String>), String>> {
        let mut gate = None;
        for (index, hook) in self
            .tool_hooks(call, |checks| &checks.before_tool)
            .into_iter()
            .enumerate()
        {
            let input =
                json!({"agent": call.context.agent.name, "tool": call.written.name, "args": args});
            let ruling = match self.ruling(&call.id.nth("before", index), hook, input)? {
                Ok(Ruling {
                    result: Some(_), ..
                }) => {
                    return Ok(Err("a `before_tool` hook cannot give a `result`".into()));
                }
                Ok(ruling) => ruling,
                Err(why) => return Ok(Err(why)),
            };
            if ruling.decision == HookDecision::Ask {
                gate = gate
                    .or(ruling.reason)
                    .or_else(|| Some("a hook asks for approval".into()));
            }
            match ruling.args.map(|changed| self.prepare(call.tool, changed)) {
                Some(Ok(changed)) => args = changed,
                Some(Err(why)) => return Ok(Err(format!("a hook gave it {why}"))),
                None => {}
            }
        }
        Ok(Ok((args, gate)))
    }

    pub(super) fn after_tool(
        &mut self,
        call: &ToolCall<'a>,
        args: &Value,
        mut output: Output,
    ) -> Planned<Output> {
        for (index, hook) in self
            .tool_hooks(call, |checks| &checks.after_tool)
            .into_iter()
            .enumerate()
        {
            let id = call.id.nth("after", index);
            let input = json!({"agent": call.context.agent.name, "tool": call.written.name, "args": args, "result": output.text});
            let ruling = match self.ruling(&id, hook, input)? {
                Ok(ruling) if ruling.decision == HookDecision::Ask => {
                    let subject = super::work::Subject {
                        agent: call.context.agent,
                        name: &call.written.name,
                        args: &args.clone().into(),
                    };
                    let reason = format!(
                        "it has run; approve to pass its result on. {}",
                        ruling.reason.as_deref().unwrap_or("")
                    );
                    self.approval(&id.part("gate"), subject, reason.trim_end())?
                        .map(|()| ruling)
                }
                other => other,
            };
            match ruling {
                Ok(Ruling {
                    result: Some(result),
                    ..
                }) => output = Output::new(output.status, as_text(result)),
                Ok(_) => {}
                Err(why) => {
                    let status = if output.status.is_error() {
                        output.status
                    } else {
                        ToolStatus::Withheld
                    };
                    return Ok(Output::new(
                        status,
                        format!("Error: the tool ran, but its result was withheld: {why}"),
                    ));
                }
            }
        }
        Ok(output)
    }

    /// Gives the reason if a hook sends the agent back to work.
    pub(super) fn before_finish(
        &mut self,
        context: FrameContext<'a>,
        turn: &Id,
        answer: &Value,
    ) -> Planned<Option<String>> {
        let of_team = self
            .team
            .checks
            .before_finish
            .iter()
            .filter(|_| context.id.is_root());
        for (index, hook) in of_team
            .chain(&context.agent.checks.before_finish)
            .enumerate()
        {
            let input = json!({"agent": context.agent.name, "input": context.frame.latest_message(), "final_output": answer});
            if let Err(why) = self.consult(&turn.nth("finish", index), &hook.action, input)? {
                return Ok(Some(why));
            }
        }
        Ok(None)
    }
}

/// The jobs of the `on_pause` or `on_end` hooks of the team and of the agent in charge.
pub fn notifications(team: &Team, state: &State, report: &Report) -> Vec<Job> {
    let agent = report
        .last_agent
        .as_ref()
        .and_then(|name| team.find(name).ok());
    let checks = [&team.checks]
        .into_iter()
        .chain(agent.map(|agent| &team[agent].checks));
    let hooks = checks.flat_map(|checks| {
        if report.status == Status::Paused {
            &checks.on_pause
        } else {
            &checks.on_end
        }
    });
    let (planner, stop) = (
        Planner::new(team, state),
        Id::root().nth("stop", state.length),
    );
    let job = |(index, hook): (usize, &Hook)| {
        planner.job_with_names(&stop.nth("h", index), &hook.action, json!(report))
    };
    // Staff are not to be told of what happens in a test.
    hooks
        .filter(|_| state.start.mocks.is_none())
        .enumerate()
        .map(job)
        .collect()
}

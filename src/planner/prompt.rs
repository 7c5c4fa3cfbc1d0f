//! Builds what an agent is told and offered in one request.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::json;

use super::attempts::JobResult;
use super::callable::ToolSpec;
use super::context::{ConditionCall, FrameContext};
use super::model_request::Prompt;
use super::tool_specs::find_callable;
use super::{Effect, Halt, Job, Planned, Planner, Work, repeats};
use crate::error::Error;
use crate::journal::{Id, Segment, ToolStatus};
use crate::team::{
    Action, ActionKind, Agent, Condition, InstructionPart, Instructions, ToolChoice, names,
    skill_catalog,
};
use crate::yaml::Problem;

impl<'a> Planner<'a> {
    /// Builds the prompt for the frame's next turn.
    pub(super) fn prompt(&mut self, context: FrameContext<'a>) -> Planned<Prompt<'a>> {
        let FrameContext { agent, frame, .. } = context;
        let mut tool_specs = self.tool_specs(agent, &[])?;
        self.check_named_tools_exist(agent, &tool_specs)?;
        let hidden_tools = self.hide_unavailable(context, &mut tool_specs);

        let tool_choice = match &agent.settings.tool_choice {
            Some(_) if frame.have_called.contains(&agent.name) => None,
            Some(ToolChoice::Tool(name)) if find_callable(&tool_specs, name).is_none() => None,
            choice => choice.as_ref(),
        };
        let reformatting =
            frame.format_corrections > 0 && frame.turn.is_none() && !agent.must_hand_off;

        let mut instructions = self.instructions(agent)?;
        if !agent.skills.is_empty() {
            let with_skills = format!("{instructions}\n\n{}", skill_catalog(&agent.skills));
            instructions = with_skills.trim_start().to_owned().into();
        }

        Ok(Prompt {
            agent,
            instructions,
            tool_specs,
            hidden_tools,
            tool_choice,
            needs_call: agent.must_hand_off,
            output: context.output_schema(),
            reformatting,
        })
    }

    /// Removes from `tool_specs` what may not be offered in this turn, and returns those names.
    fn hide_unavailable(
        &self,
        context: FrameContext<'a>,
        tool_specs: &mut Vec<ToolSpec<'a>>,
    ) -> Vec<String> {
        let stopped: Vec<_> = repeats::just_stopped(&context.frame.view)
            .map(|call| call.name.as_str())
            .collect();

        let is_stuck_again = repeats::is_stuck_again(context);

        let mut hidden_tools = Vec::new();
        tool_specs.retain(|spec| {
            let when = spec.callable.when();
            let is_offered = when.is_none_or(|when| self.when_holds(when))
                && !is_stuck_again
                && !stopped.contains(&&*spec.name)
                && !self.is_forbidden_hosted_tool(context, spec);
            if !is_offered {
                hidden_tools.push(spec.name.to_string());
            }
            is_offered
        });
        hidden_tools
    }

    /// Returns the agent's instructions, rendered from its templates or fetched from its server.
    fn instructions(&mut self, agent: &'a Agent) -> Planned<Cow<'a, str>> {
        let abort = |reason: String| {
            let message = format!(
                "the instructions of {} cannot be filled in: {reason}",
                agent.name
            );
            let help = "check the names that they use, and the run's vars";
            Halt::Abort(Problem::new(&agent.span, message, help).into())
        };

        match &agent.instructions {
            None => Ok("".into()),
            Some(Instructions::Parts(parts)) => {
                if let [InstructionPart::Text(only)] = parts.as_slice()
                    && let Some(constant) = only.constant()
                {
                    return Ok(constant.into());
                }

                let texts =
                    self.join_all(
                        parts.iter().enumerate(),
                        |planner, (index, part)| match part {
                            InstructionPart::Text(template) => {
                                template.text(&planner.scope()).map_err(abort)
                            }
                            InstructionPart::Action(action) => {
                                planner.run_instruction_action(agent, index, action)
                            }
                        },
                    )?;
                Ok(texts.join("\n\n").into())
            }
            Some(Instructions::Prompt { server, name, args }) => {
                let id = instructions_id(agent);
                let work = Work::McpPrompt {
                    server: *server,
                    name: name.clone(),
                };
                let args = args.value(&self.scope()).map_err(abort)?;
                let job = self.job(&id, work, self.scope(), args.into(), usize::MAX);

                match self.perform_shared(job)? {
                    JobResult::Succeeded(text) => Ok(text.to_string().into()),
                    JobResult::Failed(reason) => Err(abort(reason)),
                }
            }
        }
    }

    /// Returns the output of the action at `index` in the agent's instructions. Its id is the same
    /// in every frame and turn, so it runs once a run.
    fn run_instruction_action(
        &mut self,
        agent: &Agent,
        index: usize,
        action: &Arc<Action>,
    ) -> Planned<String> {
        let id = Segment::instruction_part(index).under(&instructions_id(agent));
        let start = &self.state.start;

        // A GET would put its input in the URL, and so in the server's log.
        let input = match &action.kind {
            ActionKind::Http(_) if action.is_idempotent() => json!({}),
            _ => json!({
                "agent": agent.name,
                "vars": start.vars,
                "state": self.visible_state.values,
                "session": start.session,
            }),
        };
        let mut job = self.job_with_fields(&id, action, input);
        job.scope = job.scope.with("agent", &agent.name);

        match self.perform_shared(job)? {
            JobResult::Succeeded(text) => Ok(text.to_string()),
            JobResult::Failed(reason) => Err(Halt::Abort(Error::tool(format!(
                "the action at {} in the instructions of {} failed: {reason}",
                action.span, agent.name
            )))),
        }
    }

    /// Performs a job of the instructions, which several frames may need in the same pass.
    fn perform_shared(&mut self, job: Job) -> Planned<JobResult> {
        let is_same =
            |effect: &Effect| matches!(effect, Effect::Perform(due) if due.call_id == job.call_id);
        if self.effects.iter().any(is_same) {
            return Err(Halt::Wait);
        }
        self.perform_idempotent(job)
    }

    /// Evaluates the `when` of a tool or handoff.
    ///
    /// Only calls that succeeded can unlock a tool, and a condition that fails hides it.
    pub(super) fn when_holds(&self, when: &Condition) -> bool {
        let mut scope = self.scope();
        if when.reads_calls {
            let calls = self.state.calls.iter();
            let succeeded: Vec<_> = calls
                .filter(|call| call.status == Some(ToolStatus::Succeeded))
                .map(|call| ConditionCall::new(&call.tool, &call.args))
                .collect();
            scope = scope.with("calls", &succeeded);
        }
        when.holds(&scope).unwrap_or(false)
    }
}

/// Returns the id under which the work for an agent's instructions is recorded.
fn instructions_id(agent: &Agent) -> Id {
    Segment::instructions(names::key(&agent.name)).under(&Id::root())
}

//! Runs agents inside other agents' turns: each gets a frame of its own, and control returns.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::attempts::JobResult;
use super::context::{FrameContext, FrameOptions, ToolCall};
use super::{Halt, Planned, Planner, Work};
use crate::error::Error;
use crate::journal::{Event, Id, Message, Output, Segment, ToolStatus};
use crate::team::{AgentId, AsTool, Limits, as_text};
use crate::text;

/// How a child frame begins.
pub(super) enum Opening {
    /// The child can start.
    Ready {
        /// Its first message.
        message: String,
        /// Whether it sees its parent's conversation.
        inherits: bool,
    },
    /// Its first message could not be built, for this reason.
    Failed(String),
}

/// How a child frame has ended. Its failure does not halt the parent, which decides what it means.
pub(super) enum NestedResult<'a> {
    /// The child finished with this answer.
    Answered(&'a Value),
    /// The child failed, or could not be started.
    Failed(Error),
}

impl<'a> Planner<'a> {
    /// Runs `agent` in the child frame `id`.
    ///
    /// `opening` is called only while the frame is not open yet.
    pub(super) fn run_nested(
        &mut self,
        parent: FrameContext<'a>,
        id: &Id,
        agent: AgentId,
        options: FrameOptions<'a>,
        opening: impl FnOnce(&mut Self) -> Planned<Opening>,
    ) -> Planned<NestedResult<'a>> {
        let agent = &self.team[agent].name;
        if self.state.frames.contains_key(id) {
            return match self.run_frame(id, options) {
                Ok(answer) => Ok(NestedResult::Answered(answer)),
                Err(Halt::Fail(error)) => {
                    let message = format!("{agent} could not finish: {error}");
                    Ok(NestedResult::Failed(Error::new(error.kind, message)))
                }
                Err(halt) => Err(halt),
            };
        }

        let limit = self.limits.max_depth.unwrap_or(Limits::DEFAULT_DEPTH);
        if parent.frame.depth >= limit {
            let message = format!(
                "{agent} was not started: agents may not nest deeper than max_depth ({limit})"
            );
            return Ok(NestedResult::Failed(Error::budget(message)));
        }

        match opening(self)? {
            Opening::Ready { message, inherits } => {
                // A first step's message is the user's own, which the history already ends with.
                let last = parent.frame.view.last().and_then(Message::as_user);
                let is_step = !parent.agent.steps.is_empty();
                let repeats_last =
                    inherits && is_step && last.is_some_and(|last| last.text == message);

                self.record(Event::Opened {
                    frame: id.clone(),
                    agent: agent.clone(),
                    message,
                    inherits,
                    repeats_last,
                })
            }
            Opening::Failed(reason) => Ok(NestedResult::Failed(Error::tool(reason))),
        }
    }

    /// Runs a call of an agent that is offered as a tool.
    pub(super) fn run_as_tool(
        &mut self,
        call: &ToolCall<'a>,
        nested: &'a AsTool,
        args: &Arc<Value>,
    ) -> Planned<Output> {
        let frame_id = Segment::child_frame().under(&call.id);
        let options = FrameOptions {
            max_turns: nested.max_turns,
            ..FrameOptions::default()
        };
        let opening = |planner: &mut Self| planner.build_opening(call, nested, args);

        match self.run_nested(call.context, &frame_id, nested.agent, options, opening)? {
            NestedResult::Answered(answer) => self.extract_output(call, nested, &frame_id, answer),
            NestedResult::Failed(error) => Ok(self.failure_output(&frame_id, error.message)),
        }
    }

    /// Returns the output of a call whose child frame failed.
    ///
    /// A child that failed after its tools had effects is not simply safe to call again, so the
    /// outcome of the call is then unknown.
    fn failure_output(&self, frame_id: &Id, reason: String) -> Output {
        let is_idempotent = |name: &str| {
            let mut tools = self.team.all_tools();
            tools.any(|tool| tool.name() == name && tool.idempotent)
        };

        let mut tools_with_effects = BTreeSet::new();
        for (id, &index) in &self.state.call_index {
            let call = &self.state.calls[index];
            if id.is_inside(frame_id) && call.began && !is_idempotent(&call.tool) {
                tools_with_effects.insert(&call.tool);
            }
        }
        if tools_with_effects.is_empty() {
            return Output::new(ToolStatus::Failed, reason);
        }

        let tools = text::quoted_list(tools_with_effects);
        let message = format!("{reason}. It had already run {tools}, and those effects stand.");
        Output::new(ToolStatus::Unknown, message)
    }

    /// Builds the child's first message from `args`, through the `input_builder` if there is one.
    fn build_opening(
        &mut self,
        call: &ToolCall,
        nested: &AsTool,
        args: &Arc<Value>,
    ) -> Planned<Opening> {
        let inherits = nested.propagate_session;
        let Some(builder) = &nested.input_builder else {
            // Bound values would be lost in a bare string, so with them the child gets JSON.
            let input = match &nested.argument {
                Some(name) if call.tool.bind.is_empty() => &args[name],
                _ => &**args,
            };
            let message = as_text(input.clone());
            return Ok(Opening::Ready { message, inherits });
        };

        let id = Segment::input_builder().under(&call.id);
        let work = Work::Action(builder.clone());
        let scope = self.scope().with("args", args);
        let job = self.job(&id, work, scope, args.clone(), usize::MAX >> 1);
        match self.perform_idempotent(job)? {
            JobResult::Succeeded(message) => Ok(Opening::Ready {
                message: message.to_string(),
                inherits,
            }),
            JobResult::Failed(reason) => Ok(Opening::Failed(format!(
                "its input_builder failed: {reason}"
            ))),
        }
    }

    /// Turns the child's answer into the call's output, through the `output_extractor` if there is
    /// one.
    fn extract_output(
        &mut self,
        call: &ToolCall,
        nested: &AsTool,
        frame_id: &Id,
        answer: &Value,
    ) -> Planned<Output> {
        let Some(extractor) = &nested.output_extractor else {
            return Ok(Output::new(ToolStatus::Succeeded, as_text(answer.clone())));
        };

        let child = &self.state.frames[frame_id];
        let all_steps = self.state.steps.iter();
        let steps: Vec<_> = all_steps
            .filter(|step| step.id.is_inside(frame_id))
            .collect();
        let input = json!({
            "final_output": answer,
            "last_agent": child.agent(),
            "steps": steps,
        });

        let id = Segment::output_extractor().under(&call.id);
        match self.run_action_on_messages(&id, extractor, input, &child.view)? {
            JobResult::Succeeded(text) => Ok(Output::new(ToolStatus::Succeeded, text)),
            JobResult::Failed(reason) => {
                let reason = format!("its output_extractor failed: {reason}");
                Ok(self.failure_output(frame_id, reason))
            }
        }
    }
}

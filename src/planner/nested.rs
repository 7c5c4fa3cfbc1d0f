//! Agents inside other agents' turns: each gets a frame of its own, and control returns.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::call::ToolCall;
use super::work::{Repeat, into_result};
use super::{FrameContext, FrameOptions, Halt, Planned, Planner, Work};
use crate::error::Error;
use crate::journal::{Event, Id, Output, ToolStatus, view};
use crate::team::{AgentId, AsTool, Limits, as_text};
use crate::text;

/// A child's first message, and whether it sees its parent's conversation; or why it has none.
type Opening = Result<(String, bool), String>;

impl<'a> Planner<'a> {
    /// Runs `agent` in the child frame `id`. Gives its answer, or why there is none.
    pub(super) fn nest(
        &mut self,
        parent: FrameContext<'a>,
        id: &Id,
        agent: AgentId,
        options: FrameOptions<'a>,
        opening: impl FnOnce(&mut Self) -> Planned<Opening>,
    ) -> Planned<Result<&'a Value, Error>> {
        let agent = &self.team[agent].name;
        if self.state.frames.contains_key(id) {
            return match self.converse(id, options) {
                Err(Halt::Fail(failure)) => Ok(Err(Error::new(
                    failure.kind,
                    format!("{agent} could not finish: {failure}"),
                ))),
                other => other.map(Ok),
            };
        }
        let most = self.limits.max_depth.unwrap_or(Limits::DEFAULT_DEPTH);
        if parent.frame.depth >= most {
            return Ok(Err(Error::budget(format!(
                "{agent} was not started: agents may not nest deeper than max_depth ({most})"
            ))));
        }
        match opening(self)? {
            Ok((message, inherits)) => self.record(Event::Opened {
                frame: id.clone(),
                agent: agent.clone(),
                message,
                inherits,
            }),
            Err(why) => Ok(Err(Error::tool(why))),
        }
    }

    pub(super) fn run_as_tool(
        &mut self,
        call: &ToolCall<'a>,
        nested: &'a AsTool,
        args: &Arc<Value>,
    ) -> Planned<Output> {
        let (frame, options) = (
            call.id.part("agent"),
            FrameOptions {
                max_turns: nested.max_turns,
                ..FrameOptions::default()
            },
        );
        let opening = |planner: &mut Self| {
            Ok(planner
                .build_input(call, nested, args)?
                .map(|message| (message, nested.propagate_session)))
        };
        let result = match self.nest(call.context, &frame, nested.agent, options, opening)? {
            Ok(answer) => self.extract_output(call, nested, &frame, answer)?,
            Err(failure) => Err(failure.message),
        };
        Ok(result.map_or_else(
            |why| self.failed_after_work(&frame, why),
            |text| Output::new(ToolStatus::Succeeded, text),
        ))
    }

    /// A child that failed after its tools had effects is not simply safe to call again.
    fn failed_after_work(&self, frame: &Id, why: String) -> Output {
        let inside = self
            .state
            .call_index
            .iter()
            .filter(|(id, _)| id.is_inside(frame))
            .map(|(_, &at)| &self.state.calls[at]);
        let is_idempotent = |name: &str| {
            self.team
                .all_tools()
                .any(|tool| tool.name() == name && tool.idempotent)
        };
        let ran: BTreeSet<_> = inside
            .filter(|call| call.began && !is_idempotent(&call.tool))
            .map(|call| &call.tool)
            .collect();
        if ran.is_empty() {
            return Output::new(ToolStatus::Failed, why);
        }
        Output::new(
            ToolStatus::Unknown,
            format!(
                "{why}. It had already run {}, and those effects stand.",
                text::quoted_list(ran)
            ),
        )
    }

    fn build_input(
        &mut self,
        call: &ToolCall,
        nested: &AsTool,
        args: &Arc<Value>,
    ) -> Planned<Result<String, String>> {
        let Some(builder) = &nested.input_builder else {
            // Bound values would be lost in a bare string, so with them the child gets JSON.
            let lone = nested
                .argument
                .as_ref()
                .filter(|_| call.tool.bind.is_empty());
            return Ok(Ok(as_text(
                lone.map_or(&**args, |name| &args[name]).clone(),
            )));
        };
        let scope = self.scope().with("args", args);
        let job = self.job(
            &call.id.part("builder"),
            Work::Action(builder.clone()),
            scope,
            args.clone(),
            usize::MAX >> 1,
        );
        let built = into_result(self.perform(job, Repeat::default())?);
        Ok(built
            .map(|message| message.to_string())
            .map_err(|why| format!("its input_builder failed: {why}")))
    }

    fn extract_output(
        &mut self,
        call: &ToolCall,
        nested: &AsTool,
        frame: &Id,
        answer: &Value,
    ) -> Planned<Result<Arc<str>, String>> {
        let Some(extractor) = &nested.output_extractor else {
            return Ok(Ok(as_text(answer.clone()).into()));
        };
        let child = &self.state.frames[frame];
        let steps: Vec<_> = self
            .state
            .steps
            .iter()
            .filter(|step| step.id.is_inside(frame))
            .collect();
        let input = json!({"final_output": answer, "last_agent": child.agent(), "steps": steps, "messages": view::to_json(&child.view)});
        let extracted = self.consult(&call.id.part("extractor"), extractor, input)?;
        Ok(extracted.map_err(|why| format!("its output_extractor failed: {why}")))
    }
}

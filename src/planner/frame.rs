//! The agent loop: guard the message, route it, ask the model, run its calls, then hand off, finish or ask
//! again.

use serde_json::Value;

use super::context::{FrameContext, FrameOptions};
use super::{Halt, Planned, Planner, StopPoint, route};
use crate::error::Error;
use crate::journal::state::Turn;
use crate::journal::{Event, Id};

impl<'a> Planner<'a> {
    /// Advances the frame `id`, and returns its answer once the frame is closed.
    pub(super) fn run_frame(&mut self, id: &Id, options: FrameOptions<'a>) -> Planned<&'a Value> {
        let Some((id, frame)) = self.state.frames.get_key_value(id) else {
            let error = Error::store("the run's journal does not begin with its start");
            return Err(Halt::Abort(error));
        };
        if let Some(result) = &frame.result {
            return result.as_ref().map_err(|error| Halt::Fail(error.clone()));
        }

        let agent_id = self.team.find(frame.agent()).map_err(Halt::Abort)?;
        let context = FrameContext {
            id,
            frame,
            agent: &self.team[agent_id],
            options,
        };

        // The root frame and its steps stay open, so that `resume` can try again or raise a limit.
        let closes_on_failure = !id.is_root() && !options.is_step;
        let advanced = self.seeing(self.latest_state.clone(), |planner| {
            planner.advance(context)
        });
        let result = match advanced {
            Ok(answer) => Ok(answer),
            Err(Halt::Fail(error)) if closes_on_failure => Err(error),
            Err(halt) => return Err(halt),
        };
        self.record(Event::Closed {
            frame: id.clone(),
            result,
        })
    }

    /// Plans the next move of an open frame, and returns its answer if it has one.
    fn advance(&mut self, context: FrameContext<'a>) -> Planned<Value> {
        if let Some(message) = &context.frame.message {
            self.guard_takeover_messages(context)?;
            self.guard_input(context, message)?;
            return self.record(Event::InputAccepted {
                frame: context.id.clone(),
            });
        }

        if self.stops_at(context, StopPoint::OnArrival) {
            return Ok(Value::Null);
        }
        if context.agent.is_human || (context.id.is_root() && self.state.began_in_takeover) {
            return self.escalate(context);
        }

        // If staff took the session during a pause, what they approved runs, but nobody answers.
        let result = self.work_towards_answer(context);
        let is_over = matches!(result, Ok(_) | Err(Halt::Fail(_)));
        if is_over && context.id.is_root() && self.state.takeover.is_some() {
            return self.escalate(context);
        }
        result
    }

    /// Runs the frame's fixed steps, or its agent's next turn.
    fn work_towards_answer(&mut self, context: FrameContext<'a>) -> Planned<Value> {
        if !context.agent.steps.is_empty() {
            return self.run_steps(context);
        }

        self.route(context)?;
        if self.stops_at(context, StopPoint::BeforeModel) {
            return Ok(Value::Null);
        }

        if let Some(turn) = &context.frame.turn
            && !route::is_router_turn(context, turn)
            && let Some(answer) = self.handle_reply(context, turn)?
        {
            return Ok(answer);
        }

        if self.state.takeover.is_some() && !context.id.is_in_guardrail() {
            let reason = "the agent stopped, because staff have taken the conversation over";
            return Err(Halt::Fail(Error::tool(reason)));
        }
        // Staff may have taken the session and released it again during a pause.
        self.guard_takeover_messages(context)?;
        self.ask_model(context)
    }

    /// Ends the run, and leaves the conversation to staff.
    fn escalate<T>(&mut self, context: FrameContext) -> Planned<T> {
        if context.id.is_root() {
            return self.record(Event::Escalated);
        }

        let name = &context.agent.name;
        Err(Halt::Fail(Error::tool(format!(
            "{name} is a person, who can take over only the conversation with the user"
        ))))
    }

    /// Acts on the latest reply. Returns the answer, or None if the model is to be asked again.
    fn handle_reply(
        &mut self,
        context: FrameContext<'a>,
        turn: &'a Turn,
    ) -> Planned<Option<Value>> {
        self.check_not_refused(context, turn)?;
        if turn.message.calls.is_empty() {
            return self.answer_from_text(context, turn).map(Some);
        }

        let tool_specs = self.tool_specs(context.agent, &turn.hidden_tools)?;
        self.check_handoffs_exist(context, turn, &tool_specs)?;
        let before_reply = context.frame.session_state.clone();
        self.seeing(before_reply, |planner| {
            planner.run_tools(context, turn, &tool_specs)
        })?;
        self.hand_off(context, turn, &tool_specs)?;
        self.redirect_if_stuck(context, turn)?;
        self.answer_from_tool(context, turn)
    }

    /// Sends `message` to the model in place of accepting its reply, and so asks it again.
    pub(super) fn ask_again<T>(&mut self, context: FrameContext, message: String) -> Planned<T> {
        self.record(Event::Corrected {
            frame: context.id.clone(),
            message,
            bad_format: false,
        })
    }
}

//! The agent loop: admit the message, ask the model, run its calls, then hand off, finish or ask again.

use serde_json::Value;

use super::{FrameContext, FrameOptions, Halt, Planned, Planner};
use crate::error::Error;
use crate::journal::state::Turn;
use crate::journal::{Event, Id};

impl<'a> Planner<'a> {
    /// Takes an open frame to its answer.
    pub(super) fn converse(&mut self, id: &Id, options: FrameOptions<'a>) -> Planned<&'a Value> {
        let Some((id, frame)) = self.state.frames.get_key_value(id) else {
            return Err(Halt::Abort(Error::store(
                "the run's journal does not begin with its start",
            )));
        };
        if let Some(result) = &frame.result {
            return result
                .as_ref()
                .map_err(|failure| Halt::Fail(failure.clone()));
        }
        let agent = &self.team[self.team.find(frame.agent()).map_err(Halt::Abort)?];
        let result = match self.advance(FrameContext {
            id,
            frame,
            agent,
            options,
        }) {
            Ok(answer) => Ok(answer),
            // The root frame stays open, so that `resume` can try again or raise a limit.
            Err(Halt::Fail(failure)) if !id.is_root() && !options.is_step => Err(failure),
            Err(halt) => return Err(halt),
        };
        self.record(Event::Closed {
            frame: id.clone(),
            result,
        })
    }

    fn advance(&mut self, context: FrameContext<'a>) -> Planned<Value> {
        if let Some(message) = &context.frame.message {
            self.guard_input(context, message)?;
            return self.record(Event::Admitted {
                frame: context.id.clone(),
            });
        }
        if !context.agent.steps.is_empty() {
            return self.follow_steps(context);
        }
        if let Some(turn) = &context.frame.turn
            && let Some(answer) = self.act_on(context, turn)?
        {
            return Ok(answer);
        }
        self.ask_model(context)
    }

    /// Deals with a reply. Gives nothing if the model is to be asked again.
    fn act_on(&mut self, context: FrameContext<'a>, turn: &'a Turn) -> Planned<Option<Value>> {
        self.check_not_refused(context, turn)?;
        if turn.message.calls.is_empty() {
            return self.answer_in_words(context, turn).map(Some);
        }
        let tool_specs = self.tool_specs(context.agent, &turn.hidden)?;
        self.check_transfers_are_wired(context, turn, &tool_specs)?;
        self.run_tools(context, turn, &tool_specs)?;
        self.hand_off(context, turn, &tool_specs)?;
        self.redirect_if_stuck(context, turn)?;
        self.answer_from_tool(context, turn)
    }
}

//! The agent loop: admit the message, ask the model, run its calls, then hand off, finish or ask again.

use serde_json::Value;

use super::{Flow, Halt, Here, Planner, Terms};
use crate::failure::Kind;
use crate::run::state::Turn;
use crate::run::{Event, Id};

impl<'a> Planner<'a> {
    /// Takes an open frame to its answer.
    pub(super) fn converse(&mut self, id: &Id, terms: Terms<'a>) -> Flow<&'a Value> {
        let Some((id, frame)) = self.state.frames.get_key_value(id) else {
            return Err(Halt::Abort(
                Kind::Store.because("the run's journal does not begin with its start"),
            ));
        };
        if let Some(result) = &frame.result {
            return result
                .as_ref()
                .map_err(|failure| Halt::Fail(failure.clone()));
        }
        let agent = &self.team[self.team.find(frame.agent()).map_err(Halt::Abort)?];
        let result = match self.advance(Here {
            id,
            frame,
            agent,
            terms,
        }) {
            Ok(answer) => Ok(answer),
            // The root frame stays open, so that `resume` can try again or raise a limit.
            Err(Halt::Fail(failure)) if !id.is_root() && !terms.is_step => Err(failure),
            Err(halt) => return Err(halt),
        };
        self.record(Event::Closed {
            frame: id.clone(),
            result,
        })
    }

    fn advance(&mut self, here: Here<'a>) -> Flow<Value> {
        if let Some(message) = &here.frame.message {
            self.guard_input(here, message)?;
            return self.record(Event::Admitted {
                frame: here.id.clone(),
            });
        }
        if !here.agent.steps.is_empty() {
            return self.follow_steps(here);
        }
        if let Some(turn) = &here.frame.turn
            && let Some(answer) = self.act_on(here, turn)?
        {
            return Ok(answer);
        }
        self.ask_model(here)
    }

    /// Deals with a reply. Gives nothing if the model is to be asked again.
    fn act_on(&mut self, here: Here<'a>, turn: &'a Turn) -> Flow<Option<Value>> {
        self.check_not_refused(here, turn)?;
        if turn.message.calls.is_empty() {
            return self.answer_in_words(here, turn).map(Some);
        }
        let offers = self.offers(here.agent, &turn.hidden)?;
        self.check_transfers_are_wired(here, turn, &offers)?;
        self.run_tools(here, turn, &offers)?;
        self.hand_off(here, turn, &offers)?;
        self.redirect_if_stuck(here, turn)?;
        self.answer_from_tool(here, turn)
    }
}

//! Lets an agent's router hand a message off, before any model is asked.
//!
//! The router makes the same call that a model would, so the handoff itself is an ordinary one.

use std::sync::Arc;

use super::context::FrameContext;
use super::handoff::transferred;
use super::tool_specs::handoff_specs;
use super::{Effect, Halt, Planned, Planner};
use crate::error::Error;
use crate::journal::state::Turn;
use crate::journal::{AgentMessage, Doubt, Event, Id, Match, Message, Segment};
use crate::team::{Filter, Handoff, RouterSettings};

/// What a router does with a message.
struct Route<'a> {
    /// The handoff that it takes, or None if the model decides.
    handoff: Option<&'a Handoff>,
    /// Why it did not act on its match.
    doubt: Option<Doubt>,
}

impl<'a> Planner<'a> {
    /// Advances the agent's router, if it has one. Returns `Ok` once the model is to take over.
    pub(super) fn route(&mut self, context: FrameContext<'a>) -> Planned<()> {
        let Some(router) = &context.agent.router else {
            return Ok(());
        };

        if !context.frame.has_routed {
            let route = self.choose_route(context, router, context.frame.latest_message())?;
            return self.record(Event::Routed {
                id: route_id(context),
                name: route.handoff.map(|handoff| handoff.signature.name.clone()),
                doubt: route.doubt,
            });
        }

        let Some(turn) = context
            .frame
            .turn
            .as_ref()
            .filter(|turn| is_router_turn(context, turn))
        else {
            return Ok(());
        };
        self.hand_off(context, turn, &handoff_specs(context.agent))?;

        // The handoff failed. A model reads why, as it does for a call of its own.
        if context.agent.asks_model() {
            return Ok(());
        }
        let reasons: Vec<&str> = turn
            .message
            .results()
            .map(|(_, output)| &*output.text)
            .collect();
        let message = format!(
            "the router of {} could not hand off. {}",
            context.agent.name,
            reasons.concat()
        );
        Err(Halt::Fail(Error::tool(message)))
    }

    /// Returns the agent that will make the frame's first request once its waiting message has
    /// passed, and the conversation that it will see. `view` ends with that message.
    ///
    /// Returns None if that is not known yet, or if the way there would change anything.
    pub(super) fn first_to_ask(
        &mut self,
        context: FrameContext<'a>,
        message: &str,
        mut view: Vec<Message>,
    ) -> Option<(FrameContext<'a>, Vec<Message>)> {
        let Some(router) = &context.agent.router else {
            return Some((context, view));
        };
        let Some(handoff) = self.choose_route(context, router, message).ok()?.handoff else {
            return Some((context, view));
        };

        let agent = &self.team[handoff.to];
        let has_effects = handoff.on_handoff.is_some()
            || handoff.set.is_some()
            || matches!(handoff.filter, Some(Filter::Action(_)));
        if has_effects || agent.router.is_some() {
            return None;
        }

        let id = route_id(context);
        let mut call =
            AgentMessage::from_router(&self.state.start.run, &id, &handoff.signature.name);
        call.calls[0].result = Some(transferred(&agent.name));
        view.push(Message::Agent(Arc::new(call)));
        if let Some(filter) = &handoff.filter {
            view = self.apply_filter(&id, filter, &view).ok()?;
        }
        Some((FrameContext { agent, ..context }, view))
    }

    /// Decides where `message` goes, and first asks for its match if need be.
    fn choose_route(
        &mut self,
        context: FrameContext<'a>,
        router: &RouterSettings,
        message: &str,
    ) -> Planned<Route<'a>> {
        let FrameContext { agent, frame, .. } = context;
        let mut handoffs = agent.handoffs.iter();
        let otherwise = handoffs.find(|handoff| Some(handoff.to) == router.otherwise);

        // A message that the router has seen would only go the same way again.
        let has_been_here = frame.path[..frame.path.len() - 1].contains(&agent.name);
        if has_been_here {
            return Ok(Route {
                handoff: otherwise,
                doubt: None,
            });
        }

        let id = route_id(context);
        let Some((found, _)) = self.state.matches.get(&id) else {
            return self.wait_for(Effect::Classify {
                id,
                router: agent.id,
                message: message.into(),
            });
        };
        Ok(match self.handoff_for(context, found) {
            Ok(handoff) => Route {
                handoff: Some(handoff),
                doubt: None,
            },
            Err(doubt) => Route {
                handoff: otherwise,
                doubt: Some(doubt),
            },
        })
    }

    /// Returns the handoff to the agent that was found, or why it cannot be taken.
    fn handoff_for(&self, context: FrameContext<'a>, found: &Match) -> Result<&'a Handoff, Doubt> {
        if let Some(doubt) = found.doubt {
            return Err(doubt);
        }
        let name = found.agent.as_ref().ok_or(Doubt::Unavailable)?;

        // A session's later message begins at the agent that answered last, which may give it up.
        if context.frame.path.contains(name) {
            return Err(Doubt::HandedBack);
        }

        let is_available = |handoff: &&Handoff| {
            self.team[handoff.to].name == *name
                && handoff.takes_nothing()
                && handoff
                    .when
                    .as_ref()
                    .is_none_or(|when| self.when_holds(when))
        };
        context
            .agent
            .handoffs
            .iter()
            .find(is_available)
            .ok_or(Doubt::Unavailable)
    }
}

/// Returns whether `turn` is the router's call, and not a model's reply.
pub(super) fn is_router_turn(context: FrameContext, turn: &Turn) -> bool {
    context.agent.router.is_some() && turn.id == route_id(context)
}

/// Returns the id of the turn of the router that is in charge.
pub(super) fn route_id(context: FrameContext) -> Id {
    Segment::route(context.frame.path.len()).under(context.id)
}

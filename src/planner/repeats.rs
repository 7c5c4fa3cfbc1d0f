//! Stopping a model that makes the same call again and again, although its result does not change.

use std::collections::HashSet;

use super::{FrameContext, Planned, Planner};
use crate::journal::state::Turn;
use crate::journal::{AgentMessage, Call, Event, Message, Output, ToolStatus};
use crate::text;

/// How much of the user's message is repeated to a model that was stuck.
const MAX_QUOTE: usize = 1000;

/// The calls that the next reply may not repeat.
pub(super) struct StuckCalls<'a>(HashSet<CallKey<'a>>);

/// A call's tool and arguments, without regard to spacing or the order of keys.
#[derive(PartialEq, Eq, Hash)]
struct CallKey<'a>(&'a str, String);

impl<'a> CallKey<'a> {
    fn of(call: &'a Call) -> Self {
        let Ok(mut args) = call.args() else {
            return Self(&call.name, call.arguments.clone());
        };
        args.sort_all_objects();
        Self(&call.name, args.to_string())
    }
}

impl<'a> StuckCalls<'a> {
    /// Finds the calls that the latest replies have repeated `max_repeats` times, or that were just stopped.
    pub fn in_view(view: &'a [Message], max_repeats: u64) -> Self {
        let mut replies = latest_replies(view);
        let Some(latest) = replies.next() else {
            return Self(HashSet::new());
        };

        let is_long_enough = view.len() as u64 > max_repeats;
        let mut repeated = if is_long_enough {
            calls_and_results(latest)
        } else {
            HashSet::new()
        };
        for _ in 0..max_repeats {
            if repeated.is_empty() {
                break;
            }
            let earlier = replies.next().map(calls_and_results).unwrap_or_default();
            repeated.retain(|call| earlier.contains(call));
        }

        let stopped = just_stopped(view).map(CallKey::of);
        Self(
            repeated
                .into_iter()
                .map(|(call, _)| call)
                .chain(stopped)
                .collect(),
        )
    }

    /// What to tell the model in place of running `call`, if it is one of them.
    pub fn stop(&self, call: &Call) -> Option<Output> {
        if self.0.is_empty() || !self.0.contains(&CallKey::of(call)) {
            return None;
        }

        let text = "Error: this call was not run, because you have already made it and its result is above. Do not call it again.";
        Some(Output {
            stopped_loop: true,
            ..Output::new(ToolStatus::Refused, text)
        })
    }
}

impl Planner<'_> {
    /// After a call was stopped, turns the model back to the user's message.
    ///
    /// A small model that is told only in the call's result goes on imitating its own calls, with other tools.
    pub(super) fn redirect_if_stuck(&mut self, context: FrameContext, turn: &Turn) -> Planned<()> {
        // A model that makes other calls beside it is still getting on.
        if context.agent.must_hand_off
            || !turn
                .message
                .results()
                .all(|(_, output)| output.stopped_loop)
        {
            return Ok(());
        }

        let question = text::excerpt(context.frame.latest_message(), MAX_QUOTE);
        let form = if context.agent.output.is_some() || context.options.output.is_some() {
            ""
        } else {
            " in plain words"
        };
        let message = format!("Now answer my message{form}, with what you know: {question}");
        self.record(Event::Corrected {
            frame: context.id.clone(),
            message,
            bad_format: false,
        })
    }
}

/// The calls that were stopped in the latest reply that made any. The next request leaves their tools out.
pub(super) fn just_stopped(view: &[Message]) -> impl Iterator<Item = &Call> {
    let latest = latest_replies(view).find(|reply| !reply.calls.is_empty());
    let calls = latest.into_iter().flat_map(|reply| &reply.calls);
    calls.filter(|call| {
        call.result
            .as_ref()
            .is_some_and(|output| output.stopped_loop)
    })
}

/// The replies since the user last spoke, latest first.
fn latest_replies(view: &[Message]) -> impl Iterator<Item = &AgentMessage> {
    view.iter()
        .rev()
        .take_while(|message| message.as_user().is_none())
        .filter_map(|message| match message {
            Message::Agent(reply) => Some(&**reply),
            Message::User(_) => None,
        })
}

/// Each call with all that it returned. Two screenshots have the same text, and differ only in their images.
fn calls_and_results(reply: &AgentMessage) -> HashSet<(CallKey<'_>, Vec<&str>)> {
    let results = reply.results().map(|(call, output)| {
        let images = output.images.iter().map(|image| &*image.base64);
        (CallKey::of(call), images.chain([&*output.text]).collect())
    });
    results.collect()
}

//! Stops a model that makes the same call again and again, although its result does not change.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::context::FrameContext;
use super::{Planned, Planner};
use crate::journal::state::Turn;
use crate::journal::view::remove_all_tools;
use crate::journal::{AgentMessage, Call, Message, Output, ToolStatus};
use crate::text;

/// How much of the user's message is repeated to a model that was stuck.
const MAX_QUOTE: usize = 1000;

/// The calls that the next reply may not repeat.
pub(super) struct StuckCalls<'a>(HashSet<CallKey<'a>>);

/// A call's tool and arguments, without regard to spacing or the order of keys.
#[derive(PartialEq, Eq, Hash)]
struct CallKey<'a> {
    tool: &'a str,
    args: String,
}

impl<'a> CallKey<'a> {
    fn of(call: &'a Call) -> Self {
        let args = match call.args() {
            Ok(mut args) => {
                args.sort_all_objects();
                args.to_string()
            }
            Err(_) => call.arguments.clone(),
        };
        Self {
            tool: &call.name,
            args,
        }
    }
}

impl<'a> StuckCalls<'a> {
    /// Finds the calls that the latest replies have repeated `max_repeats` times, or that were just
    /// stopped.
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
        let repeated = repeated.into_iter().map(|(call, _)| call);
        Self(repeated.chain(stopped).collect())
    }

    /// Returns what to tell the model in place of running `call`, or None if the call may run.
    pub fn refusal_for(&self, call: &Call) -> Option<Output> {
        if self.0.is_empty() || !self.0.contains(&CallKey::of(call)) {
            return None;
        }

        let reason = "this call was not run, because you have already made it and its \
                    result is above. Do not call it again.";
        Some(Output {
            stopped_loop: true,
            ..Output::error(ToolStatus::Refused, reason)
        })
    }
}

impl Planner<'_> {
    /// After a call was stopped, turns the model back to the user's message.
    ///
    /// A small model that is told only in the call's result goes on imitating its own calls, with
    /// other tools.
    pub(super) fn redirect_if_stuck(&mut self, context: FrameContext, turn: &Turn) -> Planned<()> {
        // A model that makes other calls beside the stopped one is still making progress.
        let mut results = turn.message.results();
        if context.agent.must_hand_off || !results.all(|(_, output)| output.stopped_loop) {
            return Ok(());
        }

        self.ask_again(context, request_for_answer(context))
    }
}

fn request_for_answer(context: FrameContext) -> String {
    let question = text::excerpt(context.frame.latest_message(), MAX_QUOTE);
    let form = if context.output_schema().is_some() {
        ""
    } else {
        " in plain words"
    };
    format!("Now answer my message{form}, with what you know: {question}")
}

/// Returns whether stopping a loop has not helped: the model began another, or wrote its call as
/// text. It is then offered no tools, and shown [`view_without_calls`].
pub(super) fn is_stuck_again(context: FrameContext) -> bool {
    let view = &context.frame.view;
    if context.agent.must_hand_off || just_stopped(view).next().is_none() {
        return false;
    }

    let was_stopped =
        |reply: &&AgentMessage| reply.results().any(|(_, output)| output.stopped_loop);
    context.frame.unusable_replies > 0 || latest_replies(view).filter(was_stopped).count() > 1
}

/// Returns the conversation with no call left to imitate. The latest results are given as text.
pub(super) fn view_without_calls(context: FrameContext) -> Vec<Message> {
    let view = &context.frame.view;
    let after_user = view.iter().rposition(|message| message.as_user().is_some());
    let (earlier, latest) = view.split_at(after_user.map_or(0, |index| index + 1));

    let mut results = IndexSet::new();
    for reply in latest_replies(latest).collect::<Vec<_>>().into_iter().rev() {
        for (call, output) in reply.results() {
            if !output.stopped_loop && output.status != ToolStatus::Transferred {
                results.insert(format!("- {} gave: {}\n", call.name, output.text));
            }
        }
    }

    let results = String::from_iter(results);
    let message = format!(
        "What your tools gave so far:\n{results}\n{}",
        request_for_answer(context)
    );
    let mut plain = remove_all_tools(earlier);
    plain.push(Message::from_engine(message));
    plain
}

/// Returns the calls that were stopped in the latest reply that made any. The next request leaves
/// their tools out.
pub(super) fn just_stopped(view: &[Message]) -> impl Iterator<Item = &Call> {
    let latest = latest_replies(view).find(|reply| !reply.calls.is_empty());
    let calls = latest.into_iter().flat_map(|reply| &reply.calls);
    calls.filter(|call| {
        call.result
            .as_ref()
            .is_some_and(|output| output.stopped_loop)
    })
}

/// Returns the replies since the user last spoke, latest first.
fn latest_replies(view: &[Message]) -> impl Iterator<Item = &AgentMessage> {
    view.iter()
        .rev()
        .take_while(|message| message.as_user().is_none())
        .filter_map(|message| match message {
            Message::Agent(reply) => Some(&**reply),
            Message::User(_) => None,
        })
}

/// Returns each call with all that it returned. Images count, because two screenshots have the same
/// text and differ only in their images.
fn calls_and_results(reply: &AgentMessage) -> HashSet<(CallKey<'_>, Vec<&str>)> {
    let results = reply.results().map(|(call, output)| {
        let images = output.images.iter().map(|image| &*image.base64);
        (CallKey::of(call), images.chain([&*output.text]).collect())
    });
    results.collect()
}

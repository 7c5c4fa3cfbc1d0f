//! Long conversations: older turns are summarised in the model's view. The journal keeps them.

use std::borrow::Cow;
use std::sync::Arc;

use super::{Effect, FrameContext, ModelRequest, Planned, Planner, Prompt};
use crate::journal::{Message, Recovery, view};
use crate::team::Model;
use crate::text;

const INSTRUCTIONS: &str = "Summarise this conversation for the assistant that will continue it. Keep the user's goals and \
    constraints, every name, id and amount, each action that was taken and its result, and what is still open. \
    Reply with the summary alone.";
/// The share of a stated context window at which a summary is made.
const NEARLY_FULL: f64 = 0.8;
/// Overflows that may follow one another, with no reply between them, before the model is given up on.
const MAX_OVERFLOWS: u32 = 3;
const MIN_MESSAGE: usize = 400;

impl<'a> Planner<'a> {
    /// Asks for a summary if the conversation has outgrown the model, and there is something to summarise.
    pub(super) fn make_room(&mut self, context: FrameContext<'a>) -> Planned<()> {
        let FrameContext {
            id, frame, agent, ..
        } = context;
        let window = agent.settings.context_window.or(frame.context_window);
        let overflowed = frame
            .faults
            .last()
            .filter(|(_, fault)| fault.recovery == Some(Recovery::Shorten));
        let model: Option<&Arc<Model>> = match overflowed {
            Some(_) if is_mostly_latest_message(&frame.view) => None,
            Some((label, _)) => agent
                .models
                .iter()
                .find(|model| model.label() == *label && frame.overflows <= MAX_OVERFLOWS),
            None if window.is_some_and(|window| {
                frame.context_tokens as f64 >= window as f64 * NEARLY_FULL
            }) =>
            {
                self.usable_model(context)
            }
            None => None,
        };
        let (Some(model), older @ [_, _, ..]) = (
            model,
            model.map_or([].as_slice(), |_| older_part(&frame.view)),
        ) else {
            return Ok(());
        };
        let size: usize = older.iter().map(Message::size).sum();
        let room = (size >> frame.overflows)
            .min(window.map_or(usize::MAX, |tokens| (tokens as usize).saturating_mul(2)));
        self.check_budget()?;
        let id = id.nth("summary", frame.revision);
        self.wait_for(Effect::ModelRequest(ModelRequest {
            frame: id.nth("try", frame.overflows),
            id,
            model,
            prompt: Prompt::plain(agent, INSTRUCTIONS),
            view: Cow::Owned(vec![Message::user(transcript(older, size, room))]),
            revision: 0,
            streams: false,
            shows_words: false,
            last_prompt: None,
            summarises: Some(older.len()),
        }))
    }
}

/// Whether the user's latest message is nine tenths of the conversation. A summary keeps it, and so cannot help.
fn is_mostly_latest_message(view: &[Message]) -> bool {
    let total: usize = view.iter().map(Message::size).sum();
    let latest = view
        .iter()
        .rev()
        .find_map(Message::as_user)
        .map_or(0, |message| message.text.len());
    latest * 10 >= total * 9
}

/// All but the latest messages that together are at most a quarter of the whole.
fn older_part(view: &[Message]) -> &[Message] {
    let mut room = view.iter().map(Message::size).sum::<usize>() / 4;
    let kept = view.iter().rev().take_while(|message| {
        room.checked_sub(message.size())
            .map(|left| room = left)
            .is_some()
    });
    &view[..view.len() - kept.count()]
}

fn transcript(messages: &[Message], size: usize, room: usize) -> String {
    let each = if size <= room {
        usize::MAX
    } else {
        (room / messages.len()).max(MIN_MESSAGE)
    };
    let lines: Vec<_> = view::to_json(messages)
        .iter()
        .map(|message| text::keep_ends(message.to_string(), each))
        .collect();
    text::keep_ends(
        lines.join("\n"),
        if size <= room {
            usize::MAX
        } else {
            room.max(4 * MIN_MESSAGE)
        },
    )
}

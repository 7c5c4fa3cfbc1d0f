//! Compacts long conversations: older turns are summarised in the model's view. The journal keeps
//! them in full.

use std::borrow::Cow;
use std::sync::Arc;

use super::context::FrameContext;
use super::{Effect, ModelRequest, Planned, Planner, Prompt};
use crate::journal::{Message, Recovery, Segment, view};
use crate::team::Model;
use crate::text;

const INSTRUCTIONS: &str = "Summarise this conversation for the assistant that will continue it. \
    Keep the user's goals and constraints, every name, id and amount, each action that was taken \
    and its result, and what is still open. Reply with the summary alone.";
/// The share of a stated context window at which a summary is made.
const NEARLY_FULL: f64 = 0.8;
/// How many overflows may follow one another, with no reply between them, before the model is given
/// up on.
const MAX_OVERFLOWS: u32 = 3;
/// The size below which a message in the transcript is not shortened.
const MIN_MESSAGE_SIZE: usize = 400;

impl<'a> Planner<'a> {
    /// Asks for a summary if the conversation has outgrown the model, and there is something to
    /// summarise.
    pub(super) fn summarise_if_needed(&mut self, context: FrameContext<'a>) -> Planned<()> {
        let FrameContext { frame, agent, .. } = context;
        let Some(model) = self.model_for_summary(context) else {
            return Ok(());
        };
        let older = older_part(&frame.view);
        if older.len() < 2 {
            return Ok(());
        }

        // Each overflow halves the transcript, which also gets at most two bytes for each token.
        let size = total_size(older);
        let mut limit = size >> frame.overflows;
        if let Some(tokens) = context_window(context) {
            limit = limit.min((tokens as usize).saturating_mul(2));
        }

        self.reserve_request()?;
        let id = Segment::summary(frame.revision).under(context.id);
        self.wait_for(Effect::ModelRequest(ModelRequest {
            frame: Segment::summary_try(frame.overflows).under(&id),
            id,
            model,
            prompt: Prompt::plain(agent, INSTRUCTIONS),
            view: Cow::Owned(vec![Message::user(transcript(older, size, limit))]),
            revision: 0,
            streams: false,
            shows_text: false,
            last_prompt_size: None,
            messages_to_summarise: Some(older.len()),
            budget: self.budget(),
        }))
    }

    /// Returns whether the frame's next request may have to be one for a summary.
    pub(super) fn is_summary_due(&self, context: FrameContext<'a>) -> bool {
        self.model_for_summary(context).is_some()
    }

    /// Returns the model that should write a summary, or None if none is due or none can help.
    fn model_for_summary(&self, context: FrameContext<'a>) -> Option<&'a Arc<Model>> {
        let FrameContext { frame, agent, .. } = context;
        if let Some((label, model_error)) = frame.model_errors.last()
            && model_error.recovery == Some(Recovery::Shorten)
        {
            if is_mostly_latest_message(&frame.view) || frame.overflows > MAX_OVERFLOWS {
                return None;
            }
            return agent.models.iter().find(|model| model.label() == *label);
        }

        let is_nearly_full =
            frame.context_tokens as f64 >= context_window(context)? as f64 * NEARLY_FULL;
        if is_nearly_full {
            self.usable_model(context)
        } else {
            None
        }
    }
}

/// Returns how many tokens the agent's model can hold, if that is known.
fn context_window(context: FrameContext) -> Option<u64> {
    let stated = context.agent.settings.context_window;
    stated.or(context.frame.context_window)
}

fn total_size(messages: &[Message]) -> usize {
    messages.iter().map(Message::size).sum()
}

/// Returns whether the user's latest message is nine tenths of the conversation. A summary keeps
/// that message, and so cannot help.
fn is_mostly_latest_message(view: &[Message]) -> bool {
    let latest = view.iter().rev().find_map(Message::as_user);
    let latest_size = latest.map_or(0, |message| message.text.len());
    latest_size * 10 >= total_size(view) * 9
}

/// Returns all but the latest messages that together are at most a quarter of the whole.
fn older_part(view: &[Message]) -> &[Message] {
    let mut size_left = total_size(view) / 4;
    let mut kept = 0;
    for message in view.iter().rev() {
        let size = message.size();
        if size > size_left {
            break;
        }
        size_left -= size;
        kept += 1;
    }
    &view[..view.len() - kept]
}

/// Writes `messages` as JSON lines, and shortens them if their total `size` is over `limit`.
fn transcript(messages: &[Message], size: usize, limit: usize) -> String {
    let mut line_limit = usize::MAX;
    let mut total_limit = usize::MAX;
    if size > limit {
        line_limit = (limit / messages.len()).max(MIN_MESSAGE_SIZE);
        total_limit = limit.max(4 * MIN_MESSAGE_SIZE);
    }

    let lines: Vec<_> = view::to_json(messages)
        .iter()
        .map(|message| text::keep_ends(message.to_string(), line_limit))
        .collect();
    text::keep_ends(lines.join("\n"), total_limit)
}

//! Encodes a conversation into request bodies.
//!
//! Each message is encoded once and cached, so a later turn costs only one copy of its bytes.

use serde_json::{Map, Value};

use super::registry::wire_for;
use super::request::{Body, EncodeContext, JsonList};
use super::truncation::{MinInputTokens, TokenCounter};
use super::wire::Wire;
use crate::journal::{AgentMessage, Message};
use crate::planner::{ModelRequest, Prompt};
use crate::team::{Formats, Model};
use crate::text;

/// A cache of one frame's history, in the encoding in which it was last sent.
#[derive(Default)]
pub struct Transcript {
    /// The origin that `encoded` was made for. Another one invalidates the cache.
    origin: String,
    /// The revision of the view that `encoded` was made from. Another one invalidates the cache.
    revision: u64,
    encoded: JsonList,
    /// How many of the view's messages `encoded` holds.
    message_count: usize,
    /// The latest result of [`Wire::carried_field`].
    field_from_raw_items: Option<(&'static str, Value)>,
    token_counter: TokenCounter,
}

/// A request's body, with what is needed to process its reply.
pub(super) struct EncodedRequest {
    /// The JSON to send.
    pub body: Body,
    /// The tag for the reply's raw items. They go back only in requests with the same origin.
    pub origin: String,
    /// The bounds that reveal whether the server truncated the prompt.
    pub min_input_tokens: MinInputTokens,
}

impl Transcript {
    /// Builds the body of `request`, encoding only the messages that are not cached.
    ///
    /// `account_digest` identifies the URL, key and model. Fails if a message holds something that
    /// the model's API cannot carry.
    pub(super) fn encode(
        &mut self,
        request: &ModelRequest,
        account_digest: &str,
    ) -> Result<EncodedRequest, String> {
        let model: &Model = request.model;
        let prompt = &request.prompt;
        let wire = wire_for(model.provider.api);

        let mut tools = JsonList::default();
        wire.write_tools(model, prompt, &mut tools);

        let origin = origin_of(wire, account_digest, prompt, &tools);
        if self.origin != origin || self.revision != request.revision {
            *self = Self {
                origin: origin.clone(),
                revision: request.revision,
                ..Self::default()
            };
        }
        let context = EncodeContext::new(model, &origin);
        self.add_new_messages(wire, &context, &request.view)?;

        let mut fields = wire.fields(model, prompt);
        if let Some((name, value)) = &self.field_from_raw_items {
            fields.insert(name.to_string(), value.clone());
        }
        merge_fields(&mut fields, &prompt.agent.settings.extra_body);

        // Tools from `extra_body` join the agent's own instead of replacing them.
        if let Some(Value::Array(extra_tools)) = fields.shift_remove("tools") {
            for tool in &extra_tools {
                tools.push(tool);
            }
        }

        let mut preamble = JsonList::default();
        wire.write_preamble(model, prompt, &mut preamble);
        let mut trailing_filler = JsonList::default();
        if let Some(filler) = filler_before_agent(&context, request.view.last()) {
            wire.write_message(&context, &filler, &mut trailing_filler)?;
        }

        // The first cache mark lets conversations share the instructions. The second moves along
        // with the end of this conversation.
        let (earlier, latest) = self.encoded.split_last();
        let marked_preamble = encode_with_cache_mark(wire, model, preamble.bytes());
        let marked_latest = encode_with_cache_mark(wire, model, latest);
        let history = [
            marked_preamble.as_deref().unwrap_or(preamble.bytes()),
            earlier,
            marked_latest.as_deref().unwrap_or(latest),
            trailing_filler.bytes(),
        ];

        let mut body = Body::new(fields, &tools, wire.history_field(), &history);
        body.has_schema_in_instructions = model.provider.quirks.formats != Formats::Native;
        Ok(EncodedRequest {
            body,
            min_input_tokens: self.token_counter.bounds(request),
            origin,
        })
    }

    /// Encodes the messages that `view` has gained, with fillers to keep the roles alternating.
    fn add_new_messages(
        &mut self,
        wire: &dyn Wire,
        context: &EncodeContext,
        view: &[Message],
    ) -> Result<(), String> {
        while let Some(message) = view.get(self.message_count) {
            let previous = view[..self.message_count].last();
            let filler = match message {
                Message::User(_) => filler_before_user(wire, previous),
                Message::Agent(_) => filler_before_agent(context, previous),
            };
            if let Some(filler) = &filler {
                wire.write_message(context, filler, &mut self.encoded)?;
            }
            wire.write_message(context, message, &mut self.encoded)?;

            if let Message::Agent(agent_message) = message
                && let Some(raw) = context.raw_items(agent_message)
                && let Some(field) = wire.field_from_raw_items(raw)
            {
                self.field_from_raw_items = Some(field);
            }

            self.token_counter.add(message);
            self.message_count += 1;
        }
        Ok(())
    }
}

/// Returns a digest of everything that must stay the same for raw items to remain valid.
fn origin_of(wire: &dyn Wire, account_digest: &str, prompt: &Prompt, tools: &JsonList) -> String {
    if !wire.binds_raw_to_prompt() {
        return account_digest.into();
    }

    let parts = [
        account_digest.as_bytes(),
        prompt.instructions.as_bytes(),
        tools.bytes(),
    ];
    text::digest(parts, 12)
}

/// Encodes `item` again with a cache mark. Returns None if it needs no mark.
fn encode_with_cache_mark(wire: &dyn Wire, model: &Model, item: &[u8]) -> Option<Vec<u8>> {
    let marked = wire.with_cache_mark(model, item)?;
    Some(marked.to_string().into_bytes())
}

/// Returns the user message to insert between `previous` and an agent's turn, if one is needed.
///
/// An agent speaks only after a user or a tool. Where a filter has left the history otherwise, a
/// model would take its own last message for an answer that it should complete.
fn filler_before_agent(context: &EncodeContext, previous: Option<&Message>) -> Option<Message> {
    let needs_filler = match previous {
        None => true,
        Some(Message::User(_)) => false,
        Some(Message::Agent(message)) => {
            let resumes_turn = message.unfinished && context.raw_items(message).is_some();
            message.calls.is_empty() && !resumes_turn
        }
    };
    needs_filler.then(|| Message::user("Continue."))
}

/// Returns the agent message to insert between `previous` and a user message, if one is needed.
///
/// Many chat templates refuse a conversation whose roles do not alternate, as after a failed turn.
fn filler_before_user(wire: &dyn Wire, previous: Option<&Message>) -> Option<Message> {
    let text = match previous? {
        Message::User(user) if user.from_engine => "Noted.",
        Message::User(_) => "(No reply was given.)",
        Message::Agent(message) => {
            if message.calls.is_empty() || wire.accepts_user_after_results() {
                return None;
            }
            "Noted."
        }
    };

    let filler = AgentMessage {
        text: text.into(),
        ..AgentMessage::default()
    };
    Some(Message::Agent(filler.into()))
}

/// Merges `overrides` into `fields`. Objects merge recursively, and null removes a field.
fn merge_fields(fields: &mut Map<String, Value>, overrides: &Map<String, Value>) {
    for (name, value) in overrides {
        match (fields.get_mut(name), value) {
            (Some(Value::Object(inner)), Value::Object(inner_overrides)) => {
                merge_fields(inner, inner_overrides);
            }
            (_, Value::Null) => {
                fields.shift_remove(name);
            }
            _ => {
                fields.insert(name.clone(), value.clone());
            }
        }
    }
}

//! A conversation on its way into requests. Each message is encoded once; a turn then costs one copy of the bytes.

use serde_json::{Map, Value};

use super::request::{Body, JsonList, Recipient};
use super::truncation::{LeastTokens, TokenCounter};
use super::{Wire, wire};
use crate::journal::{AgentMessage, Message};
use crate::planner::ModelRequest;
use crate::team::Formats;
use crate::text;

/// One frame's history, as last sent.
#[derive(Default)]
pub struct Transcript {
    /// The origin and the edition of the view that `encoded` was made for.
    made_for: (String, u64),
    encoded: JsonList,
    messages: usize,
    carried: Option<(&'static str, Value)>,
    tokens: TokenCounter,
}

pub(super) struct EncodedRequest {
    pub body: Body,
    /// What to tag the reply's raw items with.
    pub origin: String,
    pub least_tokens: LeastTokens,
}

impl Transcript {
    /// `account` tells the endpoint, key and model apart from all others.
    pub(super) fn encode(
        &mut self,
        ask: &ModelRequest,
        account: &str,
    ) -> Result<EncodedRequest, String> {
        let model = &**ask.model;
        let prompt = &ask.prompt;
        let wire = wire(model.provider.api);

        let mut tools = JsonList::default();
        wire.tools(model, prompt, &mut tools);
        let origin = if wire.binds_raw_to_brief() {
            text::digest(
                [
                    account.as_bytes(),
                    prompt.instructions.as_bytes(),
                    tools.bytes(),
                ],
                12,
            )
        } else {
            account.into()
        };

        if self.made_for.0 != origin || self.made_for.1 != ask.revision {
            *self = Self {
                made_for: (origin.clone(), ask.revision),
                ..Self::default()
            };
        }
        let to = Recipient::new(model, &origin);
        self.add_new_messages(wire, &to, &ask.view)?;

        let mut fields = wire.fields(model, prompt);
        if let Some((field, value)) = &self.carried {
            fields.insert(field.to_string(), value.clone());
        }
        merge(&mut fields, &prompt.agent.settings.extra_body);
        if let Some(Value::Array(extra_tools)) = fields.shift_remove("tools") {
            for tool in &extra_tools {
                tools.push(tool);
            }
        }

        let mut preamble = JsonList::default();
        wire.preamble(model, prompt, &mut preamble);
        let mut postscript = JsonList::default();
        if let Some(filler) = filler_before_agent(&to, ask.view.last()) {
            wire.message(&to, &filler, &mut postscript)?;
        }

        // One mark lets conversations share the instructions, and the other follows this conversation.
        let marked = |item: &[u8]| {
            wire.with_cache_mark(model, item)
                .map(|item| item.to_string().into_bytes())
        };
        let (earlier, latest) = self.encoded.split_last();
        let marked_preamble = marked(preamble.bytes());
        let marked_latest = marked(latest);
        let history = [
            marked_preamble.as_deref().unwrap_or(preamble.bytes()),
            earlier,
            marked_latest.as_deref().unwrap_or(latest),
            postscript.bytes(),
        ];

        let mut body = Body::new(fields, &tools, wire.history_field(), &history);
        body.has_schema_in_words = model.provider.quirks.formats != Formats::Native;
        Ok(EncodedRequest {
            body,
            least_tokens: self.tokens.bounds(ask),
            origin,
        })
    }

    fn add_new_messages(
        &mut self,
        wire: &dyn Wire,
        to: &Recipient,
        view: &[Message],
    ) -> Result<(), String> {
        while let Some(message) = view.get(self.messages) {
            let previous = view[..self.messages].last();
            let filler = match message {
                Message::User(_) => filler_before_user(wire, previous),
                Message::Agent(_) => filler_before_agent(to, previous),
            };
            for message in filler.iter().chain([message]) {
                wire.message(to, message, &mut self.encoded)?;
            }

            if let Message::Agent(said) = message
                && let Some(carried) = to.raw(said).and_then(|raw| wire.carried_over(raw))
            {
                self.carried = Some(carried);
            }
            self.tokens.add(message);
            self.messages += 1;
        }
        Ok(())
    }
}

/// An agent speaks only after a user or a tool. Where a filter has left it otherwise, this fills the gap,
/// as models take their own last words for an answer to complete.
fn filler_before_agent(to: &Recipient, previous: Option<&Message>) -> Option<Message> {
    match previous {
        Some(Message::User(_)) => None,
        Some(Message::Agent(said))
            if !said.calls.is_empty() || (said.unfinished && to.raw(said).is_some()) =>
        {
            None
        }
        _ => Some(Message::user("Continue.")),
    }
}

/// Many chat templates refuse a conversation whose roles do not alternate, as after a turn that failed.
fn filler_before_user(wire: &dyn Wire, previous: Option<&Message>) -> Option<Message> {
    let text = match previous? {
        Message::User(user) if !user.from_runner => "(No reply was given.)",
        Message::User(_) => "Noted.",
        Message::Agent(said) if !said.calls.is_empty() && !wire.takes_user_after_results() => {
            "Noted."
        }
        Message::Agent(_) => return None,
    };
    Some(Message::Agent(
        AgentMessage {
            text: text.into(),
            ..AgentMessage::default()
        }
        .into(),
    ))
}

/// Mappings merge, and null removes a field.
fn merge(fields: &mut Map<String, Value>, extra: &Map<String, Value>) {
    for (name, value) in extra {
        match (fields.get_mut(name), value) {
            (Some(Value::Object(ours)), Value::Object(theirs)) => merge(ours, theirs),
            (_, Value::Null) => {
                fields.shift_remove(name);
            }
            _ => {
                fields.insert(name.clone(), value.clone());
            }
        }
    }
}

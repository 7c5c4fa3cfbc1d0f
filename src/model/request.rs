//! Request bodies. Each message is encoded once; a turn then costs one copy of the bytes.

use bytes::Bytes;
use serde::Serialize;
use serde_json::{Map, Value};

use super::wire;
use crate::run::{AgentMessage, Ask, Attachment, Brief, Call, Message, Offer, Target};
use crate::team::{Model, ToolKind};
use crate::text;

/// The inside of a JSON array.
#[derive(Default)]
pub(super) struct JsonList(Vec<u8>);

impl JsonList {
    pub fn push(&mut self, item: &impl Serialize) {
        if !self.0.is_empty() {
            self.0.push(b',');
        }
        // Writing JSON with string keys to memory cannot fail.
        let _ = serde_json::to_writer(&mut self.0, item);
    }
}

/// The model that a history is being written for.
pub(super) struct Recipient<'a> {
    pub model: &'a Model,
    label: String,
    origin: &'a str,
}

impl Recipient<'_> {
    /// The provider's own items, if they came from this very model and still match the calls.
    pub fn raw<'m>(&self, message: &'m AgentMessage) -> Option<&'m [Value]> {
        message.raw.as_ref().filter(|raw| raw.origin == self.origin).map(|raw| raw.items.as_slice())
    }

    /// An agent speaks only after a user or a tool. Where a filter has left it otherwise, this fills the gap,
    /// as models take their own last words for an answer to complete.
    fn prompt_after(&self, previous: Option<&Message>, out: &mut JsonList) -> Result<(), String> {
        match previous {
            Some(Message::User(_)) => Ok(()),
            Some(Message::Agent(said)) if !said.calls.is_empty() || (said.unfinished && self.raw(said).is_some()) => {
                Ok(())
            }
            _ => wire(self.model.provider.api).message(self, previous, &Message::user("Continue."), out),
        }
    }

    /// Another provider's id becomes nine letters and digits, which is legal everywhere.
    pub fn call_id<'m>(&self, message: &AgentMessage, call: &'m Call) -> std::borrow::Cow<'m, str> {
        let provider = |label: &'_ str| label.split('/').next().map(str::to_owned);
        if message.model == self.label || provider(&message.model) == provider(&self.label) {
            return call.id.as_str().into();
        }
        text::digest([&call.id], 9).into()
    }
}

/// One frame's history, as last sent.
#[derive(Default)]
pub struct Transcript {
    recipient: (String, u64),
    encoded: JsonList,
    messages: usize,
    carried: Option<(&'static str, Value)>,
}

impl Transcript {
    /// Gives the body, and the origin with which to tag the reply's raw items.
    /// `account` tells the endpoint, key and model apart from all others.
    pub(super) fn body(&mut self, ask: &Ask, account: &str) -> Result<(Bytes, String), String> {
        let (wire, model, brief) = (wire(ask.model.provider.api), &**ask.model, &ask.brief);
        let (mut tools, mut preamble, mut postscript): (JsonList, _, _) = Default::default();
        wire.tools(model, brief, &mut tools);
        wire.preamble(model, brief, &mut preamble);
        let origin = match wire.binds_raw_to_brief() {
            true => text::digest([account.as_bytes(), brief.instructions.as_bytes(), &tools.0], 12),
            false => account.into(),
        };
        if self.recipient.0 != origin || self.recipient.1 != ask.edition {
            *self = Self { recipient: (origin.clone(), ask.edition), ..Self::default() };
        }
        let to = Recipient { model, label: model.label(), origin: &origin };
        while let Some(message) = ask.view.get(self.messages) {
            let previous = ask.view[..self.messages].last();
            if let Message::Agent(said) = message {
                to.prompt_after(previous, &mut self.encoded)?;
                self.carried = to.raw(said).and_then(|raw| wire.carried_over(raw)).or(self.carried.take());
            }
            wire.message(&to, previous, message, &mut self.encoded)?;
            self.messages += 1;
        }
        to.prompt_after(ask.view.last(), &mut postscript)?;
        let mut fields = wire.fields(model, brief);
        fields.extend(self.carried.clone().map(|(field, value)| (field.into(), value)));
        merge(&mut fields, &brief.agent.settings.extra_body);
        if let Some(Value::Array(extra)) = fields.shift_remove("tools") {
            extra.iter().for_each(|tool| tools.push(tool));
        }
        let mut body = Value::from(fields).to_string().into_bytes();
        body.pop();
        body.reserve(tools.0.len() + preamble.0.len() + self.encoded.0.len() + postscript.0.len() + 64);
        if !tools.0.is_empty() {
            append_list(&mut body, "tools", &[&tools]);
        }
        append_list(&mut body, wire.history_field(), &[&preamble, &self.encoded, &postscript]);
        body.push(b'}');
        Ok((body.into(), origin))
    }
}

fn append_list(body: &mut Vec<u8>, field: &str, parts: &[&JsonList]) {
    body.extend_from_slice(format!(",\"{field}\":[").as_bytes());
    for (index, part) in parts.iter().filter(|part| !part.0.is_empty()).enumerate() {
        body.extend((index > 0).then_some(b','));
        body.extend_from_slice(&part.0);
    }
    body.push(b']');
}

/// Mappings merge, and null removes a field.
fn merge(fields: &mut Map<String, Value>, extra: &Map<String, Value>) {
    for (name, value) in extra {
        match (fields.get_mut(name), value) {
            (Some(Value::Object(ours)), Value::Object(theirs)) => merge(ours, theirs),
            (_, Value::Null) => drop(fields.shift_remove(name)),
            _ => drop(fields.insert(name.clone(), value.clone())),
        }
    }
}

/// The fields that are set, in order.
pub(super) fn fields<const N: usize>(all: [(&str, Value); N]) -> Map<String, Value> {
    all.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.into(), value)).collect()
}

/// A function tool, as both of OpenAI's APIs describe one.
#[derive(Serialize)]
pub(super) struct Function<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    strict: Option<bool>,
}

impl<'a> Function<'a> {
    /// A server's schema goes as it is: making it strict would change what it means.
    pub fn new(offer: &'a Offer, knows_strict: bool) -> Self {
        let signature = offer.target.signature();
        let is_served = matches!(offer.target, Target::Tool(tool) if matches!(tool.kind, ToolKind::Served { .. }));
        let strict =
            (knows_strict && !is_served).then(|| signature.parameters.strict(super::strict::for_openai)).flatten();
        Self {
            name: &offer.name,
            description: &signature.description,
            parameters: strict.unwrap_or(signature.parameters.json()),
            strict: knows_strict.then_some(strict.is_some()),
        }
    }
}

/// `name`, `schema` and `strict`, as both of OpenAI's APIs take an output schema.
pub(super) fn output_format(brief: &Brief) -> Option<Map<String, Value>> {
    let schema = brief.output?;
    let strict = schema.strict(super::strict::for_openai);
    let json = strict.unwrap_or(schema.json()).clone();
    Some(fields([("name", "final_output".into()), ("schema", json), ("strict", strict.is_some().into())]))
}

pub(super) fn data_url(file: &Attachment) -> String {
    format!("data:{};base64,{}", file.media_type, file.base64)
}

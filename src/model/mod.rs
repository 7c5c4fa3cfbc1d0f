//! Models: one wire a file, the HTTP exchange that they share, and the script that stands in for them.

mod adjustments;
mod anthropic;
mod call_as_text;
mod chat;
mod client;
mod credentials;
mod exchange;
mod pace;
mod repair;
mod request;
mod responses;
mod route;
pub mod script;
mod stream;
mod strict;
mod transcript;
mod trouble;
mod truncation;
mod visible_text;

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

pub use client::Models;
pub use script::Script;
pub use transcript::Transcript;

use self::request::{JsonList, Recipient};
use self::trouble::Trouble;
use crate::journal::{Message, Reply};
use crate::planner::{ModelRequest, Prompt};
use crate::team::{Api, Model};

/// What a request tells the display before it is over.
pub enum Progress<'a> {
    Text(&'a str),
    /// The text so far is void.
    Retry {
        why: &'a str,
        wait: Duration,
    },
    Warning(&'a str),
    /// A command has printed this key, which must be kept secret from now on.
    Key(&'a str),
}

pub type Sink = Arc<dyn Fn(Progress) + Send + Sync>;

/// One API. Implementers turn neutral messages into its requests, and its stream into a neutral reply.
trait Wire: Sync {
    /// What follows the provider's base URL.
    fn path(&self) -> &'static str;

    /// The field that holds the conversation.
    fn history_field(&self) -> &'static str;

    /// The request's fields, other than its tools and its conversation.
    fn fields(&self, model: &Model, prompt: &Prompt) -> Map<String, Value>;

    /// Whether raw items are valid only under the instructions and tools that they were made with.
    fn binds_raw_to_brief(&self) -> bool {
        false
    }

    /// Whether a user's message may come straight after tool results, with no assistant message between.
    fn takes_user_after_results(&self) -> bool {
        false
    }

    /// Marks an item of the conversation as the end of what the provider should cache. None if it needs no mark.
    fn with_cache_mark(&self, _model: &Model, _item: &[u8]) -> Option<Value> {
        None
    }

    /// A field that later requests take from a reply's raw items.
    fn carried_over(&self, _raw: &[Value]) -> Option<(&'static str, Value)> {
        None
    }

    fn tools(&self, model: &Model, prompt: &Prompt, out: &mut JsonList);

    /// What goes before the conversation, in the same list.
    fn preamble(&self, _model: &Model, _brief: &Prompt, _out: &mut JsonList) {}

    /// Must write the same bytes for the same message in every request, so that caches hit.
    /// Fails if the message holds something that this API cannot carry.
    fn message(&self, to: &Recipient, message: &Message, out: &mut JsonList) -> Result<(), String>;

    fn reader(&self) -> Box<dyn Reader>;
}

/// Assembles one streamed reply. What it does not know, it skips.
trait Reader: Send {
    /// Takes one event's data.
    fn event(&mut self, data: &str, on_text: &dyn Fn(&str)) -> Result<Received, Trouble>;

    /// Nothing, unless the stream came to a proper end.
    fn finish(self: Box<Self>) -> Option<Reply>;
}

/// What one event of a stream was.
#[derive(Clone, Copy, PartialEq)]
enum Received {
    /// It only keeps the connection open, and is no sign that the model is working.
    KeepAlive,
    Part,
    /// Nothing more is needed.
    End,
}

/// The body that a request had, or would have, before any setting that the model refuses is left out.
pub fn request_body(ask: &ModelRequest) -> Value {
    let route = Models::new(Arc::default()).route(ask.model);
    let account = route.as_ref().map_or("", |route| &route.account);

    let Ok(encoded) = Transcript::default().encode(ask, account) else {
        return Value::Null;
    };
    serde_json::from_slice(&encoded.body.bytes()).unwrap_or_default()
}

fn wire(api: Api) -> &'static dyn Wire {
    match api {
        Api::Responses => &responses::Responses,
        Api::Chat => &chat::Chat,
        Api::Anthropic => &anthropic::Anthropic,
    }
}

fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

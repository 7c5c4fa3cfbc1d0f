//! The traits that each provider API implements.
//!
//! Some of these docs mention *raw items*. Those are parts of a reply, such as signed reasoning,
//! that are stored in the provider's own format so that later requests can send them back.

use serde_json::{Map, Value};

use super::provider_error::ProviderError;
use super::request::{EncodeContext, JsonList};
use crate::journal::{Message, Reply, Usage};
use crate::planner::Prompt;
use crate::team::Model;

/// The wire format of one API.
///
/// It encodes provider-neutral messages as a request, and supplies the [`Reader`] that decodes the
/// response stream into a provider-neutral reply.
pub(super) trait Wire: Sync {
    /// Returns the path that follows the provider's base URL.
    fn path(&self) -> &'static str;

    /// Returns the version segment that comes before the path, for an API whose own clients take a
    /// base URL without it.
    fn version_segment(&self) -> Option<&'static str> {
        None
    }

    /// Returns the headers that every request needs, as (name, value).
    fn required_headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// Returns the header that usually carries the key, or None if it is a bearer token.
    fn key_header(&self) -> Option<&'static str> {
        None
    }

    /// Returns whether a server may report a reply that hit the token limit as complete.
    fn may_hide_token_limit(&self) -> bool {
        false
    }

    /// Returns advice for a provider that does not have this API's endpoint.
    fn missing_endpoint_advice(&self, _provider: &str) -> Option<String> {
        None
    }

    /// Returns the name of the request field that holds the conversation.
    fn history_field(&self) -> &'static str;

    /// Returns the request's fields, other than its tools and its conversation.
    fn fields(&self, model: &Model, prompt: &Prompt) -> Map<String, Value>;

    /// Returns whether raw items are valid only with the instructions and tools that produced them.
    fn binds_raw_to_prompt(&self) -> bool {
        false
    }

    /// Returns whether a user message may follow tool results with no assistant message between.
    fn accepts_user_after_results(&self) -> bool {
        false
    }

    /// Returns an encoded conversation item, marked as the end of what the provider should cache.
    /// Returns None if it needs no mark.
    fn with_cache_mark(&self, _model: &Model, _item: &[u8]) -> Option<Value> {
        None
    }

    /// Returns the name and value of a field that later requests take from a reply's raw items.
    fn field_from_raw_items(&self, _raw: &[Value]) -> Option<(&'static str, Value)> {
        None
    }

    /// Appends the definitions of the prompt's tools to `out`.
    fn write_tools(&self, model: &Model, prompt: &Prompt, out: &mut JsonList);

    /// Appends the items that precede the conversation in the same list, such as a system message.
    fn write_preamble(&self, _model: &Model, _prompt: &Prompt, _out: &mut JsonList) {}

    /// Appends one message to `out`, with the results of its tool calls.
    ///
    /// It must write the same bytes for the same message in every request, so that prompt caches
    /// hit. It fails if the message holds something that this API cannot carry.
    fn write_message(
        &self,
        context: &EncodeContext,
        message: &Message,
        out: &mut JsonList,
    ) -> Result<(), String>;

    /// Creates a reader for one response.
    fn reader(&self) -> Box<dyn Reader>;
}

/// Assembles one streamed reply, skipping any event or field that it does not know.
pub(super) trait Reader: Send {
    /// Consumes the data of one server-sent event, and passes any new text to `on_text`.
    fn read_event(
        &mut self,
        data: &str,
        on_text: &dyn Fn(&str),
    ) -> Result<StreamProgress, ProviderError>;

    /// Returns the tokens that the server has reported so far. They are billed even if the stream
    /// then fails.
    fn usage(&self) -> Usage;

    /// Returns the reply, or None if the stream did not end properly. Fails if the server said
    /// that it did not finish the reply.
    fn finish(self: Box<Self>) -> Result<Option<Reply>, ProviderError>;
}

/// What one event means for the progress of a stream.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StreamProgress {
    /// The event only keeps the connection open, and is no sign that the model is working.
    KeepAlive,
    /// The event is part of the reply.
    Part,
    /// The reply needs no more events.
    End,
}

//! Sends requests to language models and assembles their streamed replies.
//!
//! A request passes through these modules in order:
//!
//! 1. `client` looks up the model's `route`: its URL, credentials and rate limiter.
//! 2. `transcript` encodes the conversation with the provider's `wire`, which is `anthropic`,
//!    `chat` or `responses`.
//! 3. `exchange` sends the body, and retries according to the `provider_error` that it gets.
//! 4. `stream` feeds the response's events to the wire's reader, which builds the reply.
//! 5. `repair` corrects the model's unambiguous mistakes before the reply is journaled.
//!
//! A [`Script`] replaces all of this with replies from a file.

mod adjustments;
mod anthropic;
mod call_as_text;
mod chat;
mod client;
mod credentials;
mod embeddings;
mod exchange;
mod json;
mod progress;
mod provider_error;
mod rate_limiter;
mod registry;
mod repair;
mod request;
mod responses;
mod route;
pub mod script;
mod stream;
mod strict;
mod transcript;
mod truncation;
mod visible_text;
mod wire;

pub use client::{Models, request_body};
pub use progress::{Progress, Sink};
pub use script::Script;
pub use transcript::Transcript;

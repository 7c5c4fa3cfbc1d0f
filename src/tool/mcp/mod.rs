//! MCP servers as a source of tools.

mod client;
mod connection;
mod connector;
mod content;
mod handler;
#[cfg(feature = "cli")]
mod login;
mod requests;
mod single_flight;
mod tokens;

pub(super) use client::Client;
#[cfg(feature = "cli")]
pub use login::{login, logout};

/// The field of a call's `_meta` that carries its idempotency key.
pub const IDEMPOTENCY_KEY: &str = "crumb-agents/idempotency-key";

/// The field of a failed result's `_meta` that says that the call may have taken effect anyway.
pub const OUTCOME_UNKNOWN: &str = "crumb-agents/outcome-unknown";

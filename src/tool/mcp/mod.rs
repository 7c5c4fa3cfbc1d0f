//! MCP servers as a source of tools.

mod client;
mod connection;
mod content;
mod handler;
mod login;
mod requests;
mod single_flight;
mod tokens;

pub(super) use client::Client;
pub use login::{login, logout};

/// Where a call's `_meta` carries its idempotency key.
pub const IDEMPOTENCY_KEY: &str = "crumb-agents/idempotency-key";

/// Where a result's `_meta` says that the call may have taken effect after all.
pub const OUTCOME_UNKNOWN: &str = "crumb-agents/outcome-unknown";

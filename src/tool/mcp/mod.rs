//! MCP servers as a source of tools.

mod client;
mod connection;
mod content;

pub(super) use client::Client;

/// Where a call's `_meta` carries its idempotency key.
pub const IDEMPOTENCY_KEY: &str = "crumb-agents/idempotency-key";

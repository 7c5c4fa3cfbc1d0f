//! A team, or its tools, as a service for other programs.
//!
//! [`Service`] takes runs in and drives them. The modules `http`, `mcp_team` and `mcp_tools` put
//! protocols in front of it.

mod clients;
mod customer_tokens;
mod health;
mod held_messages;
pub mod http;
mod idempotency;
mod intake;
mod known_runs;
pub mod mcp_team;
pub mod mcp_tools;
mod outcome;
mod public;
mod random;
mod recovery;
mod service;
mod sessions;
mod submission;
mod vars;
mod watchers;

pub use customer_tokens::TokenPolicy;
pub use service::Service;

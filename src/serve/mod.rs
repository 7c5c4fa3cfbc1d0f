//! A team, or its tools, as a service for other programs.

mod health;
pub mod http;
mod keys;
mod log;
pub mod mcp_team;
pub mod mcp_tools;
mod outcome;
mod public;
mod recovery;
mod service;

pub use service::Service;

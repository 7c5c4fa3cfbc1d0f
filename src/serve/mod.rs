//! A team, or its tools, as a service for other programs.

pub mod http;
mod keys;
pub mod mcp_team;
pub mod mcp_tools;
mod recovery;
mod service;

pub use service::Service;

//! A team, or its tools, as a service for other programs.

pub mod mcp_tools;

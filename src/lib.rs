//! Run, test and trust teams of LLM agents defined in YAML.
//!
//! Load a [`Team`], give it a message, and read the [`Report`]:
//!
//! ```
//! use crumb_agents::{Error, Status, Team};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Error> {
//!     // The script stands in for the models, so this needs no API key.
//!     let team = Team::from_file("agents/escalation.yaml")
//!         .script("agents/escalation.script.yaml")
//!         .load()
//!         .await?;
//!
//!     let report = team.run("Order 1042 never came.").await?;
//!     assert_eq!(report.status, Status::Completed);
//!     assert_eq!(report.last_agent.as_deref(), Some("Tier 2"));
//!
//!     team.shut_down().await;
//!     Ok(())
//! }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Load a team from a string | [`Team::from_yaml`] |
//! | Continue a conversation, or pass vars | [`Message`] |
//! | Show an answer as it is written | [`Team::stream`] |
//! | Approve or reject a call | [`Team::decide`] |
//! | Make a Rust function a tool | [`TeamBuilder::function`] |
//!
//! Everything needs a Tokio runtime with I/O and time enabled. Runs are logged through `tracing`.
//!
//! The Cargo features `cli`, `server`, `postgres` and `encoder` are on by default. This API needs
//! `postgres` for a store in PostgreSQL, and `encoder` for a router with a local model.

#![deny(missing_docs)]
// The front ends are the only callers of some code in the lower layers.
#![cfg_attr(
    not(all(feature = "server", feature = "postgres")),
    allow(dead_code, unused_imports)
)]

// The modules are listed in layers, and imports point down only.

// Front ends: they start runs and consume events.
#[cfg(feature = "cli")]
mod batch;
#[cfg(feature = "cli")]
mod chat;
#[cfg(feature = "cli")]
mod check;
#[cfg(feature = "cli")]
mod cli;
mod library;
#[cfg(feature = "server")]
mod serve;
#[cfg(feature = "cli")]
mod testing;

// Events, as a terminal or JSON shows them.
#[cfg(feature = "cli")]
mod render;

// Queries over stored runs, which two front ends make.
#[cfg(feature = "cli")]
mod runs;

// Calls of one tool with no model, which two front ends make.
#[cfg(feature = "cli")]
mod direct;

// The only loop.
mod engine;

// Routing by example, and the vectors that it compares.
mod encoder;
mod router;

// The outside world.
mod model;
mod store;
mod tool;

// Events, the state folded from them, and what comes next.
mod journal;
mod planner;

// From YAML to a resolved graph.
mod team;
mod yaml;

// Plumbing.
mod cache;
mod documents;
mod error;
#[cfg(feature = "cli")]
mod eval;
mod net;
mod os;
mod records;
mod sync;
mod text;
mod words;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as cli_main;
pub use error::{Error, ErrorKind};
pub use journal::{
    Citation, Detail, Doubt, Id, PendingCall, Report, RunId, Status, Step, ToolStatus, Usage,
};
pub use library::{Decision, Event, Message, RunStream, Team, TeamBuilder};
pub use tool::{CallInfo, FunctionError, OutcomeUnknown};

/// Compiles the example in the manual.
#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct Manual;

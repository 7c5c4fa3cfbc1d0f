//! Run, test and trust teams of LLM agents defined in YAML.
//!
//! Load a team into a [`Engine`](engine::Runner), start a run and drive it; `examples/library.rs`
//! does that in a dozen lines. The modules below are listed in layers, and imports point down only.

// Front ends: they start runs and consume events.
pub mod batch;
pub mod chat;
pub mod check;
pub mod cli;
pub mod eval;
pub mod serve;

// Events, as a terminal or JSON shows them.
pub mod render;

// The only loop.
pub mod engine;

// The outside world.
pub mod model;
pub mod store;
pub mod tool;

// Events, the state folded from them, and what comes next.
pub mod journal;
pub mod planner;

// From YAML to a resolved graph.
pub mod team;
pub mod yaml;

// Plumbing.
pub mod error;
mod net;
mod os;
mod sync;
mod text;

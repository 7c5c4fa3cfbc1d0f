//! All integration tests, in one binary. They drive the real program against a model server on loopback.

mod support;

mod approvals;
mod as_tool;
mod batch;
mod budgets;
mod check;
mod crashes;
mod files;
mod front_ends;
mod guardrails;
mod handoffs;
mod hooks;
mod hostile;
mod http;
mod imperfect_models;
mod journal;
mod loading;
mod looking;
mod mcp;
mod models;
mod provider_faults;
mod providers;
mod questions;
mod release;
mod secrets;
mod sessions;
mod shipped;
mod steps;
mod store;
mod testing;
mod tools;
mod wires;

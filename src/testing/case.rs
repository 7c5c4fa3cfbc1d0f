//! A loaded test case and its turns.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::customer::Simulation;
use super::expectation::Expectations;
use super::mocks::Mocks;
use crate::engine::Engine;
use crate::model::Script;
use crate::team::NameRef;
use crate::yaml::Span;

/// One test: a conversation or a direct tool call, and what is expected of it.
pub(super) struct Case {
    /// The name under which the case is reported and recorded. It is unique in its file.
    pub name: String,
    /// Where the case is in the test file.
    pub span: Span,
    /// The engine that runs the conversation.
    pub engine: Arc<Engine>,
    /// The engine for a direct call, the judge, the simulated customer and the setup, or None if the case has none.
    pub direct_engine: Option<Arc<Engine>>,
    /// The actions of its file's `setup` and of its own, if there are any.
    pub setup: Option<Value>,
    /// The agent that gets the first message, or None for the team's starting agent.
    pub agent: Option<String>,
    /// The file's vars, overridden by the case's own.
    pub vars: Map<String, Value>,
    /// The values of `state` fields to start from, merged in the same way.
    pub state: Map<String, Value>,
    /// The time that every turn starts at, if the case fixes it.
    pub now: Option<String>,
    /// The results of the tools that must not really run.
    pub mocks: Arc<Mocks>,
    /// The replies that stand in for the model, if the case has a script.
    pub script: Option<Arc<Script>>,
    /// The tool to call with no model, if this is a `call` case.
    pub call: Option<DirectCall>,
    /// The customer that a model plays, if this is a `simulate` case.
    pub simulation: Option<Simulation>,
    /// The turns in order. A case written without `turns` is itself one turn, whose decisions hold
    /// for all of a simulation.
    pub turns: Vec<Turn>,
    /// The expectations for all turns together.
    pub overall: Option<Expectations>,
    /// Tools that the case names and the team's files do not, which a server must then have.
    pub server_tools: Vec<NameRef>,
}

/// A tool call that a case makes itself.
pub(super) struct DirectCall {
    /// The tool's name.
    pub tool: String,
    /// The call's arguments.
    pub args: Value,
}

/// One step of a case's conversation.
pub(super) struct Turn {
    /// Where the turn is in the test file.
    pub span: Span,
    /// The user's message, or None if the turn continues a pause or is a direct call.
    pub user: Option<String>,
    /// The answers to the approval requests that come up in this turn.
    pub decisions: Vec<ScriptedDecision>,
    /// What must be true after this turn.
    pub expect: Option<Expectations>,
}

/// One entry under `approve` or `reject`.
#[derive(Clone)]
pub(super) struct ScriptedDecision {
    /// The tool whose call is decided.
    pub tool: NameRef,
    /// Whether the call is approved.
    pub approved: bool,
    /// The arguments that an approval changes.
    pub changes: Map<String, Value>,
    /// The reason for a rejection, if one is given.
    pub reason: Option<String>,
}

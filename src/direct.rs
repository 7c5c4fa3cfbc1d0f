//! Calls one tool with no model, for `mcp --tools` and for a test's `call`.
//!
//! An added agent has every tool, and a [`World`] plays its model. The call is thus a run like any
//! other, so validation, hooks and retries all apply.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;

use crate::engine::{Engine, Live, World};
use crate::error::Error;
use crate::journal::{
    AgentMessage, Call, Id, ModelError, Outcome, Reply, Segment, State, ToolList,
};
use crate::model::Sink;
use crate::planner::{Job, ModelRequest};
use crate::team::{Checks, ServerId, Team};
use crate::tool::ToolContext;

/// The name of the agent that makes the call.
const CALLER: &str = "Direct caller";

/// Adds an agent that has every tool, and makes the team start there.
pub fn add_caller(team: &mut Team) {
    let mut seen = HashSet::new();
    let distinct_tools = team.all_tools().filter(|tool| seen.insert(tool.name()));
    let tools = distinct_tools.cloned().collect();

    let caller = team.add_agent(CALLER);
    caller.tools = tools;
    caller.max_turns = Some(2);
    team.start = caller.id;

    // A direct call has no message and no answer to guard, so only tool hooks apply.
    team.checks = Checks {
        before_tool: take(&mut team.checks.before_tool),
        after_tool: take(&mut team.checks.after_tool),
        ..Checks::default()
    };
}

/// A world that plays the root agent's model: it replies with one call, and then with an answer.
struct Direct {
    live: Live,
    /// The call to make, until the first reply takes it.
    call: Option<Call>,
    /// The caller's own key for that call.
    idempotency_key: Option<String>,
}

/// Returns a world in which the agent of [`add_caller`] makes just this call.
pub fn world(
    engine: &Arc<Engine>,
    tool: &str,
    args: &Value,
    idempotency_key: Option<String>,
) -> Box<dyn World> {
    let call = Call {
        name: tool.into(),
        arguments: args.to_string(),
        ..Call::default()
    };
    Box::new(Direct {
        live: Live::new(engine.clone()),
        call: Some(call),
        idempotency_key,
    })
}

impl World for Direct {
    fn complete(
        &mut self,
        request: &ModelRequest,
        state: &State,
        sink: Sink,
    ) -> BoxFuture<'static, Result<Reply, ModelError>> {
        // A nested agent, such as a guardrail, still needs its own model.
        if !request.frame.is_root() {
            return self.live.complete(request, state, sink);
        }

        let mut message = AgentMessage::default();
        match self.call.take() {
            Some(call) => message.calls.push(call),
            None => message.text = "Called.".into(),
        }

        let reply = Reply {
            message: message.into(),
            ..Reply::default()
        };
        Box::pin(std::future::ready(Ok(reply)))
    }

    fn perform(
        &mut self,
        mut job: Job,
        tool_context: Arc<dyn ToolContext>,
    ) -> BoxFuture<'static, Outcome> {
        // The key is for the call itself, and not for a hook around it or a call inside it.
        let first_turn = Segment::turn(1).under(&Id::root());
        if job.call_id == Segment::call(0).under(&first_turn) {
            job.idempotency_key_override = self.idempotency_key.clone();
        }
        self.live.perform(job, tool_context)
    }

    fn list_tools(&mut self, server: ServerId) -> BoxFuture<'static, Result<Arc<ToolList>, Error>> {
        self.live.list_tools(server)
    }

    fn runs_tools(&self) -> bool {
        true
    }

    fn uses_providers(&self) -> bool {
        false
    }
}

//! Calls one tool with no model. It is a run like any other, so validation, hooks and retries all
//! apply.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::{Engine, Live, World};
use crate::error::Error;
use crate::journal::{AgentMessage, Call, ModelError, Outcome, Reply, State, ToolList};
use crate::model::Sink;
use crate::planner::{Job, ModelRequest};
use crate::team::ServerId;
use crate::tool::ToolContext;

/// A world that plays the root agent's model: it replies with one call, and then with an answer.
struct Direct {
    live: Live,
    /// The call to make, until the first reply takes it.
    call: Option<Call>,
    /// The caller's own key for that call.
    idempotency_key: Option<String>,
}

impl Engine {
    /// Returns a world whose first agent makes just this call. The team must be loaded with
    /// `direct_calls`.
    pub fn direct_call_world(
        self: &Arc<Self>,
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
            live: Live::new(self.clone()),
            call: Some(call),
            idempotency_key,
        })
    }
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
        job.idempotency_key_override = if job.is_first_call() {
            self.idempotency_key.clone()
        } else {
            None
        };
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

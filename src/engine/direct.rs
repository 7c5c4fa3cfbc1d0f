//! Calling one tool with no model. It is a run like any other, so validation, hooks and retries all apply.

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

struct Direct {
    live: Live,
    call: Option<Call>,
    key: Option<String>,
}

impl Engine {
    /// A world whose first agent makes just this call. The team must be loaded with `direct_calls`.
    pub fn calling(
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
            key: idempotency_key,
        })
    }
}

impl World for Direct {
    fn complete(
        &mut self,
        ask: &ModelRequest,
        state: &State,
        sink: Sink,
    ) -> BoxFuture<'static, Result<Reply, ModelError>> {
        if !ask.frame.is_root() {
            return self.live.complete(ask, state, sink);
        }
        let message = AgentMessage {
            text: if self.call.is_some() {
                String::new()
            } else {
                "Called.".into()
            },
            calls: self.call.take().into_iter().collect(),
            ..Default::default()
        };
        Box::pin(std::future::ready(Ok(Reply {
            message: message.into(),
            ..Reply::default()
        })))
    }

    fn perform(
        &mut self,
        mut job: Job,
        tool_context: Arc<dyn ToolContext>,
    ) -> BoxFuture<'static, Outcome> {
        job.given_key = self.key.clone().filter(|_| job.is_first_call());
        self.live.perform(job, tool_context)
    }

    fn list(&mut self, server: ServerId) -> BoxFuture<'static, Result<Arc<ToolList>, Error>> {
        self.live.list(server)
    }

    fn is_real(&self) -> bool {
        true
    }

    fn uses_providers(&self) -> bool {
        false
    }
}

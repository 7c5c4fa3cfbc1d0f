//! The interface between a run and its models, tools and servers. The `test` command replaces it
//! with a recording.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};

use super::Engine;
use crate::error::Error;
use crate::journal::{Id, ModelError, Outcome, Reply, State, ToolList};
use crate::model::{Progress, Script, Sink, Transcript};
use crate::planner::{Interceptor, Job, ModelRequest};
use crate::team::ServerId;
use crate::team::time::Zone;
use crate::tool::ToolContext;

/// Performs all the model requests and tool calls of one run.
///
/// Its futures must do nothing until they are polled, and must stop their work when dropped. The
/// write-ahead journal relies on the first, and cancellation on the second.
pub trait World: Send + Sync {
    /// Sends a request to a model, and reports its progress to `sink`.
    fn complete(
        &mut self,
        request: &ModelRequest,
        state: &State,
        sink: Sink,
    ) -> BoxFuture<'static, Result<Reply, ModelError>>;

    /// Makes one attempt at a job, such as a tool call or a hook.
    fn perform(
        &mut self,
        job: Job,
        tool_context: Arc<dyn ToolContext>,
    ) -> BoxFuture<'static, Outcome>;

    /// Fetches the list of a server's tools.
    fn list_tools(&mut self, server: ServerId) -> BoxFuture<'static, Result<Arc<ToolList>, Error>>;

    /// Returns whether it starts programs and servers, which then need their environment variables.
    fn runs_tools(&self) -> bool;

    /// Returns whether it sends requests to model providers, which then need their API keys.
    fn uses_providers(&self) -> bool;

    /// Returns the local time at which a run starts.
    fn now(&mut self, zone: &Zone) -> String {
        zone.now()
    }

    /// Returns whether a request may be sent before its message has passed the parallel guardrails.
    fn prefetches(&self) -> bool {
        false
    }

    /// Returns whether the `on_pause` and `on_end` hooks run.
    fn notifies(&self) -> bool {
        true
    }

    /// Returns what answers calls in place of their tools, if anything does.
    fn interceptor(&self) -> Option<Arc<dyn Interceptor>> {
        None
    }

    /// Returns the names of the tools that never run in this world.
    fn intercepted_tools(&self) -> Vec<String> {
        let interceptor = self.interceptor();
        interceptor.map_or(Vec::new(), |interceptor| interceptor.tool_names())
    }
}

/// The world of real tools and servers, with real models or a script.
pub struct Live {
    engine: Arc<Engine>,
    script: Option<Arc<Script>>,
    /// The script replies that the session has used. The first request copies them from the state.
    used_script_replies: Option<HashSet<String>>,
    /// Each frame's messages in wire format, so that each message is encoded once.
    transcripts: HashMap<Id, Transcript>,
}

impl Live {
    /// Creates a world that uses the engine's script if it has one, and real models otherwise.
    pub fn new(engine: Arc<Engine>) -> Self {
        Self {
            script: engine.script.clone(),
            engine,
            used_script_replies: None,
            transcripts: HashMap::new(),
        }
    }

    /// Creates a world in which `script` stands in for the models.
    pub fn scripted(engine: Arc<Engine>, script: Arc<Script>) -> Self {
        Self {
            script: Some(script),
            ..Self::new(engine)
        }
    }
}

impl World for Live {
    fn complete(
        &mut self,
        request: &ModelRequest,
        state: &State,
        sink: Sink,
    ) -> BoxFuture<'static, Result<Reply, ModelError>> {
        let Some(script) = &self.script else {
            let transcript = self.transcripts.entry(request.frame.clone()).or_default();
            let reply = self.engine.models.complete(request, transcript, sink);
            let team = self.engine.team.clone();

            return Box::pin(reply.map_ok(move |mut reply| {
                super::attach::save_images(&mut reply, &team.workspace);
                reply
            }));
        };

        let used = self
            .used_script_replies
            .get_or_insert_with(|| state.scripted.clone());
        let reply = script.reply(request, used);
        let streams = request.streams;

        Box::pin(async move {
            if streams && let Ok(reply) = &reply {
                sink(Progress::Text(&reply.message.text));
            }
            reply
        })
    }

    fn perform(
        &mut self,
        job: Job,
        tool_context: Arc<dyn ToolContext>,
    ) -> BoxFuture<'static, Outcome> {
        let engine = self.engine.clone();
        async move { engine.tools.perform(&job, tool_context).await }.boxed()
    }

    fn list_tools(&mut self, server: ServerId) -> BoxFuture<'static, Result<Arc<ToolList>, Error>> {
        let engine = self.engine.clone();
        async move { engine.tools.list_tools(server).await }.boxed()
    }

    fn runs_tools(&self) -> bool {
        true
    }

    fn uses_providers(&self) -> bool {
        self.script.is_none()
    }

    fn prefetches(&self) -> bool {
        self.script.is_none()
    }
}

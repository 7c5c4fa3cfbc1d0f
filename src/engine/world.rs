//! Everything outside a run: models, tools and servers. Tests put a recording in their place.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Engine;
use crate::error::Error;
use crate::journal::{Id, ModelError, Outcome, Reply, State, ToolList};
use crate::model::{Progress, Script, Sink, Transcript};
use crate::planner::{Job, ModelRequest};
use crate::team::ServerId;
use crate::tool::ToolContext;

/// One run's way out. Its futures do nothing until they are polled, and stop their work when dropped.
pub trait World: Send + Sync {
    fn complete(
        &mut self,
        ask: &ModelRequest,
        state: &State,
        sink: Sink,
    ) -> BoxFuture<'static, Result<Reply, ModelError>>;

    fn perform(
        &mut self,
        job: Job,
        tool_context: Arc<dyn ToolContext>,
    ) -> BoxFuture<'static, Outcome>;

    fn list(&mut self, server: ServerId) -> BoxFuture<'static, Result<Arc<ToolList>, Error>>;

    /// Whether it starts programs and servers, which then need their environment variables.
    fn is_real(&self) -> bool;

    fn uses_providers(&self) -> bool;
}

/// The real tools and servers, with the real models or a script.
pub struct Live {
    engine: Arc<Engine>,
    script: Option<Arc<Script>>,
    used_lines: Option<HashSet<String>>,
    transcripts: HashMap<Id, Transcript>,
}

impl Live {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self {
            script: engine.script.clone(),
            engine,
            used_lines: None,
            transcripts: HashMap::new(),
        }
    }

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
        ask: &ModelRequest,
        state: &State,
        sink: Sink,
    ) -> BoxFuture<'static, Result<Reply, ModelError>> {
        let Some(script) = &self.script else {
            let reply = self.engine.models.complete(
                ask,
                self.transcripts.entry(ask.frame.clone()).or_default(),
                sink,
            );
            let team = self.engine.team.clone();
            return Box::pin(async move {
                let mut reply = reply.await?;
                super::attach::save_images(&mut reply, &team.workspace);
                Ok(reply)
            });
        };
        let (reply, streams) = (
            script.reply(
                ask,
                self.used_lines
                    .get_or_insert_with(|| state.scripted.clone()),
            ),
            ask.streams,
        );
        Box::pin(async move {
            if let (Ok(reply), true) = (&reply, streams) {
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

    fn list(&mut self, server: ServerId) -> BoxFuture<'static, Result<Arc<ToolList>, Error>> {
        let engine = self.engine.clone();
        async move { engine.tools.list(server).await }.boxed()
    }

    fn is_real(&self) -> bool {
        true
    }

    fn uses_providers(&self) -> bool {
        self.script.is_none()
    }
}

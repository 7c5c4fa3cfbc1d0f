//! Everything outside a run: models, tools and servers. Tests put a recording in their place.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Runner;
use crate::failure::Failure;
use crate::model::{Progress, Script, Sink, Transcript};
use crate::run::{Ask, Fault, Id, Job, Listing, Outcome, Reply, State};
use crate::team::ServerId;
use crate::tool::Attendant;

/// One run's way out. Its futures do nothing until they are polled, and stop their work when dropped.
pub trait World: Send + Sync {
    fn ask(
        &mut self,
        ask: &Ask,
        state: &State,
        sink: Sink,
    ) -> BoxFuture<'static, Result<Reply, Fault>>;

    fn perform(&mut self, job: Job, attendant: Arc<dyn Attendant>) -> BoxFuture<'static, Outcome>;

    fn list(&mut self, server: ServerId) -> BoxFuture<'static, Result<Arc<Listing>, Failure>>;

    /// Whether it starts programs and servers, which then need their environment variables.
    fn is_real(&self) -> bool;

    fn uses_providers(&self) -> bool;
}

/// The real tools and servers, with the real models or a script.
pub struct Live {
    runner: Arc<Runner>,
    script: Option<Arc<Script>>,
    used_lines: Option<HashSet<String>>,
    transcripts: HashMap<Id, Transcript>,
}

impl Live {
    pub fn new(runner: Arc<Runner>) -> Self {
        Self {
            script: runner.script.clone(),
            runner,
            used_lines: None,
            transcripts: HashMap::new(),
        }
    }

    pub fn scripted(runner: Arc<Runner>, script: Arc<Script>) -> Self {
        Self {
            script: Some(script),
            ..Self::new(runner)
        }
    }
}

impl World for Live {
    fn ask(
        &mut self,
        ask: &Ask,
        state: &State,
        sink: Sink,
    ) -> BoxFuture<'static, Result<Reply, Fault>> {
        let Some(script) = &self.script else {
            let reply = self.runner.models.ask(
                ask,
                self.transcripts.entry(ask.frame.clone()).or_default(),
                sink,
            );
            let team = self.runner.team.clone();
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

    fn perform(&mut self, job: Job, attendant: Arc<dyn Attendant>) -> BoxFuture<'static, Outcome> {
        let runner = self.runner.clone();
        async move { runner.tools.perform(&job, attendant).await }.boxed()
    }

    fn list(&mut self, server: ServerId) -> BoxFuture<'static, Result<Arc<Listing>, Failure>> {
        let runner = self.runner.clone();
        async move { runner.tools.list(server).await }.boxed()
    }

    fn is_real(&self) -> bool {
        true
    }

    fn uses_providers(&self) -> bool {
        self.script.is_none()
    }
}

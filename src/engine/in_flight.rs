//! The outside work of one run that has been launched and has not landed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::redacting_sink::RedactingSink;
use super::{Engine, Host, Update, World};
use crate::error::Error;
use crate::journal::{Event, Id, State};
use crate::model::Sink;
use crate::planner::{Effect, ModelRequest};
use crate::team::ServerId;

#[derive(Default)]
pub(super) struct InFlight {
    /// Tools whose start is not in the store yet, each with whether it is idempotent. Nothing polls them.
    unstarted: Vec<(BoxFuture<'static, Event>, bool)>,
    tools: FuturesUnordered<BoxFuture<'static, Event>>,
    idempotent_tools: FuturesUnordered<BoxFuture<'static, Event>>,
    /// Requests and listings, which can be dropped with no harm done.
    questions: FuturesUnordered<BoxFuture<'static, (Id, Result<Event, Error>)>>,
    asked: HashSet<Id>,
}

impl InFlight {
    pub fn is_empty(&self) -> bool {
        !self.has_tools() && self.questions.is_empty()
    }

    /// Gives the event that must be in the journal before the work may be polled.
    pub fn launch(
        &mut self,
        effect: Effect,
        engine: &Engine,
        world: &mut dyn World,
        state: &State,
        host: &Arc<dyn Host>,
    ) -> Option<Event> {
        match effect {
            Effect::Record(event) => return Some(event),
            Effect::Perform(job) => {
                let (id, process_tag) = (job.id.clone(), engine.tools.process_tag(&job));
                let began = Event::Began {
                    id: id.clone(),
                    process_tag,
                };
                let (max_output, is_idempotent) = (job.max_output, job.idempotent);

                let outcome = world.perform(job, RedactingSink::new("", host, &engine.secrets));
                let finished = outcome.map(move |outcome| Event::Finished {
                    id,
                    outcome: outcome.shortened(max_output),
                });
                self.unstarted.push((finished.boxed(), is_idempotent));
                return Some(began);
            }
            Effect::List(server) => self.list(server, engine, world),
            Effect::ModelRequest(ask) if self.asked.contains(&ask.id) => {}
            Effect::ModelRequest(ask) => {
                let has_changed = |server: &ServerId| {
                    state
                        .tool_list(&engine.team.servers[server.0].name)
                        .is_some_and(|known| engine.tools.has_changed(*server, known))
                };
                match ask
                    .prompt
                    .agent
                    .servers
                    .iter()
                    .map(|used| used.server)
                    .find(has_changed)
                {
                    Some(server) => self.list(server, engine, world),
                    None => self.ask(ask, engine, world, state, host),
                }
            }
        }
        None
    }

    /// Lets the tools that were launched begin. Their starts must be in the store.
    pub fn start_tools(&mut self) {
        for (tool, is_idempotent) in self.unstarted.drain(..) {
            if is_idempotent {
                self.idempotent_tools.push(tool)
            } else {
                self.tools.push(tool)
            }
        }
    }

    fn list(&mut self, server: ServerId, engine: &Engine, world: &mut dyn World) {
        let (id, name) = (
            Id::root().nth("server", server.0),
            engine.team.servers[server.0].name.clone(),
        );
        if self.asked.insert(id.clone()) {
            self.questions.push(
                world
                    .list(server)
                    .map(|listed| {
                        (
                            id,
                            listed.map(|tool_list| Event::Listed {
                                server: name,
                                tool_list,
                            }),
                        )
                    })
                    .boxed(),
            );
        }
    }

    fn ask(
        &mut self,
        mut ask: ModelRequest,
        engine: &Engine,
        world: &mut dyn World,
        state: &State,
        host: &Arc<dyn Host>,
    ) {
        host.update(Update::Thinking {
            agent: &ask.prompt.agent.name,
        });
        ask.streams &= host.shows_text();
        let redacting_sink = RedactingSink::new(&ask.prompt.agent.name, host, &engine.secrets);
        let speaker = redacting_sink.clone();
        let sink: Sink = Arc::new(move |progress| speaker.say(progress));
        let reply = world.complete(&ask, state, sink);
        let ModelRequest {
            id,
            model,
            prompt,
            summarises,
            shows_words,
            ..
        } = ask;
        let (model, hidden) = (model.clone(), prompt.hidden);
        self.asked.insert(id.clone());
        self.questions.push(Box::pin(async move {
            let since = Instant::now();
            let (reply, ms) = (reply.await, since.elapsed().as_millis() as u64);
            redacting_sink.finish();
            let event = match reply {
                Ok(reply) if let Some(messages) = summarises => Event::Summarised {
                    id: id.clone(),
                    reply,
                    ms,
                    messages,
                },
                Ok(reply) => Event::Replied {
                    id: id.clone(),
                    reply,
                    ms,
                    hidden,
                    shows_words,
                },
                Err(fault) => Event::Faulted {
                    id: id.clone(),
                    model: model.label(),
                    fault,
                    ms,
                },
            };
            (id, Ok(event))
        }));
    }

    /// Never ends if nothing is in flight.
    pub async fn next(&mut self) -> Result<Event, Error> {
        tokio::select! {
            biased;
            Some(event) = self.tools.next() => Ok(event),
            Some(event) = self.idempotent_tools.next() => Ok(event),
            Some((id, event)) = self.questions.next() => {
                self.asked.remove(&id);
                event
            }
            else => std::future::pending().await,
        }
    }

    /// Something that has already landed.
    pub fn try_next(&mut self) -> Option<Result<Event, Error>> {
        if self.is_empty() {
            None
        } else {
            self.next().now_or_never()
        }
    }

    pub fn has_tools(&self) -> bool {
        !self.tools.is_empty() || !self.idempotent_tools.is_empty()
    }

    pub fn cancel_requests(&mut self) {
        self.questions.clear();
    }

    pub fn cancel_idempotent_tools(&mut self) {
        self.idempotent_tools.clear();
    }
}

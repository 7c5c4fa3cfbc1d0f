//! The tool calls and requests of one run that have been enqueued and have not finished.
//!
//! Nothing here is spawned. The futures only make progress while the loop polls [`InFlight`], and
//! dropping one cancels its work.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::redacting_sink::RedactingSink;
use super::{Engine, Host, Update, World};
use crate::error::Error;
use crate::journal::{Event, Id, Segment, State};
use crate::planner::{Effect, Job, ModelRequest};
use crate::team::{AgentId, ServerId};

/// A tool call that resolves to its `AttemptFinished` event.
type ToolFuture = BoxFuture<'static, Event>;

/// A model request or tool list request that resolves to its id and its event.
type RequestFuture = BoxFuture<'static, (Id, Result<Event, Error>)>;

/// The unfinished work of a run, grouped by how safe it is to cancel.
#[derive(Default)]
pub(super) struct InFlight {
    /// Tools whose `AttemptStarted` event is not committed yet. Nothing polls them.
    unstarted_tools: Vec<UnstartedTool>,
    /// Running tools that are not idempotent. Cancelling one leaves its outcome unknown.
    non_idempotent_tools: FuturesUnordered<ToolFuture>,
    /// Running tools that can be cancelled, because it is safe to run them again.
    idempotent_tools: FuturesUnordered<ToolFuture>,
    /// Requests to models, routers and servers, which can be cancelled with no harm done.
    requests: FuturesUnordered<RequestFuture>,
    /// The ids of `requests`. Every plan repeats a request until its answer is recorded.
    request_ids: HashSet<Id>,
    /// The requests that were sent ahead of a guardrail's verdict, by id. They make progress, but
    /// nothing waits for them.
    prefetches: HashMap<Id, Prefetch>,
}

/// A request whose reply is kept back until the planner asks for it.
struct Prefetch {
    future: MaybeDone<RequestFuture>,
    /// The muted sink of its text.
    sink: Arc<RedactingSink>,
    /// The parts of its prompt that could change meanwhile.
    agent: AgentId,
    instructions: String,
    hidden_tools: Vec<String>,
}

struct UnstartedTool {
    future: ToolFuture,
    is_idempotent: bool,
}

impl InFlight {
    /// Creates the future that performs `effect`, unless it is already in flight.
    ///
    /// Returns the event, if any, that must be committed before [`Self::start_tools`] is called.
    pub fn enqueue(
        &mut self,
        effect: Effect,
        engine: &Engine,
        world: &mut dyn World,
        state: &State,
        host: &Arc<dyn Host>,
    ) -> Option<Event> {
        match effect {
            Effect::Record(event) => Some(event),
            Effect::Perform(job) => Some(self.prepare_tool(job, engine, world, host)),
            Effect::ListTools(server) => {
                self.request_tool_list(server, engine, world);
                None
            }
            Effect::Classify {
                id,
                router,
                message,
            } => {
                if self.request_ids.insert(id.clone()) {
                    self.requests
                        .push(classify(id, router, message, engine, host));
                }
                None
            }
            Effect::ModelRequest(request) => {
                if self.request_ids.contains(&request.id) {
                    return None;
                }

                // A stale tool list is refreshed first. A later plan repeats the model request.
                if let Some(server) = server_with_stale_tools(&request, engine, state) {
                    self.request_tool_list(server, engine, world);
                    return None;
                }

                self.request_ids.insert(request.id.clone());
                let future = self.take_prefetched(&request).unwrap_or_else(|| {
                    let sink =
                        RedactingSink::new(&request.prompt.agent.name, host, &engine.secrets);
                    request_reply(request, sink, world, state, host)
                });
                self.requests.push(future);
                None
            }
            Effect::Prefetch(request) => {
                if !self.prefetches.contains_key(&request.id) {
                    self.prefetch(request, engine, world, state, host);
                }
                None
            }
        }
    }

    /// Lets the unstarted tools be polled. Their `AttemptStarted` events must have been committed.
    pub fn start_tools(&mut self) {
        for tool in self.unstarted_tools.drain(..) {
            if tool.is_idempotent {
                self.idempotent_tools.push(tool.future);
            } else {
                self.non_idempotent_tools.push(tool.future);
            }
        }
    }

    /// Waits for the next tool or request to finish. Never resolves if nothing is in flight.
    pub async fn next(&mut self) -> Result<Event, Error> {
        let advance_prefetches = std::future::poll_fn(|context| {
            for prefetch in self.prefetches.values_mut() {
                let _ = prefetch.future.poll_unpin(context);
            }
            Poll::Pending
        });
        tokio::select! {
            biased;
            Some(event) = self.non_idempotent_tools.next() => Ok(event),
            Some(event) = self.idempotent_tools.next() => Ok(event),
            Some((id, event)) = self.requests.next() => {
                self.request_ids.remove(&id);
                event
            }
            never = advance_prefetches => never,
        }
    }

    /// Like [`Self::next`], but returns None instead of waiting.
    pub fn try_next(&mut self) -> Option<Result<Event, Error>> {
        if self.is_empty() {
            return None;
        }
        self.next().now_or_never()
    }

    /// Returns whether no tool is running and no request is in flight.
    pub fn is_empty(&self) -> bool {
        !self.has_tools() && self.requests.is_empty()
    }

    /// Returns whether any tool is running.
    pub fn has_tools(&self) -> bool {
        !self.non_idempotent_tools.is_empty() || !self.idempotent_tools.is_empty()
    }

    /// Cancels all requests, the prefetched ones too.
    pub fn cancel_requests(&mut self) {
        self.requests.clear();
        self.prefetches.clear();
    }

    /// Cancels the running tools that are idempotent.
    pub fn cancel_idempotent_tools(&mut self) {
        self.idempotent_tools.clear();
    }

    /// Creates a tool's future without starting it, and returns its `AttemptStarted` event.
    fn prepare_tool(
        &mut self,
        job: Job,
        engine: &Engine,
        world: &mut dyn World,
        host: &Arc<dyn Host>,
    ) -> Event {
        let id = job.id.clone();
        let max_output = job.max_output;
        let is_idempotent = job.idempotent;
        let began = Event::AttemptStarted {
            id: id.clone(),
            process_tag: engine.tools.process_tag(&job),
        };

        let sink = RedactingSink::new("", host, &engine.secrets);
        let future = world
            .perform(job, sink)
            .map(move |outcome| Event::AttemptFinished {
                id,
                outcome: outcome.shortened(max_output),
            });
        self.unstarted_tools.push(UnstartedTool {
            future: future.boxed(),
            is_idempotent,
        });

        began
    }

    /// Asks a server for its tools, unless that request is already in flight.
    fn request_tool_list(&mut self, server: ServerId, engine: &Engine, world: &mut dyn World) {
        let id = Segment::tool_listing(server.0).under(&Id::root());
        let is_new = self.request_ids.insert(id.clone());
        if !is_new {
            return;
        }

        let name = engine.team.servers[server.0].name.clone();
        let future = world.list_tools(server).map(|result| {
            let event = result.map(|tool_list| Event::Listed {
                server: name,
                tool_list,
            });
            (id, event)
        });
        self.requests.push(future.boxed());
    }

    /// Sends a request now, and keeps its text and its reply back.
    fn prefetch(
        &mut self,
        request: ModelRequest,
        engine: &Engine,
        world: &mut dyn World,
        state: &State,
        host: &Arc<dyn Host>,
    ) {
        let sink = RedactingSink::new(&request.prompt.agent.name, host, &engine.secrets);
        sink.mute();

        let id = request.id.clone();
        let prefetch = Prefetch {
            agent: request.prompt.agent.id,
            instructions: request.prompt.instructions.to_string(),
            hidden_tools: request.prompt.hidden_tools.clone(),
            future: maybe_done(request_reply(request, sink.clone(), world, state, host)),
            sink,
        };
        self.prefetches.insert(id, prefetch);
    }

    /// Returns the future of a prefetched request, unless a guardrail's own tools have changed
    /// what the request is.
    fn take_prefetched(&mut self, request: &ModelRequest) -> Option<RequestFuture> {
        let prefetch = self.prefetches.remove(&request.id)?;
        if prefetch.agent != request.prompt.agent.id
            || prefetch.instructions != request.prompt.instructions
            || prefetch.hidden_tools != request.prompt.hidden_tools
        {
            return None;
        }

        prefetch.sink.unmute();
        match prefetch.future {
            MaybeDone::Future(future) => Some(future),
            MaybeDone::Done(reply) => Some(std::future::ready(reply).boxed()),
            MaybeDone::Gone => None,
        }
    }
}

/// Returns a future that sends a request to a model, and streams its text to `redacting_sink`.
fn request_reply(
    mut request: ModelRequest,
    redacting_sink: Arc<RedactingSink>,
    world: &mut dyn World,
    state: &State,
    host: &Arc<dyn Host>,
) -> RequestFuture {
    let agent = &request.prompt.agent.name;
    host.update(Update::ModelRequestStarted { agent });
    request.streams &= host.shows_text();

    let completion = world.complete(&request, state, redacting_sink.callback());

    // The request borrows the team and the state, so the future takes only what it needs.
    let id = request.id;
    let model = request.model.clone();
    let hidden_tools = request.prompt.hidden_tools;
    let messages_to_summarise = request.messages_to_summarise;
    let shows_text = request.shows_text;

    Box::pin(async move {
        let started = Instant::now();
        let result = completion.await;
        let ms = started.elapsed().as_millis() as u64;
        redacting_sink.flush();

        let event = match result {
            Ok(reply) if let Some(messages) = messages_to_summarise => Event::Summarised {
                id: id.clone(),
                reply,
                ms,
                messages,
            },
            Ok(reply) => Event::Replied {
                id: id.clone(),
                reply,
                ms,
                hidden_tools,
                shows_text,
            },
            Err(error) => Event::ModelFailed {
                id: id.clone(),
                model: model.label(),
                fault: error,
                ms,
            },
        };
        (id, Ok(event))
    })
}

/// Returns a future that has a router compare a message with its examples. This does not go through
/// the [`World`], so that a test runs the real router even where a recording stands in for the rest.
fn classify(
    id: Id,
    router: AgentId,
    message: String,
    engine: &Engine,
    host: &Arc<dyn Host>,
) -> RequestFuture {
    let routers = engine.routers.clone();
    let sink = RedactingSink::new("", host, &engine.secrets).callback();

    Box::pin(async move {
        let started = Instant::now();
        let result = routers.classify(router, &message, &sink).await;
        let event = result.map(|found| Event::Matched {
            id: id.clone(),
            found,
            ms: started.elapsed().as_millis() as u64,
        });
        (id, event)
    })
}

/// Finds a server of the request's agent whose tools have changed since the run listed them.
fn server_with_stale_tools(
    request: &ModelRequest,
    engine: &Engine,
    state: &State,
) -> Option<ServerId> {
    let is_stale = |server: &ServerId| {
        let name = &engine.team.servers[server.0].name;
        state
            .tool_list(name)
            .is_some_and(|recorded| engine.tools.has_changed(*server, recorded))
    };

    let servers = &request.prompt.agent.servers;
    servers.iter().map(|used| used.server).find(is_stale)
}

//! Starts a run for a new message: claims its session, and continues the conversation.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::journal_writer::JournalWriter;
use super::{Engine, Live, Run, World, new_run_id, now, preflight};
use crate::error::{Cause, Error};
use crate::journal::{Event, Message, RunId, Start, State, Status, UserMessage};
use crate::store::{self, Filter, Store};
use crate::team::{AgentId, Limits};

/// A message for a team, with the options of the run that answers it.
#[derive(Default)]
pub struct RunRequest {
    /// What the user says.
    pub message: UserMessage,
    /// The run's id, for a caller that must find the run again without having been told it.
    pub id: Option<RunId>,
    /// The name of the stored conversation to continue or create.
    pub session: Option<String>,
    /// The agent that receives the message. The default is the agent that answered last, or else
    /// the team's start agent.
    pub agent: Option<String>,
    /// Values for the vars that the team declares.
    pub vars: Map<String, Value>,
    /// Values of `state` fields that a new conversation starts with, in place of their defaults.
    pub state: Map<String, Value>,
    /// Limits that override the team's.
    pub limits: Limits,
    /// Whether the message replaces the user's last one, and all that followed it.
    pub replaces_last: bool,
    /// Whether the message is to be those that the session holds, in place of `message`.
    pub delivers_held: bool,
    /// When the message came, in Unix milliseconds, if it has waited its turn in a chat. It then
    /// neither answers a later question nor overtakes held messages.
    pub arrived: Option<u64>,
    /// The conversation so far, from a caller that keeps it itself.
    pub history: Vec<Message>,
    /// Whether the conversation had earlier turns whose tool calls are not known.
    pub lacks_earlier_calls: bool,
    /// Whether a server may resume the run after a crash.
    pub served: bool,
    /// The state that the previous run left. It carries a conversation that has no session,
    /// and saves reading one that has.
    pub earlier: Option<State>,
}

impl From<&str> for RunRequest {
    fn from(message: &str) -> Self {
        Self {
            message: message.to_owned().into(),
            ..Self::default()
        }
    }
}

impl Engine {
    /// Validates a request and makes a run of it. Nothing happens until the run is driven.
    pub async fn start(self: &Arc<Self>, request: RunRequest) -> Result<Run, Error> {
        self.start_in(Box::new(Live::new(self.clone())), request)
            .await
    }

    /// Like [`Self::start`], but the run reaches models and tools through `world`.
    pub async fn start_in(
        self: &Arc<Self>,
        world: Box<dyn World>,
        request: RunRequest,
    ) -> Result<Run, Error> {
        let mut message = request.message;
        if message.text.trim().is_empty()
            && message.attachments.is_empty()
            && !request.delivers_held
        {
            return Err(Error::usage("the message is empty"));
        }

        // Until `Started` is recorded below, `run.state` is that of the session's previous run.
        let mut id = request.id.unwrap_or_else(|| new_run_id(None));
        let mut run = self
            .open_session(world, request.session.as_deref(), &id, request.earlier)
            .await?;
        let is_new_conversation = run.state.root().is_none();

        // A server has checked the team's identity once, when it started.
        if is_new_conversation
            && !request.served
            && let Some(store) = &self.store
            && let Some(session) = &request.session
        {
            self.check_session_is_new(&**store, session).await?;
        }

        let session_vars = if is_new_conversation {
            None
        } else {
            Some(&run.state.start.vars)
        };
        let vars = self.vars(request.vars, session_vars)?;

        if request.delivers_held {
            message = held_messages(&run.state)?.into();
        }
        if let Some(arrived) = request.arrived {
            check_is_next(&run.state, arrived)?;
        }
        if run.state.status() == Status::Paused && !has_only_expired_calls(&run.state) {
            return Box::pin(run.resume_with_answer(message.text)).await;
        }

        // A run's id must sort after those of its session's earlier runs.
        if run.state.start.run >= id {
            id = new_run_id(Some(&run.state.start.run));
        }

        let agent = self.starting_agent(request.agent.as_deref(), &run.state)?;
        let reachable = self
            .team
            .reach(agent, run.world.uses_providers())
            .without_tools(run.world.intercepted_tools());
        if run.world.runs_tools() {
            preflight::check(self, &reachable)?;
            preflight::check_programs_exist(&self.team, &reachable)?;
        }
        // Routers are real even in a replay.
        let may_search = run.world.runs_tools() && !self.team.document_sets.is_empty();
        if may_search || reachable.agents.iter().any(|agent| agent.router.is_some()) {
            self.check_embeddings()?;
        }
        reachable.check_prices(request.limits)?;
        preflight::check_attachments(&message, &self.team[agent])?;

        // A field that the file no longer declares is kept, so that an edit cannot undo a `once`.
        let mut state = self.team.state.defaults();
        state.extend(request.state);
        state.extend(run.state.written_state());

        let start = Start {
            time: now(),
            state,
            now: self
                .team
                .reads_time
                .then(|| run.world.now(&self.team.timezone)),
            team: self.team.definition.id().into(),
            definition: match self.store {
                Some(_) => self.stored_definition().hash.clone(),
                None => String::new(),
            },
            agent: self.team[agent].name.clone(),
            message: message.into(),
            vars,
            target_fingerprints: preflight::target_fingerprints(&reachable, &id),
            run: id,
            session: request.session,
            limits: request.limits,
            replaces_last: request.replaces_last,
            delivers_held: request.delivers_held,
            history: request.history,
            lacks_earlier_calls: request.lacks_earlier_calls,
            marks_redactions: true,
            served: request.served,
        };

        run.close_if_abandoned().await?;
        run.servers_to_warm_up = reachable.servers().map(|server| server.id).collect();
        run.begin(Event::Started(start.into()));
        Ok(run)
    }

    /// Fails if something, such as a missing key, would stop any new conversation from starting.
    pub fn check(&self, agent: Option<&str>) -> Result<(), Error> {
        let agent = self.starting_agent(agent, &State::default())?;
        let uses_providers = self.script.is_none();
        let reachable = self.team.reach(agent, uses_providers);

        preflight::check(self, &reachable)?;
        preflight::check_programs_exist(&self.team, &reachable)?;
        reachable.check_prices(Limits::default())
    }

    /// Claims the session, or the run's id if there is no session. Returns a run that holds the
    /// claim, and the state that the session's last run left.
    async fn open_session(
        self: &Arc<Self>,
        world: Box<dyn World>,
        session: Option<&str>,
        run_id: &RunId,
        earlier: Option<State>,
    ) -> Result<Run, Error> {
        let mut state = earlier.unwrap_or_default();
        let Some(store) = &self.store else {
            return Ok(Run::new(
                self.clone(),
                world,
                state,
                JournalWriter::new(None),
            ));
        };

        let team = self.team.definition.id();
        let lock_key = store::lock_key(&team, session, run_id);
        let Some(claim) = store.claim(&lock_key).await? else {
            return Err(Error::busy(format!(
                "the session `{}` is in use by another run; wait for it to end",
                session.unwrap_or(run_id)
            )));
        };

        if let Some(name) = session {
            let filter = Filter::Session {
                team,
                name: name.into(),
            };
            state = load_session(&**store, filter, state).await?;
        }

        let journal = JournalWriter::new(Some(claim));
        Ok(Run::new(self.clone(), world, state, journal))
    }

    /// Picks the agent that receives a message: the `requested` one, or else the one that staff
    /// released the session to or that answered last, if the team still has it, or else the team's
    /// start agent.
    fn starting_agent(&self, requested: Option<&str>, earlier: &State) -> Result<AgentId, Error> {
        if self.team.agents.is_empty() {
            return Err(
                Error::definition("the file defines no agents; add `agents:`")
                    .caused_by(Cause::NoAgents),
            );
        }
        if let Some(name) = requested {
            return self.team.find(name);
        }

        if let Some(released_to) = earlier
            .released_to
            .as_ref()
            .and_then(|name| self.team.find(name).ok())
        {
            return Ok(released_to);
        }

        let path = earlier.root().map_or([].as_slice(), |root| &root.path);
        let Some(last) = path.last().and_then(|name| self.team.find(name).ok()) else {
            return Ok(self.team.start);
        };

        // A person keeps a conversation only until it is released.
        if self.team[last].is_human && earlier.takeover.is_none() {
            return Ok(self.team.start);
        }
        if self.team[last].steps.is_empty() {
            return Ok(last);
        }

        // Fixed steps cannot hand back, so after them the next message is routed again.
        let mut agents = path.iter().filter_map(|name| self.team.find(name).ok());
        Ok(agents
            .find(|&id| self.team[id].router.is_some())
            .unwrap_or(last))
    }
}

impl Run {
    /// Ends the session's last run if its process died or its approvals expired, so that none of its
    /// calls stays pending.
    async fn close_if_abandoned(&mut self) -> Result<(), Error> {
        if self.state.status() == Status::Paused {
            self.record_failure(Error::cancelled(
                "its approvals expired, and a new message followed",
            ));
        }
        if self.state.start.session.is_some() && self.state.status() == Status::Running {
            self.record_failure(Error::cancelled(
                "it was interrupted, and a new message followed",
            ));
        }
        self.commit().await
    }
}

/// Returns whether all that a paused run waits for has expired.
fn has_only_expired_calls(state: &State) -> bool {
    state.pending.values().all(|call| call.has_expired(now()))
}

/// Fails if a message that `arrived` at this time must wait for something in its session.
fn check_is_next(state: &State, arrived: u64) -> Result<(), Error> {
    let is_next = match state.question() {
        Some(question) => question.is_asked_by(arrived),
        None => state.held_messages.is_empty(),
    };
    if !is_next {
        return Err(Error::busy(
            "earlier messages are being answered; try again",
        ));
    }
    Ok(())
}

/// Returns the messages that a session holds, as one. Fails unless its last run is over.
fn held_messages(state: &State) -> Result<String, Error> {
    if state.held_messages.is_empty() || matches!(state.status(), Status::Running | Status::Paused)
    {
        return Err(Error::busy("the session has no message to deliver now"));
    }
    Ok(state.held_messages.join("\n\n"))
}

/// Returns the state that a session's last run left. Reading the journals is skipped if `cached`
/// is that run, it completed, and nothing has been added to it.
async fn load_session(store: &dyn Store, session: Filter, cached: State) -> Result<State, Error> {
    let latest = store.runs(session.clone(), 1).await?.pop();
    let is_latest = latest
        .is_some_and(|latest| latest.run == cached.start.run && latest.entries == cached.length);
    if is_latest && cached.status() == Status::Completed {
        return Ok(cached);
    }

    Ok(State::of(store.entries(session).await?))
}

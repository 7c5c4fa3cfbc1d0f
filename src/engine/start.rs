//! A new message: claiming its session, and carrying the conversation on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Map, Value};

use super::journal_writer::JournalWriter;
use super::{Engine, Live, Run, World, now, preflight};
use crate::error::Error;
use crate::journal::{Event, Message, Mocks, Start, State, Status, UserMessage};
use crate::store::{self, Filter};
use crate::team::{AgentId, Limits};
use crate::text;

#[derive(Default)]
pub struct RunRequest {
    pub message: UserMessage,
    /// The run's id, for a caller that must find the run again without having been told it.
    pub id: Option<String>,
    pub session: Option<String>,
    /// Who hears the message, in place of the agent that is listening.
    pub agent: Option<String>,
    pub vars: Map<String, Value>,
    pub limits: Limits,
    /// Takes the place of the last message, and of all that followed it.
    pub replaces_last: bool,
    /// The conversation so far, from a caller who keeps it.
    pub history: Vec<Message>,
    /// The conversation had earlier turns, whose calls are not known.
    pub lacks_earlier_calls: bool,
    /// Lets a server take the run up after a crash.
    pub served: bool,
    pub mocks: Option<Arc<Mocks>>,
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
    /// Checks a request and makes a run of it. Nothing happens until the run is driven.
    pub async fn start(self: &Arc<Self>, request: RunRequest) -> Result<Run, Error> {
        self.start_in(Box::new(Live::new(self.clone())), request)
            .await
    }

    pub async fn start_in(
        self: &Arc<Self>,
        world: Box<dyn World>,
        request: RunRequest,
    ) -> Result<Run, Error> {
        let RunRequest {
            message,
            id,
            session,
            agent,
            vars,
            limits,
            replaces_last,
            history,
            lacks_earlier_calls,
            served,
            mocks,
            earlier,
        } = request;
        if message.text.trim().is_empty() && message.attachments.is_empty() {
            return Err(Error::usage("the message is empty"));
        }
        let mut id = id.unwrap_or_else(|| new_run_id(""));
        let mut run = self
            .open_session(world, session.as_deref(), &id, earlier)
            .await?;
        // A server has checked this once, when it started.
        if let (Some(store), Some(name), None, false) =
            (&self.store, &session, run.state.root(), served)
        {
            self.check_session_is_new(&**store, name).await?;
        }

        let vars = self.vars(vars, run.state.root().map(|_| &run.state.start.vars))?;
        if run.state.status() == Status::Paused {
            return Box::pin(run.answered(message.text)).await;
        }
        if run.state.start.run >= id {
            id = new_run_id(&run.state.start.run);
        }
        let agent = self.listener(agent.as_deref(), &run.state)?;
        let reach = self
            .team
            .reach(agent, run.world.uses_providers())
            .without_tools(mocks.iter().flat_map(|it| it.results.keys()));
        if run.world.is_real() {
            preflight::check(&self.models, &reach)?;
        }
        reach.check_prices(limits)?;
        preflight::check_attachments(&message, &self.team[agent])?;
        let start = Start {
            time: now(),
            team: self.team.definition.id().into(),
            definition: self
                .store
                .as_ref()
                .map(|_| self.stored_definition().0.clone())
                .unwrap_or_default(),
            agent: self.team[agent].name.clone(),
            message: message.into(),
            vars,
            target_fingerprints: preflight::target_fingerprints(&reach, &id),
            run: id,
            session,
            limits,
            mocks,
            replaces_last,
            history,
            lacks_earlier_calls,
            marks_redactions: true,
            served,
        };
        run.close_if_abandoned().await?;
        run.servers = reach.servers().map(|server| server.id).collect();
        run.begin(Event::Started(start.into()));
        Ok(run)
    }

    /// Finds what would stop any new conversation from starting.
    pub fn check(&self, agent: Option<&str>) -> Result<(), Error> {
        let reach = self.team.reach(
            self.listener(agent, &State::default())?,
            self.script.is_none(),
        );
        preflight::check(&self.models, &reach).and_then(|()| reach.check_prices(Limits::default()))
    }

    /// A run that holds the claim, and the state that the session's last run left.
    async fn open_session(
        self: &Arc<Self>,
        world: Box<dyn World>,
        name: Option<&str>,
        id: &str,
        earlier: Option<State>,
    ) -> Result<Run, Error> {
        let team = self.team.definition.id();
        let (mut state, mut claim) = (earlier.unwrap_or_default(), None);
        if let Some(store) = &self.store {
            claim = Some(
                store
                    .claim(&store::lock_key(&team, name, id))
                    .await?
                    .ok_or_else(|| {
                        Error::busy(format!(
                            "the session `{}` is in use by another run; wait for it to end",
                            name.unwrap_or(id)
                        ))
                    })?,
            );
            if let Some(name) = name {
                let chain = Filter::Session {
                    team,
                    name: name.into(),
                };
                let latest = store.runs(chain.clone(), 1).await?.pop();
                if state.status() != Status::Completed
                    || latest.is_none_or(|latest| latest.run != state.start.run)
                {
                    state = State::of(store.entries(chain).await?);
                }
            }
        }
        Ok(Run::new(
            self.clone(),
            world,
            state,
            JournalWriter::new(claim),
        ))
    }

    /// The agent that answered last keeps listening, if the team still has it.
    fn listener(&self, named: Option<&str>, earlier: &State) -> Result<AgentId, Error> {
        if self.team.agents.is_empty() {
            return Err(Error::definition(
                "the file defines no agents; add `agents:`, or serve its tools with `crumb-agents mcp`",
            ));
        }
        let listening = earlier
            .root()
            .and_then(|root| self.team.find(root.agent()).ok());
        named.map_or(Ok(listening.unwrap_or(self.team.start)), |name| {
            self.team.find(name)
        })
    }
}

/// Ids sort by time, and after `previous` even if the clock has gone back.
pub fn new_run_id(previous: &str) -> String {
    const TIME: usize = 10;
    const RANDOM: usize = store::ID_LENGTH - TIME;
    static LAST: AtomicU64 = AtomicU64::new(0);
    let digit = |c: &u8| {
        text::BASE32
            .iter()
            .position(|digit| digit == c)
            .unwrap_or(0) as u64
    };
    let floor = previous
        .as_bytes()
        .iter()
        .take(TIME)
        .fold(0, |time, c| time << 5 | digit(c))
        + 1;
    let earliest = (now() << 8).max(floor);
    LAST.fetch_max(earliest, Ordering::Relaxed);
    let time = LAST.fetch_add(1, Ordering::Relaxed);
    let digits = (0..TIME)
        .rev()
        .map(|place| (time >> (5 * place)) as usize % 32)
        .chain((0..RANDOM).map(|_| fastrand::usize(..32)));
    digits
        .map(|digit| char::from(text::BASE32[digit]))
        .collect()
}

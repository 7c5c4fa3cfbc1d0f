//! The interactive chat: a REPL in which each message starts a run. A failed turn never ends it.

mod commands;
mod editor;

use std::io::IsTerminal;
use std::sync::Arc;

use futures_util::FutureExt;
use indexmap::IndexMap;
use serde_json::{Map, Value};

use self::editor::Editor;
use crate::engine::{self, ClaimedRun, DrivenRun, Engine, Run, RunRequest};
use crate::error::Error;
use crate::journal::{Entry, Event, Report, State, Status, Usage, UserMessage};
use crate::os;
use crate::render::{DIM, Terminal, Verbosity, otlp, output, paint};
use crate::store::Filter;
use crate::team::{Agent, Limits};

/// The prefix of the generated name of a session that the user did not name.
const UNNAMED_SESSION_PREFIX: &str = "chat-";
/// How many stored runs are searched for earlier messages.
const HISTORY_RUN_LIMIT: usize = 200;

/// The settings with which a chat starts each run.
pub struct Settings {
    /// The session to continue, or `None` to begin a new one.
    pub session: Option<String>,
    /// The agent that gets the next message, or `None` for the one that is listening.
    pub agent: Option<String>,
    /// The values of the team's vars.
    pub vars: Map<String, Value>,
    /// The limits of each turn, which override the team's own.
    pub limits: Limits,
}

/// A conversation with a team, read from stdin.
pub struct Chat {
    engine: Arc<Engine>,
    settings: Settings,
    /// Whether stdin is a terminal.
    is_interactive: bool,
    /// The state after the last turn, or `None` before the first.
    state: Option<State>,
    /// The files that will go with the next message.
    draft: UserMessage,
    /// The usage of this chat so far, by agent name.
    usage: IndexMap<String, Usage>,
    /// The report of the last turn that did not complete, unless that run completed later.
    pub incomplete_turn: Option<Report>,
}

impl Chat {
    /// Checks the team and its vars, and loads the named session or begins a new one.
    pub async fn open(engine: Arc<Engine>, settings: Settings) -> Result<Self, Error> {
        engine.check(settings.agent.as_deref())?;
        let is_interactive = std::io::stdin().is_terminal();
        let mut chat = Self {
            engine,
            settings,
            is_interactive,
            state: None,
            draft: UserMessage::default(),
            usage: IndexMap::new(),
            incomplete_turn: None,
        };

        match (&chat.engine.store, chat.settings.session.clone()) {
            (Some(store), Some(name)) => {
                let team = chat.team_id();
                let entries = store.entries(Filter::Session { team, name }).await?;
                if !entries.is_empty() {
                    chat.state = Some(State::of(entries));
                }
            }
            _ => chat.begin_conversation(),
        }

        let stored_vars = chat.state.as_ref().map(|state| &state.start.vars);
        chat.engine.vars(chat.settings.vars.clone(), stored_vars)?;
        Ok(chat)
    }

    /// Returns the session to come back to, or `None` if no turn has been stored.
    pub fn session(&self) -> Option<&str> {
        self.state.as_ref()?.start.session.as_deref()
    }

    /// Reads and answers lines until the input ends, stdout is closed or a signal arrives.
    pub async fn converse(&mut self) -> Result<(), Error> {
        let mut editor = Editor::new(&self.history().await?)?;
        let mut stop_signal = std::pin::pin!(os::stop_signal(!self.is_interactive)?);

        if self.is_interactive {
            let greeting = format!(
                "Chatting with {}. /help lists the commands, and Ctrl-D leaves.",
                self.engine.team.name()
            );
            output::note(&paint(DIM, greeting));
            if let Err(error) = self.resume_if_paused().await {
                output::error(&crate::render::with_advice(error.clone()).message);
            }
        }

        while (&mut stop_signal).now_or_never().is_none() && !output::is_stdout_closed() {
            let agent_names = self.engine.team.agents.iter().map(|agent| &agent.name);
            let line = tokio::select! {
                line = editor.read(&self.listening().name, agent_names) => line?,
                () = &mut stop_signal => None,
            };
            let Some(line) = line else { break };

            let result = match commands::parse(&line) {
                Some(("/exit" | "/quit", _)) => break,
                Some((command, argument)) => self.run_command(command, argument).await,
                None if line.trim().is_empty() => Ok(()),
                None => self.send_line(&line).await,
            };
            if let Err(error) = result {
                output::error(&crate::render::with_advice(error.clone()).message);
                self.incomplete_turn.get_or_insert_with(|| error.into());
            }
        }

        self.engine.shut_down().await;
        Ok(())
    }

    fn team_id(&self) -> String {
        self.engine.team.definition.id()
    }

    /// Returns the agent that gets the next message: the one that the user chose, or else the one
    /// that ended the last turn, or else the team's start agent.
    fn listening(&self) -> &Agent {
        let team = &self.engine.team;
        let last_agent = || {
            let state = self.state.as_ref()?;
            state.released_to.as_deref().or(Some(state.root()?.agent()))
        };
        let name = self.settings.agent.as_deref().or_else(last_agent);
        let id = name.and_then(|name| team.find(name).ok());
        &team[id.unwrap_or(team.start)]
    }

    /// Begins an empty conversation.
    /// Every stored chat is a session, so that a pause in it can be continued from anywhere.
    fn begin_conversation(&mut self) {
        let is_stored = self.engine.store.is_some();
        self.settings.session =
            is_stored.then(|| format!("{UNNAMED_SESSION_PREFIX}{}", engine::new_run_id(None)));
        self.state = None;
        self.draft = UserMessage::default();
    }

    /// Returns the messages of earlier chats with this team, oldest first, for the line editor.
    /// They come from the store, so deleting a session deletes them here too.
    async fn history(&self) -> Result<Vec<String>, Error> {
        let store = match &self.engine.store {
            Some(store) if self.is_interactive => store,
            _ => return Ok(Vec::new()),
        };
        let is_chat = |session: &String| {
            session.starts_with(UNNAMED_SESSION_PREFIX)
                || Some(session) == self.settings.session.as_ref()
        };

        let runs = store.runs(Filter::All, HISTORY_RUN_LIMIT).await?;
        let mut history = Vec::new();
        for run in runs.into_iter().rev() {
            if run.team == self.team_id()
                && run.session.as_ref().is_some_and(is_chat)
                && !run.message.is_empty()
                && let Some(Entry(_, Event::Started(start))) =
                    store.entries(Filter::Run(run.run)).await?.first()
            {
                history.push(start.message.text.clone());
            }
        }
        Ok(history)
    }

    /// Resumes a session that was left paused, so that its pending question is asked first.
    async fn resume_if_paused(&mut self) -> Result<(), Error> {
        let (Some(store), Some(state)) = (&self.engine.store, &self.state) else {
            return Ok(());
        };
        if state.status() != Status::Paused {
            return Ok(());
        }

        let claimed = ClaimedRun::claim(store, &state.start.run).await?;
        let run = claimed
            .resume(Some(&self.engine), self.settings.limits)
            .await?;
        self.drive(run).await
    }

    /// Sends a typed line, with whatever has been attached since the last message.
    async fn send_line(&mut self, line: &str) -> Result<(), Error> {
        let mut message = std::mem::take(&mut self.draft);
        message.text.insert_str(0, line);
        self.send(message, false).await
    }

    /// Runs a turn. With `replaces_last`, it takes the place of the previous turn.
    async fn send(&mut self, message: UserMessage, replaces_last: bool) -> Result<(), Error> {
        let request = RunRequest {
            message,
            session: self.settings.session.clone(),
            agent: self.settings.agent.clone(),
            vars: self.settings.vars.clone(),
            limits: self.settings.limits,
            earlier: self.state.clone(),
            replaces_last,
            ..RunRequest::default()
        };
        let run = self.engine.start(request).await?;
        self.drive(run).await
    }

    /// Drives a run until it stops or the user interrupts it, and prints its result.
    async fn drive(&mut self, run: Run) -> Result<(), Error> {
        let terminal = Arc::new(Terminal::new(Verbosity::Chat, true));
        let signal = os::stop_signal(true)?;
        // Completes on a signal, or on Ctrl-C at a prompt.
        let cancel = async {
            terminal.interrupted.run_until_cancelled(signal).await;
        };
        let DrivenRun { report, state, .. } = run.drive(terminal.clone(), cancel).await;

        terminal.answer(&report);
        terminal.conclude(&report);
        otlp::export(&state);
        if self.is_interactive {
            output::note("");
        }

        self.state = Some(state);
        self.settings.agent = None;
        self.record_turn(report);
        Ok(())
    }

    /// Adds a turn's usage to the totals, and remembers the turn if it did not complete.
    fn record_turn(&mut self, report: Report) {
        // A paused run's usage is counted when it ends, as that report includes it.
        if report.status != Status::Paused {
            for (agent, usage) in &report.usage_by_agent {
                self.usage.entry(agent.clone()).or_default().add(usage);
            }
        }

        if report.status != Status::Completed {
            self.incomplete_turn = Some(report);
        } else if let Some(earlier) = &self.incomplete_turn
            && earlier.run == report.run
        {
            self.incomplete_turn = None;
        }
    }
}

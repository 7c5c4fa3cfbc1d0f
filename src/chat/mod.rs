//! The REPL. An error never ends it.

mod commands;
mod editor;

use std::io::IsTerminal;
use std::sync::Arc;

use futures_util::FutureExt;
use indexmap::IndexMap;
use serde_json::{Map, Value};

use self::editor::Editor;
use crate::engine::{self, ClaimedRun, Engine, Run, RunRequest};
use crate::error::Error;
use crate::journal::{Entry, Event, Report, State, Status, Usage, UserMessage};
use crate::os;
use crate::render::{DIM, Terminal, Verbosity, otlp, output, paint};
use crate::store::Filter;
use crate::team::{Agent, Limits};

/// Begins the name of a session that the user did not name.
const UNNAMED: &str = "chat-";
/// How many stored runs are searched for earlier messages.
const HISTORY: usize = 200;

pub struct Settings {
    pub session: Option<String>,
    /// Who hears the next message, if not the agent that is listening.
    pub agent: Option<String>,
    pub vars: Map<String, Value>,
    pub limits: Limits,
}

pub struct Chat {
    engine: Arc<Engine>,
    settings: Settings,
    is_interactive: bool,
    /// What the last turn left.
    state: Option<State>,
    /// The files that will go with the next message.
    draft: UserMessage,
    usage: IndexMap<String, Usage>,
    /// The last turn that did not complete.
    pub setback: Option<Report>,
}

impl Chat {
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
            setback: None,
        };
        match (&chat.engine.store, chat.settings.session.clone()) {
            (Some(store), Some(name)) => {
                let entries = store
                    .entries(Filter::Session {
                        team: chat.team_id(),
                        name,
                    })
                    .await?;
                chat.state = (!entries.is_empty()).then(|| State::of(entries));
            }
            _ => chat.begin_again(),
        }
        chat.engine.vars(
            chat.settings.vars.clone(),
            chat.state.as_ref().map(|state| &state.start.vars),
        )?;
        Ok(chat)
    }

    /// The session to come back to, if anything was said.
    pub fn session(&self) -> Option<&str> {
        self.state.as_ref()?.start.session.as_deref()
    }

    /// Reads and answers until the input ends, or the system asks the program to.
    pub async fn converse(&mut self) -> Result<(), Error> {
        let mut editor = Editor::new(&self.history().await?)?;
        let mut leave = std::pin::pin!(os::signalled(!self.is_interactive)?);
        if self.is_interactive {
            output::note(&paint(
                DIM,
                format!(
                    "Chatting with {}. /help lists the commands, and Ctrl-D leaves.",
                    self.engine.team.name()
                ),
            ));
            self.settle_pause()
                .await
                .unwrap_or_else(|failure| output::error(&failure.message));
        }
        while (&mut leave).now_or_never().is_none() && !output::reader_left() {
            let line = tokio::select! {
                line = editor.read(&self.listening().name, self.engine.team.agents.iter().map(|agent| &agent.name)) => line?,
                () = &mut leave => None,
            };
            let done = match line.as_deref().map(|line| (line, commands::parse(line))) {
                None | Some((_, Some(("/exit" | "/quit", _)))) => break,
                Some((_, Some((command, argument)))) => self.command(command, argument).await,
                Some((blank, None)) if blank.trim().is_empty() => Ok(()),
                Some((line, None)) => {
                    let draft = std::mem::take(&mut self.draft);
                    self.send(
                        UserMessage {
                            text: format!("{line}{}", draft.text),
                            ..draft
                        },
                        false,
                    )
                    .await
                }
            };
            if let Err(failure) = done {
                output::error(&failure.message);
                self.setback = self.setback.take().or(Some(failure.into()));
            }
        }
        self.engine.shut_down().await;
        Ok(())
    }

    fn team_id(&self) -> String {
        self.engine.team.definition.id()
    }

    fn listening(&self) -> &Agent {
        let team = &self.engine.team;
        let name = self
            .settings
            .agent
            .as_deref()
            .or_else(|| Some(self.state.as_ref()?.root()?.agent()));
        &team[name
            .and_then(|name| team.find(name).ok())
            .unwrap_or(team.start)]
    }

    /// Every stored chat is a session, so that a pause in it can be continued from anywhere.
    fn begin_again(&mut self) {
        self.settings.session = self
            .engine
            .store
            .as_ref()
            .map(|_| format!("{UNNAMED}{}", engine::new_run_id("")));
        (self.state, self.draft) = Default::default();
    }

    /// Earlier messages come from the store, so deleting a session deletes them here too.
    async fn history(&self) -> Result<Vec<String>, Error> {
        let (Some(store), mut history) = (
            self.engine.store.as_ref().filter(|_| self.is_interactive),
            Vec::new(),
        ) else {
            return Ok(Vec::new());
        };
        let is_chat = |session: &String| {
            session.starts_with(UNNAMED) || Some(session) == self.settings.session.as_ref()
        };
        for run in store.runs(Filter::All, HISTORY).await?.into_iter().rev() {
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

    /// A session that was left paused asks its question first.
    async fn settle_pause(&mut self) -> Result<(), Error> {
        let (Some(store), Some(state)) = (
            &self.engine.store,
            self.state
                .as_ref()
                .filter(|state| state.status() == Status::Paused),
        ) else {
            return Ok(());
        };
        let run = ClaimedRun::claim(store, &state.start.run)
            .await?
            .resume(Some(&self.engine), self.settings.limits)
            .await?;
        self.follow(run).await
    }

    async fn send(&mut self, message: UserMessage, replaces_last: bool) -> Result<(), Error> {
        let Settings {
            session,
            agent,
            vars,
            limits,
        } = &self.settings;
        let (session, agent, vars, earlier) = (
            session.clone(),
            agent.clone(),
            vars.clone(),
            self.state.clone(),
        );
        let run = self
            .engine
            .start(RunRequest {
                message,
                session,
                agent,
                vars,
                limits: *limits,
                earlier,
                replaces_last,
                ..RunRequest::default()
            })
            .await?;
        self.follow(run).await
    }

    async fn follow(&mut self, mut run: Run) -> Result<(), Error> {
        let (terminal, signalled) = (
            Arc::new(Terminal::new(Verbosity::Chat, true)),
            os::signalled(true)?,
        );
        let cancel = async {
            terminal
                .interrupted
                .run_until_cancelled(signalled)
                .await
                .unwrap_or_default()
        };
        let report = run.drive(terminal.clone(), cancel).await;
        terminal.answer(&report);
        terminal.conclude(&report);
        otlp::export(&run.state);
        if self.is_interactive {
            output::note("");
        }
        for (agent, usage) in report
            .usage_by_agent
            .iter()
            .filter(|_| report.status != Status::Paused)
        {
            self.usage.entry(agent.clone()).or_default().add(usage);
        }
        (self.state, self.settings.agent) = (Some(run.state), None);
        let is_answered = self
            .setback
            .as_ref()
            .is_some_and(|earlier| earlier.run == report.run);
        self.setback = Some(report)
            .filter(|report| report.status != Status::Completed)
            .or(self.setback.take().filter(|_| !is_answered));
        Ok(())
    }
}

//! The chat's slash commands.

use std::path::PathBuf;

use super::Chat;
use crate::engine::{self, Engine};
use crate::error::Error;
use crate::journal::{State, Usage};
use crate::planner;
use crate::render::{self, output, table};
use crate::team::Options;
use crate::{testing, text};

/// The name, argument and purpose of each command, for `/help` and for completion.
pub(super) const COMMANDS: [(&str, &str, &str); 14] = [
    ("/help", "", "Show this list"),
    ("/agent", "NAME", "Give the next message to this agent"),
    ("/agents", "", "List the agents"),
    (
        "/tools",
        "",
        "List the tools of the agent that is listening",
    ),
    (
        "/model",
        "[NAME]",
        "Show the model, or give every agent another",
    ),
    ("/state", "", "Show the session's state"),
    ("/trace", "", "Show the steps of the last turn"),
    ("/usage", "", "Show the tokens and cost of this chat"),
    (
        "/retry",
        "",
        "Send the last message again, in place of its turn",
    ),
    ("/new", "", "Begin a new conversation"),
    ("/attach", "FILE", "Send a file with the next message"),
    (
        "/reload",
        "",
        "Read the team file again, and keep the conversation",
    ),
    (
        "/save-test",
        "[FILE]",
        "Save this conversation as a test case",
    ),
    ("/exit", "", "Leave, as Ctrl-D does"),
];

const KEY_HELP: &str = "Ctrl-C stops a turn. Ctrl-R searches the history. Tab completes. \
                        Alt-Enter, or \\ and Enter, begins a new line.";

/// Splits a line into a command and its argument.
/// Returns `None` for a message, even one such as `/etc/hosts is wrong`.
pub(super) fn parse(line: &str) -> Option<(&str, &str)> {
    let line = line.trim();
    let (command, argument) = line.split_once(' ').unwrap_or((line, ""));

    let name = command.strip_prefix('/')?;
    let is_command = name.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
    is_command.then_some((command, argument.trim()))
}

/// Parses a path that was typed, completed or dropped onto the terminal, and so may be quoted.
fn parse_path(argument: &str) -> PathBuf {
    let unquoted = match shlex::split(argument).as_deref() {
        Some([word]) => word.clone(),
        _ => argument.to_owned(),
    };

    match (unquoted.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => PathBuf::from(&unquoted),
    }
}

fn help() -> String {
    let rows =
        COMMANDS.map(|(name, argument, purpose)| [format!("{name} {argument}"), purpose.into()]);
    format!("{}\n{KEY_HELP}", table(["COMMAND", ""], rows))
}

impl Chat {
    /// Runs a slash command, and prints its response on stderr.
    pub(super) async fn run_command(&mut self, command: &str, argument: &str) -> Result<(), Error> {
        let printable = |text: String| text::printable(&text).into_owned();
        let response = match (command, argument) {
            ("/help", _) => help(),
            ("/agents", _) | ("/agent", "") => self.agent_table(),
            ("/agent", name) => {
                let team = &self.engine.team;
                self.settings.agent = Some(team[team.find(name)?].name.clone());
                printable(format!("{} is listening.", self.listening().name))
            }
            ("/tools", _) => self.tool_table()?,
            ("/model", "") => {
                let models = self.listening().models.iter();
                let labels: Vec<_> = models.map(|model| model.label()).collect();
                printable(labels.join(", then "))
            }
            ("/model", name) => {
                self.reload(Some(name)).await?;
                printable(format!("Every agent now uses {name}."))
            }
            ("/trace", _) => render::numbered_steps(&self.last_turn()?.steps, output::width()),
            ("/state", _) => self.state_table(),
            ("/usage", _) => self.usage_table(),
            ("/retry", _) => return self.retry().await,
            ("/new", _) => {
                self.begin_conversation();
                "This is a new conversation.".into()
            }
            ("/attach", "") => return Err(Error::usage("name the file: /attach FILE")),
            ("/attach", file) => {
                engine::attach(&mut self.draft, &parse_path(file))?;
                "It will go with your next message.".into()
            }
            ("/reload", _) => {
                self.reload(None).await?;
                "Reloaded; the conversation goes on.".into()
            }
            ("/save-test", file) => printable(self.save_test(file).await?),
            _ => {
                let suggestion = text::suggest(command, COMMANDS.map(|(name, ..)| name));
                return Err(Error::usage(format!(
                    "there is no command `{command}`; {suggestion}"
                )));
            }
        };

        output::note(&response);
        Ok(())
    }

    fn agent_table(&self) -> String {
        let agents = self.engine.team.agents.iter();
        let rows = agents.map(|agent| [agent.name.clone(), agent.description.clone()]);
        table(["AGENT", "FOR"], rows)
    }

    /// Returns a table of the state's fields and their present values.
    fn state_table(&self) -> String {
        let mut values = self.engine.team.state.defaults();
        if let Some(state) = &self.state {
            values.extend(state.written_state());
        }
        if values.is_empty() {
            return "This team declares no `state`.".into();
        }

        let rows = values
            .into_iter()
            .map(|(name, value)| [name, value.to_string()]);
        table(["FIELD", "VALUE"], rows)
    }

    fn last_turn(&self) -> Result<&State, Error> {
        self.state
            .as_ref()
            .ok_or_else(|| Error::usage("nothing has been said yet"))
    }

    /// Returns a table of the listening agent's tools and MCP servers.
    fn tool_table(&self) -> Result<String, Error> {
        let agent = self.listening();
        let empty_state = State::default();
        let state = self.state.as_ref().unwrap_or(&empty_state);
        let tool_specs = planner::offered(&self.engine.team, state, agent)?;

        let rows = tool_specs.iter().map(|spec| {
            [
                spec.name.to_string(),
                text::excerpt(&spec.callable.signature().description, 70),
            ]
        });
        let servers = agent.servers.iter().map(|used| {
            [
                self.engine.team.servers[used.server.0].name.clone(),
                "(an MCP server)".into(),
            ]
        });
        Ok(table(["TOOL", "FOR"], rows.chain(servers)))
    }

    /// Returns a table of each agent's usage in this chat, with the total last.
    fn usage_table(&self) -> String {
        let row = |agent: &str, usage: &Usage| {
            [
                agent.to_owned(),
                usage.requests.to_string(),
                render::usage_line(usage),
            ]
        };

        let mut rows = Vec::new();
        let mut total = Usage::default();
        for (agent, usage) in &self.usage {
            rows.push(row(agent, usage));
            total.add(usage);
        }
        rows.push(row("All", &total));

        table(["AGENT", "REQUESTS", "TOKENS"], rows)
    }

    /// Sends the last message again in place of its turn, to the same agent if that still exists.
    async fn retry(&mut self) -> Result<(), Error> {
        let start = self.last_turn()?.start.clone();
        output::note(
            "Trying again. Side effects stand: what the last turn's tools did is not undone.",
        );

        let agent_exists = self.engine.team.find(&start.agent).is_ok();
        self.settings.agent = agent_exists.then(|| start.agent.clone());
        self.send((*start.message).clone(), true).await
    }

    /// Loads the team file again, giving every agent `model` if one is named.
    /// A file with a mistake in it leaves the team as it was.
    async fn reload(&mut self, model: Option<&str>) -> Result<(), Error> {
        let definition = &self.engine.team.definition;
        let options = match model {
            Some(model) => Options {
                model: Some(model.into()),
                script: None,
                ..definition.options.clone()
            },
            None => definition.options.clone(),
        };
        let engine = Engine::load(&definition.path, options, self.engine.store.clone())?;
        engine.check(None)?;

        let old_engine = std::mem::replace(&mut self.engine, engine);
        old_engine.shut_down().await;
        Ok(())
    }

    /// Saves the conversation as a test case in `file`, or beside the team if that is empty.
    /// Returns the message for the user.
    async fn save_test(&self, file: &str) -> Result<String, Error> {
        let store = self
            .engine
            .store
            .as_ref()
            .ok_or_else(|| Error::usage("this needs the store; start without --no-store"))?;
        let last_run = store.run(&self.last_turn()?.start.run).await?;

        let team = &self.engine.team;
        let file = if file.is_empty() {
            team.definition
                .path
                .with_file_name(format!("{}-chats.test.yaml", team.name()))
        } else {
            parse_path(file)
        };
        let name = testing::import(&**store, &last_run, &file).await?;
        Ok(format!(
            "Saved the case `{name}`. Run it with: crumb-agents test {}",
            text::display_path(&file)
        ))
    }
}

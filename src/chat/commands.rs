//! What a line that begins with `/` does.

use std::path::PathBuf;

use super::Chat;
use crate::engine::{self, Engine};
use crate::error::Error;
use crate::journal::{State, Usage};
use crate::planner;
use crate::render::{self, output, table};
use crate::team::Options;
use crate::{eval, text};

/// Each command, its argument and its purpose.
pub(super) const COMMANDS: [(&str, &str, &str); 13] = [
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

const KEYS: &str = "Ctrl-C stops a turn. Ctrl-R searches the history. Tab completes. Alt-Enter, or \\ and Enter, begins a new line.";

/// A line such as `/etc/hosts is wrong` is a message.
pub(super) fn parse(line: &str) -> Option<(&str, &str)> {
    let (command, argument) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
    command
        .strip_prefix('/')
        .filter(|name| name.chars().all(|c| c.is_ascii_alphabetic() || c == '-'))
        .map(|_| (command, argument.trim()))
}

/// As it was typed, completed or dropped onto the terminal.
fn path(argument: &str) -> PathBuf {
    let unquoted = shlex::split(argument)
        .filter(|words| words.len() == 1)
        .map_or(argument.into(), |words| words.concat());
    unquoted
        .strip_prefix("~/")
        .zip(std::env::home_dir())
        .map_or_else(|| PathBuf::from(&unquoted), |(rest, home)| home.join(rest))
}

impl Chat {
    pub(super) async fn command(&mut self, command: &str, argument: &str) -> Result<(), Error> {
        let plain = |text: String| text::printable(&text).into_owned();
        let said = match (command, argument) {
            ("/help", _) => format!(
                "{}\n{KEYS}",
                table(
                    ["COMMAND", ""],
                    COMMANDS.map(|(name, argument, purpose)| [
                        format!("{name} {argument}"),
                        purpose.into()
                    ])
                )
            ),
            ("/agents", _) | ("/agent", "") => table(
                ["AGENT", "FOR"],
                self.engine
                    .team
                    .agents
                    .iter()
                    .map(|it| [it.name.clone(), it.description.clone()]),
            ),
            ("/agent", name) => {
                self.settings.agent =
                    Some(self.engine.team[self.engine.team.find(name)?].name.clone());
                plain(format!("{} is listening.", self.listening().name))
            }
            ("/tools", _) => self.tools()?,
            ("/model", "") => plain(
                self.listening()
                    .models
                    .iter()
                    .map(|model| model.label())
                    .collect::<Vec<_>>()
                    .join(", then "),
            ),
            ("/model", name) => self
                .reload(Some(name))
                .await
                .map(|()| plain(format!("Every agent now uses {name}.")))?,
            ("/trace", _) => render::numbered_steps(&self.last_turn()?.steps, output::width()),
            ("/usage", _) => self.usage(),
            ("/retry", _) => return self.retry().await,
            ("/new", _) => {
                self.begin_again();
                "This is a new conversation.".into()
            }
            ("/attach", "") => return Err(Error::usage("name the file: /attach FILE")),
            ("/attach", file) => engine::attach(&mut self.draft, &path(file))
                .map(|()| "It will go with your next message.".into())?,
            ("/reload", _) => self
                .reload(None)
                .await
                .map(|()| "Reloaded; the conversation goes on.".into())?,
            ("/save-test", file) => plain(self.save_test(file).await?),
            _ => {
                return Err(Error::usage(format!(
                    "there is no command `{command}`; {}",
                    text::suggest(command, COMMANDS.map(|it| it.0))
                )));
            }
        };
        output::note(&said);
        Ok(())
    }

    fn last_turn(&self) -> Result<&State, Error> {
        self.state
            .as_ref()
            .ok_or_else(|| Error::usage("nothing has been said yet"))
    }

    fn tools(&self) -> Result<String, Error> {
        let (agent, fresh) = (self.listening(), State::default());
        let tool_specs = planner::offered(
            &self.engine.team,
            self.state.as_ref().unwrap_or(&fresh),
            agent,
        )?;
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

    fn usage(&self) -> String {
        let mut total = Usage::default();
        self.usage.values().for_each(|usage| total.add(usage));
        let rows = self
            .usage
            .iter()
            .map(|(agent, usage)| (agent.as_str(), usage))
            .chain([("All", &total)]);
        table(
            ["AGENT", "REQUESTS", "TOKENS"],
            rows.map(|(agent, usage)| {
                [
                    agent.into(),
                    usage.requests.to_string(),
                    render::usage_line(usage),
                ]
            }),
        )
    }

    async fn retry(&mut self) -> Result<(), Error> {
        let start = self.last_turn()?.start.clone();
        output::note(
            "Trying again. Side effects stand: what the last turn's tools did is not undone.",
        );
        self.settings.agent =
            Some(start.agent.clone()).filter(|agent| self.engine.team.find(agent).is_ok());
        self.send((*start.message).clone(), true).await
    }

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
        std::mem::replace(&mut self.engine, engine)
            .shut_down()
            .await;
        Ok(())
    }

    async fn save_test(&self, file: &str) -> Result<String, Error> {
        let store = self
            .engine
            .store
            .as_ref()
            .ok_or_else(|| Error::usage("this needs the store; start without --no-store"))?;
        let (team, last) = (
            &self.engine.team,
            store.run(&self.last_turn()?.start.run).await?,
        );
        let file = if file.is_empty() {
            team.definition
                .path
                .with_file_name(format!("{}-chats.test.yaml", team.name()))
        } else {
            path(file)
        };
        let name = eval::import(&**store, &last, &file).await?;
        Ok(format!(
            "Saved the case `{name}`. Run it with: crumb-agents test {}",
            text::shown(&file)
        ))
    }
}

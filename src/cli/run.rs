//! `run` and `chat`: talking to a team.

use std::io::IsTerminal;

use clap::Args;

use super::exit::Exit;
use super::options::{LimitOptions, StoreOptions, TeamOptions, quoted};
use super::present::{Presentation, what_next};
use crate::engine::RunRequest;
use crate::error::Error;
use crate::render::output;
use crate::{chat, text};

#[derive(Args)]
struct Conversation {
    /// Continue this conversation, or begin it
    #[arg(long, value_name = "NAME", conflicts_with = "no_store", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    session: Option<String>,
    /// Give the message to this agent
    #[arg(long)]
    agent: Option<String>,
}

/// Send one message to a team
#[derive(Args)]
#[command(
    after_help = "Example:\n  crumb-agents run triage.yaml \"Where is order A1001?\" --expect-agent Delivery"
)]
pub(super) struct Run {
    #[command(flatten)]
    team: TeamOptions,
    /// What to say; read from stdin when absent or -
    message: Option<String>,
    /// Send a text file, an image or a PDF with the message
    #[arg(long, value_name = "FILE")]
    attach: Vec<std::path::PathBuf>,
    #[command(flatten)]
    conversation: Conversation,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    limits: LimitOptions,
}

impl Run {
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        let prepare = async {
            let engine = self.team.engine(store).await?;
            let Conversation { session, agent } = self.conversation;
            let (mut message, vars, limits) = (
                message(self.message)?.into(),
                self.team.vars(),
                self.limits.limits(),
            );
            self.attach
                .iter()
                .try_for_each(|file| crate::engine::attach(&mut message, file))?;
            engine
                .start(RunRequest {
                    message,
                    session,
                    agent,
                    vars,
                    limits,
                    ..RunRequest::default()
                })
                .await
        };
        self.presentation.follow(store, prepare.await).await
    }
}

fn message(given: Option<String>) -> Result<String, Error> {
    match given {
        Some(message) if message != "-" => Ok(message),
        None if std::io::stdin().is_terminal() => Err(Error::usage(
            "give a message, pipe one in, or use `crumb-agents chat`",
        )),
        _ => match text::read_all(std::io::stdin().lock()) {
            Ok(piped) => Ok(piped.trim_end().into()),
            Err(error) => Err(Error::usage(format!(
                "cannot read the message from stdin: {error}"
            ))),
        },
    }
}

/// Talk to a team, and see who answers and each step
#[derive(Args)]
#[command(after_help = "Example:\n  crumb-agents chat triage.yaml --session maya")]
pub(super) struct Chat {
    #[command(flatten)]
    team: TeamOptions,
    #[command(flatten)]
    conversation: Conversation,
    #[command(flatten)]
    limits: LimitOptions,
}

impl Chat {
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        let Conversation { session, agent } = self.conversation;
        let settings = chat::Settings {
            session,
            agent,
            vars: self.team.vars(),
            limits: self.limits.limits(),
        };
        let mut chat = chat::Chat::open(self.team.engine(store).await?, settings).await?;
        chat.converse().await?;
        if !std::io::stdin().is_terminal() {
            // A script has only the exit code to go by.
            return Ok(chat
                .setback
                .inspect(|report| what_next(store, report))
                .map_or(Exit::Completed, |report| report.status.into()));
        }
        if let Some(command) = chat.session().and_then(|name| {
            store.command(&format!(
                "chat {} --session {}",
                self.team.words(),
                quoted(name)
            ))
        }) {
            output::note(&text::printable(&format!("To come back: {command}")));
        }
        Ok(Exit::Completed)
    }
}

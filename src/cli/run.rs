//! The `run` and `chat` commands, which send messages to a team.

use std::io::IsTerminal;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use super::exit::Exit;
use super::options::{LimitOptions, StoreOptions, TeamOptions, shell_quote};
use super::present::{Presentation, print_next_steps};
use crate::engine::RunRequest;
use crate::error::Error;
use crate::render::output;
use crate::{chat, text};

#[derive(Args)]
struct Conversation {
    /// Continue this conversation, or begin it
    #[arg(
        long,
        value_name = "NAME",
        conflicts_with = "no_store",
        value_parser = NonEmptyStringValueParser::new()
    )]
    session: Option<String>,
    /// Give the message to this agent
    #[arg(long)]
    agent: Option<String>,
}

/// Send one message to a team
#[derive(Args)]
#[command(
    after_help = "Example:\n  crumb-agents run triage.yaml \"Where is order A1001?\" \
                  --expect-agent Delivery"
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
    /// Starts a run with the message, and drives it until it stops.
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        let prepare = async {
            let engine = self.team.engine(store).await?;
            // Freeing the encoder takes milliseconds, and the process ends with this run.
            std::mem::forget(engine.routers.clone());

            let mut message = read_message(self.message)?.into();
            for file in &self.attach {
                crate::engine::attach(&mut message, file)?;
            }

            let request = RunRequest {
                message,
                session: self.conversation.session,
                agent: self.conversation.agent,
                vars: self.team.vars(),
                limits: self.limits.limits(),
                ..RunRequest::default()
            };
            engine.start(request).await
        };
        self.presentation.drive(store, prepare.await).await
    }
}

/// Returns the message argument, or the text on stdin if the argument is absent or `-`.
fn read_message(argument: Option<String>) -> Result<String, Error> {
    match argument {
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
    /// Runs the chat until the user leaves, then prints how to come back to it.
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        let settings = chat::Settings {
            session: self.conversation.session,
            agent: self.conversation.agent,
            vars: self.team.vars(),
            limits: self.limits.limits(),
        };
        let engine = self.team.engine(store).await?;
        let mut chat = chat::Chat::open(engine, settings).await?;
        chat.converse().await?;

        // A script that pipes messages in has only the exit code to go by.
        if !std::io::stdin().is_terminal() {
            let Some(report) = &chat.incomplete_turn else {
                return Ok(Exit::Completed);
            };
            print_next_steps(store, report);
            return Ok(report.status.into());
        }

        if let Some(session) = chat.session() {
            let team = self.team.to_arguments();
            let arguments = format!("chat {team} --session {}", shell_quote(session));
            if let Some(command) = store.command_line(&arguments) {
                output::note(&text::printable(&format!("To come back: {command}")));
            }
        }
        Ok(Exit::Completed)
    }
}

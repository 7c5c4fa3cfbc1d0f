//! The command line: one file for each family of commands.

mod batch;
mod check;
mod decide;
mod exit;
mod graph;
mod init;
mod login;
mod mcp;
mod options;
mod present;
mod records;
mod run;
mod serve;
mod settings;
mod test;
mod trace;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::runtime::Builder;

use self::exit::Exit;
use crate::error::Error;
use crate::journal::Report;
use crate::render::{otlp, output};

/// Run, test and trust teams of LLM agents defined in YAML
#[derive(Parser)]
#[command(name = "crumb-agents", version, max_term_width = 110)]
#[command(after_help = "Example:\n  crumb-agents run triage.yaml \"Where is order A1001?\"")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    store: options::StoreOptions,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    Chat(run::Chat),
    Check(check::Check),
    Graph(graph::Graph),
    Test(test::Test),
    Batch(batch::Batch),
    Approvals(records::Approvals),
    Approve(decide::Approve),
    Reject(decide::Reject),
    Resume(decide::Resume),
    Runs(records::Runs),
    Trace(trace::Trace),
    Sessions(records::Sessions),
    Serve(serve::Serve),
    Mcp(mcp::Mcp),
    Login(login::Login),
    Init(init::Init),
    Schema(check::Schema),
    Completions(init::Completions),
}

impl Command {
    async fn execute(self, store: &options::StoreOptions) -> Result<Exit, Error> {
        match self {
            Self::Run(command) => command.execute(store).await,
            Self::Chat(command) => command.execute(store).await,
            Self::Batch(command) => command.execute(store).await,
            Self::Approvals(command) => command.execute(store).await,
            Self::Approve(command) => command.execute(store).await,
            Self::Reject(command) => command.execute(store).await,
            Self::Resume(command) => command.execute(store).await,
            Self::Runs(command) => command.execute(store).await,
            Self::Trace(command) => command.execute(store).await,
            Self::Sessions(command) => command.execute(store).await,
            Self::Login(command) => command.execute().await,
            Self::Check(command) => command.execute().await,
            Self::Schema(command) => command.execute(),
            Self::Test(command) => command.execute(store).await,
            Self::Graph(command) => command.execute(),
            Self::Init(command) => command.execute(),
            Self::Completions(command) => command.execute(),
            Self::Serve(command) => command.execute(store).await,
            Self::Mcp(command) => command.execute(store).await,
        }
    }
}

pub fn main() -> ExitCode {
    let cli = match parse() {
        Ok(cli) => cli,
        Err(error) => return refuse_usage(&error),
    };
    // One conversation is done before more threads would have started.
    let mut runtime = if matches!(
        cli.command,
        Command::Batch(_) | Command::Test(_) | Command::Serve(_)
    ) {
        Builder::new_multi_thread()
    } else {
        Builder::new_current_thread()
    };
    let exit = match runtime.enable_all().build() {
        Ok(runtime) => {
            let exit = runtime.block_on(async {
                let exit = cli.command.execute(&cli.store).await;
                tokio::join!(cli.store.close(), otlp::flush());
                exit
            });
            // A thread may still be waiting for input that will never come.
            runtime.shutdown_background();
            exit
        }
        Err(error) => Err(Error::tool(format!("cannot start: {error}"))),
    };
    let exit = exit.unwrap_or_else(|failure| {
        output::error(&failure.message);
        Exit::of_failure(&failure)
    });
    if output::write_failed() && exit == Exit::Completed {
        Exit::Failed
    } else {
        exit
    }
    .into()
}

/// Parses the command line, with the settings of its team's `.env` in the environment.
fn parse() -> Result<Cli, clap::Error> {
    let matches = Cli::command().try_get_matches()?;
    let command = matches.subcommand().map(|(_, arguments)| arguments);

    let team = command.and_then(|arguments| arguments.try_get_one::<PathBuf>("team").ok()?);
    let skips_env =
        command.is_some_and(|arguments| matches!(arguments.try_get_one("no_env"), Ok(Some(true))));
    let applied = team
        .filter(|_| !skips_env)
        .map(|team| settings::apply_from_team(team))
        .unwrap_or_default();

    // Some flags take their defaults from the environment.
    let mut cli = if applied.is_empty() {
        Cli::from_arg_matches(&matches)?
    } else {
        Cli::try_parse()?
    };
    cli.store.has_team = team.is_some();
    cli.store.is_from_env_file = applied.iter().any(|name| name == "CRUMB_STORE");
    Ok(cli)
}

/// `--json` prints one object however a run ends, even if it ends here.
fn refuse_usage(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    if !error.use_stderr() {
        return Exit::Completed.into();
    }
    if std::env::args_os().any(|argument| argument == "--json") {
        output::json(&Report::from(Error::usage(
            error.to_string().trim_start_matches("error: ").trim_end(),
        )));
    }
    Exit::Invalid.into()
}

//! The command line, with one file for each family of commands.
//!
//! Doc comments on clap structs and their fields are the `--help` text.

mod approvals;
mod batch;
mod check;
mod decide;
mod env_settings;
mod eval;
mod exit;
mod graph;
mod init;
mod listing;
#[cfg(feature = "server")]
mod log;
mod login;
#[cfg(feature = "server")]
mod mcp;
mod options;
mod present;
mod retention;
mod rows_file;
mod run;
mod runs;
#[cfg(feature = "server")]
mod serve;
mod sessions;
mod test;
mod trace;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::runtime::Builder;

use self::exit::Exit;
use crate::error::Error;
use crate::journal::Report;
use crate::render::{otlp, output, with_advice};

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
    Eval(eval::Eval),
    Batch(batch::Batch),
    Approvals(approvals::Approvals),
    Approve(decide::Approve),
    Reject(decide::Reject),
    Resume(decide::Resume),
    Runs(runs::Runs),
    Trace(trace::Trace),
    Sessions(sessions::Sessions),
    #[cfg(feature = "server")]
    Serve(serve::Serve),
    #[cfg(feature = "server")]
    Mcp(mcp::Mcp),
    Login(login::Login),
    Init(init::Init),
    Schema(check::Schema),
    Completions(init::Completions),
}

impl Command {
    /// Returns whether the command drives many runs at once.
    fn is_concurrent(&self) -> bool {
        match self {
            Self::Batch(_) | Self::Test(_) | Self::Eval(_) => true,
            #[cfg(feature = "server")]
            Self::Serve(_) => true,
            _ => false,
        }
    }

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
            Self::Eval(command) => command.execute().await,
            Self::Graph(command) => command.execute(),
            Self::Init(command) => command.execute(),
            Self::Completions(command) => command.execute(Cli::command()),
            #[cfg(feature = "server")]
            Self::Serve(command) => command.execute(store).await,
            #[cfg(feature = "server")]
            Self::Mcp(command) => command.execute(store).await,
        }
    }
}

/// Runs the command that the process's arguments name, and returns its exit code.
pub fn main() -> ExitCode {
    let cli = match parse() {
        Ok(cli) => cli,
        Err(error) => return report_parse_error(&error),
    };

    let exit = execute(cli).unwrap_or_else(|error| {
        let error = with_advice(error);
        output::error(&error.message);
        Exit::of_error(&error)
    });

    if exit == Exit::Completed && output::write_failed() {
        return Exit::Failed.into();
    }
    exit.into()
}

/// Executes the command on a new runtime, then closes the store and flushes telemetry.
fn execute(cli: Cli) -> Result<Exit, Error> {
    // A single conversation is over before worker threads would have started.
    let mut builder = if cli.command.is_concurrent() {
        Builder::new_multi_thread()
    } else {
        Builder::new_current_thread()
    };
    let runtime = builder
        .enable_all()
        .build()
        .map_err(|error| Error::tool(format!("cannot start: {error}")))?;

    let exit = runtime.block_on(async {
        let exit = cli.command.execute(&cli.store).await;
        tokio::join!(cli.store.close(), otlp::flush());
        exit
    });

    // A blocking thread may still be waiting for input that will never come.
    runtime.shutdown_background();
    exit
}

/// Parses the command line, with the settings of its team's `.env` in the environment.
fn parse() -> Result<Cli, clap::Error> {
    let matches = Cli::command().try_get_matches()?;
    let command = matches.subcommand().map(|(_, arguments)| arguments);

    let team = command.and_then(|arguments| arguments.try_get_one::<PathBuf>("team").ok()?);
    let skips_env =
        command.is_some_and(|arguments| matches!(arguments.try_get_one("no_env"), Ok(Some(true))));
    let applied = match team {
        Some(team) if !skips_env => env_settings::apply_from_team(team),
        _ => Vec::new(),
    };

    // Some flags take their defaults from the environment, so parse again if that changed.
    let mut cli = if applied.is_empty() {
        Cli::from_arg_matches(&matches)?
    } else {
        Cli::try_parse()?
    };
    cli.store.has_team = team.is_some();
    cli.store.is_from_env_file = applied.iter().any(|name| name == "CRUMB_STORE");
    Ok(cli)
}

/// Prints a usage error, or the help or version, which clap also reports as errors.
fn report_parse_error(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    if !error.use_stderr() {
        return Exit::Completed.into();
    }

    // `--json` promises one result object however a run ends, even if it ends here.
    if std::env::args_os().any(|argument| argument == "--json") {
        let printed = error.to_string();
        let message = printed.trim_start_matches("error: ").trim_end();
        output::json(&Report::from(Error::usage(message)));
    }
    Exit::Invalid.into()
}

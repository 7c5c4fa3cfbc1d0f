//! The `runs` command, which lists and deletes stored runs.

use clap::{Args, Subcommand};

use super::exit::Exit;
use super::listing::{print_list, run_row};
use super::options::StoreOptions;
use super::retention::{self, Age, IfInUse};
use crate::error::Error;
use crate::journal::RunId;
use crate::store::{Filter, Store};

/// List or delete stored runs
#[derive(Args)]
#[command(after_help = "Examples:\n  crumb-agents runs --limit 50\
                  \n  crumb-agents runs prune --older-than 30d")]
pub(super) struct Runs {
    #[command(subcommand)]
    action: Option<RunsAction>,
    /// How many to list, newest first
    #[arg(long, short = 'n', global = true, default_value_t = 20)]
    limit: usize,
    /// Print a JSON list
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum RunsAction {
    /// List the latest runs (the default)
    #[command(after_help = "Example:\n  crumb-agents runs list --json")]
    List,
    /// Delete a run that belongs to no session
    #[command(after_help = "Example:\n  crumb-agents runs delete d1x4k7m2q9s5t0")]
    Delete { run: RunId },
    /// Delete old runs and old sessions, except those that wait for a person
    #[command(after_help = "Example:\n  crumb-agents runs prune --older-than 30d")]
    Prune(Age),
}

impl Runs {
    /// Lists, deletes or prunes runs.
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        let store = &*store.required().await?;
        match self.action.unwrap_or(RunsAction::List) {
            RunsAction::List => list(store, self.limit, self.json).await?,
            RunsAction::Delete { run } => delete(store, &run).await?,
            RunsAction::Prune(age) => prune(store, &age).await?,
        }
        Ok(Exit::Completed)
    }
}

async fn list(store: &dyn Store, limit: usize, as_json: bool) -> Result<(), Error> {
    let mut rows = Vec::new();
    for run in store.runs(Filter::All, limit).await? {
        rows.push(run_row(store, &run).await?);
    }

    let columns = [
        ("RUN", "run"),
        ("STARTED", "started"),
        ("STATUS", "status"),
        ("TEAM", "team"),
        ("SESSION", "session"),
        ("AGENT", "last_agent"),
        ("MESSAGE", "message"),
    ];
    print_list(as_json, &rows, columns, "No runs are stored.");
    Ok(())
}

async fn delete(store: &dyn Store, run_id: &RunId) -> Result<(), Error> {
    let run = store.run(run_id).await?;
    if let Some(name) = &run.session {
        return Err(Error::usage(format!(
            "that run is part of a conversation; \
             `crumb-agents sessions delete {name}` deletes all of it"
        )));
    }
    retention::delete(store, vec![run], IfInUse::Fail).await
}

/// Deletes the old runs that have no session, and the old sessions.
async fn prune(store: &dyn Store, age: &Age) -> Result<(), Error> {
    let runs = store.runs(Filter::All, usize::MAX).await?;
    let sessions = store.sessions().await?;

    let standalone = runs.into_iter().filter(|run| run.session.is_none());
    let latest_of_sessions = sessions.into_iter().map(|(latest, _)| latest);
    retention::prune(store, standalone.chain(latest_of_sessions), age).await
}

//! The `runs` command, which finds, totals, exports and deletes stored runs.

mod export;
mod selection;
mod stats;

use clap::{Args, Subcommand};

use self::selection::Selection;
use super::exit::Exit;
use super::listing::{print_list, run_row};
use super::options::StoreOptions;
use super::retention::{self, Age, IfInUse};
use crate::error::Error;
use crate::journal::RunId;
use crate::store::{Filter, Store};

/// How many runs are listed unless `--limit` says otherwise.
const DEFAULT_LIMIT: usize = 20;

/// Find, total, export or delete stored runs
#[derive(Args)]
#[command(
    after_help = "Examples:\n  crumb-agents runs --since 7d --status failed --search \"cracked jar\"\
                  \n  crumb-agents runs stats --since 7d --by agent"
)]
pub(super) struct Runs {
    #[command(subcommand)]
    action: Option<RunsAction>,
    /// How many runs, newest first [default: 20 in a list, and otherwise all]
    #[arg(long, short = 'n', global = true, value_name = "N")]
    limit: Option<usize>,
    /// Print a JSON list
    #[arg(long, global = true)]
    json: bool,
    /// Print each conversation's first message with its agent, for `eval` or a router
    #[arg(long, global = true, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Subcommand)]
enum RunsAction {
    /// List the latest runs (the default)
    #[command(after_help = "Example:\n  crumb-agents runs list --json")]
    List,
    /// Total the runs, requests, tokens and cost
    #[command(after_help = "Example:\n  crumb-agents runs stats --since 7d --by model")]
    Stats {
        /// What to total by
        #[arg(long, value_enum, default_value = "agent")]
        by: stats::Grouping,
    },
    /// Delete a run that belongs to no session
    #[command(after_help = "Example:\n  crumb-agents runs delete d1x4k7m2q9s5t0")]
    Delete { run: RunId },
    /// Delete old runs and old sessions, except those that wait for a person
    #[command(after_help = "Example:\n  crumb-agents runs prune --older-than 30d")]
    Prune(Age),
}

impl Runs {
    /// Lists, totals, exports, deletes or prunes runs.
    pub async fn execute(mut self, store: &StoreOptions) -> Result<Exit, Error> {
        let action = self.action.take().unwrap_or(RunsAction::List);
        self.check_flags_fit(&action)?;

        let store = &*store.required().await?;
        let limit = self.limit.unwrap_or(usize::MAX);
        match action {
            RunsAction::List if self.csv => export::print(store, &self.selection, limit).await?,
            RunsAction::List => self.list(store).await?,
            RunsAction::Stats { by } => {
                let pages = self.selection.pages(store, limit).await?;
                stats::print(pages, by, self.json).await?;
            }
            RunsAction::Delete { run } => delete(store, &run).await?,
            RunsAction::Prune(age) => prune(store, &age).await?,
        }
        Ok(Exit::Completed)
    }

    /// Refuses a flag that `action` would ignore. A deletion would take more than was meant.
    fn check_flags_fit(&self, action: &RunsAction) -> Result<(), Error> {
        if self.csv && !matches!(action, RunsAction::List) {
            return Err(Error::usage("--csv goes only with a list of runs"));
        }

        let deletes = matches!(action, RunsAction::Delete { .. } | RunsAction::Prune(_));
        if deletes && self.selection != Selection::default() {
            return Err(Error::usage(
                "nothing was deleted: the filters go only with a list of runs, or with `stats`",
            ));
        }
        Ok(())
    }

    async fn list(&self, store: &dyn Store) -> Result<(), Error> {
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT);
        let mut pages = self.selection.pages(store, limit).await?;

        let mut rows = Vec::new();
        while let Some(page) = pages.next().await? {
            for run in page {
                let mut row = run_row(store, &run.summary).await?;
                row["cost_usd"] = run.totals.usage().cost_usd.into();
                rows.push(row);
            }
        }
        drop(pages);

        let columns = [
            ("RUN", "run"),
            ("STARTED", "started"),
            ("STATUS", "status"),
            ("TEAM", "team"),
            ("SESSION", "session"),
            ("AGENT", "last_agent"),
            ("COST", "cost_usd"),
            ("MESSAGE", "message"),
        ];
        let if_none = if self.selection == Selection::default() {
            "No runs are stored."
        } else {
            "No run fits these filters."
        };
        print_list(self.json, &rows, columns, if_none);
        Ok(())
    }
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

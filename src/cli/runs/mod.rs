//! The `runs` command, which finds, totals, exports and deletes stored runs.

mod export;
mod stats;

use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, Subcommand};

use super::exit::Exit;
use super::listing::{print_list, run_row};
use super::options::{StoreOptions, resolve_team_id};
use super::retention::{self, Age, IfInUse};
use crate::error::Error;
use crate::journal::RunId;
use crate::render::LoadingBar;
use crate::runs::{self, Grouping, Pages, Selection};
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
    /// Only this team's runs
    #[arg(
        long = "team",
        id = "of_team",
        global = true,
        value_name = "FILE|ID",
        help_heading = "Filters"
    )]
    team: Option<PathBuf>,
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
        by: Grouping,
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
            RunsAction::List if self.csv => {
                export::print(store, self.pages(store, usize::MAX).await?, limit).await?
            }
            RunsAction::List => self.list(store).await?,
            RunsAction::Stats { by } => {
                let rows = runs::totals(self.pages(store, limit).await?, by).await?;
                stats::print(&rows, by, self.json);
            }
            RunsAction::Delete { run } => delete(store, &run).await?,
            RunsAction::Prune(age) => prune(store, &age).await?,
        }
        Ok(Exit::Completed)
    }

    fn has_filters(&self) -> bool {
        self.team.is_some() || self.selection != Selection::default()
    }

    async fn pages<'a>(&self, store: &'a dyn Store, limit: usize) -> Result<Pages<'a>, Error> {
        let team = self
            .team
            .as_deref()
            .map(|team| resolve_team_id(team).display().to_string());
        let bar = Arc::new(LoadingBar::default());
        self.selection
            .pages(store, team.as_deref(), limit, bar)
            .await
    }

    /// Refuses a flag that `action` would ignore. A deletion would take more than was meant.
    fn check_flags_fit(&self, action: &RunsAction) -> Result<(), Error> {
        if self.csv && !matches!(action, RunsAction::List) {
            return Err(Error::usage("--csv goes only with a list of runs"));
        }

        let deletes = matches!(action, RunsAction::Delete { .. } | RunsAction::Prune(_));
        if deletes && self.has_filters() {
            return Err(Error::usage(
                "nothing was deleted: the filters go only with a list of runs, or with `stats`",
            ));
        }
        Ok(())
    }

    async fn list(&self, store: &dyn Store) -> Result<(), Error> {
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT);
        let mut rows = Vec::new();
        for run in self.pages(store, limit).await?.collect().await? {
            let mut row = run_row(store, &run.summary).await?;
            row["cost_usd"] = run.totals.usage().cost_usd.into();
            rows.push(row);
        }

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
        let if_none = if self.has_filters() {
            "No run fits these filters."
        } else {
            "No runs are stored."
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

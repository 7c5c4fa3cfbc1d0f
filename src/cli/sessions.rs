//! The `sessions` command, which lists, shows and deletes stored conversations.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde_json::json;

use super::exit::Exit;
use super::listing::{print_list, run_row};
use super::options::{StoreOptions, resolve_team_id};
use super::retention::{self, Age, IfInUse};
use crate::error::Error;
use crate::journal::{State, view};
use crate::render::{self, BOLD, output, paint};
use crate::store::{RunSummary, Store};
use crate::text;

/// List, show or delete stored conversations
#[derive(Args)]
#[command(after_help = "Examples:\n  crumb-agents sessions show maya\
                  \n  crumb-agents sessions prune --older-than 30d")]
pub(super) struct Sessions {
    #[command(subcommand)]
    action: Option<SessionsAction>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum SessionsAction {
    /// List the sessions (the default)
    #[command(after_help = "Example:\n  crumb-agents sessions list --json")]
    List,
    /// Print a conversation as its agent sees it
    #[command(after_help = "Example:\n  crumb-agents sessions show maya")]
    Show(SessionSelector),
    /// Delete a conversation and all of its text
    #[command(after_help = "Example:\n  crumb-agents sessions delete maya")]
    Delete(SessionSelector),
    /// Delete old conversations, except those that wait for a person
    #[command(after_help = "Example:\n  crumb-agents sessions prune --older-than 30d")]
    Prune(Age),
}

#[derive(Args)]
struct SessionSelector {
    name: String,
    /// Its team's file or id, if several teams use that name
    #[arg(long, value_name = "FILE")]
    team: Option<PathBuf>,
}

impl SessionSelector {
    /// Returns the latest run of the one session that matches. Fails if none or several do.
    fn find(&self, sessions: Vec<(RunSummary, u64)>) -> Result<RunSummary, Error> {
        let name = &self.name;
        let team_id = self.team.as_deref().map(resolve_team_id);

        let mut matching = Vec::new();
        for (latest, _) in sessions {
            let is_of_team = team_id
                .as_ref()
                .is_none_or(|id| *id == Path::new(&latest.team));
            if is_of_team && latest.session.as_ref() == Some(name) {
                matching.push(latest);
            }
        }

        if matching.len() > 1 {
            let teams = text::quoted_list(matching.iter().map(|run| &run.team));
            return Err(Error::usage(format!(
                "several teams have a session `{name}`; choose with --team from {teams}"
            )));
        }
        matching.pop().ok_or_else(|| {
            Error::usage(format!(
                "there is no session `{name}`; `crumb-agents sessions` lists them"
            ))
        })
    }
}

impl Sessions {
    /// Lists, shows, deletes or prunes sessions.
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        let store = &*store.required().await?;
        let sessions = store.sessions().await?;

        match self.action.unwrap_or(SessionsAction::List) {
            SessionsAction::List => list(store, sessions, self.json).await?,
            SessionsAction::Show(selector) => {
                let latest = selector.find(sessions)?;
                let entries = store.entries(latest.session_filter()).await?;
                show(&State::of(entries), self.json);
            }
            SessionsAction::Delete(selector) => {
                let latest = selector.find(sessions)?;
                retention::delete(store, vec![latest], IfInUse::Fail).await?;
            }
            SessionsAction::Prune(age) => {
                let latest = sessions.into_iter().map(|(latest, _)| latest);
                retention::prune(store, latest, &age).await?;
            }
        }
        Ok(Exit::Completed)
    }
}

async fn list(
    store: &dyn Store,
    sessions: Vec<(RunSummary, u64)>,
    as_json: bool,
) -> Result<(), Error> {
    let mut rows = Vec::new();
    for (latest, run_count) in sessions {
        let mut row = run_row(store, &latest).await?;
        row["runs"] = run_count.into();
        rows.push(row);
    }

    let columns = [
        ("SESSION", "session"),
        ("TEAM", "team"),
        ("RUNS", "runs"),
        ("LATEST", "started"),
        ("STATUS", "status"),
        ("LISTENING", "last_agent"),
    ];
    print_list(as_json, &rows, columns, "No sessions are stored.");
    Ok(())
}

/// Prints a conversation as its current agent sees it.
fn show(state: &State, as_json: bool) {
    let Some(root) = state.root() else { return };
    let messages = view::to_json(&root.view);

    if as_json {
        output::json(&json!({
            "session": state.start.session,
            "team": state.start.team,
            "last_agent": root.agent(),
            "vars": state.start.vars,
            "messages": messages,
        }));
        return;
    }

    for message in &messages {
        output::line(&text::printable(&render::message_text(message)));
    }
    output::line(&format!("Listening: {}", paint(BOLD, root.agent())));
}

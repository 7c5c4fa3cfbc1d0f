//! The `sessions` command, which lists, shows, takes over and deletes stored conversations.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, Subcommand};
use serde_json::json;

use super::exit::Exit;
use super::listing::{print_list, run_row};
use super::options::{StoreOptions, resolve_team_id};
use super::retention::{self, Age, IfInUse};
use crate::engine::{ClaimedRun, Engine, stored_definition};
use crate::error::Error;
use crate::journal::{StaffActionKind, State, Takeover, view};
use crate::render::{self, BOLD, output, paint};
use crate::store::{Filter, RunSummary, Store, session_key_prefix};
use crate::text;

/// List, show, take over or delete stored conversations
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
    /// Take a conversation from the agents, who then stay silent
    #[command(after_help = "Example:\n  crumb-agents sessions take maya --by Asha")]
    Take(StaffArgs),
    /// Write to the customer of a conversation that staff have
    #[command(
        after_help = "Example:\n  crumb-agents sessions reply maya \"A new jar is on its way.\""
    )]
    Reply {
        #[command(flatten)]
        staff: StaffArgs,
        text: String,
    },
    /// Give a conversation back to the agents
    #[command(after_help = "Example:\n  crumb-agents sessions release maya --to Refunds")]
    Release {
        #[command(flatten)]
        staff: StaffArgs,
        /// The agent that gets the next message [default: the one that had the conversation]
        #[arg(long, value_name = "AGENT")]
        to: Option<String>,
    },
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
    async fn find(&self, store: &dyn Store) -> Result<RunSummary, Error> {
        let name = &self.name;
        let team_id = self.team.as_deref().map(resolve_team_id);

        let mut matching: Vec<RunSummary> = Vec::new();
        for run in store
            .runs(Filter::SessionName(name.clone()), usize::MAX)
            .await?
        {
            let is_of_team = team_id
                .as_ref()
                .is_none_or(|id| *id == Path::new(&run.team));
            if is_of_team && matching.iter().all(|later| later.team != run.team) {
                matching.push(run);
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

#[derive(Args)]
struct StaffArgs {
    #[command(flatten)]
    session: SessionSelector,
    /// Your name, which the customer and the agents see
    #[arg(long, value_name = "NAME", default_value = "staff")]
    by: String,
}

impl StaffArgs {
    /// Stores what staff do with the session, and prints `confirmation`.
    async fn act(
        self,
        store: &Arc<dyn Store>,
        kind: StaffActionKind,
        confirmation: &str,
    ) -> Result<(), Error> {
        let latest = self.session.find(&**store).await?;
        let claimed = ClaimedRun::claim_session(store, &latest.team, &self.session.name).await?;

        let definition = stored_definition(&**store, &claimed.state.start.definition).await?;
        let engine = Engine::new(definition, Some(store.clone()))?;
        claimed.act_as_staff(&engine, kind, self.by, None).await?;

        output::note(confirmation);
        Ok(())
    }
}

impl Sessions {
    /// Does what the subcommand says.
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        let shared = store.required().await?;
        let store = &*shared;

        match self.action.unwrap_or(SessionsAction::List) {
            SessionsAction::List => list(store, self.json).await?,
            SessionsAction::Take(staff) => {
                let confirmation = "Taken. No agent answers until the session is released.";
                staff
                    .act(&shared, StaffActionKind::Take, confirmation)
                    .await?;
            }
            SessionsAction::Reply { staff, text } => {
                staff
                    .act(&shared, StaffActionKind::Reply(text), "Sent.")
                    .await?;
            }
            SessionsAction::Release { staff, to } => {
                let confirmation = "Released. An agent answers the next message.";
                staff
                    .act(&shared, StaffActionKind::Release(to), confirmation)
                    .await?;
            }
            SessionsAction::Show(selector) => {
                let latest = selector.find(store).await?;
                let entries = store.entries(latest.session_filter()).await?;
                show(&State::of(entries), self.json);
            }
            SessionsAction::Delete(selector) => {
                let latest = selector.find(store).await?;

                // Its customer tokens go first, so that none can begin the session again.
                let prefix = session_key_prefix(&latest.team, &selector.name);
                store.kv_delete_prefixed(prefix).await?;
                retention::delete(store, vec![latest], IfInUse::Fail).await?;
            }
            SessionsAction::Prune(age) => {
                let latest = store
                    .sessions()
                    .await?
                    .into_iter()
                    .map(|(latest, _)| latest);
                retention::prune(store, latest, &age).await?;
            }
        }
        Ok(Exit::Completed)
    }
}

async fn list(store: &dyn Store, as_json: bool) -> Result<(), Error> {
    let mut rows = Vec::new();
    for (latest, run_count) in store.sessions().await? {
        let mut row = run_row(store, &latest).await?;
        row["runs"] = run_count.into();
        row["takeover"] = json!(latest.takeover);
        row["listening"] =
            listening(&latest.last_agent, &latest.released_to, &latest.takeover).into();
        rows.push(row);
    }

    let columns = [
        ("SESSION", "session"),
        ("TEAM", "team"),
        ("RUNS", "runs"),
        ("LATEST", "started"),
        ("STATUS", "status"),
        ("LISTENING", "listening"),
    ];
    print_list(as_json, &rows, columns, "No sessions are stored.");
    Ok(())
}

/// Says who gets a session's next message.
fn listening(
    last_agent: &str,
    released_to: &Option<String>,
    takeover: &Option<Takeover>,
) -> String {
    match takeover {
        Some(Takeover { by: Some(by), .. }) => format!("{by} (staff)"),
        Some(_) => "waits for staff".into(),
        None => released_to.as_deref().unwrap_or(last_agent).into(),
    }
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
            "takeover": state.takeover,
            "vars": state.start.vars,
            "messages": messages,
        }));
        return;
    }

    for message in &messages {
        output::line(&text::printable(&render::message_text(message)));
    }
    for held in &state.held_messages {
        output::line(&text::printable(&format!(
            "user, held until the pause ends: {held}"
        )));
    }
    let listening = listening(root.agent(), &state.released_to, &state.takeover);
    output::line(&format!("Listening: {}", paint(BOLD, listening)));
}

//! `approvals`, `runs` and `sessions`: listing and deleting what is stored.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::exit::Exit;
use super::options::StoreOptions;
use crate::error::Error;
use crate::journal::{State, Status, timestamp, view};
use crate::render::{BOLD, output, paint, table};
use crate::store::{Claim, Erased, Filter, RunSummary, Store};
use crate::team::{Options, Team};
use crate::{engine, text};

/// Prints `items` as a JSON list, or as a table.
fn list<const N: usize>(
    json: bool,
    items: &[Value],
    columns: [(&str, &str); N],
    when_empty: &str,
) -> Result<Exit, Error> {
    let cell = |item: &Value, field: &str| match (&item[field], field) {
        (Value::Null, _) => "-".into(),
        (Value::String(path), "team") => text::shown(Path::new(path)),
        (value, _) => crate::team::as_text(value.clone()),
    };
    match items {
        _ if json => output::json(&items),
        [] => output::note(when_empty),
        _ => output::line(&table(
            columns.map(|(title, _)| title),
            items
                .iter()
                .map(|item| columns.map(|(_, field)| cell(item, field))),
        )),
    }
    Ok(Exit::Completed)
}

async fn described(store: &dyn Store, run: &RunSummary) -> Result<Value, Error> {
    let RunSummary {
        team,
        session,
        last_agent,
        message,
        tokens,
        ..
    } = run;
    Ok(json!({
        "run": run.run, "started": timestamp(run.time), "status": store.status(run).await?, "team": team,
        "session": session, "last_agent": last_agent, "tokens": tokens, "message": message,
    }))
}

/// List the calls that wait for a person
#[derive(Args)]
#[command(after_help = "Example:\n  crumb-agents approvals --json")]
pub(super) struct Approvals {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

impl Approvals {
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        let waiting = store.required().await?.waiting().await?;
        let columns = [
            ("ID", "id"),
            ("SESSION", "session"),
            ("AGENT", "agent"),
            ("TOOL", "tool"),
            ("ARGUMENTS", "args"),
            ("REASON", "reason"),
        ];
        list(self.json, &waiting, columns, "Nothing is waiting.")
    }
}

/// List or delete stored runs
#[derive(Args)]
#[command(
    after_help = "Examples:\n  crumb-agents runs --limit 50\n  crumb-agents runs prune --older-than 30d"
)]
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
    Delete { run: String },
    /// Delete old runs and old sessions, except those that wait for a person
    #[command(after_help = "Example:\n  crumb-agents runs prune --older-than 30d")]
    Prune(Age),
}

#[derive(Args)]
struct Age {
    /// How long ago the last run must have started, such as 30d
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    older_than: Duration,
}

impl Runs {
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        let store = &*store.required().await?;
        match self.action.unwrap_or(RunsAction::List) {
            RunsAction::List => {
                let mut runs = Vec::new();
                for run in store.runs(Filter::All, self.limit).await? {
                    runs.push(described(store, &run).await?);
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
                list(self.json, &runs, columns, "No runs are stored.")
            }
            RunsAction::Delete { run } => match store.run(&run).await? {
                RunSummary {
                    session: Some(name),
                    ..
                } => Err(Error::usage(format!(
                    "that run is part of a conversation; `crumb-agents sessions delete {name}` deletes all of it"
                ))),
                run => delete(store, vec![run], true).await,
            },
            RunsAction::Prune(age) => {
                let alone = store
                    .runs(Filter::All, usize::MAX)
                    .await?
                    .into_iter()
                    .filter(|run| run.session.is_none());
                age.prune(
                    store,
                    alone.chain(
                        store
                            .sessions()
                            .await?
                            .into_iter()
                            .map(|(latest, _)| latest),
                    ),
                )
                .await
            }
        }
    }
}

impl Age {
    async fn prune(
        &self,
        store: &dyn Store,
        latest: impl Iterator<Item = RunSummary>,
    ) -> Result<Exit, Error> {
        let before = u128::from(engine::now()).saturating_sub(self.older_than.as_millis());
        delete(
            store,
            latest
                .filter(|run| u128::from(run.time) <= before && run.pending.is_empty())
                .collect(),
            false,
        )
        .await
    }
}

/// Deletes each run with the rest of its session. One that is in use is skipped, or with `strict` refused.
async fn delete(store: &dyn Store, latest: Vec<RunSummary>, strict: bool) -> Result<Exit, Error> {
    const SESSIONS_AT_ONCE: usize = 100;

    let mut deleted = 0;
    for group in latest.chunks(SESSIONS_AT_ONCE) {
        let (_claims, runs) = claim_all(store, group, strict).await?;
        deleted += runs.len();

        let since = Instant::now();
        store.delete(runs).await?;
        // A server on the same store gets as much time to write as this took.
        tokio::time::sleep(since.elapsed()).await;
    }

    let erased = store.erase_deleted().await?;
    output::note(&format!("Deleted {}.", text::counted(deleted, "run")));
    if erased == Erased::InPlace {
        output::note(
            "Their rows are overwritten. The file will be rewritten once nothing else uses it and the disk has room.",
        );
    }
    Ok(Exit::Completed)
}

/// The claims that keep `latest` from going on, and the ids of those runs and of their sessions' earlier ones.
async fn claim_all(
    store: &dyn Store,
    latest: &[RunSummary],
    strict: bool,
) -> Result<(Vec<Claim>, Vec<String>), Error> {
    let mut claims = Vec::new();
    let mut runs = Vec::new();

    for run in latest {
        // A completed run with no session can never be taken up again.
        if run.session.is_none() && run.status == Status::Completed {
            runs.push(run.run.clone());
        } else if let Some(claim) = store.claim(&run.lock_key()).await? {
            let chain = store.runs(run.session_filter(), usize::MAX).await?;
            if strict || chain.first() == Some(run) {
                runs.extend(chain.into_iter().map(|run| run.run));
            }
            claims.push(claim);
        } else if strict {
            return Err(Error::busy("it is in use by a run; wait for that to end"));
        }
    }
    Ok((claims, runs))
}

/// List, show or delete stored conversations
#[derive(Args)]
#[command(
    after_help = "Examples:\n  crumb-agents sessions show maya\n  crumb-agents sessions prune --older-than 30d"
)]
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
    Show(Named),
    /// Delete a conversation and all of its text
    #[command(after_help = "Example:\n  crumb-agents sessions delete maya")]
    Delete(Named),
    /// Delete old conversations, except those that wait for a person
    #[command(after_help = "Example:\n  crumb-agents sessions prune --older-than 30d")]
    Prune(Age),
}

#[derive(Args)]
struct Named {
    name: String,
    /// Its team's file or id, if several teams use that name
    #[arg(long, value_name = "FILE")]
    team: Option<PathBuf>,
}

impl Named {
    fn among(&self, sessions: Vec<(RunSummary, u64)>) -> Result<RunSummary, Error> {
        let id_in_file = |file: &Path| {
            Some(
                Team::load(file, Options::default())
                    .ok()?
                    .definition
                    .id()
                    .into(),
            )
        };
        let team = self.team.as_ref().map(|team| {
            id_in_file(team)
                .or(team.canonicalize().ok())
                .unwrap_or_else(|| team.clone())
        });
        let is_it = |run: &RunSummary| {
            run.session.as_ref() == Some(&self.name)
                && team
                    .as_ref()
                    .is_none_or(|team| *team == Path::new(&run.team))
        };
        let mut found: Vec<_> = sessions
            .into_iter()
            .map(|(latest, _)| latest)
            .filter(is_it)
            .collect();
        if found.len() > 1 {
            let teams = text::quoted_list(found.iter().map(|run| &run.team));
            return Err(Error::usage(format!(
                "several teams have a session `{}`; choose with --team from {teams}",
                self.name
            )));
        }
        found.pop().ok_or_else(|| {
            Error::usage(format!(
                "there is no session `{}`; `crumb-agents sessions` lists them",
                self.name
            ))
        })
    }
}

impl Sessions {
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        let store = &*store.required().await?;
        let sessions = store.sessions().await?;
        match self.action.unwrap_or(SessionsAction::List) {
            SessionsAction::List => {
                let mut rows = Vec::new();
                for (latest, runs) in sessions {
                    let mut row = described(store, &latest).await?;
                    row["runs"] = runs.into();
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
                list(self.json, &rows, columns, "No sessions are stored.")
            }
            SessionsAction::Show(named) => {
                show(
                    &State::of(
                        store
                            .entries(named.among(sessions)?.session_filter())
                            .await?,
                    ),
                    self.json,
                );
                Ok(Exit::Completed)
            }
            SessionsAction::Delete(named) => {
                delete(store, vec![named.among(sessions)?], true).await
            }
            SessionsAction::Prune(age) => {
                age.prune(store, sessions.into_iter().map(|(latest, _)| latest))
                    .await
            }
        }
    }
}

fn show(state: &State, json: bool) {
    let Some(root) = state.root() else { return };
    let messages = view::to_json(&root.view);
    if json {
        let start = &state.start;
        return output::json(
            &json!({"session": start.session, "team": start.team, "last_agent": root.agent(), "vars": start.vars, "messages": messages}),
        );
    }
    messages
        .iter()
        .for_each(|message| output::line(&text::printable(&crate::render::message_text(message))));
    output::line(&format!("Listening: {}", paint(BOLD, root.agent())));
}

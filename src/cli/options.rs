//! Flags that several commands share.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use clap::Args;
use serde_json::{Map, Value};
use tokio::sync::OnceCell;

use super::env_settings;
use crate::engine::Engine;
use crate::error::Error;
use crate::store::{self, Store};
use crate::team::{Limits, Mode, Options, Team};

#[derive(Args)]
#[command(next_help_heading = "Store")]
pub(super) struct StoreOptions {
    /// The SQLite file or PostgreSQL URL that keeps runs [default: a private file in your state folder]
    #[arg(
        long,
        global = true,
        env = "CRUMB_STORE",
        hide_env_values = true,
        value_name = "FILE|URL"
    )]
    store: Option<String>,
    /// Keep nothing: no trace, no session, no pause to come back to
    #[arg(long, global = true)]
    no_store: bool,
    // Whether the command names a team file.
    #[arg(skip)]
    pub has_team: bool,
    // Whether `CRUMB_STORE` came from the team's `.env` and not from the user's shell.
    #[arg(skip)]
    pub is_from_env_file: bool,
    // The store that the current folder's `.env` names, read only for a command with no team.
    #[arg(skip)]
    of_current_folder: OnceLock<Option<String>>,
    #[arg(skip)]
    opened: OnceCell<Arc<dyn Store>>,
}

impl StoreOptions {
    /// Returns the store's path or URL, or `None` for the default store.
    fn location(&self) -> Option<&str> {
        if let Some(location) = &self.store
            && !location.is_empty()
        {
            return Some(location);
        }

        let location = self.of_current_folder.get()?.as_deref();
        location.filter(|location| !location.is_empty())
    }

    /// Opens the store, or returns `None` with `--no-store`.
    pub async fn optional(&self) -> Result<Option<Arc<dyn Store>>, Error> {
        if self.no_store {
            Ok(None)
        } else {
            self.required().await.map(Some)
        }
    }

    /// Opens the store on first use. Fails with `--no-store`.
    pub async fn required(&self) -> Result<Arc<dyn Store>, Error> {
        if self.no_store {
            return Err(Error::usage("this needs the store; leave out --no-store"));
        }
        if self.location().is_none() && !self.has_team {
            let location = env_settings::store_of_current_folder()?;
            let _ = self.of_current_folder.set(location);
        }

        self.opened
            .get_or_try_init(|| store::open(self.location()))
            .await
            .cloned()
    }

    /// Closes the store, if it was opened.
    pub async fn close(&self) {
        if let Some(store) = self.opened.get() {
            store.close().await;
        }
    }

    /// Returns a command line that reaches this store from any folder, or `None` with `--no-store`.
    pub fn command_line(&self, arguments: &str) -> Option<String> {
        if self.no_store {
            return None;
        }
        let flag = self.store_flag().unwrap_or_default();
        Some(format!("crumb-agents {arguments}{flag}"))
    }

    /// Returns the `--store` flag with a leading space, or `None` if a command needs none.
    fn store_flag(&self) -> Option<String> {
        let location = self.location()?;
        if !store::is_url(location) {
            let path = std::path::absolute(location).ok()?.display().to_string();
            return Some(format!(" --store {}", shell_quote(&path)));
        }

        // A URL may hold a password, so only a placeholder is printed.
        let is_exported =
            !self.is_from_env_file && std::env::var("CRUMB_STORE").is_ok_and(|url| url == location);
        if is_exported {
            None
        } else {
            Some(" --store URL".into())
        }
    }
}

/// Quotes `word` so that a shell reads it as one argument.
pub(super) fn shell_quote(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

#[derive(Args)]
pub(super) struct TeamOptions {
    /// The team file
    pub team: PathBuf,
    /// Give every agent this model, as provider/name
    #[arg(long)]
    model: Option<String>,
    /// Let a script stand in for the model; tools, servers and handoffs stay real
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// Set one of the team's vars
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = parse_assignment)]
    vars: Vec<(String, String)>,
    /// What the built-in tools may do where no rule says
    #[arg(long, value_name = "MODE", value_parser = Mode::NAMES)]
    permission_mode: Option<String>,
    /// The folder that the team works in
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// What the store knows the team by [default: its `id`, or its file's path]
    #[arg(
        long,
        value_name = "NAME",
        env = "CRUMB_TEAM_ID",
        hide_env_values = true
    )]
    team_id: Option<String>,
    /// Do not read the team's .env file
    #[arg(long)]
    no_env: bool,
}

/// Returns the id under which the store knows a team, given its file or the id itself.
pub(super) fn resolve_team_id(file_or_id: &Path) -> PathBuf {
    match Team::load(file_or_id, Options::default()) {
        Ok(team) => team.definition.id().into(),
        Err(_) => file_or_id
            .canonicalize()
            .unwrap_or_else(|_| file_or_id.into()),
    }
}

/// Parses a share of a whole, such as 0.9.
pub(super) fn parse_share(argument: &str) -> Result<f64, &'static str> {
    match argument.parse() {
        Ok(share) if share > 0.0 && share <= 1.0 => Ok(share),
        _ => Err("write a number above 0 and at most 1, such as 0.9"),
    }
}

/// Returns the values of flags such as `--var`, all as strings.
pub(super) fn to_map(assignments: &[(String, String)]) -> Map<String, Value> {
    assignments
        .iter()
        .map(|(name, value)| (name.clone(), value.as_str().into()))
        .collect()
}

/// Parses `NAME=VALUE`.
pub(super) fn parse_assignment(argument: &str) -> Result<(String, String), &'static str> {
    argument
        .split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("write it as NAME=VALUE")
}

impl TeamOptions {
    /// Returns the options with which to load the team.
    pub fn options(&self) -> Options {
        Options {
            model: self.model.clone(),
            script: self.script.clone(),
            no_env: self.no_env,
            team_id: self.team_id.clone().filter(|id| !id.is_empty()),
            permission_mode: self.permission_mode.as_deref().and_then(Mode::named),
            workspace: self.workspace.clone(),
        }
    }

    /// Opens the store, if one is wanted, and loads the team into an engine.
    pub async fn engine(&self, store: &StoreOptions) -> Result<Arc<Engine>, Error> {
        Engine::load(&self.team, self.options(), store.optional().await?)
    }

    /// Returns the shell arguments that select this team and its model again.
    pub fn to_arguments(&self) -> String {
        let mut arguments = shell_quote(&self.team.display().to_string());
        if let Some(model) = &self.model {
            arguments += &format!(" --model {}", shell_quote(model));
        }
        if let Some(team_id) = &self.team_id {
            arguments += &format!(" --team-id {}", shell_quote(team_id));
        }
        if let Some(script) = &self.script {
            arguments += &format!(" --script {}", shell_quote(&script.display().to_string()));
        }
        arguments
    }

    /// Returns the values of the `--var` flags, all as strings.
    pub fn vars(&self) -> Map<String, Value> {
        to_map(&self.vars)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Limits, over the team's own")]
pub(super) struct LimitOptions {
    /// Model requests in the conversation, across handoffs
    #[arg(long, value_name = "N")]
    max_turns: Option<u64>,
    /// Model requests in the whole run
    #[arg(long, value_name = "N")]
    max_requests: Option<u64>,
    /// Tokens in the whole run
    #[arg(long, value_name = "N")]
    max_total_tokens: Option<u64>,
    /// US dollars for the whole run, or for a whole batch
    #[arg(long, value_name = "DOLLARS")]
    max_cost: Option<f64>,
    /// Working time of the whole run, such as 90s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
}

impl LimitOptions {
    /// Returns the limits that were given, which override the team's own.
    pub fn limits(&self) -> Limits {
        Limits {
            max_turns: self.max_turns,
            max_requests: self.max_requests,
            max_total_tokens: self.max_total_tokens,
            max_cost: self.max_cost,
            timeout: self.timeout,
            ..Limits::default()
        }
    }
}

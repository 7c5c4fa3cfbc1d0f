//! Flags that several commands share.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use clap::Args;
use serde_json::{Map, Value};
use tokio::sync::OnceCell;

use crate::engine::Engine;
use crate::error::Error;
use crate::store::{self, Store};
use crate::team::{Limits, Mode, Options};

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
    #[arg(skip)]
    pub has_team: bool,
    #[arg(skip)]
    pub is_from_env_file: bool,
    #[arg(skip)]
    of_current_folder: OnceLock<Option<String>>,
    #[arg(skip)]
    opened: OnceCell<Arc<dyn Store>>,
}

impl StoreOptions {
    fn location(&self) -> Option<&str> {
        let named = self
            .store
            .as_deref()
            .filter(|location| !location.is_empty());
        named.or_else(|| {
            self.of_current_folder
                .get()?
                .as_deref()
                .filter(|location| !location.is_empty())
        })
    }

    /// The store, unless the user wants none.
    pub async fn optional(&self) -> Result<Option<Arc<dyn Store>>, Error> {
        if self.no_store {
            Ok(None)
        } else {
            self.required().await.map(Some)
        }
    }

    pub async fn required(&self) -> Result<Arc<dyn Store>, Error> {
        if self.no_store {
            return Err(Error::usage("this needs the store; leave out --no-store"));
        }
        if self.location().is_none() && !self.has_team {
            let _ = self
                .of_current_folder
                .set(super::settings::store_of_current_folder()?);
        }

        self.opened
            .get_or_try_init(|| store::open(self.location()))
            .await
            .cloned()
    }

    pub async fn close(&self) {
        if let Some(store) = self.opened.get() {
            store.close().await;
        }
    }

    /// A command that reaches this same store from any folder. Nothing, if no store keeps the run.
    pub fn command(&self, arguments: &str) -> Option<String> {
        let is_exported = |url| {
            !self.is_from_env_file && std::env::var("CRUMB_STORE").is_ok_and(|set| set == url)
        };
        let flag = self
            .location()
            .and_then(|location| match store::is_url(location) {
                // A URL may hold a password.
                true => (!is_exported(location)).then(|| " --store URL".into()),
                false => Some(format!(
                    " --store {}",
                    quoted(&std::path::absolute(location).ok()?.display().to_string())
                )),
            });
        (!self.no_store).then(|| format!("crumb-agents {arguments}{}", flag.unwrap_or_default()))
    }
}

/// One word for a shell.
pub(super) fn quoted(word: &str) -> String {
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
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = name_and_value)]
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

fn name_and_value(written: &str) -> Result<(String, String), &'static str> {
    written
        .split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("write it as NAME=VALUE")
}

impl TeamOptions {
    pub fn options(&self) -> Options {
        Options {
            model: self.model.clone(),
            script: self.script.clone(),
            no_env: self.no_env,
            team_id: self.team_id.clone().filter(|id| !id.is_empty()),
            permission_mode: self.permission_mode.as_deref().and_then(Mode::named),
            workspace: self.workspace.clone(),
            ..Options::default()
        }
    }

    pub async fn engine(&self, store: &StoreOptions) -> Result<Arc<Engine>, Error> {
        Engine::load(&self.team, self.options(), store.optional().await?)
    }

    /// The team and its model, as they were given.
    pub fn words(&self) -> String {
        let flags = [
            ("--model", self.model.clone()),
            ("--team-id", self.team_id.clone()),
            (
                "--script",
                self.script
                    .as_ref()
                    .map(|script| script.display().to_string()),
            ),
        ];
        flags.into_iter().fold(
            quoted(&self.team.display().to_string()),
            |words, (flag, value)| {
                value.map_or(words.clone(), |value| {
                    format!("{words} {flag} {}", quoted(&value))
                })
            },
        )
    }

    pub fn vars(&self) -> Map<String, Value> {
        self.vars
            .iter()
            .map(|(name, value)| (name.clone(), value.as_str().into()))
            .collect()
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
    /// US dollars for the whole run
    #[arg(long, value_name = "DOLLARS")]
    max_cost: Option<f64>,
    /// Working time of the whole run, such as 90s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
}

impl LimitOptions {
    pub fn limits(&self) -> Limits {
        let Self {
            max_turns,
            max_requests,
            max_total_tokens,
            max_cost,
            timeout,
        } = *self;
        Limits {
            max_turns,
            max_requests,
            max_total_tokens,
            max_cost,
            timeout,
            ..Limits::default()
        }
    }
}

//! Performs what the planner asks for, and journals what happened. This is the only loop.
//!
//! An [`Engine`] holds a loaded team. [`Engine::start`] makes a [`Run`] from a new message, and
//! [`ClaimedRun`] and [`ClaimedCall`] make one from the store. [`Run::drive`] then runs it,
//! reporting to a [`Host`] and reaching models and tools through a [`World`]. Read `run.rs` first.

mod approval;
mod attach;
mod clock;
mod host;
mod identity;
mod in_flight;
mod journal_writer;
mod logging_host;
mod preflight;
mod redacting_sink;
mod resume;
mod run;
mod run_id;
mod secrets;
mod start;
mod takeover;
mod world;

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

pub use approval::ClaimedCall;
pub use attach::attach;
pub use host::{Host, Unattended, Update};
pub use resume::{ClaimedRun, stored_definition, stored_team};
pub use run::{DrivenRun, Run};
pub use run_id::new_run_id;
pub use secrets::Secrets;
pub use start::RunRequest;
pub use world::{Live, World};

use self::redacting_sink::RedactingSink;
use crate::encoder::LazyEncoder;
use crate::error::Error;
use crate::journal::{Decision, State};
use crate::model::{Models, Script};
use crate::net::Net;
use crate::router::Routers;
use crate::store::Store;
use crate::team::{Definition, Environment, Options, Team, secret_values};
use crate::text;
use crate::tool::{Functions, Tools};
use crate::yaml::Node;

/// A loaded team, ready to run. Its runs share its connections, its servers and its store.
pub struct Engine {
    /// The team's agents, tools and settings.
    pub team: Arc<Team>,
    /// Where runs are journaled. With None, they only live in memory.
    pub store: Option<Arc<dyn Store>>,
    /// The values to redact from all that is stored or shown.
    pub secrets: Secrets,
    /// Runs the team's tools, and owns its servers.
    pub tools: Arc<Tools>,
    /// The routers of the team's agents.
    pub routers: Arc<Routers>,
    models: Arc<Models>,
    /// The scripted replies that stand in for the models, if any.
    script: Option<Arc<Script>>,
    /// The serialized definition, computed on first use.
    stored_definition: OnceLock<StoredDefinition>,
}

/// A team's definition in the form that the store keeps.
struct StoredDefinition {
    /// The digest of `json`, by which runs refer to it.
    hash: String,
    json: Arc<str>,
}

impl Engine {
    /// Loads the team file at `team` and builds an engine for it.
    pub fn load(
        team: &Path,
        options: Options,
        store: Option<Arc<dyn Store>>,
    ) -> Result<Arc<Self>, Error> {
        Self::new(Definition::new(team, options)?, store)
    }

    /// Builds an engine for `definition`. No server is started and no connection is opened yet.
    pub fn new(definition: Definition, store: Option<Arc<dyn Store>>) -> Result<Arc<Self>, Error> {
        Self::with_functions(definition, store, Functions::default())
    }

    /// Like [`Self::new`], for a team whose actions may call `functions`.
    pub fn with_functions(
        definition: Definition,
        store: Option<Arc<dyn Store>>,
        functions: Functions,
    ) -> Result<Arc<Self>, Error> {
        Self::build(definition, store, functions, &[], |_| {})
    }

    /// Like [`Self::new`], but the team gains `extra_agents`, each a name and a definition, and
    /// `change` may then alter it. There is no store, because the definition alone could not resume
    /// such a team's runs.
    pub fn with_changed_team(
        definition: Definition,
        extra_agents: &[(Node, Node)],
        change: impl FnOnce(&mut Team),
    ) -> Result<Arc<Self>, Error> {
        Self::build(definition, None, Functions::default(), extra_agents, change)
    }

    fn build(
        mut definition: Definition,
        store: Option<Arc<dyn Store>>,
        functions: Functions,
        extra_agents: &[(Node, Node)],
        change: impl FnOnce(&mut Team),
    ) -> Result<Arc<Self>, Error> {
        let script_source = match definition.options.script.clone() {
            Some(path) => Some(definition.read_named(&path)?),
            None => None,
        };

        let environment = Environment::of(&definition)?;
        let mut team = Team::with_extra_agents(definition, &environment, extra_agents)?;
        change(&mut team);
        let team = Arc::new(team);
        let script = match script_source {
            Some(source) => Some(Arc::new(Script::load(&source, &team)?)),
            None => None,
        };

        let net = Arc::new(Net::default());
        let models = Arc::new(Models::new(net.clone()));
        let encoder = Arc::new(LazyEncoder::new(team.clone(), models.clone()));
        let store_file = store.as_ref().and_then(|store| store.file());
        Ok(Arc::new(Self {
            script,
            secrets: Secrets::new(&secret_values(&team.variables, &environment)),
            tools: Tools::new(team.clone(), net, encoder.clone(), store_file, functions).into(),
            routers: Arc::new(Routers::new(team.clone(), encoder)),
            models,
            stored_definition: OnceLock::new(),
            team,
            store,
        }))
    }

    /// Returns an engine that shares all of this one's resources but `tools`.
    pub fn with_tools(&self, tools: Arc<Tools>) -> Arc<Self> {
        Arc::new(Self {
            tools,
            team: self.team.clone(),
            store: self.store.clone(),
            secrets: self.secrets.clone(),
            routers: self.routers.clone(),
            models: self.models.clone(),
            script: self.script.clone(),
            stored_definition: OnceLock::new(),
        })
    }

    /// Makes a 429 response slow every run down and fail none. This suits work that nobody is
    /// waiting on.
    pub fn wait_out_rate_limits(&self) {
        self.models.wait_out_rate_limits();
    }

    /// Loads the team's routers and indexes its documents ahead of any run, and shows `host` how
    /// far that has got.
    pub async fn preload(&self, host: Arc<dyn Host>) -> Result<(), Error> {
        self.preload_routers(host.clone()).await?;

        let sink = RedactingSink::new("", &host, &self.secrets).callback();
        let indexed = self.tools.searches.index_all(&sink).await;
        indexed.map_err(|error| self.redacted(&error))
    }

    /// Like [`Self::preload`], for the routers alone.
    pub async fn preload_routers(&self, host: Arc<dyn Host>) -> Result<(), Error> {
        self.check_embeddings()?;

        let sink = RedactingSink::new("", &host, &self.secrets).callback();
        let loaded = self.routers.load_all(&sink).await;
        loaded.map_err(|error| self.redacted(&error))
    }

    /// Returns `error` without the secrets in its message.
    pub fn redacted(&self, error: &Error) -> Error {
        Error::new(error.kind, self.secrets.redact(&error.message))
    }

    /// Stops the team's servers. The store stays open, as others may share it.
    pub async fn shut_down(&self) {
        self.tools.shut_down().await;
    }

    /// Returns whether a stored run started under this engine's files and flags.
    pub fn has_definition_of(&self, run: &State) -> bool {
        self.stored_definition().hash == run.start.definition
    }

    fn stored_definition(&self) -> &StoredDefinition {
        self.stored_definition.get_or_init(|| {
            let json = serde_json::to_string(&self.team.definition).unwrap_or_default();
            StoredDefinition {
                hash: text::digest([&json], 24),
                json: json.into(),
            }
        })
    }
}

/// Returns the decision that answers a pending question with `text`.
pub fn answer(text: String) -> Decision {
    Decision {
        approved: true,
        reason: Some(text),
        by: Decision::BY_USER.into(),
        time: now(),
        ..Decision::default()
    }
}

/// Returns the current Unix time in milliseconds.
pub fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_millis() as u64)
}

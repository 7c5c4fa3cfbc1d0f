//! Performs what a run's state asks for, and journals what happened. This is the only loop.

mod attach;
mod direct;
mod host;
mod identity;
mod in_flight;
mod journal_writer;
mod preflight;
mod redacting_sink;
mod resume;
mod run;
mod secrets;
mod start;
mod world;

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

pub use attach::attach;
pub use host::{Host, Unattended, Update};
pub use resume::{ClaimedCall, ClaimedRun, stored_definition, stored_team};
pub use run::Run;
pub use secrets::Secrets;
pub use start::{RunRequest, new_run_id};
pub use world::{Live, World};

use crate::error::Error;
use crate::journal::{Decision, State};
use crate::model::{Models, Script};
use crate::net::Net;
use crate::store::Store;
use crate::team::{Definition, Environment, Options, Team, secret_values};
use crate::text;
use crate::tool::Tools;

/// A team, ready to run. Its runs share its connections, its servers and its store.
pub struct Engine {
    pub team: Arc<Team>,
    pub store: Option<Arc<dyn Store>>,
    pub secrets: Secrets,
    pub tools: Tools,
    models: Models,
    script: Option<Arc<Script>>,
    /// The definition's hash and JSON.
    stored_definition: OnceLock<(String, Arc<str>)>,
}

impl Engine {
    pub fn load(
        team: &Path,
        options: Options,
        store: Option<Arc<dyn Store>>,
    ) -> Result<Arc<Self>, Error> {
        Self::new(Definition::new(team, options)?, store)
    }

    pub fn new(
        mut definition: Definition,
        store: Option<Arc<dyn Store>>,
    ) -> Result<Arc<Self>, Error> {
        let script = definition
            .options
            .script
            .clone()
            .map(|path| definition.read_named(&path))
            .transpose()?;
        let environment = Environment::of(&definition)?;
        let team = Arc::new(Team::from_definition(definition, &environment)?);
        let net = Arc::new(Net::default());
        Ok(Arc::new(Self {
            script: script
                .map(|source| Script::load(&source, &team))
                .transpose()?
                .map(Arc::new),
            secrets: Secrets::new(&secret_values(&team.variables, &environment)),
            tools: Tools::new(
                team.clone(),
                net.clone(),
                store.as_ref().and_then(|store| store.file()),
            ),
            models: Models::new(net),
            stored_definition: OnceLock::new(),
            team,
            store,
        }))
    }

    /// For work that nobody is waiting on: a 429 then slows every run, and fails none.
    pub fn wait_out_rate_limits(&self) {
        self.models.wait_out_rate_limits();
    }

    /// Ends the team's servers. The store stays open, as others may share it.
    pub async fn shut_down(&self) {
        self.tools.shut_down().await;
    }

    /// Whether a stored run began under these same files and flags.
    pub fn began(&self, run: &State) -> bool {
        self.stored_definition().0 == run.start.definition
    }

    fn stored_definition(&self) -> &(String, Arc<str>) {
        self.stored_definition.get_or_init(|| {
            let json = serde_json::to_string(&self.team.definition).unwrap_or_default();
            (text::digest([&json], 24), json.into())
        })
    }
}

/// The user's answer to a question.
pub fn answer(text: String) -> Decision {
    Decision {
        approved: true,
        reason: Some(text),
        by: "the user".into(),
        time: now(),
    }
}

/// Milliseconds since 1970.
pub fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_millis() as u64)
}

//! Loads a team.

use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Team;
use crate::engine::Engine;
use crate::error::Error;
use crate::store::{self, Filter};
use crate::team::{Definition, Options};
use crate::tool::{CallInfo, FunctionError, Functions};

/// A team that is yet to be loaded. [`Team::from_file`] and [`Team::from_yaml`] make one.
#[must_use = "call `load` to get the team"]
pub struct TeamBuilder {
    source: Source,
    options: Options,
    store: Option<String>,
    functions: Functions,
}

/// Where a team's YAML comes from.
enum Source {
    File(PathBuf),
    Yaml(String),
}

impl Team {
    /// Begins to load the team file at `path`.
    pub fn from_file(path: impl Into<PathBuf>) -> TeamBuilder {
        TeamBuilder::new(Source::File(path.into()))
    }

    /// Begins to load a team from YAML text. Paths in it, and its `.env` file, are relative to the
    /// current folder. To have a store, it needs an `id`.
    ///
    /// ```
    /// # use crumb_agents::*;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let yaml = "agents: {Echo: {steps: [{template: 'You said: {{ input }}'}]}}";
    /// let team = Team::from_yaml(yaml).load().await?;
    ///
    /// assert_eq!(team.run("hello").await?.final_output, "You said: hello");
    /// # Ok(()) }
    /// ```
    pub fn from_yaml(yaml: impl Into<String>) -> TeamBuilder {
        TeamBuilder::new(Source::Yaml(yaml.into()))
    }
}

impl TeamBuilder {
    fn new(source: Source) -> Self {
        Self {
            source,
            options: Options::default(),
            store: None,
            functions: Functions::default(),
        }
    }

    /// Makes every agent use this model, written as in a team file: `provider/name`.
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.options.model = Some(model.into());
        self
    }

    /// Makes a script file stand in for the models. Tools stay real.
    pub fn script(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.script = Some(path.into());
        self
    }

    /// Skips the team's `.env` file.
    pub fn no_env(mut self) -> Self {
        self.options.no_env = true;
        self
    }

    /// Keeps runs in a store: the path of an SQLite file, which is created if needed, or a
    /// PostgreSQL URL.
    ///
    /// Sessions, decisions and recovery from a crash need a store. Without one, nothing is kept.
    pub fn store(mut self, location: impl Into<String>) -> Self {
        self.store = Some(location.into());
        self
    }

    /// Registers a Rust function, which the team names as `function: NAME`. It replaces any
    /// earlier one of that name.
    ///
    /// That is an action like any other, so it can be a tool, a step, a hook or a guardrail. The
    /// action's input is deserialized into `Args`. A returned string is passed on as it is, and any
    /// other value as JSON. The model reads the text of a tool's error.
    ///
    /// The function must not block its thread. At the action's `timeout` its future is dropped.
    /// After that, after a panic, or if it fails with [`OutcomeUnknown`](crate::OutcomeUnknown), the
    /// model is told that the call may have taken effect.
    ///
    /// ```
    /// # use crumb_agents::*;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// #[derive(serde::Deserialize)]
    /// struct Search {
    ///     query: String,
    /// }
    ///
    /// let yaml = "
    /// agents:
    ///   Shop: {tools: [search]}
    /// tools:
    ///   search: {parameters: {query: string}, function: search_catalog}
    /// ";
    /// # let folder = tempfile::tempdir()?;
    /// # let script = folder.path().join("script.yaml");
    /// # std::fs::write(&script, "Shop: [{call: search, args: {query: tea}}, {say: We have tea.}]")?;
    /// let team = Team::from_yaml(yaml)
    ///     .function("search_catalog", |search: Search, _| async move {
    ///         Ok(format!("3 kinds of {}", search.query))
    ///     })
    /// #   .script(script)
    ///     .load()
    ///     .await?;
    ///
    /// let report = team.run("Do you sell tea?").await?;
    /// # assert_eq!(serde_json::json!(report.steps[1])["result"], "3 kinds of tea");
    /// # Ok(()) }
    /// ```
    pub fn function<Args, Returned, Fut>(
        mut self,
        name: impl Into<String>,
        function: impl Fn(Args, CallInfo) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Args: DeserializeOwned,
        Returned: Serialize + 'static,
        Fut: Future<Output = Result<Returned, FunctionError>> + Send + 'static,
    {
        self.functions.register(name.into(), function);
        self
    }

    /// Reads and checks the team, and opens its store. No server is started yet.
    ///
    /// # Errors
    ///
    /// The error lists every mistake in the team's files, or says which API key, environment
    /// variable or function is missing.
    pub async fn load(self) -> Result<Team, Error> {
        let definition = match &self.source {
            Source::File(path) => Definition::new(path, self.options)?,
            Source::Yaml(yaml) => Definition::from_yaml(yaml, self.options)?,
        };
        let store = match self.store.as_deref() {
            Some("") => return Err(Error::usage("the store's location is empty")),
            Some(location) => Some(store::open(Some(location)).await?),
            None => None,
        };

        let engine = Engine::with_functions(definition, store, self.functions)?;
        engine.check(None)?;

        // With no file and no id, two teams in one store would share their sessions.
        let is_nameless =
            matches!(self.source, Source::Yaml(_)) && engine.team.definition.written_id.is_none();
        if is_nameless && engine.store.is_some() {
            return Err(Error::definition(
                "a team with no file needs an `id`, by which its store knows it; add `id: NAME`",
            ));
        }

        // A store connects on first use. Use it now, so that a bad location fails here.
        if let Some(store) = &engine.store {
            store.runs(Filter::All, 1).await?;
        }
        Ok(Team::new(engine))
    }
}

//! The `check` and `schema` commands, which find mistakes with no model and no key.

use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, ValueEnum};
use serde_json::{Map, Value, json};

use super::exit::Exit;
use crate::check::{self, Equipped, RouterEstimate};
use crate::engine::Engine;
use crate::error::Error;
use crate::journal::{Entry, Event, State};
use crate::planner::{self, Callable};
use crate::render::{LoadingBar, output, table};
use crate::team::{Embeddings, Limits, Options, ToolKind, Transport};
use crate::{model, team, testing, text};

/// Find mistakes in a team, with no model and no key
#[derive(Args)]
#[command(after_help = "Example:\n  crumb-agents check triage.yaml --strict --connect")]
pub(super) struct Check {
    /// The team file
    team: PathBuf,
    /// Exit with 2 if there is a warning
    #[arg(long)]
    strict: bool,
    /// Also start the servers, and check their tools
    #[arg(long)]
    connect: bool,
    /// Print the schemas that each agent is offered, as JSON
    #[arg(long)]
    tools: bool,
    /// Do not read the team's .env file
    #[arg(long)]
    no_env: bool,
}

impl Check {
    /// Loads the team, and prints its warnings and what each agent is offered.
    pub async fn execute(self) -> Result<Exit, Error> {
        let options = Options {
            no_env: self.no_env,
            ..Options::default()
        };
        let engine = Engine::load(&self.team, options, None)?;
        let team = &engine.team;

        // The servers are stopped even if listing their tools failed.
        let state = self.list_server_tools(&engine).await;
        engine.shut_down().await;
        let state = state?;

        if !team.agents.is_empty() {
            team.reach(team.start, true)
                .check_prices(Limits::default())?;
        }
        let mut agents = Vec::new();
        for agent in &team.agents {
            agents.push((agent, planner::offered(team, &state, agent)?));
        }
        let routers = self.estimate_routers(&engine).await?;
        let unreadable = engine.tools.searches.unreadable_documents().await;
        let warnings = check::warnings(team, &agents, &routers, &unreadable)?;

        for warning in &warnings {
            output::note(&text::printable(&(warning.as_warning() + "\n")));
        }
        if self.tools {
            output::data(&format!("{:#}\n", tool_schemas(&agents)));
        } else if !agents.is_empty() {
            output::line(&size_table(&agents));
            for router in &routers {
                output::line(&format!("\n{}", router.report()));
            }
        }
        if self.connect {
            print_unbound_tools(&engine, &agents);
        }
        let count = text::counted(warnings.len(), "warning");
        let summary = format!("{}: {count}", text::display_path(&self.team));
        output::note(&text::printable(&summary));

        if self.strict && !warnings.is_empty() {
            Ok(Exit::Invalid)
        } else {
            Ok(Exit::Completed)
        }
    }

    /// Loads the team's routers and judges them. A provider's model is asked only with `--connect`.
    async fn estimate_routers<'a>(
        &self,
        engine: &'a Engine,
    ) -> Result<Vec<RouterEstimate<'a>>, Error> {
        let team = &engine.team;
        if matches!(team.embeddings, Embeddings::Provider(_)) && !self.connect {
            output::note(
                "To judge routers and read documents with the provider's embeddings, add --connect.",
            );
            return Ok(Vec::new());
        }
        engine.tools.searches.keep_problems_quiet();
        engine.preload(Arc::new(LoadingBar::default())).await?;

        let ignore_progress: model::Sink = Arc::new(|_| {});
        let mut estimates = Vec::new();
        for agent in team.routers() {
            let matches = engine
                .routers
                .held_out_matches(agent.id, &ignore_progress)
                .await;
            let matches = matches.map_err(|error| engine.redacted(&error))?;
            estimates.push(RouterEstimate::new(team, agent, matches));
        }
        Ok(estimates)
    }

    /// Starts the servers that the flags allow, and returns a state that holds their tool lists.
    async fn list_server_tools(&self, engine: &Arc<Engine>) -> Result<State, Error> {
        let servers = engine.team.servers.iter().filter(|server| {
            let is_python = matches!(server.transport, Transport::Python(_));
            self.connect || (self.tools && is_python)
        });
        let listings = servers.map(async |server| {
            engine.check_server(server.id)?;
            let tool_list = engine.tools.list_tools(server.id).await?;
            tool_list.resolve(&engine.team, server)?;

            let event = Event::Listed {
                server: server.name.clone(),
                tool_list,
            };
            Ok::<_, Error>(Entry(0, event))
        });

        let entries = futures_util::future::try_join_all(listings).await?;
        Ok(State::of(entries))
    }
}

/// Names the tools that take none of their server's bound arguments.
/// A `bind` confines a server's tools to one customer, say, but it cannot confine these.
fn print_unbound_tools(engine: &Engine, agents: &[Equipped]) {
    for server in &engine.team.servers {
        if server.bind.is_empty() {
            continue;
        }

        let mut unbound = indexmap::IndexSet::new();
        for spec in agents.iter().flat_map(|(_, tool_specs)| tool_specs) {
            if let Callable::Tool(tool) = spec.callable
                && let ToolKind::Mcp { server: id, .. } = tool.kind
                && id == server.id
                && tool.bind.is_empty()
            {
                unbound.insert(tool.own_name());
            }
        }

        if !unbound.is_empty() {
            output::note(&text::printable(&format!(
                "The `bind` of {} does not cover {}.",
                server.noun(),
                text::quoted_list(unbound)
            )));
        }
    }
}

/// Returns a table of each agent's tool count and estimated tokens.
fn size_table(agents: &[Equipped]) -> String {
    let row = |equipped: &Equipped| {
        let (agent, tool_specs) = equipped;
        let (prompt, tools) = check::estimated_tokens(equipped);
        [
            agent.name.clone(),
            tool_specs.len().to_string(),
            format!("~{prompt}"),
            format!("~{tools}"),
        ]
    };
    table(
        ["AGENT", "TOOLS", "PROMPT TOKENS", "TOOL TOKENS"],
        agents.iter().map(row),
    )
}

/// Returns the schemas of the tools that each agent is offered, by agent name.
fn tool_schemas(agents: &[Equipped]) -> Value {
    let mut schemas = Map::new();
    for (agent, tool_specs) in agents {
        schemas.insert(
            agent.name.clone(),
            tool_specs.iter().map(tool_schema).collect(),
        );
    }
    schemas.into()
}

fn tool_schema(spec: &planner::ToolSpec) -> Value {
    if let Some(hosted) = spec.callable.hosted() {
        return json!({"name": spec.name, "hosted": hosted.written});
    }

    let signature = spec.callable.signature();
    json!({
        "name": spec.name,
        "description": signature.description,
        "parameters": signature.parameters.json(),
    })
}

/// Print a JSON Schema, for completion in editors
#[derive(Args)]
#[command(after_help = "Example:\n  crumb-agents schema > team.schema.json")]
pub(super) struct Schema {
    /// The kind of file
    #[arg(default_value = "team")]
    kind: FileKind,
}

#[derive(Clone, ValueEnum)]
enum FileKind {
    Team,
    Test,
    Script,
}

impl Schema {
    /// Prints the JSON Schema of the chosen kind of file.
    pub fn execute(self) -> Result<Exit, Error> {
        let shape = match self.kind {
            FileKind::Team => &team::grammar::TEAM,
            FileKind::Test => &testing::grammar::TESTS,
            FileKind::Script => &model::script::SCRIPT,
        };
        output::data(&format!("{:#}\n", shape.json_schema()));
        Ok(Exit::Completed)
    }
}

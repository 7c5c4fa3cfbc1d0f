//! `check` and `schema`: finding mistakes with no model and no key.

use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, ValueEnum};
use serde_json::{Map, Value, json};

use super::exit::Exit;
use crate::check::{self, Equipped};
use crate::engine::Engine;
use crate::error::Error;
use crate::journal::{Entry, Event, State};
use crate::planner::{self, Callable};
use crate::render::{output, table};
use crate::team::{Limits, Options, ToolKind, Transport};
use crate::{eval, model, team, text};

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
    pub async fn execute(self) -> Result<Exit, Error> {
        let engine = Engine::load(
            &self.team,
            Options {
                no_env: self.no_env,
                ..Options::default()
            },
            None,
        )?;
        let listed = self.list_servers(&engine).await;
        engine.shut_down().await;
        let (team, state) = (&engine.team, listed?);
        if !team.agents.is_empty() {
            team.reach(team.start, true)
                .check_prices(Limits::default())?;
        }
        let agents = team
            .agents
            .iter()
            .map(|agent| Ok((agent, planner::offered(team, &state, agent)?)))
            .collect::<Result<Vec<_>, Error>>()?;
        let warnings = check::warnings(team, &agents)?;
        warnings
            .iter()
            .for_each(|warning| output::note(&text::printable(&(warning.as_warning() + "\n"))));
        if self.tools {
            output::data(&format!("{:#}\n", schemas(&agents)));
        } else if !agents.is_empty() {
            output::line(&sizes(&agents));
        }
        self.note_unbound(&engine, &agents);
        output::note(&text::printable(&format!(
            "{}: {}",
            text::shown(&self.team),
            text::counted(warnings.len(), "warning")
        )));
        Ok(if self.strict && !warnings.is_empty() {
            Exit::Invalid
        } else {
            Exit::Completed
        })
    }

    /// A state that knows the tools of every server that may be started.
    async fn list_servers(&self, engine: &Arc<Engine>) -> Result<State, Error> {
        let wanted = engine.team.servers.iter().filter(|it| {
            self.connect || (self.tools && matches!(it.transport, Transport::Python(_)))
        });
        let tool_lists = wanted.map(async |server| {
            engine.check_server(server.id)?;
            let tool_list = engine.tools.list(server.id).await?;
            tool_list.resolve(&engine.team, server)?;
            Ok::<_, Error>(Entry(
                0,
                Event::Listed {
                    server: server.name.clone(),
                    tool_list,
                },
            ))
        });
        Ok(State::of(
            futures_util::future::try_join_all(tool_lists).await?,
        ))
    }

    /// On a server whose tools are bound to one customer, a tool that takes no bound argument is not.
    fn note_unbound(&self, engine: &Engine, agents: &[Equipped]) {
        for server in engine
            .team
            .servers
            .iter()
            .filter(|server| self.connect && !server.bind.is_empty())
        {
            let unbound = agents.iter().flat_map(|(_, tool_specs)| tool_specs).filter_map(|spec| match spec.callable {
                Callable::Tool(tool)
                    if tool.bind.is_empty()
                        && matches!(tool.kind, ToolKind::Served { server: id, .. } if id == server.id) =>
                {
                    Some(tool.own_name())
                }
                _ => None,
            });
            let unbound: indexmap::IndexSet<_> = unbound.collect();
            if !unbound.is_empty() {
                output::note(&text::printable(&format!(
                    "The `bind` of {} does not cover {}.",
                    server.noun(),
                    text::quoted_list(unbound)
                )));
            }
        }
    }
}

fn sizes(agents: &[Equipped]) -> String {
    let row = |equipped @ (agent, tool_specs): &Equipped| {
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

fn schemas(agents: &[Equipped]) -> Value {
    let schema = |spec: &planner::ToolSpec| match (
        spec.callable.hosted(),
        spec.callable.signature(),
    ) {
        (Some(hosted), _) => json!({"name": spec.name, "hosted": hosted.written}),
        (None, signature) => {
            json!({"name": spec.name, "description": signature.description, "parameters": signature.parameters.json()})
        }
    };
    agents
        .iter()
        .map(|(agent, tool_specs)| (agent.name.clone(), tool_specs.iter().map(schema).collect()))
        .collect::<Map<_, _>>()
        .into()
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
    pub fn execute(self) -> Result<Exit, Error> {
        let shape = match self.kind {
            FileKind::Team => &team::grammar::TEAM,
            FileKind::Test => &eval::grammar::TESTS,
            FileKind::Script => &model::script::SCRIPT,
        };
        output::data(&format!("{:#}\n", shape.json_schema()));
        Ok(Exit::Completed)
    }
}

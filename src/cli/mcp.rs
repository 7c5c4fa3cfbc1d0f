//! The `mcp` command, which serves a team or a file's tools over stdio.

use std::sync::Arc;

use clap::Args;
use rmcp::{ServerHandler, ServiceExt};
use tracing::level_filters::LevelFilter;

use super::exit::Exit;
use super::options::{StoreOptions, TeamOptions};
use super::serve::DEFAULT_MAX_RUNS;
use crate::direct;
use crate::engine::Engine;
use crate::error::Error;
use crate::serve::Service;
use crate::serve::mcp_team::TeamServer;
use crate::serve::mcp_tools::ToolServer;
use crate::team::Definition;

/// Serve a team as one tool, or a file's tools, to an MCP client over stdio
#[derive(Args)]
#[command(after_help = "Examples:\n  crumb-agents mcp triage.yaml\n  crumb-agents mcp menu.yaml")]
pub(super) struct Mcp {
    #[command(flatten)]
    team: TeamOptions,
    /// Serve the tools even if the file has agents
    #[arg(long)]
    tools: bool,
}

impl Mcp {
    /// Serves the file's tools if it has no agents or `--tools` is given, and otherwise its team.
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        let definition = Definition::new(&self.team.team, self.team.options())?;
        let mut has_agents = false;
        let engine = Engine::with_changed_team(definition, &[], |team| {
            has_agents = !team.agents.is_empty();
            direct::add_caller(team);
        })?;

        if self.tools || !has_agents {
            self.serve_tools(&engine).await?;
        } else {
            self.serve_team(store).await?;
        }
        Ok(Exit::Completed)
    }

    async fn serve_tools(&self, engine: &Arc<Engine>) -> Result<(), Error> {
        engine.vars(self.team.vars(), None)?;

        let server = ToolServer {
            engine: engine.clone(),
            vars: self.team.vars(),
        };
        serve_stdio(server).await?;
        engine.shut_down().await;
        Ok(())
    }

    async fn serve_team(&self, store: &StoreOptions) -> Result<(), Error> {
        let _log = super::log::start(LevelFilter::WARN)?;
        let engine = self.team.engine(store).await?;
        engine.vars(self.team.vars(), None)?;
        engine.check(None)?;
        let store = store.required().await?;
        engine.check_identity(&*store).await?;

        let service = Service::new(engine, store, self.team.vars(), DEFAULT_MAX_RUNS);
        tokio::spawn(service.clone().work_in_background());
        serve_stdio(TeamServer(service.clone())).await?;
        service.stop().await;
        Ok(())
    }
}

/// Serves until the client disconnects or a signal arrives.
async fn serve_stdio(server: impl ServerHandler) -> Result<(), Error> {
    let session = async {
        if let Ok(running) = server.serve(rmcp::transport::stdio()).await {
            let _ = running.waiting().await;
        }
    };
    tokio::select! {
        () = session => {}
        () = crate::os::stop_signal(true)? => {}
    }
    Ok(())
}

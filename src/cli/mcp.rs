//! `mcp`: serving over stdio.

use clap::Args;
use rmcp::{ServerHandler, ServiceExt};

use super::exit::Exit;
use super::options::{StoreOptions, TeamOptions};
use super::serve::DEFAULT_MAX_RUNS;
use crate::engine::Engine;
use crate::error::Error;
use crate::serve::Service;
use crate::serve::mcp_team::TeamServer;
use crate::serve::mcp_tools::ToolServer;
use crate::team::Options;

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
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        let engine = Engine::load(
            &self.team.team,
            Options {
                direct_calls: true,
                ..self.team.options()
            },
            None,
        )?;
        // The agents that stand in for a direct caller come after the file's own.
        if self.tools || engine.team.agents[0].id == engine.team.start {
            engine.vars(self.team.vars(), None)?;
            over_stdio(ToolServer {
                engine: engine.clone(),
                vars: self.team.vars(),
            })
            .await?;
            engine.shut_down().await;
        } else {
            let engine = self.team.engine(store).await?;
            engine.vars(self.team.vars(), None)?;
            engine.check(None)?;
            let store = store.required().await?;
            engine.check_identity(&*store).await?;

            let service = Service::new(engine, store, self.team.vars(), DEFAULT_MAX_RUNS);
            tokio::spawn(service.clone().recover());
            over_stdio(TeamServer(service.clone())).await?;
            service.stop().await;
        }
        Ok(Exit::Completed)
    }
}

async fn over_stdio(server: impl ServerHandler) -> Result<(), Error> {
    tokio::select! {
        _ = async { server.serve(rmcp::transport::stdio()).await.ok()?.waiting().await.ok() } => {}
        () = crate::os::signalled(true)? => {}
    }
    Ok(())
}

//! `mcp`: serving over stdio.

use clap::Args;
use rmcp::ServiceExt;

use super::exit::Exit;
use super::options::TeamOptions;
use crate::failure::{Failure, Kind};
use crate::runner::Runner;
use crate::serve::mcp_tools::ToolServer;
use crate::team::Options;

/// Serve a file's tools to an MCP client, over stdio
#[derive(Args)]
#[command(after_help = "Example:\n  crumb-agents mcp menu.yaml")]
pub(super) struct Mcp {
    #[command(flatten)]
    team: TeamOptions,
    /// Serve the tools even if the file has agents
    #[arg(long)]
    tools: bool,
}

impl Mcp {
    pub async fn execute(self) -> Result<Exit, Failure> {
        let runner = Runner::load(&self.team.team, Options { direct_calls: true, ..self.team.options() }, None)?;
        if runner.team.agents.len() > 2 && !self.tools {
            return Err(Kind::Usage.because("this version serves a file's tools, not its agents; add --tools"));
        }
        runner.vars(self.team.vars(), None)?;
        let server = ToolServer { runner: runner.clone(), vars: self.team.vars() };
        let serve = async { server.serve(rmcp::transport::stdio()).await.ok()?.waiting().await.ok() };
        tokio::select! {
            _ = serve => {}
            () = crate::os::signalled(true)? => {}
        }
        runner.shut_down().await;
        Ok(Exit::Completed)
    }
}

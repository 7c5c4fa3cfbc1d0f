//! The outside work that tools and other actions do: one kind a file.

mod capture;
pub mod mcp;
mod process;

use std::sync::Arc;

use crate::failure::Failure;
use crate::run::{Job, Listing, Outcome, Work};
use crate::team::{ActionKind, ServerId, Team};

/// Performs jobs for all runs of one team, and owns the servers that they share.
pub struct Tools {
    team: Arc<Team>,
    servers: Vec<Arc<mcp::Client>>,
}

impl Tools {
    pub fn new(team: Arc<Team>) -> Self {
        let servers = team.servers.iter().map(|server| Arc::new(mcp::Client::new(team.clone(), server.clone())));
        Self { servers: servers.collect(), team }
    }

    /// The environment entry by which the job's processes can be found after a crash.
    pub fn mark(&self, job: &Job) -> String {
        match &job.work {
            Work::Action(_) => process::mark(job),
            Work::Served { server, .. } => self.servers[server.0].mark().to_owned(),
        }
    }

    pub async fn perform(&self, job: &Job) -> Outcome {
        if let Some(mark) = &job.replaces {
            let patience = match &job.work {
                Work::Action(action) => action.timeout,
                Work::Served { server, .. } => self.team.servers[server.0].timeout,
            };
            process::outlive(mark, patience).await;
        }
        match &job.work {
            Work::Served { server, tool } => self.servers[server.0].call(tool, job).await,
            Work::Action(action) => match &action.kind {
                ActionKind::Template(template) => job.render(template),
                ActionKind::Process(process) => process::run(process, action.timeout, job, &self.team.definition).await,
            },
        }
    }

    /// Starts a server in the background, so that it is ready when a run gets to it.
    pub fn warm_up(&self, server: ServerId) {
        self.servers[server.0].warm_up();
    }

    pub async fn list(&self, server: ServerId) -> Result<Arc<Listing>, Failure> {
        self.servers[server.0].listing().await
    }

    /// Whether the server has said that its tools are no longer those of `known`.
    pub fn has_changed(&self, server: ServerId, known: &Arc<Listing>) -> bool {
        self.servers[server.0].has_changed(known)
    }

    pub async fn shut_down(&self) {
        futures_util::future::join_all(self.servers.iter().map(|server| server.shut_down())).await;
    }
}

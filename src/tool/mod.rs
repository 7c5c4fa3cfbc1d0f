//! The outside work that tools and other actions do: one kind a file.

pub mod a2a;
mod built_in;
mod capture;
mod http;
pub mod mcp;
mod process;
mod python;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;

use self::built_in::{Call, Workspace};
use crate::error::Error;
use crate::journal::{Outcome, ToolList};
use crate::net::Net;
use crate::planner::{Job, Work};
use crate::team::{ActionKind, BuiltInTool, ServerId, Team};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// Whoever is watching a call, as a server may want to reach them.
#[async_trait]
pub trait ToolContext: Send + Sync {
    fn progress(&self, note: &str);

    fn warn(&self, message: &str);

    /// Nothing, if nobody is there.
    async fn prompt_user(&self, question: &str) -> Option<String>;
}

/// Performs jobs for all runs of one team, and owns the servers that they share.
pub struct Tools {
    team: Arc<Team>,
    net: Arc<Net>,
    servers: Vec<Arc<mcp::Client>>,
    /// The store's file, which the built-in tools must not touch.
    store: Option<PathBuf>,
    workspace: OnceLock<Arc<Workspace>>,
}

impl Tools {
    pub(crate) fn new(team: Arc<Team>, net: Arc<Net>, store: Option<PathBuf>) -> Self {
        let servers = team
            .servers
            .iter()
            .map(|server| Arc::new(mcp::Client::new(team.clone(), server.clone(), net.clone())));
        Self {
            servers: servers.collect(),
            team,
            net,
            store,
            workspace: OnceLock::new(),
        }
    }

    fn workspace(&self) -> &Arc<Workspace> {
        self.workspace
            .get_or_init(|| Workspace::of(&self.team, self.store.as_deref()).into())
    }

    /// The environment entry by which the job's processes can be found after a crash.
    pub fn process_tag(&self, job: &Job) -> String {
        match (&job.work, job.server()) {
            (
                Work::Assess(..)
                | Work::BuiltIn(BuiltInTool::ReadFile | BuiltInTool::Glob | BuiltInTool::Grep, _),
                _,
            ) => String::new(),
            (_, Some(server)) => self.servers[server.0].process_tag().into(),
            (_, None) => process::process_tag(job),
        }
    }

    pub async fn perform(&self, job: &Job, tool_context: Arc<dyn ToolContext>) -> Outcome {
        let timeout = job.timeout(&self.team);
        match (&job.replaces, job.attempt) {
            (Some(process_tag), _) => process::outlive(process_tag, timeout).await,
            (None, 0) => {}
            (None, retry) => {
                tokio::time::sleep(LONGEST_RETRY.min(FIRST_RETRY * (1 << (retry - 1).min(8)))).await
            }
        }
        match &job.work {
            Work::Served { server, tool: name } | Work::Prompt { server, name } => {
                self.servers[server.0]
                    .request(name, job, tool_context)
                    .await
            }
            Work::Assess(tool, policy) => {
                built_in::assess(*tool, Call::new(self.workspace(), policy, job)).await
            }
            Work::BuiltIn(tool, policy) => {
                Box::pin(built_in::run(
                    *tool,
                    Call::new(self.workspace(), policy, job),
                    job,
                ))
                .await
            }
            Work::Action(action) => match &action.kind {
                ActionKind::Template(template) => job.render(template),
                ActionKind::Process(process) => {
                    process::run(process, timeout, job, &self.team.definition).await
                }
                ActionKind::Http(http) => http::run(http, timeout, job, &self.net).await,
                ActionKind::A2a(agent) => Box::pin(a2a::run(agent, timeout, job, &self.net)).await,
                ActionKind::Python { worker, function } => {
                    self.servers[worker.0]
                        .request(function, job, tool_context)
                        .await
                }
            },
        }
    }

    /// Starts a server in the background, so that it is ready when a run gets to it.
    pub fn warm_up(&self, server: ServerId) {
        self.servers[server.0].warm_up();
    }

    pub async fn list(&self, server: ServerId) -> Result<Arc<ToolList>, Error> {
        self.servers[server.0].tool_list().await
    }

    /// Whether the server has said that its tools are no longer those of `known`.
    pub fn has_changed(&self, server: ServerId, known: &Arc<ToolList>) -> bool {
        self.servers[server.0].has_changed(known)
    }

    pub async fn shut_down(&self) {
        futures_util::future::join_all(self.servers.iter().map(|server| server.shut_down())).await;
    }
}

fn timed_out(limit: Duration) -> Outcome {
    Outcome::Unknown(format!(
        "it timed out after {}",
        humantime::format_duration(limit)
    ))
}

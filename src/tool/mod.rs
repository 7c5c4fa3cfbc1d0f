//! Performs the jobs that tools and other actions need, with one module for each kind of tool.

pub mod a2a;
mod built_in;
mod capture;
mod function;
mod http;
pub mod mcp;
mod process;
mod python;
mod search;
mod skills;
mod walk;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;

use self::built_in::{Call, Workspace};
pub use self::function::{CallInfo, FunctionError, Functions, OutcomeUnknown};
pub use self::search::{Searches, UnreadableDocument};
use crate::encoder::LazyEncoder;
use crate::error::Error;
use crate::journal::{Outcome, ToolList};
use crate::model::Sink;
use crate::net::Net;
use crate::planner::{Job, Work};
use crate::team::{ActionKind, BuiltInTool, Server, ServerId, Team};

const INITIAL_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

/// Connects a running call to whoever is watching it, as a server may want to reach them.
#[async_trait]
pub trait ToolContext: Send + Sync {
    /// Returns a receiver for the progress of the requests that the call makes to a model.
    fn into_sink(self: Arc<Self>) -> Sink;

    /// Reports the call's progress.
    fn progress(&self, note: &str);

    /// Reports a warning to the user or operator.
    fn warn(&self, message: &str);

    /// Asks the user a question. Returns None if nobody is there to answer.
    async fn prompt_user(&self, question: &str) -> Option<String>;
}

/// Performs jobs for all runs of one team, and owns the servers that they share.
pub struct Tools {
    team: Arc<Team>,
    net: Arc<Net>,
    /// One client for each of the team's servers, indexed by [`ServerId`].
    servers: Vec<Arc<mcp::Client>>,
    /// The Rust functions that the host program registered.
    pub functions: Functions,
    /// The indexes of the team's documents.
    pub searches: Arc<Searches>,
    /// The store's file, which the built-in tools must not touch.
    store: Option<PathBuf>,
    workspace: OnceLock<Arc<Workspace>>,
}

impl Tools {
    /// Creates the team's tools. No server starts until it is needed.
    pub(crate) fn new(
        team: Arc<Team>,
        net: Arc<Net>,
        encoder: Arc<LazyEncoder>,
        store: Option<PathBuf>,
        functions: Functions,
    ) -> Self {
        Self {
            servers: new_clients(&team, &net),
            searches: Searches::new(team.clone(), encoder, store.as_deref()).into(),
            team,
            net,
            functions,
            store,
            workspace: OnceLock::new(),
        }
    }

    /// Returns the same tools with servers and Python workers of their own, none of them started.
    pub fn with_own_servers(&self) -> Self {
        Self {
            servers: new_clients(&self.team, &self.net),
            searches: self.searches.clone(),
            team: self.team.clone(),
            net: self.net.clone(),
            functions: self.functions.clone(),
            store: self.store.clone(),
            workspace: self.workspace.clone(),
        }
    }

    fn workspace(&self) -> &Arc<Workspace> {
        self.workspace
            .get_or_init(|| Workspace::of(&self.team, self.store.as_deref()).into())
    }

    /// Returns the environment entry by which the job's processes can be found after a crash. It
    /// is None for a permission check, and for work that only reads files.
    pub fn process_tag(&self, job: &Job) -> Option<String> {
        let only_reads = matches!(
            job.work,
            Work::CheckPermission(..)
                | Work::BuiltIn(
                    BuiltInTool::ReadFile | BuiltInTool::Glob | BuiltInTool::Grep,
                    _
                )
        );
        let is_harmless =
            matches!(&job.work, Work::Action(action) if !action.may_have_side_effects());
        if only_reads || is_harmless {
            return None;
        }

        Some(match job.server() {
            Some(server) => self.servers[server.0].process_tag().into(),
            None => process::process_tag(job),
        })
    }

    /// Makes one attempt at a job. It first waits for the processes of an interrupted attempt to
    /// end, or backs off if this is a retry.
    pub async fn perform(&self, job: &Job, tool_context: Arc<dyn ToolContext>) -> Outcome {
        let timeout = job.timeout(&self.team);
        if let Some(process_tag) = &job.interrupted_process_tag {
            process::wait_for_orphans(process_tag, timeout).await;
        } else if job.attempt > 0 {
            let doublings = (job.attempt - 1).min(8);
            let backoff = INITIAL_BACKOFF * (1 << doublings);
            tokio::time::sleep(backoff.min(MAX_BACKOFF)).await;
        }

        match &job.work {
            Work::McpTool { server, tool: name } | Work::McpPrompt { server, name } => {
                self.servers[server.0]
                    .request(name, job, tool_context)
                    .await
            }
            Work::CheckPermission(tool, policy) => {
                built_in::assess(*tool, Call::new(self.workspace(), policy, job)).await
            }
            Work::BuiltIn(tool, policy) => {
                let call = Call::new(self.workspace(), policy, job);
                Box::pin(built_in::run(*tool, call, job)).await
            }
            Work::Action(action) => match &action.kind {
                ActionKind::Template(template) => job.render(template),
                ActionKind::Process(process) => {
                    process::run(process, timeout, job, &self.team.definition).await
                }
                ActionKind::Http(http) => http::run(http, timeout, job, &self.net).await,
                ActionKind::A2a(agent) => Box::pin(a2a::run(agent, timeout, job, &self.net)).await,
                ActionKind::Function(name) => self.functions.call(name, timeout, job).await,
                ActionKind::Search(search) => {
                    let sink = tool_context.into_sink();
                    Box::pin(self.searches.run(search, timeout, job, &sink)).await
                }
                ActionKind::LoadSkill(skills) => {
                    skills::load(skills, job, &self.team, self.workspace()).await
                }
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

    /// Returns a server's tools, starting the server if needed.
    pub async fn list_tools(&self, server: ServerId) -> Result<Arc<ToolList>, Error> {
        self.servers[server.0].tool_list().await
    }

    /// Returns whether the server has said that its tools are no longer those of `known`.
    pub fn has_changed(&self, server: ServerId, known: &Arc<ToolList>) -> bool {
        self.servers[server.0].has_changed(known)
    }

    /// Closes the connections to all servers, and ends their processes.
    pub async fn shut_down(&self) {
        futures_util::future::join_all(self.servers.iter().map(|server| server.shut_down())).await;
    }
}

fn new_clients(team: &Arc<Team>, net: &Arc<Net>) -> Vec<Arc<mcp::Client>> {
    let new_client = |server: &Arc<Server>| {
        Arc::new(mcp::Client::new(team.clone(), server.clone(), net.clone()))
    };
    team.servers.iter().map(new_client).collect()
}

/// Returns the outcome of a call that timed out. It is unknown, as the call may have taken effect.
fn timed_out(limit: Duration) -> Outcome {
    Outcome::Unknown(format!(
        "it timed out after {}",
        humantime::format_duration(limit)
    ))
}

//! The client for one server, which all runs share. The server is started when it is first needed,
//! and again after it has died or hung.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rmcp::ServiceError;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::connection::Connection;
use super::connector::Connector;
use super::handler::{Caller, Handler};
use super::requests;
use super::single_flight::SingleFlight;
use super::tokens::TokenStore;
use crate::error::Error;
use crate::journal::{ListedTool, Outcome, ToolList};
use crate::net::Net;
use crate::planner::{Job, Work};
use crate::sync::lock;
use crate::team::{Server, Team, Transport};
use crate::text;
use crate::tool::{ToolContext, timed_out};

/// A lazily connected MCP client, with a cache of the server's tools.
pub(in crate::tool) struct Client {
    team: Arc<Team>,
    server: Arc<Server>,
    net: Arc<Net>,
    handler: Handler,
    process_tag: OnceLock<String>,
    /// The connection that new calls use.
    connection: Mutex<Option<Arc<Connection>>>,
    /// Lets concurrent callers share one attempt to connect.
    connecting: SingleFlight,
    /// Lets concurrent callers share one attempt to list the tools.
    listing: SingleFlight,
    /// The latest list of tools, which may be stale.
    cached_tools: Mutex<Option<Arc<ToolList>>>,
    warm_up_task: Mutex<Option<JoinHandle<()>>>,
}

impl Client {
    /// Creates a client without connecting.
    pub fn new(team: Arc<Team>, server: Arc<Server>, net: Arc<Net>) -> Self {
        let handler = Handler::new(server.name.clone());
        Self {
            team,
            server,
            net,
            handler,
            process_tag: OnceLock::new(),
            connection: Mutex::default(),
            connecting: SingleFlight::default(),
            listing: SingleFlight::default(),
            cached_tools: Mutex::default(),
            warm_up_task: Mutex::default(),
        }
    }

    /// Returns the environment entry that marks the server's processes, across restarts of the
    /// server.
    pub fn process_tag(&self) -> &str {
        self.process_tag
            .get_or_init(|| format!("CRUMB_SERVER={:016x}", fastrand::u64(..)))
    }

    /// Connects and lists the tools in the background, once. A failure is ignored, as it comes up
    /// again when a run needs the server.
    pub fn warm_up(self: &Arc<Self>) {
        lock(&self.warm_up_task).get_or_insert_with(|| {
            let client = self.clone();
            tokio::spawn(async move {
                let _ = client.tool_list().await;
            })
        });
    }

    /// Returns the current connection if it is alive, and otherwise opens a new one.
    async fn get_or_connect(&self) -> Result<Arc<Connection>, String> {
        let current = || {
            lock(&self.connection)
                .clone()
                .filter(|connection| connection.is_alive())
        };
        self.connecting
            .get_or_try(current, Box::pin(self.connect()))
            .await
    }

    async fn connect(&self) -> Result<Arc<Connection>, String> {
        let connector = Connector {
            server: &self.server,
            team: &self.team,
            net: &self.net,
            process_tag: self.process_tag(),
            handler: &self.handler,
        };
        let connection = connector
            .open()
            .await
            .map_err(|reason| format!("{} could not start: {reason}", self.server.noun()))?;

        let connection = Arc::new(connection);
        *lock(&self.connection) = Some(connection.clone());
        Ok(connection)
    }

    /// Stops using `connection` for new calls. Its process ends once its other calls have.
    fn retire(&self, connection: &Arc<Connection>) {
        lock(&self.connection).take_if(|current| Arc::ptr_eq(current, connection));
    }

    /// Returns the cached tools, or None if there are none or the server has announced a change.
    fn cached_tool_list(&self) -> Option<Arc<ToolList>> {
        let cached = lock(&self.cached_tools);
        if self.handler.state.tools_changed.load(Ordering::Relaxed) {
            return None;
        }
        cached.clone()
    }

    /// Returns whether the server has said that its tools are no longer those of `known`.
    pub fn has_changed(&self, known: &Arc<ToolList>) -> bool {
        if lock(&self.cached_tools).is_none() {
            return false;
        }
        match self.cached_tool_list() {
            Some(current) => !Arc::ptr_eq(&current, known) && current.tools != known.tools,
            None => true,
        }
    }

    /// Returns the server's tools, from the cache if that is up to date.
    pub async fn tool_list(&self) -> Result<Arc<ToolList>, Error> {
        self.listing
            .get_or_try(|| self.cached_tool_list(), self.refresh_tool_list())
            .await
            .map_err(Error::tool)
    }

    /// Asks the server for its tools, and caches them.
    async fn refresh_tool_list(&self) -> Result<Arc<ToolList>, String> {
        let connection = self.get_or_connect().await?;
        self.handler
            .state
            .tools_changed
            .store(false, Ordering::Relaxed);

        let tools = self
            .list_tools(&connection)
            .await
            .map_err(|reason| format!("{} did not list its tools: {reason}", self.server.noun()))?;

        let tool_list = Arc::new(ToolList::new(tools));
        *lock(&self.cached_tools) = Some(tool_list.clone());
        Ok(tool_list)
    }

    async fn list_tools(&self, connection: &Arc<Connection>) -> Result<Vec<ListedTool>, String> {
        let request = requests::list_tools(connection, &self.server);
        let Ok(result) = timeout(self.server.timeout, request).await else {
            self.retire(connection);
            return Err("it timed out".into());
        };

        result.map_err(|error| {
            // After the first listing, the server's stderr may hold other runs' data.
            let is_first_listing = lock(&self.cached_tools).is_none();
            let mut reason = self.explain(&error);
            if is_first_listing {
                reason += &connection.stderr_note();
            }
            reason
        })
    }

    /// Calls the tool or Python function `name`, or gets the prompt of that name.
    pub async fn request(
        &self,
        name: &str,
        job: &Job,
        tool_context: Arc<dyn ToolContext>,
    ) -> Outcome {
        let connection = match self.get_or_connect().await {
            Ok(connection) => connection,
            Err(reason) => return Outcome::TransientError(reason),
        };
        let caller = Arc::new(Caller::new(tool_context));
        let _caller_guard = self.handler.register(caller.clone());

        let request = async {
            match job.work {
                Work::McpPrompt { .. } => requests::prompt(&connection, name, &job.input).await,
                _ => requests::call(&connection, name, job).await,
            }
        };
        let limit = job.timeout(&self.team);
        let Some(result) = timeout_unless_eliciting(limit, &caller, Box::pin(request)).await else {
            // A Python function cannot be cancelled, so its thread would stay busy for ever.
            let is_python = matches!(self.server.transport, Transport::Python(_));
            if is_python || connection.is_hung_after_timeout().await {
                self.retire(&connection);
            }
            return timed_out(limit);
        };
        connection.record_answer();

        match result {
            Ok(Outcome::Done(mut output)) if caller.went_unanswered.load(Ordering::Relaxed) => {
                output.text = format!(
                    "{}\n[The server asked the user a question. \
                     Nobody was there, so it was declined.]",
                    output.text
                )
                .into();
                Outcome::Done(output)
            }
            Ok(outcome) => outcome,
            Err(error) => self.error_outcome(error, &connection, &caller),
        }
    }

    /// Classifies a request that produced no result.
    fn error_outcome(
        &self,
        error: ServiceError,
        connection: &Connection,
        caller: &Caller,
    ) -> Outcome {
        if let ServiceError::McpError(error) = error {
            return Outcome::TransientError(error.message.into_owned());
        }
        if error.to_string().contains("maximum line length") {
            return Outcome::Unknown(format!(
                "its result is larger than the limit of {} MB",
                rmcp::transport::async_rw::DEFAULT_MAX_LINE_LENGTH >> 20
            ));
        }

        // The process serves other runs too, so its log is for the operator and not for this run's
        // model.
        let server = self.server.noun();
        let log = connection.stderr_note();
        if !log.is_empty() {
            caller
                .tool_context
                .warn(&format!("{server} did not answer.{log}"));
        }

        let reason = format!("{server} did not answer: {}", self.explain(&error));
        if error.auth_challenge().is_some() {
            Outcome::PermanentError(reason)
        } else {
            Outcome::Unknown(reason)
        }
    }

    /// Describes an error. An authorization challenge is also saved for the next login.
    fn explain(&self, error: &ServiceError) -> String {
        if let Transport::Http(remote) = &self.server.transport
            && let Some(challenge) = error.auth_challenge()
        {
            return match TokenStore::of(remote) {
                Ok(tokens) => {
                    tokens.record_challenge(challenge, &self.server, &self.team.definition)
                }
                Err(reason) => reason,
            };
        }
        text::with_causes(error)
    }

    /// Cancels any warm-up, and closes the connection.
    pub async fn shut_down(&self) {
        let warm_up_task = lock(&self.warm_up_task).take();
        if let Some(warm_up_task) = warm_up_task {
            warm_up_task.abort();
            let _ = warm_up_task.await;
        }

        let connection = lock(&self.connection).take();
        if let Some(connection) = connection {
            connection.close().await;
        }
    }
}

/// Awaits `request`, and returns None if it times out. The time that a person takes to answer the
/// server does not count: the limit starts over if a question was open at any time during it.
async fn timeout_unless_eliciting<T>(
    limit: Duration,
    caller: &Caller,
    mut request: impl Future<Output = T> + Unpin,
) -> Option<T> {
    loop {
        let before = caller.elicitation_counter.load(Ordering::Relaxed);
        if let Ok(answer) = timeout(limit, &mut request).await {
            return Some(answer);
        }

        let after = caller.elicitation_counter.load(Ordering::Relaxed);
        let was_eliciting = !before.is_multiple_of(2) || after != before;
        if !was_eliciting {
            return None;
        }
    }
}

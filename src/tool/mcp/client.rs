//! One server, shared by all runs: started when first needed, and again after it has died or hung.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};

use rmcp::ServiceError;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::connection::{Connection, Dialer};
use super::handler::{Caller, Handler, Shared};
use super::requests;
use super::single_flight::SingleFlight;
use super::tokens::Tokens;
use crate::error::Error;
use crate::journal::{Outcome, ToolList};
use crate::net::Net;
use crate::planner::{Job, Work};
use crate::sync::lock;
use crate::team::{Server, Team, Transport};
use crate::text;
use crate::tool::{ToolContext, timed_out};

pub(in crate::tool) struct Client {
    team: Arc<Team>,
    server: Arc<Server>,
    net: Arc<Net>,
    handler: Handler,
    process_tag: OnceLock<String>,
    connection: Mutex<Option<Arc<Connection>>>,
    starting: SingleFlight,
    tool_list: SingleFlight,
    listed: Mutex<Option<Arc<ToolList>>>,
    warming: Mutex<Option<JoinHandle<()>>>,
}

/// A caller's place among those whom the server may ask.
struct Attending<'a>(&'a Shared, Arc<Caller>);

impl Drop for Attending<'_> {
    fn drop(&mut self) {
        lock(&self.0.callers).retain(|caller| !Arc::ptr_eq(caller, &self.1));
    }
}

impl Client {
    pub fn new(team: Arc<Team>, server: Arc<Server>, net: Arc<Net>) -> Self {
        let handler = Handler(
            Shared {
                name: server.name.clone(),
                ..Shared::default()
            }
            .into(),
        );
        let (process_tag, connection, starting, tool_list, listed, warming) = Default::default();
        Self {
            team,
            server,
            net,
            handler,
            process_tag,
            connection,
            starting,
            tool_list,
            listed,
            warming,
        }
    }

    pub fn process_tag(&self) -> &str {
        self.process_tag
            .get_or_init(|| format!("CRUMB_SERVER={:016x}", fastrand::u64(..)))
    }

    /// A fault here comes up again when a run needs the server.
    pub fn warm_up(self: &Arc<Self>) {
        lock(&self.warming).get_or_insert_with(|| {
            let client = self.clone();
            tokio::spawn(async move { drop(client.tool_list().await) })
        });
    }

    async fn connected(&self) -> Result<Arc<Connection>, String> {
        let current = || {
            lock(&self.connection)
                .clone()
                .filter(|connection| connection.is_alive())
        };
        self.starting
            .get_or_try(current, Box::pin(self.start()))
            .await
    }

    async fn start(&self) -> Result<Arc<Connection>, String> {
        let dialer = Dialer {
            server: &self.server,
            team: &self.team,
            net: &self.net,
            process_tag: self.process_tag(),
            handler: &self.handler,
        };
        let connection = dialer
            .open()
            .await
            .map_err(|why| format!("{} could not start: {why}", self.server.noun()))?;
        Ok(lock(&self.connection).insert(connection.into()).clone())
    }

    /// The next call gets a new connection. This one's process ends once its other calls have.
    fn retire(&self, connection: &Arc<Connection>) {
        lock(&self.connection).take_if(|current| Arc::ptr_eq(current, connection));
    }

    fn current_listing(&self) -> Option<Arc<ToolList>> {
        lock(&self.listed)
            .clone()
            .filter(|_| !self.handler.0.changed.load(Ordering::Relaxed))
    }

    pub fn has_changed(&self, known: &Arc<ToolList>) -> bool {
        let has_listed = lock(&self.listed).is_some();
        has_listed
            && self
                .current_listing()
                .is_none_or(|now| !Arc::ptr_eq(&now, known) && now.tools != known.tools)
    }

    pub async fn tool_list(&self) -> Result<Arc<ToolList>, Error> {
        let tool_list = self
            .tool_list
            .get_or_try(|| self.current_listing(), self.list_tools())
            .await;
        tool_list.map_err(|why| Error::tool(why))
    }

    async fn list_tools(&self) -> Result<Arc<ToolList>, String> {
        let connection = self.connected().await?;
        self.handler.0.changed.store(false, Ordering::Relaxed);

        let why = match timeout(
            self.server.timeout,
            requests::list_tools(&connection, &self.server),
        )
        .await
        {
            Ok(Ok(tools)) => {
                return Ok(lock(&self.listed)
                    .insert(ToolList::new(tools).into())
                    .clone());
            }
            Ok(Err(error)) if lock(&self.listed).is_none() => {
                self.explain(&error) + &connection.last_words()
            }
            // By now its stderr may hold other runs' data.
            Ok(Err(error)) => self.explain(&error),
            Err(_) => {
                self.retire(&connection);
                "it timed out".into()
            }
        };
        Err(format!(
            "{} did not list its tools: {why}",
            self.server.noun()
        ))
    }

    /// Calls the tool or function, or gets the prompt, that `name` names.
    pub async fn request(
        &self,
        name: &str,
        job: &Job,
        tool_context: Arc<dyn ToolContext>,
    ) -> Outcome {
        let connection = match self.connected().await {
            Ok(connection) => connection,
            Err(why) => return Outcome::TransientError(why),
        };
        let caller = Arc::new(Caller {
            tool_context,
            dialogue: 0.into(),
            went_unanswered: false.into(),
        });
        lock(&self.handler.0.callers).push(caller.clone());
        let _attending = Attending(&self.handler.0, caller.clone());
        let request = async {
            match job.work {
                Work::Prompt { .. } => requests::prompt(&connection, name, &job.input).await,
                _ => requests::call(&connection, name, job).await,
            }
        };
        let limit = job.timeout(&self.team);
        let answer = within(limit, &caller, Box::pin(request)).await;
        if answer.is_some() {
            connection.has_answered();
        }

        match answer {
            Some(Ok(Outcome::Done(mut output)))
                if caller.went_unanswered.load(Ordering::Relaxed) =>
            {
                output.text = format!(
                    "{}\n[The server asked the user a question. Nobody was there, so it was declined.]",
                    output.text
                )
                .into();
                Outcome::Done(output)
            }
            Some(Ok(outcome)) => outcome,
            Some(Err(ServiceError::McpError(error))) => {
                Outcome::TransientError(error.message.into_owned())
            }
            Some(Err(error)) if error.to_string().contains("maximum line length") => {
                Outcome::Unknown(format!(
                    "its result is larger than the limit of {} MB",
                    rmcp::transport::async_rw::DEFAULT_MAX_LINE_LENGTH >> 20
                ))
            }
            Some(Err(error)) => {
                // The process serves other runs too, so its log is for the operator and not for this run's model.
                let log = connection.last_words();
                if !log.is_empty() {
                    caller
                        .tool_context
                        .warn(&format!("{} did not answer.{log}", self.server.noun()));
                }
                let why = format!(
                    "{} did not answer: {}",
                    self.server.noun(),
                    self.explain(&error)
                );
                if error.auth_challenge().is_some() {
                    Outcome::PermanentError(why)
                } else {
                    Outcome::Unknown(why)
                }
            }
            None => {
                // A Python function cannot be cancelled, so its thread would stay busy for ever.
                if matches!(self.server.transport, Transport::Python(_))
                    || connection.is_hung_after_timeout().await
                {
                    self.retire(&connection);
                }
                timed_out(limit)
            }
        }
    }

    fn explain(&self, error: &ServiceError) -> String {
        match (&self.server.transport, error.auth_challenge()) {
            (Transport::Http(remote), Some(challenge)) => Tokens::of(remote).map_or_else(
                |why| why,
                |tokens| tokens.challenged(challenge, &self.server, &self.team.definition),
            ),
            _ => text::with_causes(error),
        }
    }

    pub async fn shut_down(&self) {
        let warming = lock(&self.warming).take();
        if let Some(warming) = warming {
            warming.abort();
            let _ = warming.await;
        }
        let connection = lock(&self.connection).take();
        if let Some(connection) = connection {
            connection.close().await;
        }
    }
}

/// The time that a person takes to answer the server does not count.
async fn within<T>(
    limit: std::time::Duration,
    caller: &Caller,
    mut request: impl Future<Output = T> + Unpin,
) -> Option<T> {
    loop {
        let before = caller.dialogue.load(Ordering::Relaxed);
        match timeout(limit, &mut request).await {
            Ok(answer) => return Some(answer),
            Err(_)
                if before.is_multiple_of(2)
                    && caller.dialogue.load(Ordering::Relaxed) == before =>
            {
                return None;
            }
            Err(_) => {}
        }
    }
}

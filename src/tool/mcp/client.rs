//! One server, shared by all runs: started when first needed, and again after it has died.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};

use rmcp::ServiceError;
use rmcp::model::{CallToolRequestParams, PaginatedRequestParams};
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::connection::Connection;
use super::content;
use crate::failure::{Failure, Kind};
use crate::run::{Job, ListedTool, Listing, Outcome};
use crate::sync::lock;
use crate::team::{Server, Team};

const MAX_PAGES: usize = 1000;

pub(in crate::tool) struct Client {
    team: Arc<Team>,
    server: Arc<Server>,
    mark: OnceLock<String>,
    connection: tokio::sync::Mutex<Option<Arc<Connection>>>,
    /// Held while the tools are being listed, so that runs which start together ask once.
    asking: tokio::sync::Mutex<()>,
    listed: Mutex<Option<(Arc<Connection>, Arc<Listing>)>>,
    warming: Mutex<Option<JoinHandle<()>>>,
}

impl Client {
    pub fn new(team: Arc<Team>, server: Arc<Server>) -> Self {
        let (mark, connection, asking, listed, warming) = Default::default();
        Self { team, server, mark, connection, asking, listed, warming }
    }

    pub fn mark(&self) -> &str {
        self.mark.get_or_init(|| format!("CRUMB_SERVER={:016x}", fastrand::u64(..)))
    }

    /// A fault here comes up again when a run needs the server.
    pub fn warm_up(self: &Arc<Self>) {
        lock(&self.warming).get_or_insert_with(|| {
            let client = self.clone();
            tokio::spawn(async move { drop(client.listing().await) })
        });
    }

    async fn connected(&self) -> Result<Arc<Connection>, String> {
        let mut slot = self.connection.lock().await;
        if let Some(connection) = slot.as_ref().filter(|connection| connection.is_alive()) {
            return Ok(connection.clone());
        }
        let connection = Connection::open(&self.server, &self.team, self.mark()).await;
        let connection =
            connection.map_err(|why| format!("the MCP server `{}` could not start: {why}", self.server.name))?;
        Ok(slot.insert(connection.into()).clone())
    }

    fn current_listing(&self) -> Option<Arc<Listing>> {
        let listed = lock(&self.listed);
        let fresh =
            listed.as_ref().filter(|(connection, _)| !connection.service.service().changed.load(Ordering::Relaxed));
        fresh.map(|(_, listing)| listing.clone())
    }

    pub fn has_changed(&self, known: &Arc<Listing>) -> bool {
        let has_listed = lock(&self.listed).is_some();
        has_listed && self.current_listing().is_none_or(|now| !Arc::ptr_eq(&now, known) && now.tools != known.tools)
    }

    pub async fn listing(&self) -> Result<Arc<Listing>, Failure> {
        let _turn = self.asking.lock().await;
        if let Some(listing) = self.current_listing() {
            return Ok(listing);
        }
        let connection = self.connected().await.map_err(|why| Kind::Tool.because(why))?;
        connection.service.service().changed.store(false, Ordering::Relaxed);
        let tools = timeout(self.server.timeout, list_tools(&connection)).await;
        let tools =
            tools.map_err(|_| "it timed out".to_owned()).and_then(|tools| tools.map_err(|error| error.to_string()));
        let tools = tools.map_err(|why| {
            Kind::Tool.because(format!(
                "the MCP server `{}` did not list its tools: {why}{}",
                self.server.name,
                connection.last_words()
            ))
        })?;
        let listing = Arc::new(Listing::new(tools));
        *lock(&self.listed) = Some((connection, listing.clone()));
        Ok(listing)
    }

    pub async fn call(&self, tool: &str, job: &Job) -> Outcome {
        let connection = match self.connected().await {
            Ok(connection) => connection,
            Err(why) => return Outcome::Failed(why),
        };
        let mut request = CallToolRequestParams::new(tool.to_owned());
        request.arguments = job.input.as_object().cloned();
        request.meta = serde_json::from_value(json!({super::IDEMPOTENCY_KEY: job.idempotency_key()})).ok();
        match timeout(self.server.timeout, connection.service.call_tool(request)).await {
            Ok(Ok(result)) => content::outcome(result),
            Ok(Err(ServiceError::McpError(error))) => Outcome::Failed(error.message.into_owned()),
            Ok(Err(error)) => Outcome::Unknown(format!(
                "the MCP server `{}` did not answer: {error}{}",
                self.server.name,
                connection.last_words()
            )),
            Err(_) => {
                Outcome::Unknown(format!("it timed out after {}", humantime::format_duration(self.server.timeout)))
            }
        }
    }

    pub async fn shut_down(&self) {
        let warming = lock(&self.warming).take();
        if let Some(warming) = warming {
            warming.abort();
            let _ = warming.await;
        }
        lock(&self.listed).take();
        if let Some(connection) = self.connection.lock().await.take() {
            connection.close().await;
        }
    }
}

/// Pages by hand, as some servers repeat a cursor for ever.
async fn list_tools(connection: &Connection) -> Result<Vec<ListedTool>, ServiceError> {
    let (mut tools, mut cursors) = (indexmap::IndexMap::new(), Vec::new());
    let mut request = None;
    while cursors.len() < MAX_PAGES {
        let page = connection.service.list_tools(request).await?;
        for tool in page.tools {
            let (name, schema) = (tool.name.to_string(), tool.schema_as_json_value());
            let description = tool.description.map(String::from).or(tool.title).unwrap_or_default();
            tools.entry(name.clone()).or_insert(ListedTool { name, description, schema });
        }
        let Some(cursor) = page.next_cursor.filter(|cursor| !cursors.contains(cursor)) else { break };
        cursors.push(cursor.clone());
        request = Some(PaginatedRequestParams::default().with_cursor(Some(cursor)));
    }
    Ok(tools.into_values().collect())
}

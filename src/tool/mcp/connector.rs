//! Opens connections: starts or reaches a server, and agrees on a protocol version.

use std::sync::atomic::Ordering;
use std::time::Duration;

use rmcp::model::{ProtocolVersion, SubscriptionFilter};
use rmcp::service::{
    ClientCacheConfig, ClientInitializeError, ClientLifecycleMode, ClientServiceExt,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::auth::AuthClient;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransportConfig,
};
use serde_json::json;
use tokio::process::Command;
use tokio::time::timeout;

use super::connection::{Connection, EXIT_TIMEOUT, Service, StderrTail};
use super::handler::Handler;
use super::tokens::TokenStore;
use crate::net::{self, Net};
use crate::team::{Remote, Scope, Server, Team, Transport};
use crate::text;
use crate::tool::process::{self, ProcessTree};
use crate::tool::python;

/// How long a server has to confirm a subscription before the connection is used without that.
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_CONCURRENT_CALLS: usize = 1024;

/// Why a local server could not be started.
enum SpawnError {
    /// It answered, but rejected this kind of handshake.
    HandshakeRejected(String),
    Other(String),
}

/// Everything that is needed to open a connection to one server.
pub(super) struct Connector<'a> {
    /// The server to connect to.
    pub server: &'a Server,
    /// The team that defines the server.
    pub team: &'a Team,
    /// The shared HTTP clients.
    pub net: &'a Net,
    /// The environment entry that marks a local server's processes.
    pub process_tag: &'a str,
    /// The receiver of the server's requests and notifications.
    pub handler: &'a Handler,
}

impl Connector<'_> {
    /// Opens a new connection.
    pub async fn open(&self) -> Result<Connection, String> {
        let scope = Scope::default().with("workspace", &self.team.workspace);
        let definition = &self.team.definition;
        let connection = match &self.server.transport {
            Transport::Stdio(program) => {
                let command = || process::command(program, &scope, &json!({}), definition);
                self.connect_stdio(&command).await?
            }
            Transport::Python(file) => {
                let command = || python::worker(file, &scope, definition);
                self.connect_stdio(&command).await?
            }
            Transport::Http(remote) => {
                match timeout(self.server.timeout, self.connect_http(remote)).await {
                    Ok(result) => result?,
                    Err(_) => return Err(self.timeout_message()),
                }
            }
        };

        // `Client` caches the tool list itself, and a resource must be read afresh.
        connection
            .service
            .set_response_cache_config(ClientCacheConfig::disabled())
            .await;
        self.subscribe_to_tool_changes(&connection).await;
        Ok(connection)
    }

    fn timeout_message(&self) -> String {
        format!(
            "it did not answer within {}",
            humantime::format_duration(self.server.timeout)
        )
    }

    /// Starts a local server with the `initialize` handshake, and restarts it with the newer
    /// discovery probe if it rejects that.
    ///
    /// Old servers ignore the probe or die of it, while new ones reject the old handshake at once
    /// if they reject it at all. So in this order nobody waits.
    async fn connect_stdio(
        &self,
        command: &(dyn Fn() -> Result<Command, String> + Sync),
    ) -> Result<Connection, String> {
        let rejection = match self
            .spawn(command()?, ClientLifecycleMode::Initialize)
            .await
        {
            Ok(connection) => return Ok(connection),
            Err(SpawnError::Other(reason)) => return Err(reason),
            Err(SpawnError::HandshakeRejected(reason)) => reason,
        };

        let stateless = ClientLifecycleMode::Discover {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        };
        self.spawn(command()?, stateless)
            .await
            .map_err(|_| rejection)
    }

    /// Starts the server's process, and tries one kind of handshake with it.
    async fn spawn(
        &self,
        command: Command,
        mode: ClientLifecycleMode,
    ) -> Result<Connection, SpawnError> {
        let mut tree = ProcessTree::spawn(command, self.process_tag).map_err(SpawnError::Other)?;
        let child = &mut tree.child;
        let (Some(stdin), Some(stdout), Some(stderr_pipe)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(SpawnError::Other("its pipes could not be opened".into()));
        };

        let stderr = StderrTail::new();
        let stderr_reader = tokio::spawn(stderr.clone().read_from(stderr_pipe));

        let handshake = self
            .handler
            .clone()
            .serve_with_lifecycle((stdout, stdin), mode);
        let Ok(result) = timeout(self.server.timeout, handshake).await else {
            return Err(SpawnError::Other(self.timeout_message() + &stderr.note()));
        };
        let error = match result {
            Ok(service) => return Ok(Connection::new(service, Some(tree), stderr)),
            Err(error @ ClientInitializeError::JsonRpcError(_)) => {
                return Err(SpawnError::HandshakeRejected(error.to_string()));
            }
            Err(error) => error,
        };

        // If the process has died, its exit status says more than the transport's error.
        let exit = async {
            let _ = stderr_reader.await;
            tree.child.wait().await.ok()
        };
        let reason = match timeout(EXIT_TIMEOUT, exit).await {
            Ok(Some(status)) => format!("it ended with {status}"),
            _ => error.to_string(),
        };
        Err(SpawnError::Other(reason + &stderr.note()))
    }

    /// Connects to a remote server, with the user's OAuth tokens if they have logged in.
    async fn connect_http(&self, remote: &Remote) -> Result<Connection, String> {
        let url = net::url(&remote.url)?;
        let client = self.net.client(&url)?.clone();
        let tokens = TokenStore::of(remote)?;

        let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
        config.max_concurrent_requests = MAX_CONCURRENT_CALLS;
        config.custom_headers = net::headers(&remote.headers)?
            .iter()
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();

        let service = match tokens.restore_manager(remote).await? {
            Some(manager) => {
                self.http_handshake(AuthClient::new(client, manager), config)
                    .await
            }
            None => self.http_handshake(client, config).await,
        };
        let service = service.map_err(|error| match error.auth_challenge() {
            Some(challenge) => {
                tokens.record_challenge(challenge, self.server, &self.team.definition)
            }
            None => text::with_causes(&error).replace(url.as_str(), &net::display_url(&url)),
        })?;
        Ok(Connection::new(service, None, StderrTail::new()))
    }

    /// Tries the discovery probe first, and falls back to the `initialize` handshake.
    async fn http_handshake<C: StreamableHttpClient + Sync>(
        &self,
        client: C,
        config: StreamableHttpClientTransportConfig,
    ) -> Result<Service, Box<ClientInitializeError>> {
        let attempt = |mode| {
            let transport =
                StreamableHttpClientTransport::with_client(client.clone(), config.clone());
            self.handler.clone().serve_with_lifecycle(transport, mode)
        };
        let auto = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
        };

        let result = match attempt(auto).await {
            // Some old servers answer any unknown method with an empty success.
            Err(ClientInitializeError::ExpectedInitResult(_)) => {
                attempt(ClientLifecycleMode::Initialize).await
            }
            other => other,
        };
        result.map_err(Box::new)
    }

    /// Subscribes to changes to the tool list, which a stateless server reports only on request.
    async fn subscribe_to_tool_changes(&self, connection: &Connection) {
        let info = json!(connection.service.peer_info().as_deref());
        let is_stateless = info["protocolVersion"] == ProtocolVersion::V_2026_07_28.as_str();
        let reports_changes = info["capabilities"]["tools"]["listChanged"] == true;
        if !is_stateless || !reports_changes {
            return;
        }

        let peer = connection.service.peer().clone();
        let state = self.handler.state.clone();
        let (subscribed, confirmation) = tokio::sync::oneshot::channel();
        tokio::spawn(async move {
            let filter = SubscriptionFilter::builder().tools_list_changed().build();
            let Ok(mut changes) = peer.listen(filter).await else {
                return;
            };
            let _ = subscribed.send(());

            while let Ok(Some(_)) = changes.next().await {
                state.tools_changed.store(true, Ordering::Relaxed);
            }
        });
        let _ = timeout(SUBSCRIBE_TIMEOUT, confirmation).await;
    }
}

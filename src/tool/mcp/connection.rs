//! Reaching a server, agreeing on a protocol version, and letting go of it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::model::{ClientRequest, PingRequest, ProtocolVersion, SubscriptionFilter};
use rmcp::service::{
    ClientCacheConfig, ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::auth::AuthClient;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransportConfig,
};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::time::timeout;

use super::handler::Handler;
use super::tokens::Tokens;
use crate::net::{self, Net};
use crate::sync::lock;
use crate::team::{Remote, Scope, Server, Team, Transport};
use crate::text;
use crate::tool::capture::Capture;
use crate::tool::process::{self, STDERR_KEPT, Tree};
use crate::tool::python;

/// How long a server has to end by itself once its input is closed.
const GOODBYE: Duration = Duration::from_millis(500);
const PING_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_CALLS_AT_ONCE: usize = 1024;

pub(super) struct Connection {
    pub service: RunningService<RoleClient, Handler>,
    child: Mutex<Option<Tree>>,
    stderr: Stderr,
    /// Whether the latest call to end ended in a timeout.
    has_timed_out: AtomicBool,
}

#[derive(Clone)]
struct Stderr(Arc<Mutex<Capture>>);

impl Stderr {
    fn new() -> Self {
        Self(Arc::new(Capture::end(STDERR_KEPT).into()))
    }

    fn last_words(&self) -> String {
        let text = lock(&self.0).text();
        if text.trim().is_empty() {
            String::new()
        } else {
            format!("\nThe end of its stderr:\n{text}")
        }
    }
}

enum Refused {
    /// It answered, but will not shake hands this way.
    Handshake(String),
    Other(String),
}

/// All that it takes to open a connection, again and again.
pub(super) struct Dialer<'a> {
    pub server: &'a Server,
    pub team: &'a Team,
    pub net: &'a Net,
    pub process_tag: &'a str,
    pub handler: &'a Handler,
}

impl Dialer<'_> {
    pub async fn open(&self) -> Result<Connection, String> {
        let scope = Scope::default().with("workspace", &self.team.workspace);
        let connection = match &self.server.transport {
            Transport::Stdio(program) => {
                self.start(&|| process::command(program, &scope, &json!({}), &self.team.definition))
                    .await?
            }
            Transport::Python(file) => {
                self.start(&|| python::worker(file, &scope, &self.team.definition))
                    .await?
            }
            Transport::Http(remote) => timeout(self.server.timeout, self.dial(remote))
                .await
                .map_err(|_| self.silence())??,
        };
        // The runner keeps the listing itself, and a resource must be read afresh.
        connection
            .service
            .set_response_cache_config(ClientCacheConfig::disabled())
            .await;
        self.listen_for_changes(&connection).await;
        Ok(connection)
    }

    fn silence(&self) -> String {
        format!(
            "it did not answer within {}",
            humantime::format_duration(self.server.timeout)
        )
    }

    /// Old servers ignore the newer probe or die of it, while new ones refuse the old handshake at once
    /// if they refuse it at all. So over stdio the old one goes first, and nobody waits.
    async fn start(
        &self,
        command: &(dyn Fn() -> Result<Command, String> + Sync),
    ) -> Result<Connection, String> {
        let stateless = ClientLifecycleMode::Discover {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        };
        match self
            .spawn(command()?, ClientLifecycleMode::Initialize)
            .await
        {
            Ok(connection) => Ok(connection),
            Err(Refused::Other(why)) => Err(why),
            Err(Refused::Handshake(why)) => {
                self.spawn(command()?, stateless).await.map_err(|_| why)
            }
        }
    }

    async fn spawn(
        &self,
        command: Command,
        mode: ClientLifecycleMode,
    ) -> Result<Connection, Refused> {
        let mut tree = Tree::spawn(command, self.process_tag).map_err(Refused::Other)?;
        let child = &mut tree.child;
        let (Some(input), Some(output), Some(mut errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(Refused::Other("its pipes could not be opened".into()));
        };
        let stderr = Stderr::new();
        let kept = stderr.clone();
        let reading = tokio::spawn(async move {
            let mut buffer = vec![0; 4096];
            while let Ok(count @ 1..) = errors.read(&mut buffer).await {
                lock(&kept.0).push(&buffer[..count]);
            }
        });
        let why = match timeout(
            self.server.timeout,
            self.handler
                .clone()
                .serve_with_lifecycle((output, input), mode),
        )
        .await
        {
            Ok(Ok(service)) => {
                return Ok(Connection {
                    service,
                    child: Some(tree).into(),
                    stderr,
                    has_timed_out: false.into(),
                });
            }
            Ok(Err(error @ ClientInitializeError::JsonRpcError(_))) => {
                return Err(Refused::Handshake(error.to_string()));
            }
            Ok(Err(error)) => match timeout(GOODBYE, async {
                (reading.await, tree.child.wait().await).1
            })
            .await
            {
                Ok(Ok(status)) => format!("it ended with {status}"),
                _ => error.to_string(),
            },
            Err(_) => self.silence(),
        };
        Err(Refused::Other(why + &stderr.last_words()))
    }

    async fn dial(&self, remote: &Remote) -> Result<Connection, String> {
        let url = net::url(&remote.url)?;
        let (client, tokens) = (self.net.client(&url)?.clone(), Tokens::of(remote)?);
        let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
        config.max_concurrent_requests = MAX_CALLS_AT_ONCE;
        config.custom_headers = net::headers(&remote.headers)?
            .iter()
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        let service = match tokens.manager(remote).await? {
            Some(manager) => {
                self.shake_hands(AuthClient::new(client, manager), config)
                    .await
            }
            None => self.shake_hands(client, config).await,
        };
        let service = service.map_err(|error| match error.auth_challenge() {
            Some(challenge) => tokens.challenged(challenge, self.server, &self.team.definition),
            None => text::with_causes(&error).replace(url.as_str(), &net::shown(&url)),
        })?;
        Ok(Connection {
            service,
            child: None.into(),
            stderr: Stderr::new(),
            has_timed_out: false.into(),
        })
    }

    async fn shake_hands<C: StreamableHttpClient + Sync>(
        &self,
        client: C,
        config: StreamableHttpClientTransportConfig,
    ) -> Result<RunningService<RoleClient, Handler>, Box<ClientInitializeError>> {
        let attempt = |mode| {
            self.handler.clone().serve_with_lifecycle(
                StreamableHttpClientTransport::with_client(client.clone(), config.clone()),
                mode,
            )
        };
        let legacy_version = Some(ProtocolVersion::LATEST_WITH_INITIALIZE);
        Ok(
            match attempt(ClientLifecycleMode::Auto {
                preferred_versions: vec![ProtocolVersion::V_2026_07_28],
                legacy_version,
            })
            .await
            {
                // Some old servers answer any unknown method with an empty success.
                Err(ClientInitializeError::ExpectedInitResult(_)) => {
                    attempt(ClientLifecycleMode::Initialize).await?
                }
                other => other?,
            },
        )
    }

    /// A stateless server tells only those who ask.
    async fn listen_for_changes(&self, connection: &Connection) {
        let info = json!(connection.service.peer_info().as_deref());
        if info["protocolVersion"] != ProtocolVersion::V_2026_07_28.as_str()
            || info["capabilities"]["tools"]["listChanged"] != true
        {
            return;
        }
        let (peer, shared) = (connection.service.peer().clone(), self.handler.0.clone());
        let (subscribed, confirmation) = tokio::sync::oneshot::channel();
        tokio::spawn(async move {
            let mut changes = peer
                .listen(SubscriptionFilter::builder().tools_list_changed().build())
                .await
                .ok()?;
            let _ = subscribed.send(());
            while changes.next().await.ok()?.is_some() {
                shared.changed.store(true, Ordering::Relaxed);
            }
            Some(())
        });
        let _ = timeout(GOODBYE, confirmation).await;
    }
}

impl Connection {
    pub fn is_alive(&self) -> bool {
        let has_ended = lock(&self.child)
            .as_mut()
            .is_some_and(|tree| matches!(tree.child.try_wait(), Ok(Some(_))));
        !has_ended && !self.service.is_transport_closed()
    }

    pub fn has_answered(&self) {
        self.has_timed_out.store(false, Ordering::Relaxed);
    }

    /// One slow call is no reason to lose a server's state. It has hung if it ignores a ping too, or a second call.
    pub async fn is_hung_after_timeout(&self) -> bool {
        let ping = self
            .service
            .send_request(ClientRequest::PingRequest(PingRequest::default()));
        self.has_timed_out.swap(true, Ordering::Relaxed)
            || timeout(PING_TIMEOUT, ping).await.is_err()
    }

    pub fn offers(&self, capability: &str) -> bool {
        !json!(self.service.peer_info().as_deref())["capabilities"][capability].is_null()
    }

    pub fn last_words(&self) -> String {
        self.stderr.last_words()
    }

    pub async fn close(self: Arc<Self>) {
        let tree = lock(&self.child).take();
        self.service.cancellation_token().cancel();
        if let Ok(connection) = Arc::try_unwrap(self) {
            let _ = timeout(GOODBYE, connection.service.cancel()).await;
        }
        if let Some(mut tree) = tree {
            let _ = timeout(GOODBYE, tree.child.wait()).await;
        }
    }
}

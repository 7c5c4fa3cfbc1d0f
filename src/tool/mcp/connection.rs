//! Reaching a server, agreeing on a protocol version, and letting go of it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext, RunningService,
};
use rmcp::{ClientHandler, RoleClient};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use crate::sync::lock;
use crate::team::{Process, Scope, Server, Team, Transport};
use crate::tool::capture::Capture;
use crate::tool::process::{self, STDERR_KEPT, Tree};

/// How long a server has to end by itself once its input is closed.
const GOODBYE: Duration = Duration::from_millis(500);

pub(super) struct Connection {
    pub service: RunningService<RoleClient, Handler>,
    child: Mutex<Option<Tree>>,
    stderr: Stderr,
}

/// What the server may ask of us, or tell us.
#[derive(Default)]
pub(super) struct Handler {
    /// Its tools are no longer those that it listed.
    pub changed: AtomicBool,
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let us = Implementation::new("crumb-agents", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), us)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.changed.store(true, Ordering::Relaxed);
    }
}

#[derive(Clone)]
struct Stderr(Arc<Mutex<Capture>>);

impl Stderr {
    fn last_words(&self) -> String {
        let text = lock(&self.0).text();
        if text.trim().is_empty() { String::new() } else { format!("\nThe end of its stderr:\n{text}") }
    }
}

enum Refused {
    /// It answered, but will not shake hands this way.
    Handshake(String),
    Other(String),
}

impl Connection {
    pub async fn open(server: &Server, team: &Team, mark: &str) -> Result<Self, String> {
        let Transport::Stdio(process) = &server.transport;
        // Old servers ignore the newer probe or die of it, while new ones refuse the old handshake
        // at once if they refuse it at all. So over stdio the old one goes first, and nobody waits.
        let stateless = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
        let spawn = |mode| Self::spawn(process, server, team, mark, mode);
        match spawn(ClientLifecycleMode::Initialize).await {
            Ok(connection) => Ok(connection),
            Err(Refused::Other(why)) => Err(why),
            Err(Refused::Handshake(why)) => spawn(stateless).await.map_err(|_| why),
        }
    }

    async fn spawn(
        process: &Process,
        server: &Server,
        team: &Team,
        mark: &str,
        mode: ClientLifecycleMode,
    ) -> Result<Self, Refused> {
        let scope = Scope::default().with("workspace", &team.definition.workspace);
        let command = process::command(process, &scope, &serde_json::Value::Null, &team.definition);
        let mut tree = command.and_then(|command| Tree::spawn(command, mark)).map_err(Refused::Other)?;
        let child = &mut tree.child;
        let (Some(input), Some(output), Some(mut errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(Refused::Other("its pipes could not be opened".into()));
        };
        let stderr = Stderr(Arc::new(Capture::end(STDERR_KEPT).into()));
        let kept = stderr.clone();
        let reading = tokio::spawn(async move {
            let mut buffer = vec![0; 4096];
            while let Ok(count @ 1..) = errors.read(&mut buffer).await {
                lock(&kept.0).push(&buffer[..count]);
            }
        });
        let why = match timeout(server.timeout, Handler::default().serve_with_lifecycle((output, input), mode)).await {
            Ok(Ok(service)) => return Ok(Self { service, child: Some(tree).into(), stderr }),
            Ok(Err(error @ ClientInitializeError::JsonRpcError(_))) => {
                return Err(Refused::Handshake(error.to_string()));
            }
            Ok(Err(error)) => match timeout(GOODBYE, async { (reading.await, tree.child.wait().await).1 }).await {
                Ok(Ok(status)) => format!("it ended with {status}"),
                _ => error.to_string(),
            },
            Err(_) => format!("it did not answer within {}", humantime::format_duration(server.timeout)),
        };
        Err(Refused::Other(why + &stderr.last_words()))
    }

    pub fn is_alive(&self) -> bool {
        let has_ended = lock(&self.child).as_mut().is_some_and(|tree| matches!(tree.child.try_wait(), Ok(Some(_))));
        !has_ended && !self.service.is_transport_closed()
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
        if let Some(mut tree) = tree
            && timeout(GOODBYE, tree.child.wait()).await.is_ok()
        {
            tree.kill_group();
        }
    }
}

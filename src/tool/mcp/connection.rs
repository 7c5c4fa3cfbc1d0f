//! An open connection to a server: checking its health, and closing it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::model::{ClientRequest, PingRequest};
use rmcp::service::RunningService;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::process::ChildStderr;
use tokio::time::timeout;

use super::handler::Handler;
use crate::sync::lock;
use crate::tool::capture::Capture;
use crate::tool::process::{MAX_STDERR_BYTES, ProcessTree};

/// How long a server has to exit by itself once its input is closed.
pub(super) const EXIT_TIMEOUT: Duration = Duration::from_millis(500);
const PING_TIMEOUT: Duration = Duration::from_millis(500);

/// The SDK's handle to a server that has completed its handshake.
pub(super) type Service = RunningService<RoleClient, Handler>;

/// A connection to a server. Dropping it ends the server's process, if it has one.
pub(super) struct Connection {
    /// The handle through which requests are sent.
    pub service: Service,
    /// The server's process. It is None for a remote server, and after `close`.
    process: Mutex<Option<ProcessTree>>,
    stderr: StderrTail,
    /// Whether the latest call to end ended in a timeout.
    has_timed_out: AtomicBool,
}

impl Connection {
    /// Wraps a service, with the process behind it if the server is local.
    pub fn new(service: Service, process: Option<ProcessTree>, stderr: StderrTail) -> Self {
        Self {
            service,
            process: Mutex::new(process),
            stderr,
            has_timed_out: AtomicBool::new(false),
        }
    }

    /// Returns whether the transport is open and the server's process, if any, is running.
    pub fn is_alive(&self) -> bool {
        let has_exited = lock(&self.process)
            .as_mut()
            .is_some_and(|tree| matches!(tree.child.try_wait(), Ok(Some(_))));
        !has_exited && !self.service.is_transport_closed()
    }

    /// Records that a call ended without timing out.
    pub fn record_answer(&self) {
        self.has_timed_out.store(false, Ordering::Relaxed);
    }

    /// Records a timeout, and returns whether the server has hung. One slow call is no reason to
    /// lose a server's state, so it must also ignore a ping, or time out twice in a row.
    pub async fn is_hung_after_timeout(&self) -> bool {
        let timed_out_before = self.has_timed_out.swap(true, Ordering::Relaxed);
        if timed_out_before {
            return true;
        }

        let ping = ClientRequest::PingRequest(PingRequest::default());
        timeout(PING_TIMEOUT, self.service.send_request(ping))
            .await
            .is_err()
    }

    /// Returns whether the server declared `capability` in its handshake.
    pub fn offers(&self, capability: &str) -> bool {
        let info = json!(self.service.peer_info().as_deref());
        !info["capabilities"][capability].is_null()
    }

    /// Returns the end of the server's stderr, as [`StderrTail::note`] does.
    pub fn stderr_note(&self) -> String {
        self.stderr.note()
    }

    /// Closes the transport, and gives the process a moment to exit before it is killed.
    pub async fn close(self: Arc<Self>) {
        let process = lock(&self.process).take();

        self.service.cancellation_token().cancel();
        if let Ok(connection) = Arc::try_unwrap(self) {
            let _ = timeout(EXIT_TIMEOUT, connection.service.cancel()).await;
        }

        if let Some(mut tree) = process {
            let _ = timeout(EXIT_TIMEOUT, tree.child.wait()).await;
        }
    }
}

/// The last bytes of a server's stderr. Clones share one buffer.
#[derive(Clone)]
pub(super) struct StderrTail(Arc<Mutex<Capture>>);

impl StderrTail {
    /// Creates an empty buffer.
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Capture::tail_only(MAX_STDERR_BYTES))))
    }

    /// Reads `pipe` into the buffer until it ends or fails.
    pub async fn read_from(self, mut pipe: ChildStderr) {
        let mut buffer = vec![0; 4096];
        while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
            lock(&self.0).push(&buffer[..count]);
        }
    }

    /// Returns the text as lines to append to an error message, or "" if it is blank.
    pub fn note(&self) -> String {
        let text = lock(&self.0).text();
        if text.trim().is_empty() {
            String::new()
        } else {
            format!("\nThe end of its stderr:\n{text}")
        }
    }
}

//! MCP servers, and the Python workers that are reached in the same way.

use std::sync::Arc;
use std::time::Duration;

use super::{Approval, Assignments, NameRef, Process, PythonModule, ServerId, ValueTemplate};
use crate::yaml::Span;

/// The definition of an MCP server or a Python worker.
pub struct Server {
    /// The server's index in its team.
    pub id: ServerId,
    /// The server's name in the team file.
    pub name: String,
    /// Where the server is defined.
    pub span: Span,
    /// The keys that say how it is reached, as the file has them. Null for a Python worker.
    pub written: serde_json::Value,
    /// How to start it or connect to it.
    pub transport: Transport,
    /// The files and folders of its `depends_on`.
    pub depends_on: Vec<std::path::PathBuf>,
    /// The only tools that agents get, or None for all of them.
    pub only: Option<Vec<NameRef>>,
    /// How long starting, or one call, may take.
    pub timeout: Duration,
    /// When a call needs a person's approval.
    pub approval: PerTool<Approval>,
    /// How long a call waits for approval before it is rejected, or None for no limit.
    pub approval_timeout: Option<Duration>,
    /// Whether a call with an unknown outcome may run again.
    pub idempotent: PerTool<bool>,
    /// Arguments that the model neither sees nor sets, for every tool that has them.
    pub bind: Vec<(NameRef, Arc<ValueTemplate>)>,
    /// What each of these tools writes to the state.
    pub set: Vec<(NameRef, Arc<Assignments>)>,
    /// Whether its agents may list and read its resources.
    pub resources: bool,
}

impl Server {
    /// Returns the phrase that names the server in a message.
    pub fn noun(&self) -> String {
        match self.transport {
            Transport::Python(_) => {
                // What follows `#` only tells apart workers with different settings.
                let module = self.name.split('#').next().unwrap_or_default();
                format!("the Python worker for {module}")
            }
            _ => format!("the MCP server `{}`", self.name),
        }
    }
}

/// How a server is reached.
pub enum Transport {
    /// A child process that speaks MCP on its stdin and stdout.
    Stdio(Process),
    /// A server that speaks MCP over streamable HTTP.
    Http(Remote),
    /// A worker process that serves the functions of a Python file.
    Python(PythonModule),
}

/// The address and credentials of an MCP server over HTTP.
pub struct Remote {
    /// The server's endpoint.
    pub url: String,
    /// The headers for each request, as (name, value).
    pub headers: Vec<(String, String)>,
    /// The settings for logging in.
    pub oauth: OAuth,
}

/// The OAuth settings that `login` uses where dynamic client registration is not enough.
#[derive(Default)]
pub struct OAuth {
    /// The id of a client that is already registered.
    pub client_id: Option<String>,
    /// That client's secret.
    pub client_secret: Option<String>,
    /// The URL of a client ID metadata document.
    pub client_metadata_url: Option<String>,
    /// Scopes that replace those that the server asks for.
    pub scopes: Vec<String>,
    /// The port of the loopback callback, or 0 for any free one.
    pub port: u16,
}

/// A server's setting that can differ between its tools.
#[derive(Default)]
pub struct PerTool<T> {
    /// The value for every tool that is not in `named`.
    pub all: T,
    /// The values for individual tools.
    pub named: Vec<(NameRef, T)>,
}

impl<T: Clone> PerTool<T> {
    /// Returns the value that applies to `tool`.
    pub fn of(&self, tool: &str) -> T {
        let entry = self
            .named
            .iter()
            .find(|(name_ref, _)| name_ref.name == tool);
        match entry {
            Some((_, value)) => value.clone(),
            None => self.all.clone(),
        }
    }
}

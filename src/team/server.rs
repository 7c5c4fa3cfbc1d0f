//! MCP servers, and the Python workers that are reached in the same way.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{Approval, NameRef, Process, ProcessEnv, ValueTemplate};
use crate::yaml::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ServerId(pub usize);

pub struct Server {
    pub id: ServerId,
    pub name: String,
    pub span: Span,
    /// How it is reached, as the file has it. Null for a Python worker.
    pub written: serde_json::Value,
    pub transport: Transport,
    pub only: Option<Vec<NameRef>>,
    pub timeout: Duration,
    pub approval: PerTool<Approval>,
    pub idempotent: PerTool<bool>,
    pub bind: Vec<(NameRef, Arc<ValueTemplate>)>,
    /// Whether its agents may list and read its resources.
    pub resources: bool,
}

impl Server {
    /// What to call it in a message.
    pub fn noun(&self) -> String {
        match self.transport {
            Transport::Python(_) => format!("the Python worker for {}", self.name),
            _ => format!("the MCP server `{}`", self.name),
        }
    }
}

pub enum Transport {
    Stdio(Process),
    Http(Remote),
    Python(PythonFile),
}

pub struct Remote {
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub oauth: OAuth,
}

/// What `login` uses where the server's own registration is not enough.
#[derive(Default)]
pub struct OAuth {
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub client_metadata_url: Option<String>,
    pub scopes: Vec<String>,
    /// 0 for any free one.
    pub port: u16,
}

pub struct PythonFile {
    pub file: PathBuf,
    pub functions: Vec<String>,
    pub process_env: ProcessEnv,
}

/// A server's setting, for all of its tools or for those named.
#[derive(Default)]
pub struct PerTool<T> {
    pub all: T,
    pub named: Vec<(NameRef, T)>,
}

impl<T: Clone> PerTool<T> {
    pub fn of(&self, tool: &str) -> T {
        self.named
            .iter()
            .find(|(name_ref, _)| name_ref.name == tool)
            .map_or(&self.all, |(_, value)| value)
            .clone()
    }
}

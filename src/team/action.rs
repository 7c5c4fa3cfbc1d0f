//! The one mechanism behind tools, hooks, guardrails and filters: JSON in, text or JSON out.

use std::path::PathBuf;
use std::time::Duration;

use super::{ServerId, Template, ValueTemplate};
use crate::yaml::Span;

pub struct Action {
    pub kind: ActionKind,
    pub span: Span,
    /// Its keys as the file has them, with its `data`. A recording is stale once these change.
    pub written: serde_json::Value,
    /// The table that its templates see as `data`.
    pub data: Option<minijinja::Value>,
    pub timeout: Duration,
}

pub enum ActionKind {
    Template(ValueTemplate),
    Process(Process),
    Http(Box<Http>),
    /// A remote agent, of which only the address and the headers are given.
    A2a(Box<Http>),
    Python {
        worker: ServerId,
        function: String,
    },
}

pub struct Http {
    pub method: String,
    pub url: Template,
    pub headers: Vec<(String, Template)>,
    pub query: Option<ValueTemplate>,
    pub json: Option<ValueTemplate>,
}

pub struct Process {
    pub program: Program,
    pub process_env: ProcessEnv,
}

/// A program's variables and working folder.
pub struct ProcessEnv {
    pub env: Vec<(String, Template)>,
    /// The folder of the file that names it.
    pub folder: PathBuf,
    /// Relative to `folder`.
    pub cwd: Option<Template>,
}

impl ProcessEnv {
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.env.iter().map(|(_, value)| value).chain(&self.cwd)
    }
}

pub enum Program {
    Command(Vec<Template>),
    Shell(String),
}

impl Action {
    /// Whether running it twice is as good as running it once, unless the team says otherwise.
    pub fn is_idempotent(&self) -> bool {
        match &self.kind {
            ActionKind::Template(_) => true,
            ActionKind::Http(http) => ["GET", "HEAD"].contains(&http.method.as_str()),
            ActionKind::Process(_) | ActionKind::Python { .. } | ActionKind::A2a(_) => false,
        }
    }

    pub fn acts_outside(&self) -> bool {
        !matches!(self.kind, ActionKind::Template(_))
    }

    /// A few words that tell it from the others in a trace.
    pub fn label(&self) -> String {
        match &self.kind {
            ActionKind::Template(_) => "template".into(),
            ActionKind::Http(http) => format!("{} {}", http.method, http.url.source()),
            ActionKind::A2a(agent) => agent.url.source().into(),
            ActionKind::Python { function, .. } => function.clone(),
            ActionKind::Process(Process {
                program: Program::Shell(_),
                ..
            }) => "sh".into(),
            ActionKind::Process(Process {
                program: Program::Command(words),
                ..
            }) => words
                .iter()
                .take(2)
                .map(Template::source)
                .collect::<Vec<_>>()
                .join(" "),
        }
    }
}

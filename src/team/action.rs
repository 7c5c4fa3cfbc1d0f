//! The one mechanism behind tools, hooks, guardrails and filters: JSON in, text or JSON out.

use std::path::PathBuf;
use std::time::Duration;

use super::{Template, ValueTemplate};
use crate::yaml::Span;

pub struct Action {
    pub kind: ActionKind,
    pub span: Span,
    /// The table that its templates see as `data`.
    pub data: Option<minijinja::Value>,
    pub timeout: Duration,
}

pub enum ActionKind {
    Template(ValueTemplate),
    Process(Process),
}

pub struct Process {
    pub program: Program,
    pub env: Vec<(String, Template)>,
    /// The folder of the file that names it.
    pub folder: PathBuf,
    /// Relative to `folder`.
    pub cwd: Option<Template>,
}

pub enum Program {
    Command(Vec<Template>),
    Shell(String),
}

impl Action {
    /// Whether running it twice is as good as running it once, unless the team says otherwise.
    pub fn is_idempotent(&self) -> bool {
        matches!(self.kind, ActionKind::Template(_))
    }

    /// A few words that tell it from the others in a trace.
    pub fn label(&self) -> String {
        match &self.kind {
            ActionKind::Template(_) => "template".into(),
            ActionKind::Process(Process { program: Program::Shell(_), .. }) => "sh".into(),
            ActionKind::Process(Process { program: Program::Command(words), .. }) => {
                words.iter().take(2).map(Template::source).collect::<Vec<_>>().join(" ")
            }
        }
    }
}

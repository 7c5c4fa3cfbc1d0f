//! Actions, the one mechanism behind tools, hooks, guardrails and filters. An action takes JSON and
//! returns text or JSON.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{LOAD_SKILL, Search, ServerId, Skill, Template, ValueTemplate};
use crate::yaml::Span;

/// Something that a team can run: a template, a program, an HTTP request, a remote agent, a
/// Python function, a Rust function or a search.
pub struct Action {
    /// What the action runs.
    pub kind: ActionKind,
    /// Where the action is defined.
    pub span: Span,
    /// The action's keys as the file has them, with its `data`. A recording is stale once these
    /// change.
    pub written: serde_json::Value,
    /// The files and folders of its `depends_on`.
    pub depends_on: Vec<PathBuf>,
    /// The table that its templates see as `data`.
    pub data: Option<minijinja::Value>,
    /// How long one attempt may take.
    pub timeout: Duration,
}

/// The ways in which an action can produce its result.
pub enum ActionKind {
    /// Renders a template, with no side effect.
    Template(ValueTemplate),
    /// Runs a local program or a shell script.
    Process(Process),
    /// Sends an HTTP request.
    Http(Box<Http>),
    /// Calls a remote A2A agent. Only the request's URL and headers are set.
    A2a(Box<Http>),
    /// Calls a function in a Python worker.
    Python {
        /// The worker that has loaded the function's file.
        worker: ServerId,
        /// The function's name.
        function: String,
    },
    /// Calls the Rust function that the host program registered under this name.
    Function(String),
    /// Finds the passages of some documents that fit a query.
    Search(Search),
    /// Reads one of these skills, or one of its files.
    LoadSkill(Arc<[Skill]>),
}

/// The templates of an HTTP request.
pub struct Http {
    /// The method, in upper case.
    pub method: String,
    /// The URL. Values from the run are percent-encoded in it.
    pub url: Template,
    /// The headers, as (name, value).
    pub headers: Vec<(String, Template)>,
    /// The query parameters, if the file gives any.
    pub query: Option<ValueTemplate>,
    /// The JSON body, if the file gives one.
    pub json: Option<ValueTemplate>,
}

/// A local program and the environment that it starts in.
pub struct Process {
    /// What to run.
    pub program: Program,
    /// The environment to run it in.
    pub process_env: ProcessEnv,
}

/// A program's environment variables and working folder.
pub struct ProcessEnv {
    /// The variables from `env:`, as (name, value).
    pub env: Vec<(String, Template)>,
    /// The folder of the file that names the program.
    pub folder: PathBuf,
    /// The working folder, relative to `folder`. None means `folder` itself.
    pub cwd: Option<Template>,
}

impl ProcessEnv {
    /// Returns the templates of the variables' values and of the working folder.
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.env.iter().map(|(_, value)| value).chain(&self.cwd)
    }
}

/// How a program is written in a team file.
pub enum Program {
    /// A program and its arguments, which run without a shell.
    Command(Vec<Template>),
    /// A shell script. It is not a template.
    Shell(String),
}

impl Action {
    /// Returns whether running the action twice is as good as running it once. A team file can
    /// override this default.
    pub fn is_idempotent(&self) -> bool {
        match &self.kind {
            ActionKind::Template(_) | ActionKind::Search(_) | ActionKind::LoadSkill(_) => true,
            ActionKind::Http(http) => ["GET", "HEAD"].contains(&http.method.as_str()),
            ActionKind::Process(_)
            | ActionKind::Python { .. }
            | ActionKind::A2a(_)
            | ActionKind::Function(_) => false,
        }
    }

    /// Returns whether the action may have side effects, as all that leave this program do.
    pub fn may_have_side_effects(&self) -> bool {
        !matches!(
            self.kind,
            ActionKind::Template(_) | ActionKind::Search(_) | ActionKind::LoadSkill(_)
        )
    }

    /// Returns the worker and the function's name, or None if it is not a Python function.
    pub fn python(&self) -> Option<(ServerId, &str)> {
        match &self.kind {
            ActionKind::Python { worker, function } => Some((*worker, function)),
            _ => None,
        }
    }

    /// Returns its settings if it is a search.
    pub fn search(&self) -> Option<&Search> {
        match &self.kind {
            ActionKind::Search(search) => Some(search),
            _ => None,
        }
    }

    /// Returns a few words that identify the action in a trace.
    pub fn label(&self) -> String {
        match &self.kind {
            ActionKind::Template(_) => "template".into(),
            ActionKind::Search(_) => "search".into(),
            ActionKind::LoadSkill(_) => LOAD_SKILL.into(),
            ActionKind::Http(http) => format!("{} {}", http.method, http.url.source()),
            ActionKind::A2a(agent) => agent.url.source().into(),
            ActionKind::Python { function, .. } | ActionKind::Function(function) => {
                function.clone()
            }
            ActionKind::Process(process) => match &process.program {
                Program::Shell(_) => "sh".into(),
                Program::Command(words) => {
                    let first_words: Vec<_> = words.iter().take(2).map(Template::source).collect();
                    first_words.join(" ")
                }
            },
        }
    }
}

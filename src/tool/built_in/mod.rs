//! Files, a shell and the web, within a workspace and a policy.
//!
//! A call is first assessed, which may send it to a person. It is checked again when it runs, as
//! links and files may have changed while it waited.

mod edit;
mod fetch;
mod read;
mod search;
mod shell;
mod workspace;

use std::sync::Arc;

use serde_json::{Value, json};

pub(super) use self::workspace::Workspace;
use crate::journal::{Outcome, Output, ToolStatus};
use crate::planner::Job;
use crate::team::{BuiltInTool, PermissionDecision, Permissions};

/// One call, with all that governs it.
pub(super) struct Call {
    workspace: Arc<Workspace>,
    policy: Arc<Permissions>,
    args: Arc<Value>,
}

impl Call {
    pub fn new(workspace: &Arc<Workspace>, policy: &Arc<Permissions>, job: &Job) -> Self {
        Self {
            workspace: workspace.clone(),
            policy: policy.clone(),
            args: job.input.clone(),
        }
    }

    fn text(&self, name: &str) -> &str {
        self.args[name].as_str().unwrap_or_default()
    }

    fn verdict(&self, tool: BuiltInTool) -> Result<PermissionDecision, String> {
        match tool {
            BuiltInTool::ReadFile | BuiltInTool::Glob | BuiltInTool::Grep => {
                Ok(self.locate(false)?.1)
            }
            BuiltInTool::WriteFile | BuiltInTool::EditFile => edit::verdict(self, tool),
            BuiltInTool::Shell => Ok(shell::verdict(self)),
            BuiltInTool::WebFetch => fetch::verdict(self),
            BuiltInTool::AskUser => Ok(PermissionDecision::Allow),
        }
    }

    fn on_files(&self, tool: BuiltInTool) -> Result<Output, String> {
        let text = match tool {
            BuiltInTool::ReadFile => return read::read(self),
            BuiltInTool::Glob => search::glob(self),
            BuiltInTool::Grep => search::grep(self),
            _ => edit::change(self, tool),
        };
        text.map(|text| Output::new(ToolStatus::Succeeded, text))
    }
}

async fn blocking(work: impl FnOnce() -> Result<Output, String> + Send + 'static) -> Outcome {
    match tokio::task::spawn_blocking(work).await {
        Ok(done) => done.map_or_else(Outcome::PermanentError, Outcome::Done),
        Err(error) => Outcome::Unknown(error.to_string()),
    }
}

/// Gives a [`PermissionDecision`] as JSON.
pub(super) async fn assess(tool: BuiltInTool, call: Call) -> Outcome {
    blocking(move || {
        call.verdict(tool)
            .map(|verdict| Output::new(ToolStatus::Succeeded, json!(verdict).to_string()))
    })
    .await
}

pub(super) async fn run(tool: BuiltInTool, call: Call, job: &Job) -> Outcome {
    match tool {
        BuiltInTool::Shell => shell::run(call, job).await,
        BuiltInTool::WebFetch => fetch::fetch(&call)
            .await
            .map_or_else(Outcome::PermanentError, Outcome::Done),
        _ => blocking(move || call.on_files(tool)).await,
    }
}

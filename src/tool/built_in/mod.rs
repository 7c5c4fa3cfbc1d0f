//! The built-in tools: files, a shell and the web, within a workspace and a policy.
//!
//! A call is first assessed, which may send it to a person. It is checked again when it runs, as
//! links and files may have changed while it waited.

mod call;
mod edit;
mod fetch;
mod read;
mod sandbox;
mod search;
mod shell;
mod workspace;

use serde_json::json;

pub(super) use self::call::Call;
use self::workspace::Access;
pub(super) use self::workspace::Workspace;
use crate::journal::{Outcome, Output, ToolStatus};
use crate::planner::Job;
use crate::team::{BuiltInTool, PermissionDecision};

/// Checks a call against its policy. The output is a [`PermissionDecision`] as JSON.
pub(super) async fn assess(tool: BuiltInTool, call: Call) -> Outcome {
    run_blocking(move || {
        let decision = decide(tool, &call)?;
        Ok(Output::new(
            ToolStatus::Succeeded,
            json!(decision).to_string(),
        ))
    })
    .await
}

/// Runs a call that has been allowed or approved.
pub(super) async fn run(tool: BuiltInTool, call: Call, job: &Job) -> Outcome {
    match tool {
        BuiltInTool::Shell => shell::run(call, job).await,
        BuiltInTool::WebFetch => into_outcome(fetch::fetch(&call).await),
        _ => run_blocking(move || run_file_tool(tool, &call)).await,
    }
}

fn decide(tool: BuiltInTool, call: &Call) -> Result<PermissionDecision, String> {
    match tool {
        BuiltInTool::ReadFile | BuiltInTool::Glob | BuiltInTool::Grep => {
            let (_, decision) = call.assess_path(Access::Read)?;
            Ok(decision)
        }
        BuiltInTool::WriteFile | BuiltInTool::EditFile => edit::decide(call, tool),
        BuiltInTool::Shell => Ok(shell::decide(call)),
        BuiltInTool::WebFetch => fetch::decide(call),
        BuiltInTool::AskUser => Ok(PermissionDecision::Allow),
    }
}

fn run_file_tool(tool: BuiltInTool, call: &Call) -> Result<Output, String> {
    let text = match tool {
        BuiltInTool::ReadFile => return read::read(call),
        BuiltInTool::Glob => search::glob(call)?,
        BuiltInTool::Grep => search::grep(call)?,
        _ => edit::apply(call, tool)?,
    };
    Ok(Output::new(ToolStatus::Succeeded, text))
}

/// Runs `work` on the blocking thread pool. If it panics, its outcome is unknown.
async fn run_blocking(work: impl FnOnce() -> Result<Output, String> + Send + 'static) -> Outcome {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => into_outcome(result),
        Err(error) => Outcome::Unknown(error.to_string()),
    }
}

fn into_outcome(result: Result<Output, String>) -> Outcome {
    match result {
        Ok(output) => Outcome::Done(output),
        Err(reason) => Outcome::PermanentError(reason),
    }
}

//! `shell`: runs a command in the workspace, in a sandbox.

use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;
use tokio::runtime::Handle;

use super::call::Call;
use super::sandbox;
use crate::journal::Outcome;
use crate::os::{self, Sandbox};
use crate::planner::Job;
use crate::team::{PermissionDecision, Subject};
use crate::text;
use crate::tool::process::{self, ProcessTree};

const DEFAULT_TIMEOUT_SECONDS: u64 = 120;
const MAX_TIMEOUT_SECONDS: u64 = 600;

/// A shell that has started in its sandbox, and waits for its input.
struct StartedShell {
    tree: ProcessTree,
    /// The command's `$HOME` and `$TMPDIR`, which is deleted on drop.
    scratch: TempDir,
    /// The workspace's folders in which the command cannot create files.
    restricted_folders: Vec<String>,
}

/// Decides whether the command may run. Without a sandbox it needs approval, unless the policy
/// allows unsandboxed commands.
pub(super) fn decide(call: &Call) -> PermissionDecision {
    let sandbox_satisfied = call.policy.allow_unsandboxed || Sandbox::is_available();
    match call
        .policy
        .decide(Subject::Command(call.string_arg("command")))
    {
        PermissionDecision::Allow | PermissionDecision::Ask(_) if !sandbox_satisfied => {
            PermissionDecision::Ask(
                "this system has no sandbox, so it would run with all of your rights".into(),
            )
        }
        decision => decision,
    }
}

/// Runs the command to its end.
pub(super) async fn run(call: Call, job: &Job) -> Outcome {
    let seconds = call.args["timeout"]
        .as_u64()
        .unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    let timeout = Duration::from_secs(seconds.clamp(1, MAX_TIMEOUT_SECONDS));

    let process_tag = process::process_tag(job);
    let runtime = Handle::current();
    let started = tokio::task::spawn_blocking(move || start(&call, &process_tag, &runtime))
        .await
        .unwrap_or_else(|error| Err(error.to_string()));
    let StartedShell {
        tree,
        scratch: _scratch,
        restricted_folders,
    } = match started {
        Ok(shell) => shell,
        Err(reason) => return Outcome::PermanentError(reason),
    };

    match process::finish(tree, timeout, job).await {
        Outcome::TransientError(output) if output.contains("Permission denied") => {
            Outcome::PermanentError(format!("{output}\n[{}]", sandbox_hint(&restricted_folders)))
        }
        other => other,
    }
}

/// Builds the sandbox and starts the shell in it. This blocks, as it walks the workspace.
fn start(call: &Call, process_tag: &str, runtime: &Handle) -> Result<StartedShell, String> {
    let scratch =
        tempfile::tempdir().map_err(|error| format!("no scratch folder could be made: {error}"))?;
    let (sandbox, restricted_folders) = sandbox::build(call, scratch.path());

    // The shell first waits for its input, which comes once no thread of ours shares its sandbox.
    let script = format!("read -r _; exec 2>&1; {}", call.string_arg("command"));
    let mut command = process::base_command(Path::new(os::SHELL), &call.workspace.definition);
    command
        .args(["-c", &script])
        .current_dir(&call.workspace.root)
        .env("HOME", scratch.path())
        .env("TMPDIR", scratch.path());

    let tree = sandbox.confine(|| {
        let _runtime_guard = runtime.enter();
        ProcessTree::spawn(command, process_tag)
    })?;
    Ok(StartedShell {
        tree,
        scratch,
        restricted_folders,
    })
}

/// Explains the sandbox's limits to a model whose command was refused access.
fn sandbox_hint(restricted_folders: &[String]) -> String {
    let mut hint = String::from(
        "The sandbox allows writing in the workspace and in $TMPDIR only, and no protected file.",
    );
    if !restricted_folders.is_empty() {
        hint += &format!(
            " It can add nothing directly to {}, beside protected files: use write_file there.",
            text::quoted_list(restricted_folders)
        );
    }
    hint
}

//! `command` and `sh`: programs in a process group of their own, with a small environment.

use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use super::capture::Capture;
use crate::journal::{Outcome, Output, ToolStatus};
use crate::planner::Job;
use crate::team::{Definition, Process, ProcessEnv, Program, Scope, Template, as_text};
use crate::{os, text};

/// The environment variable that holds a job's idempotency key.
const KEY_VARIABLE: &str = "CRUMB_IDEMPOTENCY_KEY";
/// How much of the end of a program's stderr is kept for error messages.
pub(super) const MAX_STDERR_BYTES: usize = 2000;
/// The limit on an environment variable's value. Linux refuses a longer entry.
const MAX_VARIABLE_BYTES: usize = 130_000;
/// How long output may still arrive from a program's children once it has ended.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);

/// Returns the `NAME=value` environment entry that marks the processes of a job.
pub(super) fn process_tag(job: &Job) -> String {
    format!("{KEY_VARIABLE}={}", job.idempotency_key())
}

/// A running program. Dropping it ends the program and all that it started.
pub(super) struct ProcessTree {
    /// The program's own process.
    pub child: Child,
    /// The process group's id, for as long as the group should be killed on drop.
    leader: Option<u32>,
    /// The tag by which processes that left the group are found. It is None for a server, which
    /// shares its tag with its successor.
    own_tag: Option<String>,
}

impl ProcessTree {
    /// Starts `command` in a new process group, with piped streams and the tag in its environment.
    pub fn spawn(mut command: Command, process_tag: &str) -> Result<Self, String> {
        command
            .envs(process_tag.split_once('='))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        os::in_own_group(&mut command);

        let child = command
            .spawn()
            .map_err(|error| explain_spawn_error(command.as_std(), &error))?;
        Ok(Self {
            leader: child.id(),
            own_tag: is_job_tag(process_tag).then(|| process_tag.to_owned()),
            child,
        })
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        let Some(leader) = self.leader else { return };

        os::kill_group(leader);
        if let Some(process_tag) = &self.own_tag {
            for process in os::processes_with(process_tag) {
                os::kill_process(process);
            }
        }
    }
}

/// Returns whether the tag belongs to a single job rather than to a shared server.
fn is_job_tag(process_tag: &str) -> bool {
    process_tag.starts_with(KEY_VARIABLE)
}

/// Tells a missing working folder from a missing program, which the system reports alike.
fn explain_spawn_error(command: &std::process::Command, error: &std::io::Error) -> String {
    if let Some(folder) = command.get_current_dir()
        && !folder.is_dir()
    {
        return format!(
            "its working folder {} does not exist",
            text::display_path(folder)
        );
    }

    let program = text::display_path(Path::new(command.get_program()));
    format!("cannot start `{program}`: {error}")
}

/// Waits until an interrupted attempt's processes are gone, and kills a job's after `timeout`.
pub(super) async fn wait_for_orphans(process_tag: &str, timeout: Duration) {
    let started = Instant::now();
    loop {
        let orphans = os::processes_with(process_tag);
        if orphans.is_empty() {
            return;
        }

        if started.elapsed() > timeout {
            // A server may be working for others by now, so it is not ours to end.
            if !is_job_tag(process_tag) {
                return;
            }
            for orphan in orphans {
                os::kill_process(orphan);
            }
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Runs a `command` or `sh` action to its end.
pub(super) async fn run(
    process: &Process,
    timeout: Duration,
    job: &Job,
    definition: &Definition,
) -> Outcome {
    let spawned = command(process, &job.scope, &job.input, definition)
        .and_then(|command| ProcessTree::spawn(command, &process_tag(job)));
    match spawned {
        Ok(tree) => finish(tree, timeout, job).await,
        Err(reason) => Outcome::PermanentError(reason),
    }
}

/// Writes the job's input to a started program, waits for it to exit, and returns its outcome.
pub(super) async fn finish(mut tree: ProcessTree, timeout: Duration, job: &Job) -> Outcome {
    let mut stdout = Capture::head_and_tail(job.max_output);
    let mut stderr = Capture::tail_only(MAX_STDERR_BYTES);
    let input = format!("{}\n", job.input);

    let exit = communicate(&mut tree.child, &input, &mut stdout, &mut stderr);
    let Ok(status) = tokio::time::timeout(timeout, exit).await else {
        return super::timed_out(timeout);
    };
    // The program has exited, so what it left running on purpose may stay.
    tree.leader = None;

    match status {
        Ok(status) => exit_outcome(status, &stdout, &stderr),
        Err(error) => Outcome::Unknown(format!("its end could not be observed: {error}")),
    }
}

fn exit_outcome(status: ExitStatus, stdout: &Capture, stderr: &Capture) -> Outcome {
    match status.code() {
        Some(0) => Outcome::Done(Output::new(ToolStatus::Succeeded, stdout.text())),
        Some(code) => {
            let message = [stderr.text(), stdout.text()]
                .into_iter()
                .find(|text| !text.trim().is_empty());
            Outcome::TransientError(match message {
                Some(message) => format!("{message} (exit code {code})"),
                None => format!("exit code {code}"),
            })
        }
        None => Outcome::Unknown(format!("it was ended by {status}")),
    }
}

/// Writes `input` to the child and captures its output, until it exits.
async fn communicate(
    child: &mut Child,
    input: &str,
    stdout: &mut Capture,
    stderr: &mut Capture,
) -> std::io::Result<ExitStatus> {
    let stdin_pipe = child.stdin.take();
    let stdout_pipe = child.stdout.take();
    let stderr_pipe = child.stderr.take();

    let write_input = async move {
        if let Some(mut stdin) = stdin_pipe {
            // A program need not read its input.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
    };
    let mut pipes = std::pin::pin!(async {
        tokio::join!(
            write_input,
            stdout.read(stdout_pipe),
            stderr.read(stderr_pipe)
        )
    });

    tokio::select! {
        _ = &mut pipes => child.wait().await,
        status = child.wait() => {
            let _ = tokio::time::timeout(DRAIN_TIMEOUT, pipes).await;
            status
        }
    }
}

/// Builds the command for a `command` or `sh` action, or for a stdio server.
pub(super) fn command(
    process: &Process,
    scope: &Scope,
    input: &Value,
    definition: &Definition,
) -> Result<Command, String> {
    let mut command = match &process.program {
        Program::Command(words) => {
            let words = arguments(words, scope)?;
            let (program, rest) = words.split_first().ok_or("the command is empty")?;
            let mut command = base_command(
                &resolve_program(program, &process.process_env.folder)?,
                definition,
            );
            command.args(rest);
            command
        }
        Program::Shell(script) => {
            let mut command = base_command(Path::new(os::SHELL), definition);
            command
                .args(["-c", script])
                .envs(argument_variables(input, script)?);
            command
        }
    };
    apply_process_env(&mut command, &process.process_env, scope)?;
    Ok(command)
}

/// Sets the environment variables and the working folder that the team file asks for.
pub(super) fn apply_process_env(
    command: &mut Command,
    process_env: &ProcessEnv,
    scope: &Scope,
) -> Result<(), String> {
    for (name, value) in &process_env.env {
        command.env(name, value.text(scope)?);
    }
    let cwd = process_env
        .cwd
        .as_ref()
        .map(|cwd| cwd.text(scope))
        .transpose()?;
    command.current_dir(process_env.folder.join(cwd.unwrap_or_default()));
    Ok(())
}

/// Returns a command that has only the environment that the team passes on to children.
pub(super) fn base_command(program: &Path, definition: &Definition) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(&definition.child_environment);
    command
}

/// Resolves a program's name. `crumb-agents` is this executable, a path is relative to `folder`,
/// and any other name is left to the `PATH`.
fn resolve_program(program: &str, folder: &Path) -> Result<PathBuf, String> {
    match program {
        "crumb-agents" => std::env::current_exe()
            .map_err(|error| format!("cannot find the running program: {error}")),
        path if path.contains('/') => Ok(folder.join(path)),
        name => Ok(name.into()),
    }
}

/// Renders a command's words. A list becomes several arguments. A string that a model controls is
/// refused where the program would take it as an option.
fn arguments(words: &[Template], scope: &Scope) -> Result<Vec<String>, String> {
    let mut arguments = Vec::new();
    let mut options_ended = false;

    for word in words {
        let values = match word.value(scope)? {
            Value::Array(items) => items,
            one => vec![one],
        };
        for value in values {
            let is_option =
                !options_ended && value.as_str().is_some_and(|text| text.starts_with('-'));
            let is_written_as_option = word.source().starts_with('-');
            if is_option && !is_written_as_option && word.depends_on_input() {
                return Err(format!(
                    "the value {} begins with `-`, so the program would take it as an option",
                    text::excerpt(&value.to_string(), 60)
                ));
            }
            arguments.push(as_text(value));
        }
        options_ended |= word.constant() == Some("--");
    }
    Ok(arguments)
}

/// Returns an `ARG_NAME` variable for each field of the input, and for each of its `args`. A value
/// that no variable can hold is an error only if the script mentions its variable.
fn argument_variables(input: &Value, script: &str) -> Result<Vec<(String, String)>, String> {
    let fields = [&input["args"], input]
        .into_iter()
        .filter_map(Value::as_object)
        .flatten();

    let mut variables = Vec::new();
    for (name, value) in fields.filter(|(_, value)| !value.is_null()) {
        let variable = format!(
            "ARG_{}",
            name.to_uppercase()
                .replace(|c: char| !c.is_ascii_alphanumeric(), "_")
        );
        let value = as_text(value.clone());
        if value.len() < MAX_VARIABLE_BYTES && !value.contains('\0') {
            variables.push((variable, value));
        } else if script.contains(&variable) {
            return Err(format!(
                "`{name}` is too long for ${variable}, or holds a zero byte; \
                 the script can read it from stdin"
            ));
        }
    }
    Ok(variables)
}

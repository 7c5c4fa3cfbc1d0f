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

const KEY_VARIABLE: &str = "CRUMB_IDEMPOTENCY_KEY";
pub(super) const STDERR_KEPT: usize = 2000;
/// Linux refuses a longer environment entry.
const MAX_VARIABLE: usize = 130_000;
/// How long output may still arrive from a program's children once it has ended.
const LINGER: Duration = Duration::from_millis(250);

pub(super) fn process_tag(job: &Job) -> String {
    format!("{KEY_VARIABLE}={}", job.idempotency_key())
}

/// A running program. Dropping it ends the program and all that it started.
pub(super) struct Tree {
    pub child: Child,
    /// The group's id, for as long as it is ours to end.
    leader: Option<u32>,
    /// The mark by which processes that left the group are found. A server shares its mark with its successor.
    own_tag: Option<String>,
}

impl Tree {
    pub fn spawn(mut command: Command, process_tag: &str) -> Result<Self, String> {
        command
            .envs(process_tag.split_once('='))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        os::in_own_group(&mut command);
        let child = command.spawn().map_err(|error| {
            let command = command.as_std();
            match command.get_current_dir().filter(|folder| !folder.is_dir()) {
                Some(folder) => {
                    format!("its working folder {} does not exist", text::shown(folder))
                }
                None => format!(
                    "cannot start `{}`: {error}",
                    text::shown(Path::new(command.get_program()))
                ),
            }
        })?;
        Ok(Self {
            leader: child.id(),
            own_tag: process_tag
                .starts_with(KEY_VARIABLE)
                .then(|| process_tag.to_owned()),
            child,
        })
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        if let Some(leader) = self.leader {
            os::kill_group(leader);
            self.own_tag
                .iter()
                .flat_map(|process_tag| os::processes_with(process_tag))
                .for_each(os::kill_process);
        }
    }
}

/// Waits until an interrupted attempt's processes are gone. After `patience` they have timed out.
pub(super) async fn outlive(process_tag: &str, patience: Duration) {
    let since = Instant::now();
    while let left @ [_, ..] = os::processes_with(process_tag).as_slice() {
        if since.elapsed() > patience {
            // A server may be working for others by now, so it is not ours to end.
            if !process_tag.starts_with(KEY_VARIABLE) {
                return;
            }
            left.iter().copied().for_each(os::kill_process);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub(super) async fn run(
    process: &Process,
    timeout: Duration,
    job: &Job,
    definition: &Definition,
) -> Outcome {
    match command(process, &job.scope, &job.input, definition)
        .and_then(|command| Tree::spawn(command, &process_tag(job)))
    {
        Ok(tree) => finish(tree, timeout, job).await,
        Err(why) => Outcome::PermanentError(why),
    }
}

/// Gives the program its input, and waits for its end.
pub(super) async fn finish(mut tree: Tree, timeout: Duration, job: &Job) -> Outcome {
    let (mut stdout, mut stderr) = (
        Capture::both_ends(job.max_output),
        Capture::end(STDERR_KEPT),
    );
    let input = format!("{}\n", job.input);
    let Ok(status) = tokio::time::timeout(
        timeout,
        converse(&mut tree.child, &input, &mut stdout, &mut stderr),
    )
    .await
    else {
        return super::timed_out(timeout);
    };
    // What it left running on purpose may stay.
    tree.leader = None;
    let said = || {
        [stderr.text(), stdout.text()]
            .into_iter()
            .find(|text| !text.trim().is_empty())
    };
    match status.map(|status| (status.code(), status)) {
        Ok((Some(0), _)) => Outcome::Done(Output::new(ToolStatus::Succeeded, stdout.text())),
        Ok((Some(code), _)) => Outcome::TransientError(said().map_or_else(
            || format!("exit code {code}"),
            |said| format!("{said} (exit code {code})"),
        )),
        Ok((None, status)) => Outcome::Unknown(format!("it was ended by {status}")),
        Err(error) => Outcome::Unknown(format!("its end could not be observed: {error}")),
    }
}

async fn converse(
    child: &mut Child,
    input: &str,
    stdout: &mut Capture,
    stderr: &mut Capture,
) -> std::io::Result<ExitStatus> {
    let (stdin, out, err) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let feed = async move {
        // A program need not read its input.
        let _ = stdin?.write_all(input.as_bytes()).await;
        Some(())
    };
    let mut pipes =
        std::pin::pin!(async { tokio::join!(feed, stdout.read(out), stderr.read(err)) });
    tokio::select! {
        _ = &mut pipes => child.wait().await,
        status = child.wait() => {
            let _ = tokio::time::timeout(LINGER, pipes).await;
            status
        }
    }
}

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
            let mut command =
                base_command(&locate(program, &process.process_env.folder)?, definition);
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
    situate(&mut command, &process.process_env, scope)?;
    Ok(command)
}

pub(super) fn situate(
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

pub(super) fn base_command(program: &Path, definition: &Definition) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(&definition.child_environment);
    command
}

fn locate(program: &str, folder: &Path) -> Result<PathBuf, String> {
    match program {
        "crumb-agents" => std::env::current_exe()
            .map_err(|error| format!("cannot find the running program: {error}")),
        path if path.contains('/') => Ok(folder.join(path)),
        name => Ok(name.into()),
    }
}

/// A list becomes several arguments. No string of a model's may become an option.
fn arguments(words: &[Template], scope: &Scope) -> Result<Vec<String>, String> {
    let (mut arguments, mut options_ended) = (Vec::new(), false);
    for word in words {
        let values = match word.value(scope)? {
            Value::Array(items) => items,
            one => vec![one],
        };
        for value in values {
            let is_option = value.as_str().is_some_and(|text| text.starts_with('-'));
            if is_option && !options_ended && !word.source().starts_with('-') && word.is_steered() {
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

/// `$ARG_NAME` for each field of the input, and for each of its `args`.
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
        if value.len() < MAX_VARIABLE && !value.contains('\0') {
            variables.push((variable, value));
        } else if script.contains(&variable) {
            return Err(format!(
                "`{name}` is too long for ${variable}, or holds a zero byte; the script can read it from stdin"
            ));
        }
    }
    Ok(variables)
}

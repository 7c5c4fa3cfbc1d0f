//! `python`: plain functions, served over MCP by one warm worker for each file.

use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::process;
use crate::team::{Definition, PythonFile, Scope};

const WORKER: &str = include_str!("worker.py");

/// Builds the command that starts the worker for one Python file.
pub(super) fn worker(
    python: &PythonFile,
    scope: &Scope,
    definition: &Definition,
) -> Result<Command, String> {
    let mut command = process::base_command(&interpreter(&python.file, definition), definition);
    command
        .args(["-u", "-c", WORKER])
        .arg(&python.file)
        .args(&python.functions);
    process::apply_process_env(&mut command, &python.process_env, scope)?;
    Ok(command)
}

/// Picks the interpreter: that of the active virtual environment, then that of a `.venv` beside the
/// file, then the one on the `PATH`.
fn interpreter(file: &Path, definition: &Definition) -> PathBuf {
    let active = definition
        .child_environment
        .get("VIRTUAL_ENV")
        .map(PathBuf::from);
    let mut candidates = active
        .into_iter()
        .chain([file.with_file_name(".venv")])
        .map(|folder| folder.join("bin/python"));
    candidates
        .find(|python| python.exists())
        .unwrap_or_else(|| "python3".into())
}

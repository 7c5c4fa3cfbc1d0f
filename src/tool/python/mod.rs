//! `python`: plain functions, served over MCP by one warm worker for each module.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tokio::process::Command;

use super::process;
use crate::team::{Definition, PythonModule, Scope};

/// The key in a call's `_meta` of the state and the vars. In a listed function's, it says that the
/// function takes them.
pub(super) const CONTEXT: &str = "crumb-agents/context";
/// The key in a result's `_meta` of the fields that the function wrote.
pub(super) const CHANGES: &str = "crumb-agents/changes";
/// The key in a listed function's `_meta` which says that its decorator asks for approval.
pub(super) const NEEDS_APPROVAL: &str = "crumb-agents/needs-approval";

/// The key in a listed function's `_meta` of the parameters that the model may not set.
pub(super) const INJECTED: &str = "crumb-agents/injected";

/// The program that makes modules of [`MODULES`], and starts the last one.
const BOOTSTRAP: &str = include_str!("bootstrap.py");

/// The worker's modules by name. Each imports only those before it.
const MODULES: [(&str, &str); 9] = [
    ("crumb_hints", include_str!("crumb_hints.py")),
    ("crumb_schemas", include_str!("crumb_schemas.py")),
    ("crumb_values", include_str!("crumb_values.py")),
    ("crumb_context", include_str!("crumb_context.py")),
    ("crumb_loading", include_str!("crumb_loading.py")),
    ("crumb_frameworks", include_str!("crumb_frameworks.py")),
    ("crumb_injection", include_str!("crumb_injection.py")),
    ("crumb_functions", include_str!("crumb_functions.py")),
    ("crumb_worker", include_str!("crumb_worker.py")),
];

/// Builds the command that starts the worker for one Python module.
pub(super) fn worker(
    module: &PythonModule,
    scope: &Scope,
    definition: &Definition,
) -> Result<Command, String> {
    let mut command = process::base_command(&interpreter(module, definition), definition);
    command.args(["-u", "-c", BOOTSTRAP]);
    command.arg(json!(MODULES).to_string());

    command.arg(&*module.source.import_name());
    command.arg(&module.process_env.folder);
    command.arg(functions_argument(module).to_string());

    process::apply_process_env(&mut command, &module.process_env, scope)?;
    Ok(command)
}

/// Lists the functions to serve, as `{FUNCTION: {PARAMETER: [MODULE, NAME]}}` with their injections.
fn functions_argument(module: &PythonModule) -> Value {
    let mut functions = json!({});
    for (function, injections) in &module.functions {
        functions[function] = json!({});
        for injection in injections {
            let target = json!([injection.source.import_name(), injection.name]);
            functions[function][&injection.parameter] = target;
        }
    }
    functions
}

/// Picks the interpreter: that of the active virtual environment, then that of the nearest `.venv`
/// from the module's folder up to the team's, then the one on the `PATH`.
fn interpreter(module: &PythonModule, definition: &Definition) -> PathBuf {
    let team_folder = definition.path.parent().unwrap_or(Path::new("/"));
    let own_folder = module
        .file()
        .and_then(Path::parent)
        .unwrap_or(&module.process_env.folder);

    let mut folders = vec![own_folder];
    folders.extend(
        own_folder
            .ancestors()
            .filter(|it| it.starts_with(team_folder)),
    );
    folders.push(team_folder);

    let active = definition.child_environment.get("VIRTUAL_ENV");
    let local = folders.iter().map(|folder| folder.join(".venv"));
    let environments = active.map(PathBuf::from).into_iter().chain(local);
    environments
        .map(|environment| environment.join("bin/python"))
        .find(|python| python.exists())
        .unwrap_or_else(|| "python3".into())
}

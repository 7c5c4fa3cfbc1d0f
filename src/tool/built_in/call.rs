//! One call to a built-in tool: its arguments, and checked access to the path that it names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::workspace::{Access, Workspace, has_only_names, resolve};
use crate::planner::Job;
use crate::team::{PermissionDecision, Permissions};

/// A call's arguments, with the workspace and the policy that govern it.
pub(in crate::tool) struct Call {
    /// The folder that the call is confined to.
    pub(super) workspace: Arc<Workspace>,
    /// The calling agent's permissions.
    pub(super) policy: Arc<Permissions>,
    /// The arguments, as a JSON object.
    pub(super) args: Arc<Value>,
}

impl Call {
    /// Creates the call that `job` asks for.
    pub fn new(workspace: &Arc<Workspace>, policy: &Arc<Permissions>, job: &Job) -> Self {
        Self {
            workspace: workspace.clone(),
            policy: policy.clone(),
            args: job.input.clone(),
        }
    }

    /// Returns the string argument `name`, or "" if there is none.
    pub(super) fn string_arg(&self, name: &str) -> &str {
        self.args[name].as_str().unwrap_or_default()
    }

    /// Returns the `path` argument, relative to the workspace and with links resolved, and the
    /// decision on whether it may be accessed.
    pub(super) fn assess_path(
        &self,
        access: Access,
    ) -> Result<(PathBuf, PermissionDecision), String> {
        let workspace = &self.workspace;
        let given = self.string_arg("path");
        let unresolved = workspace.root.join(given);
        let resolved =
            resolve(&unresolved).map_err(|reason| format!("`{given}` cannot be used: {reason}"))?;
        let Ok(relative) = resolved.strip_prefix(&workspace.root) else {
            return Err(format!(
                "`{given}` is outside the workspace. Use a path inside it"
            ));
        };

        let mut decision = workspace.decide(&self.policy, relative, access);
        // A link is held to the rules under its own name too.
        if let Ok(link) = unresolved.strip_prefix(&workspace.root)
            && has_only_names(link)
        {
            let link_decision = workspace.decide(&self.policy, link, access);
            if strictness(&link_decision) >= strictness(&decision) {
                decision = link_decision;
            }
        }
        Ok((relative.into(), decision))
    }

    /// Returns the resolved `path` of a call that is running. Any approval has been given by now,
    /// so only a denial is an error.
    pub(super) fn permitted_path(&self, access: Access) -> Result<PathBuf, String> {
        let (path, decision) = self.assess_path(access)?;
        match decision {
            PermissionDecision::Deny(reason) => Err(format!("the call was denied: {reason}")),
            _ => Ok(path),
        }
    }

    /// Opens a file of the workspace for reading. Returns None if there is no such file. Anything
    /// but a regular file is refused, as reading a pipe would never end.
    pub(super) fn open(&self, path: &Path) -> Result<Option<std::fs::File>, String> {
        let root = self.workspace.open_root()?;
        let metadata = match root.metadata(Path::new(".").join(path)) {
            Ok(metadata) => metadata,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error.to_string()),
        };
        if !metadata.is_file() {
            return Err(format!(
                "`{}` is not a plain file. To see what a folder holds, use glob",
                self.string_arg("path")
            ));
        }

        let file = root.open(path).map_err(|error| error.to_string())?;
        Ok(Some(file.into_std()))
    }

    /// Returns the error message for a `path` that does not exist.
    pub(super) fn not_found_message(&self) -> String {
        format!(
            "there is no file `{}`. Check the path, or search for it with glob",
            self.string_arg("path")
        )
    }
}

fn strictness(decision: &PermissionDecision) -> u8 {
    match decision {
        PermissionDecision::Allow => 0,
        PermissionDecision::Ask(_) => 1,
        PermissionDecision::Deny(_) => 2,
    }
}

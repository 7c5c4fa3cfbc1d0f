//! Which paths a call may touch: those inside the workspace, apart from what is protected.

use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;

use cap_std::fs::Dir;

use crate::os;
use crate::team::{Definition, PermissionDecision, Permissions, Subject, Team};

/// What a call wants to do with a path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// Read or search it.
    Read,
    /// Create or change it.
    Write,
}

/// The folder in which the built-in tools work, and the paths that they must leave alone.
pub(in crate::tool) struct Workspace {
    /// The workspace's folder.
    pub root: PathBuf,
    /// The team's own files, the store and the user's state folder, with no links in their paths.
    pub protected: Vec<PathBuf>,
    /// The team's programs. They run outside any sandbox, so they are write-protected.
    programs: Vec<PathBuf>,
    /// The team's definition, which supplies the environment of shell commands.
    pub definition: Definition,
    /// Held from reading a file to replacing it, as one reply may edit it twice.
    pub edit_lock: Mutex<()>,
}

impl Workspace {
    /// Creates the workspace of `team`. `store` is the store's file, if it has one.
    pub fn of(team: &Team, store: Option<&Path>) -> Self {
        let mut protected: Vec<PathBuf> = team
            .definition
            .files()
            .map(|(path, _)| path.to_owned())
            .collect();
        if let Some(store) = store {
            for suffix in ["", "-wal", "-shm", "-lock"] {
                protected.push(format!("{}{suffix}", store.display()).into());
            }
        }
        protected.extend(os::state_folder().ok());
        protected.extend(team.definition.env_file());

        Self {
            root: team.workspace.clone(),
            protected: protected
                .iter()
                .filter_map(|path| resolve(path).ok())
                .collect(),
            programs: team
                .programs
                .iter()
                .filter_map(|path| resolve(path).ok())
                .collect(),
            definition: team.definition.clone(),
            edit_lock: Mutex::default(),
        }
    }

    /// Opens the workspace's folder. Files are opened through this handle, so not even a link that
    /// appears after the check leads outside.
    pub fn open_root(&self) -> Result<Dir, String> {
        Dir::open_ambient_dir(&self.root, cap_std::ambient_authority())
            .map_err(|error| format!("the workspace cannot be opened: {error}"))
    }

    /// Decides whether `path`, which is relative to the workspace, may be accessed. A rule that
    /// denies reading also denies writing, and a protected path needs a rule that singles it out.
    pub(super) fn decide(
        &self,
        policy: &Permissions,
        path: &Path,
        access: Access,
    ) -> PermissionDecision {
        if let Some(denial @ PermissionDecision::Deny(_)) = policy.restriction(Subject::Read(path))
        {
            return denial;
        }

        let subject = match access {
            Access::Read => Subject::Read(path),
            Access::Write => Subject::Write(path),
        };
        if self.is_protected(path, access) && !policy.allows_by_name(subject) {
            return PermissionDecision::Deny(format!("{} is protected", path.display()));
        }
        policy.decide(subject)
    }

    /// Returns whether a file is protected, or is one that a policy keeps an agent from reading
    /// freely. Its path is absolute and has no links.
    ///
    /// Documents and skills are named from the team file, so a rule also counts from there.
    pub fn is_private(&self, policies: &[&Permissions], file: &Path) -> bool {
        let paths = [&self.root, self.definition.folder()]
            .map(|base| file.strip_prefix(base).unwrap_or(file));
        let is_restricted = |path: &&Path| {
            let mut decisions = policies
                .iter()
                .map(|policy| policy.restriction(Subject::Read(path)));
            decisions.any(|decision| decision.is_some())
        };
        self.is_protected(paths[0], Access::Read) || paths.iter().any(is_restricted)
    }

    fn is_protected(&self, path: &Path, access: Access) -> bool {
        let is_write = access == Access::Write;
        for component in path {
            let name = component.to_string_lossy().to_lowercase();
            // Git runs what its own folder names, so writing there is running a command.
            if is_env_file(&name) || (is_write && name == ".git") {
                return true;
            }
        }

        let absolute = self.root.join(path);
        let is_under = |paths: &[PathBuf]| paths.iter().any(|path| absolute.starts_with(path));
        is_under(&self.protected) || (is_write && is_under(&self.programs))
    }
}

/// Returns whether a file of this name usually holds secrets.
fn is_env_file(name: &str) -> bool {
    (name == ".env" || name.starts_with(".env.") || name == ".envrc") && !name.ends_with(".example")
}

/// Resolves the links in a path, whether or not its last components exist.
pub(super) fn resolve(path: &Path) -> Result<PathBuf, String> {
    let existing = path
        .ancestors()
        .find(|ancestor| ancestor.symlink_metadata().is_ok())
        .unwrap_or(path);
    let resolved = existing
        .canonicalize()
        .map_err(|error| format!("it passes through a link that leads nowhere ({error})"))?;

    let missing = path.strip_prefix(existing).unwrap_or(Path::new(""));
    if !has_only_names(missing) {
        return Err("it has `..` after a folder that does not exist".into());
    }
    Ok(resolved.components().chain(missing.components()).collect())
}

/// Returns whether every component of `path` is a plain name, and not `..` or a root.
pub(super) fn has_only_names(path: &Path) -> bool {
    path.components()
        .all(|component| matches!(component, Component::Normal(_)))
}

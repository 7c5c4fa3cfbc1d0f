//! Which paths a call may touch: those inside the workspace, apart from what is protected.

use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;

use cap_std::fs::Dir;

use super::Call;
use crate::os;
use crate::team::{Definition, PermissionDecision, Permissions, Subject, Team};

pub(in crate::tool) struct Workspace {
    pub root: PathBuf,
    /// The team's own files, the store and the user's state folder, with no links in their paths.
    pub protected: Vec<PathBuf>,
    /// The team's programs, which run outside any sandbox.
    programs: Vec<PathBuf>,
    pub definition: Definition,
    /// Held from reading a file to replacing it, as one reply may edit it twice.
    pub editing: Mutex<()>,
}

impl Workspace {
    pub fn of(team: &Team, store: Option<&Path>) -> Self {
        let real = |path: &Path| resolve(path).ok();
        let store = store.into_iter().flat_map(|store| {
            ["", "-wal", "-shm", "-lock"]
                .map(|suffix| PathBuf::from(format!("{}{suffix}", store.display())))
        });
        let own = team
            .definition
            .files()
            .map(|(path, _)| path.to_owned())
            .chain(store)
            .chain(os::state_folder().ok())
            .chain(team.definition.env_file());
        Self {
            root: team.workspace.clone(),
            protected: own.filter_map(|path| real(&path)).collect(),
            programs: team.programs.iter().filter_map(|path| real(path)).collect(),
            definition: team.definition.clone(),
            editing: Mutex::default(),
        }
    }

    /// Every file is opened through this, so not even a link that appears meanwhile leads outside.
    pub fn folder(&self) -> Result<Dir, String> {
        Dir::open_ambient_dir(&self.root, cap_std::ambient_authority())
            .map_err(|error| format!("the workspace cannot be opened: {error}"))
    }

    /// `path` is relative to the workspace.
    pub fn verdict(&self, policy: &Permissions, path: &Path, writes: bool) -> PermissionDecision {
        let subject = if writes {
            Subject::Write(path)
        } else {
            Subject::Read(path)
        };
        match policy.objection(Subject::Read(path)) {
            Some(denied @ PermissionDecision::Deny(_)) => denied,
            _ if self.is_protected(path, writes) && !policy.singles_out(subject) => {
                PermissionDecision::Deny(format!("{} is protected", path.display()))
            }
            _ => policy.decide(subject),
        }
    }

    fn is_protected(&self, path: &Path, writes: bool) -> bool {
        let is_secret = |name: &str| {
            (name == ".env" || name.starts_with(".env.") || name == ".envrc")
                && !name.ends_with(".example")
        };
        // Git runs what its own folder names, so writing there is running a command.
        let by_name = path
            .iter()
            .map(|part| part.to_string_lossy().to_lowercase())
            .any(|name| is_secret(&name) || (writes && name == ".git"));
        let whole = self.root.join(path);
        by_name
            || self
                .protected
                .iter()
                .chain(self.programs.iter().filter(|_| writes))
                .any(|protected| whole.starts_with(protected))
    }
}

/// Where a path really leads, whether or not its last parts exist.
fn resolve(path: &Path) -> Result<PathBuf, String> {
    let existing = path
        .ancestors()
        .find(|part| part.symlink_metadata().is_ok())
        .unwrap_or(path);
    let real = existing
        .canonicalize()
        .map_err(|error| format!("it passes through a link that leads nowhere ({error})"))?;
    let rest = path.strip_prefix(existing).unwrap_or(Path::new(""));
    if !rest
        .components()
        .all(|part| matches!(part, Component::Normal(_)))
    {
        return Err("it has `..` after a folder that does not exist".into());
    }
    Ok(real.components().chain(rest.components()).collect())
}

impl Call {
    /// The call's `path`, relative to the workspace and with no links, and whether it may be used.
    pub(super) fn locate(&self, writes: bool) -> Result<(PathBuf, PermissionDecision), String> {
        let (workspace, written) = (&self.workspace, self.text("path"));
        let named = workspace.root.join(written);
        let real = resolve(&named).map_err(|why| format!("`{written}` cannot be used: {why}"))?;
        let Ok(inside) = real.strip_prefix(&workspace.root) else {
            return Err(format!(
                "`{written}` is outside the workspace. Use a path inside it"
            ));
        };
        // A link is held to the rules under its own name too.
        let as_named = named.strip_prefix(&workspace.root).ok().filter(|path| {
            path.components()
                .all(|part| matches!(part, Component::Normal(_)))
        });
        let verdicts = [inside]
            .into_iter()
            .chain(as_named)
            .map(|path| workspace.verdict(&self.policy, path, writes));
        let strictness = |verdict: &PermissionDecision| {
            [
                matches!(verdict, PermissionDecision::Deny(_)),
                matches!(verdict, PermissionDecision::Ask(_)),
            ]
        };
        Ok((
            inside.into(),
            verdicts
                .max_by_key(strictness)
                .unwrap_or(PermissionDecision::Allow),
        ))
    }

    /// The same, for a call that has been let through.
    pub(super) fn path(&self, writes: bool) -> Result<PathBuf, String> {
        match self.locate(writes)? {
            (_, PermissionDecision::Deny(why)) => Err(format!("the call was denied: {why}")),
            (path, _) => Ok(path),
        }
    }

    /// Nothing, if there is no such file. Anything but a plain file is refused, as a pipe would never end.
    pub(super) fn open(&self, path: &Path) -> Result<Option<std::fs::File>, String> {
        let folder = self.workspace.folder()?;
        match folder.metadata(Path::new(".").join(path)) {
            Ok(about) if about.is_file() => Ok(Some(
                folder
                    .open(path)
                    .map_err(|error| error.to_string())?
                    .into_std(),
            )),
            Ok(_) => Err(format!(
                "`{}` is not a plain file. To see what a folder holds, use glob",
                self.text("path")
            )),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.to_string()),
        }
    }

    pub(super) fn missing(&self) -> String {
        format!(
            "there is no file `{}`. Check the path, or search for it with glob",
            self.text("path")
        )
    }
}

//! Works out which paths a shell command may read and write.

use std::path::{Path, PathBuf};

use super::call::Call;
use super::workspace::Access;
use crate::os::{Grant, Sandbox};
use crate::team::{Mode, PermissionDecision, Permissions};

/// The paths that programs need to read in order to run at all. Most of `/proc` is left out,
/// because there root can read this process's API keys.
const SYSTEM_PATHS: [&str; 16] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/etc",
    "/opt",
    "/nix",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/sys",
    "/sys",
    "/run/systemd/resolve",
    "/dev/urandom",
    "/dev/random",
];
const WRITABLE_DEVICES: [&str; 2] = ["/dev/null", "/dev/zero"];

/// The workspace's files to which a command has less than full access.
#[derive(Default)]
struct RestrictedFiles {
    unreadable: Vec<PathBuf>,
    read_only: Vec<PathBuf>,
}

/// Returns the call's sandbox, and the workspace's folders that it cannot make writable as a whole.
pub(super) fn build(call: &Call, scratch: &Path) -> (Sandbox, Vec<String>) {
    let root = &call.workspace.root;
    let mut grants = grants_outside_workspace(call, scratch);

    let RestrictedFiles {
        unreadable,
        read_only,
    } = restricted_files(call);
    grant_except(root, Grant::Read, &unreadable, &mut grants);

    let first_write_grant = grants.len();
    if call.policy.mode != Some(Mode::ReadOnly) {
        let unwritable = [unreadable, read_only].concat();
        grant_except(root, Grant::Write, &unwritable, &mut grants);
    }
    let restricted_folders = grants[first_write_grant..]
        .iter()
        .filter(|(_, grant)| *grant == Grant::List)
        .filter_map(|(path, _)| path.strip_prefix(root).ok())
        .map(|path| format!("./{}", path.display()))
        .collect();

    let sandbox = Sandbox {
        grants,
        network: call.policy.shell_network,
    };
    (sandbox, restricted_folders)
}

/// Grants the system's paths, the policy's extra read paths, the devices and the scratch folder.
fn grants_outside_workspace(call: &Call, scratch: &Path) -> Vec<(PathBuf, Grant)> {
    let workspace = &call.workspace;
    let mut private = workspace.protected.clone();
    private.extend(std::env::home_dir().and_then(|home| home.canonicalize().ok()));
    private.push(workspace.root.clone());

    let mut grants = Vec::new();
    for path in SYSTEM_PATHS {
        if let Ok(path) = Path::new(path).canonicalize() {
            grant_except(&path, Grant::Read, &private, &mut grants);
        }
    }
    for path in &call.policy.shell_reads {
        if let Ok(path) = path.canonicalize() {
            grant_except(&path, Grant::Read, &workspace.protected, &mut grants);
        }
    }

    for device in WRITABLE_DEVICES {
        grants.push((device.into(), Grant::Write));
    }
    grants.push((scratch.into(), Grant::Write));
    grants
}

/// Walks the workspace to find what a command may not read or write. A `.git` folder counts as
/// one file.
fn restricted_files(call: &Call) -> RestrictedFiles {
    let workspace = &call.workspace;
    // The command itself has been allowed, so only protection and rules on paths remain.
    let policy = Permissions {
        mode: Some(Mode::AllowAll),
        ..(*call.policy).clone()
    };

    let mut walk = ignore::WalkBuilder::new(&workspace.root);
    walk.standard_filters(false)
        .filter_entry(|entry| !entry.path().parent().is_some_and(is_git_folder));

    let mut restricted = RestrictedFiles::default();
    for entry in walk.build().flatten() {
        let is_file = entry.file_type().is_some_and(|kind| kind.is_file());
        if !is_file && !is_git_folder(entry.path()) {
            continue;
        }

        let path = entry.into_path();
        let relative = path.strip_prefix(&workspace.root).unwrap_or(&path);
        let allows =
            |access| workspace.decide(&policy, relative, access) == PermissionDecision::Allow;
        if !allows(Access::Read) {
            restricted.unreadable.push(path);
        } else if !allows(Access::Write) {
            restricted.read_only.push(path);
        }
    }
    restricted
}

fn is_git_folder(path: &Path) -> bool {
    path.ends_with(".git")
}

/// Adds grants for everything under `path` except the `excluded` paths.
///
/// Landlock only grants, and a grant covers all below it. So a folder with something excluded in
/// it is granted entry by entry. A link is left out, as its grant would go to its target.
fn grant_except(
    path: &Path,
    grant: Grant,
    excluded: &[PathBuf],
    grants: &mut Vec<(PathBuf, Grant)>,
) {
    let excluded_inside: Vec<_> = excluded
        .iter()
        .filter(|excluded| excluded.starts_with(path))
        .cloned()
        .collect();
    if excluded_inside.is_empty() {
        grants.push((path.into(), grant));
        return;
    }
    if excluded_inside.iter().any(|excluded| excluded == path) {
        return;
    }

    grants.push((path.into(), Grant::List));
    let Ok(entries) = path.read_dir() else { return };
    for entry in entries.flatten() {
        if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) {
            grant_except(&entry.path(), grant, &excluded_inside, grants);
        }
    }
}

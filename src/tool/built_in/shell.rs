//! `shell`: a command in the workspace, in a sandbox.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Call;
use crate::journal::Outcome;
use crate::os::{self, Grant, Sandbox};
use crate::planner::Job;
use crate::team::{Mode, PermissionDecision, Permissions, Subject};
use crate::text;
use crate::tool::process::{self, Tree};

const DEFAULT_SECONDS: u64 = 120;
const MAX_SECONDS: u64 = 600;
/// What programs need in order to run at all. Not all of `/proc`: there root can read the runner's keys.
const SYSTEM: [&str; 16] = [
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
const DEVICES: [&str; 2] = ["/dev/null", "/dev/zero"];

pub(super) fn verdict(call: &Call) -> PermissionDecision {
    let can_confine = call.policy.allow_unsandboxed || Sandbox::is_available();
    match call.policy.decide(Subject::Command(call.text("command"))) {
        PermissionDecision::Allow | PermissionDecision::Ask(_) if !can_confine => {
            PermissionDecision::Ask(
                "this system has no sandbox, so it would run with all of your rights".into(),
            )
        }
        verdict => verdict,
    }
}

pub(super) async fn run(call: Call, job: &Job) -> Outcome {
    let timeout = Duration::from_secs(
        call.args["timeout"]
            .as_u64()
            .unwrap_or(DEFAULT_SECONDS)
            .clamp(1, MAX_SECONDS),
    );
    let (process_tag, runtime) = (process::process_tag(job), tokio::runtime::Handle::current());
    let started = tokio::task::spawn_blocking(move || {
        let scratch = tempfile::tempdir()
            .map_err(|error| format!("no scratch folder could be made: {error}"))?;
        let (sandbox, closed) = sandbox(&call, scratch.path());
        let mut command = process::base_command(Path::new(os::SHELL), &call.workspace.definition);
        // It waits for its input, which comes once no thread of ours shares its sandbox.
        command.args([
            "-c",
            &format!("read -r _; exec 2>&1; {}", call.text("command")),
        ]);
        command
            .current_dir(&call.workspace.root)
            .env("HOME", scratch.path())
            .env("TMPDIR", scratch.path());
        let tree = sandbox.confine(|| (runtime.enter(), Tree::spawn(command, &process_tag)).1)?;
        Ok((tree, scratch, closed))
    });
    let (tree, _scratch, closed) =
        match started.await.unwrap_or_else(|error| Err(error.to_string())) {
            Ok(started) => started,
            Err(why) => return Outcome::PermanentError(why),
        };
    match process::finish(tree, timeout, job).await {
        Outcome::TransientError(output) if output.contains("Permission denied") => {
            let mut note =
                "\n[The sandbox allows writing in the workspace and in $TMPDIR only, and no protected file.".to_owned();
            if !closed.is_empty() {
                note += &format!(
                    " It can add nothing directly to {}, beside protected files: use write_file there.",
                    text::quoted_list(&closed)
                );
            }
            Outcome::PermanentError(format!("{output}{note}]"))
        }
        other => other,
    }
}

/// The sandbox, and the workspace's folders that it cannot open for writing as a whole.
fn sandbox(call: &Call, scratch: &Path) -> (Sandbox, Vec<String>) {
    let (workspace, policy) = (&call.workspace, &*call.policy);
    let homes = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    let private: Vec<_> = workspace
        .protected
        .iter()
        .cloned()
        .chain(homes)
        .chain([workspace.root.clone()])
        .collect();
    let mut grants = Vec::new();
    SYSTEM
        .iter()
        .filter_map(|path| Path::new(path).canonicalize().ok())
        .for_each(|path| grant_around(&path, Grant::Read, &private, &mut grants));
    policy
        .shell_reads
        .iter()
        .filter_map(|path| path.canonicalize().ok())
        .for_each(|path| grant_around(&path, Grant::Read, &workspace.protected, &mut grants));
    grants.extend(
        DEVICES
            .iter()
            .map(Path::new)
            .chain([scratch])
            .map(|path| (path.into(), Grant::Write)),
    );

    let (unreadable, unwritable) = off_limits(call);
    grant_around(&workspace.root, Grant::Read, &unreadable, &mut grants);
    let known = grants.len();
    if policy.mode != Some(Mode::ReadOnly) {
        grant_around(
            &workspace.root,
            Grant::Write,
            &[unreadable, unwritable].concat(),
            &mut grants,
        );
    }
    let closed = grants[known..]
        .iter()
        .filter(|(_, grant)| *grant == Grant::List)
        .filter_map(|(path, _)| path.strip_prefix(&workspace.root).ok());
    let closed = closed.map(|path| format!("./{}", path.display())).collect();
    (
        Sandbox {
            grants,
            network: policy.shell_network,
        },
        closed,
    )
}

/// The workspace's files that a command may not read, and those that it may only read.
fn off_limits(call: &Call) -> (Vec<PathBuf>, Vec<PathBuf>) {
    // The command itself has been let through, so only protection and rules on paths remain.
    let (workspace, policy) = (
        &call.workspace,
        Permissions {
            mode: Some(Mode::AllowAll),
            ..(*call.policy).clone()
        },
    );
    let (mut unreadable, mut unwritable) = (Vec::new(), Vec::new());
    let is_git = |path: &Path| path.ends_with(".git");
    let mut walk = ignore::WalkBuilder::new(&workspace.root);
    walk.standard_filters(false)
        .filter_entry(move |entry| !entry.path().parent().is_some_and(is_git));
    let is_judged = |entry: &ignore::DirEntry| {
        is_git(entry.path()) || entry.file_type().is_some_and(|kind| kind.is_file())
    };
    for file in walk
        .build()
        .flatten()
        .filter(is_judged)
        .map(ignore::DirEntry::into_path)
    {
        let refuses = |writes| {
            workspace.verdict(
                &policy,
                file.strip_prefix(&workspace.root).unwrap_or(&file),
                writes,
            ) != PermissionDecision::Allow
        };
        match (refuses(false), refuses(true)) {
            (true, _) => unreadable.push(file),
            (_, true) => unwritable.push(file),
            _ => {}
        }
    }
    (unreadable, unwritable)
}

/// Landlock only grants, and a grant covers all below it. So a folder with something `excluded` in it
/// is granted entry by entry. A link is left out, as its grant would go to its target.
fn grant_around(
    path: &Path,
    grant: Grant,
    excluded: &[PathBuf],
    grants: &mut Vec<(PathBuf, Grant)>,
) {
    let inside: Vec<_> = excluded
        .iter()
        .filter(|excluded| excluded.starts_with(path))
        .cloned()
        .collect();
    if inside.is_empty() {
        grants.push((path.into(), grant));
    } else if !inside.iter().any(|excluded| excluded == path) {
        grants.push((path.into(), Grant::List));
        let entries = path
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
        entries.for_each(|entry| grant_around(&entry.path(), grant, &inside, grants));
    }
}

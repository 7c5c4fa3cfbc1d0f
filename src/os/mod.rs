//! Everything that depends on Unix: process groups, file modes, locks and the sandbox.

mod sandbox;

use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use futures_util::future::select_all;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::termios;
use nix::unistd::{Pid, User, geteuid};
use tokio::signal::unix::{SignalKind, signal};

pub use self::sandbox::{Grant, Sandbox};
use crate::error::Error;

/// The shell that runs command lines.
pub const SHELL: &str = "/bin/sh";

/// The program that opens a URL in the user's browser.
pub const OPENER: &str = if cfg!(target_os = "macos") {
    "open"
} else {
    "xdg-open"
};

/// Returns the folder that holds this user's store, tokens and chat history.
pub fn state_folder() -> io::Result<PathBuf> {
    let folders = etcetera::choose_base_strategy().map_err(io::Error::other)?;
    let base = folders.state_dir().unwrap_or_else(|| folders.data_dir());
    Ok(base.join("crumb-agents"))
}

/// Returns the folder of this user's cached vectors and routers.
pub fn cache_folder() -> io::Result<PathBuf> {
    let folders = etcetera::choose_base_strategy().map_err(io::Error::other)?;
    Ok(folders.cache_dir().join("crumb-agents"))
}

/// Creates a folder, and any missing parents, that only its owner can access.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Returns options that open a file for reading and writing. A file created with them is readable
/// only by its owner.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

/// Returns whether a file belongs to this user, or to root, who could do anything anyway.
pub fn is_trusted(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| [geteuid().as_raw(), 0].contains(&file.uid()))
}

/// Returns whether any of a file's execute bits is set.
pub fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.mode() & 0o111 != 0)
}

/// Sets a variable of this process, for the libraries that read their settings from there.
///
/// Call it only before any thread is started.
#[expect(
    unsafe_code,
    reason = "it is unsafe only while another thread reads the environment"
)]
pub fn set_variable_at_start(name: &str, value: &str) {
    // SAFETY: the program has one thread at this point.
    unsafe { std::env::set_var(name, value) };
}

/// Returns the effective user's name, or `uid N` if it has none.
pub fn user_name() -> String {
    let uid = geteuid();
    match User::from_uid(uid) {
        Ok(Some(user)) => user.name,
        _ => format!("uid {uid}"),
    }
}

/// Locks one byte of `file` if `held`, and otherwise unlocks it. Returns false if another process
/// holds the lock.
///
/// Such a lock dies with its process, and no child inherits it.
pub fn lock_byte(file: &File, offset: i64, held: bool) -> io::Result<bool> {
    match fcntl(file, FcntlArg::F_SETLK(&byte_lock(offset, held))) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Returns whether another process holds the lock on that byte of `file`.
pub fn is_byte_locked(file: &File, offset: i64) -> io::Result<bool> {
    let mut lock = byte_lock(offset, true);
    fcntl(file, FcntlArg::F_GETLK(&mut lock))?;
    Ok(lock.l_type != byte_lock(offset, false).l_type)
}

/// Describes a write lock on one byte if `held`, and otherwise its release.
fn byte_lock(offset: i64, held: bool) -> libc::flock {
    let kind = if held { libc::F_WRLCK } else { libc::F_UNLCK };
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: offset,
        l_len: 1,
        l_pid: 0,
    }
}

/// Raises the limit on open files. Each conversation in flight holds a socket, and the usual soft
/// limit is 1,024.
pub fn allow_many_files() {
    const MAX_OPEN_FILES: libc::rlim_t = 1 << 16;

    if let Ok((_, hard_limit)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let soft_limit = hard_limit.min(MAX_OPEN_FILES);
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft_limit, hard_limit);
    }
}

/// Returns a future that resolves on SIGTERM or SIGHUP, and also on SIGINT if `ctrl_c` is set.
/// Listening starts at once, before the future is polled.
pub fn stop_signal(ctrl_c: bool) -> Result<impl Future<Output = ()> + use<>, Error> {
    let listen = |kind| {
        signal(kind).map_err(|error| Error::tool(format!("cannot listen for signals: {error}")))
    };

    let mut signals = vec![
        listen(SignalKind::terminate())?,
        listen(SignalKind::hangup())?,
    ];
    if ctrl_c {
        signals.push(listen(SignalKind::interrupt())?);
    }

    Ok(async move {
        let arrivals = signals.iter_mut().map(|signal| Box::pin(signal.recv()));
        select_all(arrivals).await;
    })
}

/// A guard that restores the terminal's modes when dropped, even if a line editor is abandoned in
/// the middle of a line.
pub struct TerminalModes(Option<libc::termios>);

impl TerminalModes {
    /// Saves the current modes of standard input, if it is a terminal.
    pub fn save() -> Self {
        Self(termios::tcgetattr(io::stdin()).ok().map(Into::into))
    }
}

impl Drop for TerminalModes {
    fn drop(&mut self) {
        if let Some(modes) = self.0 {
            let _ = termios::tcsetattr(io::stdin(), termios::SetArg::TCSANOW, &modes.into());
        }
    }
}

/// Makes `command` start as the leader of a new process group.
pub fn in_own_group(command: &mut tokio::process::Command) {
    command.process_group(0);
}

/// Sends SIGKILL to the process group of `leader`, ignoring errors.
pub fn kill_group(leader: u32) {
    let _ = killpg(Pid::from_raw(leader.cast_signed()), Signal::SIGKILL);
}

/// Sends SIGKILL to one process, ignoring errors.
pub fn kill_process(id: u32) {
    let _ = kill(Pid::from_raw(id.cast_signed()), Signal::SIGKILL);
}

/// Returns the ids of the live processes that were started with `variable`, a `NAME=value`, in
/// their environment. The list is empty where there is no `/proc`.
pub fn processes_with(variable: &str) -> Vec<u32> {
    let Ok(entries) = std::fs::read_dir("/proc") else {
        return Vec::new();
    };

    let has_variable = |id: &u32| {
        let environment = std::fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
        environment
            .split(|&byte| byte == 0)
            .any(|entry| entry == variable.as_bytes())
    };
    entries
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(has_variable)
        .collect()
}

/// Returns a text that changes whenever a file's contents or permissions do.
pub fn file_stamp(metadata: &std::fs::Metadata) -> String {
    use std::os::unix::fs::MetadataExt;

    format!(
        "{} {}.{}",
        metadata.len(),
        metadata.ctime(),
        metadata.ctime_nsec()
    )
}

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

pub const SHELL: &str = "/bin/sh";

/// The program that opens an address in the user's browser.
pub const OPENER: &str = if cfg!(target_os = "macos") {
    "open"
} else {
    "xdg-open"
};

/// Where this user's store, tokens and chat history live.
pub fn state_folder() -> io::Result<PathBuf> {
    let folders = etcetera::choose_base_strategy().map_err(io::Error::other)?;
    Ok(folders
        .state_dir()
        .unwrap_or_else(|| folders.data_dir())
        .join("crumb-agents"))
}

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Options that create a file which only its owner can read.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

/// Whether a file belongs to this user, or to root, who could do anything anyway.
pub fn is_trusted(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| [geteuid().as_raw(), 0].contains(&file.uid()))
}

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

pub fn user_name() -> String {
    User::from_uid(geteuid())
        .ok()
        .flatten()
        .map_or_else(|| format!("uid {}", geteuid()), |user| user.name)
}

/// Takes or releases one byte of `file`; false if another process has it.
/// Such a lock dies with its process, and no child inherits it.
pub fn lock_byte(file: &File, offset: i64, held: bool) -> io::Result<bool> {
    match fcntl(file, FcntlArg::F_SETLK(&byte_lock(offset, held))) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Whether another process has that byte.
pub fn is_byte_locked(file: &File, offset: i64) -> io::Result<bool> {
    let mut lock = byte_lock(offset, true);
    fcntl(file, FcntlArg::F_GETLK(&mut lock))?;
    Ok(lock.l_type != byte_lock(offset, false).l_type)
}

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

/// Each conversation in flight holds a socket, and the usual soft limit is 1,024.
pub fn allow_many_files() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most.min(1 << 16), most);
    }
}

/// Starts listening at once. Ends when the system asks the program to stop, or with `ctrl_c` when the user does.
pub fn signalled(ctrl_c: bool) -> Result<impl Future<Output = ()> + use<>, Error> {
    let kinds = [SignalKind::terminate(), SignalKind::hangup()]
        .into_iter()
        .chain(ctrl_c.then_some(SignalKind::interrupt()));
    let signals = kinds.map(signal).collect::<io::Result<Vec<_>>>();
    let mut signals =
        signals.map_err(|error| Error::tool(format!("cannot listen for signals: {error}")))?;
    Ok(
        async move { drop(select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await) },
    )
}

/// Puts the terminal back as it was, even if a line editor is given up in the middle of a line.
pub struct TerminalModes(Option<libc::termios>);

impl TerminalModes {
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

pub fn in_own_group(command: &mut tokio::process::Command) {
    command.process_group(0);
}

pub fn kill_group(leader: u32) {
    let _ = killpg(Pid::from_raw(leader.cast_signed()), Signal::SIGKILL);
}

pub fn kill_process(id: u32) {
    let _ = kill(Pid::from_raw(id.cast_signed()), Signal::SIGKILL);
}

/// The living processes that were started with `wanted`, a `NAME=value`. Empty where there is no `/proc`.
pub fn processes_with(wanted: &str) -> Vec<u32> {
    let has_it = |id: &u32| {
        let environment = std::fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
        environment
            .split(|&byte| byte == 0)
            .any(|entry| entry == wanted.as_bytes())
    };
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(has_it)
        .collect()
}

//! Moves a busy store's log into its file on a thread of its own, so that no run waits for those syncs.

use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;

use rusqlite::{Connection, OpenFlags};

const COMMITS_BETWEEN: u64 = 200;
/// The writer still checkpoints at this size, which lets the log start over. Little is left to move by then.
const MAX_LOG_PAGES: u32 = 16_000;

#[derive(Default)]
pub(super) struct Checkpoints {
    commits: u64,
    thread: Option<(SyncSender<()>, JoinHandle<()>)>,
}

impl Checkpoints {
    /// A short command never starts the thread.
    pub fn after_commit(&mut self, writer: &Connection, path: &Path) {
        self.commits += 1;
        if self.commits == COMMITS_BETWEEN
            && let Ok(connection) =
                Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)
        {
            let (wake, woken) = mpsc::sync_channel(0);
            let work = move || {
                woken
                    .iter()
                    .for_each(|()| drop(connection.execute_batch("PRAGMA wal_checkpoint")))
            };
            self.thread = Some((wake, std::thread::spawn(work)));
            let _ = writer.pragma_update(None, "wal_autocheckpoint", MAX_LOG_PAGES);
        }
        if let Some((wake, _)) = self
            .thread
            .as_ref()
            .filter(|_| self.commits.is_multiple_of(COMMITS_BETWEEN))
        {
            let _ = wake.try_send(());
        }
    }

    /// Leaves the writer's connection as the last, which is the one that tidies up.
    pub fn stop(self) {
        if let Some((wake, thread)) = self.thread {
            drop(wake);
            let _ = thread.join();
        }
    }
}

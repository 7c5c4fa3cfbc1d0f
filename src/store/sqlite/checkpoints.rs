//! Checkpoints a busy store's write-ahead log on a background thread, so that no run waits for
//! those syncs.

use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;

use rusqlite::{Connection, OpenFlags};

const COMMITS_PER_CHECKPOINT: u64 = 200;
/// The log size at which the writer still checkpoints, which lets the log start over. Little is
/// left to move by then.
const MAX_LOG_PAGES: u32 = 16_000;

/// Counts commits, and wakes the checkpoint thread at regular intervals.
#[derive(Default)]
pub(super) struct Checkpoints {
    commits: u64,
    /// The channel that wakes the thread, and the thread's handle, once it has started.
    thread: Option<(SyncSender<()>, JoinHandle<()>)>,
}

impl Checkpoints {
    /// Counts a commit, and requests a checkpoint if one is due. The thread starts with the first
    /// checkpoint, so a short command never starts it.
    pub fn after_commit(&mut self, writer: &Connection, path: &Path) {
        self.commits += 1;
        if self.commits == COMMITS_PER_CHECKPOINT {
            self.start_thread(writer, path);
        }

        if self.commits.is_multiple_of(COMMITS_PER_CHECKPOINT)
            && let Some((wake, _)) = &self.thread
        {
            let _ = wake.try_send(());
        }
    }

    fn start_thread(&mut self, writer: &Connection, path: &Path) {
        let Ok(connection) = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)
        else {
            return;
        };

        let (wake, wakeups) = mpsc::sync_channel(0);
        let thread = std::thread::spawn(move || {
            while wakeups.recv().is_ok() {
                let _ = connection.execute_batch("PRAGMA wal_checkpoint");
            }
        });
        self.thread = Some((wake, thread));
        let _ = writer.pragma_update(None, "wal_autocheckpoint", MAX_LOG_PAGES);
    }

    /// Ends the thread. This leaves the writer's connection as the last one, which is the one that
    /// cleans up the log.
    pub fn stop(self) {
        if let Some((wake, thread)) = self.thread {
            drop(wake);
            let _ = thread.join();
        }
    }
}

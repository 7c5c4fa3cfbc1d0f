//! The thread that owns the connection. Appends that are queued together share one commit.

use std::path::Path;
use std::sync::{Arc, mpsc};

use rusqlite::Connection;
use tokio::sync::oneshot;

use super::checkpoints::Checkpoints;
use super::error::SqliteError;
use super::locks::Locks;
use super::{file, queries};
use crate::store::Append;

type Reply = oneshot::Sender<Result<(), SqliteError>>;

/// A request to the writer thread.
pub(super) enum Command {
    /// Appends to a journal, possibly in one transaction with other appends.
    Append(Box<Append>, Reply),
    /// Runs a closure on the connection. The closure sends its own reply.
    Run(Box<dyn FnOnce(&mut Connection) + Send>),
    /// Closes the connection and ends the thread.
    Close(Reply),
}

/// Executes commands until one closes the store, or the store is dropped.
pub(super) fn serve(
    mut connection: Connection,
    queue: &mpsc::Receiver<Command>,
    path: &Path,
    locks: &Arc<Locks>,
) {
    let mut checkpoints = Checkpoints::default();

    while let Ok(first) = queue.recv() {
        let mut appends = Vec::new();
        let mut replies = Vec::new();
        let mut close_reply = None;
        for command in std::iter::once(first).chain(queue.try_iter()) {
            match command {
                Command::Append(append, reply) => {
                    appends.push(*append);
                    replies.push(reply);
                }
                Command::Run(work) => work(&mut connection),
                Command::Close(reply) => close_reply = Some(reply),
            }
        }

        if !appends.is_empty() {
            group_commit(&mut connection, &appends, replies);
            checkpoints.after_commit(&connection, path);
        }

        if let Some(reply) = close_reply {
            checkpoints.stop();
            let _ = reply.send(file::close(connection, locks));
            return;
        }
    }
}

/// Commits the appends together, and replies to each. If that fails, each is committed alone, so
/// that one run's conflict does not fail the others.
fn group_commit(connection: &mut Connection, appends: &[Append], replies: Vec<Reply>) {
    let committed_together = appends.len() > 1 && commit(connection, appends).is_ok();

    for (append, reply) in appends.iter().zip(replies) {
        let result = if committed_together {
            Ok(())
        } else {
            commit(connection, std::slice::from_ref(append))
        };
        let _ = reply.send(result);
    }
}

/// Writes the appends in one transaction, which is synced to disk if any of them is durable.
fn commit(connection: &mut Connection, appends: &[Append]) -> Result<(), SqliteError> {
    let durable = appends.iter().any(|append| append.durable);
    if durable {
        connection.execute_batch("PRAGMA synchronous = FULL")?;
    }
    let committed = queries::append(connection, appends);
    if durable {
        connection.execute_batch("PRAGMA synchronous = NORMAL")?;
    }
    committed
}

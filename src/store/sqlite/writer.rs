//! The thread that owns the connection. Appends that wait together share one commit.

use std::path::Path;
use std::sync::{Arc, mpsc};

use rusqlite::Connection;

use tokio::sync::oneshot;

use super::checkpoints::Checkpoints;
use super::locks::Locks;
use super::{SqliteError, file, queries};
use crate::store::Append;

type Reply = oneshot::Sender<Result<(), SqliteError>>;

pub(super) enum Order {
    Append(Box<Append>, Reply),
    Other(Box<dyn FnOnce(&mut Connection) + Send>),
    Close(Reply),
}

pub(super) fn serve(
    mut connection: Connection,
    queue: &mpsc::Receiver<Order>,
    path: &Path,
    locks: &Arc<Locks>,
) {
    let mut checkpoints = Checkpoints::default();
    while let Ok(first) = queue.recv() {
        let (mut appends, mut replies, mut closing) = (Vec::new(), Vec::new(), None);
        for order in [first].into_iter().chain(queue.try_iter()) {
            match order {
                Order::Append(append, reply) => {
                    appends.push(*append);
                    replies.push(reply);
                }
                Order::Other(work) => work(&mut connection),
                Order::Close(reply) => closing = Some(reply),
            }
        }
        let together = appends.len() > 1 && commit(&mut connection, &appends).is_ok();
        // Alone, one run's conflict does not fail the others.
        for (append, reply) in appends.chunks(1).zip(replies) {
            let _ = reply.send(if together {
                Ok(())
            } else {
                commit(&mut connection, append)
            });
        }
        if !appends.is_empty() {
            checkpoints.after_commit(&connection, path);
        }
        if let Some(reply) = closing {
            checkpoints.stop();
            let _ = reply.send(file::close(connection, locks));
            return;
        }
    }
}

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

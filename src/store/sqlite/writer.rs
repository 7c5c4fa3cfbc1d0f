//! The thread that owns the connection. Appends that wait together share one commit.

use std::path::Path;
use std::sync::mpsc;

use rusqlite::Connection;
use rusqlite::config::DbConfig;
use tokio::sync::oneshot;

use super::checkpoints::Checkpoints;
use super::{Error, Keeping, file, queries};
use crate::store::Append;

type Reply = oneshot::Sender<Result<(), Error>>;

pub(super) enum Order {
    Append(Box<Append>, Reply),
    Other(Box<dyn FnOnce(&mut Connection) + Send>),
    Close(Reply),
}

/// Each process that opens the store reads the whole log, so a longer one costs more than it saves.
const MAX_LOG_LEFT: u64 = 512 << 10;

pub(super) fn serve(mut connection: Connection, queue: &mpsc::Receiver<Order>, path: &Path, mut keeping: Keeping) {
    let mut checkpoints = Checkpoints::default();
    while let Ok(first) = queue.recv() {
        let (mut appends, mut replies, mut closing) = (Vec::new(), Vec::new(), None);
        for order in [first].into_iter().chain(queue.try_iter()) {
            match order {
                Order::Append(append, reply) => {
                    if append.durable || append.summary.as_ref().is_some_and(|run| run.session.is_some()) {
                        keeping = Keeping::OneFile;
                    }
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
            let _ = reply.send(if together { Ok(()) } else { commit(&mut connection, append) });
        }
        if !appends.is_empty() {
            checkpoints.after_commit(&connection, path);
        }
        if let Some(reply) = closing {
            checkpoints.stop();
            let is_short = || file::beside(path, "-wal").metadata().is_ok_and(|log| log.len() <= MAX_LOG_LEFT);
            let _ = connection
                .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keeping == Keeping::WithLog && is_short());
            let _ = reply.send(connection.close().map_err(|(_, error)| error.into()));
            return;
        }
    }
}

fn commit(connection: &mut Connection, appends: &[Append]) -> Result<(), Error> {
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

//! Deleting runs so that their text leaves the disk, without holding up other processes.
//!
//! `secure_delete` overwrites a deleted row, but SQLite may have left a copy where it once moved
//! the row from. Only rewriting the file removes those copies. That blocks every writer, so it
//! waits until one process has the store to itself.

use std::time::{Duration, Instant};

use rusqlite::{Connection, TransactionBehavior};

use super::error::SqliteError;
use super::queries::{self, BUSY_TIMEOUT};
use super::run_index;
use crate::journal::RunId;
use crate::store::{Erased, KvEntry, kv_owners};

/// The key of the entry that marks the file as due to be rewritten.
const REWRITE_KEY: &str = "rewrite";
/// The limit on one attempt to empty the log. It is short, as writers wait during it.
const LOG_ATTEMPT_TIMEOUT: Duration = Duration::from_millis(20);
/// The limit on all attempts to empty the log.
const LOG_TIMEOUT: Duration = Duration::from_secs(5);

/// Deletes the runs with their index and key-value entries, and marks the file as due to be rewritten.
pub(super) fn delete(connection: &mut Connection, runs: &[RunId]) -> Result<(), SqliteError> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;

    for run in runs {
        run_index::remove(&transaction, run)?;
        transaction
            .prepare_cached("DELETE FROM journal WHERE run = ?")?
            .execute([run.as_str()])?;
        transaction
            .prepare_cached("DELETE FROM runs WHERE id = ?")?
            .execute([run.as_str()])?;
    }
    for owner in kv_owners(runs) {
        let sql = "DELETE FROM notes WHERE run = ?1 \
            AND NOT EXISTS (SELECT 1 FROM runs WHERE id > ?1 AND id < ?1 || '~')";
        transaction.prepare_cached(sql)?.execute([owner])?;
    }

    queries::kv_set(&transaction, REWRITE_KEY, &KvEntry::default())?;
    Ok(transaction.commit()?)
}

/// Deletes unused definitions, and erases deleted text from the disk. Returns None if a reader
/// keeps the old pages from being overwritten.
pub(super) fn erase_deleted(connection: &mut Connection) -> Result<Option<Erased>, SqliteError> {
    const UNUSED: &str =
        "FROM definitions WHERE hash NOT IN (SELECT summary ->> 'definition' FROM runs)";

    // This reads every run, so the write lock is taken only if there is something to delete.
    if connection
        .prepare(&format!("SELECT 1 {UNUSED}"))?
        .exists([])?
    {
        connection.execute(&format!("DELETE {UNUSED}"), [])?;
    }

    if queries::kv_get(connection, REWRITE_KEY)?.is_some() {
        run_index::erase_deleted_terms(connection)?;
    }

    if rewrite_if_due(connection)? {
        return Ok(Some(Erased::Fully));
    }
    Ok(empty_log(connection)?.then_some(Erased::InPlace))
}

/// Rewrites the file if a deletion has made that due. Returns false if it is still due, because the
/// file is in use or the disk is too full.
pub(super) fn rewrite_if_due(connection: &Connection) -> Result<bool, SqliteError> {
    if queries::kv_get(connection, REWRITE_KEY)?.is_none() {
        return Ok(true);
    }

    connection.busy_timeout(Duration::ZERO)?;
    let rewritten = connection.execute_batch(&format!(
        "PRAGMA locking_mode = EXCLUSIVE; VACUUM; \
         DELETE FROM notes WHERE key = '{REWRITE_KEY}'; PRAGMA wal_checkpoint(TRUNCATE)"
    ));

    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.execute_batch("PRAGMA locking_mode = NORMAL; SELECT 1 FROM notes LIMIT 1")?;
    Ok(rewritten.is_ok())
}

/// Truncates the write-ahead log, which holds old copies of pages. Returns whether that succeeded.
fn empty_log(connection: &Connection) -> Result<bool, SqliteError> {
    // A checkpoint says in its result, and not by an error, that it was blocked.
    let is_blocked = |mode: &str| {
        connection.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| {
            row.get::<_, bool>(0)
        })
    };

    connection.busy_timeout(LOG_ATTEMPT_TIMEOUT)?;
    let started = Instant::now();
    let mut is_empty = false;

    while !is_empty && started.elapsed() < LOG_TIMEOUT {
        // A passive checkpoint blocks nobody, and leaves little for the truncating one to do.
        is_blocked("PASSIVE")?;
        is_empty = !is_blocked("TRUNCATE")?;
        if !is_empty {
            std::thread::sleep(LOG_ATTEMPT_TIMEOUT * 5);
        }
    }

    connection.busy_timeout(BUSY_TIMEOUT)?;
    Ok(is_empty)
}

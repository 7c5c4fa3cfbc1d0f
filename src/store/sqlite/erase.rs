//! Deleting runs so that their text leaves the disk, without holding up other processes.
//!
//! `secure_delete` overwrites a deleted row, but SQLite may have left a copy where it once moved the row from. Only
//! rewriting the file removes those. That blocks every writer, so it waits until one process has the store alone.

use std::time::{Duration, Instant};

use rusqlite::{Connection, TransactionBehavior};

use super::{SqliteError, file, queries};
use crate::store::{Erased, KvEntry, note_owners};

/// The note that says that the file is due to be rewritten.
const REWRITE: &str = "rewrite";
/// Writers wait while the log is emptied, so each try is short.
const LOG_TRY: Duration = Duration::from_millis(20);
const LOG_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) fn delete(connection: &mut Connection, runs: &[String]) -> Result<(), SqliteError> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;

    for run in runs {
        transaction
            .prepare_cached("DELETE FROM journal WHERE run = ?")?
            .execute([run])?;
        transaction
            .prepare_cached("DELETE FROM runs WHERE id = ?")?
            .execute([run])?;
    }
    for owner in note_owners(runs) {
        let sql = "DELETE FROM notes WHERE run = ?1 AND NOT EXISTS (SELECT 1 FROM runs WHERE id > ?1 AND id < ?1 || '~')";
        transaction.prepare_cached(sql)?.execute([owner])?;
    }

    queries::kv_set(&transaction, REWRITE, &KvEntry::default())?;
    Ok(transaction.commit()?)
}

/// None if a reader keeps the old pages from being overwritten.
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

    if rewrite_if_due(connection)? {
        return Ok(Some(Erased::Fully));
    }
    Ok(empty_log(connection)?.then_some(Erased::InPlace))
}

/// Returns false if the file is still due to be rewritten, because it is in use or the disk is too full.
pub(super) fn rewrite_if_due(connection: &Connection) -> Result<bool, SqliteError> {
    if queries::kv_get(connection, REWRITE)?.is_none() {
        return Ok(true);
    }

    connection.busy_timeout(Duration::ZERO)?;
    let rewritten = connection.execute_batch(&format!(
        "PRAGMA locking_mode = EXCLUSIVE; VACUUM; DELETE FROM notes WHERE key = '{REWRITE}'; PRAGMA wal_checkpoint(TRUNCATE)"
    ));

    connection.busy_timeout(file::BUSY_TIMEOUT)?;
    connection.execute_batch("PRAGMA locking_mode = NORMAL; SELECT 1 FROM notes LIMIT 1")?;
    Ok(rewritten.is_ok())
}

/// The log holds old copies of pages. Returns whether it could be emptied.
fn empty_log(connection: &Connection) -> Result<bool, SqliteError> {
    // A checkpoint says in its result, and not by an error, that it was blocked.
    let is_blocked = |mode: &str| {
        connection.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| {
            row.get::<_, bool>(0)
        })
    };

    connection.busy_timeout(LOG_TRY)?;
    let since = Instant::now();
    let mut is_empty = false;

    while !is_empty && since.elapsed() < LOG_TIMEOUT {
        // This one blocks nobody, and leaves little for the next to do.
        is_blocked("PASSIVE")?;
        is_empty = !is_blocked("TRUNCATE")?;
        if !is_empty {
            std::thread::sleep(LOG_TRY * 5);
        }
    }

    connection.busy_timeout(file::BUSY_TIMEOUT)?;
    Ok(is_empty)
}

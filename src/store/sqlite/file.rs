//! Creating, opening and closing the database file. Nothing is written to an existing file until
//! it is known to be a store.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use super::error::SqliteError;
use super::locks::Locks;
use super::paths::with_suffix;
use super::{erase, queries, run_index};
use crate::os;
use crate::store::FORMAT;
use crate::store::search::UNINDEXED_KEY;

/// The `application_id` that marks a file as a store: "crum" in ASCII.
const APPLICATION_ID: i64 = 0x6372_756d;
/// How long to sleep between attempts to take a lock.
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Creates the schema. A row of `journal` holds the entries of one append, so that a turn costs one
/// row.
const TABLES: &str = "
    CREATE TABLE runs (id TEXT PRIMARY KEY, team TEXT, session TEXT, \
        state INTEGER NOT NULL, summary TEXT NOT NULL) WITHOUT ROWID;
    CREATE INDEX sessions ON runs (session, team) WHERE session IS NOT NULL;
    CREATE INDEX open_runs ON runs (state) WHERE state > 0;
    CREATE TABLE journal (run TEXT NOT NULL, after INTEGER NOT NULL, lines TEXT NOT NULL, \
        UNIQUE (run, after));
    CREATE TABLE definitions (hash TEXT PRIMARY KEY, files TEXT NOT NULL);
    CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL, run TEXT NOT NULL) WITHOUT ROWID;
    CREATE INDEX notes_of_runs ON notes (run);";

/// Migrates from format 1, in which a key-value entry names its run at the start of its value. An
/// entry that names none is assigned to the latest run.
const FROM_FORMAT_1: &str = "
    ALTER TABLE notes ADD COLUMN run TEXT NOT NULL DEFAULT '';
    UPDATE notes SET run = substr(value, 1, instr(value, ' ') - 1), \
        value = substr(value, instr(value, ' ') + 1)
        WHERE key NOT LIKE 'exchange %';
    UPDATE notes SET run = coalesce((SELECT max(id) FROM runs), '') WHERE key LIKE 'exchange %';
    UPDATE notes SET value = 'under way' WHERE key LIKE 'batch %';
    CREATE INDEX notes_of_runs ON notes (run);";

/// Opens the store at `path`, creating or migrating it if needed.
pub(super) fn open(path: &Path, locks: &Arc<Locks>) -> Result<Connection, SqliteError> {
    create_if_missing(path, locks)?;
    check_header(path)?;

    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(queries::BUSY_TIMEOUT)?;

    // A checkpoint on close would write to a file that may turn out not to be ours.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    ensure_format(&mut connection)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;

    connection.execute_batch(
        "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 4000; PRAGMA secure_delete = ON",
    )?;
    queries::prepare(&connection)?;
    Ok(connection)
}

/// Creates the file if it is missing or empty, or waits while another process does.
fn create_if_missing(path: &Path, locks: &Arc<Locks>) -> Result<(), SqliteError> {
    let is_missing = || path.metadata().map_or(true, |file| file.len() == 0);
    while is_missing() {
        match locks.try_lock("creation")? {
            Some(_guard) if is_missing() => create(path)?,
            _ => std::thread::sleep(LOCK_POLL_INTERVAL),
        }
    }
    Ok(())
}

/// Checks for SQLite's magic bytes by reading the file directly. The write-ahead log may hold a
/// copy of the first page, which would hide damage to the file itself.
fn check_header(path: &Path) -> Result<(), SqliteError> {
    let mut file = std::fs::File::open(path)?;
    let mut magic = [0; 16];
    if file.read_exact(&mut magic).is_err() || magic != *b"SQLite format 3\0" {
        return Err(SqliteError::NotAStore);
    }
    Ok(())
}

/// Checks that the database is a store, and migrates it if it has an older format.
fn ensure_format(connection: &mut Connection) -> Result<(), SqliteError> {
    let application_id = read_pragma(connection, "application_id")?;
    let format = read_pragma(connection, "user_version")?;
    if application_id != APPLICATION_ID {
        return Err(SqliteError::NotAStore);
    }

    match format {
        FORMAT => Ok(()),
        1..FORMAT => migrate(connection),
        _ if format > FORMAT => Err(SqliteError::NewerFormat(format)),
        _ => Err(SqliteError::NotAStore),
    }
}

fn read_pragma(connection: &Connection, name: &str) -> Result<i64, SqliteError> {
    let value = connection.pragma_query_value(None, name, |row| row.get(0));
    value.map_err(|error| match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => SqliteError::NotAStore,
        _ => error.into(),
    })
}

fn migrate(connection: &mut Connection) -> Result<(), SqliteError> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;

    // Another process may have done it while this one waited.
    let format = read_pragma(&transaction, "user_version")?;
    if format < 2 {
        transaction.execute_batch(FROM_FORMAT_1)?;
    }

    // The first search fills the index, so that no run waits for that.
    if format < 3 {
        transaction.execute_batch(run_index::TABLES)?;
        transaction.execute("INSERT INTO notes VALUES (?, '~', '')", [UNINDEXED_KEY])?;
        transaction.pragma_update(None, "user_version", FORMAT)?;
    }
    Ok(transaction.commit()?)
}

/// Closes the connection, after rewriting the file if that is due.
///
/// SQLite moves the log into the file when the last connection closes. Two that close at once
/// would each leave that to the other, so they take turns.
pub(super) fn close(connection: Connection, locks: &Arc<Locks>) -> Result<(), SqliteError> {
    let _guard = loop {
        match locks.try_lock("closing")? {
            Some(guard) => break guard,
            None => std::thread::sleep(LOCK_POLL_INTERVAL),
        }
    };

    erase::rewrite_if_due(&connection)?;
    connection.close().map_err(|(_, error)| error.into())
}

/// Builds the file under another name, so that nobody ever sees half of it.
fn create(path: &Path) -> Result<(), SqliteError> {
    let temporary = with_suffix(path, "-new");
    let file = os::private_file()
        .create(true)
        .truncate(true)
        .open(&temporary)?;
    Connection::open(&temporary)?.execute_batch(&format!(
        "PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF;
         BEGIN; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}; \
         {TABLES} {} COMMIT;
         PRAGMA journal_mode = WAL;",
        run_index::TABLES
    ))?;
    file.sync_all()?;

    // A log that outlived a deleted store would be read as part of this one.
    for leftover in ["-wal", "-shm"] {
        let _ = std::fs::remove_file(with_suffix(path, leftover));
    }
    Ok(std::fs::rename(temporary, path)?)
}

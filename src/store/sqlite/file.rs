//! Creating the file, and making sure that it is ours before anything is written to it.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use super::SqliteError;
use super::locks::Locks;
use crate::os;
use crate::store::FORMAT;

/// "crum" in ASCII.
const APPLICATION: i64 = 0x6372_756d;
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(120);

/// A row of `journal` holds the entries of one append, so that a turn costs one row.
const TABLES: &str = "
    CREATE TABLE runs (id TEXT PRIMARY KEY, team TEXT, session TEXT, state INTEGER NOT NULL, summary TEXT NOT NULL) WITHOUT ROWID;
    CREATE INDEX sessions ON runs (session, team) WHERE session IS NOT NULL;
    CREATE INDEX open_runs ON runs (state) WHERE state > 0;
    CREATE TABLE journal (run TEXT NOT NULL, after INTEGER NOT NULL, lines TEXT NOT NULL, UNIQUE (run, after));
    CREATE TABLE definitions (hash TEXT PRIMARY KEY, files TEXT NOT NULL);
    CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL, run TEXT NOT NULL) WITHOUT ROWID;
    CREATE INDEX notes_of_runs ON notes (run);";

/// A note of format 1 names its run at the start of its value. One that names none is given to the latest run.
const FROM_FORMAT_1: &str = "
    ALTER TABLE notes ADD COLUMN run TEXT NOT NULL DEFAULT '';
    UPDATE notes SET run = substr(value, 1, instr(value, ' ') - 1), value = substr(value, instr(value, ' ') + 1)
        WHERE key NOT LIKE 'exchange %';
    UPDATE notes SET run = coalesce((SELECT max(id) FROM runs), '') WHERE key LIKE 'exchange %';
    UPDATE notes SET value = 'under way' WHERE key LIKE 'batch %';
    CREATE INDEX notes_of_runs ON notes (run);
    PRAGMA user_version = 2;";

/// The file's real path, so that all its users agree on where its locks are.
pub(super) fn locate(named: &Path) -> io::Result<PathBuf> {
    if let Ok(path) = named.canonicalize() {
        return if path.is_file() {
            Ok(path)
        } else {
            Err(io::Error::other("it is not a file"))
        };
    }
    let path = std::path::absolute(named)?;
    os::create_private_folder(path.parent().unwrap_or(&path))?;
    Ok(path)
}

pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub(super) fn open(path: &Path, locks: &Arc<Locks>) -> Result<Connection, SqliteError> {
    let is_missing = || path.metadata().map_or(true, |file| file.len() == 0);
    while is_missing() {
        match locks.take("creation")? {
            Some(_held) if is_missing() => create(path)?,
            _ => std::thread::sleep(Duration::from_millis(1)),
        }
    }
    // The log may hold a copy of the first page, which would hide damage to the file itself.
    let mut magic = [0; 16];
    if std::fs::File::open(path)?.read_exact(&mut magic).is_err() || magic != *b"SQLite format 3\0"
    {
        return Err(SqliteError::Foreign);
    }
    let mut connection = Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    let pragma =
        |name: &str| match connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0)) {
            Err(error)
                if matches!(
                    error.sqlite_error_code(),
                    Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt)
                ) =>
            {
                Err(SqliteError::Foreign)
            }
            other => Ok(other?),
        };
    match (pragma("application_id")?, pragma("user_version")?) {
        (APPLICATION, FORMAT) => {}
        (APPLICATION, 1) => migrate(&mut connection)?,
        (APPLICATION, format) if format > FORMAT => return Err(SqliteError::Newer(format)),
        _ => return Err(SqliteError::Foreign),
    }
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    connection.execute_batch(
        "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 4000; PRAGMA secure_delete = ON",
    )?;
    super::queries::prepare(&connection)?;
    Ok(connection)
}

fn migrate(connection: &mut Connection) -> Result<(), SqliteError> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;

    // Another process may have done it while this one waited.
    if transaction.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0))? == 1 {
        transaction.execute_batch(FROM_FORMAT_1)?;
    }
    Ok(transaction.commit()?)
}

/// SQLite moves the log into the file when the last connection closes. Two that close at once would each leave that
/// to the other, so they take turns.
pub(super) fn close(connection: Connection, locks: &Arc<Locks>) -> Result<(), SqliteError> {
    let _turn = loop {
        match locks.take("closing")? {
            Some(turn) => break turn,
            None => std::thread::sleep(Duration::from_millis(1)),
        }
    };

    super::erase::rewrite_if_due(&connection)?;
    connection.close().map_err(|(_, error)| error.into())
}

/// Builds the file under another name, so that nobody ever sees half of it.
fn create(path: &Path) -> Result<(), SqliteError> {
    let draft = beside(path, "-new");
    let file = os::private_file()
        .create(true)
        .truncate(true)
        .open(&draft)?;
    Connection::open(&draft)?.execute_batch(&format!(
        "PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF;
         BEGIN; PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT}; {TABLES} COMMIT;
         PRAGMA journal_mode = WAL;"
    ))?;
    file.sync_all()?;
    // A log that outlived a deleted store would be read as part of this one.
    for leftover in ["-wal", "-shm"] {
        let _ = std::fs::remove_file(beside(path, leftover));
    }
    Ok(std::fs::rename(draft, path)?)
}

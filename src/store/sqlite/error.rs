//! The ways in which the SQLite store can fail.

use std::path::Path;

use crate::error::{Cause, Error};
use crate::text;

/// A failure of the SQLite store, before the store's path is added to its message.
#[derive(Debug, thiserror::Error)]
pub(super) enum SqliteError {
    /// A file operation failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// SQLite reported an error.
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    /// A stored record is not the JSON that it should be.
    #[error("it is damaged: a record cannot be read ({0})")]
    Json(#[from] serde_json::Error),
    /// The file has this format version, which is newer than this program's.
    #[error("it has format {0}, from a newer crumb-agents; upgrade to open it")]
    NewerFormat(i64),
    /// The file is corrupt, or belongs to another application.
    #[error("it is damaged, or is not a crumb-agents store; it was left as it is")]
    NotAStore,
    /// The journal already has entries at the position of an append.
    #[error("another process has written to this run")]
    WriteConflict,
    /// The writer thread has ended.
    #[error("it is closed")]
    Closed,
}

/// Wraps `error` in a message that names the store at `path`.
pub(super) fn store_error(path: &Path, error: &SqliteError) -> Error {
    Error::store(format!(
        "cannot use the store {}: {error}",
        text::display_path(path)
    ))
    .caused_by(Cause::UnusableStore)
}

//! The user's cache of what is slow to compute, such as vectors. Processes share it.
//!
//! A key is a digest of all that its value depends on, so no entry is ever out of date. Nothing
//! here fails: without a usable cache, everything is computed again.

use std::time::Duration;

use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::os;

const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// One kind of cached value, which has a file of its own.
#[derive(Clone, Copy)]
pub struct Cache {
    /// The file's name.
    pub file: &'static str,
    /// How many entries are kept. The oldest go first.
    pub capacity: u32,
}

impl Cache {
    /// Returns the value of each key, or None where there is none.
    pub async fn get<T>(self, keys: Vec<String>) -> Vec<Option<T>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let count = keys.len();
        let read = tokio::task::spawn_blocking(move || self.read(&keys)).await;

        let mut values = read.ok().flatten().unwrap_or_default();
        values.resize_with(count, || None);
        values
    }

    /// Stores values by their keys.
    pub async fn put<T: Serialize + Send + 'static>(self, entries: Vec<(String, T)>) {
        let _ = tokio::task::spawn_blocking(move || self.write(&entries)).await;
    }

    fn read<T: DeserializeOwned>(self, keys: &[String]) -> Option<Vec<Option<T>>> {
        let mut connection = self.open()?;
        let transaction = connection.transaction().ok()?;
        let mut select = transaction
            .prepare("SELECT value FROM entries WHERE key = ?")
            .ok()?;

        let value_of = |key: &String| {
            let bytes: Vec<u8> = select.query_row([key], |row| row.get(0)).ok()?;
            postcard::from_bytes(&bytes).ok()
        };
        Some(keys.iter().map(value_of).collect())
    }

    fn write<T: Serialize>(self, entries: &[(String, T)]) -> Option<()> {
        let mut connection = self.open()?;
        let transaction = connection
            .transaction_with_behavior(TransactionBehavior::Immediate)
            .ok()?;
        let create = "CREATE TABLE IF NOT EXISTS entries (key TEXT UNIQUE, value BLOB)";
        transaction.execute(create, []).ok()?;

        for (key, value) in entries {
            let bytes = postcard::to_stdvec(value).ok()?;
            let mut insert = transaction
                .prepare_cached("REPLACE INTO entries VALUES (?, ?)")
                .ok()?;
            insert.execute((key, bytes)).ok()?;
        }

        let evict = "DELETE FROM entries WHERE rowid <= (SELECT max(rowid) FROM entries) - ?";
        transaction.execute(evict, [self.capacity]).ok()?;
        transaction.commit().ok()
    }

    fn open(self) -> Option<Connection> {
        let folder = os::cache_folder().ok()?;
        os::create_private_folder(&folder).ok()?;

        let path = folder.join(self.file);
        let connection = Connection::open(&path).ok()?;
        connection.busy_timeout(BUSY_TIMEOUT).ok()?;

        // A damaged file is removed, so that the next use begins a new one.
        let schema = connection.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()));
        if schema.is_err_and(|error| is_damage(&error)) {
            let _ = std::fs::remove_file(path);
            return None;
        }
        Some(connection)
    }
}

/// Returns whether an error means that a database's file is damaged.
pub fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(
        error.sqlite_error_code(),
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt)
    )
}

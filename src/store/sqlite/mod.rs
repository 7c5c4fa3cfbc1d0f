//! The store as one SQLite file, which many processes can share.

mod checkpoints;
mod erase;
mod error;
mod file;
mod locks;
mod paths;
mod queries;
mod run_index;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, mpsc};

use async_trait::async_trait;
use rusqlite::Connection;
use tokio::sync::oneshot;

use self::error::{SqliteError, store_error};
use self::locks::Locks;
use self::writer::Command;
use super::{
    Append, Claim, Erased, Filter, FoundRun, IndexEntry, KvEntry, Query, RunSummary, Store,
    StoreResult,
};
use crate::error::{Cause, Error};
use crate::journal::{Entry, RunId};
use crate::text;

/// A handle to a SQLite store. All queries run on its writer thread, which owns the connection.
pub(super) struct Sqlite {
    path: PathBuf,
    locks: Arc<Locks>,
    /// The writer thread's queue.
    commands: mpsc::Sender<Command>,
    /// Why the writer thread could not open the file, if it could not.
    open_error: Arc<OnceLock<SqliteError>>,
}

impl Sqlite {
    /// Opens the store at `path`. The file is opened on the writer thread, in parallel with the
    /// rest of start-up, so a problem with it is reported on first use.
    pub fn open(path: &Path) -> StoreResult<Self> {
        Self::start_writer(path).map_err(|error| store_error(path, &error))
    }

    fn start_writer(path: &Path) -> Result<Self, SqliteError> {
        let path = paths::resolve(path)?;
        let locks = Locks::open(&path)?;
        let open_error = Arc::new(OnceLock::new());
        let (commands, queue) = mpsc::channel();
        let store = Self {
            path: path.clone(),
            locks: locks.clone(),
            commands,
            open_error: open_error.clone(),
        };

        let run_writer = move || match file::open(&path, &locks) {
            Ok(connection) => writer::serve(connection, &queue, &path, &locks),
            Err(error) => {
                let _ = open_error.set(error);
            }
        };
        std::thread::Builder::new()
            .name("store".into())
            .spawn(run_writer)?;
        Ok(store)
    }

    /// Sends a command to the writer thread, and waits for its reply.
    async fn send<T>(
        &self,
        make_command: impl FnOnce(oneshot::Sender<Result<T, SqliteError>>) -> Command,
    ) -> StoreResult<T> {
        let (reply, receiver) = oneshot::channel();
        let _ = self.commands.send(make_command(reply));

        let Ok(result) = receiver.await else {
            let error = self.open_error.get().unwrap_or(&SqliteError::Closed);
            return Err(store_error(&self.path, error));
        };
        result.map_err(|error| store_error(&self.path, &error))
    }

    /// Runs `work` on the writer thread, and returns its result.
    async fn with_connection<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, SqliteError> + Send + 'static,
    ) -> StoreResult<T> {
        self.send(|reply| {
            Command::Run(Box::new(|connection| {
                let _ = reply.send(work(connection));
            }))
        })
        .await
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn claim(&self, lock_key: &str) -> StoreResult<Option<Claim>> {
        let guard = self
            .locks
            .try_lock(lock_key)
            .map_err(|error| store_error(&self.path, &error.into()))?;
        Ok(guard.map(|guard| Claim(Box::new(guard))))
    }

    async fn is_claimed(&self, lock_key: &str) -> StoreResult<bool> {
        self.locks
            .is_locked(lock_key)
            .map_err(|error| store_error(&self.path, &error.into()))
    }

    /// Does not check the claim, which cannot lapse while its process lives.
    async fn append(&self, _: &Claim, append: Append) -> StoreResult<()> {
        self.send(|reply| Command::Append(append.into(), reply))
            .await
    }

    async fn entries(&self, filter: Filter) -> StoreResult<Vec<Entry>> {
        self.with_connection(move |connection| queries::entries(connection, &filter))
            .await
    }

    async fn runs(&self, filter: Filter, limit: usize) -> StoreResult<Vec<RunSummary>> {
        self.with_connection(move |connection| queries::runs(connection, &filter, limit))
            .await
    }

    async fn search_index(&self, query: Query, limit: usize) -> StoreResult<Vec<FoundRun>> {
        self.with_connection(move |connection| run_index::search(connection, &query, limit))
            .await
    }

    async fn add_to_index(&self, runs: Vec<(RunSummary, IndexEntry)>) -> StoreResult<()> {
        self.with_connection(move |connection| run_index::add_missing(connection, runs))
            .await
    }

    async fn latest_runs(
        &self,
        team: String,
        sessions: Vec<String>,
    ) -> StoreResult<Vec<RunSummary>> {
        self.with_connection(move |connection| {
            let mut latest = Vec::new();
            for name in sessions {
                let team = team.clone();
                latest.extend(queries::runs(
                    connection,
                    &Filter::Session { team, name },
                    1,
                )?);
            }
            Ok(latest)
        })
        .await
    }

    async fn sessions(&self) -> StoreResult<Vec<(RunSummary, u64)>> {
        self.with_connection(|connection| queries::sessions(connection))
            .await
    }

    async fn definition(&self, hash: &str) -> StoreResult<Option<String>> {
        let hash = hash.to_owned();
        self.with_connection(move |connection| queries::definition(connection, &hash))
            .await
    }

    async fn kv_get(&self, key: &str) -> StoreResult<Option<KvEntry>> {
        let key = key.to_owned();
        self.with_connection(move |connection| queries::kv_get(connection, &key))
            .await
    }

    async fn kv_set(&self, key: &str, entry: KvEntry) -> StoreResult<()> {
        let key = key.to_owned();
        self.with_connection(move |connection| queries::kv_set(connection, &key, &entry))
            .await
    }

    async fn kv_delete_between(&self, after: String, before: String) -> StoreResult<()> {
        self.with_connection(move |connection| {
            connection.execute(
                "DELETE FROM notes WHERE run > ? AND run < ?",
                [after, before],
            )?;
            Ok(())
        })
        .await
    }

    async fn kv_delete_prefixed(&self, prefix: String) -> StoreResult<()> {
        self.with_connection(move |connection| {
            let sql = "DELETE FROM notes WHERE key >= ?1 AND key < ?1 || '~'";
            connection.execute(sql, [prefix])?;
            Ok(())
        })
        .await
    }

    async fn delete(&self, runs: Vec<RunId>) -> StoreResult<()> {
        self.with_connection(move |connection| erase::delete(connection, &runs))
            .await
    }

    async fn erase_deleted(&self) -> StoreResult<Erased> {
        let erased = self.with_connection(erase::erase_deleted).await?;
        erased.ok_or_else(|| {
            Error::store(format!(
                "the runs are deleted, but their text is still in {}, \
                 because another program is reading it. Close that program",
                text::display_path(&self.path)
            ))
            .caused_by(Cause::NotErased)
        })
    }

    fn file(&self) -> Option<PathBuf> {
        Some(self.path.clone())
    }

    async fn close(&self) {
        let _ = self.send(Command::Close).await;
    }
}

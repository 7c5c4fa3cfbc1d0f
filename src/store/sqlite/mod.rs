//! The store as one SQLite file, which many processes can share.

mod checkpoints;
mod erase;
mod file;
mod locks;
mod queries;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, mpsc};

use async_trait::async_trait;
use rusqlite::Connection;
use tokio::sync::oneshot;

use self::locks::Locks;
use self::writer::Order;
use super::{Append, Claim, Erased, Filter, KvEntry, RunSummary, Store, StoreResult};
use crate::error::Error;
use crate::journal::Entry;
use crate::text;

pub(super) struct Sqlite {
    path: PathBuf,
    locks: Arc<Locks>,
    orders: mpsc::Sender<Order>,
    /// Why the file could not be opened.
    refusal: Arc<OnceLock<SqliteError>>,
}

#[derive(Debug, thiserror::Error)]
enum SqliteError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("it is damaged: a record cannot be read ({0})")]
    Json(#[from] serde_json::Error),
    #[error("it has format {0}, from a newer crumb-agents; upgrade to open it")]
    Newer(i64),
    #[error("it is damaged, or is not a crumb-agents store; it was left as it is")]
    Foreign,
    #[error("another process has written to this run")]
    Overtaken,
    #[error("it is closed")]
    Closed,
}

fn failure(path: &Path, error: &SqliteError) -> Error {
    Error::store(format!(
        "cannot use the store {}: {error}\nName another with --store, or use --no-store.",
        text::shown(path)
    ))
}

impl Sqlite {
    /// The file is opened on the store's own thread, beside the rest of start-up, so a fault shows on first use.
    pub fn open(named: &Path) -> StoreResult<Self> {
        let open = || {
            let (path, refusal) = (
                file::locate(named)?,
                Arc::<OnceLock<SqliteError>>::default(),
            );
            let (locks, (orders, queue)) = (Locks::beside(&path)?, mpsc::channel());
            let store = Self {
                path: path.clone(),
                locks: locks.clone(),
                orders,
                refusal: refusal.clone(),
            };
            std::thread::Builder::new()
                .name("store".into())
                .spawn(move || match file::open(&path, &locks) {
                    Ok(connection) => writer::serve(connection, &queue, &path, &locks),
                    Err(error) => drop(refusal.set(error)),
                })?;
            Ok(store)
        };
        open().map_err(|error| failure(named, &error))
    }

    async fn order<T>(
        &self,
        order: impl FnOnce(oneshot::Sender<Result<T, SqliteError>>) -> Order,
    ) -> StoreResult<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.orders.send(order(reply));
        let answer = answer.await.map_err(|_| {
            failure(
                &self.path,
                self.refusal.get().unwrap_or(&SqliteError::Closed),
            )
        })?;
        answer.map_err(|error| failure(&self.path, &error))
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, SqliteError> + Send + 'static,
    ) -> StoreResult<T> {
        self.order(|reply| Order::Other(Box::new(|connection| drop(reply.send(work(connection))))))
            .await
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn claim(&self, lock_key: &str) -> StoreResult<Option<Claim>> {
        let held = self
            .locks
            .take(lock_key)
            .map_err(|error| failure(&self.path, &error.into()))?;
        Ok(held.map(|held| Claim(Box::new(held))))
    }

    async fn is_claimed(&self, lock_key: &str) -> StoreResult<bool> {
        self.locks
            .is_taken(lock_key)
            .map_err(|error| failure(&self.path, &error.into()))
    }

    /// A claim on this machine cannot lapse while its process lives.
    async fn append(&self, _: &Claim, append: Append) -> StoreResult<()> {
        self.order(|reply| Order::Append(append.into(), reply))
            .await
    }

    async fn entries(&self, filter: Filter) -> StoreResult<Vec<Entry>> {
        self.with(move |connection| queries::entries(connection, &filter))
            .await
    }

    async fn runs(&self, filter: Filter, most: usize) -> StoreResult<Vec<RunSummary>> {
        self.with(move |connection| queries::runs(connection, &filter, most))
            .await
    }

    async fn sessions(&self) -> StoreResult<Vec<(RunSummary, u64)>> {
        self.with(|connection| queries::sessions(connection)).await
    }

    async fn definition(&self, hash: &str) -> StoreResult<Option<String>> {
        let hash = hash.to_owned();
        self.with(move |connection| queries::definition(connection, &hash))
            .await
    }

    async fn kv_get(&self, key: &str) -> StoreResult<Option<KvEntry>> {
        let key = key.to_owned();
        self.with(move |connection| queries::kv_get(connection, &key))
            .await
    }

    async fn kv_set(&self, key: &str, note: KvEntry) -> StoreResult<()> {
        let key = key.to_owned();
        self.with(move |connection| queries::kv_set(connection, &key, &note))
            .await
    }

    async fn delete(&self, runs: Vec<String>) -> StoreResult<()> {
        self.with(move |connection| erase::delete(connection, &runs))
            .await
    }

    async fn erase_deleted(&self) -> StoreResult<Erased> {
        let erased = self.with(erase::erase_deleted).await?;
        erased.ok_or_else(|| {
            Error::store(format!(
                "the runs are deleted, but their text is still in {}, because another program is reading it. \
                 Close that program, and run `crumb-agents runs` to finish the job",
                text::shown(&self.path)
            ))
        })
    }

    fn file(&self) -> Option<PathBuf> {
        Some(self.path.clone())
    }

    async fn close(&self) {
        let _ = self.order(Order::Close).await;
    }
}

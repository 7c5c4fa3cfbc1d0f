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
use super::{Append, Claim, Erased, Filter, Note, Store, Stored, Summary};
use crate::failure::{Failure, Kind};
use crate::run::Entry;
use crate::text;

pub(super) struct Sqlite {
    path: PathBuf,
    locks: Arc<Locks>,
    orders: mpsc::Sender<Order>,
    /// Why the file could not be opened.
    refusal: Arc<OnceLock<Error>>,
}

#[derive(Debug, thiserror::Error)]
enum Error {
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

fn failure(path: &Path, error: &Error) -> Failure {
    Kind::Store.because(format!(
        "cannot use the store {}: {error}\nName another with --store, or use --no-store.",
        text::shown(path)
    ))
}

impl Sqlite {
    /// The file is opened on the store's own thread, beside the rest of start-up, so a fault shows on first use.
    pub fn open(named: &Path) -> Stored<Self> {
        let open = || {
            let (path, refusal) = (file::locate(named)?, Arc::<OnceLock<Error>>::default());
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
        order: impl FnOnce(oneshot::Sender<Result<T, Error>>) -> Order,
    ) -> Stored<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.orders.send(order(reply));
        let answer = answer
            .await
            .map_err(|_| failure(&self.path, self.refusal.get().unwrap_or(&Error::Closed)))?;
        answer.map_err(|error| failure(&self.path, &error))
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, Error> + Send + 'static,
    ) -> Stored<T> {
        self.order(|reply| Order::Other(Box::new(|connection| drop(reply.send(work(connection))))))
            .await
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn claim(&self, subject: &str) -> Stored<Option<Claim>> {
        let held = self
            .locks
            .take(subject)
            .map_err(|error| failure(&self.path, &error.into()))?;
        Ok(held.map(|held| Claim(Box::new(held))))
    }

    async fn is_claimed(&self, subject: &str) -> Stored<bool> {
        self.locks
            .is_taken(subject)
            .map_err(|error| failure(&self.path, &error.into()))
    }

    /// A claim on this machine cannot lapse while its process lives.
    async fn append(&self, _: &Claim, append: Append) -> Stored<()> {
        self.order(|reply| Order::Append(append.into(), reply))
            .await
    }

    async fn entries(&self, filter: Filter) -> Stored<Vec<Entry>> {
        self.with(move |connection| queries::entries(connection, &filter))
            .await
    }

    async fn runs(&self, filter: Filter, most: usize) -> Stored<Vec<Summary>> {
        self.with(move |connection| queries::runs(connection, &filter, most))
            .await
    }

    async fn sessions(&self) -> Stored<Vec<(Summary, u64)>> {
        self.with(|connection| queries::sessions(connection)).await
    }

    async fn definition(&self, hash: &str) -> Stored<Option<String>> {
        let hash = hash.to_owned();
        self.with(move |connection| queries::definition(connection, &hash))
            .await
    }

    async fn note(&self, key: &str) -> Stored<Option<Note>> {
        let key = key.to_owned();
        self.with(move |connection| queries::note(connection, &key))
            .await
    }

    async fn set_note(&self, key: &str, note: Note) -> Stored<()> {
        let key = key.to_owned();
        self.with(move |connection| queries::set_note(connection, &key, &note))
            .await
    }

    async fn delete(&self, runs: Vec<String>) -> Stored<()> {
        self.with(move |connection| erase::delete(connection, &runs))
            .await
    }

    async fn erase_deleted(&self) -> Stored<Erased> {
        let erased = self.with(erase::erase_deleted).await?;
        erased.ok_or_else(|| {
            Kind::Store.because(format!(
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

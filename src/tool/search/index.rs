//! The index of one set of documents: a SQLite file in the user's cache, which processes share.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, Result, Transaction, TransactionBehavior};

use super::ranking::{Hit, PassageId, PassageVectors, Quantized, WordMatches};
use crate::documents::Passage;
use crate::error::Error;
use crate::sync::off_thread;
use crate::words;

const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// An id is never used twice, so one that was read earlier cannot name another passage. The vectors
/// have a table of their own, as they are all read at once.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS files (path TEXT PRIMARY KEY, stamp TEXT, problem TEXT);
    CREATE TABLE IF NOT EXISTS passages (id INTEGER PRIMARY KEY AUTOINCREMENT, path TEXT, heading TEXT, text TEXT);
    CREATE INDEX IF NOT EXISTS passages_by_path ON passages (path);
    CREATE TABLE IF NOT EXISTS vectors (id INTEGER PRIMARY KEY, pieces BLOB);
    CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (
        headings, text, content = '', contentless_delete = 1,
        tokenize = \"porter unicode61 remove_diacritics 2 categories 'L* N* M*'\"
    )";

/// A document that could not be read, in whole or in part.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct UnreadableDocument {
    /// Its path from the team file.
    pub path: String,
    /// What is wrong with it.
    pub problem: String,
}

impl fmt::Display for UnreadableDocument {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "the search cannot read {}: {}",
            self.path, self.problem
        )
    }
}

/// A document that is ready to be stored.
pub(super) struct IndexedFile {
    pub path: String,
    pub stamp: String,
    pub problem: Option<String>,
    /// Its passages, each with the vectors of its pieces.
    pub passages: Vec<(Passage, Vec<Quantized>)>,
}

/// What the index knows of a file.
pub(super) struct KnownFile {
    pub stamp: String,
    pub problem: Option<String>,
}

/// An open index, with a copy in memory of what every query needs.
pub(super) struct Index {
    connection: Connection,
    /// The indexed files, by path.
    pub files: HashMap<String, KnownFile>,
    vectors: Arc<PassageVectors>,
    /// SQLite's count of other processes' changes when the copy was made. It is None if the copy is
    /// out of date.
    copied_version: Option<i64>,
}

impl Index {
    /// Opens the index at `path`. With no path, or no usable file there, it is kept in memory.
    pub async fn open(path: Option<&Path>) -> Result<Arc<Mutex<Self>>, Error> {
        let path = path.map(Path::to_owned);
        let connect = move || {
            let on_disk = path.and_then(|path| connect_or_replace(&path));
            on_disk.map_or_else(|| set_up(Connection::open_in_memory()?), Ok)
        };
        let connection = off_thread(connect).await;
        let connection = connection
            .map_err(|error| Error::tool(format!("cannot make a search index: {error}")))?;

        Ok(Arc::new(Mutex::new(Self {
            connection,
            files: HashMap::new(),
            vectors: Arc::default(),
            copied_version: None,
        })))
    }

    /// Like [`Self::open`], after deleting whatever is at `path`.
    pub async fn open_anew(path: Option<&Path>) -> Result<Arc<Mutex<Self>>, Error> {
        let is_gone = |path: &&Path| std::fs::remove_file(path).is_ok() || !path.exists();
        Self::open(path.filter(is_gone)).await
    }

    /// Copies the files and the vectors into memory again, if they have changed.
    pub fn reload(&mut self) -> Result<()> {
        let transaction = self.connection.transaction()?;
        let version = transaction.query_row("PRAGMA data_version", [], |row| row.get(0))?;
        if self.copied_version == Some(version) {
            return Ok(());
        }

        let mut select = transaction.prepare("SELECT path, stamp, problem FROM files")?;
        let files = select.query_map([], |row| {
            let file = KnownFile {
                stamp: row.get(1)?,
                problem: row.get(2)?,
            };
            Ok((row.get(0)?, file))
        })?;
        self.files = files.collect::<Result<_>>()?;

        let mut select = transaction.prepare("SELECT id, pieces FROM vectors ORDER BY id")?;
        let vectors = select.query_map([], |row| {
            let pieces = postcard::from_bytes(row.get_ref(1)?.as_blob()?);
            Ok((row.get(0)?, pieces.unwrap_or_default()))
        })?;
        self.vectors = Arc::new(vectors.collect::<Result<_>>()?);

        self.copied_version = Some(version);
        Ok(())
    }

    /// Removes the files at `removed`, and stores `indexed` in place of any earlier versions.
    pub fn write(&mut self, removed: &[String], indexed: &[IndexedFile]) -> Result<()> {
        self.copied_version = None;
        let transaction = self
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)?;

        for path in removed.iter().chain(indexed.iter().map(|file| &file.path)) {
            delete_rows(&transaction, path)?;
        }
        for file in indexed {
            insert_rows(&transaction, file)?;
        }
        transaction.commit()
    }

    /// Returns the vectors of every passage.
    pub fn vectors(&self) -> Arc<PassageVectors> {
        self.vectors.clone()
    }

    /// Returns the passages that have a word, each with its BM25 score for it. The word counts twice
    /// in a heading.
    pub fn matches(&self, word: &str) -> Result<WordMatches> {
        let sql = "SELECT rowid, -bm25(words, 2, 1) FROM words WHERE words MATCH ?";
        let mut select = self.connection.prepare_cached(sql)?;

        // The quotes keep a word such as NEAR from being FTS5's own syntax.
        let quoted = format!("\"{word}\"");
        let scores = select.query_map([quoted], |row| Ok((row.get(0)?, row.get(1)?)))?;
        scores.collect()
    }

    /// Returns the passages with these ids, apart from any that have just been removed.
    pub fn hits(&self, ids: &[PassageId]) -> Result<Vec<Hit>> {
        let sql = "SELECT path, heading, text FROM passages WHERE id = ?";
        let mut select = self.connection.prepare_cached(sql)?;

        let mut hits = Vec::new();
        for id in ids {
            let hit = select.query_row([id], |row| {
                Ok(Hit {
                    path: row.get(0)?,
                    heading: row.get(1)?,
                    text: row.get(2)?,
                })
            });
            hits.extend(hit.optional()?);
        }
        Ok(hits)
    }
}

/// Opens the file at `path`, and begins a new one if it is damaged.
fn connect_or_replace(path: &Path) -> Option<Connection> {
    let connect = || set_up(Connection::open(path)?);
    match connect() {
        Err(error) if crate::cache::is_damage(&error) => {
            std::fs::remove_file(path).ok()?;
            connect().ok()
        }
        connected => connected.ok(),
    }
}

fn set_up(connection: Connection) -> Result<Connection> {
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.pragma_update(None, "secure_delete", true)?;
    connection.execute_batch(SCHEMA)?;
    Ok(connection)
}

fn delete_rows(transaction: &Transaction, path: &str) -> Result<()> {
    for sql in [
        "DELETE FROM words WHERE rowid IN (SELECT id FROM passages WHERE path = ?)",
        "DELETE FROM vectors WHERE id IN (SELECT id FROM passages WHERE path = ?)",
        "DELETE FROM passages WHERE path = ?",
        "DELETE FROM files WHERE path = ?",
    ] {
        transaction.prepare_cached(sql)?.execute([path])?;
    }
    Ok(())
}

fn insert_rows(transaction: &Transaction, file: &IndexedFile) -> Result<()> {
    let statement = |sql| transaction.prepare_cached(sql);
    statement("INSERT INTO files VALUES (?, ?, ?)")?.execute((
        &file.path,
        &file.stamp,
        &file.problem,
    ))?;

    for (passage, vectors) in &file.passages {
        let id = statement("INSERT INTO passages VALUES (NULL, ?, ?, ?)")?.insert((
            &file.path,
            &passage.heading,
            &passage.text,
        ))?;

        let pieces = postcard::to_stdvec(vectors).unwrap_or_default();
        statement("INSERT INTO vectors VALUES (?, ?)")?.execute((id, pieces))?;

        let searchable = |text: &str| words::with_word_breaks(&words::with_joined_forms(text));
        let headings = searchable(&passage.context);
        let text = searchable(&passage.plain_text());
        statement("INSERT INTO words (rowid, headings, text) VALUES (?, ?, ?)")?
            .execute((id, headings, text))?;
    }
    Ok(())
}

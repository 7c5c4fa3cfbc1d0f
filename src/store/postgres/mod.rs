//! The store in PostgreSQL, which many machines can share.
//!
//! A run is appended to only over the session that claimed it. Its claim can be taken only once that
//! session has ended, so a process that lost a run cannot write to it, however long it was stalled.

mod session;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use reqwest::Url;
use serde_json::json;
use tokio::sync::Mutex;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use self::session::{Parameter, Session};
use super::{
    Append, Claim, Erased, Filter, KvEntry, RunSummary, Store, StoreResult, UNFINISHED, WAITING,
    note_owners, parse_lines,
};
use crate::error::Error;
use crate::journal::Entry;
use crate::text;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

const CLAIM: &str =
    "INSERT INTO crumb_claims AS old VALUES ($1, $2) ON CONFLICT (subject) DO UPDATE SET owner = $2
    WHERE old.owner <> $2 AND pg_try_advisory_xact_lock_shared(old.owner) RETURNING 1";
const IS_CLAIMED: &str = "SELECT FROM crumb_claims WHERE subject = $1 AND (owner = $2 OR NOT pg_try_advisory_xact_lock_shared(owner))";
const APPEND: &str = "WITH added AS (INSERT INTO crumb_journal VALUES ($1, $2, $3)),
    defined AS (INSERT INTO crumb_definitions SELECT $6, $8 WHERE $8 IS NOT NULL ON CONFLICT DO NOTHING)
    INSERT INTO crumb_runs SELECT $1, $4, $5, $6, $7 WHERE $7 IS NOT NULL ON CONFLICT (id) DO UPDATE SET state = $5, summary = $7";
const DELETE: &str = "WITH lines AS (DELETE FROM crumb_journal WHERE run = ANY($1)),
    notes AS (DELETE FROM crumb_notes WHERE run = ANY($2)
        AND NOT EXISTS (SELECT FROM crumb_runs WHERE id > run AND id < run || '~' AND id <> ALL($1)))
    DELETE FROM crumb_runs WHERE id = ANY($1)";

pub(super) struct Postgres {
    url: Url,
    session: Mutex<Option<Arc<Session>>>,
}

struct Held {
    session: Arc<Session>,
    lock_key: String,
}

impl Drop for Held {
    fn drop(&mut self) {
        let parameters = [words(&self.lock_key), number(&self.session.owner)];
        self.session
            .query(
                "DELETE FROM crumb_claims WHERE subject = $1 AND owner = $2",
                &parameters,
            )
            .now_or_never();
    }
}

fn words(value: &(impl tokio_postgres::types::ToSql + Sync)) -> Parameter<'_> {
    (value, Type::TEXT)
}

fn number(value: &i64) -> Parameter<'_> {
    (value, Type::INT8)
}

/// Names come from callers: of any length, and with characters that a text column cannot hold.
fn key(name: &str) -> String {
    text::digest([name], 26)
}

/// A condition on `$1`, and its value.
fn condition(filter: Filter) -> (String, String) {
    match filter {
        Filter::All => ("true".into(), String::new()),
        Filter::Run(id) => ("id = $1".into(), id.replace('\0', " ")),
        Filter::Session { team, name } => (
            "session = $1".into(),
            key(&super::lock_key(&team, Some(&name), "")),
        ),
        Filter::Batch(id) => ("id > $1 AND id < $1 || '~'".into(), id),
        Filter::SessionName(name) => (
            "session IS NOT NULL AND strpos(summary, $1) > 0".into(),
            format!(r#","session":{},"time":"#, json!(name)),
        ),
        Filter::Waiting => (
            format!("state > 0 AND state & {WAITING} > 0"),
            String::new(),
        ),
        Filter::Unfinished => (
            format!("state > 0 AND state & {UNFINISHED} > 0"),
            String::new(),
        ),
    }
}

impl Postgres {
    pub fn open(url: &str) -> StoreResult<Self> {
        let url = Url::parse(url)
            .ok()
            .filter(|url| matches!(url.scheme(), "postgres" | "postgresql"));
        let url = url.ok_or_else(|| {
            Error::usage("the store must be the path of a SQLite file, or a URL like postgres://user@host/database")
        })?;
        Ok(Self {
            url,
            session: Mutex::default(),
        })
    }

    fn failure(&self, error: impl Into<BoxError>) -> Error {
        let (host, database) = (self.url.host_str().unwrap_or(""), self.url.path());
        Error::store(format!(
            "cannot use the store postgres://{host}{database}: {}",
            text::with_causes(&*error.into())
        ))
    }

    async fn session(&self) -> StoreResult<Arc<Session>> {
        let mut current = self.session.lock().await;
        match current.clone().filter(|session| !session.is_lost()) {
            Some(session) => Ok(session),
            None => Ok(current
                .insert(
                    Session::open(&self.url)
                        .await
                        .map_err(|error| self.failure(error))?,
                )
                .clone()),
        }
    }

    async fn query(&self, sql: &str, parameters: &[Parameter<'_>]) -> StoreResult<Vec<Row>> {
        self.session()
            .await?
            .query(sql, parameters)
            .await
            .map_err(|error| self.failure(error))
    }

    fn summary(&self, row: &Row) -> StoreResult<RunSummary> {
        serde_json::from_str(row.get(0)).map_err(|error| self.failure(error))
    }
}

#[async_trait]
impl Store for Postgres {
    async fn claim(&self, lock_key: &str) -> StoreResult<Option<Claim>> {
        let (session, lock_key) = (self.session().await?, key(lock_key));
        let claiming = tokio::spawn(async move {
            // In a task of its own, a claim is released even if its caller has stopped waiting.
            let rows = session
                .query(CLAIM, &[words(&lock_key), number(&session.owner)])
                .await?;
            Ok::<_, BoxError>(
                (!rows.is_empty()).then(|| Claim(Box::new(Held { session, lock_key }))),
            )
        });
        claiming
            .await
            .map_err(|error| self.failure(error))?
            .map_err(|error| self.failure(error))
    }

    async fn is_claimed(&self, lock_key: &str) -> StoreResult<bool> {
        let session = self.session().await?;
        let rows = session
            .query(IS_CLAIMED, &[words(&key(lock_key)), number(&session.owner)])
            .await;
        Ok(!rows.map_err(|error| self.failure(error))?.is_empty())
    }

    async fn append(&self, claim: &Claim, append: Append) -> StoreResult<()> {
        let held = claim
            .0
            .downcast_ref::<Held>()
            .ok_or_else(|| self.failure("the claim is another store's"))?;
        let (summary, after, files) = (
            append.summary.as_ref(),
            append.after.cast_signed(),
            append.definition.as_deref(),
        );
        let session = summary
            .filter(|run| run.session.is_some())
            .map(|run| key(&run.lock_key()));
        let (state, hash) = (
            summary.map_or(0, RunSummary::state),
            summary.map(|run| &run.definition),
        );
        let json = summary
            .map(serde_json::to_string)
            .transpose()
            .map_err(|error| self.failure(error))?;
        let parameters = [
            words(&append.run),
            number(&after),
            words(&append.lines),
            words(&session),
            number(&state),
            words(&hash),
            words(&json),
            words(&files),
        ];
        held.session
            .query(APPEND, &parameters)
            .await
            .map(drop)
            .map_err(|error| self.failure(error))
    }

    async fn entries(&self, filter: Filter) -> StoreResult<Vec<Entry>> {
        let ((condition, value), mut entries) = (condition(filter), Vec::new());
        let sql = format!(
            "SELECT lines FROM crumb_runs JOIN crumb_journal ON run = id WHERE {condition} ORDER BY id, after"
        );
        for row in self.query(&sql, &[words(&value)]).await? {
            parse_lines(row.get(0), &mut entries).map_err(|error| self.failure(error))?;
        }
        Ok(entries)
    }

    async fn runs(&self, filter: Filter, most: usize) -> StoreResult<Vec<RunSummary>> {
        let ((condition, value), most) = (condition(filter), most.try_into().unwrap_or(i64::MAX));
        let sql =
            format!("SELECT summary FROM crumb_runs WHERE {condition} ORDER BY id DESC LIMIT $2");
        self.query(&sql, &[words(&value), number(&most)])
            .await?
            .iter()
            .map(|row| self.summary(row))
            .collect()
    }

    async fn sessions(&self) -> StoreResult<Vec<(RunSummary, u64)>> {
        let sql = "SELECT summary, runs FROM crumb_runs JOIN (SELECT max(id) AS id, count(*) AS runs FROM crumb_runs
            WHERE session IS NOT NULL GROUP BY session) AS latest USING (id) ORDER BY id DESC";
        self.query(sql, &[])
            .await?
            .iter()
            .map(|row| Ok((self.summary(row)?, row.get::<_, i64>(1).cast_unsigned())))
            .collect()
    }

    async fn definition(&self, hash: &str) -> StoreResult<Option<String>> {
        let rows = self
            .query(
                "SELECT files FROM crumb_definitions WHERE hash = $1",
                &[words(&hash)],
            )
            .await?;
        Ok(rows.first().map(|row| row.get(0)))
    }

    async fn kv_get(&self, key: &str) -> StoreResult<Option<KvEntry>> {
        let rows = self
            .query(
                "SELECT run, value FROM crumb_notes WHERE key = $1",
                &[words(&key)],
            )
            .await?;
        Ok(rows.first().map(|row| KvEntry {
            run: row.get(0),
            value: row.get(1),
        }))
    }

    async fn kv_set(&self, key: &str, note: KvEntry) -> StoreResult<()> {
        let sql = "INSERT INTO crumb_notes VALUES ($1, $2, $3) ON CONFLICT (key) DO UPDATE SET value = $2, run = $3";
        self.query(sql, &[words(&key), words(&note.value), words(&note.run)])
            .await
            .map(drop)
    }

    async fn delete(&self, runs: Vec<String>) -> StoreResult<()> {
        self.query(
            DELETE,
            &[
                (&runs, Type::TEXT_ARRAY),
                (&note_owners(&runs), Type::TEXT_ARRAY),
            ],
        )
        .await
        .map(drop)
    }

    /// The files are the database server's business.
    async fn erase_deleted(&self) -> StoreResult<Erased> {
        self.query(
            "DELETE FROM crumb_definitions WHERE hash NOT IN (SELECT definition FROM crumb_runs)",
            &[],
        )
        .await?;
        Ok(Erased::Fully)
    }

    fn file(&self) -> Option<std::path::PathBuf> {
        None
    }

    /// Waits for the releases that are on their way, so that the next command finds its session free.
    async fn close(&self) {
        if let Some(session) = self.session.lock().await.take() {
            let _ = session.query("SELECT pg_advisory_unlock_all()", &[]).await;
        }
    }
}

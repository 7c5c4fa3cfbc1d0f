//! The PostgreSQL store, which many machines can share.
//!
//! A run is appended to only over the database session that claimed it. Its claim can be taken
//! only once that session has ended, so a process that lost a run cannot write to it, however long
//! it was stalled.

mod run_index;
mod session;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use reqwest::Url;
use serde_json::json;
use tokio::sync::Mutex;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use self::session::{BoxError, Parameter, Session, int_param, text_param};
use super::{
    Append, Claim, Erased, Filter, FoundRun, HOLDING, IndexEntry, KvEntry, OWN_BITS, Query,
    RunSummary, Store, StoreResult, TAKEN, UNFINISHED, WAITING, kv_owners, parse_lines,
};
use crate::error::Error;
use crate::journal::{Entry, RunId};
use crate::text;

/// Claims key `$1` for owner `$2`, and returns a row on success. An existing claim is taken over
/// only if its owner's advisory lock is free, which means that its session has ended.
const CLAIM: &str =
    "INSERT INTO crumb_claims AS old VALUES ($1, $2) ON CONFLICT (subject) DO UPDATE SET owner = $2
    WHERE old.owner <> $2 AND pg_try_advisory_xact_lock_shared(old.owner) RETURNING 1";
/// Returns a row if key `$1` is claimed by this session (`$2`) or by another live one.
const IS_CLAIMED: &str = "SELECT FROM crumb_claims WHERE subject = $1 \
    AND (owner = $2 OR NOT pg_try_advisory_xact_lock_shared(owner))";
/// Writes journal lines and, if they are given, the definition and the run's summary. With a
/// summary, it also sets the run's index entry, or removes it if none is given. A session's earlier
/// runs keep only the bits `$12` of their state.
const APPEND: &str = "WITH added AS (INSERT INTO crumb_journal VALUES ($1, $2, $3)),
    defined AS (INSERT INTO crumb_definitions SELECT $6, $8 WHERE $8 IS NOT NULL \
        ON CONFLICT DO NOTHING),
    cleared AS (UPDATE crumb_runs SET state = state & $12 \
        WHERE $2 = 0 AND state > 0 AND state > $12 AND session = $4 AND id <> $1),
    unindexed AS (DELETE FROM crumb_run_index WHERE run = $1 AND $7 IS NOT NULL AND $11 IS NULL),
    indexed AS (INSERT INTO crumb_run_index SELECT $1, $9, array_to_tsvector($10), $11 \
        WHERE $11 IS NOT NULL \
        ON CONFLICT (run) DO UPDATE SET terms = excluded.terms, totals = excluded.totals)
    INSERT INTO crumb_runs SELECT $1, $4, $5, $6, $7 WHERE $7 IS NOT NULL \
        ON CONFLICT (id) DO UPDATE SET state = $5, summary = $7";
/// Deletes runs `$1`, and the key-value entries of owners `$2` that have no batch rows left.
const DELETE: &str = "WITH lines AS (DELETE FROM crumb_journal WHERE run = ANY($1)),
    indexed AS (DELETE FROM crumb_run_index WHERE run = ANY($1)),
    notes AS (DELETE FROM crumb_notes WHERE run = ANY($2)
        AND NOT EXISTS (SELECT FROM crumb_runs WHERE id > run AND id < run || '~' \
            AND id <> ALL($1)))
    DELETE FROM crumb_runs WHERE id = ANY($1)";

/// A store in a PostgreSQL database.
pub(super) struct Postgres {
    url: Url,
    /// The current session. It is opened on first use, and again after it is lost.
    session: Mutex<Option<Arc<Session>>>,
}

/// The contents of a [`Claim`]. Dropping it deletes the claim's row.
struct ClaimGuard {
    /// The session that made the claim, over which all of the run's appends go.
    session: Arc<Session>,
    lock_key: String,
}

impl Drop for ClaimGuard {
    fn drop(&mut self) {
        let parameters = [text_param(&self.lock_key), int_param(&self.session.owner)];

        // One poll sends the statement, and nothing needs its result.
        self.session
            .query(
                "DELETE FROM crumb_claims WHERE subject = $1 AND owner = $2",
                &parameters,
            )
            .now_or_never();
    }
}

/// Hashes a name for use as a key. Names come from callers, so they can be of any length and have
/// characters that a text column cannot hold.
fn hashed_key(name: &str) -> String {
    text::digest([name], 26)
}

/// Returns the value of the `session` column of a session's runs.
fn session_key(team: &str, name: &str) -> String {
    hashed_key(&super::lock_key(team, Some(name), ""))
}

/// Returns the SQL condition for `filter`, and the value to bind to its `$1`.
fn condition(filter: Filter) -> (String, String) {
    match filter {
        Filter::All => ("true".into(), String::new()),
        Filter::Run(id) => ("id = $1".into(), id.replace('\0', " ")),
        Filter::Before(id) => ("id < $1".into(), id),
        Filter::Session { team, name } => ("session = $1".into(), session_key(&team, &name)),
        Filter::Batch(id) => ("id > $1 AND id < $1 || '~'".into(), id),
        Filter::SessionName(name) => (
            "session IS NOT NULL AND strpos(summary, $1) > 0".into(),
            format!(r#","session":{},"time":"#, json!(name)),
        ),
        Filter::Waiting => in_state(WAITING),
        Filter::Taken => in_state(TAKEN),
        Filter::Holding => in_state(HOLDING),
        Filter::Unfinished => in_state(UNFINISHED),
    }
}

/// Returns the condition that a run's `state` column has `bit` set, which needs no value.
fn in_state(bit: i64) -> (String, String) {
    (format!("state > 0 AND state & {bit} > 0"), String::new())
}

/// Claims a hashed key for `session`. Returns None if the key already has a live owner.
async fn try_claim(session: Arc<Session>, lock_key: String) -> Result<Option<Claim>, BoxError> {
    let rows = session
        .query(CLAIM, &[text_param(&lock_key), int_param(&session.owner)])
        .await?;
    if rows.is_empty() {
        return Ok(None);
    }
    Ok(Some(Claim(Box::new(ClaimGuard { session, lock_key }))))
}

impl Postgres {
    /// Checks the URL. The connection is made on first use.
    pub fn open(url: &str) -> StoreResult<Self> {
        match Url::parse(url) {
            Ok(url) if matches!(url.scheme(), "postgres" | "postgresql") => Ok(Self {
                url,
                session: Mutex::default(),
            }),
            _ => Err(Error::usage(
                "the store must be the path of a SQLite file, \
                 or a URL like postgres://user@host/database",
            )),
        }
    }

    /// Wraps `error` in a message that names the store without its credentials.
    fn store_error(&self, error: impl Into<BoxError>) -> Error {
        let host = self.url.host_str().unwrap_or("");
        let database = self.url.path();
        Error::store(format!(
            "cannot use the store postgres://{host}{database}: {}",
            text::with_causes(&*error.into())
        ))
    }

    /// Returns the current session, or opens one if there is none or it was lost.
    async fn session(&self) -> StoreResult<Arc<Session>> {
        let mut current = self.session.lock().await;
        if let Some(session) = &*current
            && !session.is_lost()
        {
            return Ok(session.clone());
        }

        let session = Session::open(&self.url)
            .await
            .map_err(|error| self.store_error(error))?;
        *current = Some(session.clone());
        Ok(session)
    }

    async fn query(&self, sql: &str, parameters: &[Parameter<'_>]) -> StoreResult<Vec<Row>> {
        self.session()
            .await?
            .query(sql, parameters)
            .await
            .map_err(|error| self.store_error(error))
    }

    /// Parses the run summary in a row's first column.
    fn summary(&self, row: &Row) -> StoreResult<RunSummary> {
        serde_json::from_str(row.get(0)).map_err(|error| self.store_error(error))
    }
}

#[async_trait]
impl Store for Postgres {
    async fn claim(&self, lock_key: &str) -> StoreResult<Option<Claim>> {
        let session = self.session().await?;
        let lock_key = hashed_key(lock_key);

        // In a task of its own, a claim is released even if its caller has stopped waiting.
        let task = tokio::spawn(try_claim(session, lock_key));
        let claimed = task.await.map_err(|error| self.store_error(error))?;
        claimed.map_err(|error| self.store_error(error))
    }

    async fn is_claimed(&self, lock_key: &str) -> StoreResult<bool> {
        let session = self.session().await?;
        let lock_key = hashed_key(lock_key);

        let rows = session
            .query(
                IS_CLAIMED,
                &[text_param(&lock_key), int_param(&session.owner)],
            )
            .await
            .map_err(|error| self.store_error(error))?;
        Ok(!rows.is_empty())
    }

    async fn append(&self, claim: &Claim, append: Append) -> StoreResult<()> {
        let Some(guard) = claim.0.downcast_ref::<ClaimGuard>() else {
            return Err(self.store_error("the claim is another store's"));
        };

        let after = append.after.cast_signed();
        let definition = append.definition.as_deref();
        let summary = append.summary.as_ref();
        let session_key = summary
            .filter(|run| run.session.is_some())
            .map(|run| hashed_key(&run.lock_key()));
        let state = summary.map_or(0, RunSummary::state);
        let definition_hash = summary.map(|run| &run.definition);
        let summary_json = summary
            .map(serde_json::to_string)
            .transpose()
            .map_err(|error| self.store_error(error))?;

        let time = summary.map_or(0, |run| run.time.cast_signed());
        let terms = append.index_entry.as_ref().map(|entry| &entry.terms);
        let totals = append
            .index_entry
            .as_ref()
            .map(|entry| json!(entry.totals).to_string());

        let run = append.run.as_str();
        let parameters = [
            text_param(&run),
            int_param(&after),
            text_param(&append.lines),
            text_param(&session_key),
            int_param(&state),
            text_param(&definition_hash),
            text_param(&summary_json),
            text_param(&definition),
            int_param(&time),
            (&terms, Type::TEXT_ARRAY),
            text_param(&totals),
            int_param(&OWN_BITS),
        ];
        guard
            .session
            .query(APPEND, &parameters)
            .await
            .map_err(|error| self.store_error(error))?;
        Ok(())
    }

    async fn entries(&self, filter: Filter) -> StoreResult<Vec<Entry>> {
        let (condition, value) = condition(filter);
        let sql = format!(
            "SELECT lines FROM crumb_runs JOIN crumb_journal ON run = id \
             WHERE {condition} ORDER BY id, after"
        );

        let mut entries = Vec::new();
        for row in self.query(&sql, &[text_param(&value)]).await? {
            parse_lines(row.get(0), &mut entries).map_err(|error| self.store_error(error))?;
        }
        Ok(entries)
    }

    async fn runs(&self, filter: Filter, limit: usize) -> StoreResult<Vec<RunSummary>> {
        let (condition, value) = condition(filter);
        let limit = limit.try_into().unwrap_or(i64::MAX);
        let sql =
            format!("SELECT summary FROM crumb_runs WHERE {condition} ORDER BY id DESC LIMIT $2");

        let rows = self
            .query(&sql, &[text_param(&value), int_param(&limit)])
            .await?;
        rows.iter().map(|row| self.summary(row)).collect()
    }

    async fn search_index(&self, query: Query, limit: usize) -> StoreResult<Vec<FoundRun>> {
        let session = self.session().await?;
        let found = run_index::search(&session, &query, limit).await;
        found.map_err(|error| self.store_error(error))
    }

    async fn add_to_index(&self, runs: Vec<(RunSummary, IndexEntry)>) -> StoreResult<()> {
        let session = self.session().await?;
        let added = run_index::add_missing(&session, &runs).await;
        added.map_err(|error| self.store_error(error))
    }

    async fn latest_runs(
        &self,
        team: String,
        sessions: Vec<String>,
    ) -> StoreResult<Vec<RunSummary>> {
        let sql = "SELECT summary FROM unnest($1) AS key, LATERAL \
            (SELECT summary FROM crumb_runs WHERE session = key ORDER BY id DESC LIMIT 1) AS latest";
        let keys: Vec<_> = sessions
            .iter()
            .map(|name| session_key(&team, name))
            .collect();

        let rows = self.query(sql, &[(&keys, Type::TEXT_ARRAY)]).await?;
        rows.iter().map(|row| self.summary(row)).collect()
    }

    async fn sessions(&self) -> StoreResult<Vec<(RunSummary, u64)>> {
        let sql = "SELECT summary, runs FROM crumb_runs \
            JOIN (SELECT max(id) AS id, count(*) AS runs FROM crumb_runs
            WHERE session IS NOT NULL GROUP BY session) AS latest USING (id) ORDER BY id DESC";

        let rows = self.query(sql, &[]).await?;
        rows.iter()
            .map(|row| Ok((self.summary(row)?, row.get::<_, i64>(1).cast_unsigned())))
            .collect()
    }

    async fn definition(&self, hash: &str) -> StoreResult<Option<String>> {
        let rows = self
            .query(
                "SELECT files FROM crumb_definitions WHERE hash = $1",
                &[text_param(&hash)],
            )
            .await?;
        Ok(rows.first().map(|row| row.get(0)))
    }

    async fn kv_get(&self, key: &str) -> StoreResult<Option<KvEntry>> {
        let rows = self
            .query(
                "SELECT run, value FROM crumb_notes WHERE key = $1",
                &[text_param(&key)],
            )
            .await?;
        Ok(rows.first().map(|row| KvEntry {
            run: row.get::<_, String>(0).into(),
            value: row.get(1),
        }))
    }

    async fn kv_set(&self, key: &str, entry: KvEntry) -> StoreResult<()> {
        let sql = "INSERT INTO crumb_notes VALUES ($1, $2, $3) \
            ON CONFLICT (key) DO UPDATE SET value = $2, run = $3";
        self.query(
            sql,
            &[
                text_param(&key),
                text_param(&entry.value),
                text_param(&entry.run.as_str()),
            ],
        )
        .await?;
        Ok(())
    }

    async fn kv_delete_between(&self, after: String, before: String) -> StoreResult<()> {
        let sql = "DELETE FROM crumb_notes WHERE run > $1 AND run < $2";
        self.query(sql, &[text_param(&after), text_param(&before)])
            .await?;
        Ok(())
    }

    async fn kv_delete_prefixed(&self, prefix: String) -> StoreResult<()> {
        let sql = "DELETE FROM crumb_notes WHERE starts_with(key, $1)";
        self.query(sql, &[text_param(&prefix)]).await?;
        Ok(())
    }

    async fn delete(&self, runs: Vec<RunId>) -> StoreResult<()> {
        let owners = kv_owners(&runs);
        let runs: Vec<_> = runs.iter().map(RunId::as_str).collect();
        self.query(
            DELETE,
            &[(&runs, Type::TEXT_ARRAY), (&owners, Type::TEXT_ARRAY)],
        )
        .await?;
        Ok(())
    }

    /// Only deletes unused definitions, as the database server manages its own files.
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

    /// Waits for the claim releases that are in flight, so that the next command finds its session
    /// free.
    async fn close(&self) {
        if let Some(session) = self.session.lock().await.take() {
            let _ = session.query("SELECT pg_advisory_unlock_all()", &[]).await;
        }
    }
}

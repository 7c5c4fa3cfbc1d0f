//! Durable storage for journals: the [`Store`] trait and its SQLite and PostgreSQL backends.

mod index;
#[cfg(feature = "postgres")]
mod postgres;
mod search;
mod sqlite;

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub use self::index::{Facet, IndexEntry, Query, ToolTotals, Totals, index_words};
use self::sqlite::Sqlite;
use crate::error::{Cause, Error};
use crate::journal::{Entry, Event, PendingCall, RunId, Status, Takeover};
use crate::os;

/// The version of the tables and of the events in them.
pub const FORMAT: i64 = 3;

/// The length of a run's id. The ids of a batch's rows are longer, and begin with the batch's own
/// id.
pub const ID_LENGTH: usize = 14;

/// The bit of a run's `state` column that is set while the run has not stopped.
const UNFINISHED: i64 = 1;
/// The bit of a run's `state` column that is set while a call waits for a person.
const WAITING: i64 = 2;
/// The bit that is set on a session's latest run while staff have the session.
const TAKEN: i64 = 4;
/// The bit that is set on a session's latest run while the session holds messages.
const HOLDING: i64 = 8;
/// The bits that say something of the run itself. A run keeps only these once its session goes on.
const OWN_BITS: i64 = UNFINISHED | WAITING;

/// The result of a store operation.
pub type StoreResult<T> = Result<T, Error>;

/// A database of runs and their journals, shared by many runs and by many processes. Every failure
/// has the kind `store`.
#[async_trait]
pub trait Store: Send + Sync {
    /// Makes the caller the only owner of `lock_key` until the claim is dropped or its process
    /// dies. Returns None if the key already has an owner.
    async fn claim(&self, lock_key: &str) -> StoreResult<Option<Claim>>;

    /// Returns whether any process, including this one, holds a claim on `lock_key`.
    async fn is_claimed(&self, lock_key: &str) -> StoreResult<bool>;

    /// Appends entries to a run's journal atomically. Fails unless they follow the run's last entry
    /// and `claim` still holds.
    async fn append(&self, claim: &Claim, append: Append) -> StoreResult<()>;

    /// Returns the concatenated journals of the runs that `filter` selects, oldest first.
    async fn entries(&self, filter: Filter) -> StoreResult<Vec<Entry>>;

    /// Returns up to `limit` of the runs that `filter` selects, newest first.
    async fn runs(&self, filter: Filter, limit: usize) -> StoreResult<Vec<RunSummary>>;

    /// Returns the newest runs in the index that `query` selects: at least `limit`, if there are as
    /// many. Callers use `search`, which also finds the runs that have not stopped.
    async fn search_index(&self, query: Query, limit: usize) -> StoreResult<Vec<FoundRun>>;

    /// Adds runs to the index, apart from those that it has and those that have been deleted.
    async fn add_to_index(&self, runs: Vec<(RunSummary, IndexEntry)>) -> StoreResult<()>;

    /// Returns the latest run of each of these sessions of `team`, apart from those that have none.
    async fn latest_runs(
        &self,
        team: String,
        sessions: Vec<String>,
    ) -> StoreResult<Vec<RunSummary>>;

    /// Returns each session's latest run and its number of runs, newest first.
    async fn sessions(&self) -> StoreResult<Vec<(RunSummary, u64)>>;

    /// Returns the JSON of the team definition with this hash, or None if it is not stored.
    async fn definition(&self, hash: &str) -> StoreResult<Option<String>>;

    /// Returns the key-value entry under `key`, or None if there is none.
    async fn kv_get(&self, key: &str) -> StoreResult<Option<KvEntry>>;

    /// Stores `entry` under `key`, replacing any earlier entry.
    async fn kv_set(&self, key: &str, entry: KvEntry) -> StoreResult<()>;

    /// Deletes the key-value entries whose `run` sorts between these two texts.
    async fn kv_delete_between(&self, after: String, before: String) -> StoreResult<()>;

    /// Deletes the key-value entries whose keys begin with `prefix`.
    async fn kv_delete_prefixed(&self, prefix: String) -> StoreResult<()>;

    /// Deletes runs with their index and key-value entries in one transaction. Other writers wait for it, so
    /// pass only a few runs at a time.
    async fn delete(&self, runs: Vec<RunId>) -> StoreResult<()>;

    /// Removes the definitions that no run needs, and erases deleted text from the disk. Call it
    /// after the last `delete`.
    async fn erase_deleted(&self) -> StoreResult<Erased>;

    /// Returns the path of the store's file, or None if it has none on this machine.
    fn file(&self) -> Option<std::path::PathBuf>;

    /// Finishes pending work and closes the connection.
    async fn close(&self);
}

/// A small value stored beside the journals, such as which run an idempotency key started.
#[derive(Default)]
pub struct KvEntry {
    /// The run or batch that the entry is about. The entry is deleted with that run, or with the
    /// last row of that batch.
    pub run: RunId,
    /// The stored value, whose meaning depends on the key.
    pub value: String,
}

impl KvEntry {
    /// Creates an entry that belongs to no run, and is deleted after `time`, in Unix milliseconds.
    pub fn expiring(value: String, time: u64) -> Self {
        Self {
            run: expiry_owner(time).into(),
            value,
        }
    }
}

/// Returns what stands for the run of an entry that expires at `time`. No run's id has a `u`.
fn expiry_owner(time: u64) -> String {
    format!("until{time:020}")
}

/// How thoroughly [`Store::erase_deleted`] removed the deleted text.
#[derive(PartialEq)]
pub enum Erased {
    /// Nothing is left for the store to erase.
    Fully,
    /// The rows are overwritten. The file will be rewritten when the last process closes it.
    InPlace,
}

/// Exclusive ownership of a run or a session. It is released when dropped.
pub struct Claim(Box<dyn std::any::Any + Send + Sync>);

/// Entries to add to a run's journal, and the records that change with them.
pub struct Append {
    /// The run's id.
    pub run: RunId,
    /// How many entries the run has so far.
    pub after: u64,
    /// The new entries as JSON, one per line.
    pub lines: String,

    /// The run's summary, if it has changed.
    pub summary: Option<RunSummary>,
    /// The run's entry in the index, if these entries stop it. A summary that comes with none takes
    /// the run out of the index.
    pub index_entry: Option<IndexEntry>,
    /// The JSON of the team's definition. It comes with a run's first entries and is stored once.
    pub definition: Option<Arc<str>>,
    /// Whether this append must survive a loss of power.
    pub durable: bool,
}

/// A run as listings show it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSummary {
    /// The run's id.
    pub run: RunId,
    /// The path of the team's file.
    pub team: String,
    /// The name of the session that the run belongs to, if any.
    pub session: Option<String>,
    /// When the run started, in milliseconds since 1970.
    pub time: u64,
    /// The status that the journal last recorded.
    pub status: Status,
    /// The agent that was active last.
    pub last_agent: String,
    /// An excerpt of the run's input message. It is empty until the input has been admitted.
    pub message: String,
    /// The number of tokens that the run has used.
    pub tokens: u64,
    /// The calls that wait for a person.
    pub pending: Vec<PendingCall>,
    /// The hash of the team's definition, for [`Store::definition`].
    pub definition: String,
    /// Whether `serve` started the run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub served: bool,
    /// The length of its journal when this summary was written.
    #[serde(default)]
    pub entries: u64,
    /// Set if staff had the session when this summary was written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub takeover: Option<Takeover>,
    /// The agent that staff have released the session to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub released_to: Option<String>,
    /// Whether the session held messages for a later run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holds_messages: bool,
}

/// A run that a search found.
pub struct FoundRun {
    pub summary: RunSummary,
    pub totals: Totals,
}

/// Selects runs from a store.
#[derive(Clone)]
pub enum Filter {
    /// Every run.
    All,
    /// The run with this id.
    Run(RunId),
    /// The runs whose ids sort before this text.
    Before(String),
    /// The runs of one session.
    Session {
        /// The team, as in [`RunSummary::team`].
        team: String,
        /// The session's name.
        name: String,
    },
    /// The rows of the batch with this id.
    Batch(String),
    /// The sessions of this name, of any team.
    SessionName(String),
    /// Runs with a call that waits for a person.
    Waiting,
    /// The latest run of each session that staff have.
    Taken,
    /// The latest run of each session that holds messages.
    Holding,
    /// Runs that have not stopped, whether or not their owner is alive.
    Unfinished,
}

impl RunSummary {
    /// Returns the value of the run's `state` column.
    fn state(&self) -> i64 {
        i64::from(self.status == Status::Running) * UNFINISHED
            + i64::from(!self.pending.is_empty()) * WAITING
            + i64::from(self.takeover.is_some() && self.session.is_some()) * TAKEN
            + i64::from(self.holds_messages) * HOLDING
    }

    /// Returns whether a person still has to act on the run, or on the session that it ends.
    pub fn needs_person(&self) -> bool {
        self.state() & !UNFINISHED != 0
    }

    /// Returns the key that the run's owner claims.
    pub fn lock_key(&self) -> String {
        lock_key(&self.team, self.session.as_deref(), &self.run)
    }

    /// Returns a filter for all runs of this run's session, or for this run alone if it has no
    /// session.
    pub fn session_filter(&self) -> Filter {
        match &self.session {
            Some(name) => Filter::Session {
                team: self.team.clone(),
                name: name.clone(),
            },
            None => Filter::Run(self.run.clone()),
        }
    }
}

/// A pending call, with where it waits.
#[derive(Serialize)]
pub struct StoredCall {
    #[serde(flatten)]
    pub call: PendingCall,
    pub run: RunId,
    pub session: Option<String>,
    /// The id of the run's team.
    pub team: String,
}

/// Returns the key that a run's owner claims: that of its session if it has one, or else its id.
pub fn lock_key(team: &str, session: Option<&str>, run: &str) -> String {
    match session {
        Some(session) => format!("{team}\n{session}"),
        None => run.to_owned(),
    }
}

/// Returns how the keys of the key-value entries begin that go when this session is deleted.
pub fn session_key_prefix(team: &str, session: &str) -> String {
    format!("of {} ", crate::text::digest([team, session], 26))
}

impl dyn Store + '_ {
    /// Returns each call that waits for a person, oldest first, with its run, session and team.
    pub async fn pending_calls(&self) -> StoreResult<Vec<StoredCall>> {
        let runs = self.runs(Filter::Waiting, usize::MAX).await?;

        let mut calls = Vec::new();
        for run in runs.into_iter().rev() {
            for mut call in run.pending {
                call.since.get_or_insert(run.time);
                calls.push(StoredCall {
                    call,
                    run: run.run.clone(),
                    session: run.session.clone(),
                    team: run.team.clone(),
                });
            }
        }
        Ok(calls)
    }

    /// Deletes the key-value entries that have expired by `now`.
    pub async fn kv_delete_expired(&self, now: u64) -> StoreResult<()> {
        self.kv_delete_between(expiry_owner(0), expiry_owner(now))
            .await
    }

    /// Returns whether the run has not stopped and has no owner.
    pub async fn is_interrupted(&self, run: &RunSummary) -> StoreResult<bool> {
        Ok(run.status == Status::Running && !self.is_claimed(&run.lock_key()).await?)
    }

    /// Returns the name of the run's status, or "interrupted".
    pub async fn status(&self, run: &RunSummary) -> StoreResult<&'static str> {
        Ok(if self.is_interrupted(run).await? {
            "interrupted"
        } else {
            run.status.name()
        })
    }

    /// Returns the run's journal, preceded by those of the earlier runs in its session.
    pub async fn entries_through(&self, run: &RunSummary) -> StoreResult<Vec<Entry>> {
        let mut entries = self.entries(run.session_filter()).await?;
        let is_later =
            |entry: &Entry| matches!(&entry.1, Event::Started(start) if start.run > run.run);

        if let Some(first_later) = entries.iter().position(is_later) {
            entries.truncate(first_later);
        }
        Ok(entries)
    }

    /// Returns the run with this id, or a usage error if there is none.
    pub async fn run(&self, id: &str) -> StoreResult<RunSummary> {
        let found = self.runs(Filter::Run(id.into()), 1).await?.pop();
        found.ok_or_else(|| {
            Error::usage(format!("this store has no run `{id}`")).caused_by(Cause::NoSuchRun)
        })
    }
}

/// Returns whether a store's location is a database URL rather than a file path.
pub fn is_url(location: &str) -> bool {
    location.contains("://")
}

/// Opens the store at `location`, or the default store in the user's state folder.
pub async fn open(location: Option<&str>) -> StoreResult<Arc<dyn Store>> {
    Ok(match location {
        #[cfg(feature = "postgres")]
        Some(url) if is_url(url) => Arc::new(postgres::Postgres::open(url)?),
        #[cfg(not(feature = "postgres"))]
        Some(url) if is_url(url) => {
            return Err(Error::usage(
                "a store at a URL needs the crate's `postgres` feature",
            ));
        }
        Some(path) => Arc::new(Sqlite::open(path.as_ref())?),
        None => {
            let folder = os::state_folder().map_err(|error| {
                Error::store(format!("there is no place for the default store: {error}"))
                    .caused_by(Cause::UnusableStore)
            })?;
            Arc::new(Sqlite::open(&folder.join("store.db"))?)
        }
    })
}

/// Returns the ids that may own key-value entries of `runs`: each run's own, and its batch's.
fn kv_owners(runs: &[RunId]) -> Vec<&str> {
    let mut owners: Vec<_> = runs
        .iter()
        .flat_map(|run| [run.as_str(), run.get(..ID_LENGTH).unwrap_or(run)])
        .collect();
    owners.sort_unstable();
    owners.dedup();
    owners
}

/// Parses one journal entry from each line, and appends them to `entries`.
fn parse_lines(lines: &str, entries: &mut Vec<Entry>) -> serde_json::Result<()> {
    for line in lines.lines() {
        entries.push(serde_json::from_str(line)?);
    }
    Ok(())
}

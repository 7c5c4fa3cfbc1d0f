//! Where journals are kept.

mod postgres;
mod sqlite;

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::sqlite::Sqlite;
use crate::error::Error;
use crate::journal::{Entry, Event, PendingCall, Status};
use crate::os;

/// The version of the tables and of the events in them.
pub const FORMAT: i64 = 2;

/// The length of a run's id. The ids of a batch's rows are longer, and begin with the batch's own.
pub const ID_LENGTH: usize = 14;

/// The bits of a run's `state` column.
const UNFINISHED: i64 = 1;
const WAITING: i64 = 2;

pub type StoreResult<T> = Result<T, Error>;

/// Implementers are shared by many runs and by many processes. Every failure has the kind `store`.
#[async_trait]
pub trait Store: Send + Sync {
    /// Makes the caller the one owner of `subject` until the claim is dropped or its process dies.
    /// Gives nothing if it has another owner.
    async fn claim(&self, lock_key: &str) -> StoreResult<Option<Claim>>;

    async fn is_claimed(&self, lock_key: &str) -> StoreResult<bool>;

    /// Adds all of the entries or none. Fails unless they follow the run's last one and `claim` still holds.
    async fn append(&self, claim: &Claim, append: Append) -> StoreResult<()>;

    /// The journals of the runs that `filter` selects, oldest first, one after another.
    async fn entries(&self, filter: Filter) -> StoreResult<Vec<Entry>>;

    /// Newest first.
    async fn runs(&self, filter: Filter, most: usize) -> StoreResult<Vec<RunSummary>>;

    /// The latest run of each session, newest first, and how many runs the session has.
    async fn sessions(&self) -> StoreResult<Vec<(RunSummary, u64)>>;

    async fn definition(&self, hash: &str) -> StoreResult<Option<String>>;

    async fn kv_get(&self, key: &str) -> StoreResult<Option<KvEntry>>;

    async fn kv_set(&self, key: &str, note: KvEntry) -> StoreResult<()>;

    /// Removes runs and their notes, in one transaction. Other writers wait for it, so give it few at a time.
    async fn delete(&self, runs: Vec<String>) -> StoreResult<()>;

    /// Follows the last `delete`: removes the definitions that no run needs, and the deleted text from the disk.
    async fn erase_deleted(&self) -> StoreResult<Erased>;

    /// Its file, if it has one on this machine.
    fn file(&self) -> Option<std::path::PathBuf>;

    async fn close(&self);
}

/// A small fact beside the journal, such as which run an idempotency key began.
#[derive(Default)]
pub struct KvEntry {
    /// The run or batch that it is about. The note is deleted with that run, or with the last row of that batch.
    pub run: String,
    pub value: String,
}

#[derive(PartialEq)]
pub enum Erased {
    Fully,
    /// The rows are overwritten. The file will be rewritten when the last process closes it.
    InPlace,
}

/// Released when it is dropped.
pub struct Claim(Box<dyn std::any::Any + Send + Sync>);

pub struct Append {
    pub run: String,
    /// How many entries the run has so far.
    pub after: u64,
    /// Entries as JSON, one a line.
    pub lines: String,
    pub count: u64,
    /// The run's line in listings, if it has changed.
    pub summary: Option<RunSummary>,
    /// With a run's first entries: the JSON of its definition, which is stored once.
    pub definition: Option<Arc<str>>,
    /// Whether this must survive a loss of power.
    pub durable: bool,
}

/// A run as listings show it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSummary {
    pub run: String,
    pub team: String,
    pub session: Option<String>,
    /// Milliseconds since 1970.
    pub time: u64,
    pub status: Status,
    pub last_agent: String,
    pub message: String,
    pub tokens: u64,
    pub pending: Vec<PendingCall>,
    pub definition: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub served: bool,
}

#[derive(Clone)]
pub enum Filter {
    All,
    Run(String),
    Session {
        team: String,
        name: String,
    },
    /// The rows of the batch with this id.
    Batch(String),
    /// The sessions of this name, of any team.
    SessionName(String),
    /// Runs with a call that waits for a person.
    Waiting,
    /// Runs that have not stopped, whether or not their owner is alive.
    Unfinished,
}

impl RunSummary {
    fn state(&self) -> i64 {
        i64::from(self.status == Status::Running) * UNFINISHED
            + i64::from(!self.pending.is_empty()) * WAITING
    }

    pub fn lock_key(&self) -> String {
        lock_key(&self.team, self.session.as_deref(), &self.run)
    }

    /// The run with all that came before it in its session, and after.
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

/// What a run's owner claims: its session, if it has one.
pub fn lock_key(team: &str, session: Option<&str>, run: &str) -> String {
    session.map_or_else(|| run.to_owned(), |session| format!("{team}\n{session}"))
}

impl dyn Store + '_ {
    /// Each call that waits for a person, oldest first, with its run and session.
    pub async fn waiting(&self) -> StoreResult<Vec<Value>> {
        let runs = self.runs(Filter::Waiting, usize::MAX).await?;
        let calls = runs
            .iter()
            .rev()
            .flat_map(|run| run.pending.iter().map(move |call| (run, call)));
        let described = |(run, call): (&RunSummary, &PendingCall)| {
            let mut call = json!(call);
            for (field, value) in [
                ("run", json!(run.run)),
                ("session", json!(run.session)),
                ("team", json!(run.team)),
            ] {
                call[field] = value;
            }
            call
        };
        Ok(calls.map(described).collect())
    }

    /// A run that has not stopped and has no owner was interrupted.
    pub async fn status(&self, run: &RunSummary) -> StoreResult<&'static str> {
        let is_orphan = run.status == Status::Running && !self.is_claimed(&run.lock_key()).await?;
        Ok(if is_orphan {
            "interrupted"
        } else {
            run.status.name()
        })
    }

    /// The run's journal, after those of the runs before it in its session.
    pub async fn entries_through(&self, run: &RunSummary) -> StoreResult<Vec<Entry>> {
        let mut entries = self.entries(run.session_filter()).await?;
        let is_later =
            |entry: &Entry| matches!(&entry.1, Event::Started(start) if start.run > run.run);
        entries.truncate(entries.iter().position(is_later).unwrap_or(entries.len()));
        Ok(entries)
    }

    pub async fn run(&self, id: &str) -> StoreResult<RunSummary> {
        let found = self.runs(Filter::Run(id.into()), 1).await?.pop();
        found.ok_or_else(|| {
            Error::usage(format!(
                "this store has no run `{id}`; `crumb-agents runs` lists them"
            ))
        })
    }
}

pub fn is_url(location: &str) -> bool {
    location.contains("://")
}

/// Opens the store at `location`, or the user's own.
pub async fn open(location: Option<&str>) -> StoreResult<Arc<dyn Store>> {
    Ok(match location {
        Some(url) if is_url(url) => Arc::new(postgres::Postgres::open(url)?),
        Some(path) => Arc::new(Sqlite::open(path.as_ref())?),
        None => {
            let folder = os::state_folder().map_err(|error| {
                Error::store(format!(
                    "{error}; name a store with --store, or use --no-store"
                ))
            })?;
            Arc::new(Sqlite::open(&folder.join("store.db"))?)
        }
    })
}

/// The ids under which the notes of `runs` are kept.
fn note_owners(runs: &[String]) -> Vec<&str> {
    let mut owners: Vec<_> = runs
        .iter()
        .flat_map(|run| [run, run.get(..ID_LENGTH).unwrap_or(run)])
        .collect();
    owners.sort_unstable();
    owners.dedup();
    owners
}

fn parse_lines(lines: &str, entries: &mut Vec<Entry>) -> serde_json::Result<()> {
    lines
        .lines()
        .try_for_each(|line| serde_json::from_str(line).map(|entry| entries.push(entry)))
}

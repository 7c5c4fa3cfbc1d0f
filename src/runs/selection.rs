//! The filters that select runs, and the reading of those runs a page at a time.

use std::sync::Arc;

use clap::Args;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::engine::{self, Host, Update};
use crate::error::Error;
use crate::journal::RunId;
use crate::store::{Facet, FoundRun, Query, Store, index_words};
use crate::team::time;

/// How many runs are read at once.
const PAGE_SIZE: usize = 5000;

const STATUSES: [&str; 10] = [
    "completed",
    "failed",
    "invalid",
    "paused",
    "escalated",
    "blocked",
    "limit",
    "cancelled",
    "running",
    "interrupted",
];

// The filters, as flags and as the parameters of a query.
#[derive(Args, Default, PartialEq, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Filters")]
pub struct Selection {
    /// Only the runs of sessions with this name
    #[arg(long, global = true, value_name = "NAME")]
    session: Option<String>,
    /// Only runs with this status
    #[arg(long, global = true, value_parser = STATUSES)]
    status: Option<String>,
    /// Only runs that ended with this agent in charge
    #[arg(long, global = true, value_name = "NAME")]
    agent: Option<String>,
    /// Only runs that started since then: 7d ago, or 2027-03-01 in UTC
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_time)]
    #[serde(deserialize_with = "deserialize_time")]
    since: Option<u64>,
    /// Only runs that started before then
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_time)]
    #[serde(deserialize_with = "deserialize_time")]
    until: Option<u64>,
    /// Only runs whose message and answer have all of these words, or words that begin so
    #[arg(long, global = true, value_name = "WORDS")]
    search: Option<String>,
    /// Only runs that are listed after this one, which gives the next page
    #[arg(long, global = true, value_name = "RUN")]
    before: Option<RunId>,
}

/// Parses a date, a time, or a duration before now. Returns Unix milliseconds.
fn parse_time(argument: &str) -> Result<u64, &'static str> {
    if let Ok(age) = humantime::parse_duration(argument) {
        let age = age.as_millis().try_into().unwrap_or(u64::MAX);
        return Ok(engine::now().saturating_sub(age));
    }
    time::to_unix_ms(argument).ok_or("write it as 7d, 12h, 2027-03-01 or 2027-03-01T09:30+05:30")
}

fn deserialize_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let text = String::deserialize(deserializer)?;
    parse_time(&text).map(Some).map_err(D::Error::custom)
}

impl Selection {
    /// Prepares to read up to `limit` of the selected runs, newest first. `team` is the id of the only
    /// team whose runs count. `host` is shown how far the reading has got.
    pub async fn pages<'a>(
        &self,
        store: &'a dyn Store,
        team: Option<&str>,
        limit: usize,
        host: Arc<dyn Host>,
    ) -> Result<Pages<'a>, Error> {
        let query = self.query(store, team).await?;

        let report =
            |count| host.update(Update::Progress(&format!("Indexing older runs: {count}")));
        store.index_old_runs(report).await?;

        Ok(Pages {
            store,
            query,
            left: limit,
            count: 0,
            host,
        })
    }

    async fn query(&self, store: &dyn Store, team: Option<&str>) -> Result<Query, Error> {
        let facets = [
            team.map(Facet::Team),
            self.session.as_deref().map(Facet::Session),
            self.status.as_deref().map(Facet::Status),
            self.agent.as_deref().map(Facet::Agent),
        ];

        let words: Vec<_> = self
            .search
            .iter()
            .flat_map(|text| index_words(text))
            .collect();
        if self.search.is_some() && words.is_empty() {
            return Err(Error::usage(
                "a search needs a word or a number; punctuation is not searched",
            ));
        }

        let mut ends = Vec::from_iter(self.until.map(|time| (time, RunId::default())));
        if let Some(id) = &self.before {
            let run = store.run(id).await?;
            ends.push((run.time, run.run));
        }

        Ok(Query {
            facets: facets.into_iter().flatten().map(Facet::term).collect(),
            words,
            since: self.since.unwrap_or(0),
            before: ends.into_iter().min(),
        })
    }
}

/// The selected runs that have not been read yet.
pub struct Pages<'a> {
    store: &'a dyn Store,
    query: Query,
    /// How many more may be read.
    left: usize,
    /// How many have been read.
    count: usize,
    host: Arc<dyn Host>,
}

impl Pages<'_> {
    /// Reads all of the runs.
    pub async fn collect(mut self) -> Result<Vec<FoundRun>, Error> {
        let mut runs = Vec::new();
        while let Some(page) = self.next().await? {
            runs.extend(page);
        }
        Ok(runs)
    }

    /// Returns the next runs, or None if there are no more.
    pub async fn next(&mut self) -> Result<Option<Vec<FoundRun>>, Error> {
        let size = self.left.min(PAGE_SIZE);
        if size == 0 {
            return Ok(None);
        }
        if self.count > 0 {
            self.host
                .update(Update::Progress(&format!("Reading runs: {}", self.count)));
        }

        let page = self.store.search(&self.query, size).await?;
        self.count += page.len();
        self.left = if page.len() < size {
            0
        } else {
            self.left - size
        };
        self.query.before = page
            .last()
            .map(|it| (it.summary.time, it.summary.run.clone()));
        Ok(Some(page))
    }
}

//! The flags that select runs, and the reading of those runs a page at a time.

use std::path::PathBuf;

use clap::Args;

use crate::cli::options::resolve_team_id;
use crate::engine::{self, Host, Update};
use crate::error::Error;
use crate::journal::RunId;
use crate::render::LoadingBar;
use crate::store::{Facet, FoundRun, Query, Store, index_words};
use crate::team::time;

/// How many runs are read at once.
const PAGE_SIZE: usize = 5000;

const STATUSES: [&str; 9] = [
    "completed",
    "failed",
    "invalid",
    "paused",
    "blocked",
    "limit",
    "cancelled",
    "running",
    "interrupted",
];

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Filters")]
pub(super) struct Selection {
    /// Only this team's runs
    #[arg(long = "team", id = "of_team", global = true, value_name = "FILE|ID")]
    team: Option<PathBuf>,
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
    since: Option<u64>,
    /// Only runs that started before then
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_time)]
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

impl Selection {
    /// Prepares to read up to `limit` of the selected runs, newest first.
    pub async fn pages<'a>(&self, store: &'a dyn Store, limit: usize) -> Result<Pages<'a>, Error> {
        let query = self.query(store).await?;

        let bar = LoadingBar::default();
        let report = |count| bar.update(Update::Progress(&format!("Indexing older runs: {count}")));
        store.index_old_runs(report).await?;

        Ok(Pages {
            store,
            query,
            left: limit,
            count: 0,
            bar,
        })
    }

    async fn query(&self, store: &dyn Store) -> Result<Query, Error> {
        let team = self
            .team
            .as_deref()
            .map(|team| resolve_team_id(team).display().to_string());
        let facets = [
            team.as_deref().map(Facet::Team),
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
                "--search needs a word or a number; punctuation is not searched",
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
pub(super) struct Pages<'a> {
    store: &'a dyn Store,
    query: Query,
    /// How many more may be read.
    left: usize,
    /// How many have been read.
    count: usize,
    bar: LoadingBar,
}

impl Pages<'_> {
    /// Returns the next runs, or None if there are no more.
    pub async fn next(&mut self) -> Result<Option<Vec<FoundRun>>, Error> {
        let size = self.left.min(PAGE_SIZE);
        if size == 0 {
            return Ok(None);
        }
        if self.count > 0 {
            self.bar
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

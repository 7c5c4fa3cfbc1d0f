//! Finds runs: those that have stopped through the index, and the others through their journals.

use std::cmp::Reverse;

use futures_util::future::try_join_all;

use super::index::{IndexEntry, Query};
use super::{Filter, FoundRun, KvEntry, RunSummary, Store, StoreResult};
use crate::journal::{State, Status};

/// The key of the entry that a migration leaves. Its value is an id, and the runs whose ids sort
/// before that are not in the index yet.
pub(super) const UNINDEXED_KEY: &str = "unindexed";

/// How many old runs are indexed in one transaction.
const RUNS_AT_ONCE: usize = 500;

impl dyn Store + '_ {
    /// Returns up to `limit` of the runs that `query` selects, newest first.
    pub async fn search(&self, query: &Query, limit: usize) -> StoreResult<Vec<FoundRun>> {
        // These come first, so that a run which stops meanwhile is found twice and not lost.
        let mut found = self.search_unfinished(query, limit).await?;
        found.extend(self.search_index(query.clone(), limit).await?);

        found.sort_by_cached_key(|it| newest_first(&it.summary));
        found.dedup_by(|a, b| a.summary.run == b.summary.run);
        found.truncate(limit);
        Ok(found)
    }

    async fn search_unfinished(&self, query: &Query, limit: usize) -> StoreResult<Vec<FoundRun>> {
        let mut runs = self.runs(Filter::Unfinished, usize::MAX).await?;
        runs.retain(|run| query.spans(run.time, &run.run));
        runs.sort_by_cached_key(newest_first);

        let mut found = Vec::new();
        for summary in runs {
            if found.len() == limit {
                break;
            }
            let IndexEntry { terms, totals } = self.index_entry(&summary).await?;
            if query.matches(&terms) {
                found.push(FoundRun { summary, totals });
            }
        }
        Ok(found)
    }

    /// Indexes the runs from before a migration, and reports how many it has done as it goes. It
    /// may be interrupted at any point, and does nothing once all are done.
    pub async fn index_old_runs(&self, report: impl Fn(usize)) -> StoreResult<()> {
        let marker = self.kv_get(UNINDEXED_KEY).await?;
        let mut before = marker.unwrap_or_default().value;
        let mut count = 0;

        while !before.is_empty() {
            let mut runs = self.runs(Filter::Before(before), RUNS_AT_ONCE).await?;
            before = runs.last().map_or(String::new(), |run| run.run.to_string());

            runs.retain(|run| run.status != Status::Running);
            let entries = try_join_all(runs.iter().map(|run| self.index_entry(run))).await?;
            count += runs.len();
            self.add_to_index(runs.into_iter().zip(entries).collect())
                .await?;

            let marker = KvEntry {
                value: before.clone(),
                ..KvEntry::default()
            };
            self.kv_set(UNINDEXED_KEY, marker).await?;
            report(count);
        }
        Ok(())
    }

    /// Builds a run's index entry from its journal.
    async fn index_entry(&self, run: &RunSummary) -> StoreResult<IndexEntry> {
        let entries = self.entries(Filter::Run(run.run.clone())).await?;
        Ok(IndexEntry::of(&State::of(entries), self.status(run).await?))
    }
}

fn newest_first(run: &RunSummary) -> impl Ord + use<> {
    Reverse((run.time, run.run.clone()))
}

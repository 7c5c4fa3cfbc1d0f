//! `search`: finds the passages of some documents that fit a query, by words and by meaning.
//!
//! `files` lists the documents, and `indexer` brings the `index` up to date with them. `terms`
//! prepares texts for the search by words, and `ranking` combines the two kinds of score.

mod collection;
mod files;
mod index;
mod indexer;
mod ranking;
mod terms;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use indexmap::IndexSet;
use serde_json::json;

use self::collection::Collection;
pub use self::index::UnreadableDocument;
use self::ranking::Hit;
use super::built_in::Workspace;
use crate::encoder::LazyEncoder;
use crate::error::Error;
use crate::journal::{Citation, Outcome, Output, ToolStatus};
use crate::model::Sink;
use crate::planner::Job;
use crate::team::{DocumentSet, Search, Team};

/// The most characters of a query that are read.
const MAX_QUERY_LENGTH: usize = 2000;

/// The searchable documents of one team, which all of its runs share.
pub struct Searches {
    encoder: Arc<LazyEncoder>,
    /// One for each of the team's sets of documents, in the same order.
    collections: Vec<Collection>,
}

impl Searches {
    /// Creates them. No document is read yet. `store` is the store's file, if it has one.
    pub(super) fn new(team: Arc<Team>, encoder: Arc<LazyEncoder>, store: Option<&Path>) -> Self {
        let to_collection = |set: &Arc<DocumentSet>| {
            Collection::new(files::FileLister {
                team: team.clone(),
                set: set.clone(),
                workspace: Workspace::of(&team, store),
            })
        };
        Self {
            collections: team.document_sets.iter().map(to_collection).collect(),
            encoder,
        }
    }

    /// Indexes every document now, so that no query waits for that.
    pub async fn index_all(&self, sink: &Sink) -> Result<(), Error> {
        for collection in &self.collections {
            collection
                .current_index(self.encoder.get(sink).await?, sink)
                .await?;
        }
        Ok(())
    }

    /// Stops the warnings of unreadable documents, for a caller that reports those itself.
    pub fn keep_problems_quiet(&self) {
        for collection in &self.collections {
            collection.warns.store(false, Ordering::Relaxed);
        }
    }

    /// Returns the documents that indexing could not read, in whole or in part.
    pub async fn unreadable_documents(&self) -> Vec<(&DocumentSet, UnreadableDocument)> {
        let mut unreadable = Vec::new();
        for collection in &self.collections {
            let documents = collection.unreadable_documents().await.into_iter();
            unreadable.extend(documents.map(|document| (&*collection.lister.set, document)));
        }
        unreadable
    }

    /// Returns the paths from the team file of the documents that a search covers.
    pub fn paths(&self, search: &Search) -> Vec<String> {
        let files = self.collections[search.documents.position].lister.list();
        files.into_keys().collect()
    }

    /// Performs a search. The `timeout` begins once the documents are indexed.
    pub(super) async fn run(
        &self,
        search: &Search,
        timeout: Duration,
        job: &Job,
        sink: &Sink,
    ) -> Outcome {
        // A step gets a text as `input`.
        let query = job.input["query"].as_str().or(job.input["input"].as_str());
        let query: String = query
            .unwrap_or_default()
            .trim()
            .chars()
            .take(MAX_QUERY_LENGTH)
            .collect();
        if query.is_empty() {
            return Outcome::PermanentError("the query is empty; give a text to look for".into());
        }

        let find = async {
            let encoder = self.encoder.get(sink).await?;
            let collection = &self.collections[search.documents.position];
            let index = collection.current_index(encoder, sink).await?;

            let hits = collection.query(index, encoder, query, search.results, sink);
            let too_slow = |_| {
                Error::tool(format!(
                    "it timed out after {}",
                    humantime::format_duration(timeout)
                ))
            };
            tokio::time::timeout(timeout, hits)
                .await
                .map_err(too_slow)?
        };
        match find.await {
            Ok(hits) => Outcome::Done(to_output(&hits)),
            Err(error) => Outcome::TransientError(error.message),
        }
    }
}

fn to_output(hits: &[Hit]) -> Output {
    let to_citation = |hit: &Hit| Citation {
        title: hit.heading.clone(),
        url: None,
        path: Some(hit.path.clone()),
    };
    let paths: IndexSet<_> = hits.iter().map(|hit| hit.path.clone()).collect();

    Output {
        citations: hits.iter().map(to_citation).collect(),
        files_read: paths.into_iter().collect(),
        ..Output::new(ToolStatus::Succeeded, json!(hits).to_string())
    }
}

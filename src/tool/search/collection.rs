//! Keeps one set of documents indexed, and answers queries about it.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::files::FileLister;
use super::index::{Index, UnreadableDocument};
use super::ranking::Hit;
use super::{indexer, ranking, terms};
use crate::encoder::Encoder;
use crate::error::Error;
use crate::model::{Progress, Sink};
use crate::sync::{lock, off_thread};
use crate::team::{DocumentSource, Embeddings, HubRepository};
use crate::{os, text};

/// Changes whenever the same documents would give another index.
const INDEX_VERSION: &str = "2";
/// The files are listed again once this many times the length of the last listing has passed. So a
/// small folder is as good as always current, and a large one costs a busy server little.
const RELIST_FACTOR: u32 = 20;
/// The weight of meaning in a script that the default model, which is English, cannot read.
const FOREIGN_MEANING_WEIGHT: f32 = 0.1;

/// One set of documents with its index.
pub(super) struct Collection {
    pub lister: Arc<FileLister>,
    /// Whether a document that cannot be read causes a warning.
    pub warns: AtomicBool,
    /// Held while the index is brought up to date, so that one task does that at a time.
    status: tokio::sync::Mutex<Status>,
}

#[derive(Default)]
struct Status {
    /// It is None until the first update, and after one that failed.
    index: Option<Arc<Mutex<Index>>>,
    /// Until when the index counts as current.
    current_until: Option<Instant>,
    unreadable: Vec<UnreadableDocument>,
}

impl Collection {
    pub fn new(lister: FileLister) -> Self {
        Self {
            lister: lister.into(),
            warns: true.into(),
            status: tokio::sync::Mutex::default(),
        }
    }

    /// Returns the documents that the latest update could not read.
    pub async fn unreadable_documents(&self) -> Vec<UnreadableDocument> {
        self.status.lock().await.unreadable.clone()
    }

    /// Returns the index, after bringing it up to date with the files.
    pub async fn current_index(
        &self,
        encoder: &Encoder,
        sink: &Sink,
    ) -> Result<Arc<Mutex<Index>>, Error> {
        let mut status = self.status.lock().await;
        if let Some(index) = &status.index
            && status
                .current_until
                .is_some_and(|until| Instant::now() < until)
        {
            return Ok(index.clone());
        }

        let started = Instant::now();
        let lister = self.lister.clone();
        let files = off_thread(move || lister.list()).await;
        let current_until = Instant::now() + started.elapsed() * RELIST_FACTOR;

        // The cache may have been deleted or damaged, so an index that fails is begun again.
        let path = self.index_path(encoder);
        let mut index = match status.index.take() {
            Some(index) => index,
            None => Index::open(path.as_deref()).await?,
        };
        let mut updated = indexer::update(&index, &files, encoder, sink).await;
        if matches!(updated, Err(indexer::Failure::Index(_))) {
            index = Index::open_anew(path.as_deref()).await?;
            updated = indexer::update(&index, &files, encoder, sink).await;
        }
        let unreadable = updated?;
        if files.is_empty() {
            return Err(Error::definition(format!(
                "the `search` at {} finds no document. It reads Markdown, text, HTML and PDF files \
                 that are not hidden, ignored or protected",
                self.lister.set.span
            )));
        }

        self.warn_of_new_problems(&status.unreadable, &unreadable, sink);
        *status = Status {
            index: Some(index.clone()),
            current_until: Some(current_until),
            unreadable,
        };
        Ok(index)
    }

    /// Returns the `count` passages that fit `query` best.
    pub async fn query(
        &self,
        index: Arc<Mutex<Index>>,
        encoder: &Encoder,
        query: String,
        count: usize,
        sink: &Sink,
    ) -> Result<Vec<Hit>, Error> {
        let meaning_weight = self.meaning_weight(&query);
        let words = terms::query_words(&query);

        let searched = index.clone();
        let by_words = off_thread(move || {
            let index = lock(&searched);
            let matches: rusqlite::Result<Vec<_>> =
                words.iter().map(|word| index.matches(word)).collect();
            (matches, index.vectors())
        });
        let (by_words, vectors) = tokio::join!(by_words, encoder.encode(vec![query], sink));
        let query_vector = vectors?.concat();

        let hits = off_thread(move || {
            let (matches, vectors) = by_words;
            let best = ranking::best(
                &vectors,
                &matches?,
                &query_vector,
                meaning_weight,
                count * 2,
            );
            Ok(ranking::varied(lock(&index).hits(&best)?, count))
        });
        hits.await
            .map_err(|error| indexer::Failure::Index(error).into())
    }

    fn meaning_weight(&self, query: &str) -> f32 {
        let is_default_model = matches!(
            &self.lister.team.embeddings,
            Embeddings::Hub(repository) if repository.name == HubRepository::DEFAULT
        );
        if is_default_model && !terms::is_mostly_latin(query) {
            FOREIGN_MEANING_WEIGHT
        } else {
            1.0
        }
    }

    /// Returns where the index is kept, or None if the user has no cache.
    ///
    /// Each team has its own, as each protects other files.
    fn index_path(&self, encoder: &Encoder) -> Option<PathBuf> {
        let folder = os::cache_folder().ok()?.join("search");
        os::create_private_folder(&folder).ok()?;

        let FileLister { team, set, .. } = &*self.lister;
        let patterns: Vec<_> = set.sources.iter().map(DocumentSource::pattern).collect();

        // A rule's path counts from the workspace, which may be the current folder.
        let policies = self.lister.policies();
        let has_rules = policies
            .iter()
            .any(|it| !it.deny.is_empty() || !it.ask.is_empty());
        let identity = serde_json::json!([
            env!("CARGO_PKG_VERSION"),
            INDEX_VERSION,
            cfg!(feature = "pdf"),
            has_rules.then_some(&team.workspace),
            encoder.identity,
            team.definition.path,
            patterns
        ]);
        Some(folder.join(text::digest([identity.to_string()], 24) + ".db"))
    }

    fn warn_of_new_problems(
        &self,
        known: &[UnreadableDocument],
        unreadable: &[UnreadableDocument],
        sink: &Sink,
    ) {
        if !self.warns.load(Ordering::Relaxed) {
            return;
        }

        let known: HashSet<_> = known.iter().collect();
        for document in unreadable
            .iter()
            .filter(|document| !known.contains(document))
        {
            sink(Progress::Warning(&document.to_string()));
        }
    }
}

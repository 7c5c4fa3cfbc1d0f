//! Brings an index up to date: reads, splits and encodes the files that have changed.
//!
//! The work is stored a few files at a time, so an interrupted update loses little.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures_util::{StreamExt, stream};

use super::files::{DocumentFile, DocumentFiles};
use super::index::{Index, IndexedFile, UnreadableDocument};
use super::ranking::Quantized;
use crate::documents::{self, Passage};
use crate::encoder::{Encoder, ProgressBar};
use crate::error::Error;
use crate::model::Sink;
use crate::sync::{lock, off_thread};
use crate::text;

/// How many bytes of files are stored at a time, unless one file is larger.
const BATCH_BYTES: u64 = 256 << 10;

/// Why an update failed.
pub(super) enum Failure {
    /// The index could not be read or written.
    Index(rusqlite::Error),
    /// The embeddings model failed.
    Encoder(Error),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Encoder(error) => error,
            Failure::Index(error) => Self::tool(format!(
                "the search index failed ({error}); deleting the folder `crumb-agents/search` in \
                 your cache has it made again"
            )),
        }
    }
}

/// Makes `index` hold exactly `files`. Returns those that cannot be read.
pub(super) async fn update(
    index: &Arc<Mutex<Index>>,
    files: &DocumentFiles,
    encoder: &Encoder,
    sink: &Sink,
) -> Result<Vec<UnreadableDocument>, Failure> {
    with_index(index, Index::reload).await?;
    let (removed, changed) = differences(&lock(index), files);

    if !removed.is_empty() {
        with_index(index, move |index| index.write(&removed, &[])).await?;
    }

    let label = format!("Indexing {}", text::counted(changed.len(), "document"));
    let mut bar = ProgressBar::new(
        &label,
        changed.iter().map(|(_, file)| file.size).sum(),
        sink,
    );
    let mut bytes = 0;
    let ends_batch = |(_, file): &(&String, &DocumentFile)| {
        let batch_before = bytes / BATCH_BYTES;
        bytes += file.size;
        bytes / BATCH_BYTES > batch_before
    };
    let batches: Vec<_> = changed.split_inclusive(ends_batch).collect();
    for batch in batches {
        let indexed = prepare(batch, encoder, &mut bar, sink)
            .await
            .map_err(Failure::Encoder)?;
        with_index(index, move |index| index.write(&[], &indexed)).await?;
    }

    with_index(index, Index::reload).await?;
    Ok(unreadable_documents(&lock(index)))
}

/// Returns the paths that are indexed and are gone, and the files that are new or have changed.
fn differences<'a>(
    index: &Index,
    files: &'a DocumentFiles,
) -> (Vec<String>, Vec<(&'a String, &'a DocumentFile)>) {
    let removed = index.files.keys().filter(|path| !files.contains_key(*path));
    let changed = files.iter().filter(|(path, file)| {
        index
            .files
            .get(*path)
            .is_none_or(|known| known.stamp != file.stamp)
    });
    (removed.cloned().collect(), changed.collect())
}

fn unreadable_documents(index: &Index) -> Vec<UnreadableDocument> {
    let mut unreadable = Vec::new();
    for (path, file) in &index.files {
        if let Some(problem) = &file.problem {
            unreadable.push(UnreadableDocument {
                path: path.clone(),
                problem: problem.clone(),
            });
        }
    }

    unreadable.sort_by(|a, b| a.path.cmp(&b.path));
    unreadable
}

async fn with_index(
    index: &Arc<Mutex<Index>>,
    work: impl FnOnce(&mut Index) -> rusqlite::Result<()> + Send + 'static,
) -> Result<(), Failure> {
    let index = index.clone();
    off_thread(move || work(&mut lock(&index)))
        .await
        .map_err(Failure::Index)
}

/// Reads and encodes some files, and advances `bar` by their size meanwhile.
async fn prepare(
    batch: &[(&String, &DocumentFile)],
    encoder: &Encoder,
    bar: &mut ProgressBar<'_>,
    sink: &Sink,
) -> Result<Vec<IndexedFile>, Error> {
    bar.advance(0);
    // The PDF reader uses rayon's threads, so those must not be the ones that wait for it.
    let locations: Vec<_> = batch
        .iter()
        .map(|(_, file)| file.location.clone())
        .collect();
    let split_files: Vec<SplitFile> = stream::iter(locations)
        .map(|location| off_thread(move || split(location)))
        .buffered(std::thread::available_parallelism().map_or(1, usize::from))
        .collect()
        .await;

    let passages = split_files.iter().flat_map(|file| &file.passages);
    let pieces: Vec<String> = passages.flat_map(|(_, pieces)| pieces.clone()).collect();
    let bytes: u64 = batch.iter().map(|(_, file)| file.size).sum();
    let bytes_per_piece = bytes / pieces.len().max(1) as u64;
    let advance = |count| bar.advance(count as u64 * bytes_per_piece);
    let vectors = encoder.encode_cached(&pieces, sink, advance).await?;

    let mut vectors = vectors.iter().map(|vector| Quantized::new(vector));
    let mut indexed = Vec::new();
    for ((path, file), split_file) in batch.iter().zip(split_files) {
        let with_vectors = |(passage, pieces): (Passage, Vec<String>)| {
            (passage, vectors.by_ref().take(pieces.len()).collect())
        };
        indexed.push(IndexedFile {
            path: (*path).clone(),
            stamp: file.stamp.clone(),
            problem: split_file.problem,
            passages: split_file.passages.into_iter().map(with_vectors).collect(),
        });
    }
    Ok(indexed)
}

/// A file's passages, each with its pieces, and what could not be read of it.
struct SplitFile {
    passages: Vec<(Passage, Vec<String>)>,
    problem: Option<String>,
}

fn split(location: PathBuf) -> SplitFile {
    let (markdown, problem) = match documents::read(&location) {
        Ok(document) => (document.markdown, document.unreadable_part),
        Err(reason) => (String::new(), Some(reason)),
    };

    let stem = location.file_stem().unwrap_or_default().to_string_lossy();
    let mut passages = Vec::new();
    for passage in documents::passages(&markdown, &stem.replace(['-', '_'], " ")) {
        let pieces = passage.pieces();
        passages.push((passage, pieces));
    }
    SplitFile { passages, problem }
}

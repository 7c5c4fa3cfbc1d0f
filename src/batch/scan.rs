//! A first pass over a batch's input, so that nothing is spent on a file that cannot be run whole.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::rows::{self, Columns, Row};
use crate::team::as_text;
use crate::text;

/// What the first pass learns about the input.
pub(super) struct InputSummary {
    /// The number of rows, including those that cannot run.
    pub row_count: u64,
    /// A digest that changes whenever a row does.
    pub fingerprint: String,
}

/// Reads the whole input, and fails if it is malformed, repeats an id or has no rows.
///
/// To save memory it keeps an eight-byte hash of each id, and nothing else of a row.
pub(super) fn scan(path: &Path, columns: &Columns) -> io::Result<InputSummary> {
    let hasher = RandomState::new();
    let mut row_count = 0;
    let mut id_hashes = Vec::new();
    let mut fingerprint = Sha256::new();
    for row in rows::read(path, columns)? {
        let row = row?;
        row_count += 1;
        if let Some(id) = id_text(&row) {
            id_hashes.push(hasher.hash_one(id));
        }
        fingerprint.update(serde_json::to_vec(&(&row.id, &row.content))?);
    }

    id_hashes.sort_unstable();
    for equal_hashes in id_hashes.chunk_by(|a, b| a == b) {
        if equal_hashes.len() > 1 {
            check_ids_differ(path, columns, &hasher, equal_hashes[0])?;
        }
    }

    if row_count == 0 {
        return Err(io::Error::other("it has no rows"));
    }
    if let Some(column) = &columns.id
        && id_hashes.is_empty()
    {
        return Err(io::Error::other(format!(
            "no row has the column `{column}`"
        )));
    }
    Ok(InputSummary {
        row_count,
        fingerprint: text::digest([fingerprint.finalize()], 16),
    })
}

/// Reads the file again for the first two rows whose ids have this hash, and fails if the ids
/// themselves are equal.
fn check_ids_differ(
    path: &Path,
    columns: &Columns,
    hasher: &RandomState,
    hash: u64,
) -> io::Result<()> {
    let mut candidates = rows::read(path, columns)?
        .flatten()
        .filter(|row| id_text(row).is_some_and(|id| hasher.hash_one(id) == hash));

    if let Some(first) = candidates.next()
        && let Some(second) = candidates.next()
        && let Some(id) = id_text(&first)
        && id_text(&second).as_ref() == Some(&id)
    {
        return Err(io::Error::other(format!(
            "lines {} and {} have the same id, `{id}`; give each row its own",
            first.line, second.line
        )));
    }
    Ok(())
}

fn id_text(row: &Row) -> Option<String> {
    row.id.clone().map(as_text)
}

//! A first pass over a batch's input, so that nothing is spent on a file that cannot be run whole.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::rows::{self, Row};
use crate::team::{Schema, as_text};
use crate::text;

pub(super) struct Survey {
    pub rows: u64,
    /// Changes whenever a row does.
    pub fingerprint: String,
}

/// Keeps eight bytes for each id, and nothing else of a row.
pub(super) fn survey(path: &Path, vars: &Schema) -> io::Result<Survey> {
    let hasher = RandomState::new();
    let id_of = |row: &Row| row.id.clone().map(as_text);
    let (mut count, mut ids, mut fingerprint) = (0, Vec::new(), Sha256::new());
    for row in rows::read(path, vars)? {
        let row = row?;
        count += 1;
        ids.extend(id_of(&row).map(|id| hasher.hash_one(id)));
        fingerprint.update(serde_json::to_vec(&(&row.id, &row.content))?);
    }
    ids.sort_unstable();
    for suspect in ids.chunk_by(|a, b| a == b).filter(|same| same.len() > 1) {
        let mut alike = rows::read(path, vars)?
            .flatten()
            .filter(|row| id_of(row).is_some_and(|id| hasher.hash_one(id) == suspect[0]));
        if let (Some(first), Some(second)) = (alike.next(), alike.next())
            && let Some(id) = id_of(&first).filter(|id| id_of(&second).as_ref() == Some(id))
        {
            return Err(io::Error::other(format!(
                "lines {} and {} have the same id, `{id}`; give each row its own",
                first.line, second.line
            )));
        }
    }
    if count == 0 {
        return Err(io::Error::other("it has no rows"));
    }
    Ok(Survey {
        rows: count,
        fingerprint: text::digest([fingerprint.finalize()], 16),
    })
}

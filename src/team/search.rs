//! The settings of a `search` action.

use std::path::PathBuf;
use std::sync::Arc;

use globset::GlobMatcher;

use crate::yaml::Span;

/// A search over some documents.
pub struct Search {
    /// The documents. Searches that name the same ones share them, and so share an index.
    pub documents: Arc<DocumentSet>,
    /// How many passages a query returns.
    pub results: usize,
}

/// The documents that a `search` names.
pub struct DocumentSet {
    /// Its position in the team's list of them.
    pub position: usize,
    /// Each folder, file or glob.
    pub sources: Vec<DocumentSource>,
    /// Where it is first named.
    pub span: Span,
}

/// One folder, file or glob of documents.
pub struct DocumentSource {
    /// The file, or the folder. For a glob it is the folder before the first wildcard.
    pub root: PathBuf,
    /// The rest of a glob, which selects paths below `root`.
    pub glob: Option<GlobMatcher>,
}

impl DocumentSource {
    /// Returns the path or the whole glob, which tells this source from any other.
    pub fn pattern(&self) -> PathBuf {
        match &self.glob {
            Some(glob) => self.root.join(glob.glob().glob()),
            None => self.root.clone(),
        }
    }
}

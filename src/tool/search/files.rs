//! Lists the documents of a search. Hidden, ignored and protected files are left out, and no link
//! is followed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::documents::Format;
use crate::os;
use crate::team::{DocumentSet, DocumentSource, Permissions, Team};
use crate::tool::built_in::Workspace;
use crate::tool::walk::visible_files;

/// A document on disk.
pub(super) struct DocumentFile {
    /// Its absolute path.
    pub location: PathBuf,
    /// Its size in bytes.
    pub size: u64,
    /// A text that changes whenever the file does.
    pub stamp: String,
}

/// Documents by their paths from the team file.
pub(super) type DocumentFiles = BTreeMap<String, DocumentFile>;

/// Finds the files of one set of documents.
pub(super) struct FileLister {
    pub team: Arc<Team>,
    pub set: Arc<DocumentSet>,
    /// Knows which files are protected.
    pub workspace: Workspace,
}

impl FileLister {
    /// Lists the documents as they are now.
    pub fn list(&self) -> DocumentFiles {
        let mut files = DocumentFiles::new();
        for source in &self.set.sources {
            self.add_source(source, &mut files);
        }
        files
    }

    fn add_source(&self, source: &DocumentSource, files: &mut DocumentFiles) {
        let Ok(root) = source.root.canonicalize() else {
            return;
        };
        let shown_root = PathBuf::from(self.team.definition.relative_path(&source.root));
        let policies = self.policies();

        for entry in visible_files(&root) {
            let inner_path = entry.path().strip_prefix(&root).unwrap_or(Path::new(""));
            // A file that is named by itself is a document, whatever its extension.
            let is_named = entry.depth() == 0;
            let is_wanted = (is_named || Format::of(inner_path).is_some())
                && source
                    .glob
                    .as_ref()
                    .is_none_or(|glob| glob.is_match(inner_path))
                && !self.workspace.is_private(&policies, entry.path());

            if is_wanted && let Ok(metadata) = entry.metadata() {
                let path: PathBuf = shown_root.iter().chain(inner_path).collect();
                let file = DocumentFile {
                    size: metadata.len(),
                    stamp: os::file_stamp(&metadata),
                    location: entry.into_path(),
                };
                files.insert(path.to_string_lossy().into(), file);
            }
        }
    }

    /// Returns the permissions of the team, and of each agent that searches these documents.
    pub fn policies(&self) -> Vec<&Permissions> {
        self.team.permissions_around(|action| {
            action
                .search()
                .is_some_and(|search| Arc::ptr_eq(&search.documents, &self.set))
        })
    }
}

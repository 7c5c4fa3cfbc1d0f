//! Loads `search` actions. No document is read until one is needed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Loader;
use crate::team::{self, DocumentSet, DocumentSource, Search};
use crate::text;
use crate::yaml::Node;

const DEFAULT_RESULTS: u64 = 5;
/// More passages than this could pass a tool's default `max_output`, which would cut their JSON.
const MAX_RESULTS: u64 = 25;

impl Loader<'_> {
    /// Loads the `search` of `action`, whose value is `paths`.
    pub(super) fn search(&mut self, action: &Node, paths: &Node) -> Search {
        let results = action.count_of("results").unwrap_or(DEFAULT_RESULTS);
        if let Some(written) = action.get("results")
            && !(1..=MAX_RESULTS).contains(&results)
        {
            let help = format!("write a number from 1 to {MAX_RESULTS}");
            self.problems
                .add(&written.span, "no search returns this many passages", help);
        }
        if paths.items().is_empty() {
            self.problems.add(
                &paths.span,
                "this names no documents",
                "name a folder, a file or a glob",
            );
        }

        let items = paths.items().iter();
        let sources: Vec<_> = items
            .filter_map(|path| self.document_source(path))
            .collect();
        let is_same = |known: &&Arc<DocumentSet>| {
            let patterns = known.sources.iter().map(DocumentSource::pattern);
            patterns.eq(sources.iter().map(DocumentSource::pattern))
        };

        let documents = match self.document_sets.iter().find(is_same) {
            Some(known) => known.clone(),
            None => {
                let set = Arc::new(DocumentSet {
                    position: self.document_sets.len(),
                    sources,
                    span: paths.span.clone(),
                });
                self.document_sets.push(set.clone());
                set
            }
        };
        Search {
            documents,
            results: results as usize,
        }
    }

    fn document_source(&mut self, node: &Node) -> Option<DocumentSource> {
        if !self.check_path_is_fixed(node) {
            return None;
        }

        // A name that exists is no glob, whatever signs it has.
        let (root, rest) = if node.path().exists() {
            (node.path(), PathBuf::new())
        } else {
            let (start, rest) = split_at_wildcard(Path::new(node.text()));
            (node.span.folder().join(start), rest)
        };
        let root: PathBuf = root.components().collect();

        // A stored run can still be shown or rejected after its documents have gone.
        if !root.exists() && self.definition.is_from_disk {
            let message = format!("there is no file or folder {}", text::display_path(&root));
            self.problems.add(
                &node.span,
                message,
                "a path is relative to the file that names it",
            );
        }
        if rest.as_os_str().is_empty() {
            return Some(DocumentSource { root, glob: None });
        }

        match team::glob(&rest.to_string_lossy()) {
            Ok(glob) => Some(DocumentSource {
                root,
                glob: Some(glob),
            }),
            Err(reason) => {
                self.problems
                    .add(&node.span, reason, "write a glob such as `help/**/*.md`");
                None
            }
        }
    }
}

/// Splits a glob before its first component that has a wildcard.
fn split_at_wildcard(glob: &Path) -> (PathBuf, PathBuf) {
    let is_plain = |part: &&std::ffi::OsStr| !part.to_string_lossy().contains(['*', '?', '[', '{']);
    let plain_count = glob.iter().take_while(is_plain).count();
    (
        glob.iter().take(plain_count).collect(),
        glob.iter().skip(plain_count).collect(),
    )
}

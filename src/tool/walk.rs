//! Walks a folder of documents, or a skill's folder.

use std::path::Path;

use ignore::{DirEntry, WalkBuilder};

/// Returns the files in `root`, or `root` itself if it is one. Hidden and ignored files are left
/// out, and no link is followed.
pub(super) fn visible_files(root: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    // In a repository, a `.gitignore` above that repository does not count. Elsewhere, any does.
    let is_in_repository = root.ancestors().any(|folder| folder.join(".git").exists());

    let mut walk = WalkBuilder::new(root);
    walk.require_git(is_in_repository)
        .git_global(false)
        .filter_entry(|entry| !is_hidden(entry));

    let is_file = |entry: &DirEntry| entry.file_type().is_some_and(|kind| kind.is_file());
    walk.build()
        .flatten()
        .filter(move |entry| is_file(entry) && !is_hidden(entry))
}

/// The walker's own filter for hidden files gives way to a `!` in an ignore file, and this does not.
fn is_hidden(entry: &DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(b".")
}

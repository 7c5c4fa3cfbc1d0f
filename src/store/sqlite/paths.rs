//! Where the store's file and its companion files are.

use std::io;
use std::path::{Path, PathBuf};

use crate::os;

/// Returns the store's real path, so that all its users agree on where its lock file is. Creates
/// the parent folder if the store does not exist yet.
pub(super) fn resolve(given: &Path) -> io::Result<PathBuf> {
    if let Ok(path) = given.canonicalize() {
        if !path.is_file() {
            return Err(io::Error::other("it is not a file"));
        }
        return Ok(path);
    }

    let path = std::path::absolute(given)?;
    os::create_private_folder(path.parent().unwrap_or(&path))?;
    Ok(path)
}

/// Returns `path` with `suffix` appended to its file name.
pub(super) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

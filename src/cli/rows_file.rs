//! A file of rows that can be read more than once, even if it came through a pipe.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::Error;
use crate::text;

/// The input of `batch` or `eval`.
pub(super) struct RowsFile {
    /// Where to read it.
    pub path: PathBuf,
    /// Its name in messages: its absolute path, or `stdin`.
    pub name: PathBuf,
    /// The copy of piped input, which is deleted when this is dropped.
    _copy: Option<NamedTempFile>,
}

impl RowsFile {
    /// Opens the file that an argument names, where `-` is stdin.
    pub fn open(argument: &Path) -> Result<Self, Error> {
        let copy = copy_if_piped(argument).map_err(|error| {
            let name = text::display_path(argument);
            Error::usage(format!("cannot read {name}: {error}"))
        })?;

        let (path, name) = match &copy {
            Some(copy) => (copy.path(), "stdin".into()),
            None => (argument, argument.canonicalize().unwrap_or(argument.into())),
        };
        Ok(Self {
            path: path.into(),
            name,
            _copy: copy,
        })
    }
}

/// Copies piped input to a temporary file. Returns `None` if the input is a regular file.
fn copy_if_piped(argument: &Path) -> io::Result<Option<NamedTempFile>> {
    let mut pipe: Box<dyn Read> = if argument.as_os_str() == "-" {
        Box::new(io::stdin())
    } else if argument.metadata()?.is_file() {
        return Ok(None);
    } else {
        Box::new(File::open(argument)?)
    };

    let mut copy = NamedTempFile::new()?;
    io::copy(&mut pipe, &mut copy)?;
    Ok(Some(copy))
}

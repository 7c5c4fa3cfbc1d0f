//! What the CSV reader and the JSON Lines reader have in common.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde_json::{Map, Value};

use crate::text::{self, MAX_FILE};

/// A record's values by column name, or the reason why this one record cannot be read.
pub(super) type Fields = Result<Map<String, Value>, String>;

/// One record of the input, before its fields are interpreted.
pub(super) struct Record {
    /// The line on which the record begins, counted from 1.
    pub line: u64,
    /// Its values.
    pub fields: Fields,
}

/// A stream of records. An `io::Error` in it rejects the whole file.
pub(super) type Records = Box<dyn Iterator<Item = io::Result<Record>> + Send>;

/// Opens a file as buffered, decoded text.
pub(super) fn open(path: &Path) -> io::Result<impl BufRead + Send + use<>> {
    Ok(BufReader::new(text::decoded(File::open(path)?)))
}

/// Fails unless `bytes` is UTF-8 text.
///
/// A file in another encoding is rejected whole, because its other rows may be garbled too.
pub(super) fn check_is_text(bytes: &[u8], line: u64) -> io::Result<()> {
    if str::from_utf8(bytes).is_err() || bytes.contains(&0) {
        return Err(io::Error::other(format!(
            "line {line} is not UTF-8 text; save the file as UTF-8"
        )));
    }
    Ok(())
}

/// Reads a line of bounded length, with its newline. Returns None at the end of the input.
pub(super) fn read_line(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let length = input.take(MAX_FILE + 1).read_until(b'\n', &mut line)?;

    if length == 0 {
        return Ok(None);
    }
    if length as u64 > MAX_FILE {
        return Err(io::Error::other(format!(
            "a line is longer than the limit of {} MB",
            MAX_FILE >> 20
        )));
    }
    Ok(Some(line))
}

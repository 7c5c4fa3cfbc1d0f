//! Reads tables of messages, as CSV or JSON Lines.

mod csv;
mod json_lines;
pub mod spreadsheet;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde_json::{Map, Value};

use crate::text::{self, MAX_FILE};

/// A record's values by column name, or the reason why this one record cannot be read.
pub type Fields = Result<Map<String, Value>, String>;

/// One record of the input, before its fields are interpreted.
pub struct Record {
    /// The line on which the record begins, counted from 1.
    pub line: u64,
    /// Its values.
    pub fields: Fields,
}

/// A stream of records. An `io::Error` in it rejects the whole file.
pub type Records = Box<dyn Iterator<Item = io::Result<Record>> + Send>;

/// A table's decoded text.
pub type Input = Box<dyn BufRead + Send>;

/// Returns a table's text from its start, each time that it is called.
pub type Open<'a> = &'a dyn Fn() -> io::Result<Input>;

/// Opens a file as buffered, decoded text.
pub fn open(path: &Path) -> io::Result<Input> {
    Ok(Box::new(BufReader::new(text::decoded(File::open(path)?))))
}

/// Reads the table at `path`, whose extension and first bytes tell its format. In CSV, the header
/// is the line that has `message_column`, and a cell of `numeric_columns` may have a decimal comma.
pub fn read(
    path: &Path,
    open: Open,
    message_column: &str,
    numeric_columns: &[&str],
) -> io::Result<Records> {
    let mut input = open()?;

    let is_array_of_objects = input
        .fill_buf()?
        .trim_ascii_start()
        .strip_prefix(b"[")
        .is_some_and(starts_with_object);
    if is_array_of_objects {
        return Err(io::Error::other(
            "it is one JSON array; write one object a line, as `jq -c '.[]'` does",
        ));
    }

    let has_json_extension = path
        .extension()
        .is_some_and(|extension| extension == "jsonl" || extension == "ndjson");
    if has_json_extension || starts_with_object(input.fill_buf()?) {
        Ok(json_lines::read(input))
    } else {
        csv::read(open, message_column, numeric_columns)
    }
}

fn starts_with_object(bytes: &[u8]) -> bool {
    bytes.trim_ascii_start().starts_with(b"{")
}

/// Fails unless `bytes` is UTF-8 text.
///
/// A file in another encoding is rejected whole, because its other rows may be garbled too.
fn check_is_text(bytes: &[u8], line: u64) -> io::Result<()> {
    if str::from_utf8(bytes).is_err() || bytes.contains(&0) {
        return Err(io::Error::other(format!(
            "line {line} is not UTF-8 text; save the file as UTF-8"
        )));
    }
    Ok(())
}

/// Reads a line of bounded length, with its newline. Returns None at the end of the input.
fn read_line(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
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

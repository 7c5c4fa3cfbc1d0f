//! Reads CSV as spreadsheets save it and as people type it.

use std::collections::HashSet;
use std::io::{self, BufRead, Read};
use std::sync::LazyLock;

use regex::Regex;

use super::{Fields, Input, Open, Record, Records, check_is_text, read_line};
use crate::text::{self, name_key};

/// The last line on which a file's header may be.
const MAX_HEADER_LINE: u64 = 20;

/// The delimiters that are tried. The last of those that give the most columns is chosen.
const DELIMITERS: &[u8] = b"|\t;,";

/// Returns the records below the header.
pub(super) fn read(
    open: Open,
    message_column: &str,
    numeric_columns: &[&str],
) -> io::Result<Records> {
    let (header, input) = open_after_header(open, message_column)?;
    check_columns_are_unique(&header.columns)?;
    let (_, raw_input) = open_after_header(open, message_column)?;

    let is_numeric = header
        .columns
        .iter()
        .map(|column| {
            numeric_columns
                .iter()
                .any(|name| name_key(name) == name_key(column))
        })
        .collect();
    let mut reader = RecordReader {
        parser: csv_parser(header.delimiter, input),
        raw_input,
        next_line: header.line + 1,
        delimiter: header.delimiter.into(),
        columns: header.columns,
        is_numeric,
    };

    let records = std::iter::from_fn(move || reader.next_record().transpose());
    Ok(Box::new(records))
}

/// The line that names the columns.
#[derive(Clone)]
struct Header {
    line: u64,
    delimiter: u8,
    columns: Vec<String>,
}

/// Returns a file's header, and the input that follows it.
fn open_after_header(open: Open, message_column: &str) -> io::Result<(Header, Input)> {
    let mut input = open()?;
    let header = find_header(&mut input, message_column)?;
    Ok((header, input))
}

/// Reads up to and including the first line that has `message_column`.
fn find_header(input: &mut impl BufRead, message_column: &str) -> io::Result<Header> {
    let has_message = |header: &&Header| {
        let mut columns = header.columns.iter();
        columns.any(|name| name_key(name) == name_key(message_column))
    };
    let mut first_columns = None;

    for line in 1..=MAX_HEADER_LINE {
        let Some(bytes) = read_line(input)? else {
            break;
        };
        if bytes.trim_ascii_end().contains(&b'\r') {
            return Err(io::Error::other(
                "its lines end in a carriage return alone; save it as CSV UTF-8",
            ));
        }

        let parse = |&delimiter: &u8| parse_header(&bytes, line, delimiter);
        let mut readings: Vec<_> = DELIMITERS.iter().filter_map(parse).collect();
        readings.sort_by_key(|header| header.columns.len());
        if let Some(header) = readings.iter().rfind(has_message) {
            return Ok(header.clone());
        }
        if first_columns.is_none() {
            first_columns = readings.pop().map(|header| header.columns);
        }
    }

    let found = text::excerpt(&text::quoted_list(first_columns.unwrap_or_default()), 300);
    Err(io::Error::other(format!(
        "it is neither JSON Lines nor CSV with a header that has a `{message_column}` column. Its first line has: {found}"
    )))
}

/// Splits a line at `delimiter`. Returns None if it is blank.
fn parse_header(bytes: &[u8], line: u64, delimiter: u8) -> Option<Header> {
    let mut records = csv_parser(delimiter, bytes).into_byte_records();
    let record = records.next()?.ok()?;
    let columns: Vec<String> = record
        .iter()
        .map(|name| String::from_utf8_lossy(name).trim().into())
        .collect();

    Some(Header {
        line,
        delimiter,
        columns,
    })
}

fn check_columns_are_unique(columns: &[String]) -> io::Result<()> {
    let mut seen = HashSet::new();
    for name in columns {
        if !name.is_empty() && !seen.insert(name_key(name)) {
            return Err(io::Error::other(format!(
                "its header has the column `{name}` twice; rename or remove one"
            )));
        }
    }
    Ok(())
}

fn csv_parser<R: Read>(delimiter: u8, input: R) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .terminator(csv::Terminator::Any(b'\n'))
        .has_headers(false)
        .flexible(true)
        .from_reader(input)
}

/// Reads the records that follow the header.
struct RecordReader<R> {
    parser: csv::Reader<R>,
    /// A second reader of the same input, kept in step with the parser. The parser accepts any
    /// quoting, so each record is also checked as it was written.
    raw_input: R,
    /// The number of the first line that has not been read.
    next_line: u64,
    delimiter: char,
    columns: Vec<String>,
    /// For each column, whether it holds numbers.
    is_numeric: Vec<bool>,
}

impl<R: Read> RecordReader<R> {
    /// Returns the next record that is not blank, or None at the end of the input.
    fn next_record(&mut self) -> io::Result<Option<Record>> {
        let mut cells = csv::ByteRecord::new();
        loop {
            let start = self.parser.position().byte();
            if !self.parser.read_byte_record(&mut cells)? {
                return Ok(None);
            }
            let length = self.parser.position().byte() - start;
            let mut raw = vec![0; length as usize];
            self.raw_input.read_exact(&mut raw)?;

            // The parser skips empty lines, so the raw bytes may begin with some.
            let empty_lines = raw.iter().take_while(|&&byte| byte == b'\n').count();
            let line = self.next_line + empty_lines as u64;
            self.next_line += memchr::memchr_iter(b'\n', &raw).count() as u64;

            check_is_text(&raw, line)?;
            let quoting = self.check_quotes(&String::from_utf8_lossy(&raw[empty_lines..]), line)?;
            if quoting == Quoting::ClosedInsideCell {
                let reason = "a cell goes on after its closing quote; \
                              quote the whole cell, and write each quote in it twice";
                let fields = Err(reason.into());
                return Ok(Some(Record { line, fields }));
            }

            if !cells.as_slice().trim_ascii().is_empty() {
                let fields = self.to_fields(&cells);
                return Ok(Some(Record { line, fields }));
            }
        }
    }

    /// Returns how a record is quoted, or fails if its quoting may have swallowed other rows.
    ///
    /// A quote that was not meant to open a cell joins the rows after it to this one.
    fn check_quotes(&self, raw: &str, line: u64) -> io::Result<Quoting> {
        let raw = raw.trim_end();
        let spans_lines = raw.contains('\n');

        let problem = match classify_quoting(raw, self.delimiter) {
            Quoting::Unclosed => "never closes",
            Quoting::ClosedInsideCell if spans_lines => "closes in the middle of a later line",
            _ if spans_lines && self.holds_another_row(raw) => "takes in the next row",
            quoting => return Ok(quoting),
        };
        Err(io::Error::other(format!(
            "a quote on line {line} {problem}. \
             Write a quote that is part of the text twice, inside a quoted cell"
        )))
    }

    /// Returns whether a later line of a record looks like a row of its own: it has a cell for each
    /// column, and its cells have the same shapes as the first line's.
    ///
    /// Only the id is compared if there is one. Otherwise every column but the message is.
    fn holds_another_row(&self, raw: &str) -> bool {
        let keys: Vec<_> = self.columns.iter().map(|name| name_key(name)).collect();
        let has_id = keys.iter().any(|key| key == "id");
        let is_compared = |key: &str| {
            if has_id {
                key == "id"
            } else {
                key != "message"
            }
        };

        let line_shape = |line: &str| {
            let cells: Vec<_> = line.split(self.delimiter).collect();
            let shapes: Vec<_> = cells
                .iter()
                .zip(&keys)
                .filter(|(_, key)| is_compared(key))
                // A line of a letter, such as `Dear Sir,`, has an empty cell and is no row.
                .filter(|(cell, _)| !cell.trim().is_empty())
                .map(|(cell, _)| cell_shape(cell.trim()))
                .collect();
            let is_comparable = cells.len() >= keys.len() && !shapes.is_empty();
            is_comparable.then_some(shapes)
        };

        let mut lines = raw.lines();
        let Some(first_shape) = lines.next().and_then(line_shape) else {
            return false;
        };
        lines
            .filter_map(line_shape)
            .any(|shape| shape == first_shape)
    }

    /// Pairs a record's cells with the names of their columns, and leaves out empty cells.
    fn to_fields(&self, cells: &csv::ByteRecord) -> Fields {
        let mut extra_cells = cells.iter().skip(self.columns.len());
        if extra_cells.any(|cell| !cell.trim_ascii().is_empty()) {
            let reason = "it has more cells than the header; \
                          put quotes around a message that holds the separator";
            return Err(reason.into());
        }

        let mut fields = serde_json::Map::new();
        for ((name, &is_numeric), cell) in self.columns.iter().zip(&self.is_numeric).zip(cells) {
            let mut cell = String::from_utf8_lossy(cell).trim().replace("\r\n", "\n");

            // Where a comma does not separate cells, it may be the decimal mark.
            if is_numeric && self.delimiter != ',' {
                cell = normalize_number(&cell).ok_or_else(|| {
                    format!(
                        "`{cell}` under `{name}` may have a thousands separator or a decimal one; \
                         write it with no separator, or with one more 0 after its decimals"
                    )
                })?;
            }
            if !cell.is_empty() {
                fields.insert(name.clone(), cell.into());
            }
        }
        Ok(fields)
    }
}

/// Returns what the cells of one column tend to share: the text around their digits, or else
/// their length.
fn cell_shape(cell: &str) -> String {
    if cell.contains(|c: char| c.is_ascii_digit()) {
        cell.replace(|c: char| c.is_ascii_digit() || c == '.', "") + "#"
    } else {
        cell.len().to_string()
    }
}

/// Rewrites a number with a decimal comma, such as `1.234,5`, as `1234.5`, and leaves other text as
/// it is. Returns None for a number that can be read in two ways, such as `1,234`.
fn normalize_number(cell: &str) -> Option<String> {
    static AMBIGUOUS: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$").ok());
    static DECIMAL_COMMA: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"^[-+]?(\d+|\d{1,3}(\.\d{3})+),\d+$").ok());
    let matches = |regex: &Option<Regex>| regex.as_ref().is_some_and(|regex| regex.is_match(cell));

    if matches(&AMBIGUOUS) {
        None
    } else if matches(&DECIMAL_COMMA) {
        Some(cell.replace('.', "").replace(',', "."))
    } else {
        Some(cell.into())
    }
}

/// How the quotes in a record are placed.
#[derive(PartialEq)]
enum Quoting {
    /// Every quoted cell ends at its closing quote.
    Proper,
    /// A quote opens a cell, and none closes it.
    Unclosed,
    /// More text follows the quote that closes a cell.
    ClosedInsideCell,
}

fn classify_quoting(record: &str, delimiter: char) -> Quoting {
    let mut quoting = Quoting::Proper;
    let mut rest = record;

    // Each iteration begins at the start of a cell.
    loop {
        if rest.starts_with('"') {
            // A doubled quote closes and opens again.
            while let Some(inside) = rest.strip_prefix('"') {
                let Some((_, after)) = inside.split_once('"') else {
                    return Quoting::Unclosed;
                };
                rest = after;
            }

            let rest_of_cell = rest.split(delimiter).next().unwrap_or("");
            if !rest_of_cell.trim().is_empty() {
                quoting = Quoting::ClosedInsideCell;
            }
        }

        let Some((_, next_cell)) = rest.split_once(delimiter) else {
            return quoting;
        };
        rest = next_cell;
    }
}

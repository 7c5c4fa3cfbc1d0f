//! CSV as spreadsheets save it and as people type it.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::rows::{Fields, Records, check_is_text, next_line};
use crate::team::{Schema, names};
use crate::text;

/// How far down a file its header may be.
const HEADER_LINES: usize = 20;

pub(super) fn read(path: &Path, vars: &Schema) -> io::Result<Records> {
    let open = || {
        let mut input = BufReader::new(text::decoded(File::open(path)?));
        Ok::<_, io::Error>((find_header(&mut input)?, input))
    };
    let ((header_line, delimiter, columns), input) = open()?;

    let mut seen = HashSet::new();
    if let Some(repeated) = columns
        .iter()
        .find(|name| !name.is_empty() && !seen.insert(names::key(name)))
    {
        return Err(io::Error::other(format!(
            "its header has the column `{repeated}` twice; rename or remove one"
        )));
    }

    let is_number = |column: &String| {
        let var = vars
            .names()
            .find(|var| names::key(var) == names::key(column));
        var.and_then(|var| vars.property(var))
            .is_some_and(|field| field["type"] == "number" || field["type"] == "integer")
    };
    let mut table = Table {
        parser: reader(delimiter, input),
        source: open()?.1,
        next_line: header_line + 1,
        numeric: columns.iter().map(is_number).collect(),
        delimiter: delimiter.into(),
        columns,
    };
    Ok(Box::new(std::iter::from_fn(move || {
        table.next_record().transpose()
    })))
}

struct Table<R> {
    parser: csv::Reader<R>,
    /// The same input again. The parser forgives any quoting, so each record is also checked as it was written.
    source: R,
    next_line: u64,
    delimiter: char,
    columns: Vec<String>,
    /// Which columns set a var that is a number.
    numeric: Vec<bool>,
}

impl<R: Read> Table<R> {
    fn next_record(&mut self) -> io::Result<Option<(u64, Fields)>> {
        let mut record = csv::ByteRecord::new();
        loop {
            let start = self.parser.position().byte();
            if !self.parser.read_byte_record(&mut record)? {
                return Ok(None);
            }
            let mut written = vec![0; (self.parser.position().byte() - start) as usize];
            self.source.read_exact(&mut written)?;

            let count_breaks = |bytes: &[u8]| memchr::memchr_iter(b'\n', bytes).count() as u64;
            let blank_lines = written.iter().take_while(|&&byte| byte == b'\n').count();
            let line = self.next_line + blank_lines as u64;
            self.next_line += count_breaks(&written);

            check_is_text(&written, line)?;
            if self.check_quotes(&String::from_utf8_lossy(&written[blank_lines..]), line)?
                == Quoting::ClosedInsideCell
            {
                let why = "a cell goes on after its closing quote; quote the whole cell, and write each quote in it twice";
                return Ok(Some((line, Err(why.into()))));
            }
            if !record.as_slice().trim_ascii().is_empty() {
                return Ok(Some((line, self.fields(&record))));
            }
        }
    }

    /// A quote that was not meant to open a cell joins the rows after it to this one.
    fn check_quotes(&self, written: &str, line: u64) -> io::Result<Quoting> {
        let written = written.trim_end();
        let spans_lines = written.contains('\n');

        let problem = match quoting(written, self.delimiter) {
            Quoting::Unclosed => "never closes",
            Quoting::ClosedInsideCell if spans_lines => "closes in the middle of a later line",
            _ if spans_lines && self.holds_another_row(written) => "takes in the next row",
            quoting => return Ok(quoting),
        };
        Err(io::Error::other(format!(
            "a quote on line {line} {problem}. Write a quote that is part of the text twice, inside a quoted cell"
        )))
    }

    /// Whether a later line of the record has a cell for each column, which looks like the first line's.
    /// Only the id is compared if there is one, and else all but the message.
    fn holds_another_row(&self, written: &str) -> bool {
        let keys: Vec<_> = self.columns.iter().map(|name| names::key(name)).collect();
        let has_id = keys.iter().any(|key| key == "id");
        let is_compared = |key: &str| {
            if has_id {
                key == "id"
            } else {
                key != "message"
            }
        };

        let form_of_line = |line: &str| {
            let cells: Vec<_> = line.split(self.delimiter).collect();
            let compared = cells.iter().zip(&keys).filter(|(_, key)| is_compared(key));
            let forms: Vec<_> = compared
                .map(|(cell, _)| form_of_cell(cell.trim()))
                .collect();
            (cells.len() >= keys.len() && !forms.is_empty()).then_some(forms)
        };

        let mut lines = written.lines().map(form_of_line);
        lines
            .next()
            .flatten()
            .is_some_and(|first| lines.flatten().any(|later| later == first))
    }

    fn fields(&self, record: &csv::ByteRecord) -> Fields {
        if record
            .iter()
            .skip(self.columns.len())
            .any(|cell| !cell.trim_ascii().is_empty())
        {
            return Err(
                "it has more cells than the header; put quotes around a message that holds the separator".into()
            );
        }

        let mut fields = serde_json::Map::new();
        for ((name, &is_number), cell) in self.columns.iter().zip(&self.numeric).zip(record) {
            let mut cell = String::from_utf8_lossy(cell).trim().replace("\r\n", "\n");
            if is_number && self.delimiter != ',' {
                cell = plain_number(&cell).ok_or_else(|| {
                    format!("`{cell}` under `{name}` may have a thousands separator or a decimal one; write it with no separator, or with one more 0 after its decimals")
                })?;
            }
            if !cell.is_empty() {
                fields.insert(name.clone(), cell.into());
            }
        }
        Ok(fields)
    }
}

/// What cells of one column tend to share: the text around their digits, or else their length.
fn form_of_cell(cell: &str) -> String {
    if cell.contains(|c: char| c.is_ascii_digit()) {
        cell.replace(|c: char| c.is_ascii_digit() || c == '.', "") + "#"
    } else {
        cell.len().to_string()
    }
}

/// Where a comma does not separate cells, it may be the decimal mark. None if the number can be read in two ways.
fn plain_number(cell: &str) -> Option<String> {
    static AMBIGUOUS: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$").ok());
    static DECIMAL_COMMA: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"^[-+]?(\d+|\d{1,3}(\.\d{3})+),\d+$").ok());
    let matches = |pattern: &Option<Regex>| {
        pattern
            .as_ref()
            .is_some_and(|pattern| pattern.is_match(cell))
    };

    if matches(&AMBIGUOUS) {
        return None;
    }
    Some(if matches(&DECIMAL_COMMA) {
        cell.replace('.', "").replace(',', ".")
    } else {
        cell.into()
    })
}

#[derive(PartialEq)]
enum Quoting {
    Proper,
    Unclosed,
    /// More text follows the quote that closes a cell.
    ClosedInsideCell,
}

fn quoting(mut record: &str, delimiter: char) -> Quoting {
    let mut verdict = Quoting::Proper;
    loop {
        if record.starts_with('"') {
            // A doubled quote closes and opens again.
            while let Some(inside) = record.strip_prefix('"') {
                let Some((_, after)) = inside.split_once('"') else {
                    return Quoting::Unclosed;
                };
                record = after;
            }
            if !record
                .split(delimiter)
                .next()
                .unwrap_or("")
                .trim()
                .is_empty()
            {
                verdict = Quoting::ClosedInsideCell;
            }
        }

        let Some((_, next_cell)) = record.split_once(delimiter) else {
            return verdict;
        };
        record = next_cell;
    }
}

fn reader<R: Read>(delimiter: u8, input: R) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .terminator(csv::Terminator::Any(b'\n'))
        .has_headers(false)
        .flexible(true)
        .from_reader(input)
}

/// The first line with a `message` column: its number, its delimiter and its names.
fn find_header(input: &mut impl BufRead) -> io::Result<(u64, u8, Vec<String>)> {
    for number in 1..=HEADER_LINES as u64 {
        let Some(line) = next_line(input)? else { break };
        if line.trim_ascii_end().contains(&b'\r') {
            return Err(io::Error::other(
                "its lines end in a carriage return alone; save it as CSV UTF-8",
            ));
        }
        let splits = b"|\t;,".iter().filter_map(|&delimiter| {
            let record = reader(delimiter, line.as_slice())
                .into_byte_records()
                .next()?
                .ok()?;
            let names: Vec<String> = record
                .iter()
                .map(|name| String::from_utf8_lossy(name).trim().into())
                .collect();
            names
                .iter()
                .any(|name| names::key(name) == "message")
                .then_some((number, delimiter, names))
        });
        if let Some(header) = splits.max_by_key(|(_, _, names)| names.len()) {
            return Ok(header);
        }
    }
    Err(io::Error::other(
        "it is neither JSON Lines nor CSV with a header that has a `message` column",
    ))
}

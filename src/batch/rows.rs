//! A batch's input, read as a stream: JSON Lines, or CSV as spreadsheets save it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde_json::{Map, Value};

use crate::team::{Schema, as_text, names};
use crate::text::{self, MAX_FILE};

/// How far down a CSV file its header may be.
const HEADER_LINES: usize = 20;
/// Follows the last record. If it does not come out as a record of its own, a quote was left open.
const END: &str = "\u{1}end\u{1}";

pub(super) struct Row {
    pub line: u64,
    pub id: Option<Value>,
    /// The message and the vars, or what is wrong with the row.
    pub content: Result<(String, Map<String, Value>), String>,
}

type Fields = Result<Map<String, Value>, String>;
type Records = Box<dyn Iterator<Item = io::Result<(u64, Fields)>> + Send>;

pub(super) fn read(path: &Path, vars: &Schema) -> io::Result<impl Iterator<Item = io::Result<Row>> + use<>> {
    let mut input = BufReader::new(text::decoded(File::open(path)?));
    if input
        .fill_buf()?
        .trim_ascii_start()
        .strip_prefix(b"[")
        .is_some_and(|rest| rest.trim_ascii_start().starts_with(b"{"))
    {
        return Err(io::Error::other("it is one JSON array; write one object a line, as `jq -c '.[]'` does"));
    }
    let is_json = path.extension().is_some_and(|it| it == "jsonl" || it == "ndjson")
        || input.fill_buf()?.trim_ascii_start().starts_with(b"{");
    let records = if is_json { json_lines(input) } else { csv(input)? };
    let vars = vars.clone();
    Ok(records.map(move |record| record.map(|(line, fields)| row(line, fields, &vars))))
}

fn next_line(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    match input.take(MAX_FILE + 1).read_until(b'\n', &mut line)? {
        0 => Ok(None),
        length if length as u64 > MAX_FILE => {
            Err(io::Error::other(format!("a line is longer than the limit of {} MB", MAX_FILE >> 20)))
        }
        _ => Ok(Some(line)),
    }
}

fn json_lines(mut input: impl BufRead + Send + 'static) -> Records {
    let lines = (1..).zip(std::iter::from_fn(move || next_line(&mut input).transpose()));
    Box::new(lines.filter(|(_, line)| !line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty())).map(
        |(number, line)| {
            let fields =
                object(&line?).map_err(|error| format!("it is not one JSON object on one line, in UTF-8 ({error})"));
            Ok((number, fields))
        },
    ))
}

/// An id with more digits than a number holds becomes text, so that it comes back as it was written.
fn object(line: &[u8]) -> serde_json::Result<Map<String, Value>> {
    let mut fields: Map<_, _> = serde_json::from_slice(line)?;
    if let Some((name, id)) = fields.iter_mut().find(|(name, id)| id.is_f64() && names::key(name) == "id") {
        let written: std::collections::HashMap<String, &serde_json::value::RawValue> = serde_json::from_slice(line)?;
        *id = written[name].get().into();
    }
    Ok(fields)
}

fn csv(mut input: impl BufRead + Send + 'static) -> io::Result<Records> {
    let (header_line, delimiter, header) = find_header(&mut input)?;
    let mut seen = std::collections::HashSet::new();
    if let Some(repeated) = header.iter().find(|name| !name.is_empty() && !seen.insert(names::key(name))) {
        return Err(io::Error::other(format!("its header has the column `{repeated}` twice; rename or remove one")));
    }
    let mut reader = reader(delimiter, input.chain(io::Cursor::new(format!("\n{END}"))));
    let mut record = csv::ByteRecord::new();
    let records = std::iter::from_fn(move || {
        loop {
            match reader.read_byte_record(&mut record) {
                Ok(true) if record.as_slice() == END.as_bytes() || record.as_slice().trim_ascii().is_empty() => {}
                Ok(true) => break,
                Ok(false) => return None,
                Err(error) => return Some(Err(error.into())),
            }
        }
        // Counted back from the record's end, as its own position includes the blank lines before it.
        let breaks = memchr::memchr_iter(b'\n', record.as_slice()).count()
            + usize::from(!record.as_slice().ends_with(END.as_bytes()));
        Some(Ok((header_line + reader.position().line() - breaks as u64, cells(&header, &record))))
    });
    Ok(Box::new(records))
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
            return Err(io::Error::other("its lines end in a carriage return alone; save it as CSV UTF-8"));
        }
        let splits = b"|\t;,".iter().filter_map(|&delimiter| {
            let record = reader(delimiter, line.as_slice()).into_byte_records().next()?.ok()?;
            let names: Vec<String> = record.iter().map(|name| String::from_utf8_lossy(name).trim().into()).collect();
            names.iter().any(|name| names::key(name) == "message").then_some((number, delimiter, names))
        });
        if let Some(header) = splits.max_by_key(|(_, _, names)| names.len()) {
            return Ok(header);
        }
    }
    Err(io::Error::other("it is neither JSON Lines nor CSV with a header that has a `message` column"))
}

fn cells(header: &[String], record: &csv::ByteRecord) -> Fields {
    if record.as_slice().ends_with(END.as_bytes()) {
        return Err("a quote opens here and never closes, which hides every later row".into());
    }
    if record.iter().skip(header.len()).any(|cell| !cell.trim_ascii().is_empty()) {
        return Err("it has more cells than the header; put quotes around a message that holds the separator".into());
    }
    let cell = |(name, cell): (&String, &[u8])| {
        let cell = str::from_utf8(cell).map_err(|_| "it is not UTF-8 text; save the file as CSV UTF-8")?;
        Ok((name.clone(), cell.trim().replace("\r\n", "\n").into()))
    };
    header.iter().zip(record).filter(|(_, cell)| !cell.trim_ascii().is_empty()).map(cell).collect()
}

fn row(line: u64, fields: Fields, declared: &Schema) -> Row {
    let id =
        fields.iter().flatten().find(|(name, id)| names::key(name) == "id" && !id.is_null()).map(|(_, id)| id.clone());
    Row { line, id, content: fields.and_then(|fields| content(fields, declared)) }
}

fn content(fields: Map<String, Value>, declared: &Schema) -> Result<(String, Map<String, Value>), String> {
    let (mut message, mut vars) = (None, Map::new());
    for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
        let key = names::key(&name);
        match (key.as_str(), value, declared.names().find(|var| names::key(var) == key)) {
            ("message", value, _) => message = Some(as_text(value)),
            ("vars", Value::Object(nested), None) => vars.extend(nested),
            (_, value, Some(var)) => drop(vars.insert(var.into(), value)),
            // Other columns are the user's own notes, unless one looks like a var with a slip in it.
            _ => {
                if let Some(var) = declared.names().find(|var| names::is_slip(&name, var)) {
                    return Err(format!("`{name}` is not a var; did you mean `{var}`?"));
                }
            }
        }
    }
    Ok((message.ok_or("it has no `message`")?, vars))
}

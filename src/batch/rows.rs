//! A batch's input, read as a stream: JSON Lines, or CSV as spreadsheets save it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde_json::{Map, Value};

use crate::team::{Schema, as_text, names};
use crate::text::{self, MAX_FILE};

pub(super) struct Row {
    pub line: u64,
    pub id: Option<Value>,
    pub content: Content,
}

/// The message and the vars, or what is wrong with the row.
pub(super) type Content = Result<(String, Map<String, Value>), String>;
pub(super) type Fields = Result<Map<String, Value>, String>;
pub(super) type Records = Box<dyn Iterator<Item = io::Result<(u64, Fields)>> + Send>;

pub(super) fn read(
    path: &Path,
    vars: &Schema,
) -> io::Result<impl Iterator<Item = io::Result<Row>> + use<>> {
    let mut input = BufReader::new(text::decoded(File::open(path)?));
    if input
        .fill_buf()?
        .trim_ascii_start()
        .strip_prefix(b"[")
        .is_some_and(|rest| rest.trim_ascii_start().starts_with(b"{"))
    {
        return Err(io::Error::other(
            "it is one JSON array; write one object a line, as `jq -c '.[]'` does",
        ));
    }
    let is_json = path
        .extension()
        .is_some_and(|it| it == "jsonl" || it == "ndjson")
        || input.fill_buf()?.trim_ascii_start().starts_with(b"{");
    let records = if is_json {
        json_lines(input)
    } else {
        super::csv_records::read(path, vars)?
    };
    let vars = vars.clone();
    Ok(records.map(move |record| record.map(|(line, fields)| row(line, fields, &vars))))
}

/// A file in another encoding is refused whole, because its other rows may be garbled too.
pub(super) fn check_is_text(bytes: &[u8], line: u64) -> io::Result<()> {
    if str::from_utf8(bytes).is_err() || bytes.contains(&0) {
        return Err(io::Error::other(format!(
            "line {line} is not UTF-8 text; save the file as UTF-8"
        )));
    }
    Ok(())
}

pub(super) fn next_line(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    match input.take(MAX_FILE + 1).read_until(b'\n', &mut line)? {
        0 => Ok(None),
        length if length as u64 > MAX_FILE => Err(io::Error::other(format!(
            "a line is longer than the limit of {} MB",
            MAX_FILE >> 20
        ))),
        _ => Ok(Some(line)),
    }
}

fn json_lines(mut input: impl BufRead + Send + 'static) -> Records {
    let lines = (1..).zip(std::iter::from_fn(move || {
        next_line(&mut input).transpose()
    }));
    Box::new(
        lines
            .filter(|(_, line)| !line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty()))
            .map(|(number, line)| {
                let line = line?;
                check_is_text(&line, number)?;
                let fields = object(&line)
                    .map_err(|error| format!("it is not one JSON object on one line ({error})"));
                Ok((number, fields))
            }),
    )
}

/// An id with more digits than a number holds becomes text, so that it comes back as it was written.
fn object(line: &[u8]) -> serde_json::Result<Map<String, Value>> {
    let mut fields: Map<_, _> = serde_json::from_slice(line)?;
    if let Some((name, id)) = fields
        .iter_mut()
        .find(|(name, id)| id.is_f64() && names::key(name) == "id")
    {
        let written: std::collections::HashMap<String, &serde_json::value::RawValue> =
            serde_json::from_slice(line)?;
        *id = written[name].get().into();
    }
    Ok(fields)
}

fn row(line: u64, fields: Fields, declared: &Schema) -> Row {
    let id = fields
        .iter()
        .flatten()
        .find(|(name, id)| names::key(name) == "id" && !id.is_null())
        .map(|(_, id)| id.clone());
    Row {
        line,
        id,
        content: fields.and_then(|fields| content(fields, declared)),
    }
}

fn content(fields: Map<String, Value>, declared: &Schema) -> Content {
    let (mut message, mut vars) = (None, Map::new());
    for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
        let key = names::key(&name);
        match (
            key.as_str(),
            value,
            declared.names().find(|var| names::key(var) == key),
        ) {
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

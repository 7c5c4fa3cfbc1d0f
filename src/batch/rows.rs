//! Reads a batch's input as a stream of rows, from JSON Lines or from CSV.

use std::io::{self, BufRead};
use std::path::Path;

use serde_json::{Map, Value};

use super::records::{self, Record, Records};
use super::{csv_records, json_records};
use crate::team::{Schema, as_text, names};

/// One row of the input.
pub(super) struct Row {
    /// The line on which the row begins, counted from 1.
    pub line: u64,
    /// The user's own id for the row, which is copied to its result.
    pub id: Option<Value>,
    /// What the row asks to run.
    pub content: Content,
}

/// A row's message and vars, or the reason why it cannot run.
///
/// Its JSON form feeds the input's fingerprint, which is stored, so its shape must not change.
pub(super) type Content = Result<(String, Map<String, Value>), String>;

/// Opens a file of rows. `vars` declares the team's vars, which columns may set.
pub(super) fn read(
    path: &Path,
    vars: &Schema,
) -> io::Result<impl Iterator<Item = io::Result<Row>> + use<>> {
    let records = read_records(path, vars)?;
    let vars = vars.clone();
    Ok(records.map(move |record| Ok(to_row(record?, &vars))))
}

/// Chooses the format by the file's extension and its first bytes.
fn read_records(path: &Path, vars: &Schema) -> io::Result<Records> {
    let mut input = records::open(path)?;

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
        Ok(json_records::read(input))
    } else {
        csv_records::read(path, vars)
    }
}

fn starts_with_object(bytes: &[u8]) -> bool {
    bytes.trim_ascii_start().starts_with(b"{")
}

fn to_row(record: Record, declared_vars: &Schema) -> Row {
    let Record { line, fields } = record;
    Row {
        line,
        id: fields.as_ref().ok().and_then(find_id),
        content: fields.and_then(|fields| to_content(fields, declared_vars)),
    }
}

fn find_id(fields: &Map<String, Value>) -> Option<Value> {
    fields
        .iter()
        .find(|(name, value)| names::key(name) == "id" && !value.is_null())
        .map(|(_, id)| id.clone())
}

/// Sorts a record's fields into its message and its vars. A null counts as absent.
fn to_content(fields: Map<String, Value>, declared_vars: &Schema) -> Content {
    let mut message = None;
    let mut vars = Map::new();

    for (name, value) in fields {
        if value.is_null() {
            continue;
        }

        let key = names::key(&name);
        if key == "message" {
            message = Some(as_text(value));
        } else if let Some(var) = declared_vars.names().find(|var| names::key(var) == key) {
            vars.insert(var.into(), value);
        } else if key == "vars"
            && let Value::Object(nested) = value
        {
            vars.extend(nested);
        } else if let Some(var) = declared_vars.names().find(|var| names::is_typo(&name, var)) {
            // Other columns are the user's own notes, unless one looks like a misspelled var.
            return Err(format!("`{name}` is not a var; did you mean `{var}`?"));
        }
    }

    let message = message.ok_or("it has no `message`")?;
    Ok((message, vars))
}

//! Reads a batch's input as a stream of rows, from JSON Lines or from CSV.

use std::io;
use std::path::Path;

use serde_json::{Map, Value};

use crate::records::{self, Record};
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
    let records = records::read(path, &|| records::open(path), &numeric_vars(vars))?;
    let vars = vars.clone();
    Ok(records.map(move |record| Ok(to_row(record?, &vars))))
}

/// Returns the names of the vars that are declared as numbers or integers.
fn numeric_vars(vars: &Schema) -> Vec<&str> {
    let is_numeric = |name: &&str| {
        let schema = vars.property(name);
        schema.is_some_and(|schema| schema["type"] == "number" || schema["type"] == "integer")
    };
    vars.names().map(AsRef::as_ref).filter(is_numeric).collect()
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

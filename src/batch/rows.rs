//! Reads a batch's input as a stream of rows, from JSON Lines or from CSV.

use std::io;
use std::path::Path;

use serde_json::{Map, Value};

use crate::records::{self, Record};
use crate::team::{Schema, as_text, names};
use crate::text;

/// One row of the input.
pub struct Row {
    /// The line on which the row begins, counted from 1.
    pub line: u64,
    /// The user's own id for the row, which is copied to its result.
    pub id: Option<Value>,
    /// The fields that are neither its id, its message nor a var. They are copied to its result.
    pub other_columns: Map<String, Value>,
    /// What the row asks to run.
    pub content: Content,
}

/// A row's message and vars, or the reason why it cannot run.
///
/// Its JSON form feeds the input's fingerprint, which is stored, so its shape must not change.
pub type Content = Result<(String, Map<String, Value>), String>;

/// Which columns of a file mean what.
#[derive(Clone)]
pub struct Columns {
    /// The column that has the message.
    pub message: String,
    /// The column that has the user's own id, if the user has named one. Every row then needs it.
    pub id: Option<String>,
    /// The team's vars, which columns of the same names set.
    pub vars: Schema,
}

/// Opens a file of rows.
pub fn read(
    path: &Path,
    columns: &Columns,
) -> io::Result<impl Iterator<Item = io::Result<Row>> + use<>> {
    let open = || records::open(path);
    let records = records::read(path, &open, &columns.message, &numeric_vars(&columns.vars))?;
    let columns = columns.clone();
    Ok(records.map(move |record| Ok(to_row(record?, &columns))))
}

/// Returns the names of the vars that are declared as numbers or integers.
fn numeric_vars(vars: &Schema) -> Vec<&str> {
    let is_numeric = |name: &&str| {
        let schema = vars.property(name);
        schema.is_some_and(|schema| schema["type"] == "number" || schema["type"] == "integer")
    };
    vars.names().map(AsRef::as_ref).filter(is_numeric).collect()
}

fn to_row(record: Record, columns: &Columns) -> Row {
    let mut row = Row {
        line: record.line,
        id: None,
        other_columns: Map::new(),
        content: Err(String::new()),
    };
    row.content = record
        .fields
        .and_then(|fields| sort_fields(fields, columns, &mut row));
    row
}

/// Returns a record's message and vars, and gives its other fields to `row`. A null counts as absent.
fn sort_fields(mut fields: Map<String, Value>, columns: &Columns, row: &mut Row) -> Content {
    fields.retain(|_, value| !value.is_null());
    let id_column = columns.id.as_deref().unwrap_or("id");
    let id = fields
        .iter()
        .find(|(name, _)| names::key(name) == names::key(id_column));
    row.id = id.map(|(_, id)| id.clone());

    let present = text::quoted_list(fields.keys());
    let lacks = |column: &str| format!("it has no `{column}`, and has {present}");
    if row.id.is_none() && columns.id.is_some() {
        return Err(lacks(id_column));
    }

    let declared_vars = &columns.vars;
    let mut message = None;
    let mut vars = Map::new();

    for (name, value) in fields {
        let key = names::key(&name);
        if key == names::key(&columns.message) {
            message = Some(as_text(value));
        } else if let Some(var) = declared_vars.names().find(|var| names::key(var) == key) {
            vars.insert(var.into(), value);
        } else if key == "vars"
            && let Value::Object(nested) = &value
        {
            vars.extend(nested.clone());
        } else if let Some(var) = declared_vars.names().find(|var| names::is_typo(&name, var)) {
            // Other columns are the user's own notes, unless one looks like a misspelled var.
            return Err(format!("`{name}` is not a var; did you mean `{var}`?"));
        } else if key != names::key(id_column) {
            row.other_columns.insert(name, value);
        }
    }

    let message = message.ok_or_else(|| lacks(&columns.message))?;
    Ok((message, vars))
}

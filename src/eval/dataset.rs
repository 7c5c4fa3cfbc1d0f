//! Reads the file of labelled messages. One bad row refuses it, before anything is spent.

use serde_json::{Map, Value};

use super::settings::Settings;
use crate::batch::rows::{self, Columns, Row};
use crate::error::Error;
use crate::records::spreadsheet;
use crate::team::{Team, as_text, names};
use crate::text;

/// How many bad rows an error lists.
const MAX_PROBLEMS_SHOWN: usize = 5;

/// A message, and the agent that should get it.
pub(super) struct LabelledRow {
    /// The line on which the row begins, counted from 1.
    pub line: u64,
    /// The user's own id for the row.
    pub id: Option<Value>,
    pub message: String,
    /// The agent's name, as the row spells it.
    pub label: String,
    /// The vars of the command line, overridden by the row's own.
    pub vars: Map<String, Value>,
}

/// Reads all rows. Columns with the names of `team`'s vars set those.
pub(super) fn read(settings: &Settings, team: &Team) -> Result<Vec<LabelledRow>, Error> {
    let columns = Columns {
        message: settings.message_column.clone(),
        id: None,
        vars: team.vars.clone(),
    };
    let unreadable = |error| Error::usage(format!("cannot read {}: {error}", settings.name));

    let mut labelled = Vec::new();
    let mut problems = Vec::new();
    for row in rows::read(&settings.file, &columns).map_err(unreadable)? {
        let row = row.map_err(unreadable)?;
        let line = row.line;
        match to_labelled(row, settings) {
            Ok(row) => labelled.push(row),
            Err(reason) => problems.push((line, reason)),
        }
    }

    refuse_if_any(&problems, settings)?;
    if labelled.is_empty() {
        return Err(Error::usage(format!("{} has no rows", settings.name)));
    }
    Ok(labelled)
}

fn to_labelled(row: Row, settings: &Settings) -> Result<LabelledRow, String> {
    let (message, row_vars) = row.content?;
    if message.trim().is_empty() {
        return Err("its message is empty".into());
    }

    let column = &settings.agent_column;
    let mut cells = row.other_columns.iter().chain(&row_vars);
    let Some((_, label)) = cells.find(|(name, _)| names::key(name) == names::key(column)) else {
        let help = if row.other_columns.is_empty() {
            "fill it in, or remove the row".into()
        } else {
            let present = text::quoted_list(row.other_columns.keys());
            format!("fill it in, or choose with --agent-column from {present}")
        };
        return Err(format!("it has no `{column}`; {help}"));
    };
    let label = as_text(label.clone());

    let mut vars = settings.vars.clone();
    for (name, value) in row_vars {
        let text = value.as_str().map(spreadsheet::unescaped).map(Value::from);
        vars.insert(name, text.unwrap_or(value));
    }
    Ok(LabelledRow {
        line: row.line,
        id: row.id,
        message: spreadsheet::unescaped(&message).into(),
        label,
        vars,
    })
}

/// Fails with the first few of `problems`, each a line and what is wrong with it, if there are any.
pub(super) fn refuse_if_any(problems: &[(u64, String)], settings: &Settings) -> Result<(), Error> {
    if problems.is_empty() {
        return Ok(());
    }

    let rows = text::counted(problems.len(), "row");
    let mut message = format!("nothing was run, because {rows} cannot be measured");

    let mut shown: Vec<&str> = Vec::new();
    for (line, reason) in problems {
        if shown.len() < MAX_PROBLEMS_SHOWN && !shown.contains(&reason.as_str()) {
            shown.push(reason);
            message += &format!("\n{}:{line}: {reason}", settings.name);
        }
    }
    Err(Error::usage(message))
}

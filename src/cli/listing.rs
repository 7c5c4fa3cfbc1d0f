//! Prints lists of stored records, as tables or as JSON.

use std::path::Path;

use serde_json::{Value, json};

use crate::error::Error;
use crate::journal::timestamp;
use crate::render::{output, table};
use crate::store::{RunSummary, Store};
use crate::team::as_text;
use crate::text;

/// Prints `items` as a JSON list, or as a table. Each column is a title and the field under it.
pub(super) fn print_list<const N: usize>(
    as_json: bool,
    items: &[Value],
    columns: [(&str, &str); N],
    empty_message: &str,
) {
    if as_json {
        output::json(&items);
    } else if items.is_empty() {
        output::note(empty_message);
    } else {
        let header = columns.map(|(title, _)| title);
        let rows = items
            .iter()
            .map(|item| columns.map(|(_, field)| cell(item, field)));
        output::line(&table(header, rows));
    }
}

fn cell(item: &Value, field: &str) -> String {
    match &item[field] {
        Value::Null => "-".into(),
        Value::String(path) if field == "team" => text::display_path(Path::new(path)),
        Value::Number(time) if field == "since" => timestamp(time.as_u64().unwrap_or(0)),
        Value::Number(cost) if field == "cost_usd" => text::dollars(cost.as_f64().unwrap_or(0.0)),
        value => as_text(value.clone()),
    }
}

/// Returns a run as an item for [`print_list`].
pub(super) async fn run_row(store: &dyn Store, run: &RunSummary) -> Result<Value, Error> {
    let status = store.status(run).await?;
    Ok(json!({
        "run": run.run,
        "started": timestamp(run.time),
        "status": status,
        "team": run.team,
        "session": run.session,
        "last_agent": run.last_agent,
        "tokens": run.tokens,
        "message": run.message,
    }))
}

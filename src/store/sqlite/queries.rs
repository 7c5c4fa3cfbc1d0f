//! The SQL.

use rusqlite::{
    Connection, ErrorCode, OptionalExtension, TransactionBehavior, params, params_from_iter,
};

use super::SqliteError;
use crate::journal::Entry;
use crate::store::{Append, Filter, KvEntry, RunSummary, UNFINISHED, WAITING, parse_lines};

const ADD_LINES: &str = "INSERT INTO journal VALUES (?, ?, ?)";
const SET_SUMMARY: &str = "REPLACE INTO runs VALUES (?, ?, ?, ?, ?)";
const ADD_DEFINITION: &str = "INSERT OR IGNORE INTO definitions VALUES (?, ?)";

/// Done while the team is still loading, this is off the first request's path.
pub(super) fn prepare(connection: &Connection) -> Result<(), SqliteError> {
    Ok([ADD_LINES, SET_SUMMARY, ADD_DEFINITION]
        .into_iter()
        .try_for_each(|sql| connection.prepare_cached(sql).map(drop))?)
}

pub(super) fn append(connection: &mut Connection, appends: &[Append]) -> Result<(), SqliteError> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut add_lines = transaction.prepare_cached(ADD_LINES)?;
    for Append {
        run,
        after,
        lines,
        summary,
        definition,
        ..
    } in appends
    {
        add_lines
            .execute(params![run, after.cast_signed(), lines])
            .map_err(|error| match error.sqlite_error_code() {
                Some(ErrorCode::ConstraintViolation) => SqliteError::Overtaken,
                _ => error.into(),
            })?;
        let Some(summary) = summary else { continue };
        let team = summary.session.as_ref().map(|_| &summary.team);
        let row = params![
            run,
            team,
            summary.session,
            summary.state(),
            serde_json::to_string(summary)?
        ];
        transaction.prepare_cached(SET_SUMMARY)?.execute(row)?;
        if let Some(files) = definition {
            transaction
                .prepare_cached(ADD_DEFINITION)?
                .execute([&summary.definition, &**files])?;
        }
    }
    drop(add_lines);
    Ok(transaction.commit()?)
}

fn condition(filter: &Filter) -> (String, Vec<&str>) {
    match filter {
        Filter::All => ("1".into(), vec![]),
        Filter::Run(id) => ("id = ?".into(), vec![id]),
        Filter::Session { team, name } => ("session = ? AND team = ?".into(), vec![name, team]),
        Filter::Batch(id) => ("id > ?1 AND id < ?1 || '~'".into(), vec![id]),
        Filter::SessionName(name) => ("session = ?".into(), vec![name]),
        Filter::Waiting => (in_state(WAITING), vec![]),
        Filter::Unfinished => (in_state(UNFINISHED), vec![]),
    }
}

fn in_state(bit: i64) -> String {
    format!("id IN (SELECT id FROM runs INDEXED BY open_runs WHERE state > 0 AND state & {bit})")
}

pub(super) fn entries(connection: &Connection, filter: &Filter) -> Result<Vec<Entry>, SqliteError> {
    let (condition, values) = condition(filter);
    let sql = format!(
        "SELECT lines FROM runs CROSS JOIN journal ON run = id WHERE {condition} ORDER BY id, after"
    );
    let mut statement = connection.prepare_cached(&sql)?;
    let (mut rows, mut entries) = (statement.query(params_from_iter(values))?, Vec::new());
    while let Some(row) = rows.next()? {
        parse_lines(
            row.get_ref(0)?.as_str().map_err(|_| SqliteError::Foreign)?,
            &mut entries,
        )?;
    }
    Ok(entries)
}

pub(super) fn runs(
    connection: &Connection,
    filter: &Filter,
    most: usize,
) -> Result<Vec<RunSummary>, SqliteError> {
    let (condition, values) = condition(filter);
    let mut statement = connection.prepare_cached(&format!(
        "SELECT summary FROM runs WHERE {condition} ORDER BY id DESC"
    ))?;
    let rows = statement.query_map(params_from_iter(values), |row| row.get::<_, String>(0))?;
    rows.take(most)
        .map(|summary| Ok(serde_json::from_str(&summary?)?))
        .collect()
}

pub(super) fn sessions(connection: &Connection) -> Result<Vec<(RunSummary, u64)>, SqliteError> {
    let sql = "SELECT summary, count(*), max(id) FROM runs WHERE session IS NOT NULL GROUP BY session, team ORDER BY 3 DESC";
    let mut statement = connection.prepare(sql)?;
    let rows = statement.query_map([], |row| {
        Ok((row.get::<_, String>(0)?, row.get::<_, i64>(1)?))
    })?;
    rows.map(|row| {
        row.map_err(SqliteError::from)
            .and_then(|(summary, runs)| Ok((serde_json::from_str(&summary)?, runs.cast_unsigned())))
    })
    .collect()
}

pub(super) fn definition(
    connection: &Connection,
    hash: &str,
) -> Result<Option<String>, SqliteError> {
    Ok(connection
        .query_row(
            "SELECT files FROM definitions WHERE hash = ?",
            [hash],
            |row| row.get(0),
        )
        .optional()?)
}

pub(super) fn kv_get(connection: &Connection, key: &str) -> Result<Option<KvEntry>, SqliteError> {
    let mut statement = connection.prepare_cached("SELECT run, value FROM notes WHERE key = ?")?;
    Ok(statement
        .query_row([key], |row| {
            Ok(KvEntry {
                run: row.get(0)?,
                value: row.get(1)?,
            })
        })
        .optional()?)
}

pub(super) fn kv_set(
    connection: &Connection,
    key: &str,
    note: &KvEntry,
) -> Result<(), SqliteError> {
    connection
        .prepare_cached("REPLACE INTO notes VALUES (?, ?, ?)")?
        .execute([key, &note.value, &note.run])?;
    Ok(())
}

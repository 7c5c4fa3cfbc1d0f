//! The SQL behind the store's reads and appends.

use std::time::Duration;

use rusqlite::{
    Connection, ErrorCode, OptionalExtension, TransactionBehavior, params, params_from_iter,
};

use super::error::SqliteError;
use super::run_index;
use crate::journal::Entry;
use crate::store::{
    Append, Filter, HOLDING, KvEntry, OWN_BITS, RunSummary, TAKEN, UNFINISHED, WAITING, parse_lines,
};

/// How long a statement waits for another process's lock on the database.
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(120);

const ADD_LINES: &str = "INSERT INTO journal VALUES (?, ?, ?)";
const SET_SUMMARY: &str = "REPLACE INTO runs VALUES (?, ?, ?, ?, ?)";
const CLEAR_SESSION_BITS: &str = "UPDATE runs INDEXED BY open_runs SET state = state & ?1 \
    WHERE state > 0 AND state > ?1 AND session = ?2 AND team = ?3";
const ADD_DEFINITION: &str = "INSERT OR IGNORE INTO definitions VALUES (?, ?)";

/// Compiles and caches the statements of an append. This runs while the team is still loading,
/// which keeps it off the first request's path.
pub(super) fn prepare(connection: &Connection) -> Result<(), SqliteError> {
    for sql in [ADD_LINES, SET_SUMMARY, ADD_DEFINITION]
        .into_iter()
        .chain(run_index::STATEMENTS)
    {
        connection.prepare_cached(sql)?;
    }
    Ok(())
}

/// Writes all of the appends in one transaction.
pub(super) fn append(connection: &mut Connection, appends: &[Append]) -> Result<(), SqliteError> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut add_lines = transaction.prepare_cached(ADD_LINES)?;

    for append in appends {
        add_lines
            .execute(params![
                append.run.as_str(),
                append.after.cast_signed(),
                append.lines
            ])
            .map_err(|error| match error.sqlite_error_code() {
                Some(ErrorCode::ConstraintViolation) => SqliteError::WriteConflict,
                _ => error.into(),
            })?;

        let Some(summary) = &append.summary else {
            continue;
        };
        // The team is part of a session's key, so it is stored only with a session.
        let team = summary.session.is_some().then_some(&summary.team);
        if append.after == 0 && summary.session.is_some() {
            transaction
                .prepare_cached(CLEAR_SESSION_BITS)?
                .execute(params![OWN_BITS, summary.session, team])?;
        }

        let summary_json = serde_json::to_string(summary)?;
        let row = params![
            append.run.as_str(),
            team,
            summary.session,
            summary.state(),
            summary_json
        ];
        transaction.prepare_cached(SET_SUMMARY)?.execute(row)?;

        let index_entry = append.index_entry.as_ref();
        if index_entry.is_some() || append.after > 0 {
            run_index::set(&transaction, &append.run, summary.time, index_entry)?;
        }

        if let Some(files) = &append.definition {
            transaction
                .prepare_cached(ADD_DEFINITION)?
                .execute([&summary.definition, &**files])?;
        }
    }

    drop(add_lines);
    Ok(transaction.commit()?)
}

/// Returns the SQL condition for `filter`, and the values to bind to it.
fn condition(filter: &Filter) -> (String, Vec<&str>) {
    match filter {
        Filter::All => ("1".into(), vec![]),
        Filter::Run(id) => ("id = ?".into(), vec![id]),
        Filter::Before(id) => ("id < ?".into(), vec![id]),
        Filter::Session { team, name } => ("session = ? AND team = ?".into(), vec![name, team]),
        Filter::Batch(id) => ("id > ?1 AND id < ?1 || '~'".into(), vec![id]),
        Filter::SessionName(name) => ("session = ?".into(), vec![name]),
        Filter::Waiting => (in_state(WAITING), vec![]),
        Filter::Taken => (in_state(TAKEN), vec![]),
        Filter::Holding => (in_state(HOLDING), vec![]),
        Filter::Unfinished => (in_state(UNFINISHED), vec![]),
    }
}

/// Returns the condition that a run's `state` column has `bit` set.
fn in_state(bit: i64) -> String {
    format!("id IN (SELECT id FROM runs INDEXED BY open_runs WHERE state > 0 AND state & {bit})")
}

/// Returns the concatenated journals of the selected runs, oldest first.
pub(super) fn entries(connection: &Connection, filter: &Filter) -> Result<Vec<Entry>, SqliteError> {
    let (condition, values) = condition(filter);
    let sql = format!(
        "SELECT lines FROM runs CROSS JOIN journal ON run = id WHERE {condition} ORDER BY id, after"
    );
    let mut statement = connection.prepare_cached(&sql)?;
    let mut rows = statement.query(params_from_iter(values))?;

    let mut entries = Vec::new();
    while let Some(row) = rows.next()? {
        let lines = row
            .get_ref(0)?
            .as_str()
            .map_err(|_| SqliteError::NotAStore)?;
        parse_lines(lines, &mut entries)?;
    }
    Ok(entries)
}

/// Returns up to `limit` of the selected runs, newest first.
pub(super) fn runs(
    connection: &Connection,
    filter: &Filter,
    limit: usize,
) -> Result<Vec<RunSummary>, SqliteError> {
    let (condition, values) = condition(filter);
    let mut statement = connection.prepare_cached(&format!(
        "SELECT summary FROM runs WHERE {condition} ORDER BY id DESC"
    ))?;
    let rows = statement.query_map(params_from_iter(values), |row| row.get::<_, String>(0))?;
    rows.take(limit)
        .map(|summary| Ok(serde_json::from_str(&summary?)?))
        .collect()
}

/// Returns each session's latest run and its number of runs, newest first.
pub(super) fn sessions(connection: &Connection) -> Result<Vec<(RunSummary, u64)>, SqliteError> {
    // With `max(id)`, SQLite takes the bare column `summary` from the row that has the maximum.
    let sql = "SELECT summary, count(*), max(id) FROM runs WHERE session IS NOT NULL \
        GROUP BY session, team ORDER BY 3 DESC";
    let mut statement = connection.prepare(sql)?;
    let mut rows = statement.query([])?;

    let mut sessions = Vec::new();
    while let Some(row) = rows.next()? {
        let summary: String = row.get(0)?;
        let run_count: i64 = row.get(1)?;
        sessions.push((serde_json::from_str(&summary)?, run_count.cast_unsigned()));
    }
    Ok(sessions)
}

/// Returns the JSON of the team definition with this hash, if it is stored.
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

/// Returns the key-value entry under `key`, if there is one.
pub(super) fn kv_get(connection: &Connection, key: &str) -> Result<Option<KvEntry>, SqliteError> {
    let mut statement = connection.prepare_cached("SELECT run, value FROM notes WHERE key = ?")?;
    Ok(statement
        .query_row([key], |row| {
            Ok(KvEntry {
                run: row.get::<_, String>(0)?.into(),
                value: row.get(1)?,
            })
        })
        .optional()?)
}

/// Stores `entry` under `key`, replacing any earlier entry.
pub(super) fn kv_set(
    connection: &Connection,
    key: &str,
    entry: &KvEntry,
) -> Result<(), SqliteError> {
    connection
        .prepare_cached("REPLACE INTO notes VALUES (?, ?, ?)")?
        .execute([key, &entry.value, &entry.run])?;
    Ok(())
}

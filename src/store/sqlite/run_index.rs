//! The index of runs in SQLite: a row of `run_index`, and one of FTS5 with the same number.
//!
//! The number begins with the run's start time. FTS5 gives rows in the order of their numbers, so
//! a page of the newest matches needs no sorting, and a span of time is a span of numbers.

use std::time::Instant;

use rusqlite::{Connection, OptionalExtension, TransactionBehavior, named_params, params};

use super::error::SqliteError;
use crate::store::{FoundRun, IndexEntry, Query, RunSummary};

/// Creates the tables. FTS5 keeps only which rows have each term.
pub(super) const TABLES: &str = "
    CREATE TABLE run_index (number INTEGER PRIMARY KEY, run TEXT NOT NULL, totals TEXT NOT NULL);
    CREATE VIRTUAL TABLE run_terms USING fts5 (terms, content = '', contentless_delete = 1, \
        detail = none, tokenize = \"ascii tokenchars '_'\");";

/// The low bits of a number, which count the runs that started in the same millisecond.
const COUNTER_BITS: u32 = 20;
/// How many pages of the index are rewritten in one transaction.
const PAGES_AT_ONCE: i64 = 500;

const FIND: &str = "SELECT number, run FROM run_index WHERE number BETWEEN ? AND ? ORDER BY number";
const ADD_ROW: &str = "INSERT INTO run_index VALUES (?, ?, ?)";
const ADD_TERMS: &str = "INSERT INTO run_terms (rowid, terms) VALUES (?, ?)";

/// The statements of [`set`], for compiling ahead.
pub(super) const STATEMENTS: [&str; 3] = [FIND, ADD_ROW, ADD_TERMS];

/// Returns the first and the last number of the runs that started at `time`.
fn numbers_at(time: u64) -> [i64; 2] {
    let first = time.cast_signed().min(i64::MAX >> COUNTER_BITS) << COUNTER_BITS;
    [first, first + ((1 << COUNTER_BITS) - 1)]
}

/// Where a run is in the index.
enum Place {
    /// It has this number.
    Taken(i64),
    /// It is not there, and may have this number.
    Free(i64),
}

fn find(connection: &Connection, run: &str, time: u64) -> Result<Place, SqliteError> {
    let numbers = numbers_at(time);
    let mut statement = connection.prepare_cached(FIND)?;
    let mut rows = statement.query(numbers)?;

    let mut free = numbers[0];
    while let Some(row) = rows.next()? {
        let number = row.get(0)?;
        if row.get_ref(1)? == run.into() {
            return Ok(Place::Taken(number));
        }
        free = number + 1;
    }
    Ok(Place::Free(free))
}

/// Replaces the entry of the run that started at `time`, or with None removes it.
pub(super) fn set(
    connection: &Connection,
    run: &str,
    time: u64,
    entry: Option<&IndexEntry>,
) -> Result<(), SqliteError> {
    let number = match find(connection, run, time)? {
        Place::Free(number) => number,
        Place::Taken(number) => {
            for sql in [
                "DELETE FROM run_index WHERE number = ?",
                "DELETE FROM run_terms WHERE rowid = ?",
            ] {
                connection.prepare_cached(sql)?.execute([number])?;
            }
            number
        }
    };

    if let Some(entry) = entry {
        let totals = serde_json::to_string(&entry.totals)?;
        connection
            .prepare_cached(ADD_ROW)?
            .execute(params![number, run, totals])?;
        connection
            .prepare_cached(ADD_TERMS)?
            .execute(params![number, entry.terms.join(" ")])?;
    }
    Ok(())
}

/// Removes the entry of a run that is still in `runs`.
pub(super) fn remove(connection: &Connection, run: &str) -> Result<(), SqliteError> {
    match start_time(connection, run)? {
        Some(time) => set(connection, run, time, None),
        None => Ok(()),
    }
}

/// Returns when a run started, or None if the store has no such run.
fn start_time(connection: &Connection, run: &str) -> Result<Option<u64>, SqliteError> {
    let mut statement =
        connection.prepare_cached("SELECT summary ->> 'time' FROM runs WHERE id = ?")?;
    let time = statement.query_row([run], |row| row.get(0)).optional()?;
    Ok(time.map(i64::cast_unsigned))
}

/// Adds each run that is stored and has no entry.
pub(super) fn add_missing(
    connection: &mut Connection,
    mut runs: Vec<(RunSummary, IndexEntry)>,
) -> Result<(), SqliteError> {
    // FTS5 writes a new segment whenever a number is lower than the last.
    runs.sort_by_key(|(summary, _)| summary.time);

    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for (RunSummary { run, .. }, entry) in &runs {
        if let Some(time) = start_time(&transaction, run)?
            && let Place::Free(_) = find(&transaction, run, time)?
        {
            set(&transaction, run, time, Some(entry))?;
        }
    }
    Ok(transaction.commit()?)
}

/// Returns the newest matches: `limit` of them, and any others of the same millisecond as the last.
pub(super) fn search(
    connection: &Connection,
    query: &Query,
    limit: usize,
) -> Result<Vec<FoundRun>, SqliteError> {
    let sql = if query.has_terms() {
        "SELECT summary, totals FROM run_terms CROSS JOIN run_index ON number = run_terms.rowid \
         CROSS JOIN runs ON id = run WHERE run_terms MATCH :terms \
         AND run_terms.rowid BETWEEN :first AND :last ORDER BY run_terms.rowid DESC"
    } else {
        "SELECT summary, totals FROM run_index CROSS JOIN runs ON id = run \
         WHERE :terms = '' AND number BETWEEN :first AND :last ORDER BY number DESC"
    };

    let facets = query.facets.iter().map(|term| format!("\"{term}\""));
    let words = query.words.iter().map(|word| format!("\"{word}\"*"));
    let terms = Vec::from_iter(facets.chain(words)).join(" AND ");
    let [first, _] = numbers_at(query.since);
    let last = query
        .before
        .as_ref()
        .map_or(i64::MAX, |(time, _)| numbers_at(*time)[1]);

    let mut statement = connection.prepare_cached(sql)?;
    let mut rows =
        statement.query(named_params! {":terms": terms, ":first": first, ":last": last})?;

    let mut found: Vec<FoundRun> = Vec::new();
    while let Some(row) = rows.next()? {
        let summary: RunSummary = serde_json::from_str(&row.get::<_, String>(0)?)?;
        if found.len() >= limit
            && found
                .last()
                .is_none_or(|it| it.summary.time != summary.time)
        {
            break;
        }
        if query.spans(summary.time, &summary.run) {
            let totals = serde_json::from_str(&row.get::<_, String>(1)?)?;
            found.push(FoundRun { summary, totals });
        }
    }
    Ok(found)
}

/// Rewrites FTS5's segments, which keep the words of deleted rows until then. It does so in small
/// transactions, so that other processes can write meanwhile.
pub(super) fn erase_deleted_terms(connection: &Connection) -> Result<(), SqliteError> {
    // A negative count begins a merge of all segments, and a positive one goes on with it.
    let mut pages = -PAGES_AT_ONCE;
    loop {
        let started = Instant::now();
        let changes_before = connection.total_changes();
        connection.execute(
            "INSERT INTO run_terms (run_terms, rank) VALUES ('merge', ?)",
            [pages],
        )?;
        if connection.total_changes() - changes_before < 2 {
            return Ok(());
        }

        pages = PAGES_AT_ONCE;
        std::thread::sleep(started.elapsed());
    }
}

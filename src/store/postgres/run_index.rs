//! The index of runs in PostgreSQL: a `tsvector` of each run's terms, under a GIN index.

use serde_json::json;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::session::{BoxError, Session, int_param, text_param};
use crate::store::{FoundRun, IndexEntry, Query, RunSummary};

/// How many of the newest runs are read in order, at least, before the GIN index is used.
const MIN_RECENT_RUNS: i64 = 5000;

/// The runs in the query's span of time.
const IN_SPAN: &str = "FROM crumb_run_index WHERE time >= $1 AND (time, run) < ($2, $3)";
const NEWEST_FIRST: &str = "ORDER BY time DESC, run DESC";

/// Returns up to `limit` of the newest matches.
///
/// Reading in order suits a common term, and the GIN index suits a rare one. The database's planner
/// cannot tell how rare a term is, so this tries one way and then the other.
pub(super) async fn search(
    session: &Session,
    query: &Query,
    limit: usize,
) -> Result<Vec<FoundRun>, BoxError> {
    if !query.has_terms() {
        let all = format!("AS (SELECT time, run, totals {IN_SPAN})");
        return newest_of(session, &all, query, limit).await;
    }

    let recent_count = to_int(limit).saturating_mul(5).max(MIN_RECENT_RUNS);
    let recent = format!(
        "AS (SELECT time, run, totals FROM (SELECT * {IN_SPAN} {NEWEST_FIRST} LIMIT {recent_count}) \
         AS recent WHERE terms @@ (SELECT $4::tsquery))"
    );
    let found = newest_of(session, &recent, query, limit).await?;
    if found.len() == limit {
        return Ok(found);
    }

    let all =
        format!("AS MATERIALIZED (SELECT time, run, totals {IN_SPAN} AND terms @@ $4::tsquery)");
    newest_of(session, &all, query, limit).await
}

/// Returns up to `limit` of the newest rows of the table expression `matches`.
async fn newest_of(
    session: &Session,
    matches: &str,
    query: &Query,
    limit: usize,
) -> Result<Vec<FoundRun>, BoxError> {
    let sql = format!(
        "WITH matches {matches} SELECT summary, totals \
         FROM (SELECT * FROM matches {NEWEST_FIRST} LIMIT $5) AS page JOIN crumb_runs ON id = run"
    );

    let facets = query.facets.iter().map(|term| format!("'{term}'"));
    let words = query.words.iter().map(|word| format!("'{word}':*"));
    let terms = Vec::from_iter(facets.chain(words)).join(" & ");
    let (end_time, end_run) = match &query.before {
        Some((time, run)) => (to_int(*time), run.as_str()),
        None => (i64::MAX, ""),
    };
    let since = to_int(query.since);
    let limit = to_int(limit);

    let parameters = [
        int_param(&since),
        int_param(&end_time),
        text_param(&end_run),
        text_param(&terms),
        int_param(&limit),
    ];
    session
        .query(&sql, &parameters)
        .await?
        .iter()
        .map(to_found_run)
        .collect()
}

fn to_found_run(row: &Row) -> Result<FoundRun, BoxError> {
    Ok(FoundRun {
        summary: serde_json::from_str(row.get(0))?,
        totals: serde_json::from_str(row.get(1))?,
    })
}

fn to_int(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// Adds each run that is stored and has no entry.
pub(super) async fn add_missing(
    session: &Session,
    runs: &[(RunSummary, IndexEntry)],
) -> Result<(), BoxError> {
    // The lock keeps a run from being deleted before its entry is there to be deleted with it.
    let sql = "INSERT INTO crumb_run_index \
        SELECT run, time, array_to_tsvector(string_to_array(terms, ' ')), totals \
        FROM unnest($1, $2, $3, $4) AS new (run, time, terms, totals) \
        JOIN crumb_runs ON id = run COLLATE \"C\" FOR KEY SHARE OF crumb_runs ON CONFLICT DO NOTHING";

    let ids: Vec<_> = runs.iter().map(|(run, _)| run.run.as_str()).collect();
    let times: Vec<_> = runs.iter().map(|(run, _)| to_int(run.time)).collect();
    let terms: Vec<_> = runs
        .iter()
        .map(|(_, entry)| entry.terms.join(" "))
        .collect();
    let totals: Vec<_> = runs
        .iter()
        .map(|(_, entry)| json!(entry.totals).to_string())
        .collect();

    session
        .query(
            sql,
            &[
                (&ids, Type::TEXT_ARRAY),
                (&times, Type::INT8_ARRAY),
                (&terms, Type::TEXT_ARRAY),
                (&totals, Type::TEXT_ARRAY),
            ],
        )
        .await?;
    Ok(())
}

//! The log that a server writes to stderr.

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::error::Error;

/// How many lines may wait for a slow reader. Further lines are dropped, so that a full pipe never
/// holds up a run.
const MAX_WAITING_LINES: usize = 8192;

/// Starts logging at the level in `CRUMB_LOG`, or else at `default`. Dropping the guard flushes
/// the log.
pub(super) fn start(default: LevelFilter) -> Result<WorkerGuard, Error> {
    let level = match std::env::var("CRUMB_LOG") {
        Ok(name) if !name.is_empty() => name.parse().map_err(|_| {
            Error::usage(format!(
                "CRUMB_LOG is `{name}`; set it to off, error, warn, info or debug"
            ))
        })?,
        _ => default,
    };

    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_WAITING_LINES)
        .finish(std::io::stderr());
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_target(false);

    // Other crates' events are left out, because nothing redacts the secrets in them.
    let own_events = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    tracing_subscriber::registry()
        .with(lines)
        .with(own_events)
        .init();
    Ok(guard)
}

//! What the server tells its operator on stderr. Callers are not told these things.

use std::sync::Arc;

use crate::engine::{Host, Update};
use crate::journal::{Report, Status};
use crate::render::output;

/// Prints a run's warnings, and passes every update on to the caller's watcher, if there is one.
pub(super) struct Logging(pub Option<Arc<dyn Host>>);

impl Host for Logging {
    fn update(&self, update: Update) {
        if let Update::Warning(message) = update {
            output::warning(message);
        }
        if let Some(watcher) = &self.0 {
            watcher.update(update);
        }
    }

    fn shows_text(&self) -> bool {
        self.0.is_some()
    }
}

pub(super) fn failed_run(report: &Report) {
    if let (Status::Failed | Status::Invalid, Some(run), Some(error)) =
        (report.status, &report.run, &report.error)
    {
        output::warning(&format!("the run {run} failed: {error}"));
    }
}

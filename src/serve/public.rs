//! What callers are told of a run.
//!
//! An error from a tool or a provider can hold hosts, paths and other people's data.

use super::Service;
use crate::error::{Error, ErrorKind};
use crate::journal::Report;
use crate::render::guardrail_message;

impl Service {
    /// Returns the result object without what is for staff alone.
    pub(super) fn for_caller(&self, report: Report) -> Report {
        let error = self.public_error(&report);
        // Steps hold tools' results, which the agent may have chosen not to pass on.
        Report {
            steps: Vec::new(),
            error,
            ..report
        }
    }

    /// Returns the run's error, with a message that holds nothing of a tool's or a provider's own.
    pub(super) fn public_error(&self, report: &Report) -> Option<Error> {
        let error = report.error.as_ref()?;
        let what = match error.kind {
            ErrorKind::MaxTurns
            | ErrorKind::Budget
            | ErrorKind::Usage
            | ErrorKind::Busy
            | ErrorKind::Cancelled => {
                return Some(error.clone());
            }
            ErrorKind::Guardrail => {
                return Some(Error::new(
                    error.kind,
                    guardrail_message(&report.steps, &self.engine.team),
                ));
            }
            ErrorKind::Tool => "a tool failed",
            ErrorKind::Provider | ErrorKind::Script => "the model could not be used",
            ErrorKind::ModelBehavior => "the model gave no usable answer",
            ErrorKind::Store => "the store is unavailable",
            ErrorKind::Definition => "the team has a mistake",
        };

        let message = format!("{what}; staff can see why in the run's trace");
        Some(Error::new(error.kind, message))
    }
}

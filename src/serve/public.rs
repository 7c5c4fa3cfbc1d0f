//! What callers are told of a run.
//!
//! An error from a tool or a provider can hold hosts, paths and other people's data.

use super::Service;
use crate::error::{Error, ErrorKind};
use crate::journal::{Report, Status};
use crate::team::{Checks, as_text};

impl Service {
    /// Returns the result object without what is for staff alone.
    pub(super) fn for_caller(&self, report: Report) -> Report {
        let error = report
            .error
            .as_ref()
            .map(|error| self.without_details(error));
        // Steps hold tools' results, which the agent may have chosen not to pass on.
        Report {
            steps: Vec::new(),
            error,
            ..report
        }
    }

    /// Returns the error with a message that holds nothing of a tool's or a provider's own.
    pub(super) fn without_details(&self, error: &Error) -> Error {
        let what = match error.kind {
            ErrorKind::MaxTurns
            | ErrorKind::Budget
            | ErrorKind::Usage
            | ErrorKind::Busy
            | ErrorKind::Cancelled => {
                return error.clone();
            }
            ErrorKind::Guardrail => {
                return Error::new(error.kind, self.guardrail_message(error));
            }
            ErrorKind::Tool => "a tool failed",
            ErrorKind::Provider | ErrorKind::Script => "the model could not be used",
            ErrorKind::ModelBehavior => "the model gave no usable answer",
            ErrorKind::Store => "the store is unavailable",
            ErrorKind::Definition => "the team has a mistake",
        };
        Error::new(
            error.kind,
            format!("{what}; staff can see why in the run's trace"),
        )
    }

    /// Says how a run ended, for a protocol whose text a customer reads.
    pub(super) fn reply_text(&self, report: &Report) -> String {
        let run = report.run.as_deref().unwrap_or("");
        let question = report.pending.iter().find(|call| call.is_question);

        match (report.status, &report.error, question) {
            (Status::Completed, ..) => as_text(report.final_output.clone()),
            (Status::Blocked, Some(error), _) => self.guardrail_message(error).into(),
            (_, Some(_), _) if report.has_effects(&self.engine.team) => format!(
                "The request did not complete, but part of it may have been carried out \
                 (run {run})."
            ),
            (_, Some(_), _) => format!("The request did not complete (run {run})."),
            (Status::Paused, _, Some(question)) => question.reason.clone(),
            (Status::Paused, ..) => format!("This waits for a person's approval (run {run})."),
            _ => format!("The request is still being worked on (run {run})."),
        }
    }

    /// Returns the `message` of the guardrail that tripped, which was written for customers.
    /// Any other reason may be a program's stderr.
    fn guardrail_message(&self, blocked: &Error) -> &str {
        let guardrails = self.engine.team.all_checks().flat_map(Checks::guardrails);
        let mut messages = guardrails.filter_map(|guardrail| guardrail.message.as_deref());

        let message = messages.find(|message| blocked.message.ends_with(&format!(": {message}")));
        message.unwrap_or("The request was blocked by a guardrail.")
    }
}

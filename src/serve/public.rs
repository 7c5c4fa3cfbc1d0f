//! What callers are told of a run.
//!
//! An error from a tool or a provider can hold hosts, paths and other people's data.

use super::Service;
use crate::error::{Error, ErrorKind};
use crate::journal::{Detail, Report, Status};
use crate::team::{Checks, as_text};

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
                return Some(Error::new(error.kind, self.guardrail_message(report)));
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

    /// Says how a run ended, for a protocol whose text a customer reads.
    pub(super) fn reply_text(&self, report: &Report) -> String {
        let run = report.run.as_deref().unwrap_or("");
        let question = report.pending.iter().find(|call| call.is_question);

        match (report.status, &report.error, question) {
            (Status::Completed, ..) => as_text(report.final_output.clone()),
            (Status::Blocked, ..) => self.guardrail_message(report).into(),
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
    fn guardrail_message(&self, report: &Report) -> &str {
        let reason = report
            .steps
            .iter()
            .rev()
            .find_map(|step| match &step.detail {
                Detail::Guardrail { reason, .. } => reason.as_deref(),
                _ => None,
            });

        let guardrails = self.engine.team.all_checks().flat_map(Checks::guardrails);
        let mut messages = guardrails.filter_map(|guardrail| guardrail.message.as_deref());
        let message = messages.find(|message| Some(*message) == reason);
        message.unwrap_or("The request was blocked by a guardrail.")
    }
}

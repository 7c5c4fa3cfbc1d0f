//! What a customer reads of a run. It holds nothing of a tool's or a provider's own.

use crate::journal::{Detail, Report, Status};
use crate::team::{Checks, Team, as_text};

/// Says how a run ended, in words for a customer.
pub fn customer_text(report: &Report, team: &Team) -> String {
    let run = report.run.as_deref().unwrap_or("");
    let question = report.pending.iter().find(|call| call.is_question);

    match (report.status, &report.error, question) {
        (Status::Completed, ..) => as_text(report.final_output.clone()),
        (Status::Blocked, ..) => guardrail_message(report, team).into(),
        (_, Some(_), _) if report.has_effects(team) => format!(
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
pub fn guardrail_message<'a>(report: &Report, team: &'a Team) -> &'a str {
    let reason = report
        .steps
        .iter()
        .rev()
        .find_map(|step| match &step.detail {
            Detail::Guardrail { reason, .. } => reason.as_deref(),
            _ => None,
        });

    let guardrails = team.all_checks().flat_map(Checks::guardrails);
    let mut messages = guardrails.filter_map(|guardrail| guardrail.message.as_deref());
    let message = messages.find(|message| Some(*message) == reason);
    message.unwrap_or("The request was blocked by a guardrail.")
}

//! What a customer reads of a run. It holds nothing of a tool's or a provider's own.

use crate::journal::{Detail, Report, Status, Step};
use crate::team::{Checks, Messages, Team, as_text};

/// What a customer is told of an escalation, unless the team's `messages` say otherwise.
pub(super) const ESCALATED: &str = "A member of staff will reply here.";

/// Says how a run ended, in words for a customer.
pub fn customer_text(report: &Report, team: &Team) -> String {
    let run = report.run.as_deref().unwrap_or("");
    let question = report.pending.iter().find(|call| call.is_question);
    let messages = &team.messages;

    match (report.status, question) {
        (Status::Completed, _) => as_text(report.final_output.clone()),
        (Status::Blocked, _) => guardrail_message(&report.steps, team).into(),
        (Status::Escalated, _) => messages.escalated.as_deref().unwrap_or(ESCALATED).into(),
        (Status::Running, _) => format!("The request is still being worked on (run {run})."),

        (Status::Paused, Some(question)) => question.reason.clone(),
        (Status::Paused, None) => match &messages.paused {
            // With no session, the run's id is what ties the next message to this pause.
            Some(message) if report.session.is_none() => format!("{message} (run {run})"),
            Some(message) => message.clone(),
            None => format!("This waits for a person's approval (run {run})."),
        },

        _ => match &messages.failed {
            Some(message) => message.clone(),
            None if report.has_effects(team) => format!(
                "The request did not complete, but part of it may have been carried out \
                 (run {run})."
            ),
            None => format!("The request did not complete (run {run})."),
        },
    }
}

/// Returns the `message` of the guardrail that tripped, which was written for customers.
/// Any other reason may be a program's stderr.
pub fn guardrail_message<'a>(steps: &[Step], team: &'a Team) -> &'a str {
    let reason = steps.iter().rev().find_map(|step| match &step.detail {
        Detail::Guardrail { reason, .. } => reason.as_deref(),
        _ => None,
    });

    let guardrails = team.all_checks().flat_map(Checks::guardrails);
    let mut messages = guardrails.filter_map(|guardrail| guardrail.message.as_deref());
    let message = messages.find(|message| Some(*message) == reason);
    message.unwrap_or(Messages::BLOCKED)
}

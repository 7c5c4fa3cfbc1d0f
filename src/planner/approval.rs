//! Pausing for a person: approvals of calls, and questions to the user.

use std::sync::Arc;

use serde_json::Value;

use super::{Halt, Planned, Planner};
use crate::journal::{Decision, Event, Id, PendingCall};
use crate::team::{Agent, Tool};

/// The reason why a call needs approval when it may already have taken effect.
pub(super) const REPEATS_UNKNOWN: &str =
    "the same call was made earlier, and its outcome is unknown";

/// The call that a person is asked about.
#[derive(Clone, Copy)]
pub(super) struct ApprovalSubject<'s> {
    /// The agent that makes the call.
    pub agent: &'s Agent,
    /// The name of the tool, handoff or step.
    pub name: &'s str,
    /// The arguments that it runs with.
    pub args: &'s Arc<Value>,
    /// The tool, unless it is a handoff or a step.
    pub tool: Option<&'s Tool>,
}

/// What a person is asked for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Asking {
    /// The answer to a question.
    Answer,
    /// An approval of the call as it is.
    Approval,
    /// An approval that may change the call's arguments.
    EditableApproval,
}

/// A person's decision on a call.
pub(super) enum ApprovalVerdict {
    /// The call may go ahead.
    Approved,
    /// The call may not go ahead, and this is the message for the model.
    Rejected(String),
}

impl<'a> Planner<'a> {
    /// Waits for a person to approve or reject a call. `reason` tells them why they are asked.
    pub(super) fn await_approval(
        &mut self,
        id: &Id,
        subject: ApprovalSubject,
        reason: &str,
    ) -> Planned<ApprovalVerdict> {
        let decision = self.await_decision(id, subject, reason, Asking::Approval)?;
        if !decision.approved {
            return Ok(ApprovalVerdict::Rejected(rejection_message(decision)));
        }

        if !decision.changes.is_empty() {
            return self.record(Event::EditRefused {
                id: id.clone(),
                reason: "this call has begun before, so its arguments cannot be changed".into(),
            });
        }
        Ok(ApprovalVerdict::Approved)
    }

    /// Returns a person's decision on `id`, and requests it if that has not been done yet.
    pub(super) fn await_decision(
        &mut self,
        id: &Id,
        subject: ApprovalSubject,
        reason: &str,
        asking: Asking,
    ) -> Planned<&'a Decision> {
        if let Some(decision) = self.state.decisions.get(id) {
            return Ok(decision);
        }
        if self.state.pending.contains_key(id) {
            return Err(Halt::Wait);
        }

        let mut editable = Vec::new();
        if asking == Asking::EditableApproval
            && let Some(tool) = subject.tool
            && let Some(args) = subject.args.as_object()
        {
            editable.extend(args.keys().filter(|name| !tool.binds(name)).cloned());
        }

        // The engine fills in what depends on the clock or on files.
        let pending = PendingCall {
            id: self.state.pending_name(id),
            agent: subject.agent.name.clone(),
            tool: subject.name.into(),
            args: subject.args.clone(),
            reason: reason.into(),
            is_question: asking == Asking::Answer,
            editable,
            since: None,
            expires: None,
        };
        self.record(Event::ApprovalRequested {
            id: id.clone(),
            pending,
            programs: None,
            timeout: subject.tool.and_then(|tool| tool.approval_timeout),
        })
    }
}

/// Returns what the model is told of a rejection.
pub(super) fn rejection_message(decision: &Decision) -> String {
    let mut message = String::from("Tool execution was not approved.");
    if let Some(reason) = &decision.reason
        && !reason.is_empty()
    {
        message.push_str(" Reason: ");
        message.push_str(reason);
    }
    message
}

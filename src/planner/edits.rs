//! The approval of a tool call, which may come with a note and with changed arguments.

use serde_json::{Map, Value};

use super::approval::{ApprovalSubject, ApprovalVerdict, Asking, rejection_message};
use super::context::ToolCall;
use super::hooks::BeforeToolVerdict;
use super::permissions::PermissionCheck;
use super::{Planned, Planner};
use crate::journal::state::Turn;
use crate::journal::{Event, Segment};
use crate::team::PermissionDecision;
use crate::text;

impl<'a> Planner<'a> {
    /// Waits for a person's decision on a call that has not begun, and applies their changes.
    pub(super) fn await_editable_approval(
        &mut self,
        call: &ToolCall<'a>,
        turn: &Turn,
        subject: ApprovalSubject,
        reason: &str,
    ) -> Planned<ApprovalVerdict> {
        let id = Segment::approval().under(&call.id);
        let decision = self.await_decision(&id, subject, reason, Asking::EditableApproval)?;
        if !decision.approved {
            return Ok(ApprovalVerdict::Rejected(rejection_message(decision)));
        }

        let edit = match self.state.edits.get(&id) {
            Some(edit) if !decision.changes.is_empty() && !edit.is_applied => edit,
            _ => return Ok(ApprovalVerdict::Approved),
        };
        let check = ToolCall {
            id: Segment::edit(&call.id, edit.refused).under(&turn.id),
            ..*call
        };
        let event = match self.check_changes(&check, subject.args, &decision.changes)? {
            Ok(args) => Event::Edited {
                id: call.id.clone(),
                args: args.into(),
            },
            Err(reason) => Event::EditRefused { id, reason },
        };
        self.record(event)
    }

    /// Takes changed arguments through the checks that the model's went through. Returns all of
    /// the new arguments, or why they are refused.
    fn check_changes(
        &mut self,
        call: &ToolCall<'a>,
        original: &Value,
        changes: &Map<String, Value>,
    ) -> Planned<Result<Value, String>> {
        let changed = with_changes(call, original, changes);
        let args = match changed.and_then(|args| self.prepare_args(call.tool, args)) {
            Ok(args) => args,
            Err(reason) => return Ok(Err(reason)),
        };

        // What runs must be what the person saw.
        match self.before_tool(call, args.clone())? {
            BeforeToolVerdict::Denied(reason) => return Ok(Err(denied(&reason))),
            BeforeToolVerdict::Allowed { args: by_hook, .. } if by_hook != args => {
                return Ok(Err(format!(
                    "a hook would change the arguments again, to {by_hook}"
                )));
            }
            BeforeToolVerdict::Allowed { .. } => {}
        }

        Ok(match self.check_permission(call, &args)? {
            PermissionCheck::BadArguments(reason) => Err(reason),
            PermissionCheck::Decided(PermissionDecision::Deny(reason)) => Err(denied(&reason)),
            PermissionCheck::Decided(_) => Ok(args),
        })
    }

    /// Returns what the model is told of a call's approval: the changes, and the person's note.
    pub(super) fn approval_note(&self, call: &ToolCall, args: &Value) -> Option<String> {
        let decision = self
            .state
            .decisions
            .get(&Segment::approval().under(&call.id))?;
        let by = &decision.by;

        let mut sentences = Vec::new();
        if !decision.changes.is_empty() {
            let mut shown = args.as_object().cloned().unwrap_or_default();
            shown.retain(|name, _| !call.tool.binds(name));
            sentences.push(format!(
                "{by} changed the arguments before approving. The call really ran with {}.",
                Value::from(shown)
            ));
        }
        if let Some(note) = decision
            .reason
            .as_deref()
            .filter(|note| !note.trim().is_empty())
        {
            sentences.push(format!("{by} approved it with this note: {note}"));
        }
        (!sentences.is_empty()).then(|| sentences.join(" "))
    }
}

/// Returns `original` with `changes`, or why one of them is not allowed.
fn with_changes(
    call: &ToolCall,
    original: &Value,
    changes: &Map<String, Value>,
) -> Result<Value, String> {
    let parameters = &call.tool.signature.parameters;
    let mut args = original.clone();

    for (name, value) in changes {
        if call.tool.binds(name) {
            return Err(format!(
                "`{name}` is bound by the team, and cannot be changed"
            ));
        }

        // A tool that ignores a misspelled name would run with the old value.
        if original.get(name).is_none() && parameters.property(name).is_none() {
            let help = text::suggest(name, parameters.names());
            return Err(format!(
                "`{}` has no argument `{name}`; {help}",
                call.tool.name()
            ));
        }
        args[name] = value.clone();
    }
    Ok(args)
}

fn denied(reason: &str) -> String {
    format!("the changed call was denied: {reason}")
}

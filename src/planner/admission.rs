//! Decides whether a call may run, and with which arguments: validate, bind, hooks, validate again,
//! permissions, approval.

use serde_json::Value;

use super::approval::REPEATS_UNKNOWN;
use super::callable::{Callable, ToolSpec};
use super::context::{ConditionCall, ToolCall};
use super::hooks::BeforeToolVerdict;
use super::permissions::PermissionCheck;
use super::tool_specs::find_callable;
use super::{Effect, Planned, Planner};
use crate::journal::state::Turn;
use crate::journal::{Event, Id, Segment, ToolStatus};
use crate::team::{
    Approval, BuiltInTool, Leniency, PermissionDecision, Tool, ToolKind, ValueTemplate, as_text,
};

/// The decision on whether a call may run.
pub(super) enum Admission {
    /// It may run, after a person's approval if it needs one.
    Admitted {
        /// Its final arguments.
        args: Value,
        /// The reason why a person must approve it first, if one must.
        approval_reason: Option<String>,
    },
    /// Its arguments are not valid.
    BadArguments(String),
    /// A hook or a permission rule forbids it.
    Denied(String),
}

impl<'a> Planner<'a> {
    /// Decides whether `call` may run. The caller records an admitted call.
    pub(super) fn admit(
        &mut self,
        call: &ToolCall<'a>,
        turn: &Turn,
        tool_specs: &[ToolSpec<'a>],
    ) -> Planned<Admission> {
        if let Some(field) = self.contended_field(call, turn, tool_specs) {
            return Ok(Admission::Denied(format!(
                "another call may change `{field}`, on which it depends. \
                 If it is still needed, make it again on its own."
            )));
        }

        let parsed = call.written.args();
        let args = match parsed.and_then(|args| self.prepare_args(call.tool, args)) {
            Ok(args) => args,
            Err(reason) => return Ok(Admission::BadArguments(reason)),
        };

        if let Some(name) = overruled_argument(call, &args) {
            return Ok(Admission::Denied(format!(
                "`{name}` is fixed for this conversation, and is not the value that you gave."
            )));
        }

        let (args, hook_reason) = match self.before_tool(call, args)? {
            BeforeToolVerdict::Allowed {
                args,
                approval_reason,
            } => (args, approval_reason),
            BeforeToolVerdict::Denied(reason) => return Ok(Admission::Denied(reason)),
        };
        if matches!(call.tool.kind, ToolKind::BuiltIn(BuiltInTool::AskUser)) {
            self.guard_question(call, &args["question"])?;
        }

        let permission = match self.check_permission(call, &args)? {
            PermissionCheck::Decided(permission) => permission,
            PermissionCheck::BadArguments(reason) => return Ok(Admission::BadArguments(reason)),
        };
        let rule_reason = match permission {
            PermissionDecision::Allow => None,
            PermissionDecision::Ask(reason) => Some(reason),
            PermissionDecision::Deny(reason) => return Ok(Admission::Denied(reason)),
        };

        let approval_reason = match (hook_reason, rule_reason) {
            (Some(hook), Some(rule)) => Some(format!("{hook}\n{rule}")),
            (Some(reason), None) | (None, Some(reason)) => Some(reason),
            (None, None) if self.repeats_uncertain_call(call, &args) => {
                Some(REPEATS_UNKNOWN.into())
            }
            (None, None) => self.tool_approval_reason(call, &args, turn, tool_specs),
        };
        Ok(Admission::Admitted {
            args,
            approval_reason,
        })
    }

    /// Validates the arguments that the model may set, then adds the bound ones, which it may not.
    pub(super) fn prepare_args(&self, tool: &Tool, mut args: Value) -> Result<Value, String> {
        if let Some(fields) = args.as_object_mut() {
            fields.retain(|name, _| !tool.binds(name));
        }

        let parameters = &tool.signature.parameters;
        let mut args = parameters
            .accept(args, Leniency::Convert)
            .map_err(|reason| format!("invalid arguments: {reason}"))?;

        for (name, template) in &tool.bind {
            let no_value = |reason| format!("the bound argument `{name}` has no value: {reason}");
            let value = template.value(&self.scope()).map_err(no_value)?;

            // A tool may well take null to mean "any customer".
            if value.is_null() && !matches!(**template, ValueTemplate::Fixed(_)) {
                return Err(no_value("it is null".into()));
            }
            args[name] = value;
        }
        Ok(args)
    }

    /// Returns whether the call is not idempotent and repeats one whose outcome is unknown.
    fn repeats_uncertain_call(&self, call: &ToolCall, args: &Value) -> bool {
        if call.tool.idempotent {
            return false;
        }

        self.state.unknown_outcome_calls.iter().any(|&index| {
            let earlier = &self.state.calls[index];
            earlier.tool == call.written.name && are_same_args(&earlier.args, args)
        })
    }

    /// Returns why the tool's own approval setting holds this call back, or None if it does not.
    fn tool_approval_reason(
        &self,
        call: &ToolCall,
        args: &Value,
        turn: &Turn,
        tool_specs: &[ToolSpec],
    ) -> Option<String> {
        let condition = match &call.tool.approval {
            Approval::Never => return None,
            Approval::Always => return Some("this tool always needs approval".into()),
            Approval::When(condition) => condition,
        };
        if condition.reads_calls && self.state.start.lacks_earlier_calls {
            let reason = "its approval condition reads `calls`, and with no session the earlier \
                          ones are not known";
            return Some(reason.into());
        }

        if let Some(reason) = self.missed_write(call, condition) {
            return Some(reason);
        }

        let mut scope = self.scope().with("args", args);
        if condition.reads_calls {
            let siblings = self.unrecorded_siblings(call, turn, tool_specs);
            let mut calls = Vec::new();
            for earlier in &self.state.calls {
                if earlier.status != Some(ToolStatus::Refused) {
                    calls.push(ConditionCall::new(&earlier.tool, &earlier.args));
                }
            }
            calls.extend(self.recorded_in_this_pass().map(|(_, recorded)| recorded));
            for (tool, sibling_args) in &siblings {
                calls.push(ConditionCall::new(tool, sibling_args));
            }
            calls.push(ConditionCall::new(&call.written.name, args));
            scope = scope.with("calls", &calls);
        }

        match condition.holds(&scope) {
            Ok(true) => Some(format!("needs approval when {}", condition.source)),
            Ok(false) => None,
            Err(reason) => Some(format!(
                "its approval condition cannot be evaluated: {reason}"
            )),
        }
    }

    /// Returns the calls that this pass has admitted, which are not in the state yet.
    pub(super) fn recorded_in_this_pass(&self) -> impl Iterator<Item = (&Id, ConditionCall<'_>)> {
        self.effects.iter().filter_map(|effect| match effect {
            Effect::Record(Event::Called { id, tool, args, .. }) => {
                Some((id, ConditionCall::new(tool, args)))
            }
            _ => None,
        })
    }

    /// Returns the name and arguments of each other valid tool call of the same reply that is yet
    /// to be admitted.
    fn unrecorded_siblings<'t>(
        &self,
        call: &ToolCall,
        turn: &'t Turn,
        tool_specs: &[ToolSpec],
    ) -> Vec<(&'t str, Value)> {
        let mut siblings = Vec::new();
        for (index, sibling) in turn.message.calls.iter().enumerate() {
            let id = Segment::call(index).under(&turn.id);
            let is_recorded = self.state.call(&id).is_some()
                || self.recorded_in_this_pass().any(|(other, _)| *other == id);
            if id == call.id || sibling.result.is_some() || is_recorded {
                continue;
            }

            if let Some(Callable::Tool(tool)) = find_callable(tool_specs, &sibling.name)
                && let Ok(args) = sibling.args()
                && let Ok(args) = self.prepare_args(tool, args)
            {
                siblings.push((sibling.name.as_str(), args));
            }
        }
        siblings
    }
}

/// Returns an argument that is bound to the state, and to which the model gave another value. If
/// the tool is not idempotent, it would change the record of one customer in place of another's.
fn overruled_argument<'t>(call: &ToolCall<'t>, args: &Value) -> Option<&'t str> {
    if call.tool.idempotent || call.tool.bind.is_empty() {
        return None;
    }

    let written = call.written.args().ok()?;
    let (name, _) = call.tool.bind.iter().find(|(name, template)| {
        let given = &written[name];
        let differs = !given.is_null() && as_text(given.clone()) != as_text(args[name].clone());
        differs && template.reads_state()
    })?;
    Some(name)
}

/// Compares arguments loosely, because a model that repeats a call may write a number in another
/// way, or add or omit an optional argument. Only those that both calls have are compared.
fn are_same_args(earlier: &Value, now: &Value) -> bool {
    match (earlier, now) {
        (Value::Object(earlier), Value::Object(now)) => earlier
            .iter()
            .all(|(name, value)| now.get(name).is_none_or(|now| are_same_args(value, now))),
        (Value::Number(earlier), Value::Number(now)) if earlier.is_f64() || now.is_f64() => {
            earlier.as_f64() == now.as_f64()
        }
        _ => earlier == now,
    }
}

//! Whether a call may run, and with which arguments: validate, bind, hooks, validate again, permissions, approval.

use serde::Serialize;
use serde_json::Value;

use super::call::ToolCall;
use super::prompt::{self, Callable, ToolSpec};
use super::{Effect, Planned, Planner};
use crate::journal::state::Turn;
use crate::journal::{Event, Id, ToolStatus};
use crate::team::{Approval, BuiltInTool, Leniency, PermissionDecision, Tool, ToolKind};

pub(super) const REPEATS_UNKNOWN: &str =
    "the same call was made earlier, and its outcome is unknown";

/// A call as conditions see it in `calls`.
#[derive(Serialize)]
pub(super) struct Seen<'a> {
    tool: &'a str,
    args: &'a Value,
}

impl<'a> Seen<'a> {
    pub fn of(tool: &'a str, args: &'a Value) -> Self {
        Self { tool, args }
    }
}

/// A model that repeats a call may write a number in another way, or add an optional argument.
fn is_same_call(earlier: &Value, now: &Value) -> bool {
    match (earlier, now) {
        (Value::Object(earlier), Value::Object(now)) => earlier
            .iter()
            .all(|(name, value)| now.get(name).is_none_or(|now| is_same_call(value, now))),
        (Value::Number(earlier), Value::Number(now)) if earlier.is_f64() || now.is_f64() => {
            earlier.as_f64() == now.as_f64()
        }
        _ => earlier == now,
    }
}

/// Why a call will not run.
pub(super) enum Refusal {
    BadArguments(String),
    Denied(String),
}

impl<'a> Planner<'a> {
    /// Records the call with its final arguments, or says why it will not run.
    pub(super) fn admit(
        &mut self,
        call: &ToolCall<'a>,
        turn: &Turn,
        tool_specs: &[ToolSpec<'a>],
    ) -> Planned<Refusal> {
        let args = match call
            .written
            .args()
            .and_then(|args| self.prepare(call.tool, args))
        {
            Ok(args) => args,
            Err(why) => return Ok(Refusal::BadArguments(why)),
        };
        let (args, asked) = match self.before_tool(call, args)? {
            Ok(allowed) => allowed,
            Err(why) => return Ok(Refusal::Denied(why)),
        };
        if matches!(call.tool.kind, ToolKind::BuiltIn(BuiltInTool::AskUser)) {
            self.guard_question(call, &args["question"])?;
        }

        let by_rule = match self.permission(call, &args)? {
            Ok(PermissionDecision::Allow) => None,
            Ok(PermissionDecision::Ask(why)) => Some(why),
            Ok(PermissionDecision::Deny(why)) => return Ok(Refusal::Denied(why)),
            Err(why) => return Ok(Refusal::BadArguments(why)),
        };
        let gate = [asked, by_rule]
            .into_iter()
            .flatten()
            .reduce(|hook, rule| format!("{hook}\n{rule}"))
            .or_else(|| self.repeats_uncertain_call(call, &args))
            .or_else(|| self.needs_approval(call, &args, turn, tool_specs));
        self.record(Event::Called {
            id: call.id.clone(),
            tool: call.written.name.clone(),
            args: args.into(),
            gate,
        })
    }

    /// Validates what the model may set, then adds what it may not.
    pub(super) fn prepare(&self, tool: &Tool, mut args: Value) -> Result<Value, String> {
        if let Some(fields) = args.as_object_mut() {
            fields.retain(|name, _| !tool.bind.iter().any(|(bound, _)| bound == name));
        }
        let mut args = tool
            .signature
            .parameters
            .accept(args, Leniency::Convert)
            .map_err(|why| format!("invalid arguments: {why}"))?;
        for (name, value) in &tool.bind {
            args[name] = value
                .value(&self.scope())
                .map_err(|why| format!("the bound argument `{name}` has no value: {why}"))?;
        }
        Ok(args)
    }

    fn repeats_uncertain_call(&self, call: &ToolCall, args: &Value) -> Option<String> {
        let mut uncertain = self
            .state
            .uncertain
            .iter()
            .map(|&index| &self.state.calls[index]);
        (!call.tool.idempotent
            && uncertain.any(|earlier| {
                earlier.tool == call.written.name && is_same_call(&earlier.args, args)
            }))
        .then(|| REPEATS_UNKNOWN.into())
    }

    fn needs_approval(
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
            return Some(
                "its approval condition reads `calls`, and with no session the earlier ones are not known".into(),
            );
        }

        let mut scope = self.scope().with("args", args);
        if condition.reads_calls {
            let earlier = self
                .state
                .calls
                .iter()
                .filter(|earlier| earlier.status != Some(ToolStatus::Refused));
            let siblings = self.unrecorded_siblings(call, turn, tool_specs);
            let calls = earlier.map(|earlier| Seen::of(&earlier.tool, &earlier.args));
            let calls = calls.chain(self.recorded_in_this_pass().map(|(_, seen)| seen));
            let calls = calls.chain(siblings.iter().map(|(tool, args)| Seen::of(tool, args)));
            scope = scope.with(
                "calls",
                &calls
                    .chain([Seen::of(&call.written.name, args)])
                    .collect::<Vec<_>>(),
            );
        }
        match condition.holds(&scope) {
            Ok(holds) => holds.then(|| format!("needs approval when {}", condition.source)),
            Err(why) => Some(format!("its approval condition cannot be evaluated: {why}")),
        }
    }

    fn recorded_in_this_pass(&self) -> impl Iterator<Item = (&Id, Seen<'_>)> {
        self.effects.iter().filter_map(|effect| match effect {
            Effect::Record(Event::Called { id, tool, args, .. }) => {
                Some((id, Seen::of(tool, args)))
            }
            _ => None,
        })
    }

    fn unrecorded_siblings<'t>(
        &self,
        call: &ToolCall,
        turn: &'t Turn,
        tool_specs: &[ToolSpec],
    ) -> Vec<(&'t str, Value)> {
        let siblings = turn
            .message
            .calls
            .iter()
            .enumerate()
            .filter(|(index, sibling)| {
                let id = turn.id.nth("c", index);
                let is_recorded = self.state.call(&id).is_some()
                    || self.recorded_in_this_pass().any(|(other, _)| *other == id);
                id != call.id && sibling.result.is_none() && !is_recorded
            });
        let prepared = siblings.filter_map(|(_, sibling)| {
            let Callable::Tool(tool) = prompt::find(tool_specs, &sibling.name)? else {
                return None;
            };
            Some((
                sibling.name.as_str(),
                self.prepare(tool, sibling.args().ok()?).ok()?,
            ))
        });
        prepared.collect()
    }
}

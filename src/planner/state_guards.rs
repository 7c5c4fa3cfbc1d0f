//! Keeps a condition over the state from passing on a value that is out of date.
//!
//! With `needs_approval: state.total + args.amount > 200`, a payment that is under way, or that was
//! never added to the total, would otherwise let the next one through.

use super::Planner;
use super::callable::{Callable, ToolSpec};
use super::context::ToolCall;
use super::tool_specs::find_callable;
use crate::journal::state::Turn;
use crate::journal::{Id, ToolStatus};
use crate::team::{Approval, Condition, Tool, names};

impl<'a> Planner<'a> {
    /// Returns a field that `call` both is guarded by and writes, if another call may be changing
    /// that field or has changed it since the reply.
    pub(super) fn contended_field(
        &self,
        call: &ToolCall<'a>,
        turn: &Turn,
        tool_specs: &[ToolSpec],
    ) -> Option<&'a str> {
        let mut fields = self.team.state.names();
        fields.find(|field| {
            if !is_guarded_by_own_write(call.tool, field) {
                return false;
            }

            let has_changed =
                self.visible_state.values.get(*field) != self.latest_state.values.get(*field);
            has_changed
                || earlier_sibling_may_write(call, turn, tool_specs, field)
                || self.open_call_may_write(call, field)
        })
    }

    /// Returns whether an admitted call with no result yet, in any frame, may write `field`.
    fn open_call_may_write(&self, call: &ToolCall, field: &str) -> bool {
        let recorded = self.state.call_index.iter().filter_map(|(id, &index)| {
            let record = &self.state.calls[index];
            record
                .status
                .is_none()
                .then_some((id, record.tool.as_str()))
        });
        let in_this_pass = self
            .recorded_in_this_pass()
            .map(|(id, other)| (id, other.tool));

        let is_rival =
            |(id, name): (&Id, &str)| !call.id.is_inside(id) && self.may_write(call, name, field);
        recorded.chain(in_this_pass).any(is_rival)
    }

    /// Returns why `condition` cannot be trusted, if it reads a field that an earlier call of the
    /// session may have had to write and did not.
    pub(super) fn missed_write(&self, call: &ToolCall, condition: &Condition) -> Option<String> {
        let fields = self.team.state.changeable();

        for field in fields.filter(|field| condition.reads_field(field)) {
            for earlier in &self.state.calls {
                let ran_without_writing = earlier.write_was_refused
                    || matches!(
                        earlier.status,
                        Some(ToolStatus::Unknown | ToolStatus::Withheld)
                    );
                if ran_without_writing && self.may_write(call, &earlier.tool, field) {
                    return Some(format!(
                        "`state.{field}` may be out of date, as an earlier call of `{}` may have \
                         run without updating it",
                        earlier.tool
                    ));
                }
            }
        }
        None
    }

    /// Returns whether the tool or step called `name` may write `field`. A Python context is known
    /// only for the tool of `call` itself.
    fn may_write(&self, call: &ToolCall, name: &str, field: &str) -> bool {
        let team = self.team;
        let mut server_sets = team.servers.iter().flat_map(|server| &server.set);
        let mut steps = team.agents.iter().flat_map(|agent| agent.all_steps());

        (name == call.written.name && call.tool.takes_context)
            || team
                .all_tools()
                .any(|tool| tool.name() == name && tool.sets(field))
            || server_sets
                .any(|(tool, set)| name.ends_with(&names::legal(&tool.name)) && set.writes(field))
            || steps.any(|step| {
                step.name == name && step.set.as_ref().is_some_and(|set| set.writes(field))
            })
    }
}

/// Returns whether a condition of `tool` reads a field that the tool also writes.
///
/// A Python context could write any field. That counts only for an approval, or every such tool
/// with a `when` could be called only once in a reply.
fn is_guarded_by_own_write(tool: &Tool, field: &str) -> bool {
    let decides_approval =
        matches!(&tool.approval, Approval::When(condition) if condition.reads_field(field));
    let decides_offer = tool
        .when
        .as_ref()
        .is_some_and(|when| when.reads_field(field));

    if tool.sets(field) {
        decides_approval || decides_offer
    } else {
        decides_approval && tool.takes_context
    }
}

/// Returns whether a call that comes before `call` in its reply may write `field`.
fn earlier_sibling_may_write(
    call: &ToolCall,
    turn: &Turn,
    tool_specs: &[ToolSpec],
    field: &str,
) -> bool {
    let calls = turn.message.calls.iter();
    let mut earlier = calls.take_while(|other| !std::ptr::eq(*other, call.written));

    earlier.any(|other| match find_callable(tool_specs, &other.name) {
        Some(Callable::Tool(tool)) => tool.sets(field) || tool.takes_context,
        _ => false,
    })
}

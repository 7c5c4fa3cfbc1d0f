//! Works out the permissions that apply to a call, from the run's mode and every enclosing agent.

use std::sync::Arc;

use serde_json::Value;

use super::attempts::JobResult;
use super::context::{FrameContext, ToolCall};
use super::{Planned, Planner, ToolSpec, Work};
use crate::journal::Segment;
use crate::team::{BuiltInTool, Mode, PermissionDecision, Permissions, Subject, ToolKind};

/// The result of checking a call against the permissions.
pub(super) enum PermissionCheck {
    /// The permissions allow the call, deny it or ask for approval.
    Decided(PermissionDecision),
    /// The call's arguments could not be assessed, for this reason.
    BadArguments(String),
}

impl<'a> Planner<'a> {
    /// Returns the permissions in force in a frame: the team's, narrowed by each calling agent's,
    /// then joined with those of the agent in charge.
    pub(super) fn permissions(&self, context: FrameContext<'a>) -> Arc<Permissions> {
        let team = self.team;
        let permissions_of = |name: &str| team.find(name).ok().map(|id| &team[id].permissions);

        let options = &team.definition.options;
        let mode = options
            .permission_mode
            .or(team.permissions.mode)
            .or_else(|| team[team.start].permissions.mode)
            .or_else(|| permissions_of(&self.state.start.agent)?.mode);
        let mut policy = Permissions {
            mode: Some(mode.unwrap_or_default()),
            ..team.permissions.clone()
        };

        for outer_id in context.id.outwards().skip(1) {
            if let Some(frame) = self.state.frames.get(outer_id)
                && let Some(of_caller) = permissions_of(frame.agent())
            {
                let may_widen = false;
                policy.join(of_caller, may_widen);
            }
        }

        let may_widen = context.id.is_root() || policy.mode != Some(Mode::ReadOnly);
        policy.join(&context.agent.permissions, may_widen);
        policy.into()
    }

    /// Returns whether `spec` is a hosted tool that a `deny` or `ask` rule names.
    ///
    /// The provider runs a hosted tool without asking us, so the only way to keep to a rule is not
    /// to offer it.
    pub(super) fn is_forbidden_hosted_tool(
        &self,
        context: FrameContext<'a>,
        spec: &ToolSpec,
    ) -> bool {
        let Some(hosted) = spec.callable.hosted() else {
            return false;
        };
        let policy = self.permissions(context);

        let is_named = [&*spec.name, &hosted.kind]
            .iter()
            .any(|name| policy.restriction(Subject::Tool(name)).is_some());
        let mut rules = policy.deny.iter().chain(&policy.ask);
        is_named || rules.any(|rule| rule.tool == hosted.kind)
    }

    /// Checks a call by its tool's name and, for a built-in tool, by its arguments.
    pub(super) fn check_permission(
        &mut self,
        call: &ToolCall<'a>,
        args: &Value,
    ) -> Planned<PermissionCheck> {
        let policy = self.permissions(call.context);
        let by_name = [&call.written.name, call.tool.own_name()]
            .into_iter()
            .find_map(|name| policy.restriction(Subject::Tool(name)))
            .unwrap_or(PermissionDecision::Allow);

        let is_denied = matches!(by_name, PermissionDecision::Deny(_));
        let tool = match &call.tool.kind {
            ToolKind::BuiltIn(tool) if *tool != BuiltInTool::AskUser && !is_denied => *tool,
            _ => return Ok(PermissionCheck::Decided(by_name)),
        };

        // Where a path leads is a fact from outside, so it enters as the result of a job.
        let id = Segment::permission().under(&call.id);
        let work = Work::CheckPermission(tool, policy);
        let job = self.job(&id, work, self.scope(), args.clone().into(), usize::MAX);
        let json = match self.perform_idempotent(job)? {
            JobResult::Succeeded(json) => json,
            JobResult::Failed(reason) => return Ok(PermissionCheck::BadArguments(reason)),
        };

        match serde_json::from_str(&json) {
            Ok(PermissionDecision::Allow) => Ok(PermissionCheck::Decided(by_name)),
            Ok(by_args) => Ok(PermissionCheck::Decided(by_args)),
            Err(error) => Ok(PermissionCheck::BadArguments(error.to_string())),
        }
    }
}

//! The policy that a call meets, from the run's mode and every agent that it lies within.

use std::sync::Arc;

use super::call::ToolCall;
use super::work::{Repeat, into_result};
use super::{FrameContext, Planned, Planner, ToolSpec, Work};
use crate::team::{BuiltInTool, Mode, PermissionDecision, Permissions, Subject, ToolKind};

impl<'a> Planner<'a> {
    pub(super) fn policy(&self, context: FrameContext<'a>) -> Arc<Permissions> {
        let (team, start) = (self.team, &self.state.start);
        let of = |agent: &str| team.find(agent).ok().map(|agent| &team[agent].permissions);
        let mode = team
            .definition
            .options
            .permission_mode
            .or(team.permissions.mode)
            .or_else(|| team[team.start].permissions.mode)
            .or_else(|| of(&start.agent)?.mode);
        let mut policy = Permissions {
            mode: Some(mode.unwrap_or_default()),
            ..team.permissions.clone()
        };
        for caller in context
            .id
            .outwards()
            .skip(1)
            .filter_map(|outer| of(self.state.frames.get(outer)?.agent()))
        {
            policy.join(caller, false);
        }
        let may_widen = context.id.is_root() || policy.mode != Some(Mode::ReadOnly);
        policy.join(&context.agent.permissions, may_widen);
        policy.into()
    }

    /// The provider runs a hosted tool without asking us, so the only way to keep to a rule is not to offer it.
    pub(super) fn is_forbidden_hosted_tool(
        &self,
        context: FrameContext<'a>,
        spec: &ToolSpec,
    ) -> bool {
        let Some(hosted) = spec.callable.hosted() else {
            return false;
        };
        let policy = self.policy(context);

        let is_named = [&*spec.name, &hosted.kind]
            .iter()
            .any(|name| policy.objection(Subject::Tool(name)).is_some());
        is_named
            || policy
                .deny
                .iter()
                .chain(&policy.ask)
                .any(|rule| rule.tool == hosted.kind)
    }

    pub(super) fn permission(
        &mut self,
        call: &ToolCall<'a>,
        args: &serde_json::Value,
    ) -> Planned<Result<PermissionDecision, String>> {
        let policy = self.policy(call.context);
        let by_name = [&call.written.name, call.tool.own_name()]
            .into_iter()
            .find_map(|name| policy.objection(Subject::Tool(name)));
        let tool = match (&call.tool.kind, &by_name) {
            (ToolKind::BuiltIn(tool), None | Some(PermissionDecision::Ask(_)))
                if *tool != BuiltInTool::AskUser =>
            {
                *tool
            }
            _ => return Ok(Ok(by_name.unwrap_or(PermissionDecision::Allow))),
        };
        // Where a path leads is a fact from outside, so it enters as the result of a job.
        let job = self.job(
            &call.id.part("permission"),
            Work::Assess(tool, policy),
            self.scope(),
            args.clone().into(),
            usize::MAX,
        );
        let verdict = into_result(self.perform(job, Repeat::default())?)
            .and_then(|json| serde_json::from_str(&json).map_err(|error| error.to_string()));
        Ok(verdict.map(|verdict| {
            if verdict == PermissionDecision::Allow {
                by_name.unwrap_or(verdict)
            } else {
                verdict
            }
        }))
    }
}

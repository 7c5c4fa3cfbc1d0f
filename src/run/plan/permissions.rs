//! The policy that a call meets, from the run's mode and every agent that it lies within.

use std::sync::Arc;

use super::call::ToolCall;
use super::work::{Repeat, into_result};
use super::{Flow, Here, Offer, Planner, Work};
use crate::team::{BuiltInTool, Mode, Permissions, Subject, ToolKind, Verdict};

impl<'a> Planner<'a> {
    pub(super) fn policy(&self, here: Here<'a>) -> Arc<Permissions> {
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
        for caller in here
            .id
            .outwards()
            .skip(1)
            .filter_map(|outer| of(self.state.frames.get(outer)?.agent()))
        {
            policy.join(caller, false);
        }
        let may_widen = here.id.is_root() || policy.mode != Some(Mode::ReadOnly);
        policy.join(&here.agent.permissions, may_widen);
        policy.into()
    }

    /// The provider runs a hosted tool without asking us, so the only way to keep to a rule is not to offer it.
    pub(super) fn is_forbidden_hosted_tool(&self, here: Here<'a>, offer: &Offer) -> bool {
        let Some(hosted) = offer.target.hosted() else {
            return false;
        };
        let policy = self.policy(here);

        let is_named = [&*offer.name, &hosted.kind]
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
    ) -> Flow<Result<Verdict, String>> {
        let policy = self.policy(call.here);
        let by_name = [&call.written.name, call.tool.own_name()]
            .into_iter()
            .find_map(|name| policy.objection(Subject::Tool(name)));
        let tool = match (&call.tool.kind, &by_name) {
            (ToolKind::BuiltIn(tool), None | Some(Verdict::Ask(_)))
                if *tool != BuiltInTool::AskUser =>
            {
                *tool
            }
            _ => return Ok(Ok(by_name.unwrap_or(Verdict::Allow))),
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
            if verdict == Verdict::Allow {
                by_name.unwrap_or(verdict)
            } else {
                verdict
            }
        }))
    }
}

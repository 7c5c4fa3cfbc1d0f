//! The [`World`] that a row runs in. It asks real models, and lets nothing have a side effect.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::engine::{Engine, Live, World};
use crate::error::Error;
use crate::journal::{ModelError, Outcome, Output, Reply, State, ToolList, ToolStatus};
use crate::model::Sink;
use crate::planner::{Interceptor, Job, ModelRequest, StopPoint, Work};
use crate::team::{Agent, AgentId, BuiltInTool, Checks, Filter, ServerId, Team, ToolKind};
use crate::tool::ToolContext;

/// The result of a tool that was not run.
pub(super) const NOT_RUN: &str = "This tool's result is not available now. Go on without it.";

/// Removes the parts of a team that would blur the measurement, cost requests or act.
pub(super) fn keep_only_routing(team: &mut Team) {
    team.checks = Checks::default();

    for agent in &mut team.agents {
        agent.checks = Checks::default();

        // A fallback's choices would be counted for the first model.
        agent.models.truncate(1);

        // The provider runs these, so no world could stop them.
        agent.tools.retain(|tool| match &tool.kind {
            ToolKind::Hosted(hosted) => !hosted.may_have_side_effects(),
            _ => true,
        });

        for handoff in &mut agent.handoffs {
            if let Some(Filter::Action(action)) = &handoff.filter
                && action.may_have_side_effects()
            {
                handoff.filter = None;
            }
        }
    }
}

/// Ends a run once its agent is known, and gives the results of `--mock`.
pub(super) struct EarlyStop {
    /// Where a run ends at each agent, in the order of their ids.
    pub stop_points: Vec<Option<StopPoint>>,
    /// The results of tools, by their names.
    pub mocks: BTreeMap<String, String>,
}

impl Interceptor for EarlyStop {
    fn intercept(&self, name: &str, _: bool) -> Result<Option<Output>, Error> {
        let result = self.mocks.get(name);
        Ok(result.map(|result| Output::new(ToolStatus::Succeeded, result.as_str())))
    }

    fn tool_names(&self) -> Vec<String> {
        self.mocks.keys().cloned().collect()
    }

    fn stop_point(&self, agent: AgentId) -> Option<StopPoint> {
        self.stop_points[agent.0]
    }
}

/// The world of one row.
pub(super) struct ReadOnlyWorld {
    live: Live,
    team: Arc<Team>,
    early_stop: Arc<EarlyStop>,
}

impl ReadOnlyWorld {
    pub fn new(engine: &Arc<Engine>, early_stop: Arc<EarlyStop>) -> Self {
        Self {
            live: Live::new(engine.clone()),
            team: engine.team.clone(),
            early_stop,
        }
    }

    /// Returns whether work only reads, or is part of a prompt.
    fn may_perform(&self, work: &Work) -> bool {
        match work {
            Work::Action(action) => {
                let mut in_prompts = self.team.agents.iter().flat_map(Agent::instruction_actions);
                !action.may_have_side_effects() || in_prompts.any(|it| Arc::ptr_eq(it, action))
            }
            Work::BuiltIn(tool, _) => matches!(
                tool,
                BuiltInTool::ReadFile | BuiltInTool::Glob | BuiltInTool::Grep
            ),
            Work::McpPrompt { .. } | Work::CheckPermission(..) => true,
            Work::McpTool { .. } => false,
        }
    }
}

impl World for ReadOnlyWorld {
    fn complete(
        &mut self,
        request: &ModelRequest,
        state: &State,
        sink: Sink,
    ) -> BoxFuture<'static, Result<Reply, ModelError>> {
        self.live.complete(request, state, sink)
    }

    fn perform(
        &mut self,
        job: Job,
        tool_context: Arc<dyn ToolContext>,
    ) -> BoxFuture<'static, Outcome> {
        if self.may_perform(&job.work) {
            return self.live.perform(job, tool_context);
        }
        ready(Outcome::Done(Output::new(ToolStatus::Succeeded, NOT_RUN))).boxed()
    }

    fn list_tools(&mut self, server: ServerId) -> BoxFuture<'static, Result<Arc<ToolList>, Error>> {
        self.live.list_tools(server)
    }

    /// The tools' secrets are not needed, and a variant has checked the keys of its models.
    fn runs_tools(&self) -> bool {
        false
    }

    fn uses_providers(&self) -> bool {
        self.live.uses_providers()
    }

    fn notifies(&self) -> bool {
        false
    }

    fn interceptor(&self) -> Option<Arc<dyn Interceptor>> {
        Some(self.early_stop.clone())
    }
}

//! The point at which a caller of the planner can stand in for tools.

use super::context::FrameContext;
use super::{Halt, Planned, Planner};
use crate::error::Error;
use crate::journal::Output;
use crate::team::AgentId;

/// Answers calls in place of their tools or steps.
///
/// The engine's `World` sees only jobs. An interceptor also sees the calls that need no job: those
/// of a template, a nested agent or `ask_user`.
pub trait Interceptor: Send + Sync {
    /// Returns the output to use for an admitted call, or None to run the call. An error aborts
    /// the run. The answer must be the same each time, as the planner asks in every pass.
    ///
    /// `may_need_approval` is true if this call needed approval, or if other calls of its tool can.
    fn intercept(&self, name: &str, may_need_approval: bool) -> Result<Option<Output>, Error>;

    /// Returns the names of the tools that it always answers for.
    fn tool_names(&self) -> Vec<String>;

    /// Returns where the run ends, with no answer, once `agent` has the conversation with the user.
    fn stop_point(&self, _agent: AgentId) -> Option<StopPoint> {
        None
    }
}

/// A point in an agent's turn at which an [`Interceptor`] can end a run.
#[derive(Clone, Copy, PartialEq)]
pub enum StopPoint {
    /// Before the agent does anything.
    OnArrival,
    /// After its router has left the message to its model.
    BeforeModel,
}

impl Planner<'_> {
    /// Returns whether the interceptor ends the run at this point of the frame.
    pub(super) fn stops_at(&self, context: FrameContext, point: StopPoint) -> bool {
        let Some(interceptor) = &self.settings.interceptor else {
            return false;
        };
        context.id.is_root() && interceptor.stop_point(context.agent.id) == Some(point)
    }

    /// Returns the interceptor's output for a call of the tool or step `name`, if it has one.
    pub(super) fn intercept(&self, name: &str, may_need_approval: bool) -> Planned<Option<Output>> {
        let Some(interceptor) = &self.settings.interceptor else {
            return Ok(None);
        };
        interceptor
            .intercept(name, may_need_approval)
            .map_err(Halt::Abort)
    }
}

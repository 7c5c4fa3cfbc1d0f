//! Decides what a run does next, as a pure function of its team and its state.
//!
//! Each pass runs this code from the top, and looks up in the state whatever it needs from outside.
//! At the first result that is missing, it emits an [`Effect`] and returns [`Halt::Wait`]. The next
//! pass gets further. A resumed run goes through the same code, and reuses the recorded results.
//!
//! Most modules add methods to [`Planner`]. Start reading at `frame`, which holds the agent loop.

mod admission;
mod answer;
mod approval;
mod attempts;
mod call;
mod callable;
mod context;
mod edits;
mod effect;
mod frame;
mod guardrails;
mod handoff;
mod hooks;
mod interceptor;
mod job;
mod model_request;
mod nested;
mod past_requests;
mod permissions;
mod prompt;
mod repeats;
mod request;
mod route;
mod session_state;
mod state_guards;
mod step_cache;
mod step_loops;
mod steps;
mod summary;
#[cfg(test)]
mod tests;
mod tool_specs;
mod unknown_calls;

pub use callable::{Callable, ToolSpec};
pub use effect::{Effect, Plan};
pub use hooks::notifications;
pub use interceptor::{Interceptor, StopPoint};
pub use job::{Job, Work};
pub use model_request::{Budget, ModelRequest, Prompt};
pub use past_requests::{PastRequest, last_run_at, past_requests};
pub use step_cache::PlanCache;
pub use tool_specs::offered;

use std::sync::Arc;

use crate::error::Error;
use crate::journal::{Event, Id, SessionState, State};
use crate::team::{Limits, Scope, Team, time};
use context::FrameOptions;

/// What the planner's caller adds to a run. The default adds nothing.
#[derive(Default)]
pub struct PlanSettings {
    /// What answers calls in place of their tools.
    pub interceptor: Option<Arc<dyn Interceptor>>,
    /// Whether to emit [`Effect::Prefetch`].
    pub prefetches: bool,
}

/// Returns what the run does next. `cache` only saves time: an empty one yields the same plan.
pub fn plan<'a>(
    team: &'a Team,
    state: &'a State,
    settings: PlanSettings,
    cache: &mut PlanCache,
) -> Plan<'a> {
    if state.has_escalated {
        return Plan {
            effects: Vec::new(),
            end: Some(Ok(())),
        };
    }

    let mut planner = Planner::new(team, state);
    planner.settings = settings;
    planner.cache = std::mem::take(cache);

    let options = FrameOptions {
        max_turns: state.limits.max_turns,
        ..FrameOptions::default()
    };
    let end = match planner.run_frame(&Id::root(), options) {
        Ok(_) => Some(Ok(())),
        Err(Halt::Wait) => None,
        Err(Halt::Fail(error) | Halt::Abort(error)) => Some(Err(error)),
    };

    *cache = planner.cache;
    Plan {
        effects: planner.effects,
        end,
    }
}

/// The reason why a pass goes no further along one branch of the run.
enum Halt {
    /// An effect must complete, or a person must decide, first.
    Wait,
    /// The frame has failed. The failure of a nested frame becomes an error for its caller.
    Fail(Error),
    /// The whole run has failed.
    Abort(Error),
}

/// A value that the state already determines, or the reason why the pass halted before it.
type Planned<T> = Result<T, Halt>;

/// One pass over a run's state, which collects the effects that are due.
struct Planner<'a> {
    team: &'a Team,
    state: &'a State,
    settings: PlanSettings,
    /// The session's state, with the writes of this pass.
    latest_state: Arc<SessionState>,
    /// The version of that state which templates see where the pass now is.
    visible_state: Arc<SessionState>,
    /// The run's limits, laid over the team's.
    limits: Limits,
    effects: Vec<Effect<'a>>,
    /// How many model requests this pass has found to be due. They count against the budget.
    planned_requests: u64,
    cache: PlanCache,
}

impl<'a> Planner<'a> {
    fn new(team: &'a Team, state: &'a State) -> Self {
        Self {
            team,
            state,
            settings: PlanSettings::default(),
            latest_state: state.session_state.clone(),
            visible_state: state.session_state.clone(),
            limits: state.limits.over(team.limits),
            effects: Vec::new(),
            planned_requests: 0,
            cache: PlanCache::default(),
        }
    }

    /// Emits `effect` and halts. It never returns `Ok`, so it fits any return type.
    fn wait_for<T>(&mut self, effect: Effect<'a>) -> Planned<T> {
        self.effects.push(effect);
        Err(Halt::Wait)
    }

    /// Emits `event` for the journal and halts. The next pass finds it in the state.
    fn record<T>(&mut self, event: Event) -> Planned<T> {
        self.wait_for(Effect::Record(event))
    }

    /// Advances every item, so that they run concurrently, and returns their values once all have
    /// one. The first failure is reported only when no item waits any more; an abort, at once.
    fn join_all<I, T>(
        &mut self,
        items: impl IntoIterator<Item = I>,
        mut advance: impl FnMut(&mut Self, I) -> Planned<T>,
    ) -> Planned<Vec<T>> {
        let mut values = Vec::new();
        let mut halt = None;
        for item in items {
            match advance(self, item) {
                Ok(value) => values.push(value),
                Err(Halt::Wait) => halt = Some(Halt::Wait),
                Err(Halt::Fail(error)) => halt = halt.or(Some(Halt::Fail(error))),
                Err(abort @ Halt::Abort(_)) => return Err(abort),
            }
        }

        match halt {
            Some(halt) => Err(halt),
            None => Ok(values),
        }
    }

    /// Returns the variables that every template sees.
    fn scope(&self) -> Scope {
        let build = || {
            let start = &self.state.start;
            Scope::default()
                .with("vars", &start.vars)
                .with("session", &start.session)
                .with("now", &start.now)
                .with("today", &start.now.as_deref().map(time::today))
                .with("workspace", &self.team.workspace)
        };

        let fixed = self.cache.scope.get_or_init(build).clone();
        fixed.with_value("state", Some(self.visible_state.for_templates()))
    }
}

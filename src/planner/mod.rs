//! What a run does next, as a pure function of its team and its state.
//!
//! The code reads like a loop that blocks, but it never does. Whatever it needs from outside, it
//! looks for in the state; if that is not there yet, it asks for an [`Effect`] and gives up with
//! [`Halt::Wait`]. The next pass starts from the top and gets further. So a run that is resumed
//! after a crash or a pause takes exactly the path of one that never stopped.

mod admission;
mod answer;
mod call;
mod frame;
mod guardrails;
mod handoff;
mod hooks;
mod nested;
mod past_requests;
mod permissions;
mod prompt;
mod repeats;
mod request;
mod step_cache;
mod steps;
mod summary;
#[cfg(test)]
mod tests;
mod work;

use std::borrow::Cow;
use std::sync::Arc;

pub use hooks::notifications;
pub use past_requests::{PastRequest, last_run_at, past_requests};
pub use prompt::{Callable, Prompt, ToolSpec, offered};
pub use step_cache::PlanCache;
pub use work::{Job, Work};

use crate::error::Error;
use crate::journal::{Event, Frame, Id, Message, PromptSize, State};
use crate::team::{Agent, Limits, Model, Schema, Scope, ServerId, Team};

pub struct Plan<'a> {
    pub effects: Vec<Effect<'a>>,
    /// Set once the run is over. With no end and nothing in flight, the run waits for a person.
    pub end: Option<Result<(), Error>>,
}

/// `ModelRequest` and `List` appear in every plan until their answer is in the journal.
pub enum Effect<'a> {
    Record(Event),
    ModelRequest(ModelRequest<'a>),
    List(ServerId),
    Perform(Job),
}

impl Effect<'_> {
    pub fn into_event(self) -> Option<Event> {
        if let Self::Record(event) = self {
            Some(event)
        } else {
            None
        }
    }
}

/// One request to a model.
pub struct ModelRequest<'a> {
    pub id: Id,
    pub frame: Id,
    pub model: &'a Arc<Model>,
    pub prompt: Prompt<'a>,
    pub view: Cow<'a, [Message]>,
    /// While this and the frame stay the same, `view` only grows.
    pub revision: u64,
    /// Whether the user may see the text as it arrives.
    pub streams: bool,
    /// Whether the words beside the reply's calls may appear in its step.
    pub shows_words: bool,
    /// The conversation's previous request, if `view` has only grown since.
    pub last_prompt: Option<&'a PromptSize>,
    /// Set if it asks for a summary of so many messages, and not for the agent's next turn.
    pub summarises: Option<usize>,
}

/// Says what the run does next. `cache` only saves time: an empty one gives the same plan.
pub fn plan<'a>(team: &'a Team, state: &'a State, cache: &mut PlanCache) -> Plan<'a> {
    let mut planner = Planner {
        cache: std::mem::take(cache),
        ..Planner::new(team, state)
    };
    let end = match planner.converse(
        &Id::root(),
        FrameOptions {
            max_turns: state.limits.max_turns,
            ..FrameOptions::default()
        },
    ) {
        Ok(_) => Some(Ok(())),
        Err(Halt::Wait) => None,
        Err(Halt::Fail(failure) | Halt::Abort(failure)) => Some(Err(failure)),
    };

    *cache = planner.cache;
    Plan {
        effects: planner.effects,
        end,
    }
}

/// Why a pass goes no further here.
enum Halt {
    /// An effect, or a person, must come first.
    Wait,
    /// The frame has failed. A nested one becomes an error for its caller.
    Fail(Error),
    /// The whole run has failed.
    Abort(Error),
}

type Planned<T> = Result<T, Halt>;

struct Planner<'a> {
    team: &'a Team,
    state: &'a State,
    limits: Limits,
    effects: Vec<Effect<'a>>,
    /// Model requests that this pass has found to be due.
    requests: u64,
    cache: PlanCache,
}

/// What whoever opened a frame asks of it.
#[derive(Clone, Copy, Default)]
struct FrameOptions<'a> {
    max_turns: Option<u64>,
    /// For an agent that has no `output_schema` of its own.
    output: Option<&'a Schema>,
    /// Its failure is its caller's, so it stays open for `resume` as its caller does.
    is_step: bool,
}

/// A frame, with the agent that is in charge of it.
#[derive(Clone, Copy)]
struct FrameContext<'a> {
    id: &'a Id,
    frame: &'a Frame,
    agent: &'a Agent,
    options: FrameOptions<'a>,
}

impl<'a> Planner<'a> {
    fn new(team: &'a Team, state: &'a State) -> Self {
        Self {
            team,
            state,
            limits: state.limits.over(team.limits),
            effects: Vec::new(),
            requests: 0,
            cache: PlanCache::default(),
        }
    }

    fn wait_for<T>(&mut self, effect: Effect<'a>) -> Planned<T> {
        self.effects.push(effect);
        Err(Halt::Wait)
    }

    fn record<T>(&mut self, event: Event) -> Planned<T> {
        self.wait_for(Effect::Record(event))
    }

    /// Advances every item, so that they run side by side, and gives their values once all have one.
    fn together<I, T>(
        &mut self,
        items: impl IntoIterator<Item = I>,
        mut each: impl FnMut(&mut Self, I) -> Planned<T>,
    ) -> Planned<Vec<T>> {
        let (mut values, mut halt) = (Vec::new(), None);
        for item in items {
            match each(self, item) {
                Ok(value) => values.push(value),
                Err(Halt::Wait) => halt = Some(Halt::Wait),
                Err(Halt::Fail(failure)) => halt = halt.or(Some(Halt::Fail(failure))),
                Err(abort) => return Err(abort),
            }
        }
        halt.map_or(Ok(values), Err)
    }

    /// What every template sees.
    fn scope(&self) -> Scope {
        let build = || {
            Scope::default()
                .with("vars", &self.state.start.vars)
                .with("workspace", &self.team.workspace)
        };
        self.cache.scope.get_or_init(build).clone()
    }
}

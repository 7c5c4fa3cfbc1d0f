//! The planner's output: the effects that it asks the engine to perform.

use super::job::Job;
use super::model_request::ModelRequest;
use crate::error::Error;
use crate::journal::{Event, Id};
use crate::team::{AgentId, ServerId};

/// The result of one pass of the planner.
pub struct Plan<'a> {
    /// The effects that are due, in the order in which the pass found them.
    pub effects: Vec<Effect<'a>>,
    /// The run's result, once it is over. With no end and nothing in flight, the run waits for a
    /// person.
    pub end: Option<Result<(), Error>>,
}

/// Something that the engine must do before the run can go on.
///
/// `ModelRequest`, `Prefetch`, `Classify` and `ListTools` appear in every plan for as long as they are due.
pub enum Effect<'a> {
    /// Append an event to the journal.
    Record(Event),
    /// Send a request to a model.
    ModelRequest(ModelRequest<'a>),
    /// Send a request whose message still waits for a guardrail. Nothing of the reply may be shown
    /// or recorded until a plan has the same request as a `ModelRequest`.
    Prefetch(ModelRequest<'a>),
    /// Compare a message with a router's examples.
    Classify {
        /// The id under which the match is recorded.
        id: Id,
        /// The agent that has the router.
        router: AgentId,
        /// The message's text.
        message: String,
    },
    /// Fetch the tool list of a server or worker.
    ListTools(ServerId),
    /// Make one attempt at a job.
    Perform(Job),
}

impl Effect<'_> {
    /// Returns the event of a `Record`, or None for any other effect.
    pub fn into_event(self) -> Option<Event> {
        match self {
            Self::Record(event) => Some(event),
            _ => None,
        }
    }
}

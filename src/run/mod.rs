//! A run as data: a journal of [`Event`]s, the [`State`] folded from them, and the pure function
//! [`plan`] that says what comes next. There is no I/O here and nothing async.

mod event;
mod fold;
mod id;
mod listing;
mod message;
mod plan;
mod reply;
mod report;
mod requests;
mod state;
#[cfg(test)]
mod tests;
pub mod view;

pub use event::*;
pub use id::Id;
pub use listing::{LIST_RESOURCES, ListedTool, Listing, READ_RESOURCE};
pub use message::*;
pub use plan::{
    Ask, Brief, Effect, Job, Offer, Plan, PlanCache, Target, Work, notifications, offered, plan,
};
pub use reply::*;
pub use report::*;
pub use requests::{PastRequest, last_run_at, past_requests};
pub use state::{Frame, State};

/// For `skip_serializing_if`: the journal leaves out what it can assume.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

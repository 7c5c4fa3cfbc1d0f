//! A run as data: a journal of [`Event`]s, and the [`State`] folded from them. There is no I/O
//! here.

mod approval;
mod event;
mod fold;
mod id;
mod message;
mod reply;
mod report;
mod route;
mod run_id;
mod segment;
mod session_state;
pub(crate) mod state;
mod takeover;
pub(crate) mod tool_list;
pub mod view;

pub use approval::{Decision, PendingCall};
pub use event::*;
pub use id::Id;
pub use message::*;
pub use reply::*;
pub use report::*;
pub use route::{Doubt, Match};
pub use run_id::RunId;
pub use segment::Segment;
pub use session_state::{SessionState, WriteResult};
pub use state::{Frame, Phase, State};
pub use takeover::{StaffAction, StaffActionKind, Takeover};
pub use tool_list::{LIST_RESOURCES, ListedTool, READ_RESOURCE, ToolList};

/// Returns whether `value` is its type's default. Serde's `skip_serializing_if` uses this to keep
/// such fields out of the journal.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

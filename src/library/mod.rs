//! The API for Rust programs: a thin front end over the engine.

mod builder;
mod decision;
mod message;
mod stream;
mod team;

pub use builder::TeamBuilder;
pub use decision::Decision;
pub use message::Message;
pub use stream::{Event, RunStream};
pub use team::Team;

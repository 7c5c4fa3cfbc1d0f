//! Runs as people and programs see them.

pub mod events;
pub mod output;
mod steps;
mod style;
mod table;
mod terminal;

pub use steps::{duration, message_text, step_line, usage_line};
pub use style::{ACCENT, BAD, BOLD, DIM, GOOD, WARN, paint};
pub use table::table;
pub use terminal::{Terminal, Verbosity, describe};

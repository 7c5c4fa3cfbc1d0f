//! Renders runs and teams for a terminal, as JSON events, as a web page and as OpenTelemetry spans.

mod advice;
mod customer;
pub mod events;
pub mod graph;
mod loading;
mod markdown;
pub mod otlp;
pub mod output;
pub mod page;
mod prompt;
mod steps;
mod style;
mod table;
mod terminal;
pub mod transcript;

pub use advice::with_advice;
pub use customer::{customer_text, guardrail_message};
pub use loading::{LoadingBar, progress_bar};
pub use prompt::describe;
pub use steps::{duration, message_text, numbered_steps, step_line, usage_line};
pub use style::{ACCENT, BAD, BOLD, DIM, GOOD, WARN, paint};
pub use table::table;
pub use terminal::{Terminal, Verbosity};

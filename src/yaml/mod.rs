//! YAML as a tree that remembers where each value was written.
//!
//! A file is parsed into [`Node`]s and checked against a [`Shape`]. Every mistake becomes a
//! [`Problem`], so that they can all be reported together.

mod hints;
mod json_schema;
mod node;
mod parse;
mod problem;
pub mod shape;

pub use node::{Node, Source, Span};
pub use parse::parse;
pub use problem::{Problem, Problems};
pub use shape::Shape;

//! Selects and totals stored runs, for the `runs` command and for the staff console.

mod selection;
mod stats;

pub use selection::{Pages, Selection};
pub use stats::{Grouping, totals};

//! Tests of the planner and the fold, with no I/O.

mod fold;
mod planner;
mod properties;
mod simulation;

//! Measures a run's active time, which leaves out pauses and waits for a person.

use std::time::Instant;

/// A stopwatch that starts from the active time that a run has already used.
pub(super) struct ActiveClock {
    started: Instant,
    /// The run's active time at `started`.
    initial_ms: u64,
}

impl ActiveClock {
    /// Starts a clock that reads `initial_ms` now.
    pub fn starting_at(initial_ms: u64) -> Self {
        Self {
            started: Instant::now(),
            initial_ms,
        }
    }

    /// Returns the run's total active time, in milliseconds.
    pub fn elapsed_ms(&self) -> u64 {
        self.initial_ms + self.started.elapsed().as_millis() as u64
    }
}

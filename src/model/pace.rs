//! Slows every request to a provider once it has answered 429, and speeds up again as requests succeed.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::sync::lock;

#[derive(Default)]
pub(super) struct Pace {
    state: Mutex<State>,
    freed: Notify,
}

#[derive(Default)]
struct State {
    in_flight: usize,
    /// How many requests may be in flight. No limit until the first 429.
    window: Option<f64>,
    not_before: Option<Instant>,
    /// The first 429 since the last success.
    limited_since: Option<Instant>,
}

pub(super) struct Slot<'a>(&'a Pace);

impl Pace {
    pub async fn slot(&self) -> Slot<'_> {
        loop {
            let not_before = {
                let mut state = lock(&self.state);
                let not_before = state.not_before.filter(|&time| time > Instant::now());
                if not_before.is_none()
                    && state
                        .window
                        .is_none_or(|window| (state.in_flight as f64) < window.floor())
                {
                    state.in_flight += 1;
                    // One wake-up may stand for several free places.
                    self.freed.notify_one();
                    return Slot(self);
                }
                not_before
            };
            match not_before {
                Some(time) => tokio::time::sleep_until(time).await,
                None => self.freed.notified().await,
            }
        }
    }

    pub fn succeeded(&self) {
        let mut state = lock(&self.state);
        state.limited_since = None;
        state.window = state.window.map(|window| window + 1.0 / window);
    }

    /// Gives how long the provider has refused everyone.
    pub fn limited(&self, wait: Duration) -> Duration {
        let (mut state, now) = (lock(&self.state), Instant::now());
        // Requests that were refused together halve the window once.
        if state.not_before.is_none_or(|time| time <= now) {
            state.window = Some((state.window.unwrap_or(state.in_flight as f64) / 2.0).max(1.0));
        }
        state.not_before = state.not_before.max(Some(now + wait));
        state.limited_since.get_or_insert(now).elapsed()
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).in_flight -= 1;
        self.0.freed.notify_one();
    }
}

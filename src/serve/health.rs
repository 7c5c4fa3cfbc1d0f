//! Whether the service could store a run now.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::engine;
use crate::store::{KvEntry, Store};

const TIMEOUT: Duration = Duration::from_secs(3);
/// Anyone may ask, so an answer is reused for a moment.
const FRESH_FOR: Duration = Duration::from_millis(250);

/// The latest answer, and when it was found.
#[derive(Default)]
pub(super) struct Health(Mutex<Option<(bool, Instant)>>);

impl Health {
    /// Returns whether the store takes a write. A read would not do, because a store on a full
    /// disk can still be read.
    pub async fn check(&self, store: &dyn Store) -> bool {
        let mut latest = self.0.lock().await;
        if let Some((is_healthy, time)) = *latest
            && time.elapsed() < FRESH_FOR
        {
            return is_healthy;
        }

        let entry = KvEntry {
            value: engine::now().to_string(),
            ..KvEntry::default()
        };
        let written = tokio::time::timeout(TIMEOUT, store.kv_set("health", entry)).await;
        let is_healthy = matches!(written, Ok(Ok(())));

        *latest = Some((is_healthy, Instant::now()));
        is_healthy
    }
}

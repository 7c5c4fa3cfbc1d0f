//! Lets callers that come together share one attempt, and its failure too.

use std::time::Instant;

use tokio::sync::Mutex;

/// Deduplicates concurrent attempts. The mutex holds the latest failure and its time, and is locked
/// during an attempt.
#[derive(Default)]
pub(super) struct SingleFlight(Mutex<Option<(String, Instant)>>);

impl SingleFlight {
    /// Runs `attempt`, unless there is a `current` value or another caller's attempt fails while
    /// this one waits.
    pub async fn get_or_try<T>(
        &self,
        current: impl Fn() -> Option<T>,
        attempt: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        let arrived = Instant::now();
        let mut latest_failure = self.0.lock().await;

        if let Some(value) = current() {
            return Ok(value);
        }
        if let Some((reason, _)) = latest_failure.as_ref().filter(|(_, time)| *time > arrived) {
            return Err(reason.clone());
        }

        attempt
            .await
            .inspect_err(|reason| *latest_failure = Some((reason.clone(), Instant::now())))
    }
}

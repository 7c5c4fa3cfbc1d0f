//! Lets callers that come together share one attempt, and its failure too.

use std::time::Instant;

use tokio::sync::Mutex;

/// Holds the latest failure and its time. It is locked during an attempt.
#[derive(Default)]
pub(super) struct SingleFlight(Mutex<Option<(String, Instant)>>);

impl SingleFlight {
    /// Runs `attempt`, unless there is a `current` value or another caller's attempt fails meanwhile.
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
        if let Some((why, _)) = latest_failure.as_ref().filter(|(_, time)| *time > arrived) {
            return Err(why.clone());
        }

        attempt
            .await
            .inspect_err(|why| *latest_failure = Some((why.clone(), Instant::now())))
    }
}

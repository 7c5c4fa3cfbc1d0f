//! Recognises a request that repeats an earlier one, so that it starts no second run.
//!
//! Each key is an entry in the store's key-value table, which names the earlier request's run.

use std::time::{Duration, Instant};

use serde_json::json;

use super::service::{POLL_INTERVAL, Service};
use super::submission::{Attempt, Submission};
use crate::error::Error;
use crate::journal::{RunId, Status};
use crate::store::{Claim, KvEntry};
use crate::{engine, text};

/// How long a request waits while another with the same key is being taken in.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(15);
/// How long after a request a retry may join it. OpenAI's clients wait ten minutes for each of
/// three attempts.
const RETRY_WINDOW: Duration = Duration::from_secs(60 * 60);
/// A time that is outside every retry window.
const LONG_AGO: &str = "0";

/// A request's key, which this task holds until the request's run is in the store.
pub(super) struct Key {
    kv_key: String,
    kind: KeyKind,
    _claim: Option<Claim>,
}

#[derive(PartialEq)]
enum KeyKind {
    /// The caller chose the key. The entry's value is this fingerprint of the request.
    Given(String),
    /// The request itself is the key, and the entry's value is its time. A first attempt is a new
    /// request, however often the same one was seen before.
    FirstAttempt,
    /// The same key, in a later attempt.
    Retry,
}

impl Service {
    /// Claims the submission's key. Returns None if nothing tells a repeat from a new request.
    pub(super) async fn claim_key(&self, submission: &Submission) -> Result<Option<Key>, Error> {
        let (kv_key, kind) = match (&submission.key, &submission.attempt) {
            (Some(key), _) => (
                self.kv_key("key", &[key]),
                KeyKind::Given(fingerprint(submission)),
            ),
            (None, Some(attempt)) if attempt.is_retry => {
                (self.attempt_key(attempt), KeyKind::Retry)
            }
            (None, Some(attempt)) => (self.attempt_key(attempt), KeyKind::FirstAttempt),
            (None, None) => return Ok(None),
        };

        let since = Instant::now();
        loop {
            let claim = self.store.claim(&kv_key).await?;
            if claim.is_some() || kind == KeyKind::FirstAttempt {
                return Ok(Some(Key {
                    kv_key,
                    kind,
                    _claim: claim,
                }));
            }

            if since.elapsed() > CLAIM_TIMEOUT {
                return Err(Error::busy(
                    "the request that this one repeats is being taken in; try again",
                ));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Returns the run of the request that this one repeats, if it repeats one.
    pub(super) async fn earlier_run(
        &self,
        key: &Key,
        session: Option<&str>,
    ) -> Result<Option<RunId>, Error> {
        if key.kind == KeyKind::FirstAttempt {
            return Ok(None);
        }
        let Some(entry) = self.store.kv_get(&key.kv_key).await? else {
            return Ok(None);
        };

        match &key.kind {
            KeyKind::Given(fingerprint) if *fingerprint != entry.value => {
                return Err(Error::usage(
                    "this Idempotency-Key was used for another request; use a new key",
                ));
            }
            KeyKind::Retry if age(&entry) > RETRY_WINDOW => return Ok(None),
            _ => {}
        }

        // A key is stored before its run, so a crash between the two leaves the key free.
        if self.find_run(&entry.run).await?.is_none() {
            return Ok(None);
        }

        if let Some(session) = session
            && key.kind == KeyKind::Retry
            && let Some(latest) = self.latest_run(session).await?
            && latest.run != entry.run
        {
            self.check_safe_to_repeat(&entry.run).await?;
            return Ok(None);
        }
        Ok(Some(entry.run))
    }

    /// Fails if `run` had side effects. Once its session has gone on, a retry may repeat it or may
    /// be the same message said anew, so it can neither join the run nor act again.
    async fn check_safe_to_repeat(&self, run: &RunId) -> Result<(), Error> {
        let report = self.stored_state(run).await?.report();
        if !report.has_effects(&self.engine.team) {
            return Ok(());
        }

        Err(Error::busy(format!(
            "this retry may repeat the run {run}, which has acted on the same message, and the \
             session has gone on since. To act again, send the message as a new request"
        )))
    }

    /// Stores which run a key began.
    pub(super) async fn remember_key(&self, key: &Key, run: &RunId) -> Result<(), Error> {
        let value = match &key.kind {
            KeyKind::Given(fingerprint) => fingerprint.clone(),
            KeyKind::FirstAttempt | KeyKind::Retry => engine::now().to_string(),
        };

        let entry = KvEntry {
            run: run.clone(),
            value,
        };
        self.store.kv_set(&key.kv_key, entry).await
    }

    /// Keeps the retry of a refused first attempt from joining an older, finished request.
    pub(super) async fn remember_refusal(&self, attempt: &Attempt) {
        if attempt.is_retry {
            return;
        }

        let kv_key = self.attempt_key(attempt);
        if let Ok(Some(mut entry)) = self.store.kv_get(&kv_key).await
            && let Ok(Some(older)) = self.find_run(&entry.run).await
            && older.status != Status::Running
        {
            entry.value = LONG_AGO.into();
            let _ = self.store.kv_set(&kv_key, entry).await;
        }
    }

    fn attempt_key(&self, attempt: &Attempt) -> String {
        self.kv_key("request", &[&attempt.request])
    }
}

fn fingerprint(submission: &Submission) -> String {
    let parts = json!([
        submission.message,
        submission.session,
        submission.vars,
        submission.history
    ]);
    text::digest([parts.to_string()], 16)
}

/// Returns how long ago the request of an attempt's entry came.
fn age(entry: &KvEntry) -> Duration {
    let then = entry.value.parse().unwrap_or(0);
    Duration::from_millis(engine::now().saturating_sub(then))
}

//! Recognises a request that repeats an earlier one. A note in the store names the earlier one's run.

use std::time::{Duration, Instant};

use serde_json::json;

use super::service::{Order, POLL, Service};
use crate::failure::{Failure, Kind};
use crate::store::{Claim, Filter, Note};
use crate::{runner, text};

const CLAIM_TIMEOUT: Duration = Duration::from_secs(15);
/// OpenAI's clients wait ten minutes for each of three attempts.
const RETRY_WINDOW: Duration = Duration::from_secs(60 * 60);

/// A request's key, which this task holds until the request's run is in the store.
pub(super) struct Key {
    name: String,
    kind: KeyKind,
    _claim: Option<Claim>,
}

#[derive(PartialEq)]
enum KeyKind {
    /// The caller chose it. It comes with a fingerprint of the request.
    Given(String),
    /// The key is the request itself, so a first attempt is a new request however often it was seen before.
    FirstAttempt,
    Retry,
}

impl Service {
    /// None if nothing would tell a repeat of this order from a new one.
    pub(super) async fn claim_key(&self, order: &Order) -> Result<Option<Key>, Failure> {
        let fingerprint =
            || text::digest([json!([order.message, order.session, order.vars, order.history]).to_string()], 16);
        let (name, kind) = match (&order.key, order.retry_count) {
            (Some(key), _) => (self.note_name("key", &[key]), KeyKind::Given(fingerprint())),
            (None, Some(0)) => (self.note_name("request", &[&fingerprint()]), KeyKind::FirstAttempt),
            (None, Some(_)) => (self.note_name("request", &[&fingerprint()]), KeyKind::Retry),
            (None, None) => return Ok(None),
        };

        let since = Instant::now();
        loop {
            let claim = self.store.claim(&name).await?;
            if claim.is_some() || kind == KeyKind::FirstAttempt {
                return Ok(Some(Key { name, kind, _claim: claim }));
            }
            if since.elapsed() > CLAIM_TIMEOUT {
                return Err(Kind::Busy.because("the request that this one repeats is being taken in; try again"));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// The run of the request that this one repeats.
    pub(super) async fn earlier_run(&self, key: &Key) -> Result<Option<String>, Failure> {
        if key.kind == KeyKind::FirstAttempt {
            return Ok(None);
        }
        let Some(note) = self.store.note(&key.name).await? else { return Ok(None) };

        let age = || Duration::from_millis(runner::now().saturating_sub(note.value.parse().unwrap_or(0)));
        match &key.kind {
            KeyKind::Given(fingerprint) if *fingerprint != note.value => {
                return Err(Kind::Usage.because("this Idempotency-Key was used for another request; use a new key"));
            }
            KeyKind::Retry if age() > RETRY_WINDOW => return Ok(None),
            _ => {}
        }

        // A key is noted before its run is stored, so a crash between the two leaves a key that is still free.
        Ok(self.store.runs(Filter::Run(note.run), 1).await?.pop().map(|summary| summary.run))
    }

    pub(super) async fn remember_key(&self, key: &Key, run: &str) -> Result<(), Failure> {
        let value = match &key.kind {
            KeyKind::Given(fingerprint) => fingerprint.clone(),
            KeyKind::FirstAttempt | KeyKind::Retry => runner::now().to_string(),
        };
        self.store.set_note(&key.name, Note { run: run.into(), value }).await
    }
}

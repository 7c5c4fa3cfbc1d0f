//! Recognises a request that repeats an earlier one. A note in the store names the earlier one's run.

use std::time::{Duration, Instant};

use serde_json::json;

use super::service::{Order, POLL, Service};
use crate::error::Error;
use crate::journal::Status;
use crate::store::{Claim, Filter, KvEntry};
use crate::{engine, text};

const CLAIM_TIMEOUT: Duration = Duration::from_secs(15);
/// OpenAI's clients wait ten minutes for each of three attempts.
const RETRY_WINDOW: Duration = Duration::from_secs(60 * 60);
/// A time for the note of a request that no retry may join.
const LONG_AGO: &str = "0";

/// One attempt of a client that counts its retries, and sends no key.
#[derive(Clone)]
pub(super) struct Attempt {
    /// A fingerprint of the whole request.
    pub request: String,
    pub is_retry: bool,
}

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
    pub(super) async fn claim_key(&self, order: &Order) -> Result<Option<Key>, Error> {
        let fingerprint = || {
            text::digest(
                [json!([order.message, order.session, order.vars, order.history]).to_string()],
                16,
            )
        };
        let (name, kind) = match (&order.key, &order.attempt) {
            (Some(key), _) => (self.note_name("key", &[key]), KeyKind::Given(fingerprint())),
            (None, Some(attempt)) if attempt.is_retry => (self.name_of(attempt), KeyKind::Retry),
            (None, Some(attempt)) => (self.name_of(attempt), KeyKind::FirstAttempt),
            (None, None) => return Ok(None),
        };

        let since = Instant::now();
        loop {
            let claim = self.store.claim(&name).await?;
            if claim.is_some() || kind == KeyKind::FirstAttempt {
                return Ok(Some(Key {
                    name,
                    kind,
                    _claim: claim,
                }));
            }
            if since.elapsed() > CLAIM_TIMEOUT {
                return Err(Error::busy(
                    "the request that this one repeats is being taken in; try again",
                ));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// The run of the request that this one repeats.
    pub(super) async fn earlier_run(
        &self,
        key: &Key,
        session: Option<&str>,
    ) -> Result<Option<String>, Error> {
        if key.kind == KeyKind::FirstAttempt {
            return Ok(None);
        }
        let Some(note) = self.store.kv_get(&key.name).await? else {
            return Ok(None);
        };

        let age =
            || Duration::from_millis(engine::now().saturating_sub(note.value.parse().unwrap_or(0)));
        match &key.kind {
            KeyKind::Given(fingerprint) if *fingerprint != note.value => {
                return Err(Error::usage(
                    "this Idempotency-Key was used for another request; use a new key",
                ));
            }
            KeyKind::Retry if age() > RETRY_WINDOW => return Ok(None),
            _ => {}
        }

        // A key is noted before its run is stored, so a crash between the two leaves a key that is still free.
        let filter = match session {
            // A session that has gone on since has had its answer, so this is the same message said anew.
            Some(name) if key.kind == KeyKind::Retry => Filter::Session {
                team: self.team(),
                name: name.into(),
            },
            _ => Filter::Run(note.run.clone()),
        };
        Ok(self
            .store
            .runs(filter, 1)
            .await?
            .pop()
            .map(|summary| summary.run)
            .filter(|run| *run == note.run))
    }

    /// The retry of a first attempt that was refused must not be taken for a retry of an older request.
    pub(super) async fn note_refusal(&self, attempt: &Attempt) {
        let name = self.name_of(attempt);
        if !attempt.is_retry
            && let Ok(Some(note)) = self.store.kv_get(&name).await
            && self
                .store
                .run(&note.run)
                .await
                .is_ok_and(|run| run.status != Status::Running)
        {
            let _ = self
                .store
                .kv_set(
                    &name,
                    KvEntry {
                        value: LONG_AGO.into(),
                        ..note
                    },
                )
                .await;
        }
    }

    fn name_of(&self, attempt: &Attempt) -> String {
        self.note_name("request", &[&attempt.request])
    }

    pub(super) async fn remember_key(&self, key: &Key, run: &str) -> Result<(), Error> {
        let value = match &key.kind {
            KeyKind::Given(fingerprint) => fingerprint.clone(),
            KeyKind::FirstAttempt | KeyKind::Retry => engine::now().to_string(),
        };
        self.store
            .kv_set(
                &key.name,
                KvEntry {
                    run: run.into(),
                    value,
                },
            )
            .await
    }
}

//! Customer tokens, each of which opens one session until it expires.
//!
//! The store keeps only a token's hash, so every replica knows the token and no copy of the store
//! gives it away.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Map, Value};

use super::Service;
use super::random::random_name;
use crate::engine;
use crate::error::Error;
use crate::store::{KvEntry, session_key_prefix};

/// The longest name of a session that has a token, in bytes. The name is part of the token.
const MAX_SESSION_NAME: usize = 200;

/// How a server makes its customer tokens.
pub struct TokenPolicy {
    pub lifetime: Duration,
    /// A text that is hashed with each token, so that changing it revokes them all.
    pub salt: String,
}

impl Service {
    /// Makes a token for `session`, and keeps `vars` for its first message. Returns the token, and
    /// when it expires in Unix milliseconds.
    pub(super) async fn issue_token(
        &self,
        session: &str,
        vars: Map<String, Value>,
        policy: &TokenPolicy,
    ) -> Result<(String, u64), Error> {
        // A URL's path cannot hold a name of dots alone.
        if session.trim().trim_matches('.').is_empty() || session.len() > MAX_SESSION_NAME {
            return Err(Error::usage(format!(
                "a session's name needs a letter or a digit, and at most {MAX_SESSION_NAME} bytes"
            )));
        }
        let expires = engine::now().saturating_add(policy.lifetime.as_millis() as u64);
        self.keep_vars(session, vars, expires).await?;

        // The chat box reads the session's name from the token.
        let token = format!(
            "{}.{}",
            BASE64_URL_SAFE_NO_PAD.encode(session),
            random_name()?
        );
        let entry = KvEntry::expiring(expires.to_string(), expires);
        self.store
            .kv_set(&self.token_key(&token, session, policy), entry)
            .await?;
        Ok((token, expires))
    }

    /// Returns when `token` expires, or None unless it opens `session` now.
    pub(super) async fn token_expiry(
        &self,
        token: &str,
        session: &str,
        policy: &TokenPolicy,
    ) -> Result<Option<u64>, Error> {
        let entry = self
            .store
            .kv_get(&self.token_key(token, session, policy))
            .await?;
        let expires = entry.and_then(|entry| entry.value.parse().ok());
        Ok(expires.filter(|&expires| expires > engine::now()))
    }

    fn token_key(&self, token: &str, session: &str, policy: &TokenPolicy) -> String {
        let prefix = session_key_prefix(&self.team_id(), session);
        prefix + &self.kv_key("token", &[&policy.salt, token])
    }

    fn vars_key(&self, session: &str) -> String {
        session_key_prefix(&self.team_id(), session) + "vars"
    }

    /// Checks `vars` as a message with them would, and keeps them if the session has not begun.
    async fn keep_vars(
        &self,
        session: &str,
        given: Map<String, Value>,
        expires: u64,
    ) -> Result<(), Error> {
        self.check_vars_are_free(&given)?;
        let with_own =
            |vars: &Map<String, Value>| vars.clone().into_iter().chain(self.vars.clone()).collect();

        if let Some(latest) = self.latest_run(session).await? {
            let state = self.stored_state(&latest.run).await?;
            self.engine
                .vars(with_own(&given), Some(&state.start.vars))?;
            return Ok(());
        }

        // An earlier token still opens the session, so its vars must stay as they are.
        let mut vars = self.kept_vars(session).await?;
        let earlier = if vars.is_empty() {
            None
        } else {
            Some(self.engine.vars(with_own(&vars), None)?)
        };
        self.engine.vars(with_own(&given), earlier.as_ref())?;

        vars.extend(given);
        if vars.is_empty() {
            return Ok(());
        }
        let entry = KvEntry::expiring(Value::from(vars).to_string(), expires);
        self.store.kv_set(&self.vars_key(session), entry).await
    }

    /// Returns the vars that were given with the tokens of a session, before it began.
    pub(super) async fn kept_vars(&self, session: &str) -> Result<Map<String, Value>, Error> {
        let entry = self.store.kv_get(&self.vars_key(session)).await?;
        let vars = entry.and_then(|entry| serde_json::from_str(&entry.value).ok());
        Ok(vars.unwrap_or_default())
    }
}

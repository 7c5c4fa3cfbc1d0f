//! Random names for tokens and conversations.

use crate::error::Error;
use crate::text;

/// Returns a text of 128 random bits, which nobody can guess.
pub(super) fn random_name() -> Result<String, Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::tool(format!("the system gave no random bytes: {error}")))?;
    Ok(text::digest([bytes], 26))
}

/// Names a conversation that the caller has not named.
///
/// With an idempotency key the name comes from the key, so that a repeat finds the same conversation.
pub(super) fn conversation_name(key: Option<&str>) -> Result<String, Error> {
    match key {
        Some(key) => Ok(text::digest([key], 26)),
        None => random_name(),
    }
}

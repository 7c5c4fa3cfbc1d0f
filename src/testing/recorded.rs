//! Looks a request up in what has been recorded of a case.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::exchange::{CONTEXT_FIELD, GIVEN_MODEL_FIELD, PROMPT_FIELD};
use super::recording::{Exchanges, Recording};
use super::{diff, sources};
use crate::team::Team;

/// One case's part of a recording.
pub(super) struct Recorded {
    /// The whole recording, which holds the shared prompts.
    pub recording: Arc<Recording>,
    /// The exchanges of this case.
    pub exchanges: Arc<Exchanges>,
}

impl Recorded {
    /// Returns the response of the exchange `key` if its request equals `request`, and otherwise a
    /// description of the difference.
    pub fn response<T: DeserializeOwned>(
        &self,
        key: &str,
        request: &Value,
        team: &Team,
    ) -> Result<T, String> {
        let exchange = self
            .exchanges
            .get(key)
            .ok_or("the recording has nothing at this point")?;

        let mut recorded_request = exchange["asked"].clone();
        if let Some(prompt) = self.recording.prompt_named(&recorded_request[PROMPT_FIELD]) {
            recorded_request[PROMPT_FIELD] = prompt.clone();
        }
        if request.get(GIVEN_MODEL_FIELD).is_none()
            && let Some(fields) = recorded_request.as_object_mut()
        {
            fields.shift_remove(GIVEN_MODEL_FIELD);
        }

        // A Python call of format 1 had no context.
        if let Some(context) = request.get(CONTEXT_FIELD)
            && let Some(fields) = recorded_request.as_object_mut()
        {
            fields
                .entry(CONTEXT_FIELD)
                .or_insert_with(|| context.clone());
        }

        if recorded_request != *request {
            return Err(diff::changed_lines(&recorded_request, request));
        }
        sources::check_unchanged(exchange, team)?;
        T::deserialize(&exchange["got"])
            .map_err(|error| format!("the recording is damaged here: {error}"))
    }

    /// Returns the recorded reply to a model request that has not changed, from the same model.
    pub fn reusable_reply(&self, key: &str, request: &Value, team: &Team) -> Option<Value> {
        let reply: Value = self.response(key, request, team).ok()?;
        let is_same_model =
            self.exchanges[key]["asked"][GIVEN_MODEL_FIELD] == request[GIVEN_MODEL_FIELD];
        (is_same_model && reply.get("failed").is_none()).then_some(reply)
    }
}

/// Returns whether two exchanges with a model leave the same conversation behind them.
pub(super) fn continue_alike(old: &Value, new: &Value) -> bool {
    let parts = [
        "/asked/heard",
        "/asked/history_cut_to",
        "/got/say",
        "/got/calls",
        "/got/failed",
    ];
    parts
        .iter()
        .all(|part| old.pointer(part) == new.pointer(part))
}

//! The vars that a caller sets, in a header or in a protocol's `metadata`.

use axum::http::HeaderMap;
use serde_json::{Map, Value};

use crate::error::Error;
use crate::team::{Team, names};

/// Reads the header `X-Crumb-Vars`.
pub(super) fn from_header(headers: &HeaderMap) -> Result<Map<String, Value>, Error> {
    let Some(json) = headers
        .get("x-crumb-vars")
        .filter(|value| !value.is_empty())
    else {
        return Ok(Map::new());
    };

    serde_json::from_str(&String::from_utf8_lossy(json.as_bytes()))
        .map_err(|error| Error::usage(format!("X-Crumb-Vars must be a JSON object: {error}")))
}

/// Reads the vars in `metadata`, and then those in the header.
///
/// Clients put things of their own in `metadata`, so only the names that the team declares are
/// vars. A near miss is passed on too, to be refused.
pub(super) fn from_metadata_and_header(
    team: &Team,
    metadata: &Value,
    headers: &HeaderMap,
) -> Result<Map<String, Value>, Error> {
    let is_meant_as_var = |name: &str| {
        team.vars
            .names()
            .any(|var| names::key(var) == names::key(name) || names::is_typo(name, var))
    };

    let mut vars = Map::new();
    for (name, value) in metadata.as_object().into_iter().flatten() {
        if is_meant_as_var(name) {
            vars.insert(name.clone(), value.clone());
        }
    }

    // A proxy in front sets the header, and its user must not overrule that.
    vars.extend(from_header(headers)?);
    Ok(vars)
}

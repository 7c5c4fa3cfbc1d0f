//! The program's own settings in a `.env` file, such as `CRUMB_STORE`.

use std::path::Path;

use crate::error::Error;
use crate::render::output;
use crate::team::env_file::{self, EnvFile};
use crate::{os, store, text};

/// The prefixes of the program's own variables. The team reads all other variables itself.
const SETTING_PREFIXES: [&str; 4] = ["CRUMB_", "OTEL_", "SSL_CERT_", "PGPASSWORD"];
/// The suffix of proxy variables, which is matched in any case.
const PROXY_SUFFIX: &str = "_PROXY";
const STORE_VARIABLE: &str = "CRUMB_STORE";

/// Copies the settings in the team's `.env` into the environment, unless they are set already.
/// Returns the names of those that it copied.
pub(super) fn apply_from_team(team: &Path) -> Vec<String> {
    // Loading the team reports a file that cannot be read.
    let Some(path) = team
        .canonicalize()
        .ok()
        .and_then(|team| env_file::nearest(team.parent()?))
    else {
        return Vec::new();
    };
    let Ok(file) = EnvFile::read(&path) else {
        return Vec::new();
    };

    for line in &file.skipped_lines {
        output::warning(&format!(
            "{}:{line} is not NAME=value, or has a stray quote, and is skipped",
            text::display_path(&path)
        ));
    }

    let mut applied = Vec::new();
    for (name, value) in file.values {
        if is_setting(&name) && is_unset(&name) && is_valid_variable(&name, &value) {
            let value = if name == STORE_VARIABLE {
                resolve_location(&path, &value)
            } else {
                value
            };
            os::set_variable_at_start(&name, &value);
            applied.push(name);
        }
    }
    applied
}

/// Returns the store that the current folder's `.env` names, for a command that takes no team.
///
/// That folder may be a stranger's checkout, so it may name a file, but not a server to connect to.
pub(super) fn store_of_current_folder() -> Result<Option<String>, Error> {
    let Some(path) = std::env::current_dir()
        .ok()
        .and_then(|folder| env_file::nearest(&folder))
    else {
        return Ok(None);
    };
    let Some(location) = EnvFile::read(&path)
        .ok()
        .and_then(|mut file| file.values.remove(STORE_VARIABLE))
    else {
        return Ok(None);
    };

    if store::is_url(&location) {
        return Err(Error::usage(format!(
            "{} sets {STORE_VARIABLE} to a database, \
             which a command with no team does not connect to unasked; \
             export {STORE_VARIABLE}, or add --store",
            text::display_path(&path)
        )));
    }
    Ok(Some(resolve_location(&path, &location)))
}

fn is_setting(name: &str) -> bool {
    SETTING_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix))
        || name.to_uppercase().ends_with(PROXY_SUFFIX)
}

/// Returns whether the environment can hold this variable. Setting one that it cannot would panic.
fn is_valid_variable(name: &str, value: &str) -> bool {
    !name.contains(['=', '\0']) && !value.contains('\0')
}

fn is_unset(name: &str) -> bool {
    std::env::var_os(name).is_none_or(|value| value.is_empty())
}

/// Resolves a store's location from a `.env` file: a path is relative to that file, or to `~/`.
fn resolve_location(env_file: &Path, location: &str) -> String {
    if location.is_empty() || store::is_url(location) {
        return location.into();
    }

    let path = match (location.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => env_file.with_file_name("").join(location),
    };
    path.display().to_string()
}

//! The program's own settings in a `.env` file, such as `CRUMB_STORE`.

use std::path::Path;

use crate::error::Error;
use crate::render::output;
use crate::team::env_file::{self, EnvFile};
use crate::{os, store, text};

/// How the names of settings begin and end, in capitals. Other variables are the team's, which reads them itself.
const PREFIXES: [&str; 4] = ["CRUMB_", "OTEL_", "SSL_CERT_", "PGPASSWORD"];
const SUFFIX: &str = "_PROXY";
const STORE: &str = "CRUMB_STORE";

/// Puts the settings of the team's `.env` into the environment, under those that are there. Returns their names.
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
            text::shown(&path)
        ));
    }

    let is_setting = |name: &str| {
        PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || name.to_uppercase().ends_with(SUFFIX)
    };
    let mut applied = Vec::new();
    for (name, value) in file.values {
        if is_setting(&name)
            && is_unset(&name)
            && !name.contains('=')
            && !format!("{name}{value}").contains('\0')
        {
            let value = if name == STORE {
                beside(&path, &value)
            } else {
                value
            };
            os::set_variable_at_start(&name, &value);
            applied.push(name);
        }
    }
    applied
}

/// The store that the current folder's `.env` names, for a command that takes no team.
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
        .and_then(|mut file| file.values.remove(STORE))
    else {
        return Ok(None);
    };

    if store::is_url(&location) {
        return Err(Error::usage(format!(
            "{} sets {STORE} to a database, which a command with no team does not connect to unasked; export {STORE}, or add --store",
            text::shown(&path)
        )));
    }
    Ok(Some(beside(&path, &location)))
}

fn is_unset(name: &str) -> bool {
    std::env::var_os(name).is_none_or(|value| value.is_empty())
}

/// A path in a `.env` file is relative to that file.
fn beside(env_file: &Path, location: &str) -> String {
    if location.is_empty() || store::is_url(location) {
        return location.into();
    }

    let in_home = location
        .strip_prefix("~/")
        .zip(std::env::home_dir())
        .map(|(rest, home)| home.join(rest));
    in_home
        .unwrap_or_else(|| env_file.with_file_name("").join(location))
        .display()
        .to_string()
}

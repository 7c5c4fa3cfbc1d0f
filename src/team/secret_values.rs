//! Which values in the environment are credentials.
//!
//! A name alone does not tell: `JIRA_PROJECT_KEY=PLATFORM` and `OTHER_API_KEY=placeholder` hold words that also occur
//! in people's data. So the value counts too.

use std::path::Path;

use percent_encoding::percent_decode_str;

use super::{Environment, Role, Variable};

/// A shorter value would match ordinary text by chance.
pub const MIN_SECRET_LENGTH: usize = 8;
const MIN_PASSWORD_LENGTH: usize = 4;
const LONGEST_WORD: usize = 15;

/// Endings of names that always mean a credential.
const CREDENTIAL_NAMES: [&str; 10] =
    ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "_PASS", "_PAT", "API_KEY", "APIKEY", "SECRET_KEY", "ACCESS_KEY"];
/// Endings of names that may also mean an identifier or a file.
const DOUBTFUL_NAMES: [&str; 2] = ["KEY", "CREDENTIALS"];
/// What people set for a server that takes no key.
const PLACEHOLDERS: [&str; 4] = ["not-needed", "not_needed", "not-required", "lm-studio"];

/// A value to redact wherever it stands between `before` and `after`, which are usually empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Secret {
    pub before: String,
    pub value: String,
    pub after: &'static str,
}

impl Secret {
    pub fn anywhere(value: &str) -> Self {
        Self::between("", value, "")
    }

    fn between(before: &str, value: &str, after: &'static str) -> Self {
        Self { before: before.into(), value: value.into(), after }
    }
}

/// The credentials in the whole environment, as a tool may read the `.env` file itself, and in the team's variables.
pub fn secret_values(variables: &[Variable], environment: &Environment) -> Vec<Secret> {
    let mut secrets = Vec::new();

    for (name, value) in environment.all() {
        if ends_with_any(name, &CREDENTIAL_NAMES) {
            secrets.extend(of_credential(name, value.trim()));
        }
        secrets.extend(in_address(name, value.trim()));
    }

    for variable in variables {
        let Some(value) = variable.value.as_deref().map(str::trim) else { continue };
        if variable.role == Role::Credential {
            secrets.extend(of_credential(&variable.name, value));
        } else if variable.role == Role::Header || ends_with_any(&variable.name, &DOUBTFUL_NAMES) {
            secrets.extend(unless_identifier(value));
        }
    }
    secrets
}

pub(super) fn has_secret_name(name: &str) -> bool {
    ends_with_any(name, &CREDENTIAL_NAMES) || ends_with_any(name, &DOUBTFUL_NAMES)
}

fn ends_with_any(name: &str, endings: &[&str]) -> bool {
    let name = name.to_ascii_uppercase();
    endings.iter().any(|ending| name.ends_with(ending))
}

/// A credential that is a plain word, or is short, is redacted only where it is written as a credential.
fn of_credential(name: &str, value: &str) -> Vec<Secret> {
    let value = value.trim_start_matches("Bearer ").trim_start_matches("Basic ");
    if value.len() < MIN_PASSWORD_LENGTH || is_file(value) {
        return Vec::new();
    }

    if value.len() >= MIN_SECRET_LENGTH && !is_word(value) && !PLACEHOLDERS.contains(&value) {
        return vec![Secret::anywhere(value)];
    }
    vec![
        Secret::between(":", value, "@"),
        Secret::between("Bearer ", value, ""),
        Secret::between("password=", value, ""),
        Secret::between(&format!("{name}="), value, ""),
    ]
}

fn unless_identifier(value: &str) -> Option<Secret> {
    let is_secret = value.len() >= MIN_SECRET_LENGTH && !is_identifier(value) && !is_file(value);
    is_secret.then(|| Secret::anywhere(value))
}

/// The credentials inside a URL or a connection string.
fn in_address(name: &str, value: &str) -> Vec<Secret> {
    let mut secrets = Vec::new();
    let written_and_decoded = |name: &str, written: &str| {
        [of_credential(name, written), of_credential(name, &percent_decode_str(written).decode_utf8_lossy())].concat()
    };

    for (field, written) in value.split(['?', '&', ';', ' ']).filter_map(|pair| pair.split_once('=')) {
        if ends_with_any(field, &CREDENTIAL_NAMES) || ends_with_any(field, &["PWD", "SIG", "SIGNATURE"]) {
            secrets.extend(written_and_decoded(field, written));
        } else if ends_with_any(field, &DOUBTFUL_NAMES) {
            secrets.extend(unless_identifier(written));
        }
    }

    let Some((_, rest)) = value.split_once("://") else { return secrets };
    let rest = rest.split(['?', ' ']).next().unwrap_or(rest);
    let (user_info, place) = rest.rsplit_once('@').unwrap_or(("", rest));
    match user_info.split_once(':') {
        Some((_, password)) => secrets.extend(written_and_decoded(name, password)),
        None => secrets.extend(unless_identifier(user_info)),
    }

    if let Some((host, path)) = place.split_once('/') {
        let is_webhook = [name, host, path].iter().any(|part| part.to_ascii_lowercase().contains("hook"));
        secrets.extend(in_path(path.trim_end_matches('/'), is_webhook));
    }
    secrets
}

/// Whoever knows a webhook's path can post to it. In another URL a long random part may be a key, or may be an id
/// that also occurs in data, so it is redacted only as part of the path.
fn in_path(path: &str, is_webhook: bool) -> Vec<Secret> {
    const RANDOM_PART: usize = 16;

    let random_parts: Vec<_> =
        path.split('/').filter(|part| part.len() >= RANDOM_PART && !is_identifier(part)).collect();
    let whole_path = Secret::between("/", path, "");

    if is_webhook && path.len() >= MIN_SECRET_LENGTH && !is_identifier(path) {
        random_parts.into_iter().map(Secret::anywhere).chain([whole_path]).collect()
    } else if !random_parts.is_empty() {
        vec![whole_path]
    } else {
        Vec::new()
    }
}

fn is_file(value: &str) -> bool {
    value.starts_with(['/', '.']) && Path::new(value).exists()
}

/// Letters alone, as in `placeholder`, `PLATFORM` or `customerId`. A word such as `supersecret` is no one's data.
fn is_word(text: &str) -> bool {
    let capitals = text.chars().skip(1).filter(char::is_ascii_uppercase).count();
    let has_plain_case = capitals <= 1 || !text.contains(char::is_lowercase);

    let lowercase = text.to_lowercase();
    let announces_secret =
        ["secret", "passw", "token"].iter().any(|it| lowercase.contains(it)) && lowercase != "password";

    text.chars().all(char::is_alphabetic) && text.chars().count() <= LONGEST_WORD && has_plain_case && !announces_secret
}

/// A word or two with small numbers, as in `customer_id`, `PLAT-1234` or `2024-10-01`, or a path of such words.
fn is_identifier(text: &str) -> bool {
    let mut words = 0;
    for part in text.split(['-', '_', '.', '/', ' ', '~']) {
        let letters = part.trim_end_matches(|c: char| c.is_ascii_digit());
        let most_digits = if letters.is_empty() { 4 } else { 2 };
        if !is_word(letters) || part.len() - letters.len() > most_digits {
            return false;
        }
        words += usize::from(!letters.is_empty());
    }
    words <= 2 || text.contains('/')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identifiers_are_told_from_keys() {
        for value in [
            "PLATFORM",
            "PLATFORM2",
            "customer_id",
            "PLAT-1234",
            "application/json",
            "2024-10-01-preview",
            "reports/2026/may.csv",
        ] {
            assert_eq!(unless_identifier(value), None, "{value}");
        }
        for value in
            ["abcDEF123/ghi+jkl==", "sk_live_abcdefgh", "shop-secret-1234", "3f9a1c07e2b4", "correct-horse-battery"]
        {
            assert_eq!(unless_identifier(value), Some(Secret::anywhere(value)), "{value}");
        }
    }

    #[test]
    fn credentials_are_found_inside_addresses() {
        for (address, secret) in [
            ("postgres://app:S3cr3t%40pass@db/shop", "S3cr3t@pass"),
            ("jdbc:mysql://db/shop?user=app&password=S3cr3tPass", "S3cr3tPass"),
            ("Server=db;User Id=app;Password=S3cr3tPass;", "S3cr3tPass"),
            ("https://3f9a1c07e2b44d6a@errors.example.com/7", "3f9a1c07e2b44d6a"),
            ("https://hooks.example.com/services/T01/B02/q8Zr4LmN0pXw7Yt2", "q8Zr4LmN0pXw7Yt2"),
        ] {
            assert!(in_address("URL", address).contains(&Secret::anywhere(secret)), "{address}");
        }

        for address in
            ["https://shop.example.com/api/v1", "postgres://app@db/shop", "http://localhost/webhook", "a=b c=d"]
        {
            assert_eq!(in_address("URL", address), [], "{address}");
        }
    }
}

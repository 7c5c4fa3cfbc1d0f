//! Which values in the environment are credentials.
//!
//! A name alone does not tell: `JIRA_PROJECT_KEY=PLATFORM` and `OTHER_API_KEY=placeholder` hold words that also occur
//! in people's data. So the value counts too.

use std::path::Path;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::{Environment, Role, Variable};

/// A shorter value would match ordinary text by chance.
pub const MIN_SECRET_LENGTH: usize = 8;
const MIN_PASSWORD_LENGTH: usize = 4;
const LONGEST_WORD: usize = 15;

/// A name that ends in one of these words is a credential's.
const CREDENTIAL_WORDS: [&str; 12] = [
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "PASS",
    "PWD",
    "PAT",
    "APIKEY",
    "AUTHORIZATION",
    "SIG",
    "SIGNATURE",
];
/// So is one that ends in `KEY` after one of these.
const KINDS_OF_KEY: [&str; 4] = ["API", "SECRET", "ACCESS", "PRIVATE"];
/// A name with one of these words, or with one of the above before its end, may be a credential's or an identifier's.
const DOUBTFUL_WORDS: [&str; 4] = ["KEY", "CREDENTIALS", "AUTH", "SALT"];
/// A name that ends in one of these says something about a credential, and is none itself.
const DESCRIBING_WORDS: [&str; 13] = [
    "URL", "URI", "ENDPOINT", "HOST", "DOMAIN", "ID", "NAME", "USER", "EMAIL", "PATH", "FILE",
    "DIR", "SOCK",
];
/// How the keys of some well-known services begin.
pub const KEY_PREFIXES: [&str; 10] = [
    "sk-",
    "sk_live_",
    "sk_test_",
    "gsk_",
    "xai-",
    "ghp_",
    "github_pat_",
    "xoxb-",
    "xoxp-",
    "AIza",
];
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
        Self {
            before: before.into(),
            value: value.into(),
            after,
        }
    }
}

/// The credentials in the whole environment, as a tool may read the `.env` file itself, and in the team's variables.
pub fn secret_values(variables: &[Variable], environment: &Environment) -> Vec<Secret> {
    let mut secrets = Vec::new();

    for (name, value) in environment.all_with_hidden() {
        let value = value.trim();
        secrets.extend(by_name(name, value));
        secrets.extend(in_address(name, value));
        secrets.extend(in_json(value));
    }

    for variable in variables {
        match (variable.role, variable.value.as_deref().map(str::trim)) {
            (Role::Credential, Some(value)) => secrets.extend(of_credential(&variable.name, value)),
            (Role::Header, Some(value)) => secrets.extend(unless_identifier(value)),
            _ => {}
        }
    }
    secrets
}

#[derive(PartialEq)]
enum Naming {
    Credential,
    Doubtful,
    Ordinary,
}

fn naming(name: &str) -> Naming {
    let name = name.to_ascii_uppercase();
    let words: Vec<_> = name.split(['_', '-', '.']).collect();
    let last = words[words.len() - 1];

    // Some names have no separator, as in `PGPASSWORD`.
    let ends_in = |word: &str| {
        if word.len() > 4 {
            last.ends_with(word)
        } else {
            last == word
        }
    };
    let is_kind_of_key = matches!(words[..], [.., kind, "KEY"] if KINDS_OF_KEY.contains(&kind));
    let has_telling_word = words
        .iter()
        .any(|word| CREDENTIAL_WORDS.contains(word) || DOUBTFUL_WORDS.contains(word));

    if is_kind_of_key || CREDENTIAL_WORDS.into_iter().any(ends_in) {
        Naming::Credential
    } else if last.ends_with("KEY") || (has_telling_word && !DESCRIBING_WORDS.contains(&last)) {
        Naming::Doubtful
    } else {
        Naming::Ordinary
    }
}

pub(super) fn has_secret_name(name: &str) -> bool {
    naming(name) != Naming::Ordinary
}

fn by_name(name: &str, value: &str) -> Vec<Secret> {
    const SHORTEST_KNOWN_KEY: usize = 16;

    let is_known_key = value.len() >= SHORTEST_KNOWN_KEY
        && KEY_PREFIXES.iter().any(|prefix| value.starts_with(prefix));
    match naming(name) {
        _ if is_known_key => vec![Secret::anywhere(value)],
        Naming::Credential => of_credential(name, value),
        Naming::Doubtful
            if !value.contains("://")
                && (!value.contains(' ') || value.starts_with("-----BEGIN")) =>
        {
            unless_identifier(value).into_iter().collect()
        }
        Naming::Doubtful | Naming::Ordinary => Vec::new(),
    }
}

/// The credentials in a JSON object, such as a service account's.
fn in_json(value: &str) -> Vec<Secret> {
    let fields: Map<String, Value> = if value.starts_with('{') {
        serde_json::from_str(value).unwrap_or_default()
    } else {
        Map::new()
    };
    fields
        .iter()
        .flat_map(|(name, value)| by_name(name, value.as_str().unwrap_or("").trim()))
        .collect()
}

/// A credential that is a plain word or a number, or is short, is redacted only where it is written as a credential.
fn of_credential(name: &str, value: &str) -> Vec<Secret> {
    let value = value
        .trim_start_matches("Bearer ")
        .trim_start_matches("Basic ");
    if value.len() < MIN_PASSWORD_LENGTH || is_file(value) {
        return Vec::new();
    }

    if value.len() >= MIN_SECRET_LENGTH
        && !is_word(value)
        && !is_number(value)
        && !PLACEHOLDERS.contains(&value)
    {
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
    let is_secret = value.len() >= MIN_SECRET_LENGTH
        && !is_identifier(value)
        && !is_number(value)
        && !is_file(value);
    is_secret.then(|| Secret::anywhere(value))
}

/// The credentials inside a URL, a connection string or a list of headers.
fn in_address(name: &str, value: &str) -> Vec<Secret> {
    let decoded = |written| percent_decode_str(written).decode_utf8_lossy();
    let mut secrets = Vec::new();

    for (field, written) in value
        .split(['?', '&', ';', ',', ' '])
        .filter_map(|pair| pair.split_once('='))
    {
        secrets.extend(by_name(field, written));
        secrets.extend(by_name(field, &decoded(written)));
    }

    let (scheme, rest) = value.split_once("://").unwrap_or(("", value));
    let rest = rest.split(['?', ' ']).next().unwrap_or(rest);
    let (user_info, place) = rest.rsplit_once('@').unwrap_or(("", rest));
    match user_info.split_once(':') {
        Some((user, password)) if user != "mailto" => {
            secrets.extend(of_credential(name, password));
            secrets.extend(of_credential(name, &decoded(password)));
        }
        None if is_random(user_info) && !scheme.is_empty() => {
            secrets.push(Secret::anywhere(user_info))
        }
        _ => {}
    }

    if let Some((host, path)) = place.split_once('/')
        && !scheme.is_empty()
    {
        let is_webhook = name.to_ascii_uppercase().contains("HOOK")
            || host.starts_with("hook")
            || path
                .split('/')
                .any(|part| part == "hooks" || part.starts_with("webhook"));
        secrets.extend(in_path(path.trim_end_matches('/'), is_webhook));
    }
    secrets
}

/// Whoever knows a webhook's path can post to it. In another URL a random part may be a key, or may be an id that
/// also occurs in data, so it is redacted only as part of the path.
fn in_path(path: &str, is_webhook: bool) -> Vec<Secret> {
    let random_parts: Vec<_> = path.split('/').filter(|part| is_random(part)).collect();
    let whole_path = Secret::between("/", path, "");

    if is_webhook && path.len() >= MIN_SECRET_LENGTH && !is_identifier(path) {
        random_parts
            .into_iter()
            .map(Secret::anywhere)
            .chain([whole_path])
            .collect()
    } else if !random_parts.is_empty() {
        vec![whole_path]
    } else {
        Vec::new()
    }
}

/// Whether it has a long run of letters and digits mixed, which a title or a number does not.
fn is_random(text: &str) -> bool {
    const RANDOM_RUN: usize = 16;

    text.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| {
        run.len() >= RANDOM_RUN
            && run.contains(char::is_numeric)
            && run.contains(char::is_alphabetic)
    })
}

fn is_number(value: &str) -> bool {
    value.len() <= LONGEST_WORD && value.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_file(value: &str) -> bool {
    value.starts_with(['/', '.']) && Path::new(value).exists()
}

/// Letters alone, as in `placeholder`, `PLATFORM` or `customerId`. A word such as `supersecret` is no one's data.
fn is_word(text: &str) -> bool {
    let capitals = text
        .chars()
        .skip(1)
        .filter(char::is_ascii_uppercase)
        .count();
    let has_plain_case = capitals <= 1 || !text.contains(char::is_lowercase);

    let lowercase = text.to_lowercase();
    let announces_secret = ["secret", "passw", "token"]
        .iter()
        .any(|it| lowercase.contains(it))
        && lowercase != "password";

    text.chars().all(char::is_alphabetic)
        && text.chars().count() <= LONGEST_WORD
        && has_plain_case
        && !announces_secret
}

/// A few words with small numbers, as in `customer_id`, `PLAT-1234` or `2024-10-01`, or a path of such words.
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
    words <= 3 || text.contains('/')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identifiers_are_told_from_keys() {
        for value in [
            "PLATFORM",
            "PLATFORM2",
            "customer_order_id",
            "PLAT-1234",
            "application/json",
            "2024-10-01-preview",
            "reports/2026/may.csv",
        ] {
            assert_eq!(unless_identifier(value), None, "{value}");
        }
        for value in [
            "abcDEF123/ghi+jkl==",
            "shop-secret-1234",
            "3f9a1c07e2b4",
            "correct-horse-battery-staple",
        ] {
            assert_eq!(
                unless_identifier(value),
                Some(Secret::anywhere(value)),
                "{value}"
            );
        }
    }

    #[test]
    fn a_name_tells_of_a_credential_anywhere_in_it() {
        const VALUE: &str = "q8Zr4LmN0pXw7Yt2";

        for name in [
            "PGPASSWORD",
            "MYSQL_PWD",
            "DB_PASSWORD_PROD",
            "GITHUB_TOKEN_2",
            "SECRET_KEY_BASE",
            "TWILIO_AUTH",
            "APP_KEY",
        ] {
            assert_eq!(by_name(name, VALUE), [Secret::anywhere(VALUE)], "{name}");
        }
        for name in [
            "OLDPWD",
            "AUTH_CLIENT_ID",
            "SECRET_NAME",
            "AUTHOR",
            "BYPASS",
        ] {
            assert_eq!(by_name(name, VALUE), [], "{name}");
        }
        assert_eq!(
            in_json(&format!(
                r#"{{"project": "shop-1234567", "private_key": "{VALUE}"}}"#
            )),
            [Secret::anywhere(VALUE)]
        );
    }

    #[test]
    fn credentials_are_found_inside_addresses() {
        for (address, secret) in [
            ("postgres://app:S3cr3t%40pass@db/shop", "S3cr3t@pass"),
            (
                "jdbc:mysql://db/shop?user=app&password=S3cr3tPass",
                "S3cr3tPass",
            ),
            ("root:S3cr3tPass@tcp(db:3306)/shop", "S3cr3tPass"),
            ("x-team=a,authorization=Bearer%20S3cr3tPass", "S3cr3tPass"),
            ("Server=db;User Id=app;Password=S3cr3tPass;", "S3cr3tPass"),
            (
                "https://3f9a1c07e2b44d6a@errors.example.com/7",
                "3f9a1c07e2b44d6a",
            ),
            (
                "https://hooks.example.com/services/T01/B02/q8Zr4LmN0pXw7Yt2",
                "q8Zr4LmN0pXw7Yt2",
            ),
        ] {
            assert!(
                in_address("URL", address).contains(&Secret::anywhere(secret)),
                "{address}"
            );
        }

        for address in [
            "https://shop.example.com/api/v1",
            "postgres://app@db/shop",
            "http://localhost/webhook",
            "a=b c=d",
            "https://help.example.com/articles/360001234567-refund-policy-for-cakes",
            "https://example.com/react-hooks-guide",
            "firstname.lastname1990@example.com",
        ] {
            assert_eq!(in_address("URL", address), [], "{address}");
        }
    }
}

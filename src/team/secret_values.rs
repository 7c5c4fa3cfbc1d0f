//! Finds the values in the environment that are credentials, so that they can be redacted.
//!
//! A name alone does not tell: `JIRA_PROJECT_KEY=PLATFORM` and `OTHER_API_KEY=placeholder` hold
//! words that also occur in people's data. So the value counts too.

use std::path::Path;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::secret_names::{NameKind, classify_name, has_secret_name};
use super::{Environment, Role, Variable};

/// The shortest value that is redacted wherever it occurs. A shorter one would match ordinary text
/// by chance.
pub const MIN_SECRET_LENGTH: usize = 8;
/// The shortest credential that is redacted at all.
const MIN_PASSWORD_LENGTH: usize = 4;
/// The longest run of letters or digits that counts as an ordinary word or number.
const MAX_WORD_LENGTH: usize = 15;

/// The prefixes of some well-known services' keys.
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
/// The dummy values that people set for a server that takes no key.
const PLACEHOLDERS: [&str; 4] = ["not-needed", "not_needed", "not-required", "lm-studio"];

/// A value to redact wherever it stands between `before` and `after`, which are usually empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Secret {
    /// The text that must precede the value.
    pub before: String,
    /// The text to redact.
    pub value: String,
    /// The text that must follow the value.
    pub after: &'static str,
}

impl Secret {
    /// Creates a secret that is redacted wherever it occurs.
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

/// Returns the credentials in the team's variables and in the whole environment. All of the
/// environment counts, because a tool may read the `.env` file itself.
pub fn secret_values(variables: &[Variable], environment: &Environment) -> Vec<Secret> {
    let mut secrets = Vec::new();

    for (name, value) in environment.all_with_overridden() {
        let value = value.trim();
        secrets.extend(secrets_by_name(name, value));
        secrets.extend(secrets_in_address(name, value));
        secrets.extend(secrets_in_json(value));
    }

    for variable in variables {
        match (variable.role, variable.value.as_deref().map(str::trim)) {
            (Role::Credential, Some(value)) => {
                secrets.extend(secrets_for_credential(&variable.name, value))
            }
            (Role::Header, Some(value)) => secrets.extend(secret_unless_identifier(value)),
            _ => {}
        }
    }
    secrets
}

/// Returns the secrets for a value that its name, or a well-known prefix, marks as a credential.
fn secrets_by_name(name: &str, value: &str) -> Vec<Secret> {
    const MIN_KNOWN_KEY_LENGTH: usize = 16;

    let is_known_key = value.len() >= MIN_KNOWN_KEY_LENGTH
        && KEY_PREFIXES.iter().any(|prefix| value.starts_with(prefix));

    let mut secrets = match classify_name(name) {
        _ if is_known_key || is_private_key(value) => vec![Secret::anywhere(value)],
        NameKind::Credential if is_two_words(value) => secrets_in_context(name, value),
        NameKind::Credential => secrets_for_credential(name, value),
        NameKind::Ambiguous if !is_url_or_prose(value) => {
            secret_unless_identifier(value).into_iter().collect()
        }
        NameKind::Ambiguous if !value.contains("://") => Vec::new(),
        NameKind::Ambiguous | NameKind::Ordinary => return Vec::new(),
    };

    secrets.extend(secrets_in_parts(value));
    secrets
}

/// Returns each credential of a list, or each line of a PEM block, as a tool may print only one.
fn secrets_in_parts(value: &str) -> Vec<Secret> {
    let value = value.replace("\\n", "\n");
    let is_separator = |c: char| c.is_whitespace() || ",;[]\"'".contains(c);

    // In prose, or in pairs such as `alice:TOKEN`, only what is plainly random counts.
    let pieces = value.split(|c| is_separator(c) || ":=|{}".contains(c));
    let mut parts: Vec<_> = pieces.filter(|piece| is_random(piece)).collect();
    if is_list(&value) || is_private_key(&value) {
        parts.extend(value.split(is_separator));
    }

    parts.sort_unstable();
    parts.dedup();
    parts
        .into_iter()
        .filter(|part| *part != value && !is_email_address(part))
        .filter_map(secret_unless_identifier)
        .collect()
}

/// Returns whether `value` is items with no spaces in them, between commas or on lines of their own.
fn is_list(value: &str) -> bool {
    let mut items = value.split([',', ';', '\n']);
    !value.starts_with('{') && items.all(|item| !item.trim().contains(' '))
}

fn is_private_key(value: &str) -> bool {
    value.starts_with("-----BEGIN") && value.contains("PRIVATE KEY")
}

fn is_email_address(text: &str) -> bool {
    text.split_once('@')
        .is_some_and(|(_, domain)| domain.contains('.'))
}

/// Returns whether `text` is two short words that can be spoken, such as `thank-you`.
fn is_two_words(text: &str) -> bool {
    let is_ordinary = |word: &str| {
        let mut consonant_runs = word.split(['a', 'e', 'i', 'o', 'u', 'y']);
        (1..=MIN_SECRET_LENGTH).contains(&word.len())
            && word.bytes().all(|byte| byte.is_ascii_lowercase())
            && consonant_runs.all(|run| run.len() <= 3)
            && is_word(word)
            && !has_secret_name(word)
    };
    text.split_once(['-', '_', ' '])
        .is_some_and(|(first, second)| is_ordinary(first) && is_ordinary(second))
}

/// Returns whether `value` is a URL, or has spaces and is not a PEM block.
fn is_url_or_prose(value: &str) -> bool {
    value.contains("://") || (value.contains(' ') && !value.starts_with("-----BEGIN"))
}

/// Returns the credentials in a JSON object, such as a service account's.
fn secrets_in_json(value: &str) -> Vec<Secret> {
    if !value.starts_with('{') {
        return Vec::new();
    }

    let fields: Map<String, Value> = serde_json::from_str(value).unwrap_or_default();
    fields
        .iter()
        .flat_map(|(name, value)| secrets_by_name(name, value.as_str().unwrap_or("").trim()))
        .collect()
}

/// Returns the secrets for a value that is known to be a credential. One that is short, a plain
/// word or a number is redacted only where it is written as a credential.
fn secrets_for_credential(name: &str, value: &str) -> Vec<Secret> {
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
    secrets_in_context(name, value)
}

/// Returns the places in which a value is written as a credential.
fn secrets_in_context(name: &str, value: &str) -> Vec<Secret> {
    vec![
        Secret::between(":", value, "@"),
        Secret::between("Bearer ", value, ""),
        Secret::between("password=", value, ""),
        Secret::between(&format!("{name}="), value, ""),
    ]
}

/// Returns a secret for a value that may be a credential, or None if it is short or looks like an
/// identifier, a number or a file.
fn secret_unless_identifier(value: &str) -> Option<Secret> {
    let is_secret = value.len() >= MIN_SECRET_LENGTH
        && !is_identifier(value)
        && !is_number(value)
        && !is_file(value);
    is_secret.then(|| Secret::anywhere(value))
}

/// Returns the credentials inside a URL, a connection string or a list of headers.
fn secrets_in_address(name: &str, value: &str) -> Vec<Secret> {
    let decode = |encoded| percent_decode_str(encoded).decode_utf8_lossy();
    let mut secrets = Vec::new();

    // Look at `field=value` pairs, as in a query or a connection string.
    for pair in value.split(['?', '&', ';', ',', ' ']) {
        if let Some((field, encoded)) = pair.split_once('=') {
            secrets.extend(secrets_by_name(field, encoded));
            secrets.extend(secrets_by_name(field, &decode(encoded)));
        }
    }

    // Look at `user:password@` or `token@` before the host.
    let (scheme, after_scheme) = value.split_once("://").unwrap_or(("", value));
    let before_query = after_scheme
        .split(['?', ' '])
        .next()
        .unwrap_or(after_scheme);
    let (user_info, host_and_path) = before_query.rsplit_once('@').unwrap_or(("", before_query));
    match user_info.split_once(':') {
        Some((user, password)) if user != "mailto" => {
            secrets.extend(secrets_for_credential(name, password));
            secrets.extend(secrets_for_credential(name, &decode(password)));
        }
        None if is_random(user_info) && !scheme.is_empty() => {
            secrets.push(Secret::anywhere(user_info));
        }
        _ => {}
    }

    // Look at a URL's path.
    if let Some((host, path)) = host_and_path.split_once('/')
        && !scheme.is_empty()
    {
        let is_webhook = is_webhook_url(name, host, path);
        secrets.extend(secrets_in_url_path(path.trim_end_matches('/'), is_webhook));
    }
    secrets
}

/// Returns whether a variable's name, or its URL's host or path, suggests a webhook.
fn is_webhook_url(name: &str, host: &str, path: &str) -> bool {
    name.to_ascii_uppercase().contains("HOOK")
        || host.starts_with("hook")
        || path
            .split('/')
            .any(|part| part == "hooks" || part.starts_with("webhook"))
}

/// Returns the secrets in a URL's path.
///
/// Whoever knows a webhook's path can post to it. In another URL a random part may be a key, or may
/// be an id that also occurs in data, so it is redacted only as part of the path.
fn secrets_in_url_path(path: &str, is_webhook: bool) -> Vec<Secret> {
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

/// Returns whether `text` has a long run of mixed letters and digits, which a title or a number
/// does not.
fn is_random(text: &str) -> bool {
    const MIN_RUN_LENGTH: usize = 16;

    text.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| {
        run.len() >= MIN_RUN_LENGTH
            && run.contains(char::is_numeric)
            && run.contains(char::is_alphabetic)
    })
}

fn is_number(value: &str) -> bool {
    value.len() <= MAX_WORD_LENGTH && value.bytes().all(|byte| byte.is_ascii_digit())
}

/// Returns whether `value` is the path of something that exists.
fn is_file(value: &str) -> bool {
    value.starts_with(['/', '.']) && Path::new(value).exists()
}

/// Returns whether `text` is an ordinary word, such as `placeholder`, `PLATFORM` or `customerId`.
/// A word such as `supersecret` does not count, because it is no one's data.
fn is_word(text: &str) -> bool {
    let inner_capitals = text
        .chars()
        .skip(1)
        .filter(char::is_ascii_uppercase)
        .count();
    let has_plain_case = inner_capitals <= 1 || !text.contains(char::is_lowercase);

    let lowercase = text.to_lowercase();
    let has_secret_marker = ["secret", "passw", "token"]
        .iter()
        .any(|marker| lowercase.contains(marker));
    let announces_secret = has_secret_marker && lowercase != "password";

    text.chars().all(char::is_alphabetic)
        && text.chars().count() <= MAX_WORD_LENGTH
        && has_plain_case
        && !announces_secret
}

/// Returns whether `text` is a few words with small numbers, as in `customer_id`, `PLAT-1234` or
/// `2024-10-01`, or is a path of such words.
fn is_identifier(text: &str) -> bool {
    let mut word_count = 0;

    for part in text.split(['-', '_', '.', '/', ' ', '~']) {
        let letters = part.trim_end_matches(|c: char| c.is_ascii_digit());
        let digit_count = part.len() - letters.len();
        let max_digits = if letters.is_empty() { 4 } else { 2 };
        if !is_word(letters) || digit_count > max_digits {
            return false;
        }
        if !letters.is_empty() {
            word_count += 1;
        }
    }
    word_count <= 3 || text.contains('/')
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
            assert_eq!(secret_unless_identifier(value), None, "{value}");
        }
        for value in [
            "abcDEF123/ghi+jkl==",
            "shop-secret-1234",
            "3f9a1c07e2b4",
            "correct-horse-battery-staple",
        ] {
            assert_eq!(
                secret_unless_identifier(value),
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
            assert_eq!(
                secrets_by_name(name, VALUE),
                [Secret::anywhere(VALUE)],
                "{name}"
            );
        }
        for name in [
            "OLDPWD",
            "AUTH_CLIENT_ID",
            "SECRET_NAME",
            "AUTHOR",
            "BYPASS",
        ] {
            assert_eq!(secrets_by_name(name, VALUE), [], "{name}");
        }
        assert_eq!(
            secrets_in_json(&format!(
                r#"{{"project": "shop-1234567", "private_key": "{VALUE}"}}"#
            )),
            [Secret::anywhere(VALUE)]
        );
    }

    #[test]
    fn prose_is_no_list_and_random_letters_are_no_words() {
        assert_eq!(
            secrets_by_name(
                "AUTH_ERROR",
                "Write to desk24b@example.com, or use FORM-2024x9"
            ),
            []
        );
        for value in ["Xkqjzwpa-Mbvtrlcd", "xkqjzwpa-mbvtrlcd"] {
            assert_eq!(
                secrets_by_name("DB_PASSWORD", value),
                [Secret::anywhere(value)]
            );
        }
    }

    #[test]
    fn a_count_of_tokens_is_no_credential() {
        assert_eq!(secrets_by_name("MAX_TOKENS", "4096"), []);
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
                secrets_in_address("URL", address).contains(&Secret::anywhere(secret)),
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
            assert_eq!(secrets_in_address("URL", address), [], "{address}");
        }
    }
}

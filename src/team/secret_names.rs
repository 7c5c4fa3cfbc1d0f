//! Tells from the name of a variable or a field whether it may hold a credential.

/// A name that ends in one of these words is a credential's.
const CREDENTIAL_WORDS: [&str; 13] = [
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "PASS",
    "PWD",
    "PW",
    "PAT",
    "APIKEY",
    "AUTHORIZATION",
    "SIG",
    "SIGNATURE",
];
/// A name that ends in one of these words and then `KEY` is a credential's.
const KINDS_OF_KEY: [&str; 4] = ["API", "SECRET", "ACCESS", "PRIVATE"];
/// A name with one of these words, or with one of [`CREDENTIAL_WORDS`] before its end, may be a
/// credential's or an identifier's.
const AMBIGUOUS_WORDS: [&str; 4] = ["KEY", "CREDENTIALS", "AUTH", "SALT"];
/// A name that ends in one of these says something about a credential, and is none itself.
const METADATA_WORDS: [&str; 13] = [
    "URL", "URI", "ENDPOINT", "HOST", "DOMAIN", "ID", "NAME", "USER", "EMAIL", "PATH", "FILE",
    "DIR", "SOCK",
];

/// What the name of a variable or a field suggests about its value.
#[derive(PartialEq)]
pub(super) enum NameKind {
    /// The value is a credential, as with `DB_PASSWORD`.
    Credential,
    /// The value may be a credential or an identifier, as with `PROJECT_KEY`.
    Ambiguous,
    /// Nothing suggests a credential.
    Ordinary,
}

pub(super) fn classify_name(name: &str) -> NameKind {
    let name = name.to_ascii_uppercase();
    let words: Vec<_> = name.split(['_', '-', '.']).map(singular).collect();
    let last = words[words.len() - 1];

    // A plural may name a list of credentials, or a count, as in `MAX_TOKENS`.
    if !name.ends_with(last) {
        return NameKind::Ambiguous;
    }

    // Some names have no separator, as in `PGPASSWORD`.
    let ends_in = |word: &str| {
        if word.len() > 4 {
            last.ends_with(word)
        } else {
            last == word
        }
    };
    let is_kind_of_key = matches!(words[..], [.., kind, "KEY"] if KINDS_OF_KEY.contains(&kind));
    let has_suspicious_word = words
        .iter()
        .any(|word| CREDENTIAL_WORDS.contains(word) || AMBIGUOUS_WORDS.contains(word));

    if is_kind_of_key || CREDENTIAL_WORDS.into_iter().any(ends_in) {
        NameKind::Credential
    } else if last.ends_with("KEY") || (has_suspicious_word && !METADATA_WORDS.contains(&last)) {
        NameKind::Ambiguous
    } else {
        NameKind::Ordinary
    }
}

/// Returns `TOKEN` for `TOKENS`, and likewise for the other words of a credential's name.
fn singular(word: &str) -> &str {
    match word.strip_suffix('S') {
        Some(stem) if stem == "KEY" || CREDENTIAL_WORDS.contains(&stem) => stem,
        _ => word,
    }
}

/// Returns whether a variable of this name may hold a credential.
pub(super) fn has_secret_name(name: &str) -> bool {
    classify_name(name) != NameKind::Ordinary
}

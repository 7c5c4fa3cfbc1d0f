//! Keeps credentials out of the journal, the display and errors, even where a server echoes one.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use memchr::memmem::Finder;
use serde_json::Value;

use crate::sync::lock;
use crate::team::{self, MIN_SECRET_LENGTH, Secret};
use crate::text::REDACTED;

/// What [`crate::text::excerpt`] and [`crate::text::keep_ends`] put before and after a cut, which may go through a key.
const CUT_STARTS: [&str; 2] = ["…", "\n[... "];
const CUT_ENDS: [&str; 2] = ["…", " ...]\n"];

/// The journal's fields that name things. A weak password may occur in one, and a run cannot go on with a changed name.
const NAMES: [&str; 11] = [
    "agent", "to", "tool", "name", "server", "hidden", "team", "session", "model", "id", "frame",
];
/// The fields inside which no field is the journal's own.
const PAYLOADS: [&str; 3] = ["args", "Ok", "items"];

/// One spelling of a secret.
#[derive(Clone)]
struct Pattern {
    text: String,
    replacement: String,
    /// Its start and its end, as they look inside a JSON string.
    in_json: [Finder<'static>; 2],
}

impl Pattern {
    /// The secret as it is, and as a program may print it from a URL or as JSON.
    fn all_of(secret: &Secret) -> impl Iterator<Item = Self> {
        let Secret {
            before,
            value,
            after,
        } = secret;
        let in_path = team::url_part(value);
        let in_query = form_urlencoded::byte_serialize(value.as_bytes()).collect();
        let spellings = [
            value.clone(),
            in_path.replace("%2F", "/"),
            in_path,
            in_query,
            json_escaped(value),
        ];

        spellings.into_iter().map(move |value| {
            let text = format!("{before}{value}{after}");
            let in_json = ends_of(&text).map(|end| Finder::new(&json_escaped(end)).into_owned());
            Self {
                text,
                replacement: format!("{before}{REDACTED}{after}"),
                in_json,
            }
        })
    }

    fn redact(&self, text: &str) -> String {
        if self.replacement != REDACTED {
            return self.redact_in_context(text);
        }

        let mut clean = text.replace(&self.text, REDACTED);
        if CUT_STARTS.iter().any(|cut| clean.contains(cut)) {
            let long_enough = |part: &&str| part.len() >= MIN_SECRET_LENGTH;
            let cut_points = || self.text.char_indices().map(|(at, _)| at);

            for start in cut_points()
                .rev()
                .map(|at| &self.text[..at])
                .filter(long_enough)
            {
                for cut in CUT_STARTS {
                    clean = clean.replace(&format!("{start}{cut}"), &format!("{REDACTED}{cut}"));
                }
            }
            for end in cut_points().map(|at| &self.text[at..]).filter(long_enough) {
                for cut in CUT_ENDS {
                    clean = clean.replace(&format!("{cut}{end}"), &format!("{cut}{REDACTED}"));
                }
            }
        }
        clean
    }

    /// Such a secret is a word, which a longer word may begin with.
    fn redact_in_context(&self, text: &str) -> String {
        let ends_in_secret = self.replacement.ends_with(REDACTED);
        let mut pieces = text.split(&self.text);
        let mut clean = pieces.next().unwrap_or("").to_owned();

        for piece in pieces {
            let is_longer_word = ends_in_secret && piece.starts_with(char::is_alphanumeric);
            clean.push_str(if is_longer_word {
                &self.text
            } else {
                &self.replacement
            });
            clean.push_str(piece);
        }
        clean
    }
}

fn json_escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].into()
}

/// A text that holds neither end of a secret needs no closer look.
fn ends_of(secret: &str) -> [&str; 2] {
    let start = secret.ceil_char_boundary(MIN_SECRET_LENGTH);
    let end = secret.floor_char_boundary(secret.len().saturating_sub(MIN_SECRET_LENGTH));
    [&secret[..start], &secret[end..]]
}

/// The secrets of one team. Clones share them.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Mutex<Arc<[Pattern]>>>);

impl Secrets {
    pub(super) fn new(secrets: &[Secret]) -> Self {
        let new = Self::default();
        new.add(secrets);
        new
    }

    pub(super) fn add(&self, secrets: &[Secret]) {
        let mut known = lock(&self.0);
        let mut patterns: Vec<_> = known
            .iter()
            .cloned()
            .chain(secrets.iter().flat_map(Pattern::all_of))
            .collect();

        // Longest first, so that a key which holds another goes whole.
        patterns.sort_by(|a, b| b.text.len().cmp(&a.text.len()).then(a.text.cmp(&b.text)));
        patterns.dedup_by(|a, b| a.text == b.text);
        *known = patterns.into();
    }

    fn patterns(&self) -> Arc<[Pattern]> {
        lock(&self.0).clone()
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::from(text);
        for pattern in self.patterns().iter() {
            if ends_of(&pattern.text).iter().any(|end| text.contains(end)) {
                text = pattern.redact(&text).into();
            }
        }
        text
    }

    /// The JSON with its strings redacted, or None if it was clean.
    pub fn redact_json(&self, json: &str) -> Option<String> {
        let patterns = self.patterns();
        patterns
            .iter()
            .flat_map(|pattern| &pattern.in_json)
            .find(|end| end.find(json.as_bytes()).is_some())?;

        let mut value = serde_json::from_str(json).ok()?;
        self.redact_value(&mut value, false)
            .then(|| value.to_string())
    }

    /// Returns whether anything changed.
    fn redact_value(&self, value: &mut Value, is_payload: bool) -> bool {
        let mut changed = false;
        match value {
            Value::String(text) => {
                let clean = self.redact(text).into_owned();
                changed = clean != *text;
                *text = clean;
            }
            Value::Array(items) => {
                for item in items {
                    changed |= self.redact_value(item, is_payload);
                }
            }
            Value::Object(fields) => {
                for (name, field) in fields
                    .iter_mut()
                    .filter(|(name, _)| is_payload || !NAMES.contains(&name.as_str()))
                {
                    changed |=
                        self.redact_value(field, is_payload || PAYLOADS.contains(&name.as_str()));
                }
            }
            _ => {}
        }
        changed
    }

    /// Adds a piece to a stream, and returns what is safe to show. `held` keeps an end that may begin a key.
    pub(super) fn release<'a>(&self, held: &mut String, piece: &'a str) -> Cow<'a, str> {
        let patterns = self.patterns();
        let Some(longest) = patterns.first() else {
            return piece.into();
        };

        held.push_str(piece);
        let mut text = self.redact(held).into_owned();

        let earliest = text.ceil_char_boundary(text.len().saturating_sub(longest.text.len()));
        let mut starts = text[earliest..].char_indices().map(|(at, _)| earliest + at);
        let doubtful = starts.find(|&at| {
            patterns
                .iter()
                .any(|pattern| pattern.text.starts_with(&text[at..]))
        });

        *held = text.split_off(doubtful.unwrap_or(text.len()));
        text.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text;

    #[test]
    fn no_long_part_of_a_key_survives_a_cut() {
        const KEY: &str = "sk-0a1b2c3d4e5f6g7h8i9j0k1l";
        let secrets = Secrets::new(&[Secret::anywhere(KEY)]);
        let output = format!("first {KEY} and then {KEY} last");

        for limit in 0..output.len() {
            let shown = secrets
                .redact(&text::keep_ends(output.clone(), limit))
                .into_owned();
            let mut parts =
                (0..=KEY.len() - MIN_SECRET_LENGTH).map(|at| &KEY[at..at + MIN_SECRET_LENGTH]);
            assert!(!parts.any(|part| shown.contains(part)), "{shown}");
        }
    }
}

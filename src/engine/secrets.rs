//! Keeps credentials out of the journal, the display and errors, even where a server echoes one.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use memchr::memmem::Finder;
use serde_json::Value;

use crate::sync::lock;
use crate::team::{self, MIN_SECRET_LENGTH, Secret};
use crate::text::REDACTED;

/// What [`crate::text::excerpt`] and [`crate::text::keep_ends`] put at the start of a cut. A cut
/// may go through a secret, and leave a part of it on either side.
const CUT_OPENERS: [&str; 2] = ["…", "\n[... "];
/// What the same functions put at the end of a cut.
const CUT_CLOSERS: [&str; 2] = ["…", " ...]\n"];

/// The journal's fields that name things, and are never redacted. A weak password may occur in a
/// name, and a run cannot continue with a changed name.
const NAME_FIELDS: [&str; 11] = [
    "agent", "to", "tool", "name", "server", "hidden", "team", "session", "model", "id", "frame",
];
/// The fields that hold foreign JSON, inside which [`NAME_FIELDS`] are redacted like any other.
const PAYLOAD_FIELDS: [&str; 5] = ["args", "Ok", "items", "state", "changes"];

/// One spelling of a secret.
#[derive(Clone)]
struct Pattern {
    /// The text to look for: the secret, with any context that must surround it.
    text: String,
    /// The same text with the secret redacted.
    replacement: String,
    /// Searchers for the start and the end of `text`, as they look inside a JSON string.
    json_ends: [Finder<'static>; 2],
}

impl Pattern {
    /// Returns patterns for the secret as it is, and as a program may print it in a URL or as JSON.
    fn all_spellings(secret: &Secret) -> impl Iterator<Item = Self> {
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
            let json_ends = ends_of(&text).map(|end| Finder::new(&json_escaped(end)).into_owned());
            Self {
                text,
                replacement: format!("{before}{REDACTED}{after}"),
                json_ends,
            }
        })
    }

    /// Replaces every occurrence of this pattern in `text`.
    fn redact(&self, text: &str) -> String {
        let has_context = self.replacement != REDACTED;
        if has_context {
            return self.redact_in_context(text);
        }

        let redacted = text.replace(&self.text, REDACTED);
        if CUT_OPENERS.iter().any(|cut| redacted.contains(cut)) {
            return self.redact_around_cuts(redacted);
        }
        redacted
    }

    /// Replaces each long prefix of the secret before a cut, and each long suffix after one.
    fn redact_around_cuts(&self, mut text: String) -> String {
        let is_long = |part: &&str| part.len() >= MIN_SECRET_LENGTH;
        let boundaries = || self.text.char_indices().map(|(offset, _)| offset);

        let prefixes = boundaries().rev().map(|offset| &self.text[..offset]);
        for prefix in prefixes.filter(is_long) {
            for cut in CUT_OPENERS {
                text = text.replace(&format!("{prefix}{cut}"), &format!("{REDACTED}{cut}"));
            }
        }

        let suffixes = boundaries().map(|offset| &self.text[offset..]);
        for suffix in suffixes.filter(is_long) {
            for cut in CUT_CLOSERS {
                text = text.replace(&format!("{cut}{suffix}"), &format!("{cut}{REDACTED}"));
            }
        }
        text
    }

    /// Redacts a secret that only counts in its context. Such a secret is a word, so a longer word
    /// that begins with it is left alone.
    fn redact_in_context(&self, text: &str) -> String {
        let ends_in_secret = self.replacement.ends_with(REDACTED);
        let mut pieces = text.split(&self.text);
        let mut redacted = pieces.next().unwrap_or("").to_owned();

        for piece in pieces {
            let is_longer_word = ends_in_secret && piece.starts_with(char::is_alphanumeric);
            redacted.push_str(if is_longer_word {
                &self.text
            } else {
                &self.replacement
            });
            redacted.push_str(piece);
        }
        redacted
    }
}

/// Returns `text` as it looks inside a JSON string, without the quotes.
fn json_escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].into()
}

/// Returns the first and the last [`MIN_SECRET_LENGTH`] bytes of a secret. A text that holds
/// neither needs no closer look.
fn ends_of(secret: &str) -> [&str; 2] {
    let start = secret.ceil_char_boundary(MIN_SECRET_LENGTH);
    let end = secret.floor_char_boundary(secret.len().saturating_sub(MIN_SECRET_LENGTH));
    [&secret[..start], &secret[end..]]
}

/// The secrets of one team, and the means to redact them. Clones share one set.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Mutex<Arc<[Pattern]>>>);

impl Secrets {
    /// Creates a set that holds `secrets`.
    pub(super) fn new(secrets: &[Secret]) -> Self {
        let new = Self::default();
        new.add(secrets);
        new
    }

    /// Adds secrets to this set and to all its clones.
    pub(super) fn add(&self, secrets: &[Secret]) {
        let mut known = lock(&self.0);
        let mut patterns: Vec<_> = known
            .iter()
            .cloned()
            .chain(secrets.iter().flat_map(Pattern::all_spellings))
            .collect();

        // Longest first, so that a secret which contains another is redacted whole.
        patterns.sort_by(|a, b| b.text.len().cmp(&a.text.len()).then(a.text.cmp(&b.text)));
        patterns.dedup_by(|a, b| a.text == b.text);
        *known = patterns.into();
    }

    /// Returns a snapshot of the patterns, longest first.
    fn patterns(&self) -> Arc<[Pattern]> {
        lock(&self.0).clone()
    }

    /// Returns `text` with every secret replaced by [`REDACTED`].
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::from(text);
        for pattern in self.patterns().iter() {
            if ends_of(&pattern.text).iter().any(|end| text.contains(end)) {
                text = pattern.redact(&text).into();
            }
        }
        text
    }

    /// Returns the JSON with its strings redacted, or None if it held no secret.
    pub fn redact_json(&self, json: &str) -> Option<String> {
        // Most entries hold no secret, and a byte search saves parsing them.
        let patterns = self.patterns();
        let may_hold_secret = patterns
            .iter()
            .flat_map(|pattern| &pattern.json_ends)
            .any(|end| end.find(json.as_bytes()).is_some());
        if !may_hold_secret {
            return None;
        }

        let mut value = serde_json::from_str(json).ok()?;
        let changed = self.redact_value(&mut value, false);
        changed.then(|| value.to_string())
    }

    /// Redacts the strings in `value`, and returns whether any changed. `in_payload` says whether
    /// it lies inside one of the [`PAYLOAD_FIELDS`].
    fn redact_value(&self, value: &mut Value, in_payload: bool) -> bool {
        let mut changed = false;
        match value {
            Value::String(text) => {
                let redacted = self.redact(text).into_owned();
                changed = redacted != *text;
                *text = redacted;
            }
            Value::Array(items) => {
                for item in items {
                    changed |= self.redact_value(item, in_payload);
                }
            }
            Value::Object(fields) => {
                for (name, field) in fields {
                    if !in_payload && NAME_FIELDS.contains(&name.as_str()) {
                        continue;
                    }
                    let is_payload = in_payload || PAYLOAD_FIELDS.contains(&name.as_str());
                    changed |= self.redact_value(field, is_payload);
                }
            }
            _ => {}
        }
        changed
    }

    /// Redacts the next chunk of a stream, and returns the text that is safe to show.
    ///
    /// A secret may be split between chunks, so a tail that may begin one stays in `held_back`.
    pub(super) fn redact_chunk<'a>(&self, held_back: &mut String, chunk: &'a str) -> Cow<'a, str> {
        let patterns = self.patterns();
        let Some(longest) = patterns.first() else {
            return chunk.into();
        };

        held_back.push_str(chunk);
        let mut text = self.redact(held_back).into_owned();

        let may_begin_secret = |tail: &str| {
            patterns
                .iter()
                .any(|pattern| pattern.text.starts_with(tail))
        };
        let earliest = text.ceil_char_boundary(text.len().saturating_sub(longest.text.len()));
        let safe_length = text[earliest..]
            .char_indices()
            .map(|(offset, _)| earliest + offset)
            .find(|&offset| may_begin_secret(&text[offset..]))
            .unwrap_or(text.len());

        *held_back = text.split_off(safe_length);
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

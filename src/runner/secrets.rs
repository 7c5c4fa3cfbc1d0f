//! Keeps keys out of the journal, the display and errors, even where a server echoes one.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;

use crate::team::{Environment, Team};
use crate::text::REDACTED;

/// A shorter value is more likely a placeholder or a common word than a key.
const MIN_LENGTH: usize = 8;
/// What [`crate::text::excerpt`] and [`crate::text::keep_ends`] put where they cut, possibly through a key.
const CUTS: [&str; 2] = ["…", "\n[... "];

/// The journal's fields that name things. A weak password such as `postgres` may well occur in one.
const NAMES: [&str; 11] =
    ["agent", "to", "tool", "name", "server", "hidden", "team", "session", "model", "id", "frame"];
const PAYLOADS: [&str; 3] = ["args", "Ok", "items"];

#[derive(Clone, Default)]
pub struct Secrets {
    /// Longest first, so that a key which holds another goes whole.
    plain: Arc<[String]>,
    /// The start of each, as it looks inside a JSON string.
    in_json: Arc<[memchr::memmem::Finder<'static>]>,
}

/// As it is, and as a server may echo it from a path or a query.
fn spellings(secret: &str) -> [String; 3] {
    [secret.into(), crate::team::url_part(secret), form_urlencoded::byte_serialize(secret.as_bytes()).collect()]
}

impl Secrets {
    pub(super) fn of(team: &Team, environment: &Environment) -> Self {
        let used = team.variables.iter().filter(|variable| variable.is_secret());
        let values = used.filter_map(|variable| variable.value.as_deref()).chain(environment.api_keys());
        let mut plain: Vec<String> =
            values.map(str::trim).filter(|value| value.len() >= MIN_LENGTH).flat_map(spellings).collect();
        plain.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        plain.dedup();
        let finder = |secret: &String| {
            let quoted = Value::from(&secret[..secret.ceil_char_boundary(MIN_LENGTH)]).to_string();
            memchr::memmem::Finder::new(&quoted[1..quoted.len() - 1]).into_owned()
        };
        Self { in_json: plain.iter().map(finder).collect(), plain: plain.into() }
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::from(text);
        for secret in self.plain.iter() {
            if !text.contains(&secret[..secret.ceil_char_boundary(MIN_LENGTH)]) {
                continue;
            }
            let mut clean = text.replace(secret, REDACTED);
            for (end, cut) in secret
                .char_indices()
                .rev()
                .filter(|(end, _)| *end >= MIN_LENGTH)
                .flat_map(|(end, _)| CUTS.map(|cut| (end, cut)))
            {
                clean = clean.replace(&format!("{}{cut}", &secret[..end]), &format!("{REDACTED}{cut}"));
            }
            text = clean.into();
        }
        text
    }

    /// The JSON with its strings redacted, or nothing if it was clean.
    pub fn redact_json(&self, json: &str) -> Option<String> {
        self.in_json.iter().find(|secret| secret.find(json.as_bytes()).is_some())?;
        let mut value = serde_json::from_str(json).ok()?;
        self.redact_value(&mut value, false).then(|| value.to_string())
    }

    /// Gives whether anything changed. Inside `payload` no field is the journal's own.
    fn redact_value(&self, value: &mut Value, payload: bool) -> bool {
        let mut changed = false;
        match value {
            Value::String(text) => {
                let clean = self.redact(text).into_owned();
                changed = clean != std::mem::replace(text, clean.clone());
            }
            Value::Array(items) => items.iter_mut().for_each(|item| changed |= self.redact_value(item, payload)),
            Value::Object(fields) => {
                for (name, field) in fields.iter_mut().filter(|(name, _)| payload || !NAMES.contains(&name.as_str())) {
                    changed |= self.redact_value(field, payload || PAYLOADS.contains(&name.as_str()));
                }
            }
            _ => {}
        }
        changed
    }

    /// Adds a piece to a stream, and gives what is safe to show. `held` keeps an end that may begin a key.
    pub(super) fn release<'a>(&self, held: &mut String, piece: &'a str) -> Cow<'a, str> {
        if self.plain.is_empty() {
            return piece.into();
        }
        held.push_str(piece);
        let mut text = self.redact(held).into_owned();
        let earliest = text.ceil_char_boundary(text.len().saturating_sub(self.plain[0].len()));
        let mut starts = text[earliest..].char_indices().map(|(at, _)| earliest + at);
        let doubtful = starts.find(|&at| self.plain.iter().any(|secret| secret.starts_with(&text[at..])));
        *held = text.split_off(doubtful.unwrap_or(text.len()));
        text.into()
    }
}

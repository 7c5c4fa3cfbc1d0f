//! Warns of API keys that are written into a file, where version control will keep them for ever.

use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::Warnings;
use crate::yaml::{Source, Span};

/// Matches a word with a well-known key prefix (group 1), or a long word after a name that suggests
/// a secret (group 2).
static KEY_PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let known = format!(
        r"\b((?:{})[\w-]{{16,}})",
        crate::team::KEY_PREFIXES.join("|")
    );
    let named = concat!(
        r#"(?i:api[_-]?key|authorization|secret|password|_token)["']?: *["']?"#,
        r"(?:Bearer |Basic )?([\w./+=-]{12,})",
    );
    Regex::new(&format!("{known}|{named}")).ok()
});

/// Adds a `key_in_file` warning for each likely key in the team's files.
pub(super) fn check(warnings: &mut Warnings) {
    let Some(pattern) = KEY_PATTERN.as_ref() else {
        return;
    };

    for (path, text) in warnings.team.definition.files() {
        let ranges: Vec<_> = pattern
            .captures_iter(text)
            .filter_map(|captures| captures.get(1).or(captures.get(2)))
            .map(|key| key.range())
            .collect();

        // The warning shows the line, and must not put the key into a log.
        let mut masked = text.to_owned();
        for range in &ranges {
            masked.replace_range(range.clone(), &"*".repeat(range.len()));
        }
        let source = Arc::new(Source {
            path: path.into(),
            text: masked,
        });

        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        for range in ranges {
            let span = Span {
                source: source.clone(),
                range,
            };
            warnings.add(
                "key_in_file",
                &file_name,
                &span,
                "this looks like a key".into(),
                "write `${NAME}`, keep the value in a .env file, and replace the key",
            );
        }
    }
}

//! Keys that are written into a file, where version control will keep them for ever.

use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::Warnings;
use crate::yaml::{Source, Span};

/// A well-known prefix, or a long word after a name that suggests a secret.
static KEY: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let known = format!(
        r"\b((?:{})[\w-]{{16,}})",
        crate::team::KEY_PREFIXES.join("|")
    );
    let named = r#"(?i:api[_-]?key|authorization|secret|password|_token)["']?: *["']?(?:Bearer |Basic )?([\w./+=-]{12,})"#;
    Regex::new(&format!("{known}|{named}")).ok()
});

pub(super) fn check(warnings: &mut Warnings) {
    for (path, text) in warnings.team.definition.files() {
        let found = KEY
            .iter()
            .flat_map(|key| key.captures_iter(text))
            .filter_map(|found| found.get(1).or(found.get(2)));
        let ranges: Vec<_> = found.map(|key| key.range()).collect();
        // The warning shows the line, and must not put the key into a log.
        let mut masked = text.to_owned();
        ranges
            .iter()
            .for_each(|range| masked.replace_range(range.clone(), &"*".repeat(range.len())));
        let source = Arc::new(Source {
            path: path.into(),
            text: masked,
        });
        for range in ranges {
            let (span, file) = (
                Span {
                    source: source.clone(),
                    range,
                },
                path.file_name().unwrap_or_default().to_string_lossy(),
            );
            warnings.add(
                "key_in_file",
                &file,
                &span,
                "this looks like a key".into(),
                "write `${NAME}`, keep the value in a .env file, and replace the key",
            );
        }
    }
}

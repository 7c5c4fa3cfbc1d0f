//! Ties every key of the grammar to the loader and to the docs.
//!
//! The grammar only validates a file, and the loader looks keys up by string, so a key that is
//! added to the first alone would be accepted and then ignored. These tests search text, and so go
//! by name: a name that several records share passes if it appears for any one of them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use regex::Regex;

use crate::team::grammar;
use crate::yaml::shape::{Key, Record, Shape};

/// Keys that are accepted and ignored on purpose, so that another program's `mcpServers` file can
/// be included unchanged. Only `needs_approval` decides which calls need approval here.
const IGNORED_KEYS: [&str; 2] = ["autoApprove", "alwaysAllow"];

/// JSON Schema keywords that the loader copies into a schema without naming them.
const COPIED_KEYWORDS: [&str; 13] = [
    // `schemas::is_bound` recognises these by their prefix.
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
    // `schemas::expand` passes these on as they are.
    "dependentRequired",
    "$id",
    "$comment",
];

#[test]
fn the_loader_reads_every_key() {
    let code = loader_code();

    let mut unread = grammar_keys();
    unread.retain(|key| !is_named_in(&code, key));
    unread.retain(|key| !IGNORED_KEYS.contains(key) && !COPIED_KEYWORDS.contains(key));

    assert!(
        unread.is_empty(),
        "the grammar accepts {unread:?}, which src/team/load never reads"
    );
}

#[test]
fn every_exemption_is_still_needed() {
    let keys = grammar_keys();
    let code = loader_code();

    for key in IGNORED_KEYS.into_iter().chain(COPIED_KEYWORDS) {
        assert!(keys.contains(key), "`{key}` is not in the grammar");
        assert!(!is_named_in(&code, key), "the loader does read `{key}`");
    }
}

#[test]
fn the_docs_mention_every_key() {
    let documented = documented_words();

    let mut undocumented = grammar_keys();
    undocumented.retain(|key| !documented.contains(*key));

    assert!(
        undocumented.is_empty(),
        "no code span or block in docs/*.md mentions {undocumented:?}"
    );
}

/// Returns the name of every key that a team file may have, at any depth.
fn grammar_keys() -> BTreeSet<&'static str> {
    let mut keys = BTreeSet::new();
    let mut visited: Vec<&Record> = Vec::new();
    // `TEAM` does not refer to `FIELD`: the loader applies it to each schema.
    let mut pending: Vec<&'static Shape> = vec![&grammar::TEAM, &grammar::FIELD];

    while let Some(shape) = pending.pop() {
        match shape {
            Shape::List(inner) | Shape::Named(inner) => pending.push(inner),
            Shape::Either(alternatives) => pending.extend(alternatives.iter()),
            Shape::Record(record) => {
                // Steps and schemas contain themselves.
                if visited.iter().any(|known| std::ptr::eq(*known, *record)) {
                    continue;
                }
                visited.push(record);

                for Key(name, value_shape, _) in record.keys() {
                    keys.insert(*name);
                    pending.push(value_shape);
                }
            }
            Shape::Any
            | Shape::Text
            | Shape::Flag
            | Shape::Count
            | Shape::Number
            | Shape::Duration
            | Shape::Word(_) => {}
        }
    }
    keys
}

/// Returns whether `code` has `key` as a whole string literal.
fn is_named_in(code: &str, key: &str) -> bool {
    code.contains(&format!("\"{key}\""))
}

/// Returns the loader's source, without its comment lines and its tests.
fn loader_code() -> String {
    let source = read_files("src/team/load", |name| {
        name.ends_with(".rs") && !name.ends_with("tests.rs")
    });
    source
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect()
}

/// Returns the words in the docs' code spans and blocks. Prose does not count, since many keys are
/// also common words.
fn documented_words() -> BTreeSet<String> {
    let docs = read_files("docs", |name| name.ends_with(".md"));
    let code_pattern = Regex::new(r"(?s)```.*?```|`[^`]+`").unwrap();
    let word_pattern = Regex::new(r"[\w$]+").unwrap();

    code_pattern
        .find_iter(&docs)
        .flat_map(|code| word_pattern.find_iter(code.as_str()))
        .map(|word| word.as_str().to_owned())
        .collect()
}

/// Returns the joined text of the files in a folder of this package whose names are wanted.
fn read_files(folder: &str, is_wanted: fn(&str) -> bool) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);

    let mut text = String::new();
    for entry in fs::read_dir(folder).unwrap() {
        let entry = entry.unwrap();
        if is_wanted(&entry.file_name().to_string_lossy()) {
            text.push_str(&fs::read_to_string(entry.path()).unwrap());
            text.push('\n');
        }
    }
    text
}

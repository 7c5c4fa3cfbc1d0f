//! The file beside a test file that holds what was asked of the world in each case, and what came back.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::error::Error;
use crate::team::Limits;
use crate::{text, yaml};

const FORMAT: u64 = 2;
/// Marks a case that was first recorded in format 1, when a model could repeat a call without limit.
const UNLIMITED_REPEATS: &str = "unlimited_repeats";
const HEADER: &str =
    "# Written by `crumb-agents test --record`. Commit it; record again rather than edit it.\n";

/// One case's exchanges, by their place in it. Each is `{asked, got}`.
pub(super) type Tape = Map<String, Value>;

#[derive(Default)]
pub(super) struct Recording {
    pub path: PathBuf,
    pub cases: BTreeMap<String, Arc<Tape>>,
    /// Instructions and tools, which most requests share, by the name that `asked.brief` gives.
    pub briefs: Map<String, Value>,
}

impl Recording {
    /// Empty, if nothing has been recorded.
    pub fn beside(tests: &Path) -> Result<Self, Error> {
        let stem = tests.file_stem().unwrap_or_default().to_string_lossy();
        let path =
            tests.with_file_name(format!("{}.recording.yaml", stem.trim_end_matches(".test")));
        if !path.exists() {
            return Ok(Self {
                path,
                ..Self::default()
            });
        }
        let mut problems = yaml::Problems::default();
        let json =
            yaml::parse(&super::suite::source(&path)?, &mut problems).map(|root| root.json());
        let mut json = problems.or(json.unwrap_or_default())?;
        if json["format"] == 1 {
            migrate_from_format_1(&mut json);
        }
        if json["format"] != FORMAT {
            let message = format!(
                "{} is not a recording of format {FORMAT}; upgrade crumb-agents, or delete it and record again",
                text::shown(&path)
            );
            return Err(Error::definition(message));
        }
        let map = |value: Value| {
            if let Value::Object(map) = value {
                map
            } else {
                Map::new()
            }
        };
        let cases = map(json["cases"].take())
            .into_iter()
            .map(|(name, tape)| (name, map(tape).into()))
            .collect();
        Ok(Self {
            path,
            cases,
            briefs: map(json["briefs"].take()),
        })
    }

    /// The limits under which a case must be replayed, over its team's.
    pub fn limits_of(&self, case: &str) -> Limits {
        let is_unlimited = self
            .cases
            .get(case)
            .is_some_and(|tape| tape.contains_key(UNLIMITED_REPEATS));
        Limits {
            max_repeats: is_unlimited.then_some(u64::MAX),
            ..Limits::default()
        }
    }

    /// Writes it again with `new` tapes, which hold their briefs in place, and without cases that are gone.
    pub fn save(
        &self,
        new: BTreeMap<String, Tape>,
        is_kept: impl Fn(&str) -> bool,
    ) -> Result<(), Error> {
        let old = self
            .cases
            .iter()
            .filter(|(name, _)| is_kept(name))
            .map(|(name, tape)| (name.clone(), (**tape).clone()));
        let mut cases: BTreeMap<_, _> = old.chain(new).collect();
        let mut briefs = BTreeMap::new();
        for asked in cases
            .values_mut()
            .flat_map(Map::values_mut)
            .filter_map(|exchange| exchange.get_mut("asked"))
        {
            let agent = crate::team::as_text(asked["agent"].clone());
            let Some(prompt) = asked.get_mut("brief") else {
                continue;
            };
            let whole = prompt
                .as_str()
                .and_then(|name| self.briefs.get(name))
                .unwrap_or(prompt)
                .clone();
            let name = format!("{agent} {}", text::digest([whole.to_string()], 6));
            briefs.insert(name.clone(), whole);
            *prompt = name.into();
        }
        let yaml = to_yaml(&json!({"format": FORMAT, "cases": cases, "briefs": briefs}))?;
        write(&self.path, &format!("{HEADER}{yaml}"))
    }
}

fn migrate_from_format_1(recording: &mut Value) {
    recording["format"] = FORMAT.into();

    let cases = recording["cases"]
        .as_object_mut()
        .into_iter()
        .flat_map(Map::values_mut);
    for tape in cases.filter_map(Value::as_object_mut) {
        tape.insert(UNLIMITED_REPEATS.into(), true.into());
    }
}

pub(super) fn to_yaml(value: &Value) -> Result<String, Error> {
    serde_saphyr::to_string(value)
        .map_err(|error| Error::usage(format!("cannot write this as YAML: {error}")))
}

/// All of the file or none of it.
pub(super) fn write(path: &Path, contents: &str) -> Result<(), Error> {
    let draft = path.with_extension("yaml.new");
    let written = std::fs::write(&draft, contents).and_then(|()| std::fs::rename(&draft, path));
    written.map_err(|error| Error::usage(format!("cannot write {}: {error}", text::shown(path))))
}

/// The lines in which two requests differ, each under the path of its field.
pub(super) fn difference(recorded: &Value, now: &Value) -> String {
    const MOST: usize = 30;
    let [recorded, now] = [recorded, now].map(|value| {
        let mut lines = String::new();
        flatten("", value, &mut lines);
        lines
    });
    let diff = similar::TextDiff::from_lines(&recorded, &now);
    let changes = diff
        .iter_all_changes()
        .filter(|change| change.tag() != similar::ChangeTag::Equal);
    changes
        .take(MOST)
        .map(|change| {
            format!(
                "{} {}",
                change.tag(),
                text::keep_ends(change.value().trim_end().into(), 600)
            )
        })
        .collect::<Vec<_>>()
        .join("\n")
}

fn flatten(path: &str, value: &Value, lines: &mut String) {
    let inner = |name: &str| {
        if path.is_empty() || path == "brief" {
            name.to_owned()
        } else {
            format!("{path}.{name}")
        }
    };
    match value {
        Value::Object(fields) if !fields.is_empty() => fields
            .iter()
            .for_each(|(name, field)| flatten(&inner(name), field, lines)),
        Value::Array(items) if items.iter().any(Value::is_object) => {
            items.iter().for_each(|item| flatten(path, item, lines))
        }
        Value::String(text) => {
            lines.extend(text.split('\n').map(|line| format!("{path}: {line}\n")))
        }
        other => lines.extend([format!("{path}: {other}\n")]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_reads_back_as_it_was_written() {
        const PIECES: [&str; 24] = [
            "a",
            " ",
            "\n",
            "\r",
            "\t",
            ": ",
            " #1",
            "007",
            "1e5",
            "true",
            "null",
            "~",
            "'",
            "\"",
            "\\",
            "{{",
            "- ",
            "\u{1b}",
            "é",
            "\u{feff}",
            "\u{85}",
            "!",
            "<<",
            "long words here ",
        ];
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..3000 {
            let mut text = || {
                (0..random.usize(..12))
                    .filter_map(|_| random.choice(PIECES))
                    .collect::<String>()
            };
            let value = json!({"k": [{text(): text()}], "n": 1.0, "text": text()});
            let written = to_yaml(&value).unwrap();
            let source = Arc::new(yaml::Source {
                path: "x".into(),
                text: text::read_all(written.as_bytes()).unwrap(),
            });
            let mut problems = yaml::Problems::default();
            let read = yaml::parse(&source, &mut problems).map(|root| root.json());
            assert_eq!(problems.or(read), Ok(Some(value)), "{written}");
        }
    }
}

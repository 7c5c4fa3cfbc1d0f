//! The file beside a test file that holds each case's requests and the responses to them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::exchange::PROMPT_FIELD;
use super::files;
use crate::error::Error;
use crate::team::as_text;
use crate::{text, yaml};

/// The version of the file format that is written.
const FORMAT: u64 = 2;

/// Marks a case that was first recorded in format 1. A model could then repeat a call without
/// limit, and a refused request was never tried again with less of the conversation.
const FROM_FORMAT_1: &str = "from_format_1";

/// Marks a case whose built-in tools read files and wrote none. A replay reads those files again.
pub(super) const READS_FILES: &str = "reads_files";

const HEADER: &str =
    "# Written by `crumb-agents test --record`. Commit it; record again rather than edit it.\n";

/// One case's exchanges, each under a key that gives its position in the case.
///
/// An exchange is stored as `{asked: <request>, got: <response>}`.
pub(super) type Exchanges = Map<String, Value>;

/// The contents of a recording file.
#[derive(Default)]
pub(super) struct Recording {
    /// Where the file is, or will be once something is recorded.
    pub path: PathBuf,
    /// The exchanges of each case, by the case's name.
    pub cases: BTreeMap<String, Arc<Exchanges>>,
    /// The prompts (instructions and tools), by name. Most requests share a prompt, so each is
    /// stored once, under `briefs`, and a request gives only its name.
    prompts: Map<String, Value>,
}

impl Recording {
    /// Loads the recording of a test file. It is empty if nothing has been recorded.
    pub fn load_for(test_file: &Path) -> Result<Self, Error> {
        let stem = test_file.file_stem().unwrap_or_default().to_string_lossy();
        let file_name = format!("{}.recording.yaml", stem.trim_end_matches(".test"));
        let path = test_file.with_file_name(file_name);
        if !path.exists() {
            return Ok(Self {
                path,
                ..Self::default()
            });
        }

        let mut json = read_in_current_format(&path)?;
        let cases = into_map(json["cases"].take())
            .into_iter()
            .map(|(name, exchanges)| (name, Arc::new(into_map(exchanges))))
            .collect();
        Ok(Self {
            path,
            cases,
            prompts: into_map(json["briefs"].take()),
        })
    }

    /// Returns whether a case was first recorded in format 1.
    pub fn is_from_format_1(&self, case: &str) -> bool {
        let exchanges = self.cases.get(case);
        exchanges.is_some_and(|exchanges| exchanges.contains_key(FROM_FORMAT_1))
    }

    /// Returns the prompt that `name` refers to, or None if it is not the name of a prompt.
    pub fn prompt_named(&self, name: &Value) -> Option<&Value> {
        self.prompts.get(name.as_str()?)
    }

    /// Rewrites the file with `new_cases` and with the old cases whose names pass `is_kept`.
    ///
    /// The requests of `new_cases` hold their prompts inline.
    pub fn save(
        &self,
        new_cases: BTreeMap<String, Exchanges>,
        is_kept: impl Fn(&str) -> bool,
    ) -> Result<(), Error> {
        let old_cases = self
            .cases
            .iter()
            .filter(|(name, _)| is_kept(name))
            .map(|(name, exchanges)| (name.clone(), Exchanges::clone(exchanges)));
        let mut cases: BTreeMap<_, _> = old_cases.chain(new_cases).collect();
        let prompts = self.extract_prompts(&mut cases);

        let yaml = files::to_yaml(&json!({"format": FORMAT, "cases": cases, "briefs": prompts}))?;
        files::write_atomically(&self.path, &format!("{HEADER}{yaml}"))
    }

    /// Replaces each request's prompt with a name, and returns the prompts in use by name.
    fn extract_prompts(&self, cases: &mut BTreeMap<String, Exchanges>) -> BTreeMap<String, Value> {
        let requests = cases
            .values_mut()
            .flat_map(Map::values_mut)
            .filter_map(|exchange| exchange.get_mut("asked"));

        let mut prompts = BTreeMap::new();
        for request in requests {
            let agent = as_text(request["agent"].clone());
            let Some(field) = request.get_mut(PROMPT_FIELD) else {
                continue;
            };

            // The field holds a name in an old case, and the prompt itself in a new one.
            let prompt = self.prompt_named(field).unwrap_or(field).clone();
            let name = format!("{agent} {}", text::digest([prompt.to_string()], 6));
            prompts.insert(name.clone(), prompt);
            *field = name.into();
        }
        prompts
    }
}

/// Parses a recording file, and migrates it in memory if its format is an older one.
fn read_in_current_format(path: &Path) -> Result<Value, Error> {
    let mut problems = yaml::Problems::default();
    let root = yaml::parse(&files::read_source(path)?, &mut problems);
    let mut json = problems.or(root.map(|root| root.json()).unwrap_or_default())?;

    if json["format"] == 1 {
        migrate_from_format_1(&mut json);
    }
    if json["format"] != FORMAT {
        return Err(Error::definition(format!(
            "{} is not a recording of format {FORMAT}; \
             upgrade crumb-agents, or delete it and record again",
            text::display_path(path)
        )));
    }
    Ok(json)
}

fn migrate_from_format_1(recording: &mut Value) {
    recording["format"] = FORMAT.into();

    let Some(cases) = recording["cases"].as_object_mut() else {
        return;
    };
    for exchanges in cases.values_mut().filter_map(Value::as_object_mut) {
        exchanges.insert(FROM_FORMAT_1.into(), true.into());
    }
}

/// Returns the fields of an object, or an empty map for any other value.
fn into_map(value: Value) -> Map<String, Value> {
    match value {
        Value::Object(map) => map,
        _ => Map::new(),
    }
}

/// Sorts exchanges by key, with numbers compared as numbers, so that the order in which they
/// finished never changes the file.
pub(super) fn sorted(exchanges: Exchanges) -> Exchanges {
    let mut entries: Vec<_> = exchanges.into_iter().collect();
    entries.sort_by_cached_key(|(key, _)| natural_sort_key(key));
    entries.into_iter().collect()
}

/// Pads each run of digits with zeros, so that `t2` sorts before `t10`.
fn natural_sort_key(key: &str) -> Vec<u8> {
    const NUMBER_WIDTH: usize = 8;

    let chunks = key
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());

    let mut padded = Vec::new();
    for chunk in chunks {
        if chunk[0].is_ascii_digit() {
            let zeros = NUMBER_WIDTH.saturating_sub(chunk.len());
            padded.extend(std::iter::repeat_n(b'0', zeros));
        }
        padded.extend_from_slice(chunk);
    }
    padded
}

//! The files that a recorded tool read. A recording is stale once one of them has changed.

use std::path::PathBuf;

use serde_json::{Map, Value};

use crate::team::Team;
use crate::text;

/// The field of a recorded exchange that holds each such file's fingerprint, by its path.
pub(super) const READ_FIELD: &str = "read";

/// Takes the paths out of a recorded outcome, and returns each with its file's fingerprint.
pub(super) fn take_fingerprints(response: &mut Value, team: &Team) -> Map<String, Value> {
    let output = response.get_mut("done").and_then(Value::as_object_mut);
    let Some(Value::Array(paths)) = output.and_then(|output| output.shift_remove("files_read"))
    else {
        return Map::new();
    };

    let paths = paths.iter().filter_map(Value::as_str);
    paths
        .map(|path| (path.into(), fingerprint(path, team)))
        .collect()
}

/// Fails with the names of the files that are no longer as `exchange` read them.
pub(super) fn check_unchanged(exchange: &Value, team: &Team) -> Result<(), String> {
    let files = exchange[READ_FIELD].as_object().into_iter().flatten();
    let changed: Vec<_> = files
        .filter(|(path, recorded)| fingerprint(path, team) != **recorded)
        .map(|(path, _)| format!("{path} has changed since it was read"))
        .collect();

    if changed.is_empty() {
        return Ok(());
    }
    Err(changed.join("\n"))
}

/// Returns a fingerprint for each file or folder of a `depends_on`, by its path.
pub(super) fn of_dependencies(paths: &[PathBuf], team: &Team) -> Map<String, Value> {
    let mut fingerprints = Map::new();
    for root in paths {
        let walk = ignore::WalkBuilder::new(root)
            .sort_by_file_name(Ord::cmp)
            .build();
        let files = walk
            .flatten()
            .map(|entry| team.definition.relative_path(entry.path()));
        let parts = files.map(|file| format!("{file} {}", fingerprint(&file, team)));
        fingerprints.insert(
            team.definition.relative_path(root),
            text::digest(parts, 10).into(),
        );
    }
    fingerprints
}

/// Returns a digest that is the same with Windows line endings, or null if there is no such file.
fn fingerprint(path: &str, team: &Team) -> Value {
    let Ok(mut bytes) = std::fs::read(team.definition.folder().join(path)) else {
        return Value::Null;
    };
    bytes.retain(|&byte| byte != b'\r');
    text::digest([bytes], 10).into()
}

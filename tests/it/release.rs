//! What must hold from release to release: stored files open, and the layers stay layers.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::support::*;

#[test]
fn a_store_of_format_1_opens_whole() {
    let project = Project::new("").copy_in(repository("tests/fixtures/format-1").as_ref());
    let runs = project.cli(&["runs", "--json"]).ok().json();
    assert_eq!(
        each(&runs)
            .iter()
            .map(|run| &run["status"])
            .collect::<Vec<_>>(),
        ["paused", "completed"]
    );
    project
        .cli(&["trace", runs[1]["run"].as_str().unwrap(), "--html"])
        .ok()
        .prints("A jar of pickle");
    let found = project.cli(&[
        "runs",
        "--json",
        "--search",
        "broke",
        "--status",
        "completed",
    ]);
    assert_eq!(found.ok().json(), json!([runs[1]]));

    let call = project.cli(&["approvals", "--json"]).json()[0]["id"].clone();
    project
        .cli(&["approve", call.as_str().unwrap()])
        .ok()
        .prints("Credited.");
}

#[test]
fn the_keys_and_the_interrupted_batch_of_a_store_of_format_1_still_hold() {
    const TO_FORMAT_1: &str = "
        UPDATE notes SET value = 'fingerprint' WHERE key LIKE 'batch %';
        UPDATE notes SET value = run || ' ' || value WHERE key NOT LIKE 'exchange %';
        DROP TABLE run_index; DROP TABLE run_terms;
        DROP INDEX notes_of_runs; ALTER TABLE notes DROP COLUMN run; PRAGMA user_version = 1";

    let project = Project::new("agents: {A: {}}")
        .file("rows.csv", "message\na")
        .answering(|_| say("Hi."));
    let keyed = || {
        project
            .serve("team.yaml", &[])
            .post(
                "/v1/runs",
                &["Idempotency-Key: k"],
                json!({"message": "hi"}),
            )
            .1
    };
    let first = keyed();
    project.cli(&["batch", "team.yaml", "rows.csv"]).ok();
    project.database().execute_batch(TO_FORMAT_1).unwrap();

    assert_eq!(keyed(), first);
    project
        .cli(&["batch", "team.yaml", "rows.csv"])
        .exits(2)
        .tells("was interrupted");
    project
        .cli(&["batch", "team.yaml", "rows.csv", "--resume"])
        .ok();
    assert_eq!(project.requests().len(), 2);
}

#[test]
fn a_recording_of_format_1_replays() {
    let project = Project::new("").copy_in(repository("tests/fixtures/format-1").as_ref());
    project
        .cli(&["test", "desk.test.yaml"])
        .ok()
        .prints("1 passed");
}

/// Today these replies would be repaired, sent back or stopped, and the conversation would go another way.
#[test]
fn an_imperfect_model_in_a_recording_of_format_1_replays_also_after_a_new_case_is_recorded() {
    let project = Project::new("")
        .copy_in(repository("tests/fixtures/format-1").as_ref())
        .replies([say("Hi.")]);
    project
        .cli(&["test", "slips.test.yaml"])
        .ok()
        .prints("3 passed");

    project.write(
        "slips.test.yaml",
        project.read("slips.test.yaml") + "  - {name: new, user: Hi, expect: {output: Hi.}}\n",
    );
    project
        .cli(&["test", "slips.test.yaml", "--record", "-k", "new"])
        .ok();
    project
        .cli(&["test", "slips.test.yaml"])
        .ok()
        .prints("4 passed");
}

const LAYERS: [&[&str]; 12] = [
    &["cli"],
    &[
        "batch", "chat", "check", "serve", "testing", "eval", "library",
    ],
    &["render", "direct", "runs"],
    &["engine"],
    &["router", "tool"],
    &["encoder"],
    &["model", "store"],
    &["planner"],
    &["journal"],
    &["team"],
    &["yaml"],
    &[
        "cache",
        "documents",
        "error",
        "net",
        "os",
        "records",
        "sync",
        "text",
        "words",
    ],
];

#[test]
fn imports_point_down_and_unix_stays_in_one_place() {
    let layer = |module: &str| LAYERS.iter().position(|layer| layer.contains(&module));
    let (source, import) = (
        repository("src"),
        regex::Regex::new(r"crate::(\{[^;]*\}|\w+)").unwrap(),
    );
    let unix = regex::Regex::new(r"\b(nix|unix|landlock)::").unwrap();
    for file in ignore::Walk::new(&source)
        .flatten()
        .filter(|file| file.path().extension().is_some_and(|it| it == "rs"))
    {
        let top = file
            .path()
            .strip_prefix(&source)
            .unwrap()
            .iter()
            .next()
            .unwrap();
        let (module, code) = (
            Path::new(top).file_stem().unwrap().to_str().unwrap(),
            std::fs::read_to_string(file.path()).unwrap(),
        );
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let (own, place) = (layer(module).unwrap(), file.path().display());
        for used in import.captures_iter(&code) {
            for name in used[1]
                .split(|c: char| !c.is_alphanumeric())
                .filter(|name| layer(name).is_some())
            {
                assert!(layer(name).unwrap() >= own, "{place} imports {name}");
            }
        }
        assert!(
            module == "os" || !unix.is_match(&code),
            "{place} depends on Unix"
        );
    }
}

/// Returns the files beside `file` that it imports, directly or by a name that `mod.rs` re-exports.
fn imported_siblings(file: &Path) -> Vec<PathBuf> {
    let read = |file: &Path| std::fs::read_to_string(file).unwrap_or_default();
    let import = regex::Regex::new(r"(?m)^use super::(\{[^;]*\}|\w+)").unwrap();
    let export = regex::Regex::new(r"use (?:self::)?(\w+)::([^;]+);").unwrap();
    let words = |text: &str| -> Vec<String> {
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
        words
            .filter(|word| !word.is_empty())
            .map(String::from)
            .collect()
    };

    let code = read(file);
    let mut names: Vec<_> = import
        .captures_iter(&code)
        .flat_map(|used| words(&used[1]))
        .collect();
    for exported in export.captures_iter(&read(&file.with_file_name("mod.rs"))) {
        if words(&exported[2]).iter().any(|name| names.contains(name)) {
            names.push(exported[1].into());
        }
    }

    let files = names
        .iter()
        .map(|name| file.with_file_name(format!("{name}.rs")));
    files
        .filter(|sibling| sibling.is_file() && sibling != file)
        .collect()
}

#[test]
fn no_files_of_a_folder_import_each_other_in_a_circle() {
    let files = ignore::Walk::new(repository("src"))
        .flatten()
        .map(|entry| entry.into_path());
    let mut imports: HashMap<_, _> = files
        .filter(|file| file.extension().is_some_and(|it| it == "rs") && !file.ends_with("mod.rs"))
        .map(|file| (file.clone(), imported_siblings(&file)))
        .collect();
    assert!(imports.values().any(|siblings| siblings.len() > 3));

    // Take away the files that import none of the rest, until only circles are left.
    while let Some(leaf) = imports
        .iter()
        .find(|(_, siblings)| !siblings.iter().any(|sibling| imports.contains_key(sibling)))
        .map(|(file, _)| file.clone())
    {
        imports.remove(&leaf);
    }
    assert_eq!(imports, HashMap::new());
}

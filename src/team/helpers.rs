//! Finds the local scripts and programs that a tool's code names, and so may run.
//!
//! The code is only read as words, in any language. That finds too much rather than too little.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::ProcessEnv;
use crate::os;

/// The extensions of source files. Any other file that a command names is more likely its data or
/// its output.
const SOURCE_EXTENSIONS: [&str; 14] = [
    "py", "js", "mjs", "cjs", "ts", "sh", "bash", "rb", "pl", "php", "lua", "jq", "awk", "yaml",
];

/// Returns whether `word` ends in the extension of a source file.
pub(super) fn is_script(word: &str) -> bool {
    word.rsplit_once('.')
        .is_some_and(|(_, extension)| SOURCE_EXTENSIONS.contains(&extension))
}

/// Splits code roughly into words, at spaces, quotes and the shell's operators.
pub(super) fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| c.is_whitespace() || "\"';|&()<>`".contains(c))
}

/// Returns `files`, and then the helpers that they, the command `line` or its `env` name, directly
/// or not.
pub(super) fn with_helpers(
    files: Vec<PathBuf>,
    line: &str,
    process_env: &ProcessEnv,
) -> Vec<PathBuf> {
    let cwd = process_env.cwd.as_ref().map_or("", |cwd| cwd.source());
    let folders = [process_env.folder.join(cwd), process_env.folder.clone()];

    let mut files: IndexSet<PathBuf> = files
        .iter()
        .filter_map(|file| file.canonicalize().ok())
        .collect();
    files.extend(named_in(line, folders.to_vec()));
    for (_, value) in &process_env.env {
        files.extend(named_in(value.source(), folders.to_vec()));
    }

    // `files` is both the queue and the set of files seen.
    let mut next = 0;
    while let Some(script) = files.get_index(next).cloned() {
        let code = std::fs::read_to_string(&script).unwrap_or_default();
        let own_folder = script.parent().map(PathBuf::from);
        files.extend(named_in(
            &code,
            own_folder.into_iter().chain(folders.clone()).collect(),
        ));
        next += 1;
    }
    files.into_iter().collect()
}

/// Returns the scripts and programs that `code` names by a path from one of `folders`.
fn named_in(code: &str, mut folders: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut previous = "";

    for word in words(code).filter(|word| !word.is_empty()) {
        // Of `$DIR/pay.sh` or `$(dirname "$0")/pay.sh`, only the end is a known path.
        let path = match word.split_once('/') {
            Some((start, end)) if start.is_empty() || start.starts_with('$') => end,
            _ => word,
        };

        let name = match std::mem::replace(&mut previous, word) {
            "cd" => {
                let target = folders
                    .iter()
                    .map(|folder| folder.join(path))
                    .find(|it| it.is_dir());
                folders.extend(target);
                continue;
            }
            "import" | "from" if !path.contains('/') => format!("{path}.py"),
            "require" | "from" if !is_script(path) => format!("{path}.js"),
            _ if is_script(path) || word.contains('/') => path.to_owned(),
            _ => continue,
        };

        let is_source = is_script(&name) && !name.ends_with(".yaml");
        let mut candidates = folders.iter().map(|folder| folder.join(&name));
        if Path::new(&name).is_relative()
            && let Some(file) = candidates.find(|file| file.is_file())
            && (is_source || os::is_executable(&file))
        {
            files.extend(file.canonicalize());
        }
    }
    files
}

//! Digests of tools' own code, so that a recording is stale once that changes.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use indexmap::IndexSet;
use regex::bytes::Regex;
use serde_json::Value;

use crate::team::Process;
use crate::text;

static IMPORT: LazyLock<Result<Regex, regex::Error>> =
    LazyLock::new(|| Regex::new(r"(?m-u)^[ \t]*(?:from +([\w.]+) +)?import +\(?([\w., ]*)"));

/// Each local program or source file that a command or a script names.
pub(super) fn sources(process: &Process) -> Value {
    process.local_files().into_iter().filter_map(|(word, file)| Some((word, fingerprint(&file)?))).collect()
}

/// Covers the modules that a Python file imports from its own folder, and is the same with Windows line ends.
pub(super) fn fingerprint(file: &Path) -> Option<String> {
    let (mut files, mut contents) = (IndexSet::from([file.to_owned()]), Vec::new());
    while let Some(next) = files.get_index(contents.len()).cloned() {
        let mut bytes = std::fs::read(&next).ok()?;
        bytes.retain(|&byte| byte != b'\r');
        if next.extension().is_some_and(|it| it == "py") {
            files.extend([file, &next].iter().filter_map(|it| it.parent()).flat_map(|folder| imported(&bytes, folder)));
        }
        contents.push(bytes);
    }
    Some(text::digest(contents, 10))
}

fn imported(code: &[u8], folder: &Path) -> Vec<PathBuf> {
    let modules = IMPORT.iter().flat_map(|import| import.captures_iter(code)).flat_map(|found| {
        let [from, names] =
            [1, 2].map(|at| String::from_utf8_lossy(found.get(at).map_or(&[], |it| it.as_bytes())).into_owned());
        names.split([',', ' ']).map(|name| format!("{from}.{name}")).chain([from.clone()]).collect::<Vec<_>>()
    });
    let paths = modules.map(|module| module.trim_matches('.').replace('.', "/")).filter(|path| !path.is_empty());
    paths
        .flat_map(|path| [folder.join(format!("{path}.py")), folder.join(path).join("__init__.py")])
        .filter(|file| file.is_file())
        .collect()
}

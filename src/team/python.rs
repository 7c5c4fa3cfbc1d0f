//! A team's Python modules, and what can be told from their source with no interpreter: the local
//! files that they import, and their public functions.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use indexmap::{IndexMap, IndexSet};
use regex::bytes::Regex;

use super::ProcessEnv;
use crate::text;

/// Matches a Python import. Group 1 is the module after `from`, and group 2 the imported names.
static PYTHON_IMPORT: LazyLock<Result<Regex, regex::Error>> =
    LazyLock::new(|| Regex::new(r"(?m-u)^[ \t]*(?:from +([\w.]+) +)?import +\(?([\w., ]*)"));

/// Matches a text in triple quotes, which is skipped; a top-level function, whose name is group 1;
/// or a tool decorator, which is group 2.
static PYTHON_FUNCTION: LazyLock<Result<regex::Regex, regex::Error>> = LazyLock::new(|| {
    regex::Regex::new(r#"(?ms)""".*?"""|\x27{3}.*?\x27{3}|^(?:async +)?def +(\w+)|^(@[\w.]*tool)"#)
});

/// A Python module whose functions a worker serves.
pub struct PythonModule {
    /// Where the module is.
    pub source: PythonSource,
    /// The functions that the team uses, by name, each with the parameters that it is injected.
    pub functions: IndexMap<String, Vec<Injection>>,
    /// The environment that the worker starts in.
    pub process_env: ProcessEnv,
}

/// A parameter whose value is a Python object, such as a database, and not the model's.
#[derive(PartialEq)]
pub struct Injection {
    /// The parameter's name.
    pub parameter: String,
    /// The module that has the object.
    pub source: PythonSource,
    /// The name in that module of the object, or of the function that makes it.
    pub name: String,
}

/// Where a Python module is.
#[derive(PartialEq)]
pub enum PythonSource {
    /// In this file.
    File(PathBuf),
    /// In an installed package, under this dotted name.
    Installed(String),
}

impl PythonSource {
    /// Returns the module's file, or None if it is installed.
    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::File(file) => Some(file),
            Self::Installed(_) => None,
        }
    }

    /// Returns what the worker imports it by: its path, or its dotted name.
    pub fn import_name(&self) -> Cow<'_, str> {
        match self {
            Self::File(file) => file.to_string_lossy(),
            Self::Installed(name) => name.into(),
        }
    }
}

impl PythonModule {
    /// Returns the module's file, or None if it is installed.
    pub fn file(&self) -> Option<&Path> {
        self.source.file()
    }

    /// Returns a digest of the local code of the module and of what is injected into it, or None if
    /// there is none.
    pub fn fingerprint(&self) -> Option<String> {
        let injections = self.functions.values().flatten();
        let mut files = IndexSet::<&Path>::from_iter(self.file());
        files.extend(injections.filter_map(|injection| injection.source.file()));

        let roots = self.import_roots();
        let digests: String = files
            .iter()
            .filter_map(|file| fingerprint(file, &roots))
            .collect();
        (!digests.is_empty()).then_some(digests)
    }

    /// Returns whether `word` occurs in the module's local code, or None if it has none.
    pub fn mentions(&self, word: &str) -> Option<bool> {
        let sources = read_with_imports(self.file()?, &self.import_roots())?;
        let has_word = |code: &Vec<u8>| memchr::memmem::find(code, word.as_bytes()).is_some();
        Some(sources.iter().any(has_word))
    }

    /// Returns the folders, besides the file's own, from which the worker lets it import: the one
    /// that holds its package, and that of the team file.
    fn import_roots(&self) -> Vec<&Path> {
        let folders = self.file().into_iter().flat_map(Path::ancestors).skip(1);
        let has_init = |folder: &Path| folder.join("__init__.py").is_file();
        let mut outside_packages =
            folders.filter(|folder| !folder.ancestors().take(2).any(has_init));

        let mut roots = Vec::from_iter(outside_packages.next());
        roots.push(&self.process_env.folder);
        roots
    }
}

/// Returns the top-level functions in `code` that are meant as tools: those that its `__all__`
/// lists, or else all but `main` and those that begin with `_`. If any has a tool decorator, those
/// with none are left out.
pub(super) fn public_functions(code: &str) -> IndexSet<&str> {
    let Ok(function) = &*PYTHON_FUNCTION else {
        return IndexSet::new();
    };

    let exported = code.split_once("\n__all__").map(|(_, rest)| rest);
    let exported = exported.or(code.strip_prefix("__all__"));
    let exported = exported.and_then(|rest| rest.split_once('=')?.1.split([']', ')']).next());
    let is_public = |name: &&str| match exported {
        Some(list) => list.split(['"', '\'']).any(|listed| listed == *name),
        None => !name.starts_with('_') && *name != "main",
    };

    let mut all = Vec::new();
    let mut decorated = Vec::new();
    let mut follows_decorator = false;
    for found in function.captures_iter(code) {
        if let Some(name) = found.get(1) {
            all.push(name.as_str());
            if std::mem::take(&mut follows_decorator) {
                decorated.push(name.as_str());
            }
        }
        follows_decorator |= found.get(2).is_some();
    }

    let names = if decorated.is_empty() { all } else { decorated };
    names.into_iter().filter(is_public).collect()
}

/// Returns a digest of a file, or None if it cannot be read. It is the same with Windows line
/// endings, and covers the local modules that a Python file imports.
pub(super) fn fingerprint(file: &Path, import_roots: &[&Path]) -> Option<String> {
    Some(text::digest(read_with_imports(file, import_roots)?, 10))
}

/// Reads a file and, if it is Python, every module that it imports, directly or not, from its own
/// folder or from `import_roots`.
fn read_with_imports(file: &Path, import_roots: &[&Path]) -> Option<Vec<Vec<u8>>> {
    // `files` is both the queue and the set of files seen. `contents` has those that were read.
    let mut files = IndexSet::from([file.to_owned()]);
    let mut contents = Vec::new();

    while let Some(current) = files.get_index(contents.len()).cloned() {
        let mut code = std::fs::read(&current).ok()?;
        code.retain(|&byte| byte != b'\r');

        if current.extension().is_some_and(|it| it == "py") {
            let modules = imported_modules(&code);
            let own_folders = [file.parent(), current.parent()].into_iter().flatten();
            for folder in own_folders.chain(import_roots.iter().copied()) {
                for module in &modules {
                    files.extend(module_files(module, folder));
                }
            }
            for module in &modules {
                files.extend(relative_module_files(module, &current));
            }
        }
        contents.push(code);
    }
    Some(contents)
}

/// Returns the files below `folder` that could be the module with this dotted name.
pub(super) fn module_files(module: &str, folder: &Path) -> Vec<PathBuf> {
    let path = module.trim_matches('.').replace('.', "/");
    if path.is_empty() {
        return Vec::new();
    }

    let mut files = vec![
        folder.join(format!("{path}.py")),
        folder.join(path).join("__init__.py"),
    ];
    files.retain(|file| file.is_file());
    files
}

/// Returns the files that could be a module which `importer` names with leading dots.
fn relative_module_files(module: &str, importer: &Path) -> Vec<PathBuf> {
    let name = module.trim_start_matches('.');
    let dots = module.len() - name.len();

    match importer.ancestors().nth(dots) {
        Some(package) if dots > 0 && name.is_empty() => module_files("__init__", package),
        Some(package) if dots > 0 => module_files(name, package),
        _ => Vec::new(),
    }
}

/// Returns the dotted names that could be modules that `code` imports. For `from a import b`,
/// those are `a.b` and `a`. Those of a relative import begin with its dots.
fn imported_modules(code: &[u8]) -> Vec<String> {
    let Ok(import) = &*PYTHON_IMPORT else {
        return Vec::new();
    };

    let mut modules = Vec::new();
    for captures in import.captures_iter(code) {
        let group = |index| match captures.get(index) {
            Some(found) => String::from_utf8_lossy(found.as_bytes()).into_owned(),
            None => String::new(),
        };
        let package = group(1);
        let names = group(2);

        for name in names.split([',', ' ']) {
            if name.is_empty() || package.is_empty() || package.ends_with('.') {
                modules.push(format!("{package}{name}"));
            } else {
                modules.push(format!("{package}.{name}"));
            }
        }
        modules.push(package);
    }
    modules
}

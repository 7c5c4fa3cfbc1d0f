//! The local programs that a team runs: where they are, and fingerprints that change when their code does.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use indexmap::IndexSet;
use regex::bytes::Regex;
use serde_json::Value;

use super::{
    Action, ActionKind, Definition, Process, Program, Server, StepKind, Team, Template, ToolKind,
    Transport,
};
use crate::{os, text};

/// The extensions of source files. Other files that a command names are more likely its data, or its output.
const SOURCE: [&str; 14] = [
    "py", "js", "mjs", "cjs", "ts", "sh", "bash", "rb", "pl", "php", "lua", "jq", "awk", "yaml",
];
pub(super) const INTERPRETERS: [&str; 9] = [
    "sh", "bash", "dash", "zsh", "python", "python3", "node", "perl", "ruby",
];

static IMPORT: LazyLock<Result<Regex, regex::Error>> =
    LazyLock::new(|| Regex::new(r"(?m-u)^[ \t]*(?:from +([\w.]+) +)?import +\(?([\w., ]*)"));

impl Process {
    /// Each local program or source file that it names, as it is named and where it is.
    pub fn local_files(&self) -> Vec<(&str, PathBuf)> {
        let words = self.words();
        let is_source = |word: &&&str| {
            word.strip_prefix("./")
                .is_some_and(|name| !name.contains('.'))
                || is_script(word)
        };
        let super::ProcessEnv { folder, cwd, .. } = &self.process_env;
        let folders = [
            folder.clone(),
            folder.join(cwd.as_ref().map_or("", Template::source)),
        ];
        let named = words
            .iter()
            .filter(is_source)
            .chain(words.first().filter(|program| program.contains('/')))
            .filter(|word| !word.starts_with('/'));
        let modules = words
            .windows(2)
            .filter(|pair| pair[0] == "-m")
            .map(|pair| (pair[1], pair[1].replace('.', "/") + ".py"));
        let find = |(word, path): (_, String)| {
            Some((
                word,
                folders
                    .iter()
                    .map(|folder| folder.join(&path))
                    .find(|file| file.is_file())?,
            ))
        };
        named
            .map(|&word| (word, word.into()))
            .chain(modules)
            .filter_map(find)
            .collect()
    }

    /// The files that it runs, as opposed to those that it may read or write.
    fn code_files(&self) -> Vec<PathBuf> {
        let words = self.words();
        let runs_team_file = words.contains(&"crumb-agents");
        let is_code = |file: &PathBuf| match file.extension().and_then(|it| it.to_str()) {
            Some("yaml") => runs_team_file,
            Some(_) => true,
            None => os::is_executable(file) || words.iter().any(|word| INTERPRETERS.contains(word)),
        };

        let in_folder = |word: &str| {
            Path::new(word).starts_with(&self.process_env.folder) && Some(&word) == words.first()
        };
        let absolute = words
            .iter()
            .filter(|word| word.starts_with('/') && (is_script(word) || in_folder(word)))
            .map(PathBuf::from);
        self.local_files()
            .into_iter()
            .map(|(_, file)| file)
            .chain(absolute)
            .filter(is_code)
            .collect()
    }

    fn words(&self) -> Vec<&str> {
        match &self.program {
            Program::Command(words) => words.iter().map(Template::source).collect(),
            Program::Shell(script) => script
                .split(|c: char| c.is_whitespace() || "\"';|&()<>".contains(c))
                .collect(),
        }
    }

    /// The fingerprint of each of its local files, by name.
    pub fn fingerprints(&self) -> Value {
        self.local_files()
            .into_iter()
            .filter_map(|(word, file)| Some((word, fingerprint(&file)?)))
            .collect()
    }

    /// The program that it starts, or the script that it gives to an interpreter, if that does not exist.
    pub fn missing_program(&self, definition: &Definition) -> Option<&str> {
        let super::ProcessEnv { folder, cwd, env } = &self.process_env;
        let cwd = folder.join(cwd.as_ref().map_or(Some(""), as_written)?);

        let words: Vec<&str> = match &self.program {
            Program::Command(words) => words.iter().map_while(as_written).collect(),
            Program::Shell(script) => script
                .split_whitespace()
                .take_while(|word| is_plain_word(word))
                .collect(),
        };
        let (&program, arguments) = words.split_first()?;

        let is_found = match &self.program {
            Program::Command(_) if program.contains('/') => folder.join(program).is_file(),
            Program::Shell(_) if program.contains('/') => cwd.join(program).is_file(),
            Program::Command(_)
                if program != "crumb-agents" && env.iter().all(|(name, _)| name != "PATH") =>
            {
                let path = definition.child_environment.get("PATH")?;
                std::env::split_paths(path).any(|folder| folder.join(program).is_file())
            }
            // It may be a builtin of the shell, or be on a `PATH` of its own.
            _ => true,
        };
        if !is_found {
            return Some(program);
        }

        let script = arguments.first().copied().filter(|word| is_script(word))?;
        (INTERPRETERS.contains(&program) && !cwd.join(script).is_file()).then_some(script)
    }
}

fn is_script(word: &str) -> bool {
    word.rsplit_once('.')
        .is_some_and(|(_, extension)| SOURCE.contains(&extension))
}

/// None if a value of the run or of the environment is part of it.
fn as_written(word: &Template) -> Option<&str> {
    word.constant().filter(|text| *text == word.source())
}

/// A word that the shell takes as it is written.
fn is_plain_word(word: &str) -> bool {
    word.chars()
        .all(|c| c.is_alphanumeric() || "./_-".contains(c))
}

/// What a call runs on this machine.
enum Code<'a> {
    Process(&'a Process),
    Python(&'a Path),
}

impl Team {
    /// Changes when the local code behind an agent's tool or step does. None if it has no such code.
    pub fn programs_fingerprint(&self, agent: &str, tool: &str) -> Option<String> {
        let files = self
            .code_behind(agent, tool)
            .into_iter()
            .flat_map(|code| match code {
                Code::Process(process) => process.code_files(),
                Code::Python(file) => vec![file.to_owned()],
            });

        let fingerprints: Vec<_> = files.filter_map(|file| fingerprint(&file)).collect();
        (!fingerprints.is_empty()).then(|| text::digest(fingerprints, 16))
    }

    pub fn missing_program(&self, agent: &str, tool: &str) -> Option<&str> {
        self.code_behind(agent, tool)
            .into_iter()
            .find_map(|code| match code {
                Code::Process(process) => process.missing_program(&self.definition),
                Code::Python(_) => None,
            })
    }

    /// A folder that its tools work in, and that no longer exists.
    pub fn missing_folder(&self) -> Option<&Path> {
        let uses_workspace = self
            .all_tools()
            .any(|tool| matches!(tool.kind, ToolKind::BuiltIn(_)) && tool.acts_outside());
        let workspace = uses_workspace.then_some(&self.workspace);

        self.program_folders
            .iter()
            .chain(workspace)
            .map(PathBuf::as_path)
            .find(|folder| !folder.is_dir())
    }

    /// A name that the agent does not define itself belongs to one of its servers.
    fn code_behind(&self, agent: &str, name: &str) -> Vec<Code<'_>> {
        let Ok(agent) = self.find(agent).map(|id| &self[id]) else {
            return Vec::new();
        };

        if let Some(tool) = agent.tools.iter().find(|tool| tool.name() == name) {
            return tool
                .action()
                .and_then(|action| self.code_of_action(action))
                .into_iter()
                .collect();
        }
        let steps = agent
            .all_steps()
            .filter(|step| step.name == name)
            .filter_map(|step| match &step.kind {
                StepKind::Action { action, .. } => self.code_of_action(action),
                _ => None,
            });
        steps
            .chain(
                agent
                    .servers
                    .iter()
                    .filter_map(|used| code_of_server(&self.servers[used.server.0])),
            )
            .collect()
    }

    fn code_of_action<'a>(&'a self, action: &'a Action) -> Option<Code<'a>> {
        match &action.kind {
            ActionKind::Process(process) => Some(Code::Process(process)),
            ActionKind::Python { worker, .. } => code_of_server(&self.servers[worker.0]),
            ActionKind::Template(_) | ActionKind::Http(_) | ActionKind::A2a(_) => None,
        }
    }
}

fn code_of_server(server: &Server) -> Option<Code<'_>> {
    match &server.transport {
        Transport::Stdio(process) => Some(Code::Process(process)),
        Transport::Python(python) => Some(Code::Python(&python.file)),
        Transport::Http(_) => None,
    }
}

/// Covers the modules that a Python file imports from its own folder, and is the same with Windows line ends.
pub fn fingerprint(file: &Path) -> Option<String> {
    let (mut files, mut contents) = (IndexSet::from([file.to_owned()]), Vec::new());
    while let Some(next) = files.get_index(contents.len()).cloned() {
        let mut bytes = std::fs::read(&next).ok()?;
        bytes.retain(|&byte| byte != b'\r');
        if next.extension().is_some_and(|it| it == "py") {
            files.extend(
                [file, &next]
                    .iter()
                    .filter_map(|it| it.parent())
                    .flat_map(|folder| imported(&bytes, folder)),
            );
        }
        contents.push(bytes);
    }
    Some(text::digest(contents, 10))
}

fn imported(code: &[u8], folder: &Path) -> Vec<PathBuf> {
    let modules = IMPORT
        .iter()
        .flat_map(|import| import.captures_iter(code))
        .flat_map(|found| {
            let [from, names] = [1, 2].map(|at| {
                String::from_utf8_lossy(found.get(at).map_or(&[], |it| it.as_bytes())).into_owned()
            });
            names
                .split([',', ' '])
                .map(|name| format!("{from}.{name}"))
                .chain([from.clone()])
                .collect::<Vec<_>>()
        });
    let paths = modules
        .map(|module| module.trim_matches('.').replace('.', "/"))
        .filter(|path| !path.is_empty());
    paths
        .flat_map(|path| {
            [
                folder.join(format!("{path}.py")),
                folder.join(path).join("__init__.py"),
            ]
        })
        .filter(|file| file.is_file())
        .collect()
}

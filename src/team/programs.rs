//! The local programs that a team runs: where they are, and fingerprints that change when their
//! code does.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::helpers::{self, is_script};
use super::python::fingerprint;
use super::{
    Action, ActionKind, Definition, Process, ProcessEnv, Program, PythonModule, Server, StepKind,
    Team, Template, ToolKind, Transport,
};
use crate::{os, text};

/// The programs that run a script that is given as an argument.
pub(super) const INTERPRETERS: [&str; 9] = [
    "sh", "bash", "dash", "zsh", "python", "python3", "node", "perl", "ruby",
];

impl Process {
    /// Returns each existing program or source file that the command names by a relative path or
    /// by `-m module`, as (the word that names it, its path).
    pub fn local_files(&self) -> Vec<(&str, PathBuf)> {
        let words = self.words();
        let mut files = Vec::new();

        let sources = words
            .iter()
            .filter(|word| is_dot_slash_program(word) || is_script(word));
        let program_path = words.first().filter(|program| program.contains('/'));
        for &word in sources.chain(program_path) {
            if !word.starts_with('/')
                && let Some(file) = self.find_file(word)
            {
                files.push((word, file));
            }
        }

        for pair in words.windows(2) {
            if let ["-m", module] = *pair
                && let Some(file) = self.find_file(&(module.replace('.', "/") + ".py"))
            {
                files.push((module, file));
            }
        }
        files
    }

    /// Looks for a file in the defining file's folder, and then in the working folder.
    fn find_file(&self, relative_path: &str) -> Option<PathBuf> {
        let ProcessEnv { folder, cwd, .. } = &self.process_env;
        let working_folder = folder.join(cwd.as_ref().map_or("", Template::source));

        [folder, &working_folder]
            .into_iter()
            .map(|folder| folder.join(relative_path))
            .find(|file| file.is_file())
    }

    /// Returns the files that the command runs, as opposed to those that it may read or write.
    fn code_files(&self) -> Vec<PathBuf> {
        let words = self.words();

        let is_own_program = |word: &str| {
            Path::new(word).starts_with(&self.process_env.folder) && Some(&word) == words.first()
        };
        let relative_files = self.local_files().into_iter().map(|(_, file)| file);
        let absolute_files = words
            .iter()
            .filter(|word| word.starts_with('/') && (is_script(word) || is_own_program(word)))
            .map(PathBuf::from);

        let runs_team_file = words.contains(&"crumb-agents");
        let runs_interpreter = words.iter().any(|word| INTERPRETERS.contains(word));
        let is_code = |file: &PathBuf| match file.extension().and_then(OsStr::to_str) {
            Some("yaml") => runs_team_file,
            Some(_) => true,
            None => os::is_executable(file) || runs_interpreter,
        };

        relative_files
            .chain(absolute_files)
            .filter(is_code)
            .collect()
    }

    /// Returns the command's unexpanded words. A shell script is only roughly split into words.
    fn words(&self) -> Vec<&str> {
        match &self.program {
            Program::Command(words) => words.iter().map(Template::source).collect(),
            Program::Shell(script) => helpers::words(script).collect(),
        }
    }

    /// Returns a JSON object with the fingerprint of each local file, by the word that names it.
    pub fn fingerprints(&self) -> Value {
        self.local_files()
            .into_iter()
            .filter_map(|(word, file)| Some((word, fingerprint(&file, &[])?)))
            .collect()
    }

    /// Returns the command's program, or the script that it passes to an interpreter, if that does
    /// not exist. Returns None if both exist, or if that cannot be known before it runs.
    pub fn missing_program(&self, definition: &Definition) -> Option<&str> {
        let ProcessEnv { folder, cwd, env } = &self.process_env;
        let relative_cwd = match cwd {
            Some(cwd) => literal_text(cwd)?,
            None => "",
        };
        let cwd = folder.join(relative_cwd);

        let words = self.leading_literal_words();
        let (&program, arguments) = words.split_first()?;

        let sets_own_path = env.iter().any(|(name, _)| name == "PATH");
        let is_found = match &self.program {
            Program::Command(_) if program.contains('/') => folder.join(program).is_file(),
            Program::Shell(_) if program.contains('/') => cwd.join(program).is_file(),
            Program::Command(_) if program != "crumb-agents" && !sets_own_path => {
                let path = definition.child_environment.get("PATH")?;
                std::env::split_paths(path).any(|folder| folder.join(program).is_file())
            }
            // It may be a builtin of the shell, or be on a `PATH` of its own.
            _ => true,
        };
        if !is_found {
            return Some(program);
        }

        // These flags take no value, so the script may follow them.
        let script = *arguments
            .iter()
            .find(|word| !["-u", "-B", "-eu"].contains(word))?;
        let runs_script = is_script(script) && INTERPRETERS.contains(&program);
        if runs_script && !cwd.join(script).is_file() {
            return Some(script);
        }
        None
    }

    /// Returns the command's words up to the first one that a template or the shell would expand.
    fn leading_literal_words(&self) -> Vec<&str> {
        match &self.program {
            Program::Command(words) => words.iter().map_while(literal_text).collect(),
            Program::Shell(script) => script
                .split_whitespace()
                .take_while(|word| is_plain_word(word))
                .collect(),
        }
    }
}

/// Returns whether `word` is a relative path with no extension, such as `./build`.
fn is_dot_slash_program(word: &str) -> bool {
    word.strip_prefix("./")
        .is_some_and(|name| !name.contains('.'))
}

/// Returns a template's text, or None if a value from the run or the environment is part of it.
fn literal_text(word: &Template) -> Option<&str> {
    word.constant().filter(|text| *text == word.source())
}

/// Returns whether the shell takes `word` as it is written.
fn is_plain_word(word: &str) -> bool {
    word.chars()
        .all(|c| c.is_alphanumeric() || "./_-".contains(c))
}

/// What a call runs on this machine.
enum LocalCode<'a> {
    Process(&'a Process),
    Python(&'a PythonModule),
}

impl Team {
    /// Returns a digest that changes when the local code behind an agent's tool or step does, or
    /// None if there is no such code.
    pub fn programs_fingerprint(&self, agent: &str, tool: &str) -> Option<String> {
        let mut fingerprints = Vec::new();
        for code in self.code_behind(agent, tool) {
            match code {
                LocalCode::Process(process) => {
                    let line = process.words().join(" ");
                    let files =
                        helpers::with_helpers(process.code_files(), &line, &process.process_env);
                    fingerprints.extend(files.iter().filter_map(|file| fingerprint(file, &[])));
                }
                LocalCode::Python(module) => {
                    let own_file = Vec::from_iter(module.file().map(PathBuf::from));
                    let files = helpers::with_helpers(own_file, "", &module.process_env);
                    fingerprints.extend(
                        files
                            .iter()
                            .skip(1)
                            .filter_map(|file| fingerprint(file, &[])),
                    );
                    fingerprints.extend(module.fingerprint());
                }
            }
        }

        (!fingerprints.is_empty()).then(|| text::digest(fingerprints, 16))
    }

    /// Returns a program that an agent's tool or step needs and that does not exist.
    pub fn missing_program(&self, agent: &str, tool: &str) -> Option<&str> {
        self.code_behind(agent, tool)
            .into_iter()
            .find_map(|code| match code {
                LocalCode::Process(process) => process.missing_program(&self.definition),
                LocalCode::Python(_) => None,
            })
    }

    /// Returns a folder that the team's tools work in and that no longer exists.
    pub fn missing_folder(&self) -> Option<&Path> {
        let uses_workspace = self
            .all_tools()
            .any(|tool| matches!(tool.kind, ToolKind::BuiltIn(_)) && tool.may_have_side_effects());
        let workspace = uses_workspace.then_some(&self.workspace);

        self.program_folders
            .iter()
            .chain(workspace)
            .map(PathBuf::as_path)
            .find(|folder| !folder.is_dir())
    }

    /// Returns the local code behind an agent's tool or step called `name`. A name that is not one
    /// of the agent's own tools may belong to any of its servers, so their code is included.
    fn code_behind(&self, agent: &str, name: &str) -> Vec<LocalCode<'_>> {
        let mut code = Vec::new();
        let Ok(agent_id) = self.find(agent) else {
            return code;
        };
        let agent = &self[agent_id];

        if let Some(tool) = agent.tools.iter().find(|tool| tool.name() == name) {
            if let Some(action) = tool.action() {
                code.extend(self.code_of_action(action));
            }
            return code;
        }

        for step in agent.all_steps().filter(|step| step.name == name) {
            if let StepKind::Action { action, .. } = &step.kind {
                code.extend(self.code_of_action(action));
            }
        }
        for server_use in &agent.servers {
            code.extend(code_of_server(&self.servers[server_use.server.0]));
        }
        code
    }

    fn code_of_action<'a>(&'a self, action: &'a Action) -> Option<LocalCode<'a>> {
        match &action.kind {
            ActionKind::Process(process) => Some(LocalCode::Process(process)),
            ActionKind::Python { worker, .. } => code_of_server(&self.servers[worker.0]),
            ActionKind::Template(_)
            | ActionKind::Http(_)
            | ActionKind::A2a(_)
            | ActionKind::Function(_)
            | ActionKind::Search(_)
            | ActionKind::LoadSkill(_) => None,
        }
    }
}

fn code_of_server(server: &Server) -> Option<LocalCode<'_>> {
    match &server.transport {
        Transport::Stdio(process) => Some(LocalCode::Process(process)),
        Transport::Python(python) => Some(LocalCode::Python(python)),
        Transport::Http(_) => None,
    }
}

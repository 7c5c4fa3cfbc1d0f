//! Loads `python` actions. Functions of one file, with the same `env` and `cwd`, share a worker
//! process.

use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;

use super::Loader;
use super::templates::TemplateVars;
use crate::team::python::{module_files, public_functions};
use crate::team::{
    ActionKind, DEFAULT_TIMEOUT, Injection, PerTool, PythonModule, PythonSource, Server, ServerId,
    Tool, Transport,
};
use crate::text;
use crate::yaml::{Node, Span};

/// A Python process that serves the functions of one file.
pub(super) struct Worker {
    /// Identifies the worker, and is the same in every run.
    name: String,
    /// Where the first action that needs it names its function.
    span: Span,
    python: PythonModule,
}

/// Returns whether an entry of an agent's `tools` names a Python file and no function in it.
pub(super) fn names_whole_file(entry: &Node) -> bool {
    entry
        .get("python")
        .is_some_and(|target| !target.text().contains(':'))
}

/// Returns the file that `module` names: by a path, or by a dotted name below `folder` or its
/// `src`. Returns None for a dotted name that is not there.
fn module_file(module: &str, span: &Span) -> Option<PathBuf> {
    let folder = span.folder();
    if module.ends_with(".py") || module.contains('/') {
        return Some(folder.join(module).components().collect());
    }

    let mut files = module_files(module, folder);
    files.extend(module_files(module, &folder.join("src")));
    files.into_iter().next()
}

/// Returns the file and the name of the function that a tool's definition runs, if it runs one.
fn function_of(tool: &Node) -> Option<(PathBuf, &str)> {
    let target = tool.get("python")?;
    let (module, function) = target.text().rsplit_once(':')?;
    Some((module_file(module, &target.span)?, function))
}

impl Loader<'_> {
    /// Loads a tool for each public function of the file that `entry` names, with the entry's
    /// settings. `siblings` are the entries of the same list.
    ///
    /// A function that has a definition of its own is left out, as that may guard it.
    pub(super) fn tools_of_python_file(
        &mut self,
        entry: &Node,
        siblings: &[Node],
    ) -> Vec<Arc<Tool>> {
        self.refuse(
            entry,
            ["name", "description", "parameters", "set"],
            "python: FILE",
        );
        let Some(target) = entry.get("python") else {
            return Vec::new();
        };

        let file = module_file(target.text(), &target.span).unwrap_or_else(|| target.path());
        let Some(source) = self.read_file(&target.with_text(&file.to_string_lossy())) else {
            return Vec::new();
        };
        let mut functions = public_functions(&source.text);
        if functions.is_empty() {
            let help = "name one as `file.py:function`";
            self.problems
                .add(&target.span, "this file defines no public function", help);
        }

        let top_level = self.declared.tools.values().map(|(_, tool)| tool);
        for (other_file, function) in top_level.chain(siblings).filter_map(function_of) {
            if other_file == file {
                functions.shift_remove(function);
            }
        }

        let mut tools = Vec::new();
        for function in functions {
            let target = target.with_text(&format!("{}:{function}", target.text()));
            let definition = entry.entries().iter().map(|(key, value)| match key.text() {
                "python" => (key.clone(), target.clone()),
                _ => (key.clone(), value.clone()),
            });

            if let Some(tool) = self.tool(None, &entry.with_entries(definition)) {
                tools.push(Arc::new(Tool {
                    is_from_whole_file: true,
                    ..Arc::unwrap_or_clone(tool)
                }));
            }
        }
        tools
    }

    /// Loads an action whose `target` is `file.py:function` or `package.module:function`, and adds
    /// the function to its worker.
    pub(super) fn python(&mut self, action: &Node, target: &Node) -> Option<ActionKind> {
        let (source, function) = self.python_target(target)?;
        let injections = self.injections(action);

        let process_env = self.process_env(action, TemplateVars::default());
        self.check_shareable(target, process_env.templates());

        let name = self.worker_name(action, &source);
        let index = match self.workers.iter().position(|worker| worker.name == name) {
            Some(index) => index,
            None => {
                let python = PythonModule {
                    source,
                    functions: IndexMap::new(),
                    process_env,
                };
                self.workers.push(Worker {
                    name,
                    span: target.span.clone(),
                    python,
                });
                self.workers.len() - 1
            }
        };
        let functions = &mut self.workers[index].python.functions;
        if functions
            .get(function)
            .is_some_and(|known| *known != injections)
        {
            let message = format!("`{function}` is used elsewhere with another `inject`");
            self.problems
                .add(&target.span, message, "give each use the same one");
        }
        functions.insert(function.into(), injections);

        Some(ActionKind::Python {
            worker: ServerId(self.declared.servers.len() + index),
            function: function.into(),
        })
    }

    /// Splits `file.py:name` or `package.module:name` into the module and the name.
    fn python_target<'n>(&mut self, target: &'n Node) -> Option<(PythonSource, &'n str)> {
        let parts = target.text().rsplit_once(':');
        let Some((module, name)) = parts.filter(|(_, name)| !name.is_empty()) else {
            let help = "write `file.py:function`. Only an agent's `tools` can take a whole file";
            self.problems
                .add(&target.span, "this names no function", help);
            return None;
        };
        Some((self.python_source(module, &target.span), name))
    }

    /// Loads an action's `inject`.
    fn injections(&mut self, action: &Node) -> Vec<Injection> {
        let mut injections = Vec::new();
        for (parameter, target) in action.entries_of("inject") {
            if let Some((source, name)) = self.python_target(target) {
                injections.push(Injection {
                    parameter: parameter.text().into(),
                    source,
                    name: name.into(),
                });
            }
        }
        injections
    }

    /// Finds a module. A dotted name that is no local file is left for the interpreter to import.
    fn python_source(&mut self, module: &str, span: &Span) -> PythonSource {
        let Some(file) = module_file(module, span) else {
            return PythonSource::Installed(module.into());
        };

        if !file.is_file() {
            let message = format!("there is no file {}", text::display_path(&file));
            let help = "a path is relative to the file that names it";
            self.problems.add(span, message, help);
        }
        self.programs.push(file.clone());
        PythonSource::File(file)
    }

    /// Returns the name of a module's worker: its path relative to the team file, or its dotted
    /// name, with a digest of the action's `env` and `cwd` if it has either.
    fn worker_name(&self, action: &Node, source: &PythonSource) -> String {
        let mut settings = String::new();
        for key in ["env", "cwd"] {
            if let Some(value) = action.get(key) {
                settings.push_str(&value.json().to_string());
            }
        }

        let team_folder = self.root.span.folder();
        let module = match source {
            PythonSource::File(file) => file
                .strip_prefix(team_folder)
                .unwrap_or(file)
                .to_string_lossy(),
            PythonSource::Installed(name) => name.into(),
        };
        if settings.is_empty() {
            module.into_owned()
        } else {
            format!("{module}#{}", text::digest([settings], 4))
        }
    }

    /// Turns the workers into servers, whose ids follow those of the declared servers.
    pub(super) fn take_python_workers(&mut self) -> Vec<Arc<Server>> {
        let first_id = self.declared.servers.len();

        let mut servers = Vec::new();
        for (index, worker) in self.workers.drain(..).enumerate() {
            servers.push(Arc::new(Server {
                id: ServerId(first_id + index),
                name: worker.name,
                span: worker.span,
                transport: Transport::Python(worker.python),
                timeout: DEFAULT_TIMEOUT,
                only: None,
                depends_on: Vec::new(),
                approval: PerTool::default(),
                approval_timeout: None,
                idempotent: PerTool::default(),
                bind: Vec::new(),
                set: Vec::new(),
                resources: false,
                written: serde_json::Value::Null,
            }));
        }
        servers
    }
}

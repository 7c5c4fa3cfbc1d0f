//! Loads `python` actions. Functions of one file, with the same `env` and `cwd`, share a worker
//! process.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Loader;
use super::templates::TemplateVars;
use crate::team::{ActionKind, DEFAULT_TIMEOUT, PerTool, PythonFile, Server, ServerId, Transport};
use crate::text;
use crate::yaml::{Node, Span};

/// A Python process that serves the functions of one file.
pub(super) struct Worker {
    /// Identifies the worker, and is the same in every run.
    name: String,
    /// Where the first action that needs it names its function.
    span: Span,
    python: PythonFile,
}

impl Loader<'_> {
    /// Loads an action whose `target` is `file.py:function`, and adds the function to its worker.
    pub(super) fn python(&mut self, action: &Node, target: &Node) -> Option<ActionKind> {
        let Some((written_path, function)) = target
            .text()
            .rsplit_once(':')
            .filter(|(_, function)| !function.is_empty())
        else {
            self.problems.add(
                &target.span,
                "this names no function",
                "write `file.py:function`",
            );
            return None;
        };

        let file: PathBuf = target
            .span
            .folder()
            .join(written_path)
            .components()
            .collect();
        if !file.is_file() {
            self.problems.add(
                &target.span,
                format!("there is no file {}", text::display_path(&file)),
                "a path is relative to the file that names it",
            );
        }
        self.programs.push(file.clone());

        let process_env = self.process_env(action, TemplateVars::default());
        self.check_shareable(target, process_env.templates());

        let name = self.worker_name(action, &file);
        let index = match self.workers.iter().position(|worker| worker.name == name) {
            Some(index) => index,
            None => {
                let python = PythonFile {
                    file,
                    functions: Vec::new(),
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
        if !functions.iter().any(|known| known == function) {
            functions.push(function.into());
        }

        Some(ActionKind::Python {
            worker: ServerId(self.declared.servers.len() + index),
            function: function.into(),
        })
    }

    /// Returns the name of the worker for `file`: its path relative to the team file, with a digest
    /// of the action's `env` and `cwd` if it has either.
    fn worker_name(&self, action: &Node, file: &Path) -> String {
        let mut settings = String::new();
        for key in ["env", "cwd"] {
            if let Some(value) = action.get(key) {
                settings.push_str(&value.json().to_string());
            }
        }

        let team_folder = self.root.span.folder();
        let relative = file.strip_prefix(team_folder).unwrap_or(file).display();
        if settings.is_empty() {
            relative.to_string()
        } else {
            format!("{relative}#{}", text::digest([settings], 4))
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
                approval: PerTool::default(),
                idempotent: PerTool::default(),
                bind: Vec::new(),
                resources: false,
                written: serde_json::Value::Null,
            }));
        }
        servers
    }
}

//! `python` actions. Functions of one file, with the same `env` and `cwd`, share a worker.

use std::sync::Arc;

use super::Loader;
use super::texts::Sees;
use crate::team::{ActionKind, DEFAULT_TIMEOUT, PythonFile, Server, ServerId, Transport};
use crate::text;
use crate::yaml::{Node, Span};

pub(super) struct Worker {
    /// What tells it from the others, in any run.
    name: String,
    span: Span,
    python: PythonFile,
}

impl Loader<'_> {
    pub(super) fn python(&mut self, action: &Node, target: &Node) -> Option<ActionKind> {
        let Some((written, function)) = target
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
        let file: std::path::PathBuf = target.span.folder().join(written).components().collect();
        if !file.is_file() {
            self.problems.add(
                &target.span,
                format!("there is no file {}", text::shown(&file)),
                "a path is relative to the file that names it",
            );
        }
        self.programs.push(file.clone());
        let process_env = self.process_env(action, Sees::default());
        self.check_shareable(target, process_env.templates());
        let settings = ["env", "cwd"]
            .map(|key| {
                action
                    .get(key)
                    .map(|value| value.json().to_string())
                    .unwrap_or_default()
            })
            .concat();
        let relative = file
            .strip_prefix(self.root.span.folder())
            .unwrap_or(&file)
            .display();
        let name = if settings.is_empty() {
            relative.to_string()
        } else {
            format!("{relative}#{}", text::digest([settings], 4))
        };
        let index = self
            .workers
            .iter()
            .position(|worker| worker.name == name)
            .unwrap_or_else(|| {
                self.workers.push(Worker {
                    name,
                    span: target.span.clone(),
                    python: PythonFile {
                        file,
                        functions: Vec::new(),
                        process_env,
                    },
                });
                self.workers.len() - 1
            });
        let functions = &mut self.workers[index].python.functions;
        if !functions.iter().any(|known| known == function) {
            functions.push(function.into());
        }
        Some(ActionKind::Python {
            worker: ServerId(self.declared.servers.len() + index),
            function: function.into(),
        })
    }

    /// The workers, as servers that follow those which the team declares.
    pub(super) fn workers(&mut self) -> Vec<Arc<Server>> {
        let server = |(Worker { name, span, python }, id): (Worker, usize)| {
            let (only, approval, idempotent, bind, resources, written) = Default::default();
            let (id, transport) = (ServerId(id), Transport::Python(python));
            Arc::new(Server {
                id,
                name,
                span,
                transport,
                timeout: DEFAULT_TIMEOUT,
                only,
                approval,
                idempotent,
                bind,
                resources,
                written,
            })
        };
        self.workers
            .drain(..)
            .zip(self.declared.servers.len()..)
            .map(server)
            .collect()
    }
}

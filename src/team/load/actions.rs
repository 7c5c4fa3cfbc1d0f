//! Loads actions, which tools, hooks, guardrails, filters and steps all share.

use std::path::PathBuf;
use std::sync::Arc;

use minijinja::value::Serde;
use serde_json::{Value, json};

use super::Loader;
use super::substitution::TextKind;
use super::templates::TemplateVars;
use crate::team::{Action, ActionKind, DEFAULT_TIMEOUT, NameRef, Program, grammar};
use crate::yaml::{self, Node};

impl Loader<'_> {
    /// Loads an action from a mapping, or from a bare template where the grammar allows one.
    pub(super) fn action(
        &mut self,
        node: &Node,
        template_vars: TemplateVars,
    ) -> Option<Arc<Action>> {
        let (kind, body) = if node.is_map() {
            self.one_of(node, node, &grammar::ACTION_KINDS)?
        } else {
            ("template", node)
        };
        self.action_of_kind(node, kind, body, template_vars)
    }

    /// Loads an action whose kind is known. `kind_key` is the key of `node` that names the kind,
    /// such as `http`, and `body` is that key's value.
    pub(super) fn action_of_kind(
        &mut self,
        node: &Node,
        kind_key: &str,
        body: &Node,
        template_vars: TemplateVars,
    ) -> Option<Arc<Action>> {
        let data = node.get("data").and_then(|data| self.data(data));
        let template_vars = TemplateVars {
            has_data: node.get("data").is_some(),
            ..template_vars
        };

        if kind_key != "python" {
            self.refuse(node, ["inject"], kind_key);
        }

        let kind = match kind_key {
            "template" => {
                self.refuse(node, ["env", "cwd"], kind_key);
                ActionKind::Template(self.value_template(body, TextKind::Prose, template_vars))
            }
            "command" => {
                let words = self.command(body, &[], template_vars);
                ActionKind::Process(self.process(node, Program::Command(words), template_vars))
            }
            "sh" => {
                let script = self.shell_script(body);
                ActionKind::Process(self.process(node, script, template_vars))
            }
            "http" => {
                self.refuse(node, ["env", "cwd"], kind_key);
                ActionKind::Http(self.http(body, template_vars)?.into())
            }
            "a2a" => {
                self.refuse(node, ["env", "cwd"], kind_key);
                ActionKind::A2a(self.http(body, template_vars)?.into())
            }
            "function" => {
                self.refuse(node, ["env", "cwd", "data"], kind_key);
                let function = NameRef {
                    name: body.text().into(),
                    span: body.span.clone(),
                };
                self.functions.push((self.owner.clone(), function));
                ActionKind::Function(body.text().into())
            }
            "search" => {
                self.refuse(node, ["env", "cwd", "data"], kind_key);
                ActionKind::Search(self.search(node, body))
            }
            "python" => {
                self.refuse(node, ["data"], kind_key);
                self.python(node, body)?
            }
            _ => unreachable!("`{kind_key}` is in `ACTION_KINDS`, and has no loader"),
        };

        // A recording is stale once any of these entries changes.
        let mut written = Vec::new();
        for (key, value) in node.entries() {
            if [kind_key, "results", "inject", "env", "cwd"].contains(&key.text()) {
                written.push((key.text(), value.json()));
            }
        }
        if let Some(env) = self.root.get("env")
            && matches!(kind, ActionKind::Process(_) | ActionKind::Python { .. })
        {
            written.push(("the team's env", env.json()));
        }
        if let Some(data) = &data
            && !matches!(kind, ActionKind::Template(_))
        {
            written.push(("data", json!(data)));
        }

        let timeout = node.get("timeout").and_then(Node::duration);
        Some(Arc::new(Action {
            kind,
            written: Value::from_iter(written),
            span: node.span.clone(),
            depends_on: self.depends_on(node),
            data,
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
        }))
    }

    /// Loads the `depends_on` of an action or a server. A misspelt path would never seem to change.
    pub(super) fn depends_on(&mut self, node: &Node) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for entry in node.items_of("depends_on") {
            let path: PathBuf = entry.path().components().collect();
            if !path.exists() && self.definition.is_from_disk {
                let message = format!(
                    "there is no file or folder {}",
                    crate::text::display_path(&path)
                );
                self.problems.add(
                    &entry.span,
                    message,
                    "a path is relative to the file that names it",
                );
            }
            paths.push(path);
        }
        paths
    }

    /// Loads an action's `data`, which is either inline or `{file: path}`.
    fn data(&mut self, node: &Node) -> Option<minijinja::Value> {
        let json = match node.entries() {
            [(key, path)] if key.text() == "file" && path.is_scalar() => self.data_file(path)?,
            _ => node.json(),
        };
        Some(Serde(json).into())
    }

    /// Reads a JSON or YAML data file.
    fn data_file(&mut self, path: &Node) -> Option<Value> {
        let source = self.read_file(path)?;

        let lowercase_path = path.text().to_lowercase();
        if lowercase_path.ends_with(".csv") || lowercase_path.ends_with(".tsv") {
            let help = "save it as JSON or YAML, or look rows up with a `python` or `command` tool";
            self.problems
                .add(&path.span, "`data` does not read CSV", help);
            return None;
        }

        let root = yaml::parse(&source, &mut self.problems)?;
        Some(root.json())
    }
}

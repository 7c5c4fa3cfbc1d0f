//! `permissions` and `workspace`.

use std::path::PathBuf;
use std::sync::Arc;

use super::Loader;
use super::texts::Use;
use crate::team::{BuiltInTool, Mode, NameRef, Permissions, Role, Rule};
use crate::text;
use crate::yaml::Node;

impl Loader<'_> {
    pub(super) fn permissions(&mut self, owner: &Node) -> Permissions {
        let Some(node) = owner.get("permissions") else {
            return Permissions::default();
        };
        let mut rules = |key| {
            node.items_of(key)
                .iter()
                .filter_map(|rule| self.rule(rule))
                .collect()
        };
        Permissions {
            allow: rules("allow"),
            ask: rules("ask"),
            deny: rules("deny"),
            mode: node.get("mode").and_then(|mode| Mode::named(mode.text())),
            shell_network: node.is_set("shell_network"),
            shell_reads: node
                .items_of("shell_reads")
                .iter()
                .map(|path| self.place(path))
                .collect(),
            allow_unsandboxed: node.is_set("allow_unsandboxed"),
        }
    }

    fn rule(&mut self, node: &Node) -> Option<Arc<Rule>> {
        let help = "write a tool's name, or one of `read_file(src/**)`, `shell(git diff *)` and `web_fetch(example.com)`";
        let rule = Rule::parse(node.text())
            .map_err(|why| {
                self.problems
                    .add(&node.span, format!("this rule cannot match: {why}"), help)
            })
            .ok()?;
        if BuiltInTool::named(&rule.tool).is_none() {
            self.named_tools.push(NameRef {
                name: rule.tool.clone(),
                span: node.span.clone(),
            });
        }
        Some(rule.into())
    }

    fn place(&mut self, node: &Node) -> PathBuf {
        node.span
            .folder()
            .join(self.constant(node, Use::Setting(Role::Target)))
    }

    pub(super) fn workspace(&mut self, root: &Node) -> PathBuf {
        let Some(node) = root
            .get("workspace")
            .filter(|_| self.definition.options.workspace.is_none())
        else {
            return self
                .definition
                .options
                .workspace
                .clone()
                .unwrap_or_else(|| self.definition.workspace.clone());
        };
        let named = self.place(node);
        named
            .canonicalize()
            .ok()
            .filter(|folder| folder.is_dir())
            .unwrap_or_else(|| {
                self.problems.add(
                    &node.span,
                    format!("there is no folder {}", text::shown(&named)),
                    "make it, or name another with --workspace",
                );
                named
            })
    }
}

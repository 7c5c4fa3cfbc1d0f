//! Loads `permissions` and `workspace`.

use std::path::PathBuf;
use std::sync::Arc;

use super::Loader;
use super::substitution::TextKind;
use crate::team::{BuiltInTool, Mode, NameRef, Permissions, Role, Rule};
use crate::text;
use crate::yaml::Node;

impl Loader<'_> {
    /// Loads the `permissions` of `owner`, which is the team file or an agent.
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
                .map(|path| self.path_setting(path))
                .collect(),
            allow_unsandboxed: node.is_set("allow_unsandboxed"),
        }
    }

    /// Parses one rule, and records the tool that it names for the check that it exists.
    fn rule(&mut self, node: &Node) -> Option<Arc<Rule>> {
        let help = "write a tool's name, or one of `read_file(src/**)`, `shell(git diff \
                    *)` and `web_fetch(example.com)`";
        let rule = match Rule::parse(node.text()) {
            Ok(rule) => rule,
            Err(reason) => {
                let message = format!("this rule cannot match: {reason}");
                self.problems.add(&node.span, message, help);
                return None;
            }
        };
        if BuiltInTool::named(&rule.tool).is_none() {
            self.named_tools.push(NameRef {
                name: rule.tool.clone(),
                span: node.span.clone(),
            });
        }
        Some(rule.into())
    }

    /// Substitutes `${ }` in a path, and resolves it against the folder of the file that holds it.
    fn path_setting(&mut self, node: &Node) -> PathBuf {
        node.span
            .folder()
            .join(self.constant(node, TextKind::Setting(Role::Target)))
    }

    /// Returns the folder that the team works in: `--workspace`, or else the file's `workspace`, or
    /// else the definition's default.
    pub(super) fn workspace(&mut self, root: &Node) -> PathBuf {
        if let Some(workspace) = &self.definition.options.workspace {
            return workspace.clone();
        }
        let Some(node) = root.get("workspace") else {
            return self.definition.workspace.clone();
        };

        let path = self.path_setting(node);
        if let Ok(folder) = path.canonicalize()
            && folder.is_dir()
        {
            return folder;
        }

        let message = format!("there is no folder {}", text::display_path(&path));
        self.problems
            .add(&node.span, message, "make it, or name another");
        path
    }
}

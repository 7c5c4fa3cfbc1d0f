//! Actions, wherever they stand.

use std::sync::Arc;

use minijinja::value::Serde;

use super::Loader;
use super::texts::{Sees, Use};
use crate::team::programs::INTERPRETERS;
use crate::team::{
    Action, ActionKind, DEFAULT_TIMEOUT, NameRef, Process, ProcessEnv, Program, Role, Template,
    grammar,
};
use crate::yaml::{self, Node};

const PLACE: Use = Use::Setting(Role::Target);

impl Loader<'_> {
    /// An action as a mapping, or a bare template where the grammar allows one.
    pub(super) fn action(&mut self, node: &Node, sees: Sees) -> Option<Arc<Action>> {
        let (kind, body) = if node.is_map() {
            self.one_of(node, node, &grammar::ACTION_KINDS)?
        } else {
            ("template", node)
        };
        self.action_of_kind(node, kind, body, sees)
    }

    pub(super) fn action_of_kind(
        &mut self,
        node: &Node,
        kind: &str,
        body: &Node,
        sees: Sees,
    ) -> Option<Arc<Action>> {
        let data = node.get("data").and_then(|data| self.data(data));
        let sees = Sees {
            data: node.get("data").is_some(),
            ..sees
        };
        let own_keys = [kind, "env", "cwd"];
        let kind = match kind {
            "template" => {
                self.refuse(node, ["env", "cwd"], kind);
                ActionKind::Template(self.value_template(body, Use::Prose, sees))
            }
            "command" => {
                let words = self.command(body, &[], sees);
                ActionKind::Process(self.process(node, Program::Command(words), sees))
            }
            "sh" => {
                let script = self.shell_script(body);
                ActionKind::Process(self.process(node, script, sees))
            }
            "http" => {
                self.refuse(node, ["env", "cwd"], kind);
                ActionKind::Http(self.http(body, sees)?.into())
            }
            "a2a" => {
                self.refuse(node, ["env", "cwd"], kind);
                ActionKind::A2a(self.http(body, sees)?.into())
            }
            _ => {
                self.refuse(node, ["data"], kind);
                self.python(node, body)?
            }
        };
        let timeout = node
            .get("timeout")
            .and_then(Node::duration)
            .unwrap_or(DEFAULT_TIMEOUT);
        let keys = node
            .entries()
            .iter()
            .filter(|(key, _)| own_keys.contains(&key.text()));
        let table = data
            .as_ref()
            .filter(|_| !matches!(kind, ActionKind::Template(_)))
            .map(|data| ("data", serde_json::json!(data)));
        let written = keys
            .map(|(key, value)| (key.text(), value.json()))
            .chain(table)
            .collect();
        Some(Arc::new(Action {
            kind,
            written,
            span: node.span.clone(),
            data,
            timeout,
        }))
    }

    fn data(&mut self, node: &Node) -> Option<minijinja::Value> {
        let json = match node.entries() {
            [(key, path)] if key.text() == "file" && path.is_scalar() => {
                let source = self.read(path)?;
                let is_sheet = [".csv", ".tsv"]
                    .iter()
                    .any(|ending| path.text().to_lowercase().ends_with(ending));
                if is_sheet {
                    let help = "save it as JSON or YAML, or look rows up with a `python` or `command` tool";
                    self.problems
                        .add(&path.span, "`data` does not read CSV", help);
                    return None;
                }
                yaml::parse(&source, &mut self.problems)?.json()
            }
            _ => node.json(),
        };
        Some(Serde(json).into())
    }

    pub(super) fn process(&mut self, node: &Node, program: Program, sees: Sees) -> Process {
        let process = Process {
            program,
            process_env: self.process_env(node, sees),
        };
        self.program_folders
            .push(process.process_env.folder.clone());
        if let Some(missing) = process.missing_program(&self.definition) {
            let span = node
                .get("command")
                .or(node.get("sh"))
                .unwrap_or(node)
                .span
                .clone();
            self.missing_programs.push(NameRef {
                name: missing.into(),
                span,
            });
        }
        self.programs
            .extend(process.local_files().into_iter().map(|(_, file)| file));
        process
    }

    pub(super) fn process_env(&mut self, node: &Node, sees: Sees) -> ProcessEnv {
        let variable = |(name, value): &(Node, Node)| {
            (
                name.text().to_owned(),
                self.template(value, Use::Setting(Role::Passed), sees),
            )
        };
        ProcessEnv {
            env: node.entries_of("env").iter().map(variable).collect(),
            folder: node.span.folder().to_owned(),
            cwd: node.get("cwd").map(|cwd| self.template(cwd, PLACE, sees)),
        }
    }

    fn shell_script(&mut self, script: &Node) -> Program {
        let starts_value = |rest: &str| {
            ["args", "vars", "data", "workspace"]
                .iter()
                .any(|name| rest.trim_start().starts_with(name))
        };
        if script.text().split("{{").skip(1).any(starts_value) {
            let help = "read an argument as \"$ARG_NAME\", and pass other values through `env:`";
            self.problems.add(
                &script.span,
                "`{{ }}` is never pasted into a shell script",
                help,
            );
        }
        Program::Shell(script.text().into())
    }

    /// A list of words, or one string that is split into words before anything is substituted.
    pub(super) fn command(&mut self, node: &Node, more: &[Node], sees: Sees) -> Vec<Template> {
        let mut words = Vec::new();
        if node.is_list() || !more.is_empty() {
            words.extend(
                node.items()
                    .iter()
                    .chain(more)
                    .map(|word| self.template(word, PLACE, sees)),
            );
        } else {
            let split = split_words(node.text()).unwrap_or_default();
            if split
                .iter()
                .any(|word| ["|", "||", "&&", ";", ">", ">>", "<", "2>&1"].contains(&word.as_str()))
            {
                self.problems.add(
                    &node.span,
                    "`command` runs one program, with no shell",
                    "use `sh:` for pipes and redirection",
                );
            }
            words.extend(
                split
                    .iter()
                    .map(|word| self.template_at(&node.span, word, PLACE, sees)),
            );
        }
        self.check_values_stay_data(node, &words);
        words
    }

    fn check_values_stay_data(&mut self, node: &Node, words: &[Template]) {
        let Some(program) = words.first() else {
            return self.problems.add(
                &node.span,
                "the command is empty, or a quote is not closed",
                "write it as a list of words",
            );
        };
        if program.is_steered() {
            self.problems.add(
                &node.span,
                "a model may not choose the program to run",
                "name the program, and pass the value as an argument",
            );
        }
        let runs_code = |flag: &Template| ["-c", "-e", "-ec", "-lc"].contains(&flag.source());
        if INTERPRETERS.contains(&program.source().rsplit('/').next().unwrap_or(""))
            && words
                .windows(2)
                .find(|pair| runs_code(&pair[0]))
                .is_some_and(|pair| pair[1].is_steered())
        {
            let help = "pass the value as a later argument, or use `sh:` and read \"$ARG_NAME\"";
            self.problems
                .add(&node.span, "this would run a model's text as code", help);
        }
    }
}

/// Splits as a shell would, but keeps each `{{ }}` and `${ }` in one piece.
fn split_words(line: &str) -> Option<Vec<String>> {
    const HELD: char = '\u{e000}';
    let (mut masked, mut held, mut rest) = (String::new(), Vec::new(), line);
    while let Some((start, close)) = [("{{", "}}"), ("${", "}")]
        .iter()
        .filter_map(|(open, close)| {
            Some((
                rest.find(open)
                    .filter(|&at| !rest[at..].starts_with("${{"))?,
                close,
            ))
        })
        .min()
    {
        let end = start + rest[start..].find(close)? + close.len();
        masked.extend([&rest[..start], HELD.encode_utf8(&mut [0; 4])]);
        held.push(&rest[start..end]);
        rest = &rest[end..];
    }
    let mut held = held.into_iter();
    let restore = |word: String| {
        word.split(HELD)
            .map(str::to_owned)
            .reduce(|left, right| left + held.next().unwrap_or("") + &right)
    };
    shlex::split(&(masked + rest))?
        .into_iter()
        .map(restore)
        .collect()
}

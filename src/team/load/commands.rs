//! Loads the programs that actions and MCP servers run: `command`, `sh`, `env` and `cwd`.

use super::Loader;
use super::substitution::TextKind;
use super::templates::TemplateVars;
use crate::team::programs::INTERPRETERS;
use crate::team::{NameRef, Process, ProcessEnv, Program, Role, Template};
use crate::yaml::Node;

/// The kind of text in a command's words and its `cwd`, which decide what runs and where.
const TARGET_SETTING: TextKind = TextKind::Setting(Role::Target);
/// Words that only a shell understands.
const SHELL_OPERATORS: [&str; 8] = ["|", "||", "&&", ";", ">", ">>", "<", "2>&1"];
/// The flags after which an interpreter takes its next argument as code.
const CODE_FLAGS: [&str; 4] = ["-c", "-e", "-ec", "-lc"];

impl Loader<'_> {
    /// Builds the process that runs `program`, and records the files that it depends on.
    pub(super) fn process(
        &mut self,
        node: &Node,
        program: Program,
        template_vars: TemplateVars,
    ) -> Process {
        let process = Process {
            program,
            process_env: self.process_env(node, template_vars),
        };

        self.program_folders
            .push(process.process_env.folder.clone());
        if let Some(missing) = process.missing_program(&self.definition) {
            let program_node = node.get("command").or(node.get("sh")).unwrap_or(node);
            let program = NameRef {
                name: missing.into(),
                span: program_node.span.clone(),
            };
            self.missing_programs.push((self.owner.clone(), program));
        }
        for (_, file) in process.local_files() {
            self.programs.push(file);
        }

        process
    }

    /// Loads the `env` and `cwd` of an action or a server. Its own `env` goes over the team's.
    pub(super) fn process_env(&mut self, node: &Node, template_vars: TemplateVars) -> ProcessEnv {
        let root = self.root.clone();
        let entries = root.entries_of("env").iter().chain(node.entries_of("env"));
        let variable = |(name, value): &(Node, Node)| {
            let value = self.template(value, TextKind::Setting(Role::Passed), template_vars);
            (name.text().to_owned(), value)
        };

        ProcessEnv {
            env: entries.map(variable).collect(),
            folder: node.span.folder().to_owned(),
            cwd: node
                .get("cwd")
                .map(|cwd| self.template(cwd, TARGET_SETTING, template_vars)),
        }
    }

    /// Loads an `sh` script. It is never rendered, so what looks like a template is reported.
    pub(super) fn shell_script(&mut self, script: &Node) -> Program {
        let starts_with_template_var = |rest: &str| {
            ["args", "vars", "state.", "data", "workspace"]
                .iter()
                .any(|name| rest.trim_start().starts_with(name))
        };
        if script
            .text()
            .split("{{")
            .skip(1)
            .any(starts_with_template_var)
        {
            let help = "read an argument as \"$ARG_NAME\", and pass other values through `env:`";
            self.problems.add(
                &script.span,
                "`{{ }}` is never pasted into a shell script",
                help,
            );
        }

        Program::Shell(script.text().into())
    }

    /// Loads a command's words from a list, or from one string that is split into words before
    /// anything is substituted. `extra_args` follow them; if there are any, a string is not split.
    pub(super) fn command(
        &mut self,
        node: &Node,
        extra_args: &[Node],
        template_vars: TemplateVars,
    ) -> Vec<Template> {
        let mut words = Vec::new();
        if node.is_list() || !extra_args.is_empty() {
            for word in node.items().iter().chain(extra_args) {
                words.push(self.template(word, TARGET_SETTING, template_vars));
            }
        } else {
            let split = split_words(node.text()).unwrap_or_default();
            if split
                .iter()
                .any(|word| SHELL_OPERATORS.contains(&word.as_str()))
            {
                self.problems.add(
                    &node.span,
                    "`command` runs one program, with no shell",
                    "use `sh:` for pipes and redirection",
                );
            }
            for word in &split {
                words.push(self.template_at(&node.span, word, TARGET_SETTING, template_vars));
            }
        }

        self.check_no_code_injection(node, &words);
        words
    }

    /// Reports an empty command, and one in which a model's text would be the program or its code.
    fn check_no_code_injection(&mut self, node: &Node, words: &[Template]) {
        let Some(program) = words.first() else {
            self.problems.add(
                &node.span,
                "the command is empty, or a quote is not closed",
                "write it as a list of words",
            );
            return;
        };
        if program.depends_on_input() {
            self.problems.add(
                &node.span,
                "a model may not choose the program to run",
                "name the program, and pass the value as an argument",
            );
        }

        let program_name = program.source().rsplit('/').next().unwrap_or("");
        if !INTERPRETERS.contains(&program_name) {
            return;
        }

        let flag_and_code = words
            .windows(2)
            .find(|pair| CODE_FLAGS.contains(&pair[0].source()));
        if let Some([_, code]) = flag_and_code
            && code.depends_on_input()
        {
            let help = "pass the value as a later argument, or use `sh:` and read \"$ARG_NAME\"";
            self.problems
                .add(&node.span, "this would run a model's text as code", help);
        }
    }
}

/// Splits a line as a shell would, but keeps each `{{ }}` and `${ }` in one piece. Returns None if
/// a quote or a substitution is not closed.
fn split_words(line: &str) -> Option<Vec<String>> {
    /// A private-use character that hides a substitution from the splitter.
    const PLACEHOLDER: char = '\u{e000}';

    let mut masked = String::new();
    let mut substitutions = Vec::new();
    let mut rest = line;
    while let Some((start, closer)) = next_substitution(rest) {
        let end = start + rest[start..].find(closer)? + closer.len();
        masked.push_str(&rest[..start]);
        masked.push(PLACEHOLDER);
        substitutions.push(&rest[start..end]);
        rest = &rest[end..];
    }
    masked.push_str(rest);

    let mut substitutions = substitutions.into_iter();
    let mut words = Vec::new();
    for masked_word in shlex::split(&masked)? {
        let mut word = String::new();
        for character in masked_word.chars() {
            if character == PLACEHOLDER {
                word.push_str(substitutions.next().unwrap_or(""));
            } else {
                word.push(character);
            }
        }
        words.push(word);
    }
    Some(words)
}

/// Returns the offset at which the first `{{ }}` or `${ }` opens, and the delimiter that closes it.
/// `${{` is a dollar sign before a `{{ }}`.
fn next_substitution(text: &str) -> Option<(usize, &'static str)> {
    let find = |(opener, closer): (&str, &'static str)| {
        let start = text.find(opener)?;
        if text[start..].starts_with("${{") {
            None
        } else {
            Some((start, closer))
        }
    };
    [("{{", "}}"), ("${", "}")]
        .into_iter()
        .filter_map(find)
        .min()
}

//! Tools that an agent gets by naming them, and what a model is told about each.

use serde_json::{Map, json};

use super::{Schema, Signature};

/// A tool that this program implements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuiltInTool {
    /// Asks the user a question and waits for the answer.
    AskUser,
    /// Reads a text file or an image.
    ReadFile,
    /// Creates or overwrites a file.
    WriteFile,
    /// Replaces a piece of a file.
    EditFile,
    /// Lists files by name.
    Glob,
    /// Searches inside files.
    Grep,
    /// Runs a shell command in the workspace.
    Shell,
    /// Fetches a web page as Markdown.
    WebFetch,
}

/// A parameter's name, type and description. One whose name ends in `?` is optional.
type Parameter = (&'static str, &'static str, &'static str);

const PATH: Parameter = ("path", "string", "Relative to the workspace.");
const FOLDER: Parameter = (
    "path?",
    "string",
    "Where to search. Default: the whole workspace.",
);

/// Each tool with its name, description and parameters. The order must be that of [`BuiltInTool`]'s
/// variants, which index this table.
const SPECS: [(BuiltInTool, &str, &str, &[Parameter]); 8] = [
    (
        BuiltInTool::AskUser,
        "ask_user",
        "Ask the user a question and wait for the answer. Use it only when you cannot go on \
         without one.",
        &[("question", "string", "One clear question.")],
    ),
    (
        BuiltInTool::ReadFile,
        "read_file",
        "Read a text file, with line numbers, or look at an image.",
        &[
            PATH,
            ("offset?", "integer", "The first line, from 1."),
            ("limit?", "integer", "How many lines. Default 2000."),
        ],
    ),
    (
        BuiltInTool::WriteFile,
        "write_file",
        "Create a file, or replace all of one.",
        &[PATH, ("content", "string", "The whole file.")],
    ),
    (
        BuiltInTool::EditFile,
        "edit_file",
        "Replace one piece of a file.",
        &[
            PATH,
            (
                "old_string",
                "string",
                "Exact text that the file holds once.",
            ),
            ("new_string", "string", "What takes its place."),
            ("replace_all?", "boolean", "Replace it everywhere."),
        ],
    ),
    (
        BuiltInTool::Glob,
        "glob",
        "List files by name.",
        &[
            ("pattern", "string", "For example *.py or src/**/*.rs"),
            FOLDER,
        ],
    ),
    (
        BuiltInTool::Grep,
        "grep",
        "Search inside files. Gives file:line:text.",
        &[
            ("pattern", "string", "A regular expression."),
            FOLDER,
            ("glob?", "string", "Only such files, for example *.py"),
            ("ignore_case?", "boolean", "Ignore case."),
        ],
    ),
    (
        BuiltInTool::Shell,
        "shell",
        "Run a command with /bin/sh in the workspace. Gives its output.",
        &[
            ("command", "string", "The command."),
            ("timeout?", "integer", "Seconds. Default 120, at most 600."),
        ],
    ),
    (
        BuiltInTool::WebFetch,
        "web_fetch",
        "Fetch a web page as Markdown.",
        &[("url", "string", "An http or https address.")],
    ),
];

impl BuiltInTool {
    /// Returns the name of every built-in tool.
    pub fn names() -> impl Iterator<Item = &'static str> + Clone {
        SPECS.iter().map(|(_, name, ..)| *name)
    }

    /// Returns the built-in tool called `name`, or None if there is none.
    pub fn named(name: &str) -> Option<Self> {
        SPECS
            .iter()
            .find(|(_, known, ..)| *known == name)
            .map(|(tool, ..)| *tool)
    }

    /// Returns whether a call may run twice, which is so for the tools that change nothing.
    pub fn is_idempotent(self) -> bool {
        !matches!(self, Self::WriteFile | Self::EditFile | Self::Shell)
    }

    /// Returns what a model is told about the tool.
    pub(super) fn signature(self) -> Signature {
        let (_, name, description, parameters) = SPECS[self as usize];

        let mut properties = Map::new();
        let mut required = Vec::new();
        for &(parameter, json_type, description) in parameters {
            let schema = json!({"type": json_type, "description": description});
            properties.insert(parameter.trim_end_matches('?').into(), schema);
            if !parameter.ends_with('?') {
                required.push(parameter.to_owned());
            }
        }

        Signature {
            name: name.into(),
            description: description.into(),
            parameters: Schema::of_properties(properties, required),
        }
    }
}

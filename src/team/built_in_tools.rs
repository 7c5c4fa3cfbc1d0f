//! Tools that an agent gets by naming them, and what a model is told about each.

use serde_json::{Map, json};

use super::{Schema, Signature};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuiltInTool {
    AskUser,
    ReadFile,
    WriteFile,
    EditFile,
    Glob,
    Grep,
    Shell,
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

/// In the order of [`BuiltInTool`].
const ALL: [(BuiltInTool, &str, &str, &[Parameter]); 8] = [
    (
        BuiltInTool::AskUser,
        "ask_user",
        "Ask the user a question and wait for the answer. Use it only when you cannot go on without one.",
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
    pub fn names() -> impl Iterator<Item = &'static str> + Clone {
        ALL.iter().map(|(_, name, ..)| *name)
    }

    pub fn named(name: &str) -> Option<Self> {
        ALL.iter()
            .find(|(_, known, ..)| *known == name)
            .map(|(tool, ..)| *tool)
    }

    /// Whether it only looks.
    pub fn is_idempotent(self) -> bool {
        !matches!(self, Self::WriteFile | Self::EditFile | Self::Shell)
    }

    pub(super) fn signature(self) -> Signature {
        let (_, name, description, parameters) = ALL[self as usize];
        let property = |(name, kind, description): &Parameter| {
            (
                name.trim_end_matches('?').into(),
                json!({"type": kind, "description": description}),
            )
        };
        let required = parameters
            .iter()
            .filter(|(name, ..)| !name.ends_with('?'))
            .map(|(name, ..)| name.to_string());
        let parameters = Schema::of_properties(
            parameters.iter().map(property).collect::<Map<_, _>>(),
            required.collect(),
        );
        Signature {
            name: name.into(),
            description: description.into(),
            parameters,
        }
    }
}

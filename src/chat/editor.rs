//! The line editor: history with search, multi-line input, and completion.

use std::io::IsTerminal;

use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::error::ReadlineError;
use rustyline::history::MemHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{
    Behavior, Cmd, CompletionType, Config, Context, Helper, Highlighter, Hinter, KeyCode, KeyEvent,
    Modifiers,
};

use super::commands::COMMANDS;
use crate::error::Error;
use crate::{os, text};

/// Completes commands, agent names and paths, and continues a line that ends with a backslash.
#[derive(Default, Helper, Highlighter, Hinter)]
struct InputHelper {
    agents: Vec<String>,
    files: FilenameCompleter,
}

impl Completer for InputHelper {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        context: &Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        match line[..cursor].split_once(' ') {
            None if line.starts_with('/') => {
                let names = COMMANDS.iter().map(|(name, ..)| *name);
                Ok((0, candidates(names, &line[..cursor])))
            }
            Some((command @ "/agent", prefix)) => {
                let names = self.agents.iter().map(String::as_str);
                Ok((command.len() + 1, candidates(names, prefix)))
            }
            Some(("/attach" | "/save-test", _)) => self.files.complete(line, cursor, context),
            _ => Ok((0, Vec::new())),
        }
    }
}

/// Returns the words that begin with `prefix`, ignoring case.
fn candidates<'a>(words: impl Iterator<Item = &'a str>, prefix: &str) -> Vec<Pair> {
    let prefix = prefix.to_lowercase();
    words
        .filter(|word| word.to_lowercase().starts_with(&prefix))
        .map(|word| Pair {
            display: word.into(),
            replacement: word.into(),
        })
        .collect()
}

impl Validator for InputHelper {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        Ok(if context.input().ends_with('\\') {
            ValidationResult::Incomplete
        } else {
            ValidationResult::Valid(None)
        })
    }
}

/// The source of a chat's input.
/// It holds `None` if stdin is not a terminal, whose lines are then read without editing.
pub(super) struct Editor(Option<rustyline::Editor<InputHelper, MemHistory>>);

fn input_error(error: impl std::fmt::Display) -> Error {
    Error::usage(format!("cannot read the input: {error}"))
}

impl Editor {
    /// Creates an editor whose history begins with the given messages.
    pub fn new(history: &[String]) -> Result<Self, Error> {
        if !std::io::stdin().is_terminal() {
            return Ok(Self(None));
        }

        let config = Config::builder()
            .behavior(Behavior::PreferTerm)
            .completion_type(CompletionType::List)
            .auto_add_history(true)
            .build();
        let mut editor =
            rustyline::Editor::with_history(config, MemHistory::new()).map_err(input_error)?;
        editor.bind_sequence(KeyEvent(KeyCode::Enter, Modifiers::ALT), Cmd::Newline);

        for line in history {
            let _ = editor.add_history_entry(text::printable(line));
        }
        Ok(Self(Some(editor)))
    }

    /// Reads a line, prompting with the name of the agent that is listening.
    /// Returns an empty line on Ctrl-C, and `None` at the end of the input.
    pub async fn read(
        &mut self,
        listening: &str,
        agents: impl Iterator<Item = &String>,
    ) -> Result<Option<String>, Error> {
        let Some(mut editor) = self.0.take() else {
            return read_piped_line().await;
        };
        editor.set_helper(Some(InputHelper {
            agents: agents.map(|name| text::printable(name).into()).collect(),
            ..InputHelper::default()
        }));
        let prompt = format!("{}> ", text::printable(listening));

        // Restores the terminal even if this future is dropped while the editor is reading.
        let _saved_modes = os::TerminalModes::save();
        let reading = tokio::task::spawn_blocking(move || (editor.readline(&prompt), editor));
        let (line, editor) = reading.await.map_err(input_error)?;
        self.0 = Some(editor);

        match line {
            Ok(line) => Ok(Some(line.replace("\\\n", "\n"))),
            Err(ReadlineError::Interrupted) => Ok(Some(String::new())),
            Err(ReadlineError::Eof) => Ok(None),
            Err(error) => Err(input_error(error)),
        }
    }
}

/// Reads a line of stdin, without any byte order mark. Returns `None` at the end of the input.
async fn read_piped_line() -> Result<Option<String>, Error> {
    let reading = tokio::task::spawn_blocking(|| std::io::stdin().lines().next());
    match reading.await.map_err(input_error)? {
        Some(Ok(line)) => Ok(Some(line.trim_start_matches('\u{feff}').into())),
        Some(Err(error)) => Err(input_error(error)),
        None => Ok(None),
    }
}

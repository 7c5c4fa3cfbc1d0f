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

#[derive(Default, Helper, Highlighter, Hinter)]
struct Assistant {
    agents: Vec<String>,
    files: FilenameCompleter,
}

impl Completer for Assistant {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        context: &Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let (words, start): (Vec<&str>, _) = match line[..cursor].split_once(' ') {
            None if line.starts_with('/') => (COMMANDS.iter().map(|(name, ..)| *name).collect(), 0),
            Some((command @ "/agent", _)) => (
                self.agents.iter().map(String::as_str).collect(),
                command.len() + 1,
            ),
            Some(("/attach" | "/save-test", _)) => {
                return self.files.complete(line, cursor, context);
            }
            _ => return Ok((0, Vec::new())),
        };
        let fitting = words.into_iter().filter(|word| {
            word.to_lowercase()
                .starts_with(&line[start..cursor].to_lowercase())
        });
        Ok((
            start,
            fitting
                .map(|word| Pair {
                    display: word.into(),
                    replacement: word.into(),
                })
                .collect(),
        ))
    }
}

impl Validator for Assistant {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        Ok(if context.input().ends_with('\\') {
            ValidationResult::Incomplete
        } else {
            ValidationResult::Valid(None)
        })
    }
}

/// Nothing, if the input is not a terminal: its lines are then read as they are.
pub(super) struct Editor(Option<rustyline::Editor<Assistant, MemHistory>>);

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::usage(format!("cannot read the input: {error}"))
}

impl Editor {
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
            rustyline::Editor::with_history(config, MemHistory::new()).map_err(unreadable)?;
        editor.bind_sequence(KeyEvent(KeyCode::Enter, Modifiers::ALT), Cmd::Newline);
        history
            .iter()
            .for_each(|line| drop(editor.add_history_entry(text::printable(line))));
        Ok(Self(Some(editor)))
    }

    /// Nothing, at the end of the input.
    pub async fn read(
        &mut self,
        listening: &str,
        agents: impl Iterator<Item = &String>,
    ) -> Result<Option<String>, Error> {
        let Some(mut editor) = self.0.take() else {
            let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next())
                .await
                .map_err(unreadable)?;
            return Ok(line
                .transpose()
                .map_err(unreadable)?
                .map(|line| line.trim_start_matches('\u{feff}').into()));
        };
        editor.set_helper(Some(Assistant {
            agents: agents.map(|name| text::printable(name).into()).collect(),
            ..Assistant::default()
        }));
        let (prompt, _modes) = (
            format!("{}> ", text::printable(listening)),
            os::TerminalModes::save(),
        );
        let (line, editor) =
            tokio::task::spawn_blocking(move || (editor.readline(&prompt), editor))
                .await
                .map_err(unreadable)?;
        self.0 = Some(editor);
        match line {
            Ok(line) => Ok(Some(line.replace("\\\n", "\n"))),
            Err(ReadlineError::Interrupted) => Ok(Some(String::new())),
            Err(ReadlineError::Eof) => Ok(None),
            Err(error) => Err(unreadable(error)),
        }
    }
}

//! `.env` files, read as python-dotenv reads them.
//!
//! The Rust crates follow the shell instead: they expand `$word`, and refuse a value with a
//! space or a lone quote.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::error::{Cause, Error};
use crate::text;

/// The parsed contents of a `.env` file.
#[derive(Default)]
pub struct EnvFile {
    /// The variables by name, with `${NAME}` references expanded.
    pub values: HashMap<String, String>,
    /// The numbers of the lines that could not be parsed. Their text is not kept, as it may hold
    /// keys.
    pub skipped_lines: Vec<usize>,
}

/// Returns the nearest `.env` at or above `folder`, without leaving its repository. Returns None
/// if there is none, or if it is another user's.
pub fn nearest(folder: &Path) -> Option<PathBuf> {
    let ends_search =
        |folder: &&Path| folder.join(".env").is_file() || folder.join(".git").exists();
    let file = folder.ancestors().find(ends_search)?.join(".env");

    let is_usable = file.is_file() && crate::os::is_trusted(&file);
    is_usable.then_some(file)
}

impl EnvFile {
    /// Reads and parses the file at `path`. A malformed line is skipped, and is not an error.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let contents = text::read_file(path).map_err(|error| {
            Error::definition(format!("cannot read {}: {error}", text::display_path(path)))
                .caused_by(Cause::UnreadableEnvFile)
        })?;
        Ok(Self::parse(&contents, |name| std::env::var(name).ok()))
    }

    /// Parses `contents`. In a `${NAME}` reference, `process_value` takes precedence over the
    /// file's earlier lines.
    fn parse(contents: &str, process_value: impl Fn(&str) -> Option<String>) -> Self {
        let mut file = Self::default();
        let mut rest = contents.trim_start();
        let mut line_number = 1 + lines_consumed(contents, rest);

        while !rest.is_empty() {
            let statement_start = rest;
            match parse_statement(&mut rest) {
                Ok(Some((name, value))) => {
                    let value = expand(&value, |name| {
                        process_value(name).or_else(|| file.values.get(name).cloned())
                    });
                    file.values.insert(name.into(), value);
                }
                Ok(None) => {}
                Err(Malformed) => file.skipped_lines.push(line_number),
            }

            take_until(&mut rest, |c| c == '\n');
            rest = rest.trim_start();
            line_number += lines_consumed(statement_start, rest);
        }
        file
    }
}

/// Counts the line breaks in `text` before its suffix `rest`.
fn lines_consumed(text: &str, rest: &str) -> usize {
    text[..text.len() - rest.len()].matches('\n').count()
}

/// The error for a statement that cannot be parsed.
struct Malformed;

/// Consumes `NAME=value` from the start of `rest`. Returns None for a comment. A name alone has an
/// empty value.
fn parse_statement<'a>(rest: &mut &'a str) -> Result<Option<(&'a str, String)>, Malformed> {
    if let Some(after) = rest.strip_prefix("export")
        && after.starts_with(is_blank)
    {
        *rest = after.trim_start_matches(is_blank);
    }
    if rest.starts_with('#') {
        return Ok(None);
    }

    let name = parse_name(rest)?;
    *rest = rest.trim_start_matches(is_blank);
    let value = match rest.strip_prefix('=') {
        Some(after) => {
            *rest = after;
            parse_value(rest)?
        }
        None => String::new(),
    };

    let trailing = rest.trim_start_matches(is_blank);
    if !trailing.is_empty() && !trailing.starts_with(['#', '\n']) {
        return Err(Malformed);
    }
    Ok(Some((name, value)))
}

/// Consumes a variable's name, which may be in single quotes.
fn parse_name<'a>(rest: &mut &'a str) -> Result<&'a str, Malformed> {
    let (name, after) = match rest.strip_prefix('\'') {
        Some(quoted) => quoted.split_once('\'').ok_or(Malformed)?,
        None => {
            let end = rest.find(|c: char| c == '=' || c == '#' || c.is_whitespace());
            rest.split_at(end.unwrap_or(rest.len()))
        }
    };
    if name.is_empty() {
        return Err(Malformed);
    }

    *rest = after;
    Ok(name)
}

/// Consumes what follows the `=`: a quoted value, or the rest of the line.
fn parse_value(rest: &mut &str) -> Result<String, Malformed> {
    let trimmed = rest.trim_start_matches(is_blank);
    if trimmed.starts_with(['"', '\'']) {
        *rest = trimmed;
        return parse_quoted_value(rest);
    }

    // A `#` begins a comment only after a space.
    let line = take_until(rest, |c| c == '\n');
    let comment = line
        .match_indices('#')
        .find(|&(index, _)| line[..index].ends_with(char::is_whitespace));
    let value = match comment {
        Some((index, _)) => &line[..index],
        None => line,
    };
    Ok(value.trim().into())
}

/// Consumes a quoted value, which may span lines. A backslash that begins no escape stays, as in a
/// Windows path.
fn parse_quoted_value(rest: &mut &str) -> Result<String, Malformed> {
    let mut characters = rest.chars();
    let quote = characters.next().ok_or(Malformed)?;
    let mut value = String::new();

    loop {
        match characters.next().ok_or(Malformed)? {
            '\\' => {
                let escaped = characters.next().ok_or(Malformed)?;
                match unescape(escaped, quote) {
                    Some(c) => value.push(c),
                    None => value.extend(['\\', escaped]),
                }
            }
            c if c == quote => break,
            c => value.push(c),
        }
    }

    *rest = characters.as_str();
    Ok(value)
}

/// Returns what `escaped` means after a backslash inside `quote`, or None if it is no escape.
fn unescape(escaped: char, quote: char) -> Option<char> {
    match (quote, escaped) {
        (_, '\\' | '\'') | ('"', '"') => Some(escaped),
        ('"', 'a') => Some('\x07'),
        ('"', 'b') => Some('\x08'),
        ('"', 'f') => Some('\x0c'),
        ('"', 'n') => Some('\n'),
        ('"', 'r') => Some('\r'),
        ('"', 't') => Some('\t'),
        ('"', 'v') => Some('\x0b'),
        _ => None,
    }
}

/// Replaces `${NAME}` and `${NAME:-default}`. Any other `$` is text.
fn expand(mut text: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    let mut expanded = String::new();

    while let Some((before, after)) = text.split_once("${")
        && let Some((inside, rest)) = after.split_once('}')
    {
        let (name, default) = inside.split_once(":-").unwrap_or((inside, ""));
        expanded.push_str(before);
        if name.contains(':') {
            expanded.push_str("${");
            text = after;
        } else {
            expanded.push_str(&value_of(name).unwrap_or_else(|| default.into()));
            text = rest;
        }
    }
    expanded + text
}

/// Returns whether `c` is whitespace within a line.
fn is_blank(c: char) -> bool {
    c.is_whitespace() && c != '\n'
}

/// Consumes and returns the text before the first character for which `is_end` holds.
fn take_until<'a>(rest: &mut &'a str, is_end: impl Fn(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(is_end).unwrap_or(rest.len()));
    *rest = after;
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_write_them() {
        for (line, value) in [
            ("V=pa$sword1", "pa$sword1"),
            ("V = Corner Bakery  # the name", "Corner Bakery"),
            ("export V=baker's#1", "baker's#1"),
            (r"V=C:\new\table", r"C:\new\table"),
            (r#"V=["rye","spelt"]"#, r#"["rye","spelt"]"#),
            ("V=\"two\nlines\\t\" # note", "two\nlines\t"),
            (r"V='it\'s \n'", r"it's \n"),
            ("V= # nothing", ""),
            ("A=1\nV=${A}${REAL}${UNSET}${UNSET:-x}$A", "1realx$A"),
        ] {
            let file = EnvFile::parse(line, |name| (name == "REAL").then(|| "real".into()));
            assert_eq!(file.values["V"], value, "{line}");
        }
    }

    #[test]
    fn a_line_that_cannot_be_read_costs_no_other() {
        let file = EnvFile::parse("\nA=1\nsome words\n\nB=\"open\nC=3", |_| None);

        assert_eq!(file.skipped_lines, [3, 5]);
        assert_eq!(
            file.values,
            [("A".into(), "1".into()), ("C".into(), "3".into())].into()
        );
    }
}

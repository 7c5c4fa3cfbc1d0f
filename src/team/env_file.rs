//! `.env` files, read as python-dotenv reads them.
//!
//! The Rust crates follow the shell instead: they expand `$word`, and refuse a value with a space or a lone quote.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::text;

#[derive(Default)]
pub struct EnvFile {
    pub values: HashMap<String, String>,
    /// The numbers of the lines that could not be read. The lines themselves may hold keys.
    pub skipped_lines: Vec<usize>,
}

/// The nearest `.env` at or above `folder`, inside its repository, unless it is another user's.
pub fn nearest(folder: &Path) -> Option<PathBuf> {
    let folder = folder
        .ancestors()
        .find(|folder| folder.join(".env").is_file() || folder.join(".git").exists())?;
    let file = folder.join(".env");
    (file.is_file() && crate::os::is_trusted(&file)).then_some(file)
}

impl EnvFile {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let contents = text::read_file(path).map_err(|error| {
            Error::definition(format!(
                "cannot read {}: {error}\nFix it, or skip it with --no-env.",
                text::shown(path)
            ))
        })?;
        Ok(Self::parse(&contents, |name| std::env::var(name).ok()))
    }

    fn parse(contents: &str, real_value: impl Fn(&str) -> Option<String>) -> Self {
        let mut file = Self::default();
        let mut rest = contents.trim_start();
        let mut line = 1 + contents[..contents.len() - rest.len()]
            .matches('\n')
            .count();

        while !rest.is_empty() {
            let start = rest;
            match statement(&mut rest) {
                Ok(Some((name, value))) => {
                    let value = expand(&value, |name| {
                        real_value(name).or_else(|| file.values.get(name).cloned())
                    });
                    file.values.insert(name.into(), value);
                }
                Ok(None) => {}
                Err(Malformed) => file.skipped_lines.push(line),
            }

            take_until(&mut rest, |c| c == '\n');
            rest = rest.trim_start();
            line += start[..start.len() - rest.len()].matches('\n').count();
        }
        file
    }
}

struct Malformed;

/// Reads `NAME=value` from the start of `rest`. None for a comment. A name alone has an empty value.
fn statement<'a>(rest: &mut &'a str) -> Result<Option<(&'a str, String)>, Malformed> {
    if let Some(after) = rest
        .strip_prefix("export")
        .filter(|after| after.starts_with(is_blank))
    {
        *rest = after.trim_start_matches(is_blank);
    }
    if rest.starts_with('#') {
        return Ok(None);
    }

    let name = name(rest)?;
    *rest = rest.trim_start_matches(is_blank);
    let value = match rest.strip_prefix('=') {
        Some(after) => {
            *rest = after;
            value(rest)?
        }
        None => String::new(),
    };

    let after = rest.trim_start_matches(is_blank);
    if !after.is_empty() && !after.starts_with(['#', '\n']) {
        return Err(Malformed);
    }
    Ok(Some((name, value)))
}

fn name<'a>(rest: &mut &'a str) -> Result<&'a str, Malformed> {
    let (name, after) = match rest.strip_prefix('\'') {
        Some(quoted) => quoted.split_once('\'').ok_or(Malformed)?,
        None => rest.split_at(
            rest.find(|c: char| c == '=' || c == '#' || c.is_whitespace())
                .unwrap_or(rest.len()),
        ),
    };
    if name.is_empty() {
        return Err(Malformed);
    }

    *rest = after;
    Ok(name)
}

fn value(rest: &mut &str) -> Result<String, Malformed> {
    let trimmed = rest.trim_start_matches(is_blank);
    if trimmed.starts_with(['"', '\'']) {
        *rest = trimmed;
        return quoted_value(rest);
    }

    // A `#` begins a comment only after a space.
    let line = take_until(rest, |c| c == '\n');
    let comment = line
        .match_indices('#')
        .find(|&(at, _)| line[..at].ends_with(char::is_whitespace));
    Ok(comment.map_or(line, |(at, _)| &line[..at]).trim().into())
}

/// It may span lines. A backslash that begins no escape stays, as in a Windows path.
fn quoted_value(rest: &mut &str) -> Result<String, Malformed> {
    const CONTROLS: [(char, char); 8] = [
        ('"', '"'),
        ('a', '\x07'),
        ('b', '\x08'),
        ('f', '\x0c'),
        ('n', '\n'),
        ('r', '\r'),
        ('t', '\t'),
        ('v', '\x0b'),
    ];

    let mut characters = rest.chars();
    let quote = characters.next().ok_or(Malformed)?;
    let mut value = String::new();

    loop {
        match characters.next().ok_or(Malformed)? {
            '\\' => {
                let escaped = characters.next().ok_or(Malformed)?;
                match CONTROLS
                    .iter()
                    .find(|(letter, _)| quote == '"' && *letter == escaped)
                {
                    Some((_, control)) => value.push(*control),
                    None if escaped == '\\' || escaped == '\'' => value.push(escaped),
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

fn is_blank(c: char) -> bool {
    c.is_whitespace() && c != '\n'
}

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

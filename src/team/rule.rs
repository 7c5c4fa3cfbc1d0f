//! One permission rule, such as `shell(git diff *)`: how it is parsed, and what it matches.

use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};
use serde::Serialize;
use wildmatch::WildMatch;

use super::BuiltInTool;
use super::shell_line::{plain_words, possible_commands};

/// An entry of an `allow`, `ask` or `deny` list.
#[derive(Serialize)]
pub struct Rule {
    /// The rule as the team file has it.
    pub written: String,
    /// The tool's name, which may contain wildcards.
    #[serde(skip)]
    pub tool: String,
    /// The part in parentheses, or None if the rule is about every call.
    #[serde(skip)]
    pattern: Option<Pattern>,
}

/// The pattern of a rule on a built-in tool.
enum Pattern {
    Path {
        /// Matches the path itself.
        exact: GlobMatcher,
        /// Matches everything below the path.
        descendants: GlobMatcher,
        /// Whether its last component has no wildcard, or starts with `.env`.
        is_explicit: bool,
    },
    /// A wildcard pattern for a command's words, joined by single spaces.
    Command(String),
    /// Wildcard patterns for a URL's host, and for its path with the query.
    Site { host: String, path: String },
}

/// What a call would touch, which rules are matched against.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// A tool as a whole, by its name.
    Tool(&'a str),
    /// A path to read, relative to the workspace.
    Read(&'a Path),
    /// A path to write, relative to the workspace.
    Write(&'a Path),
    /// A shell command line.
    Command(&'a str),
    /// A URL's host, and its path with the query.
    Site(&'a str, &'a str),
}

/// How to read a shell command when matching it against a rule.
#[derive(Clone, Copy)]
pub(super) enum Matching {
    /// For `deny` and `ask` rules: any part of the line that could be a command may match.
    Broad,
    /// For `allow` rules: the whole line must be one plain command that matches.
    Strict,
}

impl Rule {
    /// Parses `tool` or `tool(pattern)`.
    pub fn parse(written: &str) -> Result<Self, String> {
        let Some((tool, rest)) = written.trim().split_once('(') else {
            return Ok(Self {
                written: written.into(),
                tool: written.trim().into(),
                pattern: None,
            });
        };

        let tool = tool.trim();
        let pattern = rest.strip_suffix(')').ok_or("its `(` is never closed")?;
        Ok(Self {
            written: written.into(),
            tool: tool.into(),
            pattern: Some(Pattern::parse(tool, pattern.trim())?),
        })
    }

    /// Returns whether the rule is about this kind of subject, whatever its pattern matches.
    ///
    /// A pattern on one tool that reads files applies to all that read, and a rule on one that
    /// writes applies to all that write.
    pub(super) fn applies_to(&self, subject: Subject) -> bool {
        use BuiltInTool::{EditFile, Glob, Grep, ReadFile, Shell, WebFetch, WriteFile};

        match (subject, BuiltInTool::named(&self.tool)) {
            (Subject::Tool(name), _) => {
                self.pattern.is_none() && WildMatch::new(&self.tool).matches(name)
            }
            (Subject::Read(_), Some(ReadFile | Glob | Grep)) => self.pattern.is_some(),
            (Subject::Write(_), Some(WriteFile | EditFile))
            | (Subject::Command(_), Some(Shell))
            | (Subject::Site(..), Some(WebFetch)) => true,
            _ => false,
        }
    }

    /// Returns whether the rule applies to `subject` and its pattern, if it has one, matches.
    pub(super) fn matches(&self, subject: Subject, matching: Matching) -> bool {
        if !self.applies_to(subject) {
            return false;
        }
        let Some(pattern) = &self.pattern else {
            return true;
        };

        match (pattern, subject) {
            (
                Pattern::Path {
                    exact, descendants, ..
                },
                Subject::Read(path) | Subject::Write(path),
            ) => exact.is_match(path) || descendants.is_match(path),
            (Pattern::Command(pattern), Subject::Command(line)) => match matching {
                Matching::Broad => {
                    possible_commands(line).any(|command| command_matches(pattern, &command))
                }
                Matching::Strict => self.matches_plain_command(pattern, line),
            },
            (Pattern::Site { host, path }, Subject::Site(url_host, url_path)) => {
                WildMatch::new(host).matches(url_host) && WildMatch::new(path).matches(url_path)
            }
            _ => false,
        }
    }

    /// Returns whether `line` is one plain command that matches this rule's `pattern`.
    fn matches_plain_command(&self, pattern: &str, line: &str) -> bool {
        let Some(words) = plain_words(line) else {
            return false;
        };

        // A space inside a word must not pass for the space between two.
        let escaped_words: Vec<_> = words
            .iter()
            .map(|word| word.replace(' ', "\u{a0}"))
            .collect();
        if command_matches(pattern, &escaped_words.join(" ")) {
            return true;
        }

        // The rule may itself quote a word with a space, so accept the very line that it spells.
        pattern == words.join(" ") && self.written.contains(line.trim())
    }

    /// For a rule that matches `subject`, returns whether it spells out that file's name or that
    /// host, as opposed to reaching it by a wildcard or a parent folder.
    pub(super) fn names_explicitly(&self, subject: Subject) -> bool {
        match (&self.pattern, subject) {
            (
                Some(Pattern::Path {
                    exact, is_explicit, ..
                }),
                Subject::Read(path) | Subject::Write(path),
            ) => *is_explicit && exact.is_match(path),
            (Some(Pattern::Site { host, .. }), _) => !host.contains(['*', '?']),
            _ => false,
        }
    }
}

impl Pattern {
    /// Parses the kind of pattern that `tool` takes.
    fn parse(tool: &str, pattern: &str) -> Result<Self, String> {
        if pattern.is_empty() {
            return Err("its pattern is empty".into());
        }

        match BuiltInTool::named(tool) {
            Some(BuiltInTool::Shell) => Self::parse_command(pattern),
            Some(BuiltInTool::WebFetch) => Ok(Self::parse_site(pattern)),
            Some(BuiltInTool::AskUser) | None => Err(format!(
                "only the built-in tools take a pattern; for `{tool}`, use `needs_approval` with \
                 a condition"
            )),
            Some(_) => Self::parse_path(pattern),
        }
    }

    fn parse_command(pattern: &str) -> Result<Self, String> {
        let words = plain_words(pattern)
            .ok_or("a rule covers one command, with no `;`, `|`, `$` or redirection")?;
        Ok(Self::Command(words.join(" ")))
    }

    fn parse_path(pattern: &str) -> Result<Self, String> {
        if pattern.starts_with(['/', '~']) || pattern.split('/').any(|part| part == "..") {
            return Err(
                "a path in a rule is relative to the workspace, which no tool can leave".into(),
            );
        }

        // As in .gitignore, a bare name matches at any depth.
        let is_bare_name = !pattern.trim_end_matches('/').contains('/');
        let path = pattern.trim_start_matches("./").trim_end_matches('/');
        let path = if is_bare_name {
            format!("**/{path}")
        } else {
            path.to_owned()
        };

        let name = path.rsplit('/').next().unwrap_or_default();
        Ok(Self::Path {
            exact: glob(&path)?,
            descendants: glob(&format!("{path}/**"))?,
            is_explicit: !name.contains(['*', '?', '[']) || name.starts_with(".env"),
        })
    }

    fn parse_site(pattern: &str) -> Self {
        let url = pattern.trim_start_matches("domain:");
        let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
        let (host, path) = match after_scheme.find('/') {
            Some(slash) => after_scheme.split_at(slash),
            None => (after_scheme, "*"),
        };

        Self::Site {
            host: host.to_lowercase(),
            path: path.into(),
        }
    }
}

/// Compiles a pattern for paths, in which `*` stays within one folder.
pub fn glob(pattern: &str) -> Result<GlobMatcher, String> {
    let glob = GlobBuilder::new(pattern)
        .literal_separator(true)
        .build()
        .map_err(|error| error.to_string())?;
    Ok(glob.compile_matcher())
}

/// Returns whether `command` matches a wildcard pattern. `git diff *` also matches `git diff`.
fn command_matches(pattern: &str, command: &str) -> bool {
    WildMatch::new(pattern).matches(command) || pattern.strip_suffix(" *") == Some(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks against a real shell that whatever a rule allows runs that one program and changes
    /// nothing.
    #[test]
    fn an_allowed_command_is_one_program_to_a_real_shell() {
        #[rustfmt::skip]
        const PIECES: [&str; 22] = [
            " ", "a", "'", "\"", "\\", ";", "&", "|", "\n", "$(", ")", "`", ">", "<", "#", "$",
            "{", "}", "\r", " mkdir x ", "\t", "*",
        ];
        let rule = Rule::parse("shell(true *)").unwrap();
        let folder = tempfile::tempdir().unwrap();
        let mut random = fastrand::Rng::with_seed(9);
        let mut allowed_count = 0;

        for _ in 0..3000 {
            let arguments: String = (0..random.usize(..7))
                .filter_map(|_| random.choice(PIECES))
                .collect();
            let command = format!("true {arguments}");
            let subject = Subject::Command(&command);

            // Parsing and matching an arbitrary rule must not panic.
            let tool = random.choice(["shell", "grep", "web_fetch"]).unwrap();
            if let Ok(arbitrary_rule) = Rule::parse(&format!("{tool}({command})")) {
                arbitrary_rule.matches(subject, Matching::Broad);
            }

            if !rule.matches(subject, Matching::Strict) {
                continue;
            }
            let output = std::process::Command::new("sh")
                .args(["-xc", &command])
                .env("PS4", "RAN ")
                .current_dir(folder.path())
                .output()
                .unwrap();

            let trace = String::from_utf8_lossy(&output.stderr);
            let is_folder_empty = folder.path().read_dir().unwrap().next().is_none();
            assert_eq!(trace.matches("RAN ").count(), 1, "{command:?}");
            assert!(output.status.success() && is_folder_empty, "{command:?}");
            allowed_count += 1;
        }
        assert!(allowed_count > 100);
    }
}

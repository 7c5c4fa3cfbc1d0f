//! Modes and rules: what a call may do without a person, with one, or not at all.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::shell_line::{hides_its_program, plain_words, possible_commands};

use super::BuiltInTool;

/// From the least that is allowed to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    ReadOnly,
    #[default]
    Ask,
    AcceptEdits,
    AllowAll,
}

impl Mode {
    pub const NAMES: [&str; 4] = ["read_only", "ask", "accept_edits", "allow_all"];

    pub fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }
}

/// One `permissions:` block. Several of them, joined, are the policy that a call meets.
#[derive(Clone, Default, Serialize)]
pub struct Permissions {
    pub mode: Option<Mode>,
    pub allow: Vec<Arc<Rule>>,
    pub ask: Vec<Arc<Rule>>,
    pub deny: Vec<Arc<Rule>>,
    /// What `shell` may do beyond the workspace.
    pub shell_network: bool,
    #[serde(skip)]
    pub shell_reads: Vec<PathBuf>,
    pub allow_unsandboxed: bool,
}

#[derive(Serialize)]
pub struct Rule {
    pub written: String,
    #[serde(skip)]
    pub tool: String,
    #[serde(skip)]
    pattern: Option<Pattern>,
}

enum Pattern {
    /// The path itself and all that is below it; and whether its last part is spelled out.
    Path([GlobMatcher; 2], bool),
    Command(String),
    /// A host, and a pattern for the rest of the URL.
    Site(String, String),
}

/// What a call would touch.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// A tool that is not built in, by its name.
    Tool(&'a str),
    /// A path below the workspace.
    Read(&'a Path),
    Write(&'a Path),
    Command(&'a str),
    /// A host, and a path with its query.
    Site(&'a str, &'a str),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PermissionDecision {
    Allow,
    Ask(String),
    Deny(String),
}

impl Rule {
    /// Reads `tool` or `tool(pattern)`.
    pub fn parse(written: &str) -> Result<Self, String> {
        let (tool, pattern) = match written.trim().split_once('(') {
            Some((tool, rest)) => (
                tool.trim(),
                Some(
                    rest.strip_suffix(')')
                        .ok_or("its `(` is never closed")?
                        .trim(),
                ),
            ),
            None => (written.trim(), None),
        };
        let pattern = pattern.map(|pattern| match BuiltInTool::named(tool) {
            _ if pattern.is_empty() => Err("its pattern is empty".into()),
            Some(BuiltInTool::Shell) => Ok(Pattern::Command(
                plain_words(pattern)
                    .ok_or("a rule covers one command, with no `;`, `|`, `$` or redirection")?
                    .join(" "),
            )),
            Some(BuiltInTool::WebFetch) => Ok(site_pattern(pattern)),
            Some(tool) if tool != BuiltInTool::AskUser => path_pattern(pattern),
            _ => Err(format!(
                "only the built-in tools take a pattern; for `{tool}`, use `needs_approval` with a condition"
            )),
        });
        Ok(Self {
            written: written.into(),
            tool: tool.into(),
            pattern: pattern.transpose()?,
        })
    }

    /// A rule on one tool that reads covers all that read, and likewise for writing.
    fn is_about(&self, subject: Subject) -> bool {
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

    /// A rule that `forbids` is read widely, and one that allows narrowly.
    fn covers(&self, subject: Subject, forbids: bool) -> bool {
        self.is_about(subject)
            && match (&self.pattern, subject) {
                (None, _) => true,
                (Some(Pattern::Path(globs, _)), Subject::Read(path) | Subject::Write(path)) => {
                    globs.iter().any(|glob| glob.is_match(path))
                }
                (Some(Pattern::Command(pattern)), Subject::Command(command)) if forbids => {
                    possible_commands(command).any(|it| command_fits(pattern, &it))
                }
                (Some(Pattern::Command(pattern)), Subject::Command(command)) => {
                    plain_words(command).is_some_and(|words| {
                        // A space inside a word must not pass for the space between two.
                        command_fits(
                            pattern,
                            &words
                                .iter()
                                .map(|word| word.replace(' ', "\u{a0}"))
                                .collect::<Vec<_>>()
                                .join(" "),
                        ) || *pattern == words.join(" ") && self.written.contains(command.trim())
                    })
                }
                (Some(Pattern::Site(host, rest)), Subject::Site(its_host, its_rest)) => {
                    WildMatch::new(host).matches(its_host) && WildMatch::new(rest).matches(its_rest)
                }
                _ => false,
            }
    }
}

/// A pattern for paths, in which `*` stays within one folder.
pub fn glob(pattern: &str) -> Result<GlobMatcher, String> {
    let glob = GlobBuilder::new(pattern).literal_separator(true).build();
    Ok(glob.map_err(|error| error.to_string())?.compile_matcher())
}

fn path_pattern(pattern: &str) -> Result<Pattern, String> {
    if pattern.starts_with(['/', '~']) || pattern.split('/').any(|part| part == "..") {
        return Err(
            "a path in a rule is relative to the workspace, which no tool can leave".into(),
        );
    }
    let path = pattern.trim_start_matches("./").trim_end_matches('/');
    // As in .gitignore, a bare name matches at any depth.
    let path = if pattern.trim_end_matches('/').contains('/') {
        path.to_owned()
    } else {
        format!("**/{path}")
    };
    let name = path.rsplit('/').next().unwrap_or_default();
    Ok(Pattern::Path(
        [glob(&path)?, glob(&format!("{path}/**"))?],
        !name.contains(['*', '?', '[']) || name.starts_with(".env"),
    ))
}

fn site_pattern(pattern: &str) -> Pattern {
    let bare = pattern
        .trim_start_matches("domain:")
        .split_once("://")
        .map_or(pattern.trim_start_matches("domain:"), |(_, rest)| rest);
    let (host, rest) = bare
        .find('/')
        .map_or((bare, "*"), |slash| bare.split_at(slash));
    Pattern::Site(host.to_lowercase(), rest.into())
}

/// `git diff *` covers `git diff` too.
fn command_fits(pattern: &str, command: &str) -> bool {
    WildMatch::new(pattern).matches(command) || pattern.strip_suffix(" *") == Some(command)
}

impl Permissions {
    /// Adds the rules of `inner`, and lowers the mode to its. Without `may_widen` it only takes away.
    pub fn join(&mut self, inner: &Self, may_widen: bool) {
        self.mode = self.mode.into_iter().chain(inner.mode).min();
        self.ask.extend_from_slice(&inner.ask);
        self.deny.extend_from_slice(&inner.deny);
        if may_widen {
            self.allow.extend_from_slice(&inner.allow);
            self.shell_reads.extend_from_slice(&inner.shell_reads);
            self.shell_network |= inner.shell_network;
            self.allow_unsandboxed |= inner.allow_unsandboxed;
        }
    }

    /// What the `deny` and `ask` rules say, if anything.
    pub fn objection(&self, subject: Subject) -> Option<PermissionDecision> {
        let first = |rules: &[Arc<Rule>]| {
            rules
                .iter()
                .find(|rule| rule.covers(subject, true))
                .map(|rule| rule.written.clone())
        };
        let denial = first(&self.deny)
            .map(|rule| PermissionDecision::Deny(format!("the rule `{rule}` forbids it")));
        denial.or_else(|| {
            first(&self.ask)
                .map(|rule| PermissionDecision::Ask(format!("the rule `{rule}` asks for approval")))
        })
    }

    /// Deny rules, then ask rules, then allow rules, then the mode.
    pub fn decide(&self, subject: Subject) -> PermissionDecision {
        let is_obscure = matches!(subject, Subject::Command(line) if hides_its_program(line))
            && self
                .deny
                .iter()
                .chain(&self.ask)
                .any(|rule| rule.is_about(subject));
        let by_mode = match (subject, self.mode.unwrap_or_default()) {
            (Subject::Tool(_) | Subject::Read(_), _)
            | (_, Mode::AllowAll)
            | (Subject::Write(_), Mode::AcceptEdits) => PermissionDecision::Allow,
            _ if self.allow.iter().any(|rule| rule.covers(subject, false)) => {
                PermissionDecision::Allow
            }
            (_, Mode::ReadOnly) => PermissionDecision::Deny("this run is read-only".into()),
            _ => PermissionDecision::Ask("no rule allows it".into()),
        };
        match (self.objection(subject), by_mode) {
            (Some(PermissionDecision::Ask(_)), denied @ PermissionDecision::Deny(_)) => denied,
            (Some(objection), _) => objection,
            (None, PermissionDecision::Allow) if is_obscure => {
                PermissionDecision::Ask("the rules cannot tell which program it runs".into())
            }
            (None, verdict) => verdict,
        }
    }

    /// Whether a rule allows this very file or host. A broad pattern opens nothing that is protected.
    pub fn singles_out(&self, subject: Subject) -> bool {
        let is_exact = |rule: &Rule| match &rule.pattern {
            Some(Pattern::Path([glob, _], is_spelled_out)) => {
                *is_spelled_out
                    && matches!(subject, Subject::Read(path) | Subject::Write(path) if glob.is_match(path))
            }
            Some(Pattern::Site(host, _)) => !host.contains(['*', '?']),
            _ => false,
        };
        self.allow
            .iter()
            .any(|rule| rule.covers(subject, false) && is_exact(rule))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The real shell is the judge: whatever a rule lets through runs that one program and changes nothing.
    #[test]
    fn an_allowed_command_is_one_program_to_a_real_shell() {
        #[rustfmt::skip]
        const PIECES: [&str; 22] = [
            " ", "a", "'", "\"", "\\", ";", "&", "|", "\n", "$(", ")", "`", ">", "<", "#", "$", "{", "}", "\r", " mkdir x ", "\t", "*",
        ];
        let (rule, folder) = (
            Rule::parse("shell(true *)").unwrap(),
            tempfile::tempdir().unwrap(),
        );
        let (mut random, mut allowed) = (fastrand::Rng::with_seed(9), 0);
        for _ in 0..3000 {
            let command = format!(
                "true {}",
                (0..random.usize(..7))
                    .filter_map(|_| random.choice(PIECES))
                    .collect::<String>()
            );
            let _ = Rule::parse(&format!(
                "{}({command})",
                random.choice(["shell", "grep", "web_fetch"]).unwrap()
            ))
            .map(|it| it.covers(Subject::Command(&command), true));
            if rule.covers(Subject::Command(&command), false) {
                let ran = std::process::Command::new("sh")
                    .args(["-xc", &command])
                    .env("PS4", "RAN ")
                    .current_dir(folder.path())
                    .output()
                    .unwrap();
                assert_eq!(
                    String::from_utf8_lossy(&ran.stderr).matches("RAN ").count(),
                    1,
                    "{command:?}"
                );
                assert!(
                    ran.status.success() && folder.path().read_dir().unwrap().next().is_none(),
                    "{command:?}"
                );
                allowed += 1;
            }
        }
        assert!(allowed > 100);
    }
}

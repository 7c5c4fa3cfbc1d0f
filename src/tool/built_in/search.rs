//! `glob` and `grep`, on ripgrep's crates. They skip what git ignores and what the agent may not read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;

use globset::GlobMatcher;
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks};
use ignore::{WalkBuilder, WalkState};

use super::Call;
use crate::sync::lock;
use crate::team::{self, DEFAULT_TIMEOUT, PermissionDecision};

const MOST: usize = 250;
const LINE: usize = 300;

/// The first lines in the order of their paths, and a count of all.
#[derive(Default)]
struct Found {
    first: BTreeMap<(PathBuf, usize), String>,
    count: usize,
}

/// A pattern with no `/` matches a name at any depth.
fn matcher(pattern: &str) -> Result<GlobMatcher, String> {
    let anchored = if pattern.contains('/') {
        pattern.trim_start_matches("./").into()
    } else {
        format!("**/{pattern}")
    };
    team::glob(&anchored)
}

/// `searcher` makes, for each thread, a function from a file to its first lines and its count.
fn search<F>(call: &Call, only: Option<&str>, searcher: impl Fn() -> F) -> Result<String, String>
where
    F: FnMut(&Path, &Path) -> (Vec<String>, usize) + Send,
{
    let negated = only.and_then(|only| only.strip_prefix('!'));
    let (workspace, only, found, since) = (
        &call.workspace,
        negated.or(only).map(matcher).transpose()?,
        Mutex::<Found>::default(),
        Instant::now(),
    );
    let base = workspace.root.join(call.path(false)?);
    if !base.exists() {
        return Err(call.missing());
    }
    let mut walk = WalkBuilder::new(&base);
    walk.hidden(false)
        .require_git(false)
        .git_global(false)
        .filter_entry(|entry| entry.file_name() != ".git");
    walk.build_parallel().run(|| {
        let (mut search, base, only, found) = (searcher(), &base, &only, &found);
        Box::new(move |entry| {
            let Some(entry) = entry
                .ok()
                .filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()))
            else {
                return WalkState::Continue;
            };
            let path = entry
                .path()
                .strip_prefix(&workspace.root)
                .unwrap_or(entry.path());
            let is_wanted = only.as_ref().is_none_or(|only| {
                let spellings = [
                    path,
                    entry.path(),
                    entry.path().strip_prefix(base).unwrap_or(path),
                ];
                spellings.iter().any(|path| only.is_match(path)) != negated.is_some()
            });
            // Few files match, so the rules are consulted only for those that do.
            if let Some((lines, count @ 1..)) = is_wanted.then(|| search(entry.path(), path))
                && (entry.depth() == 0
                    || workspace.verdict(&call.policy, path, false) == PermissionDecision::Allow)
            {
                let found = &mut *lock(found);
                found.count += count;
                found.first.extend(
                    lines
                        .into_iter()
                        .enumerate()
                        .map(|(index, line)| ((path.into(), index), line)),
                );
                while found.first.len() > MOST && found.first.pop_last().is_some() {}
            }
            if since.elapsed() > DEFAULT_TIMEOUT {
                WalkState::Quit
            } else {
                WalkState::Continue
            }
        })
    });
    let Found { first, count } = std::mem::take(&mut *lock(&found));
    let note = match count - first.len() {
        _ if since.elapsed() > DEFAULT_TIMEOUT => {
            Some("[The search ran out of time. Narrow it with `path`.]".into())
        }
        _ if count == 0 => Some("No matches.".into()),
        0 => None,
        more => Some(format!(
            "[{more} more are not shown. Narrow the pattern or the `path`.]"
        )),
    };
    Ok(first
        .into_values()
        .chain(note)
        .collect::<Vec<_>>()
        .join("\n"))
}

pub(super) fn glob(call: &Call) -> Result<String, String> {
    search(call, Some(call.text("pattern")), || {
        |_: &Path, path: &Path| (vec![path.display().to_string()], 1)
    })
}

pub(super) fn grep(call: &Call) -> Result<String, String> {
    let pattern = RegexMatcherBuilder::new()
        .case_insensitive(call.args["ignore_case"] == true)
        .multi_line(true)
        .crlf(true)
        .build(call.text("pattern"));
    let pattern = pattern
        .map_err(|error| format!("{error}. Put `\\` before a sign that is meant literally"))?;
    search(call, call.args["glob"].as_str(), || {
        let ends = grep_matcher::LineTerminator::crlf();
        let (pattern, mut searcher) = (
            pattern.clone(),
            SearcherBuilder::new()
                .line_terminator(ends)
                .binary_detection(BinaryDetection::quit(0))
                .build(),
        );
        move |file: &Path, path: &Path| {
            let (mut lines, mut count) = (Vec::new(), 0);
            let note = |number, line: &str| {
                count += 1;
                lines.extend((count <= MOST).then(|| {
                    format!(
                        "{}:{number}:{}",
                        path.display(),
                        around_match(line.trim_end(), &pattern)
                    )
                }));
                Ok(true)
            };
            let _ = searcher.search_path(&pattern, file, sinks::Lossy(note));
            (lines, count)
        }
    })
}

/// A long line is cut down to where its first match is.
fn around_match(line: &str, pattern: &RegexMatcher) -> String {
    if line.len() <= LINE {
        return line.into();
    }
    let found = pattern.find(line.as_bytes()).ok().flatten();
    let start =
        line.floor_char_boundary(found.map_or(0, |found| found.start().saturating_sub(LINE / 3)));
    let end = line.floor_char_boundary(start + LINE);
    let cut = |is_cut| if is_cut { "…" } else { "" };
    [cut(start > 0), &line[start..end], cut(end < line.len())].concat()
}

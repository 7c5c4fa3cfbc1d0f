//! `glob` and `grep`, built on ripgrep's crates. They skip what git ignores and what the agent may
//! not read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;

use globset::GlobMatcher;
use grep_matcher::{LineTerminator, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, sinks};
use ignore::{WalkBuilder, WalkState};

use super::call::Call;
use super::workspace::Access;
use crate::sync::lock;
use crate::team::{self, DEFAULT_TIMEOUT, PermissionDecision};

const MAX_RESULTS: usize = 250;
const MAX_LINE_BYTES: usize = 300;

/// The matches in one file.
#[derive(Default)]
struct FileMatches {
    /// The output lines for the first matches.
    lines: Vec<String>,
    /// The number of all matches.
    count: usize,
}

/// The matches in all files so far.
#[derive(Default)]
struct Results {
    /// The first output lines, ordered by path and by position in the file.
    lines: BTreeMap<(PathBuf, usize), String>,
    /// The number of all matches.
    count: usize,
}

impl Results {
    fn add(&mut self, path: &Path, matches: FileMatches) {
        self.count += matches.count;
        for (index, line) in matches.lines.into_iter().enumerate() {
            self.lines.insert((path.into(), index), line);
        }
        while self.lines.len() > MAX_RESULTS {
            self.lines.pop_last();
        }
    }

    /// Joins the lines, and adds a note if they are incomplete or there are none.
    fn into_text(self, timed_out: bool) -> String {
        let omitted = self.count - self.lines.len();
        let mut lines: Vec<_> = self.lines.into_values().collect();

        if timed_out {
            lines.push("[The search ran out of time. Narrow it with `path`.]".into());
        } else if self.count == 0 {
            lines.push("No matches.".into());
        } else if omitted > 0 {
            lines.push(format!(
                "[{omitted} more are not shown. Narrow the pattern or the `path`.]"
            ));
        }
        lines.join("\n")
    }
}

/// Selects files by a glob, which a leading `!` negates.
struct FileFilter {
    glob: GlobMatcher,
    is_negated: bool,
}

impl FileFilter {
    fn parse(pattern: &str) -> Result<Self, String> {
        let negated = pattern.strip_prefix('!');
        Ok(Self {
            glob: glob_matcher(negated.unwrap_or(pattern))?,
            is_negated: negated.is_some(),
        })
    }

    /// Returns whether a file is selected. The glob may match its path from the workspace, its
    /// absolute path, or its path from `base`, where the search started.
    fn selects(&self, absolute: &Path, relative: &Path, base: &Path) -> bool {
        let from_base = absolute.strip_prefix(base).unwrap_or(relative);
        let is_match = [relative, absolute, from_base]
            .iter()
            .any(|path| self.glob.is_match(path));
        is_match != self.is_negated
    }
}

/// Compiles a glob. A pattern with no `/` matches a name at any depth.
fn glob_matcher(pattern: &str) -> Result<GlobMatcher, String> {
    let anchored = if pattern.contains('/') {
        pattern.trim_start_matches("./").into()
    } else {
        format!("**/{pattern}")
    };
    team::glob(&anchored)
}

/// Searches the files under the call's `path` that `glob` selects, in parallel.
///
/// `new_searcher` is called once for each thread. The function that it returns gets a file's
/// absolute path and its path from the workspace.
fn search<F>(
    call: &Call,
    glob: Option<&str>,
    new_searcher: impl Fn() -> F,
) -> Result<String, String>
where
    F: FnMut(&Path, &Path) -> FileMatches + Send,
{
    let workspace = &call.workspace;
    let filter = glob.map(FileFilter::parse).transpose()?;
    let started = Instant::now();
    let timed_out = || started.elapsed() > DEFAULT_TIMEOUT;

    let base = workspace.root.join(call.permitted_path(Access::Read)?);
    if !base.exists() {
        return Err(call.not_found_message());
    }

    let results = Mutex::new(Results::default());
    let visit_file = |entry: &ignore::DirEntry, search_file: &mut F| {
        let absolute = entry.path();
        let relative = absolute.strip_prefix(&workspace.root).unwrap_or(absolute);
        if let Some(filter) = &filter
            && !filter.selects(absolute, relative, &base)
        {
            return;
        }

        // Few files match, so the rules are consulted only for those that do.
        let matches = search_file(absolute, relative);
        if matches.count == 0 {
            return;
        }
        // The file at depth 0 is the call's own `path`, which has been permitted already.
        if entry.depth() == 0
            || workspace.decide(&call.policy, relative, Access::Read) == PermissionDecision::Allow
        {
            lock(&results).add(relative, matches);
        }
    };

    let mut walk = WalkBuilder::new(&base);
    walk.hidden(false)
        .require_git(false)
        .git_global(false)
        .filter_entry(|entry| entry.file_name() != ".git");
    walk.build_parallel().run(|| {
        let mut search_file = new_searcher();
        Box::new(move |entry| {
            if let Ok(entry) = entry
                && entry.file_type().is_some_and(|kind| kind.is_file())
            {
                visit_file(&entry, &mut search_file);
                if timed_out() {
                    return WalkState::Quit;
                }
            }
            WalkState::Continue
        })
    });

    let results = std::mem::take(&mut *lock(&results));
    Ok(results.into_text(timed_out()))
}

/// Lists the files that match the call's `pattern`.
pub(super) fn glob(call: &Call) -> Result<String, String> {
    let list_file = |_: &Path, relative: &Path| FileMatches {
        lines: vec![relative.display().to_string()],
        count: 1,
    };
    search(call, Some(call.string_arg("pattern")), || list_file)
}

/// Lists the lines that match the call's `pattern`, as `path:number:line`.
pub(super) fn grep(call: &Call) -> Result<String, String> {
    let pattern = RegexMatcherBuilder::new()
        .case_insensitive(call.args["ignore_case"] == true)
        .multi_line(true)
        .crlf(true)
        .build(call.string_arg("pattern"))
        .map_err(|error| format!("{error}. Put `\\` before a sign that is meant literally"))?;

    search(call, call.args["glob"].as_str(), || {
        let pattern = pattern.clone();
        let mut searcher = SearcherBuilder::new()
            .line_terminator(LineTerminator::crlf())
            .binary_detection(BinaryDetection::quit(0))
            .build();
        move |absolute: &Path, relative: &Path| {
            grep_file(&mut searcher, &pattern, absolute, relative)
        }
    })
}

/// Searches one file. A read error ends the search of that file, and is not reported.
fn grep_file(
    searcher: &mut Searcher,
    pattern: &RegexMatcher,
    absolute: &Path,
    relative: &Path,
) -> FileMatches {
    let mut matches = FileMatches::default();
    let on_match = |line_number, line: &str| {
        matches.count += 1;
        if matches.count <= MAX_RESULTS {
            let excerpt = around_match(line.trim_end(), pattern);
            matches
                .lines
                .push(format!("{}:{line_number}:{excerpt}", relative.display()));
        }
        Ok(true)
    };

    let _ = searcher.search_path(pattern, absolute, sinks::Lossy(on_match));
    matches
}

/// Shortens a long line to the part around its first match.
fn around_match(line: &str, pattern: &RegexMatcher) -> String {
    if line.len() <= MAX_LINE_BYTES {
        return line.into();
    }

    let first_match = pattern.find(line.as_bytes()).ok().flatten();
    let match_start = first_match.map_or(0, |found| found.start());
    let start = line.floor_char_boundary(match_start.saturating_sub(MAX_LINE_BYTES / 3));
    let end = line.floor_char_boundary(start + MAX_LINE_BYTES);

    let prefix = if start > 0 { "…" } else { "" };
    let suffix = if end < line.len() { "…" } else { "" };
    [prefix, &line[start..end], suffix].concat()
}

//! `write_file` and `edit_file`. Both replace a file atomically.

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use cap_std::fs::{Dir, OpenOptions, Permissions};
use regex::{Captures, Match, Regex};

use super::call::Call;
use super::workspace::Access;
use crate::sync::lock;
use crate::team::{BuiltInTool, PermissionDecision};
use crate::text;

const MAX_DIFF_BYTES: usize = 20_000;

/// Decides whether the change may be made. A request for approval shows it as a diff.
pub(super) fn decide(call: &Call, tool: BuiltInTool) -> Result<PermissionDecision, String> {
    let (path, decision) = call.assess_path(Access::Write)?;
    let PermissionDecision::Ask(reason) = decision else {
        return Ok(decision);
    };

    let (before, after) = before_and_after(call, tool, &path)?;
    let before = String::from_utf8_lossy(&before);
    let name = path.display().to_string();
    let diff = similar::TextDiff::configure()
        .timeout(Duration::from_secs(1))
        .diff_lines(&*before, &after)
        .unified_diff()
        .header(&name, &name)
        .to_string();

    let diff = text::keep_ends(diff, MAX_DIFF_BYTES);
    Ok(PermissionDecision::Ask(format!(
        "{reason}\n{}",
        diff.trim_end()
    )))
}

/// Makes the change, and returns a confirmation for the model.
pub(super) fn apply(call: &Call, tool: BuiltInTool) -> Result<String, String> {
    let _edit_guard = lock(&call.workspace.edit_lock);
    let path = call.permitted_path(Access::Write)?;
    let (_, after) = before_and_after(call, tool, &path)?;

    replace_atomically(&call.workspace.open_root()?, &path, &after)
        .map_err(|error| format!("`{}` was not changed: {error}", path.display()))?;

    let lines = text::counted(after.lines().count(), "line");
    Ok(format!("Wrote {}, {lines}.", path.display()))
}

/// Returns the file's contents as they are, and as the call would leave them.
fn before_and_after(
    call: &Call,
    tool: BuiltInTool,
    path: &Path,
) -> Result<(Vec<u8>, String), String> {
    let mut before = Vec::new();
    if let Some(file) = call.open(path)? {
        file.take(text::MAX_FILE + 1)
            .read_to_end(&mut before)
            .map_err(|error| error.to_string())?;
    } else if tool == BuiltInTool::EditFile {
        return Err(call.not_found_message());
    }

    if tool == BuiltInTool::WriteFile {
        return Ok((before, call.string_arg("content").into()));
    }
    let after = match str::from_utf8(&before) {
        Ok(contents) if contents.len() as u64 <= text::MAX_FILE => replace_text(contents, call)?,
        _ => {
            return Err(format!(
                "only UTF-8 text of up to {} MB can be edited",
                text::MAX_FILE >> 20
            ));
        }
    };
    Ok((before, after))
}

/// Returns `contents` with the call's `old_string` replaced by its `new_string`.
fn replace_text(contents: &str, call: &Call) -> Result<String, String> {
    // A model reads and writes `\n`, whatever the file has.
    let old = call.string_arg("old_string").replace("\r\n", "\n");
    let new = call.string_arg("new_string").replace("\r\n", "\n");
    if old.is_empty() {
        return Err("`old_string` is empty. To write a whole file, use write_file".into());
    }

    let pattern = Regex::new(&regex::escape(&old).replace('\n', "\r?\n"))
        .map_err(|_| "`old_string` is too long; edit in parts")?;
    let Some(first) = pattern.find(contents) else {
        return Err("`old_string` is not in the file. \
                    Read the file, and copy the text exactly, without line numbers"
            .into());
    };
    if call.args["replace_all"] != true && matches_again(&pattern, contents, first) {
        return Err("`old_string` is in the file more than once. \
                    Add lines around it to make it unique, or set `replace_all`"
            .into());
    }

    let replacement = |found: &Captures| {
        if uses_crlf_at(contents, found.get_match().start()) {
            new.replace('\n', "\r\n")
        } else {
            new.clone()
        }
    };
    Ok(pattern.replace_all(contents, replacement).into_owned())
}

/// Returns whether there is a second match, which may overlap the `first`.
fn matches_again(pattern: &Regex, contents: &str, first: Match) -> bool {
    // A leading `\r\n` is skipped whole, or the same match would be found again at its `\n`.
    let skip = if first.as_str().starts_with("\r\n") {
        2
    } else {
        1
    };
    let from = contents.ceil_char_boundary(first.start() + skip);
    pattern.find_at(contents, from).is_some()
}

/// Returns whether the line at `offset` ends in `\r\n`. An unterminated last line goes by the line
/// before it.
fn uses_crlf_at(contents: &str, offset: usize) -> bool {
    let line_end = match contents[offset..].find('\n') {
        Some(distance) => Some(offset + distance),
        None => contents.rfind('\n'),
    };
    line_end.is_some_and(|end| contents[..end].ends_with('\r'))
}

/// Writes `contents` to a temporary file with the same permissions, and renames it to `path`.
fn replace_atomically(root: &Dir, path: &Path, contents: &str) -> io::Result<()> {
    let permissions = root
        .metadata(path)
        .ok()
        .map(|metadata| metadata.permissions());
    if permissions.as_ref().is_some_and(Permissions::readonly) {
        return Err(io::Error::other("it is read-only"));
    }
    root.create_dir_all(path.parent().unwrap_or(path))?;

    let temporary = path.with_file_name(format!(".crumb-{:016x}", fastrand::u64(..)));
    let write_and_rename = || {
        let mut file =
            root.open_with(&temporary, OpenOptions::new().write(true).create_new(true))?;
        if let Some(permissions) = permissions {
            file.set_permissions(permissions)?;
        }
        file.write_all(contents.as_bytes())?;
        file.sync_all()?;
        root.rename(&temporary, root, path)
    };

    let result = write_and_rename();
    if result.is_err() {
        let _ = root.remove_file(&temporary);
    }
    result
}

//! `write_file` and `edit_file`: a file is replaced whole, or not at all.

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use cap_std::fs::Dir;
use regex::{Captures, Regex};

use super::Call;
use crate::sync::lock;
use crate::team::{BuiltInTool, PermissionDecision};
use crate::text;

const MAX_DIFF: usize = 20_000;

/// A person who is asked sees the change as a diff.
pub(super) fn verdict(call: &Call, tool: BuiltInTool) -> Result<PermissionDecision, String> {
    let (path, verdict) = call.locate(true)?;
    let PermissionDecision::Ask(why) = verdict else {
        return Ok(verdict);
    };
    let (before, after) = versions(call, tool, &path)?;
    let (before, name) = (String::from_utf8_lossy(&before), path.display().to_string());
    let diff = similar::TextDiff::configure()
        .timeout(Duration::from_secs(1))
        .diff_lines(&*before, &after)
        .unified_diff()
        .header(&name, &name)
        .to_string();
    Ok(PermissionDecision::Ask(format!(
        "{why}\n{}",
        text::keep_ends(diff, MAX_DIFF).trim_end()
    )))
}

pub(super) fn change(call: &Call, tool: BuiltInTool) -> Result<String, String> {
    let _turn = lock(&call.workspace.editing);
    let path = call.path(true)?;
    let (_, after) = versions(call, tool, &path)?;
    replace(&call.workspace.folder()?, &path, &after)
        .map_err(|error| format!("`{}` was not changed: {error}", path.display()))?;
    Ok(format!(
        "Wrote {}, {}.",
        path.display(),
        text::counted(after.lines().count(), "line")
    ))
}

/// The file as it is, and as the call would leave it.
fn versions(call: &Call, tool: BuiltInTool, path: &Path) -> Result<(Vec<u8>, String), String> {
    let mut before = Vec::new();
    match call.open(path)? {
        Some(file) => drop(
            file.take(text::MAX_FILE + 1)
                .read_to_end(&mut before)
                .map_err(|error| error.to_string())?,
        ),
        None if tool == BuiltInTool::EditFile => return Err(call.missing()),
        None => {}
    }
    let after = match (tool, str::from_utf8(&before)) {
        (BuiltInTool::WriteFile, _) => call.text("content").into(),
        (_, Ok(before)) if before.len() as u64 <= text::MAX_FILE => edited(before, call)?,
        _ => {
            return Err(format!(
                "only UTF-8 text of up to {} MB can be edited",
                text::MAX_FILE >> 20
            ));
        }
    };
    Ok((before, after))
}

fn edited(before: &str, call: &Call) -> Result<String, String> {
    // A model reads and writes `\n`, whatever the file has.
    let [old, new] = ["old_string", "new_string"].map(|name| call.text(name).replace("\r\n", "\n"));
    let pattern = Regex::new(&regex::escape(&old).replace('\n', "\r?\n"))
        .map_err(|_| "`old_string` is too long; edit in parts")?;
    let with_its_line_ends = |found: &Captures| {
        let line_end = before[found.get_match().start()..]
            .find('\n')
            .map(|at| found.get_match().start() + at)
            .or(before.rfind('\n'));
        if line_end.is_some_and(|at| before[..at].ends_with('\r')) {
            new.replace('\n', "\r\n")
        } else {
            new.clone()
        }
    };
    let first = pattern.find(before);
    // The next may overlap it.
    let next = first.and_then(|first| {
        let after = first.start()
            + if first.as_str().starts_with("\r\n") {
                2
            } else {
                1
            };
        pattern.find_at(before, before.ceil_char_boundary(after))
    });
    match (first, next) {
        _ if old.is_empty() => Err("`old_string` is empty. To write a whole file, use write_file".into()),
        (None, _) => {
            Err("`old_string` is not in the file. Read the file, and copy the text exactly, without line numbers"
                .into())
        }
        (_, Some(_)) if call.args["replace_all"] != true => Err(
            "`old_string` is in the file more than once. Add lines around it to make it unique, or set `replace_all`"
                .into(),
        ),
        _ => Ok(pattern.replace_all(before, with_its_line_ends).into_owned()),
    }
}

fn replace(folder: &Dir, path: &Path, contents: &str) -> io::Result<()> {
    let mode = folder.metadata(path).ok().map(|about| about.permissions());
    if mode
        .as_ref()
        .is_some_and(cap_std::fs::Permissions::readonly)
    {
        return Err(io::Error::other("it is read-only"));
    }
    folder.create_dir_all(path.parent().unwrap_or(path))?;
    let draft = path.with_file_name(format!(".crumb-{:016x}", fastrand::u64(..)));
    let write = || {
        let mut file = folder.open_with(
            &draft,
            cap_std::fs::OpenOptions::new().write(true).create_new(true),
        )?;
        mode.map_or(Ok(()), |mode| file.set_permissions(mode))?;
        file.write_all(contents.as_bytes())?;
        file.sync_all()?;
        folder.rename(&draft, folder, path)
    };
    write().inspect_err(|_| drop(folder.remove_file(&draft)))
}

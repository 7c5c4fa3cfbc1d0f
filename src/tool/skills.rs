//! `load_skill`: a skill's instructions with a list of its files, or one of those files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::WalkBuilder;

use crate::journal::{Outcome, Output, ToolStatus};
use crate::planner::Job;
use crate::sync::off_thread;
use crate::team::{SKILL_FILE, Skill, Team};
use crate::{documents, text};

const MAX_LISTED_FILES: usize = 100;

/// Reads what the job's `name` and `file` ask for.
pub(super) async fn load(skills: &Arc<[Skill]>, job: &Job, team: &Arc<Team>) -> Outcome {
    let skills = skills.clone();
    let args = job.input.clone();
    let team = team.clone();

    let read = move || {
        let skill = skills.iter().find(|skill| args["name"] == skill.name);
        let skill = skill.ok_or("there is no such skill")?;
        match args["file"].as_str().unwrap_or_default() {
            "" | SKILL_FILE => Ok(instructions(skill, &team)),
            name => file(skill, name, &team),
        }
    };
    match off_thread(read).await {
        Ok(output) => Outcome::Done(output),
        Err(reason) => Outcome::PermanentError(reason),
    }
}

fn instructions(skill: &Skill, team: &Team) -> Output {
    let mut text = skill.body.clone();

    let files = files_of(skill);
    if !files.is_empty() {
        let folder = pathdiff::diff_paths(&skill.folder, &team.workspace);
        let names: Vec<_> = files
            .iter()
            .take(MAX_LISTED_FILES)
            .map(|file| file.to_string_lossy())
            .collect();
        text += &format!(
            "\n\n---\nThis skill's folder is `{}`. To read one of its {}, call this tool again with `file`:\n{}",
            folder.as_ref().unwrap_or(&skill.folder).display(),
            text::counted(files.len(), "file"),
            names.join("\n"),
        );
    }

    Output {
        sources: vec![
            team.definition
                .relative_path(&skill.folder.join(SKILL_FILE)),
        ],
        is_pinned: true,
        ..Output::new(ToolStatus::Succeeded, text)
    }
}

/// Reads a file of the skill. Only one that is listed can be read, so no name leads outside.
fn file(skill: &Skill, name: &str, team: &Team) -> Result<Output, String> {
    let files = files_of(skill);
    let wanted = Path::new(name.trim_start_matches("./"));
    if !files.iter().any(|file| file == wanted) {
        let help = text::suggest(name, files.iter().map(|file| file.to_string_lossy()));
        return Err(format!(
            "the skill `{}` has no file `{name}`; {help}",
            skill.name
        ));
    }

    // A skill's HTML is a template to copy, so it is not converted.
    let path = skill.folder.join(wanted);
    let contents = if documents::Format::of(&path) == Some(documents::Format::Html) {
        text::read_file(&path).map_err(|error| error.to_string())
    } else {
        documents::read(&path).map(|document| document.markdown)
    };
    let contents = contents.map_err(|reason| format!("`{name}` cannot be read: {reason}"))?;

    Ok(Output {
        sources: vec![team.definition.relative_path(&path)],
        ..Output::new(ToolStatus::Succeeded, contents)
    })
}

/// Lists a skill's other files, by their paths from its folder. Hidden files and links are left out.
fn files_of(skill: &Skill) -> Vec<PathBuf> {
    let mut walk = WalkBuilder::new(&skill.folder);
    walk.parents(false)
        .require_git(false)
        .git_global(false)
        .filter_entry(|entry| !is_hidden(entry) && entry.file_name() != "__pycache__")
        .sort_by_file_path(Path::cmp);

    let entries = walk.build().flatten();
    entries
        .filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()))
        .filter_map(|entry| Some(entry.path().strip_prefix(&skill.folder).ok()?.to_owned()))
        .filter(|file| !file.as_os_str().eq_ignore_ascii_case(SKILL_FILE))
        .collect()
}

/// Returns whether an entry's name begins with a dot. The walker's own filter gives way to a `!`
/// in an ignore file.
pub(super) fn is_hidden(entry: &ignore::DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(b".")
}

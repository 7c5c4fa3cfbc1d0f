//! `load_skill`: a skill's instructions with a list of its files, or one of those files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::built_in::Workspace;
use super::walk::visible_files;
use crate::journal::{Outcome, Output, ToolStatus};
use crate::planner::Job;
use crate::sync::off_thread;
use crate::team::{ActionKind, SKILL_FILE, Skill, Team};
use crate::{documents, text};

const MAX_LISTED_FILES: usize = 100;

/// Reads what the job's `name` and `file` ask for.
pub(super) async fn load(
    skills: &Arc<[Skill]>,
    job: &Job,
    team: &Arc<Team>,
    workspace: &Arc<Workspace>,
) -> Outcome {
    let skills = skills.clone();
    let args = job.input.clone();
    let team = team.clone();
    let workspace = workspace.clone();

    let read = move || {
        let skill = skills.iter().find(|skill| args["name"] == skill.name);
        let skill = skill.ok_or("there is no such skill")?;

        let policies = team.permissions_around(|action| {
            matches!(&action.kind, ActionKind::LoadSkill(own) if Arc::ptr_eq(own, &skills))
        });
        let files = files_of(skill, |file| workspace.is_private(&policies, file));
        match args["file"].as_str().unwrap_or_default() {
            "" | SKILL_FILE => Ok(instructions(skill, &files, &team)),
            name => file(skill, &files, name, &team),
        }
    };
    match off_thread(read).await {
        Ok(output) => Outcome::Done(output),
        Err(reason) => Outcome::PermanentError(reason),
    }
}

fn instructions(skill: &Skill, files: &[PathBuf], team: &Team) -> Output {
    let mut text = skill.body.clone();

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
        files_read: vec![
            team.definition
                .relative_path(&skill.folder.join(SKILL_FILE)),
        ],
        is_pinned: true,
        ..Output::new(ToolStatus::Succeeded, text)
    }
}

/// Reads a file of the skill. Only one that is listed can be read, so no name leads outside.
fn file(skill: &Skill, files: &[PathBuf], name: &str, team: &Team) -> Result<Output, String> {
    let wanted = Path::new(name.trim_start_matches("./"));
    if !files.iter().any(|file| file == wanted) {
        let help = if files.is_empty() {
            "it has only its instructions".into()
        } else {
            text::suggest(name, files.iter().map(|file| file.to_string_lossy()))
        };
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
        files_read: vec![team.definition.relative_path(&path)],
        ..Output::new(ToolStatus::Succeeded, contents)
    })
}

/// Lists the other files of a skill that may be read, by their paths from its folder.
fn files_of(skill: &Skill, is_private: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    let Ok(root) = skill.folder.canonicalize() else {
        return Vec::new();
    };

    let mut files = Vec::new();
    for entry in visible_files(&root) {
        if let Ok(file) = entry.path().strip_prefix(&root)
            && !file.as_os_str().eq_ignore_ascii_case(SKILL_FILE)
            && file.extension().is_none_or(|extension| extension != "pyc")
            && !is_private(entry.path())
            && !is_private(&skill.folder.join(file))
        {
            files.push(file.to_owned());
        }
    }

    files.sort();
    files
}

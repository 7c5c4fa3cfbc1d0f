//! Things that are right on some machine or for some author, and a mistake everywhere else.

use std::collections::HashSet;

use super::Warnings;

pub(super) fn check(warnings: &mut Warnings) {
    let team = warnings.team;

    for program in &team.missing_programs {
        let message = format!("there is no program `{}`", program.name);
        let remedy = "install it, or fix its name; a path is relative to the file that names it";
        warnings.add(
            "missing_program",
            &program.name,
            &program.span,
            message,
            remedy,
        );
    }

    for span in &team.commented_texts {
        let message = "YAML reads the `#` after this text as the start of a comment".into();
        let file = span
            .source
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let remedy = "quote the whole value, or put two spaces before a comment";
        warnings.add("cut_by_comment", &file, span, message, remedy);
    }

    let mut seen = HashSet::new();
    for model in team
        .agents
        .iter()
        .flat_map(|agent| &agent.models)
        .filter(|model| seen.insert(&model.name))
    {
        if let Some((message, remedy)) = model.missing_provider() {
            warnings.add(
                "model_without_provider",
                &model.name,
                &model.span,
                message,
                &remedy,
            );
        }
    }
}

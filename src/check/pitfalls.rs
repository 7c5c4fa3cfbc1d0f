//! Warns of things that are right on some machine or for some author, and a mistake everywhere
//! else.

use std::collections::HashSet;

use super::Warnings;
use crate::team::DocumentSet;
use crate::tool::UnreadableDocument;

/// Runs the lints of this module.
pub(super) fn check(warnings: &mut Warnings) {
    check_missing_programs(warnings);
    check_model_providers(warnings);
}

/// Warns of the documents that a search cannot read, in whole or in part.
pub(super) fn check_documents(
    warnings: &mut Warnings,
    unreadable: &[(&DocumentSet, UnreadableDocument)],
) {
    for (set, document) in unreadable {
        let advice = "mend the file, or name it in an `.ignore` file";
        warnings.add(
            "unreadable_document",
            &document.path,
            &set.span,
            document.to_string(),
            advice,
        );
    }
}

/// Warns of programs that the team names and this machine lacks.
fn check_missing_programs(warnings: &mut Warnings) {
    for (_, program) in &warnings.team.missing_programs {
        let message = format!("there is no program `{}`", program.name);
        let advice = "install it, or fix its name; a path is relative to the file that names it";
        warnings.add(
            "missing_program",
            &program.name,
            &program.span,
            message,
            advice,
        );
    }
}

/// Warns, once for each name, of models that seem to lack their provider's prefix.
fn check_model_providers(warnings: &mut Warnings) {
    let team = warnings.team;
    let mut seen = HashSet::new();

    for model in team.agents.iter().flat_map(|agent| &agent.models) {
        if !seen.insert(&model.name) {
            continue;
        }
        if let Some((message, advice)) = model.missing_provider() {
            warnings.add(
                "model_without_provider",
                &model.name,
                &model.span,
                message,
                &advice,
            );
        }
    }
}

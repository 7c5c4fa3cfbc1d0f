//! Adds to an error the flag or the command that gets past it.

use crate::error::{Cause, Error};

/// Returns the error as the command line words it.
pub fn with_advice(mut error: Error) -> Error {
    if let Some(advice) = error.cause.as_ref().and_then(advice) {
        error.message += &advice;
    }
    error
}

/// Returns the text to append to the message, with its leading punctuation.
fn advice(cause: &Cause) -> Option<String> {
    Some(match cause {
        Cause::Limit(_) | Cause::SessionPaused => return None,
        Cause::QuestionNeedsAnswer(run) => {
            format!("; answer it with `crumb-agents resume {run} --answer TEXT`")
        }
        Cause::NotTaken => "; `crumb-agents sessions take NAME` does that".into(),
        Cause::NoSuchRun => "; `crumb-agents runs` lists them".into(),
        Cause::NoSuchCall => "; `crumb-agents approvals` lists those that are".into(),
        Cause::InvalidVars => ". Give each as --var NAME=VALUE".into(),
        Cause::MissingKey(variable) => format!(
            ". There are three ways on:\n  \
             a key:           export {variable}=..., or put it in a .env file beside the team\n  \
             a local server:  --model ollama/NAME, or set OPENAI_BASE_URL to a compatible \
             server\n  \
             a script:        --script FILE stands in for the model"
        ),
        Cause::NoAgents => ", or serve its tools with `crumb-agents mcp`".into(),
        Cause::UnreadableEnvFile => "\nFix it, or skip it with --no-env.".into(),
        Cause::UnusableStore => "\nName another with --store, or use --no-store.".into(),
        Cause::NotErased => ", and run `crumb-agents runs` to finish the job".into(),
        Cause::FolderMoved => ". If the team has moved, name its file with --team".into(),
        Cause::OtherTeamId(id) => format!(
            "\nOr pass --team-id {id} for this run. To begin afresh, pass a new id as --team-id."
        ),
    })
}

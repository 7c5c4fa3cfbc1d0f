//! Prompts the user at the terminal for approvals and answers.

use std::io::IsTerminal;

use rustyline::{Behavior, Config, DefaultEditor};
use serde_json::Value;

use super::{ACCENT, BOLD, DIM, output, paint};
use crate::journal::{Decision, PendingCall};
use crate::team::as_text;
use crate::{engine, os, text};

/// Returns whether there is a terminal on which to prompt the user.
pub(super) fn can_ask() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// Reads one line from the terminal, which begins as `initial`. Returns `None` on Ctrl-C, Ctrl-D or
/// an error.
pub(super) async fn read_line(prompt: &str, initial: &str) -> Option<String> {
    let prompt = text::printable(prompt).into_owned();
    let initial = initial.to_owned();
    let read = move || {
        let config = Config::builder().behavior(Behavior::PreferTerm).build();
        DefaultEditor::with_config(config)?.readline_with_initial(&prompt, (&initial, ""))
    };

    // Restores the terminal even if this future is dropped while the editor is reading.
    let _saved_modes = os::TerminalModes::save();
    let line = tokio::task::spawn_blocking(read).await.ok()?;
    line.ok()
}

/// Prompts until the user approves or rejects. Returns `None` on Ctrl-C or Ctrl-D.
pub(super) async fn decision(pending: &PendingCall) -> Option<Decision> {
    let can_edit = !pending.editable.is_empty();
    let prompt = if can_edit {
        "Approve? y, e to edit, or n and a reason: "
    } else {
        "Approve? y, or n and a reason: "
    };

    let mut decision = Decision {
        by: os::user_name(),
        ..Decision::default()
    };
    loop {
        let answer = read_line(prompt, "").await?;
        let (word, reason) = answer.trim().split_once(' ').unwrap_or((answer.trim(), ""));

        match word.trim_end_matches([',', ':']).to_lowercase().as_str() {
            "y" | "yes" if reason.is_empty() => decision.approved = true,
            "n" | "no" => {
                decision.changes.clear();
                decision.reason = unless_blank(reason);
            }
            "e" | "edit" if can_edit => {
                edit(pending, &mut decision).await?;
                continue;
            }
            _ => {
                output::note(
                    "Nothing was decided. To approve, type y alone; to reject, begin with n.",
                );
                continue;
            }
        }

        decision.time = engine::now();
        return Some(decision);
    }
}

/// Lets the user change each argument and add a note, and shows the call as it then is.
async fn edit(pending: &PendingCall, decision: &mut Decision) -> Option<()> {
    let mut edited = Value::clone(&pending.args);

    for name in &pending.editable {
        let original = as_text(pending.args[name].clone());
        let current = decision
            .changes
            .shift_remove(name)
            .map_or(original.clone(), as_text);

        // The editor would send such a value's control codes to the terminal.
        let shown = text::printable(&current).into_owned();
        let typed = read_line(&format!("  {name}: "), &shown).await?;
        let typed = if typed == shown { current } else { typed };

        if typed != original {
            edited[name] = pending.typed_value(name, &typed);
            decision.changes.insert(name.clone(), edited[name].clone());
        }
    }

    let note = decision.reason.take().unwrap_or_default();
    decision.reason = unless_blank(&read_line("  A note for the agent, if any: ", &note).await?);

    let tool = paint(ACCENT, &pending.tool);
    output::note(&format!(
        "The call is now {tool} {}",
        text::printable(&edited.to_string())
    ));
    Some(())
}

fn unless_blank(text: &str) -> Option<String> {
    let text = text.trim();
    (!text.is_empty()).then(|| text.into())
}

/// Describes a pending call: its question, or its tool with the exact arguments.
pub fn describe(pending: &PendingCall) -> String {
    let agent = paint(BOLD, &pending.agent);
    if pending.is_question {
        return format!("{agent} asks: {}", text::printable(&pending.reason));
    }

    let reason_lines: String = pending
        .reason
        .lines()
        .map(|line| format!("\n  {}", paint(DIM, line)))
        .collect();
    format!(
        "{agent} wants to call {} {}{}",
        paint(ACCENT, &pending.tool),
        text::printable(&pending.args.to_string()),
        reason_lines
    )
}

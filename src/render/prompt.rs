//! Prompts the user at the terminal for approvals and answers.

use std::io::IsTerminal;

use rustyline::{Behavior, Config, DefaultEditor};

use super::{ACCENT, BOLD, DIM, paint};
use crate::journal::{Decision, PendingCall};
use crate::{engine, os, text};

/// Returns whether there is a terminal on which to prompt the user.
pub(super) fn can_ask() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// Reads one line from the terminal. Returns `None` on Ctrl-C, Ctrl-D or an error.
pub(super) async fn read_line(prompt: &'static str) -> Option<String> {
    let read = move || {
        let config = Config::builder().behavior(Behavior::PreferTerm).build();
        DefaultEditor::with_config(config)?.readline(prompt)
    };

    // Restores the terminal even if this future is dropped while the editor is reading.
    let _saved_modes = os::TerminalModes::save();
    let line = tokio::task::spawn_blocking(read).await.ok()?;
    line.ok()
}

/// Prompts until the user approves or rejects. Returns `None` on Ctrl-C or Ctrl-D.
pub(super) async fn decision() -> Option<Decision> {
    loop {
        let answer = read_line("Approve? y, or n and a reason: ").await?;
        let (word, reason) = answer.trim().split_once(' ').unwrap_or((answer.trim(), ""));
        let approved = match word.trim_end_matches([',', ':']).to_lowercase().as_str() {
            "y" | "yes" if reason.is_empty() => true,
            "n" | "no" => false,
            _ => continue,
        };

        let reason = match reason.trim() {
            "" => None,
            reason => Some(reason.to_owned()),
        };
        return Some(Decision {
            approved,
            reason,
            by: os::user_name(),
            time: engine::now(),
        });
    }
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

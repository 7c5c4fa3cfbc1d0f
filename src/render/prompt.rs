//! Questions for whoever is at the terminal.

use std::io::IsTerminal;

use rustyline::{Behavior, Config, DefaultEditor};

use super::{ACCENT, BOLD, DIM, paint};
use crate::journal::{Decision, PendingCall};
use crate::{engine, os, text};

pub(super) fn can_ask() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// Nothing, on Ctrl-C or Ctrl-D.
pub(super) async fn read_line(prompt: &'static str) -> Option<String> {
    let read = move || {
        DefaultEditor::with_config(Config::builder().behavior(Behavior::PreferTerm).build())?
            .readline(prompt)
    };
    let _modes = os::TerminalModes::save();
    tokio::task::spawn_blocking(read).await.ok()?.ok()
}

pub(super) async fn decision() -> Option<Decision> {
    loop {
        let answer = read_line("Approve? y, or n and a reason: ").await?;
        let (word, reason) = answer.trim().split_once(' ').unwrap_or((answer.trim(), ""));
        let approved = match word.trim_end_matches([',', ':']).to_lowercase().as_str() {
            "y" | "yes" if reason.is_empty() => true,
            "n" | "no" => false,
            _ => continue,
        };
        let reason = Some(reason.trim().to_owned()).filter(|reason| !reason.is_empty());
        return Some(Decision {
            approved,
            reason,
            by: os::user_name(),
            time: engine::now(),
        });
    }
}

/// A waiting call with its exact arguments.
pub fn describe(pending: &PendingCall) -> String {
    let agent = paint(BOLD, &pending.agent);
    if pending.is_question {
        return format!("{agent} asks: {}", text::printable(&pending.reason));
    }
    let reason = pending
        .reason
        .lines()
        .map(|line| format!("\n  {}", paint(DIM, line)));
    format!(
        "{agent} wants to call {} {}{}",
        paint(ACCENT, &pending.tool),
        text::printable(&pending.args.to_string()),
        reason.collect::<String>()
    )
}

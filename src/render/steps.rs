//! One line for each step: who was in charge, what it did, and what that took.

use anstyle::Style;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::{ACCENT, BAD, BOLD, DIM, GOOD, WARN, paint};
use crate::run::{Detail, Step, Usage};
use crate::text;

/// What is always shown of a step's details, however narrow the terminal.
const MIN_DETAIL: usize = 12;

pub fn duration(ms: u64) -> String {
    if ms < 1000 { format!("{ms} ms") } else { format!("{:.1} s", ms as f64 / 1000.0) }
}

pub fn usage_line(usage: &Usage) -> String {
    let mut line = format!("{} in, {} out", usage.input_tokens, usage.output_tokens);
    if usage.cached_tokens > 0 {
        line += &format!(", {} cached", usage.cached_tokens);
    }
    if let Some(cost) = usage.cost_usd {
        line += &format!(", ${cost:.4}");
    }
    line
}

pub fn step_line(step: &Step, width: usize) -> String {
    let time = || duration(step.ms);
    let plain = Style::new();
    let (style, what, detail, cost) = match &step.detail {
        Detail::Model { scripted: true, .. } => (plain, "model".into(), "(scripted)".into(), time()),
        Detail::Model { model, usage, .. } if usage.input_tokens + usage.output_tokens == 0 => {
            (plain, "model".into(), model.clone(), time())
        }
        Detail::Model { model, usage, .. } => {
            (plain, "model".into(), model.clone(), format!("{} tokens, {}", usage_line(usage), time()))
        }
        Detail::Fault { error, .. } => (BAD, "model failed".into(), error.clone(), time()),
        Detail::Handoff { to, args, .. } => {
            (GOOD, format!("handoff → {to}"), args.to_string().trim_start_matches("{}").into(), String::new())
        }
        Detail::Tool { name, args, result: None, .. } => {
            (ACCENT, format!("tool {name}"), format!("{args} …"), String::new())
        }
        Detail::Tool { name, args, result: Some(result), error, hosted } => {
            let detail = format!("{} → {}", text::excerpt(&args.to_string(), width / 3), text::excerpt(result, width));
            (
                if error.is_some() { BAD } else { ACCENT },
                format!("{} {name}", if *hosted { "hosted" } else { "tool" }),
                detail,
                time(),
            )
        }
        Detail::Guardrail { name, reason: None, .. } => {
            (plain, format!("guardrail {name}"), "passed".into(), String::new())
        }
        Detail::Guardrail { name, reason: Some(reason), .. } => {
            (BAD, format!("guardrail {name}"), format!("tripped: {reason}"), String::new())
        }
        Detail::Approval { name, approved, reason, by, time, .. } => {
            let (verdict, reason) = (if *approved { "approved" } else { "rejected" }, reason.as_deref().unwrap_or(""));
            (WARN, format!("{verdict} {name}"), format!("by {by} at {time} {reason}"), String::new())
        }
        Detail::Summary { messages, summary, usage, .. } => (
            WARN,
            format!("summarised {}", text::counted(*messages, "message")),
            summary.clone(),
            format!("{} tokens, {}", usage_line(usage), time()),
        ),
        Detail::Correction { message } => (WARN, "sent back".into(), message.clone(), String::new()),
    };
    let (indent, what) = ("  ".repeat(step.depth as usize), text::excerpt(&what, 100));
    let room =
        width.saturating_sub(indent.len() + step.agent.width() + what.width() + cost.width() + 6).max(MIN_DETAIL);
    let parts = [(BOLD, step.agent.clone()), (style, what), (plain, text::excerpt(&detail, room)), (DIM, cost)];
    let parts = parts.into_iter().filter(|(_, text)| !text.is_empty()).map(|(style, text)| paint(style, text));
    indent + &parts.collect::<Vec<_>>().join("  ")
}

/// One of the messages of [`crate::run::view::to_json`], in full.
pub fn message_text(message: &Value) -> String {
    let word = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let speaker = format!("{} {}", word(&message["role"]), word(&message["name"]));
    let calls = message["tool_calls"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|call| format!("→ {} {}", word(&call["name"]), call["args"]));
    let lines: Vec<_> = [word(&message["content"])].into_iter().chain(calls).filter(|line| !line.is_empty()).collect();
    format!("{} {}", paint(BOLD, format!("{}:", speaker.trim_end())), text::printable(&lines.join("\n")))
}

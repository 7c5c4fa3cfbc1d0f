//! One line for each step: who was in charge, what it did, and what that took.

use anstyle::Style;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::{ACCENT, BAD, BOLD, DIM, GOOD, WARN, paint};
use crate::journal::{Detail, Step, Usage};
use crate::text;

/// Less of a step's details than this says nothing.
const MIN_DETAIL: usize = 12;

pub fn duration(ms: u64) -> String {
    if ms < 1000 {
        format!("{ms} ms")
    } else {
        format!("{:.1} s", ms as f64 / 1000.0)
    }
}

pub fn usage_line(usage: &Usage) -> String {
    let mut line = format!("{} in, {} out", usage.input_tokens, usage.output_tokens);
    if usage.cached_tokens > 0 {
        line += &format!(", {} cached", usage.cached_tokens);
    }
    if let Some(cost) = usage.cost_usd {
        line += &format!(", {}", text::dollars(cost));
    }
    line
}

/// A step in words, before any layout.
pub(super) struct Line {
    /// `model`, `tool`, `good`, `warn` or `bad`.
    pub tone: &'static str,
    pub what: String,
    pub detail: String,
    pub cost: String,
}

/// Arguments take up a third of `width`, so that the result is seen too.
pub(super) fn line_of(step: &Step, width: usize) -> Line {
    let time = duration(step.ms);
    let with_tokens = |usage: &Usage| {
        if usage.input_tokens + usage.output_tokens == 0 {
            time.clone()
        } else {
            format!("{}, {time}", usage_line(usage))
        }
    };
    let (tone, what, detail, cost) = match &step.detail {
        Detail::Model {
            model,
            usage,
            scripted,
            said,
        } => {
            let model = if *scripted { "(scripted)" } else { model };
            let detail = match said {
                Some(words) => format!("{model} \"{words}\""),
                None => model.into(),
            };
            ("model", "model".into(), detail, with_tokens(usage))
        }
        Detail::Fault { error, .. } => ("bad", "model failed".into(), error.clone(), time),
        Detail::Handoff { to, args, .. } => (
            "good",
            format!("handoff → {to}"),
            args.to_string().trim_start_matches("{}").into(),
            String::new(),
        ),
        Detail::Tool {
            name,
            args,
            result: None,
            ..
        } => (
            "tool",
            format!("tool {name}"),
            format!("{args} …"),
            String::new(),
        ),
        Detail::Tool {
            name,
            args,
            result: Some(result),
            error,
            hosted,
        } => {
            let detail = format!(
                "{} → {}",
                text::excerpt(&args.to_string(), width / 3),
                text::excerpt(result, width)
            );
            (
                if error.is_some() { "bad" } else { "tool" },
                format!("{} {name}", if *hosted { "hosted" } else { "tool" }),
                detail,
                time,
            )
        }
        Detail::Guardrail {
            name, reason: None, ..
        } => (
            "good",
            format!("guardrail {name}"),
            "passed".into(),
            String::new(),
        ),
        Detail::Guardrail {
            name,
            reason: Some(reason),
            ..
        } => (
            "bad",
            format!("guardrail {name}"),
            format!("tripped: {reason}"),
            String::new(),
        ),
        Detail::Approval {
            name,
            approved,
            reason,
            by,
            time,
            ..
        } => {
            let (verdict, reason) = (
                if *approved { "approved" } else { "rejected" },
                reason.as_deref().unwrap_or(""),
            );
            (
                "warn",
                format!("{verdict} {name}"),
                format!("by {by} at {time} {reason}"),
                String::new(),
            )
        }
        Detail::Summary {
            messages,
            summary,
            usage,
            ..
        } => (
            "warn",
            format!("summarised {}", text::counted(*messages, "message")),
            summary.clone(),
            with_tokens(usage),
        ),
        Detail::Correction { message } => {
            ("warn", "sent back".into(), message.clone(), String::new())
        }
    };
    Line {
        tone,
        what,
        detail,
        cost,
    }
}

/// On a narrow terminal the details go first, then the cost.
pub fn step_line(step: &Step, width: usize) -> String {
    let Line {
        tone,
        what,
        detail,
        cost,
    } = line_of(step, width);
    let style = match tone {
        "tool" => ACCENT,
        "good" => GOOD,
        "warn" => WARN,
        "bad" => BAD,
        _ => DIM,
    };
    let indent = "  ".repeat(step.depth as usize);
    let mut room = width.saturating_sub(indent.len());
    let mut fit = |text: &str, least: usize| {
        let fitted = if room >= least.min(text.width()) {
            narrowed(text, room)
        } else {
            String::new()
        };
        room = room.saturating_sub(fitted.width() + 2);
        fitted
    };
    let (agent, what, cost, detail) = (
        fit(&step.agent, 1),
        fit(&what, 1),
        fit(&cost, usize::MAX),
        fit(&detail, MIN_DETAIL),
    );
    let parts = [
        (BOLD, agent),
        (style, what),
        (if tone == "model" { DIM } else { Style::new() }, detail),
        (DIM, cost),
    ];
    indent
        + &parts
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(style, text)| paint(style, text))
            .collect::<Vec<_>>()
            .join("  ")
}

/// Some characters take two columns.
fn narrowed(text: &str, columns: usize) -> String {
    let line = text::excerpt(text, columns);
    text::excerpt(
        &line,
        columns.saturating_sub(line.width().saturating_sub(columns)),
    )
}

pub fn numbered_steps(steps: &[Step], width: usize) -> String {
    let digits = steps.len().to_string().len();
    let line = |(index, step): (usize, &Step)| {
        format!(
            "{}  {}",
            paint(DIM, format!("{:digits$}", index + 1)),
            step_line(step, width.saturating_sub(digits + 2))
        )
    };
    steps
        .iter()
        .enumerate()
        .map(line)
        .collect::<Vec<_>>()
        .join("\n")
}

/// One of the messages of [`crate::journal::view::to_json`], in full.
pub fn message_text(message: &Value) -> String {
    let word = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let speaker = format!("{} {}", word(&message["role"]), word(&message["name"]));
    let calls = message["tool_calls"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|call| format!("→ {} {}", word(&call["name"]), call["args"]));
    let lines: Vec<_> = [word(&message["content"])]
        .into_iter()
        .chain(calls)
        .filter(|line| !line.is_empty())
        .collect();
    format!("{}: {}", speaker.trim_end(), lines.join("\n"))
}

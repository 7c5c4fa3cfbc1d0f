//! One line for each step: who was in charge, what it did, and what that took.

use anstyle::Style;
use serde::Serialize;
use serde_json::{Map, Value};
use unicode_width::UnicodeWidthStr;

use super::{ACCENT, BAD, BOLD, DIM, GOOD, WARN, paint};
use crate::journal::{Detail, Step, Usage};
use crate::text;

/// The fewest columns in which a step's detail is worth showing.
const MIN_DETAIL_WIDTH: usize = 12;

/// Formats milliseconds as `250 ms` or `1.5 s`.
pub fn duration(ms: u64) -> String {
    if ms < 1000 {
        format!("{ms} ms")
    } else {
        format!("{:.1} s", ms as f64 / 1000.0)
    }
}

/// Formats token counts, followed by the cost if it is known.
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

/// The category that decides a step's colour. It serializes as a CSS class of the trace page.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Tone {
    /// A model's reply, or a step that was not due.
    Model,
    /// A tool call that has not failed.
    Tool,
    /// A handoff, a change of the state, or a guardrail that passed.
    Good,
    /// An approval decision, a summary or a correction.
    Warn,
    /// An error, or a guardrail that tripped.
    Bad,
}

impl Tone {
    fn style(self) -> Style {
        match self {
            Self::Model => DIM,
            Self::Tool => ACCENT,
            Self::Good => GOOD,
            Self::Warn => WARN,
            Self::Bad => BAD,
        }
    }
}

/// A step in words, before any layout.
pub(super) struct StepText {
    /// How the step is coloured.
    pub tone: Tone,
    /// What happened, such as `tool search`.
    pub action: String,
    /// The particulars, such as a call's arguments and result.
    pub detail: String,
    /// The tokens and time that the step took, or empty if it has none to show.
    pub cost: String,
}

impl StepText {
    fn new(tone: Tone, action: String, detail: String) -> Self {
        Self {
            tone,
            action,
            detail,
            cost: String::new(),
        }
    }

    fn with_cost(self, cost: String) -> Self {
        Self { cost, ..self }
    }
}

/// Lists each argument that a person changed, with its old and its new value.
fn describe_changes(args: &Value, changes: &Map<String, Value>) -> String {
    let changes = changes
        .iter()
        .map(|(name, new)| format!("{name} from {} to {new}", args[name]));
    Vec::from_iter(changes).join(", ")
}

/// Describes a step. A tool's arguments get a third of `width`, so that its result is seen too.
pub(super) fn step_text(step: &Step, width: usize) -> StepText {
    match &step.detail {
        Detail::Model {
            model,
            usage,
            scripted,
            said,
        } => {
            let model = if *scripted { "(scripted)" } else { model };
            let detail = match said {
                Some(reply) => format!("{model} \"{reply}\""),
                None => model.into(),
            };
            StepText::new(Tone::Model, "model".into(), detail).with_cost(model_cost(usage, step.ms))
        }
        Detail::Fault { error, .. } => {
            StepText::new(Tone::Bad, "model failed".into(), error.clone())
                .with_cost(duration(step.ms))
        }
        Detail::Handoff {
            to,
            confidence: Some(confidence),
            example,
            ..
        } => StepText::new(
            Tone::Good,
            format!("handoff → {to}"),
            likeness(*confidence, example.as_deref()),
        )
        .with_cost(duration(step.ms)),
        Detail::NotRouted {
            reason,
            best,
            confidence,
            example,
        } => {
            let detail = match (best, confidence, example) {
                (Some(best), Some(confidence), _) => format!(
                    "{reason}; {best} is {}",
                    likeness(*confidence, example.as_deref())
                ),
                (_, _, Some(example)) => format!("{reason}, like \"{example}\""),
                _ => reason.to_string(),
            };
            StepText::new(Tone::Model, "not routed".into(), detail).with_cost(duration(step.ms))
        }
        Detail::Handoff { to, args, .. } => {
            let detail = args.to_string().trim_start_matches("{}").into();
            StepText::new(Tone::Good, format!("handoff → {to}"), detail)
        }
        Detail::Tool {
            name,
            args,
            result,
            error,
            hosted,
        } => {
            let Some(result) = result else {
                return StepText::new(Tone::Tool, format!("tool {name}"), format!("{args} …"));
            };

            let tone = if error.is_some() {
                Tone::Bad
            } else {
                Tone::Tool
            };
            let kind = if *hosted { "hosted" } else { "tool" };
            let args = text::excerpt(&args.to_string(), width / 3);
            let detail = format!("{args} → {}", text::excerpt(result, width));
            StepText::new(tone, format!("{kind} {name}"), detail).with_cost(duration(step.ms))
        }
        Detail::State { changes, error } => match error {
            Some(reason) => StepText::new(Tone::Bad, "state not changed".into(), reason.clone()),
            None => {
                let fields = changes
                    .iter()
                    .map(|(name, value)| format!("{name} = {value}"));
                StepText::new(
                    Tone::Good,
                    "state".into(),
                    fields.collect::<Vec<_>>().join(", "),
                )
            }
        },
        Detail::Skipped { name, error } => {
            let action = format!("skipped {name}");
            match error {
                Some(error) => StepText::new(Tone::Warn, action, error.clone()),
                None => StepText::new(Tone::Model, action, "its `when` does not hold".into()),
            }
        }
        Detail::Guardrail { name, reason, .. } => {
            let action = format!("guardrail {name}");
            match reason {
                None => StepText::new(Tone::Good, action, "passed".into()),
                Some(reason) => StepText::new(Tone::Bad, action, format!("tripped: {reason}")),
            }
        }
        Detail::Approval {
            name,
            approved,
            reason,
            args,
            changes,
            by,
            time,
        } => {
            let decision = if *approved { "approved" } else { "rejected" };
            let mut detail = format!("by {by} at {time}");
            if !changes.is_empty() {
                detail += &format!(", who changed {}", describe_changes(args, changes));
            }
            if let Some(reason) = reason {
                detail += &format!(": {reason}");
            }
            StepText::new(Tone::Warn, format!("{decision} {name}"), detail)
        }
        Detail::EditRefused { name, reason } => StepText::new(
            Tone::Bad,
            format!("refused the change to {name}"),
            reason.clone(),
        ),
        Detail::Summary {
            messages,
            summary,
            usage,
            ..
        } => {
            let action = format!("summarised {}", text::counted(*messages, "message"));
            StepText::new(Tone::Warn, action, summary.clone()).with_cost(model_cost(usage, step.ms))
        }
        Detail::Correction { message } => {
            StepText::new(Tone::Warn, "sent back".into(), message.clone())
        }
    }
}

/// Formats a router's confidence, with the nearest example.
fn likeness(confidence: f64, example: Option<&str>) -> String {
    let percent = (confidence * 100.0).floor();
    match example {
        Some(example) => format!("{percent}% likely, like \"{example}\""),
        None => format!("{percent}% likely"),
    }
}

/// Formats a model request's duration, after its usage if any was reported.
fn model_cost(usage: &Usage, ms: u64) -> String {
    if usage.input_tokens + usage.output_tokens == 0 {
        duration(ms)
    } else {
        format!("{}, {}", usage_line(usage), duration(ms))
    }
}

/// Formats a step as one styled line of `width` columns.
/// On a narrow terminal the detail is dropped first, then the cost.
pub fn step_line(step: &Step, width: usize) -> String {
    let StepText {
        tone,
        action,
        detail,
        cost,
    } = step_text(step, width);
    let indent = "  ".repeat(step.depth as usize);

    // The parts take their columns in order of importance.
    let mut columns_left = width.saturating_sub(indent.len());
    let mut fit = |text: &str, min_width: usize| {
        let fitted = if columns_left >= min_width.min(text.width()) {
            truncate_to_columns(text, columns_left)
        } else {
            String::new()
        };
        columns_left = columns_left.saturating_sub(fitted.width() + 2);
        fitted
    };
    let agent = fit(&step.agent, 1);
    let action = fit(&action, 1);
    let cost = fit(&cost, usize::MAX); // Shown whole or not at all.
    let detail = fit(&detail, MIN_DETAIL_WIDTH);

    let detail_style = if tone == Tone::Model {
        DIM
    } else {
        Style::new()
    };
    let parts = [
        (BOLD, agent),
        (tone.style(), action),
        (detail_style, detail),
        (DIM, cost),
    ];
    let painted: Vec<_> = parts
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
        .map(|(style, text)| paint(style, text))
        .collect();
    indent + &painted.join("  ")
}

/// Shortens `text` to fit `columns`, allowing for characters that take two columns.
fn truncate_to_columns(text: &str, columns: usize) -> String {
    let line = text::excerpt(text, columns);
    let overflow = line.width().saturating_sub(columns);
    text::excerpt(&line, columns.saturating_sub(overflow))
}

/// Formats steps one to a line, numbered from 1.
pub fn numbered_steps(steps: &[Step], width: usize) -> String {
    let digits = steps.len().to_string().len();
    let step_width = width.saturating_sub(digits + 2);

    let mut lines = Vec::with_capacity(steps.len());
    for (index, step) in steps.iter().enumerate() {
        let number = paint(DIM, format!("{:digits$}", index + 1));
        lines.push(format!("{number}  {}", step_line(step, step_width)));
    }
    lines.join("\n")
}

/// Formats one message of [`crate::journal::view::to_json`] in full, with its tool calls.
pub fn message_text(message: &Value) -> String {
    let string = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let speaker = format!("{} {}", string(&message["role"]), string(&message["name"]));

    let mut lines = Vec::new();
    let content = string(&message["content"]);
    if !content.is_empty() {
        lines.push(content);
    }
    for call in message["tool_calls"].as_array().into_iter().flatten() {
        lines.push(format!("→ {} {}", string(&call["name"]), call["args"]));
    }

    format!("{}: {}", speaker.trim_end(), lines.join("\n"))
}

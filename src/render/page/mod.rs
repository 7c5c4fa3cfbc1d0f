//! A run as one self-contained page. It has no script, and every value in it is escaped.

mod map;

use std::collections::HashMap;

use indexmap::IndexMap;
use minijinja::value::Serde;
use serde_json::{Value, json};

use super::steps::step_text;
use super::{duration, usage_line};
use crate::journal::{Detail, Entry, Message, Report, State, Step, timestamp, view};
use crate::planner::{PastRequest, last_run_at, past_requests};
use crate::team::{Team, as_text};
use crate::text;

/// The page's stylesheet, which the staff pages share.
pub const STYLE: &str = include_str!("style.css");
const TEMPLATE: &str = include_str!("page.html");

/// A label and the text under it, in the full view of a step.
pub type Section = (String, String);

/// Renders the last run in `entries` as HTML. Without `team`, it has no graph and no requests.
pub fn page(team: Option<&Team>, entries: &[Entry], status: &str) -> String {
    let state = State::of(entries[last_run_at(entries)..].iter().cloned());
    let report = state.report();
    let mut requests = team
        .map(|team| sections_by_step(team, entries))
        .unwrap_or_default();

    let mut steps = Vec::new();
    for (index, step) in report.steps.iter().enumerate() {
        let sections = requests
            .remove(&index)
            .unwrap_or_else(|| step_sections(step));
        steps.push(json!({"row": step_row(index, step, state.active_ms), "parts": sections}));
    }

    let context = json!({
        "team": state.start.team.file_stem().map(|name| name.to_string_lossy()),
        "report": {
            "run": report.run,
            "session": report.session,
            "path": report.path,
            "error": report.error,
            "pending": report.pending,
            "citations": report.citations,
            "usage": report.usage,
        },
        "status": status,
        "started": timestamp(state.start.time),
        "time": duration(state.active_ms),
        "cost": report.usage.cost_usd.map(text::dollars),
        "message": state.is_admitted().then_some(&state.start.message.text),
        "answer": state.answer().map(pretty),
        "lanes": timeline_lanes(&report),
        "steps": steps,
        "map": team.map(|team| map::draw(team, &report.steps)),
        "style": STYLE,
    });
    minijinja::Environment::new()
        .render_named_str("page.html", TEMPLATE, Serde(context))
        .unwrap_or_else(|error| error.to_string())
}

/// Returns a step's summary row, with its position on the timeline as percentages of `run_ms`.
fn step_row(index: usize, step: &Step, run_ms: u64) -> Value {
    let percent = |ms: u64| format!("{:.2}", ms as f64 * 100.0 / run_ms.max(1) as f64);
    let summary = step_text(step, 240);

    json!({
        "number": index + 1,
        "agent": step.agent,
        "depth": step.depth,
        "tone": summary.tone,
        "what": summary.action,
        "detail": text::excerpt(&summary.detail, 160),
        "cost": summary.cost,
        "left": percent(step.at),
        "width": percent(step.ms),
    })
}

/// Returns a lane of the timeline for each agent, with its usage and the indices of its steps.
fn timeline_lanes(report: &Report) -> Vec<Value> {
    let mut steps_by_agent = IndexMap::<_, Vec<_>>::new();
    for (index, step) in report.steps.iter().enumerate() {
        steps_by_agent.entry(&step.agent).or_default().push(index);
    }

    let mut lanes = Vec::new();
    for (agent, steps) in steps_by_agent {
        let usage = report.usage_by_agent.get(agent).map(usage_line);
        lanes.push(json!({"agent": agent, "steps": steps, "usage": usage}));
    }
    lanes
}

/// Returns a string as it is, and any other value as indented JSON.
fn pretty(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| format!("{value:#}"), Into::into)
}

/// Returns the sections that show a step in full.
pub fn step_sections(step: &Step) -> Vec<Section> {
    let fields = match &step.detail {
        Detail::Tool { args, result, .. } => {
            vec![
                ("Arguments", pretty(args)),
                (
                    "Result",
                    result.as_deref().unwrap_or("It has not returned.").into(),
                ),
            ]
        }
        Detail::Handoff {
            confidence: Some(_),
            ..
        }
        | Detail::NotRouted { .. } => vec![("Router", step_text(step, 0).detail)],
        Detail::Handoff { args, name, .. } => vec![("Call", format!("{name} {args}"))],
        Detail::Approval { args, .. } => vec![
            ("Arguments", pretty(args)),
            ("Decision", step_text(step, 0).detail),
        ],
        _ => vec![("Details", step_text(step, 0).detail)],
    };
    fields
        .into_iter()
        .map(|(label, text)| (label.into(), text))
        .collect()
}

/// What a frame's previous model request held, to find what is new in its next one.
struct SentRequest {
    instructions: String,
    tool_names: Vec<String>,
    /// The revision of the conversation. Within one revision, messages are only appended.
    revision: u64,
    message_count: usize,
}

/// Returns the sections of each model request, by step index.
/// They show only what was new in the request, as the steps above it show the rest.
fn sections_by_step(team: &Team, entries: &[Entry]) -> HashMap<usize, Vec<Section>> {
    let mut sections = HashMap::new();
    let mut last_sent = HashMap::<_, SentRequest>::new();

    past_requests(team, entries, |past| {
        let request = past.request;
        let tool_specs = request.prompt.tool_specs.iter();
        let sent = SentRequest {
            instructions: request.prompt.instructions.to_string(),
            tool_names: tool_specs.map(|spec| spec.name.to_string()).collect(),
            revision: request.revision,
            message_count: request.view.len(),
        };

        let frame = request.frame.clone();
        let previous = last_sent.get(&frame);
        let prompt_changed = previous.is_none_or(|previous| {
            previous.instructions != sent.instructions || previous.tool_names != sent.tool_names
        });
        let already_shown = match previous {
            Some(previous) if previous.revision == sent.revision => previous.message_count,
            _ => 0,
        };

        sections.insert(
            past.step,
            request_sections(&past, prompt_changed, already_shown),
        );
        last_sent.insert(frame, sent);
    });
    sections
}

/// Returns the sections that show what a model was sent and what it replied.
/// The first `already_shown` messages are left out, and so is the prompt unless `with_prompt`.
pub fn request_sections(
    past: &PastRequest,
    with_prompt: bool,
    already_shown: usize,
) -> Vec<Section> {
    let mut sections = Vec::new();

    if with_prompt {
        let prompt = &past.request.prompt;
        let mut tools = Vec::new();
        for spec in prompt.tool_specs.iter() {
            let signature = spec.callable.signature();
            let properties = &signature.parameters.json()["properties"];
            tools.push(format!(
                "{}: {} {properties}",
                spec.name, signature.description
            ));
        }

        sections.push(("Instructions".into(), prompt.instructions.to_string()));
        sections.push(("Tools".into(), tools.join("\n")));
        if let Some(schema) = prompt.output {
            sections.push(("Output schema".into(), as_text(schema.json().clone())));
        }
    }

    let label = if already_shown == 0 {
        "Conversation".into()
    } else {
        let earlier = text::counted(already_shown, "message");
        format!("Conversation, after the {earlier} sent before")
    };
    sections.push((label, transcript(&past.request.view[already_shown..])));

    let reply = match past.reply {
        Some(reply) => transcript(&[Message::Agent(reply.message.clone())]),
        None => "None, or none that passed the output guardrails.".into(),
    };
    sections.push(("Reply".into(), reply));

    sections.retain(|(_, text)| !text.is_empty());
    sections
}

fn transcript(messages: &[Message]) -> String {
    let texts: Vec<_> = view::to_json(messages)
        .iter()
        .map(super::message_text)
        .collect();
    texts.join("\n")
}

//! A run as one self-contained page. It has no script, and every value in it is escaped.

mod map;

use std::collections::HashMap;

use indexmap::IndexMap;
use minijinja::value::Serde;
use serde_json::{Value, json};

use super::steps::{Line, line_of};
use super::{duration, usage_line};
use crate::journal::{Detail, Entry, Message, State, Step, timestamp, view};
use crate::planner::{PastRequest, last_run_at, past_requests};
use crate::team::{Team, as_text};
use crate::text;

pub const STYLE: &str = include_str!("style.css");
const PAGE: &str = include_str!("page.html");

/// `entries` end with the run's own. Without `team`, the page has no graph and no requests.
pub fn page(team: Option<&Team>, entries: &[Entry], status: &str) -> String {
    let state = State::of(entries[last_run_at(entries)..].iter().cloned());
    let (report, mut requests) = (
        state.report(),
        team.map(|team| requests(team, entries)).unwrap_or_default(),
    );
    let mut lanes = IndexMap::<_, Vec<_>>::new();
    let share = |ms: u64| format!("{:.2}", ms as f64 * 100.0 / state.active_ms.max(1) as f64);
    let steps = report.steps.iter().enumerate().map(|(index, step)| {
        let Line { tone, what, detail, cost } = line_of(step, 240);
        let row = json!({
            "number": index + 1, "agent": step.agent, "depth": step.depth, "tone": tone, "what": what, "detail": text::excerpt(&detail, 160),
            "cost": cost, "left": share(step.at), "width": share(step.ms),
        });
        lanes.entry(&step.agent).or_default().push(index);
        json!({"row": row, "parts": requests.remove(&index).unwrap_or_else(|| parts(step))})
    });
    let steps: Vec<_> = steps.collect();
    let lane = |(agent, steps): (&String, Vec<usize>)| json!({"agent": agent, "steps": steps, "usage": report.usage_by_agent.get(agent).map(usage_line)});
    let values = json!({
        "team": state.start.team.file_stem().map(|name| name.to_string_lossy()), "report": {"run": report.run, "session": report.session,
        "path": report.path, "error": report.error, "pending": report.pending, "citations": report.citations, "usage": report.usage},
        "status": status, "started": timestamp(state.start.time), "time": duration(state.active_ms),
        "cost": report.usage.cost_usd.map(text::dollars),
        "message": state.is_admitted().then_some(&state.start.message.text), "answer": state.answer().map(pretty),
        "lanes": lanes.into_iter().map(lane).collect::<Value>(), "steps": steps, "map": team.map(|team| map::draw(team, &report.steps)), "style": STYLE,
    });
    minijinja::Environment::new()
        .render_named_str("page.html", PAGE, Serde(values))
        .unwrap_or_else(|error| error.to_string())
}

fn pretty(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| format!("{value:#}"), Into::into)
}

/// A step's labelled texts, in full.
pub fn parts(step: &Step) -> Vec<(String, String)> {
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
        Detail::Handoff { args, name, .. } => vec![("Call", format!("{name} {args}"))],
        Detail::Approval { args, .. } => vec![
            ("Arguments", pretty(args)),
            ("Decision", line_of(step, 0).detail),
        ],
        _ => vec![("Details", line_of(step, 0).detail)],
    };
    fields
        .into_iter()
        .map(|(label, text)| (label.into(), text))
        .collect()
}

/// For each request, what was new in it. Everything before stands in the steps above.
fn requests(team: &Team, entries: &[Entry]) -> HashMap<usize, Vec<(String, String)>> {
    let (mut all, mut frames) = (HashMap::new(), HashMap::new());
    past_requests(team, entries, |request| {
        let ask = request.ask;
        let tools: Vec<_> = ask
            .prompt
            .tool_specs
            .iter()
            .map(|spec| spec.name.to_string())
            .collect();
        let now = (
            (ask.prompt.instructions.to_string(), tools),
            (ask.revision, ask.view.len()),
        );
        let before = frames.insert(ask.frame.clone(), now.clone());
        let known = before
            .as_ref()
            .filter(|(_, (revision, _))| *revision == ask.revision)
            .map_or(0, |(_, (_, length))| *length);
        all.insert(
            request.step,
            request_parts(
                &request,
                before.is_none_or(|(prompt, _)| prompt != now.0),
                known,
            ),
        );
    });
    all
}

/// What a model was sent, leaving out the first `known` messages, and what it said.
pub fn request_parts(
    request: &PastRequest,
    with_brief: bool,
    known: usize,
) -> Vec<(String, String)> {
    let (prompt, mut parts) = (&request.ask.prompt, Vec::new());
    let transcript = |messages: &[Message]| {
        view::to_json(messages)
            .iter()
            .map(super::message_text)
            .collect::<Vec<_>>()
            .join("\n")
    };
    if with_brief {
        let tools = prompt.tool_specs.iter().map(|spec| {
            format!(
                "{}: {} {}",
                spec.name,
                spec.callable.signature().description,
                spec.callable.signature().parameters.json()["properties"]
            )
        });
        parts.extend([
            ("Instructions".into(), prompt.instructions.to_string()),
            ("Tools".into(), tools.collect::<Vec<_>>().join("\n")),
        ]);
        parts.extend(
            prompt
                .output
                .map(|schema| ("Output schema".into(), as_text(schema.json().clone()))),
        );
    }
    let heard = if known == 0 {
        "Conversation".into()
    } else {
        format!(
            "Conversation, after the {} sent before",
            text::counted(known, "message")
        )
    };
    parts.push((heard, transcript(&request.ask.view[known..])));
    let said = request
        .reply
        .map(|reply| transcript(&[Message::Agent(reply.message.clone())]));
    parts.push((
        "Reply".into(),
        said.unwrap_or("None, or none that passed the output guardrails.".into()),
    ));
    parts.retain(|(_, text)| !text.is_empty());
    parts
}

//! A run's steps as OpenTelemetry spans, by the GenAI conventions, in OTLP's JSON form.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::journal::{Detail, State, Step};
use crate::team::as_text;

const INTERNAL: u8 = 1;
const CLIENT: u8 = 3;
const ERROR: u8 = 2;

fn id(run: &str, place: &str, bytes: usize) -> String {
    Sha256::digest(format!("{run} {place}"))
        .iter()
        .take(bytes)
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

pub(super) fn attributes(fields: &Value) -> Value {
    let typed = |value: &Value| match value {
        Value::Bool(flag) => json!({"boolValue": flag}),
        Value::Number(number) if number.is_f64() => json!({"doubleValue": number}),
        Value::Number(number) => json!({"intValue": number.to_string()}),
        other => json!({"stringValue": as_text(other.clone())}),
    };
    let present = fields
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null());
    present
        .map(|(key, value)| json!({"key": key, "value": typed(value)}))
        .collect()
}

struct Span {
    name: String,
    kind: u8,
    parent: Option<String>,
    /// In milliseconds of working time.
    times: (u64, u64),
    fields: Value,
}

/// The spans of the work that this process did. A resumed run adds to the trace that it began.
/// Message text is left out unless `with_text`.
pub(super) fn spans(state: &State, now: u64, with_text: bool) -> Vec<Value> {
    let (run, (since_step, since)) = (&state.start.run, state.taken_up_at);
    let root = format!("run {since_step} {since}");
    let mut spans = IndexMap::from([(root.clone(), run_span(state, with_text))]);
    let mut calls = HashMap::new();
    for (index, step) in state
        .steps
        .iter()
        .enumerate()
        .filter(|(index, step)| *index >= since_step || step.at + step.ms > since)
    {
        let outer = step
            .id
            .outwards()
            .skip(1)
            .find_map(|outer| calls.get(outer))
            .unwrap_or(&root)
            .clone();
        let (agent, times) = (
            format!("{outer} {} {}", step.depth, step.agent),
            (step.at, step.at + step.ms),
        );
        let fields =
            json!({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": step.agent});
        let span = spans.entry(agent.clone()).or_insert(Span {
            name: format!("invoke_agent {}", step.agent),
            kind: INTERNAL,
            parent: Some(outer),
            times,
            fields,
        });
        span.times.1 = span.times.1.max(times.1);
        let (name, kind, fields) = describe(step, with_text);
        if matches!(step.detail, Detail::Tool { .. }) {
            calls.insert(step.id.as_str(), format!("{root} {index}"));
        }
        spans.insert(
            format!("{root} {index}"),
            Span {
                name,
                kind,
                parent: Some(agent),
                times,
                fields,
            },
        );
    }
    let nanoseconds = |active_ms: u64| {
        format!(
            "{}000000",
            (now + active_ms).saturating_sub(state.active_ms)
        )
    };
    let written = spans.into_iter().map(|(place, Span { name, kind, parent, times, mut fields })| {
        fields["gen_ai.conversation.id"] = json!(state.start.session);
        json!({
            "traceId": id(run, "", 16), "spanId": id(run, &place, 8), "parentSpanId": parent.map(|parent| id(run, &parent, 8)).unwrap_or_default(),
            "name": name, "kind": kind, "startTimeUnixNano": nanoseconds(times.0), "endTimeUnixNano": nanoseconds(times.1),
            "attributes": attributes(&fields), "status": {"code": if fields["error.type"].is_null() { 0 } else { ERROR }},
        })
    });
    written.collect()
}

fn run_span(state: &State, with_text: bool) -> Span {
    let team = state
        .start
        .team
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy();
    let messages = |role: &str, text: String| json!([{"role": role, "parts": [{"type": "text", "content": text}]}]);
    let fields = json!({
        "gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": team, "crumb.run": state.start.run, "crumb.status": state.status(),
        "error.type": state.stopped.iter().flatten().next().map(|failure| failure.kind),
        "gen_ai.input.messages": (with_text && state.is_admitted()).then(|| messages("user", state.start.message.text.clone())),
        "gen_ai.output.messages": state.answer().filter(|_| with_text).map(|answer| messages("assistant", as_text(answer.clone()))),
    });
    Span {
        name: format!("invoke_workflow {team}"),
        kind: INTERNAL,
        parent: None,
        times: (state.taken_up_at.1, state.active_ms),
        fields,
    }
}

fn describe(step: &Step, with_text: bool) -> (String, u8, Value) {
    let chat = |label: &str, mut fields: Value| {
        let (provider, model) = label.split_once('/').unwrap_or((label, label));
        for (key, value) in [
            ("gen_ai.operation.name", "chat"),
            ("gen_ai.provider.name", provider),
            ("gen_ai.request.model", model),
        ] {
            fields[key] = value.into();
        }
        (format!("chat {model}"), CLIENT, fields)
    };
    match &step.detail {
        Detail::Model { model, usage, .. } | Detail::Summary { model, usage, .. } => chat(
            model,
            json!({
                "gen_ai.usage.input_tokens": usage.input_tokens, "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens, "crumb.cost_usd": usage.cost_usd,
            }),
        ),
        Detail::Fault { model, .. } => chat(model, json!({"error.type": "provider"})),
        Detail::Tool {
            name,
            args,
            result,
            error,
            hosted,
        } => (
            format!("execute_tool {name}"),
            INTERNAL,
            json!({
                "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.id": step.id, "error.type": error,
                "gen_ai.tool.type": if *hosted { "extension" } else { "function" },
                "gen_ai.tool.call.arguments": with_text.then_some(args), "gen_ai.tool.call.result": with_text.then_some(result),
            }),
        ),
        Detail::Handoff { to, .. } => (
            format!("handoff {to}"),
            INTERNAL,
            json!({"crumb.handoff.to": to}),
        ),
        Detail::Guardrail { name, tripped, .. } => (
            format!("guardrail {name}"),
            INTERNAL,
            json!({"crumb.guardrail.tripped": tripped}),
        ),
        Detail::Approval { name, approved, .. } => (
            format!("approval {name}"),
            INTERNAL,
            json!({"crumb.approved": approved}),
        ),
        Detail::Correction { .. } => ("correction".into(), INTERNAL, json!({})),
    }
}

//! A run's steps as OpenTelemetry spans, by the GenAI conventions, in OTLP's JSON form.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::journal::{Detail, State, Step};
use crate::team::as_text;

const KIND_INTERNAL: u8 = 1;
const KIND_CLIENT: u8 = 3;
const STATUS_UNSET: u8 = 0;
const STATUS_ERROR: u8 = 2;

/// Derives a trace or span id from a span's key, so that every process agrees on a run's trace.
fn hashed_id(run: &str, key: &str, bytes: usize) -> String {
    Sha256::digest(format!("{run} {key}"))
        .iter()
        .take(bytes)
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Converts a JSON object to OTLP's list of typed attributes, leaving out nulls.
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

/// A span before it is encoded. Its key, which is hashed into its id, is held beside it.
struct Span {
    name: String,
    kind: u8,
    parent_key: Option<String>,
    /// When the span starts, in milliseconds of the run's active time.
    start_ms: u64,
    /// When the span ends, on the same clock.
    end_ms: u64,
    /// The attributes, as a JSON object.
    fields: Value,
}

/// Returns the spans of the work that this process did. A resumed run adds to its earlier trace.
/// Message text is left out unless `with_text` is set.
pub(super) fn spans(state: &State, now: u64, with_text: bool) -> Vec<Value> {
    let (first_step, resumed_ms) = state.resumed_at;
    let root_key = format!("run {first_step} {resumed_ms}");
    let mut spans = IndexMap::from([(root_key.clone(), run_span(state, with_text))]);
    // The key of each tool call's span, by step id.
    let mut call_keys = HashMap::new();

    for (index, step) in state.steps.iter().enumerate() {
        let end_ms = step.at + step.ms;
        let ended_before_resume = index < first_step && end_ms <= resumed_ms;
        if ended_before_resume {
            continue;
        }

        // A step lies in its agent's span, which lies in the nearest enclosing call or in the run.
        let enclosing_call = step.id.outwards().skip(1).find_map(|id| call_keys.get(id));
        let outer_key = enclosing_call.unwrap_or(&root_key).clone();
        let agent_key = format!("{outer_key} {} {}", step.depth, step.agent);
        let agent = spans
            .entry(agent_key.clone())
            .or_insert_with(|| agent_span(step, outer_key));
        agent.end_ms = agent.end_ms.max(end_ms);

        let step_key = format!("{root_key} {index}");
        if matches!(step.detail, Detail::Tool { .. }) {
            call_keys.insert(step.id.as_str(), step_key.clone());
        }
        spans.insert(step_key, step_span(step, agent_key, with_text));
    }

    spans
        .into_iter()
        .map(|(key, span)| encode(&key, span, state, now))
        .collect()
}

/// Encodes a span as OTLP JSON, taking the run's active time to have ended at `now`.
fn encode(key: &str, mut span: Span, state: &State, now: u64) -> Value {
    let run = &state.start.run;
    let unix_nanos = |active_ms: u64| {
        let unix_ms = (now + active_ms).saturating_sub(state.active_ms);
        format!("{unix_ms}000000")
    };

    span.fields["gen_ai.conversation.id"] = json!(state.start.session);
    let parent_id = span.parent_key.map(|parent| hashed_id(run, &parent, 8));
    let status = if span.fields["error.type"].is_null() {
        STATUS_UNSET
    } else {
        STATUS_ERROR
    };

    json!({
        "traceId": hashed_id(run, "", 16),
        "spanId": hashed_id(run, key, 8),
        "parentSpanId": parent_id.unwrap_or_default(),
        "name": span.name,
        "kind": span.kind,
        "startTimeUnixNano": unix_nanos(span.start_ms),
        "endTimeUnixNano": unix_nanos(span.end_ms),
        "attributes": attributes(&span.fields),
        "status": {"code": status},
    })
}

/// Returns the root span, which covers this process's part of the run.
fn run_span(state: &State, with_text: bool) -> Span {
    let team = state
        .start
        .team
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy();
    let error = state.phase.error();
    let (_, resumed_ms) = state.resumed_at;

    let mut input = None;
    let mut output = None;
    if with_text {
        input = state
            .is_admitted()
            .then(|| messages("user", &state.start.message.text));
        output = state
            .answer()
            .map(|answer| messages("assistant", &as_text(answer.clone())));
    }

    let fields = json!({
        "gen_ai.operation.name": "invoke_workflow",
        "gen_ai.workflow.name": team,
        "crumb.run": state.start.run,
        "crumb.status": state.status(),
        "error.type": error.map(|error| error.kind),
        "gen_ai.input.messages": input,
        "gen_ai.output.messages": output,
    });
    Span {
        name: format!("invoke_workflow {team}"),
        kind: KIND_INTERNAL,
        parent_key: None,
        start_ms: resumed_ms,
        end_ms: state.active_ms,
        fields,
    }
}

/// Returns a list of one text message, in the form of the GenAI conventions.
fn messages(role: &str, text: &str) -> Value {
    json!([{"role": role, "parts": [{"type": "text", "content": text}]}])
}

/// Returns the span of an agent, covering only its first step so far.
fn agent_span(step: &Step, parent_key: String) -> Span {
    Span {
        name: format!("invoke_agent {}", step.agent),
        kind: KIND_INTERNAL,
        parent_key: Some(parent_key),
        start_ms: step.at,
        end_ms: step.at + step.ms,
        fields: json!({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": step.agent}),
    }
}

/// Returns the span of one step. Model requests are client spans, and the rest are internal.
fn step_span(step: &Step, parent_key: String, with_text: bool) -> Span {
    let internal = |name: String, fields: Value| Span {
        name,
        kind: KIND_INTERNAL,
        parent_key: Some(parent_key),
        start_ms: step.at,
        end_ms: step.at + step.ms,
        fields,
    };

    match &step.detail {
        Detail::Model { model, usage, .. } | Detail::Summary { model, usage, .. } => {
            let fields = json!({
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
                "crumb.cost_usd": usage.cost_usd,
            });
            into_chat_span(internal(String::new(), fields), model)
        }
        Detail::Fault { model, .. } => {
            let fields = json!({"error.type": "provider"});
            into_chat_span(internal(String::new(), fields), model)
        }
        Detail::Tool {
            name,
            args,
            result,
            error,
            hosted,
        } => {
            let fields = json!({
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": name,
                "gen_ai.tool.call.id": step.id,
                "error.type": error,
                "gen_ai.tool.type": if *hosted { "extension" } else { "function" },
                "gen_ai.tool.call.arguments": with_text.then_some(args),
                "gen_ai.tool.call.result": with_text.then_some(result),
            });
            internal(format!("execute_tool {name}"), fields)
        }
        Detail::Handoff { to, .. } => {
            internal(format!("handoff {to}"), json!({"crumb.handoff.to": to}))
        }
        Detail::Guardrail { name, tripped, .. } => internal(
            format!("guardrail {name}"),
            json!({"crumb.guardrail.tripped": tripped}),
        ),
        Detail::Approval { name, approved, .. } => internal(
            format!("approval {name}"),
            json!({"crumb.approved": approved}),
        ),
        Detail::State { .. } => internal("state".into(), json!({})),
        Detail::Skipped { name, .. } => internal(format!("skipped {name}"), json!({})),
        Detail::NotRouted { .. } => internal("not routed".into(), json!({})),
        Detail::EditRefused { name, .. } => internal(format!("edit refused {name}"), json!({})),
        Detail::Correction { .. } => internal("correction".into(), json!({})),
    }
}

/// Gives `span` the name, kind and attributes of a request to the model `provider/name`.
fn into_chat_span(mut span: Span, label: &str) -> Span {
    let (provider, model) = label.split_once('/').unwrap_or((label, label));

    span.name = format!("chat {model}");
    span.kind = KIND_CLIENT;
    span.fields["gen_ai.operation.name"] = "chat".into();
    span.fields["gen_ai.provider.name"] = provider.into();
    span.fields["gen_ai.request.model"] = model.into();
    span
}

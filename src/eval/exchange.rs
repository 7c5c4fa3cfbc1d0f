//! Requests and jobs as a recording describes them: all that would change the answer, and nothing
//! that changes from run to run or from machine to machine.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::journal::{
    AgentMessage, Call, Citation, FinishReason, HostedCall, Reply, Usage, is_default, view,
};
use crate::planner::{Job, ModelRequest, Work};
use crate::team::fingerprint;
use crate::team::{ActionKind, Server, Team, Transport};

pub(super) fn present(value: Value) -> Value {
    let Value::Object(mut fields) = value else {
        return value;
    };
    fields.retain(|_, field| {
        !field.is_null() && *field != "" && *field != json!({}) && *field != json!([])
    });
    fields.into()
}

pub(super) fn prompt(ask: &ModelRequest) -> Value {
    let prompt = &ask.prompt;
    let tools = prompt.tool_specs.iter().map(|spec| {
        let signature = spec.callable.signature();
        let parameters = (!signature.parameters.takes_nothing()).then(|| signature.parameters.json());
        let hosted = spec.callable.hosted().map(|hosted| &hosted.written);
        (
            spec.name.to_string(),
            present(json!({"description": signature.description, "parameters": parameters, "hosted": hosted})),
        )
    });
    present(json!({
        "model": prompt.agent.written_model,
        "instructions": prompt.instructions,
        "tools": tools.collect::<Map<_, _>>(),
        "output_schema": prompt.output.map(|schema| schema.json()),
    }))
}

/// The conversation, without call ids.
pub(super) fn messages(ask: &ModelRequest) -> Vec<Value> {
    let mut messages = view::to_json(&ask.view);
    messages.iter_mut().for_each(drop_ids);
    messages
}

fn drop_ids(message: &mut Value) {
    let Some(fields) = message.as_object_mut() else {
        return;
    };
    fields.shift_remove("tool_call_id");
    for call in fields
        .get_mut("tool_calls")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut)
    {
        call.shift_remove("id");
    }
}

/// What is new since the frame's last request. The model's own reply is in the recording already.
pub(super) fn request(
    ask: &ModelRequest,
    prompt: Value,
    earlier: &[Value],
    now: &[Value],
) -> Value {
    let kept = earlier
        .iter()
        .zip(now)
        .take_while(|(earlier, now)| earlier == now)
        .count();
    let is_own_reply = kept == earlier.len()
        && kept > 0
        && now
            .get(kept)
            .is_some_and(|next| next["role"] == "assistant");
    let heard = &now[kept + usize::from(is_own_reply)..];
    present(
        json!({"agent": ask.prompt.agent.name, "brief": prompt, "history_cut_to": (kept < earlier.len()).then_some(kept), "heard": heard}),
    )
}

pub(super) fn job(job: &Job, team: &Team, vars: &Value) -> Value {
    let mut input = (*job.input).clone();
    // Only a filter or an extractor gets messages, and only an extractor steps, which hold timings.
    if job
        .id
        .outwards()
        .any(|id| id.ends_with("/filter") || id.ends_with("/extractor"))
        && let Some(fields) = input.as_object_mut()
    {
        fields.shift_remove("steps");
        fields
            .get_mut("messages")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .for_each(drop_ids);
    }
    let (action, sources) = match &job.work {
        Work::Served { server, tool: name } | Work::Prompt { server, name } => (
            json!({"server": team.servers[server.0].name, "name": name}),
            Value::Null,
        ),
        Work::Assess(tool, policy) | Work::BuiltIn(tool, policy) => (
            json!({"tool": format!("{tool:?}"), "permissions": present(json!(policy))}),
            Value::Null,
        ),
        Work::Action(action) => (
            action.written.clone(),
            if let ActionKind::Process(process) = &action.kind {
                process.fingerprints()
            } else {
                Value::Null
            },
        ),
    };
    let worker = job
        .server()
        .map(|id| server(&team.servers[id.0])["sources"].take())
        .filter(|_| matches!(job.work, Work::Action(_)));
    let vars = action.to_string().contains("vars").then_some(vars);
    present(
        json!({"action": action, "sources": worker.unwrap_or(sources), "input": input, "vars": vars}),
    )
}

pub(super) fn server(server: &Server) -> Value {
    let (functions, sources) = match &server.transport {
        Transport::Stdio(process) => (None, process.fingerprints()),
        Transport::Python(python) => (
            Some(&python.functions),
            json!({&server.name: fingerprint(&python.file)}),
        ),
        Transport::Http(_) => (None, Value::Null),
    };
    present(json!({"server": server.written, "functions": functions, "sources": sources}))
}

/// A reply in the words of a script.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Said {
    #[serde(skip_serializing_if = "is_default")]
    say: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    calls: Vec<SaidCall>,
    #[serde(skip_serializing_if = "is_default")]
    ending: FinishReason,
    #[serde(skip_serializing_if = "is_default")]
    unfinished: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hosted: Vec<HostedCall>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    citations: Vec<Citation>,
    /// In and out.
    tokens: (u64, u64),
    #[serde(skip_serializing_if = "is_default")]
    cost_usd: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    context_window: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct SaidCall {
    call: String,
    /// Text, if the model did not write a JSON object.
    args: Value,
}

impl From<&Reply> for Said {
    fn from(reply: &Reply) -> Self {
        let Reply {
            message,
            ending,
            usage,
            context_window,
            hosted,
            citations,
            ..
        } = reply.clone();
        let call = |call: &Call| SaidCall {
            call: call.name.clone(),
            args: call
                .args()
                .unwrap_or_else(|_| call.arguments.as_str().into()),
        };
        let mut seen = std::collections::HashSet::new();
        let calls = message
            .calls
            .iter()
            .filter(|it| it.id.is_empty() || seen.insert((&it.id, &it.name, &it.arguments)))
            .map(call)
            .collect();
        let tokens = (
            usage.input_tokens + usage.estimated_tokens,
            usage.output_tokens,
        );
        Self {
            say: message.text.clone(),
            calls,
            ending,
            unfinished: message.unfinished,
            hosted,
            citations,
            tokens,
            cost_usd: usage.cost_usd,
            context_window,
        }
    }
}

impl From<Said> for Reply {
    fn from(
        Said {
            say,
            calls,
            ending,
            unfinished,
            hosted,
            citations,
            tokens,
            cost_usd,
            context_window,
        }: Said,
    ) -> Self {
        let call = |SaidCall { call, args }| Call {
            name: call,
            arguments: crate::team::as_text(args),
            ..Call::default()
        };
        let message = AgentMessage {
            model: "(recorded)".into(),
            text: say,
            calls: calls.into_iter().map(call).collect(),
            raw: None,
            unfinished,
        };
        let usage = Usage {
            requests: 1,
            input_tokens: tokens.0,
            output_tokens: tokens.1,
            cost_usd,
            ..Usage::default()
        };
        Self {
            message: Arc::new(message),
            ending,
            usage,
            context_window,
            hosted,
            citations,
            ..Self::default()
        }
    }
}

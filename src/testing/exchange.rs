//! Describes model requests, jobs and servers in the form that a recording stores.
//!
//! A description holds all that would change the response, and nothing that changes from run to
//! run or from machine to machine. Replay compares descriptions, so every key and value written
//! here is part of the recording format.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::sources;
use crate::engine::Engine;
use crate::journal::view;
use crate::planner::{Job, ModelRequest, Work};
use crate::team::{ActionKind, BuiltInTool, Server, Team, Transport};
use crate::text;

/// The field of a recorded model request that holds its prompt, or the name of its prompt.
pub(super) const PROMPT_FIELD: &str = "brief";

/// The field of a recorded Python call that holds the state and the vars.
pub(super) const CONTEXT_FIELD: &str = "context";

/// The field of a recorded request that holds the value of `--model`.
///
/// A replay without `--model` accepts any recording. One with it accepts only that model's.
pub(super) const GIVEN_MODEL_FIELD: &str = "given_model";

/// Removes the top-level fields of an object that are null or empty.
pub(super) fn without_empty_fields(value: Value) -> Value {
    let Value::Object(mut fields) = value else {
        return value;
    };
    fields.retain(|_, field| {
        !field.is_null() && *field != "" && *field != json!({}) && *field != json!([])
    });
    fields.into()
}

/// Returns a request's conversation as JSON, without call ids.
pub(super) fn describe_messages(request: &ModelRequest) -> Vec<Value> {
    let mut messages = view::to_json(&request.view);
    for message in &mut messages {
        remove_call_ids(message);
    }
    messages
}

/// Removes the call ids from a message, because they differ from run to run.
fn remove_call_ids(message: &mut Value) {
    let Some(fields) = message.as_object_mut() else {
        return;
    };
    fields.shift_remove("tool_call_id");

    if let Some(Value::Array(calls)) = fields.get_mut("tool_calls") {
        for call in calls.iter_mut().filter_map(Value::as_object_mut) {
            call.shift_remove("id");
        }
    }
}

/// Describes a model request by its prompt and the messages that are new in it.
///
/// `messages` is its conversation, and `previous` is that of the frame's last request.
pub(super) fn describe_request(
    request: &ModelRequest,
    previous: &[Value],
    messages: &[Value],
) -> Value {
    let shared = previous
        .iter()
        .zip(messages)
        .take_while(|(old, new)| old == new)
        .count();
    let history_was_cut = shared < previous.len();

    // The model's reply to the last request is in the recording already.
    let next_is_own_reply = !history_was_cut
        && shared > 0
        && messages
            .get(shared)
            .is_some_and(|next| next["role"] == "assistant");
    let new_messages = &messages[shared + usize::from(next_is_own_reply)..];

    without_empty_fields(json!({
        "agent": request.prompt.agent.name,
        PROMPT_FIELD: describe_prompt(request),
        "history_cut_to": history_was_cut.then_some(shared),
        "heard": new_messages,
    }))
}

/// Describes the model, instructions, tools and output schema of a request.
fn describe_prompt(request: &ModelRequest) -> Value {
    let prompt = &request.prompt;

    let mut tools = Map::new();
    for spec in prompt.tool_specs.iter() {
        let signature = spec.callable.signature();
        let has_parameters = !signature.parameters.takes_nothing();
        let tool = json!({
            "description": signature.description,
            "parameters": has_parameters.then(|| signature.parameters.json()),
            "hosted": spec.callable.hosted().map(|hosted| &hosted.written),
        });
        tools.insert(spec.name.to_string(), without_empty_fields(tool));
    }

    without_empty_fields(json!({
        "model": prompt.agent.written_model,
        "instructions": prompt.instructions,
        "tools": tools,
        "output_schema": prompt.output.map(|schema| schema.json()),
    }))
}

/// Describes a job by its action, the fingerprints of the code that does it, and its input.
///
/// Of the run's values, it holds those that the action mentions, or that a Python function's
/// context could read.
pub(super) fn describe_job(job: &Job, engine: &Engine) -> Value {
    let action = describe_work(&job.work, &engine.team);
    let written = action.to_string();
    let mentioned = |name: &str, words: &[&str]| {
        let is_mentioned = words.iter().any(|word| written.contains(word));
        is_mentioned.then(|| job.scope.json(name))
    };
    let is_python = matches!(&job.work, Work::Action(action) if action.python().is_some());

    without_empty_fields(json!({
        "action": action,
        "sources": source_fingerprints(job, engine),
        "depends_on": sources::of_dependencies(dependencies(job, &engine.team), &engine.team),
        "input": describe_input(job),
        "vars": mentioned("vars", &["vars"]),
        "state": mentioned("state", &["state"]),
        "now": mentioned("now", &["now", "today"]),
        CONTEXT_FIELD: is_python.then(|| without_empty_fields(job.context())),
    }))
}

/// Returns the `depends_on` of a job's action or server.
fn dependencies<'a>(job: &'a Job, team: &'a Team) -> &'a [PathBuf] {
    match (&job.work, job.server()) {
        (Work::Action(action), _) => &action.depends_on,
        (_, Some(server)) => &team.servers[server.0].depends_on,
        _ => &[],
    }
}

fn describe_work(work: &Work, team: &Team) -> Value {
    match work {
        Work::McpTool { server, tool: name } | Work::McpPrompt { server, name } => {
            json!({"server": team.servers[server.0].name, "name": name})
        }
        Work::CheckPermission(tool, policy) | Work::BuiltIn(tool, policy) => json!({
            "tool": recorded_name(*tool),
            "permissions": without_empty_fields(json!(policy)),
        }),
        Work::Action(action) => action.written.clone(),
    }
}

/// Returns the name under which a recording stores a built-in tool.
///
/// Changing one of these strings makes every recording that uses the tool stale.
fn recorded_name(tool: BuiltInTool) -> &'static str {
    match tool {
        BuiltInTool::AskUser => "AskUser",
        BuiltInTool::ReadFile => "ReadFile",
        BuiltInTool::WriteFile => "WriteFile",
        BuiltInTool::EditFile => "EditFile",
        BuiltInTool::Glob => "Glob",
        BuiltInTool::Grep => "Grep",
        BuiltInTool::Shell => "Shell",
        BuiltInTool::WebFetch => "WebFetch",
    }
}

/// Returns the fingerprints of the worker or the program that performs an action, or else null.
/// For a search it is a digest of all the documents' paths, as a new one may change the hits.
fn source_fingerprints(job: &Job, engine: &Engine) -> Value {
    let Work::Action(action) = &job.work else {
        return Value::Null;
    };
    if let Some(worker) = job.server() {
        return describe_server(&engine.team.servers[worker.0])["sources"].take();
    }

    match &action.kind {
        ActionKind::Process(process) => process.fingerprints(),
        ActionKind::Search(search) => {
            let paths = engine.tools.searches.paths(search);
            json!({"documents": paths.len(), "their names": text::digest(paths, 10)})
        }
        _ => Value::Null,
    }
}

/// Returns a job's input without the parts that differ from run to run.
///
/// Messages hold call ids, and the steps that an extractor gets beside them hold timings.
fn describe_input(job: &Job) -> Value {
    let mut input = Value::clone(&job.input);

    if job.has_messages
        && let Some(fields) = input.as_object_mut()
    {
        fields.shift_remove("steps");
        if let Some(Value::Array(messages)) = fields.get_mut("messages") {
            for message in messages {
                remove_call_ids(message);
            }
        }
    }
    input
}

/// Describes a server by its definition and the fingerprints of its code.
pub(super) fn describe_server(server: &Server) -> Value {
    let (functions, sources) = match &server.transport {
        Transport::Stdio(process) => (None, process.fingerprints()),
        Transport::Python(python) => (
            Some(Vec::from_iter(python.functions.keys())),
            json!({&server.name: python.fingerprint()}),
        ),
        Transport::Http(_) => (None, Value::Null),
    };

    without_empty_fields(json!({
        "server": server.written,
        "functions": functions,
        "sources": sources,
    }))
}

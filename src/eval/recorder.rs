//! The [`World`] that a case runs in. It records each exchange, replays it, or passes it through.

use std::collections::HashMap;
use std::fmt;
use std::future::ready;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::exchange::{self, CONTEXT_FIELD, PROMPT_FIELD};
use super::mocks::Mocks;
use super::recorded_reply::{RecordedReply, RecordedResult};
use super::recording::{Exchanges, Recording};
use super::{diff, sources};
use crate::engine::{Engine, World};
use crate::error::Error;
use crate::journal::{Id, ModelError, Outcome, Reply, Segment, State, ToolList};
use crate::model::Sink;
use crate::planner::{Interceptor, Job, ModelRequest};
use crate::sync::lock;
use crate::team::time::Zone;
use crate::team::{ServerId, Team, as_text};
use crate::tool::ToolContext;

/// The field of a recorded request that holds the value of `--model`.
///
/// A replay without `--model` accepts any recording. One with it accepts only that model's.
const GIVEN_MODEL_FIELD: &str = "given_model";

/// What reached an agent's model in one request.
#[derive(Clone)]
pub(super) struct ObservedRequest {
    /// The agent's name.
    pub agent: String,
    /// The names of the tools and handoffs that it was offered.
    pub tools: Vec<String>,
    /// The instructions and all the text of the conversation.
    pub text: String,
}

/// A point at which a run departed from its recording.
pub(super) struct Divergence {
    /// What was requested, as a noun phrase such as "an action".
    pub subject: String,
    /// How the request differs from the recorded one, or why that one could not be used.
    pub difference: String,
}

/// What the recorders of one trial have seen, across all of its turns.
#[derive(Default)]
pub(super) struct TrialLog {
    /// Every model request, in order.
    pub requests: Vec<ObservedRequest>,
    /// The exchanges recorded so far. It stays empty unless the trial is recording.
    pub exchanges: Exchanges,
    /// The first divergence from the recording, which shows that the recording is stale.
    pub divergence: Option<Divergence>,
    /// The messages of each conversation's latest request.
    conversations: HashMap<Id, Vec<Value>>,
}

/// Where a [`Recorder`] gets its responses.
pub(super) enum Backend {
    /// Another world responds, and nothing is recorded.
    PassThrough(Box<dyn World>),
    /// Another world responds, and each exchange is recorded.
    Record(Box<dyn World>),
    /// A recording responds.
    Replay {
        /// The whole recording, which holds the shared prompts.
        recording: Arc<Recording>,
        /// The exchanges of this case.
        exchanges: Arc<Exchanges>,
    },
}

/// Tells one run of a case from the others. Its text begins the key of each of the run's exchanges.
#[derive(Clone, Copy)]
pub(super) enum RunLabel {
    /// The turn with this number, counted from 1.
    Turn(usize),
    /// The judge of that turn.
    TurnJudge(usize),
    /// The judge of all turns together.
    OverallJudge,
    /// The listing of a server's tools, to check the names that the case uses.
    ToolNames,
}

impl fmt::Display for RunLabel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Turn(number) => write!(out, "{number}"),
            Self::TurnJudge(number) => write!(out, "{number} judge"),
            Self::OverallJudge => out.write_str("all judge"),
            Self::ToolNames => out.write_str("names"),
        }
    }
}

/// The world of one run in a trial.
pub(super) struct Recorder {
    /// The engine that executes the run.
    pub engine: Arc<Engine>,
    /// Where responses come from.
    pub backend: Backend,
    /// The log that all runs of the trial share.
    pub log: Arc<Mutex<TrialLog>>,
    /// Which of the case's runs this is.
    pub label: RunLabel,
    /// The case's mocks.
    pub mocks: Arc<Mocks>,
    /// The time that the case fixes, if it does.
    pub fixed_now: Option<String>,
}

impl Recorder {
    /// Gets the response to one request from the backend. Returns None, and logs the divergence,
    /// if a replay does not have it.
    ///
    /// - `id` identifies the exchange within the run, and `subject` names it for the user.
    /// - `describe` returns the request as a recording stores it.
    /// - `forward` sends the request to the inner world.
    /// - `to_recorded` converts the response to the form that a recording stores.
    fn exchange<Response, Recorded>(
        &mut self,
        id: &str,
        subject: &str,
        describe: impl FnOnce(&Self) -> Value,
        forward: impl FnOnce(&mut dyn World) -> BoxFuture<'static, Response>,
        to_recorded: fn(&Response) -> Recorded,
    ) -> Option<BoxFuture<'static, Response>>
    where
        Response: Send + 'static,
        Recorded: Serialize + DeserializeOwned + Into<Response> + 'static,
    {
        if let Backend::PassThrough(world) = &mut self.backend {
            return Some(forward(&mut **world));
        }

        let key = format!("{} {id}", self.label);
        let request = make_portable(&self.engine, describe(self));

        match &mut self.backend {
            Backend::PassThrough(_) => unreachable!("handled above"),
            Backend::Record(world) => {
                let log = self.log.clone();
                let engine = self.engine.clone();
                let record = move |response: &Response| {
                    let mut response = json!(to_recorded(response));
                    let files = sources::take_fingerprints(&mut response, &engine.team);

                    let mut exchange =
                        json!({"asked": request, "got": make_portable(&engine, response)});
                    if !files.is_empty() {
                        exchange[sources::READ_FIELD] = files.into();
                    }
                    lock(&log).exchanges.insert(key, exchange);
                };
                Some(forward(&mut **world).inspect(record).boxed())
            }
            Backend::Replay {
                recording,
                exchanges,
            } => match replay::<Recorded>(
                recording,
                exchanges.get(&key),
                &request,
                &self.engine.team,
            ) {
                Ok(response) => Some(ready(response.into()).boxed()),
                Err(difference) => {
                    lock(&self.log).divergence.get_or_insert(Divergence {
                        subject: subject.into(),
                        difference,
                    });
                    None
                }
            },
        }
    }

    /// Logs a model request, and returns the messages of its conversation's previous request.
    fn log_request(&self, request: &ModelRequest, messages: &[Value]) -> Vec<Value> {
        let prompt = &request.prompt;
        let mut text = format!("{}\n", prompt.instructions);
        for message in messages {
            append_leaves(message, &mut text);
        }
        let tools = prompt.tool_specs.iter().map(|spec| spec.name.to_string());
        let observed = ObservedRequest {
            agent: prompt.agent.name.clone(),
            tools: tools.collect(),
            text,
        };

        // The root frame's conversation goes on from turn to turn. A child frame, or a judge's,
        // has the same id in every run but is a new conversation.
        let conversation = if request.frame.is_root() && matches!(self.label, RunLabel::Turn(_)) {
            Id::root()
        } else {
            Segment::test_scope(self.label.to_string()).under(&request.frame)
        };

        let mut log = lock(&self.log);
        log.requests.push(observed);
        log.conversations
            .insert(conversation, messages.to_vec())
            .unwrap_or_default()
    }

    /// Adds the value of `--model` to a request's description, if it is not the agent's own model.
    fn add_given_model(&self, description: &mut Value) {
        if let Some(model) = &self.engine.team.definition.options.model
            && description[PROMPT_FIELD]["model"] != *model
        {
            description[GIVEN_MODEL_FIELD] = json!(model);
        }
    }

    /// Returns the world that requests are forwarded to, or None in a replay.
    fn inner_world(&self) -> Option<&dyn World> {
        match &self.backend {
            Backend::PassThrough(world) | Backend::Record(world) => Some(&**world),
            Backend::Replay { .. } => None,
        }
    }
}

impl World for Recorder {
    fn complete(
        &mut self,
        request: &ModelRequest,
        state: &State,
        sink: Sink,
    ) -> BoxFuture<'static, Result<Reply, ModelError>> {
        let messages = exchange::describe_messages(request);
        let previous = self.log_request(request, &messages);

        let describe = |recorder: &Self| {
            let mut description = exchange::describe_request(request, &previous, &messages);
            recorder.add_given_model(&mut description);
            description
        };
        let to_recorded = |result: &Result<Reply, ModelError>| match result {
            Ok(reply) => RecordedResult::Ok(RecordedReply::from(reply)),
            Err(error) => RecordedResult::Err {
                error: error.clone(),
            },
        };
        let reply = self.exchange(
            attempt_id(request, state).as_str(),
            &format!("the request of {}", request.prompt.agent.name),
            describe,
            |world| world.complete(request, state, sink),
            to_recorded,
        );

        reply.unwrap_or_else(|| ready(Err(stale_recording().into())).boxed())
    }

    fn perform(
        &mut self,
        job: Job,
        tool_context: Arc<dyn ToolContext>,
    ) -> BoxFuture<'static, Outcome> {
        let outcome = self.exchange(
            job.id.as_str(),
            "an action",
            |recorder| exchange::describe_job(&job, &recorder.engine),
            |world| world.perform(job.clone(), tool_context),
            Outcome::clone,
        );

        outcome.unwrap_or_else(|| ready(Outcome::PermanentError(stale_recording().message)).boxed())
    }

    fn list_tools(&mut self, id: ServerId) -> BoxFuture<'static, Result<Arc<ToolList>, Error>> {
        let server = self.engine.team.servers[id.0].clone();

        let to_recorded = |result: &Result<Arc<ToolList>, Error>| match result.clone() {
            Ok(tool_list) => RecordedResult::Ok(tool_list),
            Err(error) => RecordedResult::Err { error },
        };
        let tool_list = self.exchange(
            &format!("server {}", server.name),
            &server.noun(),
            |_| exchange::describe_server(&server),
            |world| world.list_tools(id),
            to_recorded,
        );

        tool_list.unwrap_or_else(|| ready(Err(stale_recording())).boxed())
    }

    fn runs_tools(&self) -> bool {
        self.inner_world().is_some_and(World::runs_tools)
    }

    fn uses_providers(&self) -> bool {
        self.inner_world().is_some_and(World::uses_providers)
    }

    /// A recording keeps the time, so that a prompt which holds the date does not go stale.
    fn now(&mut self, zone: &Zone) -> String {
        if let Some(now) = &self.fixed_now {
            return now.clone();
        }

        let key = format!("{} now", self.label);
        match &mut self.backend {
            Backend::PassThrough(world) => world.now(zone),
            Backend::Record(world) => {
                let now = world.now(zone);
                lock(&self.log).exchanges.insert(key, now.as_str().into());
                now
            }
            Backend::Replay { exchanges, .. } => match exchanges.get(&key) {
                Some(now) => as_text(now.clone()),
                None => zone.now(),
            },
        }
    }

    /// Staff are not to be told of what happens in a test.
    fn notifies(&self) -> bool {
        false
    }

    fn interceptor(&self) -> Option<Arc<dyn Interceptor>> {
        Some(self.mocks.clone())
    }
}

/// Returns the id of this attempt at a request, so that a retry gets an exchange of its own.
fn attempt_id(request: &ModelRequest, state: &State) -> Id {
    let earlier_attempts = state
        .steps
        .iter()
        .filter(|step| step.id == request.id)
        .count();

    if earlier_attempts == 0 {
        request.id.clone()
    } else {
        Segment::request_try(earlier_attempts).under(&request.id)
    }
}

/// Returns the response of a recorded exchange if its request equals `request`, and otherwise a
/// description of the difference.
fn replay<Recorded: DeserializeOwned>(
    recording: &Recording,
    exchange: Option<&Value>,
    request: &Value,
    team: &Team,
) -> Result<Recorded, String> {
    let exchange = exchange.ok_or("the recording has nothing at this point")?;

    let mut recorded_request = exchange["asked"].clone();
    if let Some(prompt) = recording.prompt_named(&recorded_request[PROMPT_FIELD]) {
        recorded_request[PROMPT_FIELD] = prompt.clone();
    }
    if request.get(GIVEN_MODEL_FIELD).is_none()
        && let Some(fields) = recorded_request.as_object_mut()
    {
        fields.shift_remove(GIVEN_MODEL_FIELD);
    }

    // A Python call of format 1 had no context.
    if let Some(context) = request.get(CONTEXT_FIELD)
        && let Some(fields) = recorded_request.as_object_mut()
    {
        fields
            .entry(CONTEXT_FIELD)
            .or_insert_with(|| context.clone());
    }

    if recorded_request != *request {
        return Err(diff::changed_lines(&recorded_request, request));
    }
    sources::check_unchanged(exchange, team)?;
    Recorded::deserialize(&exchange["got"])
        .map_err(|error| format!("the recording is damaged here: {error}"))
}

/// Replaces folders and secrets with placeholders. They differ between machines, and must not
/// reach a file that is committed.
fn make_portable(engine: &Engine, value: Value) -> Value {
    let workspace = &*engine.team.workspace;
    let team_folder = engine.team.definition.path.parent().unwrap_or(workspace);

    let mut json = value.to_string();
    let mut replaced_folder = false;
    for (folder, placeholder) in [(workspace, "<workspace>"), (team_folder, "<team folder>")] {
        // A path as short as `/` or `/app` would match unrelated text.
        if folder.components().count() <= 2 {
            continue;
        }

        let quoted = json!(folder).to_string();
        let escaped = quoted.trim_matches('"');
        if json.contains(escaped) {
            json = json.replace(escaped, placeholder);
            replaced_folder = true;
        }
    }

    match engine.secrets.redact_json(&json) {
        Some(redacted) => serde_json::from_str(&redacted).unwrap_or_default(),
        None if replaced_folder => serde_json::from_str(&json).unwrap_or_default(),
        None => value,
    }
}

/// Appends every scalar in `value` to `text`, each followed by a newline.
fn append_leaves(value: &Value, text: &mut String) {
    match value {
        Value::Object(fields) => {
            for field in fields.values() {
                append_leaves(field, text);
            }
        }
        Value::Array(items) => {
            for item in items {
                append_leaves(item, text);
            }
        }
        scalar => {
            text.push_str(&as_text(scalar.clone()));
            text.push('\n');
        }
    }
}

fn stale_recording() -> Error {
    Error::script("the recording is stale")
}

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

use super::exchange::{self, GIVEN_MODEL_FIELD, PROMPT_FIELD};
use super::mocks::Mocks;
use super::recorded::{Recorded, continue_alike};
use super::recorded_reply::{RecordedReply, RecordedResult};
use super::recording::{Exchanges, READS_FILES};
use super::{diff, sources};
use crate::engine::{Engine, World};
use crate::error::Error;
use crate::journal::{Id, ModelError, Outcome, Reply, Segment, State, ToolList};
use crate::model::Sink;
use crate::planner::{Interceptor, Job, ModelRequest, Work};
use crate::sync::lock;
use crate::team::time::Zone;
use crate::team::{BuiltInTool, ServerId, as_text};
use crate::tool::ToolContext;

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

/// The most that the built-in tools of a trial have done with files.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FileUse {
    #[default]
    None,
    Reads,
    /// They may have changed some, so what they read cannot be read again.
    Writes,
}

impl FileUse {
    fn of(job: &Job) -> Self {
        match job.work {
            Work::BuiltIn(BuiltInTool::ReadFile | BuiltInTool::Glob | BuiltInTool::Grep, _) => {
                Self::Reads
            }
            Work::BuiltIn(tool, _) if !tool.is_idempotent() => Self::Writes,
            _ => Self::None,
        }
    }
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
    /// What the built-in tools have done with files while it was recording.
    pub file_use: FileUse,
    /// Whether a conversation has departed from the earlier recording. A recording holds only what
    /// is new in each request, so from then on an equal one proves nothing.
    has_new_conversation: bool,
    /// The messages of each conversation's latest request.
    conversations: HashMap<Id, Vec<Value>>,
}

/// Where a [`Recorder`] gets its responses.
pub(super) enum Backend {
    /// Another world responds, and nothing is recorded.
    PassThrough(Box<dyn World>),
    /// Another world responds, and each exchange is recorded.
    Record {
        world: Box<dyn World>,
        /// The earlier recording, whose replies are kept where their requests have not changed.
        earlier: Option<Recorded>,
    },
    /// A recording responds.
    Replay(Recorded),
}

/// Tells one run of a case from the others. Its text begins the key of each of the run's exchanges.
#[derive(Clone, Copy)]
pub(super) enum RunLabel {
    /// The turn with this number, counted from 1.
    Turn(usize),
    /// The simulated customer who writes that turn's message.
    Customer(usize),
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
            Self::Customer(number) => write!(out, "{number} customer"),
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
    fn exchange<Response, Stored>(
        &mut self,
        id: &str,
        subject: &str,
        describe: impl FnOnce(&Self) -> Value,
        forward: impl FnOnce(&mut dyn World) -> BoxFuture<'static, Response>,
        to_recorded: fn(&Response) -> Stored,
    ) -> Option<BoxFuture<'static, Response>>
    where
        Response: Send + 'static,
        Stored: Serialize + DeserializeOwned + Into<Response> + 'static,
    {
        if let Backend::PassThrough(world) = &mut self.backend {
            return Some(forward(&mut **world));
        }

        let key = format!("{} {id}", self.label);
        let request = make_portable(&self.engine, describe(self));
        let team = &self.engine.team;

        match &mut self.backend {
            Backend::PassThrough(_) => unreachable!("handled above"),
            Backend::Record { world, earlier } => {
                let is_model_request = request.get(PROMPT_FIELD).is_some();
                if is_model_request
                    && !lock(&self.log).has_new_conversation
                    && let Some(earlier) = earlier
                    && let Some(reply) = earlier.reusable_reply(&key, &request, team)
                    && let Ok(response) = Stored::deserialize(&reply)
                {
                    lock(&self.log)
                        .exchanges
                        .insert(key, json!({"asked": request, "got": reply}));
                    return Some(ready(response.into()).boxed());
                }

                let old_exchange = earlier
                    .as_ref()
                    .and_then(|it| it.exchanges.get(&key).cloned());
                let log = self.log.clone();
                let engine = self.engine.clone();
                let record = move |response: &Response| {
                    let exchange = new_exchange(&engine, request, json!(to_recorded(response)));
                    let is_alike = old_exchange.is_some_and(|old| continue_alike(&old, &exchange));

                    let mut log = lock(&log);
                    log.has_new_conversation |= is_model_request && !is_alike;
                    log.exchanges.insert(key, exchange);
                };
                Some(forward(&mut **world).inspect(record).boxed())
            }
            Backend::Replay(recorded) => match recorded.response::<Stored>(&key, &request, team) {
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

    /// Reads files again as `job` did, and logs a divergence unless that gives the `recorded` outcome.
    fn compared_with_files(
        &self,
        recorded: BoxFuture<'static, Outcome>,
        job: Job,
        tool_context: Arc<dyn ToolContext>,
    ) -> BoxFuture<'static, Outcome> {
        let engine = self.engine.clone();
        let log = self.log.clone();

        Box::pin(async move {
            let recorded = recorded.await;
            let current = engine.tools.perform(&job, tool_context).await;
            let current = make_portable(&engine, json!(current));
            if current == json!(recorded) {
                return recorded;
            }

            lock(&log).divergence.get_or_insert(Divergence {
                subject: "what a tool read from the workspace".into(),
                difference: diff::changed_lines(&json!(recorded), &current),
            });
            Outcome::PermanentError(stale_recording().message)
        })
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

        // The conversations of the team and of the customer go on from turn to turn. A child frame,
        // or a judge's, has the same id in every run but is a new conversation.
        let conversation = match self.label {
            RunLabel::Turn(_) if request.frame.is_root() => Id::root(),
            RunLabel::Customer(_) => Segment::test_scope("customer".into()).under(&request.frame),
            label => Segment::test_scope(label.to_string()).under(&request.frame),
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
            Backend::PassThrough(world) | Backend::Record { world, .. } => Some(&**world),
            Backend::Replay(_) => None,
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
        let file_use = FileUse::of(&job);
        if matches!(self.backend, Backend::Record { .. }) {
            let mut log = lock(&self.log);
            log.file_use = log.file_use.max(file_use);
        }

        let outcome = self.exchange(
            job.id.as_str(),
            "an action",
            |recorder| exchange::describe_job(&job, &recorder.engine),
            |world| world.perform(job.clone(), tool_context.clone()),
            Outcome::clone,
        );

        let Some(outcome) = outcome else {
            return ready(Outcome::PermanentError(stale_recording().message)).boxed();
        };

        let reads_again = file_use == FileUse::Reads
            && matches!(&self.backend, Backend::Replay(it) if it.exchanges.contains_key(READS_FILES));
        if reads_again {
            return self.compared_with_files(outcome, job, tool_context);
        }
        outcome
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
            Backend::Record { world, earlier } => {
                let recorded_now = earlier
                    .as_ref()
                    .and_then(|it| it.exchanges.get(&key).cloned());
                let now = recorded_now.map_or_else(|| world.now(zone), as_text);
                lock(&self.log).exchanges.insert(key, now.as_str().into());
                now
            }
            Backend::Replay(recorded) => match recorded.exchanges.get(&key) {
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

/// Returns an exchange as a recording stores it.
fn new_exchange(engine: &Engine, request: Value, mut response: Value) -> Value {
    let files = sources::take_fingerprints(&mut response, &engine.team);

    let mut exchange = json!({"asked": request, "got": make_portable(engine, response)});
    if !files.is_empty() {
        exchange[sources::READ_FIELD] = files.into();
    }
    exchange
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

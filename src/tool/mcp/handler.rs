//! Handles what a server sends while it works: questions, progress, and changes to its tools.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rmcp::model::{
    ClientCapabilities, ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction,
    Implementation, ProgressNotificationParam, ProtocolVersion,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::{Map, Value, json};

use crate::sync::lock;
use crate::team::{Leniency, Schema};
use crate::tool::ToolContext;

/// Receives a server's requests and notifications.
#[derive(Clone)]
pub(super) struct Handler {
    /// The state that all connections to the server share.
    pub state: Arc<ServerState>,
}

impl Handler {
    /// Creates the handler for the server called `name`.
    pub fn new(name: String) -> Self {
        Self {
            state: Arc::new(ServerState {
                name,
                ..ServerState::default()
            }),
        }
    }

    /// Makes `caller` reachable by the server until the guard is dropped.
    pub fn register(&self, caller: Arc<Caller>) -> CallerGuard<'_> {
        lock(&self.state.callers).push(caller.clone());
        CallerGuard {
            state: &self.state,
            caller,
        }
    }
}

/// Unregisters a caller when it is dropped.
pub(super) struct CallerGuard<'a> {
    state: &'a ServerState,
    caller: Arc<Caller>,
}

impl Drop for CallerGuard<'_> {
    fn drop(&mut self) {
        lock(&self.state.callers).retain(|caller| !Arc::ptr_eq(caller, &self.caller));
    }
}

/// The state of a server that outlives any one connection.
#[derive(Default)]
pub(super) struct ServerState {
    name: String,
    /// Whether the server has announced a change to its tools since it last listed them.
    pub tools_changed: AtomicBool,
    /// The calls in flight. A server does not say which call a question is about, so the latest
    /// caller is asked.
    callers: Mutex<Vec<Arc<Caller>>>,
}

/// A call in flight, as the target of the server's questions and progress reports.
pub(super) struct Caller {
    /// The way to reach whoever is watching the call.
    pub tool_context: Arc<dyn ToolContext>,
    /// Incremented when a question is asked and again when it is answered, so it is odd while the
    /// user is thinking.
    pub elicitation_counter: AtomicUsize,
    /// Whether a question was declined because nobody was there.
    pub went_unanswered: AtomicBool,
}

impl Caller {
    /// Creates a caller that has been asked nothing yet.
    pub fn new(tool_context: Arc<dyn ToolContext>) -> Self {
        Self {
            tool_context,
            elicitation_counter: AtomicUsize::new(0),
            went_unanswered: AtomicBool::new(false),
        }
    }

    /// Asks the user whether to go on, and then for the request's form if it has one.
    async fn elicit(&self, question: &str, request: &Value) -> ElicitResult {
        let prompt = format!("{question}\nGo on? y or n");
        let Some(answer) = self.tool_context.prompt_user(&prompt).await else {
            self.went_unanswered.store(true, Ordering::Relaxed);
            self.tool_context.warn(&format!(
                "{question} Nobody is here to answer, so it was declined."
            ));
            return ElicitResult::new(ElicitationAction::Decline);
        };
        if !answer.trim().to_lowercase().starts_with('y') {
            return ElicitResult::new(ElicitationAction::Decline);
        }

        let Some(form) = fill_form(&*self.tool_context, &request["requestedSchema"]).await else {
            return ElicitResult::new(ElicitationAction::Cancel);
        };
        let mut result = ElicitResult::new(ElicitationAction::Accept);
        result.content = request.get("requestedSchema").is_some().then_some(form);
        result
    }
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let capabilities: ClientCapabilities =
            serde_json::from_value(json!({"elicitation": {"form": {}, "url": {}}}))
                .unwrap_or_default();
        let implementation = Implementation::new("crumb-agents", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(capabilities, implementation)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.state.tools_changed.store(true, Ordering::Relaxed);
    }

    async fn on_progress(
        &self,
        progress: ProgressNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        let total = progress
            .total
            .map(|total| format!("/{total}"))
            .unwrap_or_default();
        let message = progress.message.unwrap_or_default();

        if let Some(caller) = lock(&self.state.callers).last() {
            let line = format!(
                "{}: {}{total} {message}",
                self.state.name, progress.progress
            );
            caller.tool_context.progress(line.trim_end());
        }
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let Some(caller) = lock(&self.state.callers).last().cloned() else {
            return Ok(ElicitResult::new(ElicitationAction::Decline));
        };

        let request = json!(request);
        let question = format!(
            "The MCP server `{}` asks: {} {}",
            self.state.name,
            request["message"].as_str().unwrap_or(""),
            request["url"].as_str().unwrap_or("")
        );

        caller.elicitation_counter.fetch_add(1, Ordering::Relaxed);
        let result = caller.elicit(question.trim_end(), &request).await;
        caller.elicitation_counter.fetch_add(1, Ordering::Relaxed);
        Ok(result)
    }
}

/// Asks for each field until the form is valid. Returns None if the user stops answering.
async fn fill_form(tool_context: &dyn ToolContext, schema: &Value) -> Option<Value> {
    loop {
        let mut form = Map::new();
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let answer = tool_context.prompt_user(&field_prompt(name, field)).await?;
            if let Some(value) = parse_answer(&answer, field) {
                form.insert(name.clone(), value);
            }
        }

        let schema = if schema.is_object() {
            schema.clone()
        } else {
            json!({})
        };
        match Schema::whole(schema).accept(form.into(), Leniency::Convert) {
            Ok(form) => return Some(form),
            Err(reason) => tool_context.warn(&reason),
        }
    }
}

/// Returns a field's name, with the hints that its schema has.
fn field_prompt(name: &str, field: &Value) -> String {
    let hints: Vec<_> = ["description", "type", "enum", "oneOf", "default"]
        .iter()
        .filter_map(|hint| Some(format!("{hint}: {}", field.get(hint)?)))
        .collect();
    format!("{name} ({})", hints.join(", "))
}

/// Converts an answer to a field's value. Returns None for an empty one, which takes the default.
fn parse_answer(answer: &str, field: &Value) -> Option<Value> {
    match (answer.trim(), field["type"].as_str()) {
        ("", _) => None,
        ("y" | "yes", Some("boolean")) => Some(true.into()),
        ("n" | "no", Some("boolean")) => Some(false.into()),
        (list, Some("array")) => Some(list.split(',').map(str::trim).collect()),
        (text, _) => Some(text.into()),
    }
}

//! What a server may ask of us or tell us while it works: questions, progress, and changes to its tools.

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

#[derive(Clone)]
pub(super) struct Handler(pub Arc<Shared>);

/// What outlives one connection.
#[derive(Default)]
pub(super) struct Shared {
    pub name: String,
    /// Its tools are no longer those that it listed.
    pub changed: AtomicBool,
    /// Those who wait for a call. A server does not say which call it asks about, so the latest is asked.
    pub callers: Mutex<Vec<Arc<Caller>>>,
}

pub(super) struct Caller {
    pub tool_context: Arc<dyn ToolContext>,
    /// Goes up when a question is put and when it is answered, so it is odd while a person is thinking.
    pub dialogue: AtomicUsize,
    pub went_unanswered: AtomicBool,
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let capabilities: ClientCapabilities =
            serde_json::from_value(json!({"elicitation": {"form": {}, "url": {}}}))
                .unwrap_or_default();
        let us = Implementation::new("crumb-agents", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(capabilities, us)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.changed.store(true, Ordering::Relaxed);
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
        if let Some(caller) = lock(&self.0.callers).last() {
            caller.tool_context.progress(
                format!(
                    "{}: {}{total} {}",
                    self.0.name,
                    progress.progress,
                    progress.message.unwrap_or_default()
                )
                .trim_end(),
            );
        }
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let mut result = ElicitResult::new(ElicitationAction::Decline);
        let Some(caller) = lock(&self.0.callers).last().cloned() else {
            return Ok(result);
        };
        let request = json!(request);
        let question = format!(
            "The MCP server `{}` asks: {} {}",
            self.0.name,
            request["message"].as_str().unwrap_or(""),
            request["url"].as_str().unwrap_or("")
        );
        caller.dialogue.fetch_add(1, Ordering::Relaxed);
        match caller
            .tool_context
            .prompt_user(&format!("{}\nGo on? y or n", question.trim_end()))
            .await
        {
            Some(answer) if answer.trim().to_lowercase().starts_with('y') => {
                match fill(&*caller.tool_context, &request["requestedSchema"]).await {
                    Some(form) => {
                        (result.action, result.content) = (
                            ElicitationAction::Accept,
                            request.get("requestedSchema").map(|_| form),
                        )
                    }
                    None => result.action = ElicitationAction::Cancel,
                }
            }
            Some(_) => {}
            None => {
                caller.went_unanswered.store(true, Ordering::Relaxed);
                caller.tool_context.warn(&format!(
                    "{} Nobody is here to answer, so it was declined.",
                    question.trim_end()
                ));
            }
        }
        caller.dialogue.fetch_add(1, Ordering::Relaxed);
        Ok(result)
    }
}

/// Asks for each field until the form is valid. An empty answer takes the default.
async fn fill(tool_context: &dyn ToolContext, schema: &Value) -> Option<Value> {
    loop {
        let mut form = Map::new();
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let hints = ["description", "type", "enum", "oneOf", "default"]
                .iter()
                .filter_map(|hint| Some(format!("{hint}: {}", field.get(hint)?)));
            let answer = tool_context
                .prompt_user(&format!(
                    "{name} ({})",
                    hints.collect::<Vec<_>>().join(", ")
                ))
                .await?;
            let value = match (answer.trim(), field["type"].as_str()) {
                ("", _) => continue,
                ("y" | "yes", Some("boolean")) => true.into(),
                ("n" | "no", Some("boolean")) => false.into(),
                (list, Some("array")) => list.split(',').map(str::trim).collect(),
                (text, _) => text.into(),
            };
            form.insert(name.clone(), value);
        }
        match Schema::whole(if schema.is_object() {
            schema.clone()
        } else {
            json!({})
        })
        .accept(form.into(), Leniency::Convert)
        {
            Ok(form) => return Some(form),
            Err(why) => tool_context.warn(&why),
        }
    }
}

//! Jobs: the work that the engine does in the outside world, other than asking models.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::Planner;
use crate::journal::{Id, Message, Outcome, Output, RunId, ToolStatus, view};
use crate::team::{
    Action, ActionKind, BuiltInTool, DEFAULT_TIMEOUT, Permissions, Scope, ServerId, Team,
    ValueTemplate, as_text,
};
use crate::text;

/// How many bytes a hook, guardrail or filter may print. The limit is high because the output is
/// parsed, and so cannot be shortened.
pub(super) const MAX_CHECK_OUTPUT: usize = 64 << 20;

/// One attempt at outside work.
#[derive(Clone)]
pub struct Job {
    /// The id under which the attempt's outcome is recorded.
    pub id: Id,
    /// What to run.
    pub work: Work,
    /// The variables that the work's templates see.
    pub scope: Scope,
    /// The JSON that the work receives.
    pub input: Arc<Value>,
    /// Whether the input has a conversation under `messages`.
    pub has_messages: bool,
    /// The limit on the size of the output.
    pub max_output: usize,
    /// The id of the run.
    run_id: RunId,
    /// The id of the call, which unlike `id` is the same in every attempt.
    pub call_id: Id,
    /// A key to use in place of the one that is derived from the ids.
    pub idempotency_key_override: Option<String>,
    /// The number of the attempt, from 0.
    pub attempt: u64,
    /// Whether the work may safely run twice.
    pub idempotent: bool,
    /// Whether retries are left, should this attempt fail.
    pub may_retry: bool,
    /// The process tag of an interrupted attempt, whose processes must be gone before this starts.
    pub interrupted_process_tag: Option<String>,
}

/// What a job runs.
#[derive(Clone)]
pub enum Work {
    /// Runs an action that the team file defines.
    Action(Arc<Action>),
    /// Calls a tool of an MCP server.
    McpTool {
        /// The server that has the tool.
        server: ServerId,
        /// The server's own name for the tool.
        tool: String,
    },
    /// Fetches a prompt from an MCP server.
    McpPrompt {
        /// The server that has the prompt.
        server: ServerId,
        /// The prompt's name.
        name: String,
    },
    /// Finds out whether a built-in tool may run, and changes nothing.
    CheckPermission(BuiltInTool, Arc<Permissions>),
    /// Runs a built-in tool under the given permissions.
    BuiltIn(BuiltInTool, Arc<Permissions>),
}

impl Job {
    /// Adds a conversation to the job's input and to its templates' variables, as `messages`.
    pub(super) fn with_messages(mut self, messages: &[Message]) -> Self {
        let messages = view::to_json(messages);
        self.scope = self.scope.with("messages", &messages);
        Arc::make_mut(&mut self.input)["messages"] = messages.into();
        self.has_messages = true;
        self
    }

    /// Returns what a Python function's context parameter reads: the state and the vars.
    pub fn context(&self) -> Value {
        json!({"state": self.scope.json("state"), "vars": self.scope.json("vars")})
    }

    /// Returns a key that is the same in every attempt at this call.
    pub fn idempotency_key(&self) -> String {
        match &self.idempotency_key_override {
            Some(key) => key.clone(),
            None => text::digest([&self.run_id, self.call_id.as_str()], 32),
        }
    }

    /// Returns the server or worker that does the work, or None if it needs neither.
    pub fn server(&self) -> Option<ServerId> {
        match &self.work {
            Work::McpTool { server, .. } | Work::McpPrompt { server, .. } => Some(*server),
            Work::CheckPermission(..) | Work::BuiltIn(..) => None,
            Work::Action(action) => match action.kind {
                ActionKind::Python { worker, .. } => Some(worker),
                _ => None,
            },
        }
    }

    /// Returns how long the attempt may take.
    pub fn timeout(&self, team: &Team) -> Duration {
        match &self.work {
            Work::McpTool { server, .. } | Work::McpPrompt { server, .. } => {
                team.servers[server.0].timeout
            }
            Work::Action(action) => action.timeout,
            Work::CheckPermission(..) | Work::BuiltIn(..) => DEFAULT_TIMEOUT,
        }
    }

    /// Returns the outcome of a template action, which needs nothing from outside, or None for any
    /// other work.
    pub(super) fn template_outcome(&self) -> Option<Outcome> {
        let Work::Action(action) = &self.work else {
            return None;
        };
        let ActionKind::Template(template) = &action.kind else {
            return None;
        };
        Some(self.render(template))
    }

    /// Evaluates `template` in the job's scope, and returns the result as an outcome.
    pub fn render(&self, template: &ValueTemplate) -> Outcome {
        match template.value(&self.scope) {
            Ok(value) => Outcome::Done(Output::new(ToolStatus::Succeeded, as_text(value))),
            Err(reason) => Outcome::PermanentError(reason),
        }
    }
}

impl Planner<'_> {
    /// Builds a job for the call `id`. `perform` fills in the fields that depend on the attempt.
    pub(super) fn job(
        &self,
        id: &Id,
        work: Work,
        scope: Scope,
        input: Arc<Value>,
        max_output: usize,
    ) -> Job {
        let data = match &work {
            Work::Action(action) => action.data.as_ref(),
            _ => None,
        };
        let scope = scope.with_value("data", data);

        Job {
            id: id.clone(),
            work,
            scope,
            input,
            has_messages: false,
            max_output,
            run_id: self.state.start.run.clone(),
            call_id: id.clone(),
            idempotency_key_override: None,
            attempt: 0,
            idempotent: false,
            may_retry: false,
            interrupted_process_tag: None,
        }
    }

    /// Builds the job of an action whose templates see each field of `input` as a variable.
    pub(super) fn job_with_fields(&self, id: &Id, action: &Arc<Action>, input: Value) -> Job {
        let work = Work::Action(action.clone());
        let scope = self.scope().with_fields(&input);
        self.job(id, work, scope, input.into(), MAX_CHECK_OUTPUT)
    }
}

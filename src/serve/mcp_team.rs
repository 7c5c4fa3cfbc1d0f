//! A whole team as one MCP tool.

use std::sync::Arc;

use axum::http::request::Parts;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};

use super::mcp_tools::{idempotency_key, server_info};
use super::submission::{Refusal, Submission};
use super::{Service, random, vars};
use crate::error::Error;
use crate::journal::Report;
use crate::render::customer_text;
use crate::team::names;

/// Keeps these conversations apart from the sessions that the owner's backend names.
const SESSION_PREFIX: &str = "mcp:";

/// An MCP server whose one tool sends a message to the team.
pub struct TeamServer(pub Arc<Service>);

impl TeamServer {
    fn tool(&self) -> Tool {
        let team = &self.0.engine.team;
        let schema = json!({
            "type": "object",
            "required": ["message"],
            "properties": {
                "message": {"type": "string", "description": "What to say to the team."},
                "session": {
                    "type": "string",
                    "description": "To continue a conversation: the session of its last answer.",
                },
            },
        });

        let schema = schema.as_object().cloned().unwrap_or_default();
        Tool::new(names::legal(&team.name()), team.description(), schema)
    }

    /// Runs one call. A model writes its arguments, so vars come from the HTTP header alone.
    async fn call(
        &self,
        call: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResult, Refusal> {
        let args = Value::from(call.arguments.unwrap_or_default());
        let key = idempotency_key(context);
        let session = self
            .session(args["session"].as_str(), key.as_deref())
            .await?;

        let mut submission = Submission {
            message: args["message"].as_str().unwrap_or("").into(),
            session: Some(format!("{SESSION_PREFIX}{session}")),
            key,
            ..Submission::default()
        };
        if let Some(request) = context.extensions.get::<Parts>() {
            submission.vars = vars::from_header(&request.headers)?;
        }

        let report = self.0.run_to_end(submission).await?;
        Ok(self.result(&report, &session))
    }

    /// Returns the call's session. A model can name only one that this tool began.
    async fn session(&self, named: Option<&str>, key: Option<&str>) -> Result<String, Error> {
        let Some(name) = named.filter(|name| !name.is_empty()) else {
            return random::conversation_name(key);
        };

        match self
            .0
            .latest_run(&format!("{SESSION_PREFIX}{name}"))
            .await?
        {
            Some(_) => Ok(name.into()),
            None => Err(Error::usage(
                "there is no such session; leave it out to begin one",
            )),
        }
    }

    fn result(&self, report: &Report, session: &str) -> CallToolResult {
        let text = customer_text(report, &self.0.engine.team);
        let content = vec![
            ContentBlock::text(&text),
            ContentBlock::text(format!("session: {session}")),
        ];

        let mut result = if report.error.is_some() {
            CallToolResult::error(content)
        } else {
            CallToolResult::success(content)
        };
        result.structured_content = Some(json!({
            "answer": text,
            "status": report.status,
            "last_agent": report.last_agent,
            "session": session,
            "run": report.run,
        }));
        result
    }
}

impl ServerHandler for TeamServer {
    fn get_info(&self) -> ServerConfig {
        server_info(self.0.engine.team.name())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(vec![self.tool()]))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if call.name != self.tool().name {
            return Err(ErrorData::invalid_params(
                format!("the only tool is `{}`", self.tool().name),
                None,
            ));
        }

        let result = match self.call(call, &context).await {
            Ok(result) => result,
            Err(refusal) => CallToolResult::error(vec![ContentBlock::text(refusal.message())]),
        };
        Ok(result.into())
    }
}

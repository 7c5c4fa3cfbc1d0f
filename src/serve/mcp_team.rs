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

use super::mcp_tools::server_info;
use super::service::{Order, Refusal, new_conversation};
use super::{Service, http};
use crate::error::Error;
use crate::store::Filter;
use crate::team::names;
use crate::tool::mcp::IDEMPOTENCY_KEY;

pub struct TeamServer(pub Arc<Service>);

impl TeamServer {
    fn tool(&self) -> Tool {
        let team = &self.0.engine.team;
        let schema = json!({"type": "object", "required": ["message"], "properties": {
            "message": {"type": "string", "description": "What to say to the team."},
            "session": {"type": "string", "description": "To continue a conversation: the session of its last answer."},
        }});
        Tool::new(
            names::legal(&team.name()),
            team.description(),
            schema.as_object().cloned().unwrap_or_default(),
        )
    }

    /// A model writes the arguments. So they hold no vars, and can name only a session that this tool began.
    async fn call(
        &self,
        call: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResult, Refusal> {
        let (service, args) = (&self.0, Value::from(call.arguments.unwrap_or_default()));
        let key = context
            .meta
            .get(IDEMPOTENCY_KEY)
            .and_then(Value::as_str)
            .map(String::from);
        let name = match args["session"].as_str().filter(|name| !name.is_empty()) {
            Some(name) => {
                let chain = Filter::Session {
                    team: service.team(),
                    name: format!("mcp:{name}"),
                };
                if service.store.runs(chain, 1).await?.is_empty() {
                    return Err(Error::usage(
                        "there is no such session; leave it out to begin one",
                    )
                    .into());
                }
                name.into()
            }
            None => new_conversation(key.as_deref())?,
        };
        let vars = context
            .extensions
            .get::<Parts>()
            .map(|request| http::vars_of(&request.headers))
            .transpose()?;
        let message = args["message"].as_str().unwrap_or("").into();
        let order = Order {
            message,
            session: Some(format!("mcp:{name}")),
            vars: vars.unwrap_or_default(),
            key,
            ..Order::default()
        };
        let report = service.accept(order, None).await?.report.await?;
        let words = service.in_words(&report);
        let content = vec![
            ContentBlock::text(&words),
            ContentBlock::text(format!("session: {name}")),
        ];
        let mut result = if report.error.is_some() {
            CallToolResult::error(content)
        } else {
            CallToolResult::success(content)
        };
        result.structured_content = Some(
            json!({"answer": words, "status": report.status, "last_agent": report.last_agent, "session": name, "run": report.run}),
        );
        Ok(result)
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
        let refused =
            |refusal: Refusal| CallToolResult::error(vec![ContentBlock::text(refusal.message())]);
        Ok(self
            .call(call, &context)
            .await
            .unwrap_or_else(refused)
            .into())
    }
}

//! A file's tools as an MCP server.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Map, Value, json};

use crate::direct;
use crate::engine::{Engine, RunRequest, Unattended};
use crate::journal::{Detail, Output, Report, ToolStatus};
use crate::team::Signature;
use crate::tool::mcp::{IDEMPOTENCY_KEY, OUTCOME_UNKNOWN};

/// An MCP server that offers each of a file's tools, with no model in between.
pub struct ToolServer {
    /// An engine whose team has been given [`direct::add_caller`].
    pub engine: Arc<Engine>,
    /// The vars of every call.
    pub vars: Map<String, Value>,
}

/// Returns the idempotency key that the client sent with a call.
pub(super) fn idempotency_key(context: &RequestContext<RoleServer>) -> Option<String> {
    let key = context.meta.get(IDEMPOTENCY_KEY)?.as_str()?;
    Some(key.into())
}

/// Describes a server that offers tools and nothing else.
pub(super) fn server_info(name: String) -> ServerConfig {
    let capabilities = ServerCapabilities::builder().enable_tools().build();
    ServerConfig::new(capabilities)
        .with_server_info(Implementation::new(name, env!("CARGO_PKG_VERSION")))
}

fn mcp_tool(signature: &Signature) -> Tool {
    let schema = signature
        .parameters
        .json()
        .as_object()
        .cloned()
        .unwrap_or_default();
    Tool::new(
        signature.name.clone(),
        signature.description.clone(),
        schema,
    )
}

impl ServerHandler for ToolServer {
    fn get_info(&self) -> ServerConfig {
        server_info(self.engine.team.name())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let team = &self.engine.team;
        Ok(ListToolsResult::with_all_items(
            team[team.start]
                .tools
                .iter()
                .map(|tool| mcp_tool(&tool.signature))
                .collect(),
        ))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let args = call.arguments.unwrap_or_default().into();
        let world = direct::world(&self.engine, &call.name, &args, idempotency_key(&context));
        let request = RunRequest {
            vars: self.vars.clone(),
            ..RunRequest::from(&*call.name)
        };

        let report = match self.engine.start_in(world, request).await {
            Ok(run) => {
                let cancel = context.ct.cancelled();
                run.drive(Arc::new(Unattended), cancel).await.report
            }
            Err(error) => error.into(),
        };
        Ok(result_of(&report).into())
    }
}

/// Returns the result of the run's one call, or why it has none.
fn result_of(report: &Report) -> CallToolResult {
    for step in report.steps.iter().filter(|step| step.depth == 0) {
        let Detail::Tool {
            result: Some(result),
            error,
            ..
        } = &step.detail
        else {
            continue;
        };

        return match error {
            None => CallToolResult::success(vec![ContentBlock::text(&**result)]),
            Some(ToolStatus::Unknown) => {
                let mut unknown = error_result(result);
                unknown.meta = serde_json::from_value(json!({OUTCOME_UNKNOWN: true})).ok();
                unknown
            }
            Some(_) => error_result(result),
        };
    }

    match &report.error {
        Some(error) => error_result(&error.message),
        None => error_result("this call needs a person's approval, and nobody can be asked here"),
    }
}

/// MCP marks an error with a flag, so the text needs no "Error: " of its own.
fn error_result(message: &str) -> CallToolResult {
    let message = Output::reason_in(message);
    CallToolResult::error(vec![ContentBlock::text(message)])
}

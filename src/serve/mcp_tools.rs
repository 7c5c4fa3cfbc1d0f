//! A file's tools as an MCP server.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Map, Value, json};

use crate::engine::{Engine, RunRequest, Unattended};
use crate::journal::{Detail, Report, ToolStatus};
use crate::team::Signature;
use crate::tool::mcp::{IDEMPOTENCY_KEY, OUTCOME_UNKNOWN};

/// Its runner must be loaded with `direct_calls`.
pub struct ToolServer {
    pub engine: Arc<Engine>,
    pub vars: Map<String, Value>,
}

pub(super) fn server_info(name: String) -> ServerConfig {
    let capabilities = ServerCapabilities::builder().enable_tools().build();
    ServerConfig::new(capabilities)
        .with_server_info(Implementation::new(name, env!("CARGO_PKG_VERSION")))
}

pub(super) fn listed(signature: &Signature) -> Tool {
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
                .map(|tool| listed(&tool.signature))
                .collect(),
        ))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let key = context
            .meta
            .get(IDEMPOTENCY_KEY)
            .and_then(Value::as_str)
            .map(String::from);
        let world =
            self.engine
                .calling(&call.name, &call.arguments.unwrap_or_default().into(), key);
        let report = match self
            .engine
            .start_in(
                world,
                RunRequest {
                    vars: self.vars.clone(),
                    ..RunRequest::from(&*call.name)
                },
            )
            .await
        {
            Ok(mut run) => {
                run.drive(Arc::new(Unattended), context.ct.cancelled())
                    .await
            }
            Err(failure) => failure.into(),
        };
        Ok(result_of(&report).into())
    }
}

fn result_of(report: &Report) -> CallToolResult {
    let text = |text: &str| {
        vec![ContentBlock::text(
            text.strip_prefix("Error: ").unwrap_or(text),
        )]
    };
    let returned = report
        .steps
        .iter()
        .filter(|step| step.depth == 0)
        .find_map(|step| match &step.detail {
            Detail::Tool {
                result: Some(result),
                error,
                ..
            } => Some((result, error)),
            _ => None,
        });
    match (returned, &report.error) {
        (Some((result, None)), _) => CallToolResult::success(vec![ContentBlock::text(&**result)]),
        (Some((result, Some(ToolStatus::Unknown))), _) => {
            let mut unknown = CallToolResult::error(text(result));
            unknown.meta = serde_json::from_value(json!({OUTCOME_UNKNOWN: true})).ok();
            unknown
        }
        (Some((result, Some(_))), _) => CallToolResult::error(text(result)),
        (None, Some(failure)) => CallToolResult::error(text(&failure.message)),
        (None, None) => CallToolResult::error(text(
            "this call needs a person's approval, and nobody can be asked here",
        )),
    }
}

//! What we ask of a server: its tools, a call, its resources and its prompts.

use indexmap::IndexMap;
use rmcp::ServiceError;
use rmcp::model::{
    CallToolRequestParams, GetPromptRequestParams, PaginatedRequestParams,
    ReadResourceRequestParams,
};
use serde_json::{Value, json};

use super::connection::Connection;
use super::content;
use crate::journal::{LIST_RESOURCES, ListedTool, Outcome, Output, READ_RESOURCE, ToolStatus};
use crate::planner::Job;
use crate::team::{Server, as_text};

const MAX_PAGES: usize = 1000;

/// Pages by hand, as some servers repeat a cursor for ever.
pub(super) async fn list_tools(
    connection: &Connection,
    server: &Server,
) -> Result<Vec<ListedTool>, ServiceError> {
    let (mut tools, mut cursors, mut request) = (IndexMap::new(), Vec::new(), None);
    let has_only_other_things = !connection.offers("tools")
        && (connection.offers("resources") || connection.offers("prompts"));
    while cursors.len() < MAX_PAGES && !has_only_other_things {
        let page = connection.service.list_tools(request).await?;
        for tool in page.tools {
            let (name, schema) = (tool.name.to_string(), tool.schema_as_json_value());
            let description = tool
                .description
                .map(String::from)
                .or(tool.title)
                .unwrap_or_default();
            tools.entry(name.clone()).or_insert(ListedTool {
                name,
                description,
                schema,
            });
        }
        let Some(cursor) = page.next_cursor.filter(|cursor| !cursors.contains(cursor)) else {
            break;
        };
        cursors.push(cursor.clone());
        request = Some(PaginatedRequestParams::default().with_cursor(Some(cursor)));
    }
    Ok(tools
        .into_values()
        .chain(
            resource_tools(server)
                .into_iter()
                .filter(|_| server.resources),
        )
        .collect())
}

fn resource_tools(server: &Server) -> [ListedTool; 2] {
    let tool = |name: &str, description, schema| ListedTool {
        name: name.into(),
        description,
        schema,
    };
    [
        tool(
            LIST_RESOURCES,
            format!("List the resources of `{}`, with their URIs.", server.name),
            json!({}),
        ),
        tool(
            READ_RESOURCE,
            format!("Read a resource of `{}`.", server.name),
            json!({"properties": {"uri": {"type": "string"}}, "required": ["uri"]}),
        ),
    ]
}

pub(super) async fn call(
    connection: &Connection,
    tool: &str,
    job: &Job,
) -> Result<Outcome, ServiceError> {
    let service = &connection.service;
    match tool {
        LIST_RESOURCES => {
            let resources = service.list_all_resources().await?;
            let templates = service
                .list_all_resource_templates()
                .await
                .unwrap_or_default();
            Ok(Outcome::Done(Output::new(
                ToolStatus::Succeeded,
                json!({"resources": resources, "templates": templates}).to_string(),
            )))
        }
        READ_RESOURCE => {
            let read = service
                .read_resource(ReadResourceRequestParams::new(as_text(
                    job.input["uri"].clone(),
                )))
                .await?;
            Ok(Outcome::Done(content::output(
                read.contents.iter().map(|contents| json!(contents)),
            )))
        }
        _ => {
            let mut request = CallToolRequestParams::new(tool.to_owned());
            request.arguments = job.input.as_object().cloned();
            request.meta =
                serde_json::from_value(json!({super::IDEMPOTENCY_KEY: job.idempotency_key()})).ok();
            Ok(content::outcome(service.call_tool(request).await?))
        }
    }
}

pub(super) async fn prompt(
    connection: &Connection,
    name: &str,
    args: &Value,
) -> Result<Outcome, ServiceError> {
    let mut request = GetPromptRequestParams::new(name);
    request.arguments = args.as_object().map(|args| {
        args.iter()
            .map(|(name, value)| (name.clone(), as_text(value.clone()).into()))
            .collect()
    });
    let messages = connection.service.get_prompt(request).await?.messages;
    Ok(Outcome::Done(content::output(
        messages.iter().map(|message| json!(message.content)),
    )))
}

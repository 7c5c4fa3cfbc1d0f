//! The requests that the client sends: listing and calling tools, and reading resources and
//! prompts.

use indexmap::IndexMap;
use rmcp::ServiceError;
use rmcp::model::{
    CallToolRequestParams, GetPromptRequestParams, PaginatedRequestParams,
    ReadResourceRequestParams,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connection::Connection;
use super::content;
use crate::journal::{LIST_RESOURCES, ListedTool, Outcome, Output, READ_RESOURCE, ToolStatus};
use crate::planner::{Job, Work};
use crate::team::{Server, as_text};
use crate::tool::python;

const MAX_PAGES: usize = 1000;

/// Returns the server's tools, followed by the resource tools if the team asks for them.
pub(super) async fn list_tools(
    connection: &Connection,
    server: &Server,
) -> Result<Vec<ListedTool>, ServiceError> {
    let offers_only_other_features = !connection.offers("tools")
        && (connection.offers("resources") || connection.offers("prompts"));
    let mut tools = if offers_only_other_features {
        Vec::new()
    } else {
        list_all_pages(connection).await?
    };

    if server.resources {
        tools.extend(resource_tools(server));
    }
    Ok(tools)
}

/// Lists tools page by page, and keeps the first of each name. It does not use the SDK's
/// pagination, as some servers repeat a cursor for ever.
async fn list_all_pages(connection: &Connection) -> Result<Vec<ListedTool>, ServiceError> {
    let mut tools = IndexMap::new();
    let mut seen_cursors = Vec::new();
    let mut request = None;

    while seen_cursors.len() < MAX_PAGES {
        let page = connection.service.list_tools(request).await?;
        for tool in page.tools {
            let name = tool.name.to_string();
            let schema = tool.schema_as_json_value();
            let meta = tool.meta.unwrap_or_default();
            let description = tool
                .description
                .map(String::from)
                .or(tool.title)
                .unwrap_or_default();
            tools.entry(name.clone()).or_insert(ListedTool {
                name,
                description,
                schema,
                needs_approval: meta.contains_key(python::NEEDS_APPROVAL),
                takes_context: meta.contains_key(python::CONTEXT),
                injected: meta
                    .get(python::INJECTED)
                    .and_then(|names| Vec::deserialize(names).ok())
                    .unwrap_or_default(),
            });
        }

        let Some(cursor) = page
            .next_cursor
            .filter(|cursor| !seen_cursors.contains(cursor))
        else {
            break;
        };
        seen_cursors.push(cursor.clone());
        request = Some(PaginatedRequestParams::default().with_cursor(Some(cursor)));
    }
    Ok(tools.into_values().collect())
}

/// Returns the two tools through which a model reaches a server's resources.
fn resource_tools(server: &Server) -> [ListedTool; 2] {
    let tool = |name: &str, description, schema| ListedTool {
        name: name.into(),
        description,
        schema,
        needs_approval: false,
        takes_context: false,
        injected: Vec::new(),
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

/// Calls one of the server's own tools, or one of the resource tools.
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
            let listing = json!({"resources": resources, "templates": templates}).to_string();
            Ok(Outcome::Done(Output::new(ToolStatus::Succeeded, listing)))
        }
        READ_RESOURCE => {
            let request = ReadResourceRequestParams::new(as_text(job.input["uri"].clone()));
            let resource = service.read_resource(request).await?;
            let blocks = resource.contents.iter().map(|contents| json!(contents));
            Ok(Outcome::Done(content::output(blocks)))
        }
        _ => {
            // Only our own Python worker is shown the state, and only it may write to it.
            let is_python = matches!(job.work, Work::Action(_));
            let mut meta = json!({super::IDEMPOTENCY_KEY: job.idempotency_key()});
            if is_python {
                meta[python::CONTEXT] = job.context();
            }

            let mut request = CallToolRequestParams::new(tool.to_owned());
            request.arguments = job.input.as_object().cloned();
            request.meta = serde_json::from_value(meta).ok();
            let mut result = service.call_tool(request).await?;

            let changes = result
                .meta
                .as_mut()
                .and_then(|meta| meta.remove(python::CHANGES));
            let mut outcome = content::outcome(result);
            if is_python
                && let Outcome::Done(output) = &mut outcome
                && let Some(Value::Object(changes)) = changes
            {
                output.changes = Some(changes.into());
            }
            Ok(outcome)
        }
    }
}

/// Gets the prompt `name`, with each argument converted to text, and joins its messages.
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

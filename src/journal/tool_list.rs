//! The tools that a server listed, and what the team's settings make of them.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::Error;
use crate::team::{NameRef, Schema, Server, Signature, Team, Tool, ToolKind, Transport, names};
use crate::text;
use crate::yaml::Problems;

/// The tools that stand for a server's resources.
pub const LIST_RESOURCES: &str = "resources/list";
pub const READ_RESOURCE: &str = "resources/read";

#[derive(Default, Serialize, Deserialize)]
pub struct ToolList {
    pub tools: Vec<ListedTool>,
    /// Runs that share a server share its listing, and so build its tools and validators once.
    #[serde(skip)]
    resolved: OnceLock<Result<Vec<Tool>, Error>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListedTool {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

impl std::fmt::Debug for ToolList {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.tools.fmt(out)
    }
}

impl ToolList {
    pub fn new(tools: Vec<ListedTool>) -> Self {
        Self {
            tools,
            resolved: OnceLock::new(),
        }
    }

    /// The tools that `server` allows. Fails if one of its settings names something that is not there.
    pub fn resolve(&self, team: &Team, server: &Server) -> Result<&[Tool], Error> {
        let resolved = self.resolved.get_or_init(|| {
            let mut problems = Problems::default();
            if matches!(server.transport, Transport::Python(_)) {
                let functions = team
                    .all_tools()
                    .filter(|tool| tool.python().is_some_and(|(worker, _)| worker == server.id));
                let completed = functions
                    .filter_map(|tool| self.complete(tool, &mut problems))
                    .collect();
                return problems.or(completed);
            }
            let approvals = server.approval.named.iter().map(|(tool, _)| tool);
            let idempotent = server.idempotent.named.iter().map(|(tool, _)| tool);
            self.check_names(
                server,
                server
                    .only
                    .iter()
                    .flatten()
                    .chain(approvals)
                    .chain(idempotent),
                &mut problems,
            );
            let arguments = || {
                self.tools
                    .iter()
                    .flat_map(|tool| tool.schema["properties"].as_object())
                    .flat_map(|it| it.keys())
            };
            for (bound, _) in server
                .bind
                .iter()
                .filter(|(bound, _)| !arguments().any(|name| *name == bound.name))
            {
                let message = format!(
                    "no tool of the server `{}` has an argument `{}`",
                    server.name, bound.name
                );
                problems.add(
                    &bound.span,
                    message,
                    text::suggest(&bound.name, arguments()),
                );
            }
            let allowed = self
                .tools
                .iter()
                .filter(|tool| is_allowed(&tool.name, server.only.as_deref()));
            problems.or(allowed.map(|tool| tool.as_tool(server)).collect())
        });
        resolved.as_deref().map_err(Clone::clone)
    }

    /// A Python tool, with what its function's signature and docstring add to its definition.
    fn complete(&self, written: &Tool, problems: &mut Problems) -> Option<Tool> {
        let function = self.tools.iter().find(|listed| {
            written
                .python()
                .is_some_and(|(_, name)| name == listed.name)
        })?;
        let mut tool = written.clone();
        if tool.signature.description.is_empty() {
            tool.signature.description.clone_from(&function.description);
        }
        if tool.infers_parameters {
            let schema = Schema::new(
                function.schema.clone(),
                function.schema["additionalProperties"] == false,
            );
            let bound: Vec<_> = tool.bind.iter().map(|(name, _)| name.as_str()).collect();
            for name in bound
                .iter()
                .filter(|name| schema.is_closed() && schema.property(name).is_none())
            {
                problems.add(
                    &tool.span,
                    format!(
                        "`bind` names `{name}`, which `{}` does not take",
                        function.name
                    ),
                    text::suggest(name, schema.names()),
                );
            }
            tool.signature.parameters = schema.without(&bound);
        }
        Some(tool)
    }

    pub fn check_names<'a>(
        &self,
        server: &Server,
        names: impl Iterator<Item = &'a NameRef>,
        problems: &mut Problems,
    ) {
        for named in names.filter(|named| !self.tools.iter().any(|tool| tool.name == named.name)) {
            let help = text::suggest(&named.name, self.tools.iter().map(|tool| &tool.name));
            problems.add(
                &named.span,
                format!("the server `{}` has no tool `{}`", server.name, named.name),
                help,
            );
        }
    }
}

pub(crate) fn is_allowed(tool: &str, only: Option<&[NameRef]>) -> bool {
    [LIST_RESOURCES, READ_RESOURCE].contains(&tool)
        || only.is_none_or(|only| only.iter().any(|allowed| allowed.name == tool))
}

impl ListedTool {
    fn as_tool(&self, server: &Server) -> Tool {
        let whole = Schema::whole(as_object_schema(self.schema.clone()));
        let bind = server
            .bind
            .iter()
            .filter(|(argument, _)| whole.property(&argument.name).is_some());
        let bind: Vec<_> = bind
            .map(|(argument, value)| (argument.name.clone(), value.clone()))
            .collect();
        let parameters = whole.without(
            &bind
                .iter()
                .map(|(name, _)| name.as_str())
                .collect::<Vec<_>>(),
        );
        let (name, reads) = match self.name.as_str() {
            LIST_RESOURCES => ("list_resources".into(), true),
            READ_RESOURCE => ("read_resource".into(), true),
            name => (names::legal(name), false),
        };
        let signature = Signature {
            name,
            description: self.description.clone(),
            parameters,
        };
        let tool = Tool::new(
            signature,
            server.span.clone(),
            ToolKind::Served {
                server: server.id,
                name: self.name.clone(),
            },
        );
        Tool {
            bind,
            approval: server.approval.of(&self.name),
            idempotent: reads || server.idempotent.of(&self.name),
            ..tool
        }
    }
}

/// Model APIs want a plain object at the root, and one bad tool fails a whole request.
/// What is lost here, the server still checks.
fn as_object_schema(schema: Value) -> Value {
    let mut root = if let Value::Object(root) = schema {
        root
    } else {
        Map::new()
    };
    let mut properties = root
        .get("properties")
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default();
    for branches in
        ["anyOf", "oneOf", "allOf"].map(|keyword| root.shift_remove(keyword).unwrap_or_default())
    {
        for (name, property) in branches
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it["properties"].as_object())
            .flatten()
        {
            let merged = properties.entry(name).or_insert_with(|| property.clone());
            if merged != property {
                *merged = json!({"anyOf": [merged.take(), property]});
            }
        }
    }
    root.retain(|keyword, value| {
        !["$schema", "not", "enum"].contains(&keyword.as_str()) && !value.is_null()
    });
    root.extend([
        ("type".into(), "object".into()),
        ("properties".into(), properties.into()),
    ]);
    let mut schema = root.into();
    give_arrays_items(&mut schema);
    schema
}

fn give_arrays_items(schema: &mut Value) {
    if schema["type"] == "array" && schema.get("items").is_none() {
        schema["items"] = json!({});
    }
    match schema {
        Value::Object(keywords) => keywords.values_mut().for_each(give_arrays_items),
        Value::Array(schemas) => schemas.iter_mut().for_each(give_arrays_items),
        _ => {}
    }
}

//! The tools that a server listed, and what the team's settings make of them.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::failure::Failure;
use crate::team::{DEFAULT_MAX_OUTPUT, Mention, OnError, Schema, Server, Signature, Tool, ToolKind, names};
use crate::text;
use crate::yaml::Problems;

#[derive(Default, Serialize, Deserialize)]
pub struct Listing {
    pub tools: Vec<ListedTool>,
    /// Runs that share a server share its listing, and so build its tools and validators once.
    #[serde(skip)]
    resolved: OnceLock<Result<Vec<Tool>, Failure>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListedTool {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

impl std::fmt::Debug for Listing {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.tools.fmt(out)
    }
}

impl Listing {
    pub fn new(tools: Vec<ListedTool>) -> Self {
        Self { tools, resolved: OnceLock::new() }
    }

    /// The tools that `server` allows. Fails if one of its settings names something that is not there.
    pub fn resolve(&self, server: &Server) -> Result<&[Tool], Failure> {
        let resolved = self.resolved.get_or_init(|| {
            let mut problems = Problems::default();
            let approvals = server.approval.named.iter().map(|(tool, _)| tool);
            let idempotent = server.idempotent.named.iter().map(|(tool, _)| tool);
            self.check_names(server, server.only.iter().flatten().chain(approvals).chain(idempotent), &mut problems);
            let arguments =
                || self.tools.iter().flat_map(|tool| tool.schema["properties"].as_object()).flat_map(|it| it.keys());
            for (bound, _) in server.bind.iter().filter(|(bound, _)| !arguments().any(|name| *name == bound.name)) {
                let message = format!("no tool of the server `{}` has an argument `{}`", server.name, bound.name);
                problems.add(&bound.span, message, text::suggest(&bound.name, arguments()));
            }
            let allowed = self.tools.iter().filter(|tool| is_allowed(&tool.name, server.only.as_deref()));
            problems.or(allowed.map(|tool| tool.as_tool(server)).collect())
        });
        resolved.as_deref().map_err(Clone::clone)
    }

    pub fn check_names<'a>(&self, server: &Server, names: impl Iterator<Item = &'a Mention>, problems: &mut Problems) {
        for named in names.filter(|named| !self.tools.iter().any(|tool| tool.name == named.name)) {
            let help = text::suggest(&named.name, self.tools.iter().map(|tool| &tool.name));
            problems.add(&named.span, format!("the server `{}` has no tool `{}`", server.name, named.name), help);
        }
    }
}

pub(super) fn is_allowed(tool: &str, only: Option<&[Mention]>) -> bool {
    only.is_none_or(|only| only.iter().any(|allowed| allowed.name == tool))
}

impl ListedTool {
    fn as_tool(&self, server: &Server) -> Tool {
        let whole = Schema::whole(as_object_schema(self.schema.clone()));
        let bind = server.bind.iter().filter(|(argument, _)| whole.property(&argument.name).is_some());
        let bind: Vec<_> = bind.map(|(argument, value)| (argument.name.clone(), value.clone())).collect();
        let parameters = whole.without(&bind.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>());
        Tool {
            signature: Signature { name: names::legal(&self.name), description: self.description.clone(), parameters },
            span: server.span.clone(),
            kind: ToolKind::Served { server: server.id, name: self.name.clone() },
            bind,
            approval: server.approval.of(&self.name),
            when: None,
            retries: 0,
            idempotent: server.idempotent.of(&self.name),
            on_error: OnError::TellModel,
            max_output: DEFAULT_MAX_OUTPUT,
        }
    }
}

/// Model APIs want a plain object at the root, and one bad tool fails a whole request.
/// What is lost here, the server still checks.
fn as_object_schema(schema: Value) -> Value {
    let mut root = if let Value::Object(root) = schema { root } else { Map::new() };
    let mut properties = root.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    for branches in ["anyOf", "oneOf", "allOf"].map(|keyword| root.shift_remove(keyword).unwrap_or_default()) {
        for (name, property) in
            branches.as_array().into_iter().flatten().filter_map(|it| it["properties"].as_object()).flatten()
        {
            let merged = properties.entry(name).or_insert_with(|| property.clone());
            if merged != property {
                *merged = json!({"anyOf": [merged.take(), property]});
            }
        }
    }
    root.retain(|keyword, value| !["$schema", "not", "enum"].contains(&keyword.as_str()) && !value.is_null());
    root.extend([("type".into(), "object".into()), ("properties".into(), properties.into())]);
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

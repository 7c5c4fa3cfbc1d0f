//! The tools that a server listed, and what the team's settings make of them.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::Error;
use crate::team::{
    Approval, NameRef, Schema, Server, Signature, Team, Tool, ToolKind, Transport, names,
};
use crate::text;
use crate::yaml::Problems;

/// The name of the synthetic tool that lists a server's resources.
pub const LIST_RESOURCES: &str = "resources/list";
/// The name of the synthetic tool that reads one of a server's resources.
pub const READ_RESOURCE: &str = "resources/read";

/// The tools that one server offers.
#[derive(Default, Serialize, Deserialize)]
pub struct ToolList {
    /// The tools as the server described them.
    pub tools: Vec<ListedTool>,
    /// The cached result of [`Self::resolve`]. Runs that share a server share its list, and so
    /// build its tools and validators once.
    #[serde(skip)]
    resolved: OnceLock<Result<Vec<Tool>, Error>>,
}

/// One tool, as its server described it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListedTool {
    /// The name that the server knows it by.
    pub name: String,
    /// The description for the model.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub schema: Value,
    /// Whether a Python function's decorator says that its calls need approval.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub needs_approval: bool,
    /// Whether a Python function has a context parameter.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub takes_context: bool,
    /// The parameters of a Python function that are marked as not for the model.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub injected: Vec<String>,
}

impl std::fmt::Debug for ToolList {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.tools.fmt(out)
    }
}

impl ToolList {
    /// Creates a list that is not resolved yet.
    pub fn new(tools: Vec<ListedTool>) -> Self {
        Self {
            tools,
            resolved: OnceLock::new(),
        }
    }

    /// Returns the tools that `server` allows, with the team's settings applied. Fails if a setting
    /// names a tool or an argument that the server does not have.
    pub fn resolve(&self, team: &Team, server: &Server) -> Result<&[Tool], Error> {
        let resolved = self.resolved.get_or_init(|| match server.transport {
            Transport::Python(_) => self.resolve_python_tools(team, server),
            _ => self.resolve_mcp_tools(server),
        });
        resolved.as_deref().map_err(Clone::clone)
    }

    /// Completes the team's Python tools that run in the worker `server`.
    fn resolve_python_tools(&self, team: &Team, server: &Server) -> Result<Vec<Tool>, Error> {
        let mut problems = Problems::default();
        let tools = team
            .all_tools()
            .filter(|tool| tool.python().is_some_and(|(worker, _)| worker == server.id))
            .filter_map(|tool| self.complete_python_tool(tool, team, &mut problems))
            .collect();
        problems.or(tools)
    }

    /// Checks an MCP server's settings against this list, and builds the tools that they allow.
    fn resolve_mcp_tools(&self, server: &Server) -> Result<Vec<Tool>, Error> {
        let mut problems = Problems::default();

        let only = server.only.iter().flatten();
        let approvals = server.approval.named.iter().map(|(tool, _)| tool);
        let idempotent = server.idempotent.named.iter().map(|(tool, _)| tool);
        let writers = server.set.iter().map(|(tool, _)| tool);
        let named_tools = only.chain(approvals).chain(idempotent).chain(writers);
        self.check_names(server, named_tools, &mut problems);
        self.check_bound_arguments(server, &mut problems);

        let tools = self
            .tools
            .iter()
            .filter(|tool| is_allowed(&tool.name, server.only.as_deref()))
            .map(|tool| tool.as_tool(server))
            .collect();
        problems.or(tools)
    }

    /// Reports each argument in the server's `bind` that none of its tools takes.
    fn check_bound_arguments(&self, server: &Server, problems: &mut Problems) {
        let arguments = || self.tools.iter().flat_map(ListedTool::parameters);

        for (bound, _) in &server.bind {
            if arguments().any(|name| *name == bound.name) {
                continue;
            }

            let message = format!(
                "no tool of the server `{}` has an argument `{}`",
                server.name, bound.name
            );
            let help = text::suggest(&bound.name, arguments());
            problems.add(&bound.span, message, help);
        }
    }

    /// Returns a Python tool with what its function's signature and docstring add to its
    /// definition, or None if the function is not in this list.
    fn complete_python_tool(
        &self,
        declared: &Tool,
        team: &Team,
        problems: &mut Problems,
    ) -> Option<Tool> {
        let function = self.function_of(declared)?;

        let mut tool = declared.clone();
        tool.takes_context = function.takes_context;
        if tool.signature.description.is_empty() {
            tool.signature.description.clone_from(&function.description);
        }
        if function.needs_approval && matches!(tool.approval, Approval::Never) {
            tool.approval = Approval::Always;
        }
        self.check_bound_parameters(declared, team, problems);
        if !tool.infers_parameters {
            return Some(tool);
        }

        tool.bind.retain(|(name, _)| function.takes(name));

        let is_closed = function.schema["additionalProperties"] == false;
        let mut hidden: Vec<_> = tool.bind.iter().map(|(name, _)| name.as_str()).collect();
        for name in &function.injected {
            if function.requires(name) && !hidden.contains(&name.as_str()) {
                let message = format!(
                    "`{}` marks `{name}` as not for the model, and nothing sets it",
                    function.name
                );
                problems.add(&tool.span, message, "give it a value under `bind`");
            }
            hidden.push(name);
        }

        tool.signature.parameters =
            Schema::new(function.schema.clone(), is_closed).without(&hidden);
        Some(tool)
    }

    /// Returns the listed function that a Python tool runs.
    fn function_of(&self, tool: &Tool) -> Option<&ListedTool> {
        let (_, function_name) = tool.python()?;
        self.tools
            .iter()
            .find(|listed| listed.name == function_name)
    }

    /// Reports each name in a Python tool's `bind` that its function does not take. The functions
    /// of a whole file share one `bind`, so there it is enough that one of them takes it.
    fn check_bound_parameters(&self, tool: &Tool, team: &Team, problems: &mut Problems) {
        let shares_bind = |other: &Tool| {
            let is_same_entry = other.is_from_whole_file && other.span.range == tool.span.range;
            is_same_entry || std::ptr::eq(other, tool)
        };
        let sharing = team.all_tools().filter(|other| shares_bind(other));
        let functions: Vec<_> = sharing.filter_map(|tool| self.function_of(tool)).collect();

        for (name, _) in &tool.bind {
            if functions.iter().any(|function| function.takes(name)) {
                continue;
            }

            let message = match functions.as_slice() {
                [only, ..] if !tool.is_from_whole_file => {
                    format!("`bind` names `{name}`, which `{}` does not take", only.name)
                }
                _ => format!("`bind` names `{name}`, which no function of the file takes"),
            };
            let parameters = functions.iter().flat_map(|function| function.parameters());
            problems.add(&tool.span, message, text::suggest(name, parameters));
        }
    }

    /// Reports each of `names` that is not a tool in this list.
    pub fn check_names<'a>(
        &self,
        server: &Server,
        names: impl Iterator<Item = &'a NameRef>,
        problems: &mut Problems,
    ) {
        for named in names {
            if self.tools.iter().any(|tool| tool.name == named.name) {
                continue;
            }

            let message = format!("the server `{}` has no tool `{}`", server.name, named.name);
            let help = text::suggest(&named.name, self.tools.iter().map(|tool| &tool.name));
            problems.add(&named.span, message, help);
        }
    }
}

/// Returns whether an `only` list, if there is one, allows `tool`. The resource tools are always
/// allowed.
pub(crate) fn is_allowed(tool: &str, only: Option<&[NameRef]>) -> bool {
    [LIST_RESOURCES, READ_RESOURCE].contains(&tool)
        || only.is_none_or(|only| only.iter().any(|allowed| allowed.name == tool))
}

impl ListedTool {
    /// Returns the names of its parameters.
    fn parameters(&self) -> impl Iterator<Item = &String> {
        let properties = self.schema["properties"].as_object();
        properties.into_iter().flat_map(Map::keys)
    }

    /// Returns whether a Python function accepts an argument of this name.
    fn takes(&self, name: &str) -> bool {
        self.schema["additionalProperties"] != false || self.parameters().any(|own| own == name)
    }

    /// Returns whether the argument `name` must be given.
    fn requires(&self, name: &str) -> bool {
        let required = self.schema["required"].as_array();
        required.is_some_and(|names| names.iter().any(|own| own == name))
    }

    /// Builds the tool that agents see. Arguments that the server binds are hidden from them.
    fn as_tool(&self, server: &Server) -> Tool {
        let schema = Schema::whole(as_object_schema(self.schema.clone()));
        let bind: Vec<_> = server
            .bind
            .iter()
            .filter(|(argument, _)| schema.property(&argument.name).is_some())
            .map(|(argument, value)| (argument.name.clone(), value.clone()))
            .collect();
        let bound_names: Vec<_> = bind.iter().map(|(name, _)| name.as_str()).collect();

        let (name, is_read_only) = match self.name.as_str() {
            LIST_RESOURCES => ("list_resources".into(), true),
            READ_RESOURCE => ("read_resource".into(), true),
            name => (names::legal(name), false),
        };
        let signature = Signature {
            name,
            description: self.description.clone(),
            parameters: schema.without(&bound_names),
        };
        let kind = ToolKind::Mcp {
            server: server.id,
            name: self.name.clone(),
        };

        let set = server.set.iter().find(|(tool, _)| tool.name == self.name);

        Tool {
            bind,
            set: set.map(|(_, set)| set.clone()),
            approval: server.approval.of(&self.name),
            approval_timeout: server.approval_timeout,
            idempotent: is_read_only || server.idempotent.of(&self.name),
            ..Tool::new(signature, server.span.clone(), kind)
        }
    }
}

/// Rewrites a schema so that its root is a plain object.
///
/// Model APIs require that, and one bad tool fails a whole request. The server still checks the
/// constraints that are lost here.
fn as_object_schema(schema: Value) -> Value {
    let mut root = match schema {
        Value::Object(root) => root,
        _ => Map::new(),
    };

    let mut properties = root
        .get("properties")
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default();
    for keyword in ["anyOf", "oneOf", "allOf"] {
        if let Some(Value::Array(branches)) = root.shift_remove(keyword) {
            for branch in &branches {
                merge_properties(&mut properties, branch);
            }
        }
    }

    root.retain(|keyword, value| {
        !["$schema", "not", "enum"].contains(&keyword.as_str()) && !value.is_null()
    });
    root.insert("type".into(), "object".into());
    root.insert("properties".into(), properties.into());

    let mut schema = root.into();
    add_missing_items(&mut schema);
    schema
}

/// Adds the properties of the schema `branch`. One that has two definitions accepts either.
fn merge_properties(properties: &mut Map<String, Value>, branch: &Value) {
    let Some(branch_properties) = branch["properties"].as_object() else {
        return;
    };

    for (name, property) in branch_properties {
        let merged = properties.entry(name).or_insert_with(|| property.clone());
        if merged != property {
            *merged = json!({"anyOf": [merged.take(), property]});
        }
    }
}

/// Adds `items: {}` to every array schema that has no `items`, at any depth.
fn add_missing_items(schema: &mut Value) {
    if schema["type"] == "array" && schema.get("items").is_none() {
        schema["items"] = json!({});
    }

    match schema {
        Value::Object(keywords) => {
            for value in keywords.values_mut() {
                add_missing_items(value);
            }
        }
        Value::Array(values) => {
            for value in values {
                add_missing_items(value);
            }
        }
        _ => {}
    }
}

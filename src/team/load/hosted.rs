//! Loads hosted tools, which the model's provider runs itself.

use serde_json::{Map, Value, json};

use super::Loader;
use super::substitution::TextKind;
use crate::team::{Agent, Api, Hosted, Owner, Role, ToolKind};
use crate::text;
use crate::yaml::Node;

/// Lists each hosted tool, with the APIs that have it.
const HOSTED_TOOLS: [(&str, &[Api]); 6] = [
    ("web_search", &[Api::Responses, Api::Anthropic]),
    ("code_interpreter", &[Api::Responses, Api::Anthropic]),
    ("file_search", &[Api::Responses]),
    ("image_generation", &[Api::Responses]),
    ("mcp", &[Api::Responses]),
    ("web_fetch", &[Api::Anthropic]),
];

/// Returns the APIs that have the hosted tool `name`, or None if there is no such tool.
pub(super) fn supporting_apis(name: &str) -> Option<&'static [Api]> {
    let (_, apis) = HOSTED_TOOLS.iter().find(|(known, _)| *known == name)?;
    Some(*apis)
}

impl Loader<'_> {
    /// Loads a hosted tool. `tool` is the whole tool, and `body` is the value of its `hosted` key.
    pub(super) fn hosted(&mut self, tool: &Node, body: &Node) -> Option<Hosted> {
        let allowed = ["name", "hosted", "when", "description"];
        let keys = tool.entries().iter().map(|(key, _)| key.text());
        self.refuse(tool, keys.filter(|key| !allowed.contains(key)), "hosted");

        let kind = self.required(body, "type", "a hosted tool")?;
        if supporting_apis(kind.text()).is_none() {
            self.problems.add(
                &kind.span,
                format!("there is no hosted tool `{}`", kind.text()),
                text::suggest(kind.text(), HOSTED_TOOLS.map(|(name, _)| name)),
            );
            return None;
        }

        let entries = body
            .entries()
            .iter()
            .filter(|(key, _)| key.text() != "type");
        let mut options: Map<_, _> = self.owned_by(Owner::Hosted(kind.text().into()), |loader| {
            entries
                .map(|(key, value)| (key.text().to_owned(), loader.setting_value(value)))
                .collect()
        });
        if kind.text() == "code_interpreter" {
            options
                .entry("container")
                .or_insert(json!({"type": "auto"}));
        }
        self.check_hosted_options(kind.text(), body, &options);

        Some(Hosted {
            kind: kind.text().into(),
            written: body.json(),
            options,
        })
    }

    /// Reports a hosted tool that lacks an option that it needs.
    fn check_hosted_options(&mut self, kind: &str, body: &Node, options: &Map<String, Value>) {
        let has_stores = options.get("vector_store_ids").is_some_and(Value::is_array);
        if kind == "file_search" && !has_stores {
            self.problems.add(
                &body.span,
                "`file_search` needs a list of stores",
                "write `{type: file_search, vector_store_ids: [vs_...]}`",
            );
        }

        let needs_approval = options
            .get("require_approval")
            .is_none_or(|rule| rule != "never");
        if kind == "mcp" && needs_approval {
            let help = "list the server under `mcp_servers` to keep approvals, or write \
                        `require_approval: never`";
            self.problems.add(
                &body.span,
                "calls that the provider makes cannot wait for an approval here",
                help,
            );
        }
    }

    /// Converts a node to JSON, substituting `${ }` in every string.
    fn setting_value(&mut self, node: &Node) -> Value {
        match node.json() {
            Value::Object(_) => node
                .entries()
                .iter()
                .map(|(key, value)| (key.text(), self.setting_value(value)))
                .collect(),
            Value::Array(_) => node
                .items()
                .iter()
                .map(|item| self.setting_value(item))
                .collect(),
            Value::String(_) => self.constant(node, TextKind::Setting(Role::Other)).into(),
            other => other,
        }
    }

    /// Reports each hosted tool of the agent that the API of one of its models lacks.
    pub(super) fn check_models_can_host(&mut self, agent: &Agent) {
        for tool in &agent.tools {
            let ToolKind::Hosted(hosted) = &tool.kind else {
                continue;
            };
            let apis = supporting_apis(&hosted.kind).unwrap_or_default();

            if let Some(model) = agent
                .models
                .iter()
                .find(|model| !apis.contains(&model.provider.api))
            {
                let api = model.provider.api.name();
                let supported = text::quoted_list(apis.iter().map(|api| api.name()));
                let message = format!(
                    "{} uses {}, whose API (`{api}`) has no hosted `{}`",
                    agent.name,
                    model.label(),
                    hosted.kind
                );
                self.problems.add(
                    &tool.span,
                    message,
                    format!("give the agent a model on {supported}, or remove the tool"),
                );
            }
        }
    }
}

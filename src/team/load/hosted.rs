//! Tools that the provider runs itself.

use serde_json::{Map, Value, json};

use super::Loader;
use super::texts::Use;
use crate::team::{Agent, Api, Hosted, Owner, Role, ToolKind};
use crate::text;
use crate::yaml::Node;

/// Each hosted tool, and the APIs that have it.
pub(super) const HOSTED: [(&str, &[Api]); 6] = [
    ("web_search", &[Api::Responses, Api::Anthropic]),
    ("code_interpreter", &[Api::Responses, Api::Anthropic]),
    ("file_search", &[Api::Responses]),
    ("image_generation", &[Api::Responses]),
    ("mcp", &[Api::Responses]),
    ("web_fetch", &[Api::Anthropic]),
];

impl Loader<'_> {
    pub(super) fn hosted(&mut self, tool: &Node, body: &Node) -> Option<Hosted> {
        let allowed = ["name", "hosted", "when", "description"];
        self.refuse(
            tool,
            tool.entries()
                .iter()
                .map(|(key, _)| key.text())
                .filter(|key| !allowed.contains(key)),
            "hosted",
        );
        let kind = self.required(body, "type", "a hosted tool")?;
        if !HOSTED.iter().any(|(name, _)| *name == kind.text()) {
            self.problems.add(
                &kind.span,
                format!("there is no hosted tool `{}`", kind.text()),
                text::suggest(kind.text(), HOSTED.map(|it| it.0)),
            );
            return None;
        }
        let written = body
            .entries()
            .iter()
            .filter(|(key, _)| key.text() != "type");
        let mut options: Map<_, _> = self.owned_by(Owner::Hosted(kind.text().into()), |loader| {
            written
                .map(|(key, value)| (key.text().to_owned(), loader.setting_value(value)))
                .collect()
        });
        match kind.text() {
            "code_interpreter" => drop(
                options
                    .entry("container")
                    .or_insert(json!({"type": "auto"})),
            ),
            "file_search" if !options.get("vector_store_ids").is_some_and(Value::is_array) => {
                self.problems.add(
                    &body.span,
                    "`file_search` needs a list of stores",
                    "write `{type: file_search, vector_store_ids: [vs_...]}`",
                );
            }
            "mcp"
                if options
                    .get("require_approval")
                    .is_none_or(|rule| rule != "never") =>
            {
                let help = "list the server under `mcp_servers` to keep approvals, or write `require_approval: never`";
                self.problems.add(
                    &body.span,
                    "calls that the provider makes cannot wait for an approval here",
                    help,
                );
            }
            _ => {}
        }
        Some(Hosted {
            kind: kind.text().into(),
            written: body.json(),
            options,
        })
    }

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
            Value::String(_) => self.constant(node, Use::Setting(Role::Other)).into(),
            other => other,
        }
    }

    pub(super) fn check_models_can_host(&mut self, agent: &Agent) {
        for tool in &agent.tools {
            let ToolKind::Hosted(hosted) = &tool.kind else {
                continue;
            };
            let apis = HOSTED
                .iter()
                .find(|(name, _)| *name == hosted.kind)
                .map_or([].as_slice(), |(_, apis)| apis);
            if let Some(model) = agent
                .models
                .iter()
                .find(|model| !apis.contains(&model.provider.api))
            {
                let (api, others) = (
                    model.provider.api.name(),
                    text::quoted_list(apis.iter().map(|api| api.name())),
                );
                let message = format!(
                    "{} uses {}, whose API (`{api}`) has no hosted `{}`",
                    agent.name,
                    model.label(),
                    hosted.kind
                );
                self.problems.add(
                    &tool.span,
                    message,
                    format!("give the agent a model on {others}, or remove the tool"),
                );
            }
        }
    }
}

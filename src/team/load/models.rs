//! Resolves which models each agent uses, and with which settings.

use std::sync::Arc;

use serde_json::Value;

use super::Loader;
use super::providers::built_in;
use super::substitution::TextKind;
use crate::team::prices::{Price, Pricing, TableKey};
use crate::team::{Model, ModelSettings, Owner, Provider, Role, ToolChoice};
use crate::yaml::{Node, Span};
use crate::{net, text};

/// The model of a team that names none.
const DEFAULT_MODEL: &str = "${OPENAI_MODEL:-gpt-6.1-terra}";

/// Maps the prefix of a model's name to its provider, to suggest one where it was left out.
const MODEL_FAMILIES: [(&str, &str); 5] = [
    ("claude-", "anthropic"),
    ("gemini-", "gemini"),
    ("grok-", "xai"),
    ("mistral-", "mistral"),
    ("deepseek-", "deepseek"),
];

/// A model followed by its fallbacks.
pub(super) type Models = Vec<Arc<Model>>;

impl Loader<'_> {
    /// Returns the models of an agent that names none.
    pub(super) fn team_models(&mut self) -> Models {
        let root = self.root.clone();
        if let Some(models) = self.models(&root) {
            return models;
        }

        let override_name = self.definition.options.model.clone();
        let name = override_name.as_deref().unwrap_or(DEFAULT_MODEL);
        self.model(&root.span, name).into_iter().collect()
    }

    /// Returns the models that the team file or an agent names. Returns None if it names none, or
    /// if the load options override them.
    pub(super) fn models(&mut self, owner: &Node) -> Option<Models> {
        let named = owner.items_of("model");
        let models = named
            .iter()
            .filter_map(|name| self.model(&name.span, name.text()))
            .collect();

        // Overridden models are resolved all the same, so that their mistakes are reported.
        if named.is_empty() || self.definition.options.model.is_some() {
            return None;
        }
        Some(models)
    }

    /// Resolves `provider/name`, or a bare name, which belongs to `openai`.
    pub(super) fn model(&mut self, span: &Span, written: &str) -> Option<Arc<Model>> {
        let full_name = self.owned_by(Owner::Models, |loader| {
            loader.constant_at(span, written, TextKind::Setting(Role::Other))
        });

        let is_provider = |name: &str| self.provider_names().any(|known| known == name);
        let (provider, name) = match full_name.split_once('/') {
            Some((provider, name)) if is_provider(provider) => (provider, name),
            // OPENAI_MODEL names a model at OPENAI_BASE_URL, where names often have a slash.
            Some((provider, _)) if written != DEFAULT_MODEL => {
                let nearest = text::suggest(provider, self.provider_names());
                let help = format!(
                    "{nearest}\nOr add it under `providers`, or write \
                     `openai/{full_name}` if the slash is part of the name"
                );
                self.problems.add(
                    span,
                    format!("there is no provider `{provider}`, for the model `{full_name}`"),
                    help,
                );
                return None;
            }
            _ => ("openai", full_name.as_str()),
        };

        let is_bare = name == full_name && written != DEFAULT_MODEL;
        let likely_provider = MODEL_FAMILIES
            .iter()
            .find(|(prefix, _)| is_bare && name.starts_with(prefix))
            .map(|(_, family_provider)| *family_provider);

        let price = self
            .price(&format!("{provider}/{name}"))
            .or_else(|| self.price(name));
        let provider = self.provider(provider, span);
        let pricing = Pricing::new(price, price_table_key(&provider, name));
        Some(Arc::new(Model {
            provider,
            name: name.into(),
            pricing,
            span: span.clone(),
            likely_provider,
        }))
    }

    /// Returns the price that the team file's `prices` gives for `model`, if any.
    fn price(&mut self, model: &str) -> Option<Price> {
        let price = self.root.get("prices")?.get(model)?.clone();
        let mut dollars = |key| self.required(&price, key, "a price")?.number();
        let input = dollars("input")?;
        let output = dollars("output")?;
        Some(Price {
            input,
            output,
            cached: price.get("cached").and_then(Node::number).unwrap_or(input),
        })
    }

    /// Returns the agent's `model` and `model_settings` before any substitution, so that they are
    /// the same on every machine.
    pub(super) fn written_model(&self, agent: &Node) -> Value {
        let name = agent
            .get("model")
            .or(self.root.get("model"))
            .map(|name| ("name", name.json()));
        let settings = self
            .root
            .entries_of("model_settings")
            .iter()
            .chain(agent.entries_of("model_settings"));

        name.into_iter()
            .chain(settings.map(|(key, value)| (key.text(), value.json())))
            .collect()
    }

    /// Returns the agent's settings merged over the team's, field by field.
    pub(super) fn model_settings(&mut self, agent: &Node) -> ModelSettings {
        let layers = [agent.get("model_settings"), self.root.get("model_settings")];
        let get = |key: &str| layers.iter().flatten().find_map(|layer| layer.get(key));
        // The team's fields come first here, so that the agent's overwrite them.
        let extra = layers
            .iter()
            .rev()
            .flatten()
            .flat_map(|layer| layer.entries_of("extra_body"));

        ModelSettings {
            temperature: get("temperature").and_then(Node::number),
            top_p: get("top_p").and_then(Node::number),
            max_tokens: get("max_tokens").and_then(Node::count),
            tool_choice: get("tool_choice").map(tool_choice),
            parallel_tool_calls: get("parallel_tool_calls").and_then(Node::flag),
            reasoning_effort: get("reasoning_effort").map(|effort| effort.text().into()),
            context_window: get("context_window").and_then(Node::count),
            extra_body: extra
                .map(|(key, value)| (key.text().into(), value.json()))
                .collect(),
        }
    }
}

/// Reads `tool_choice`. Any word but the three modes is a tool's name.
fn tool_choice(node: &Node) -> ToolChoice {
    match node.text() {
        "auto" => ToolChoice::Auto,
        "required" => ToolChoice::Required,
        "none" => ToolChoice::None,
        tool => ToolChoice::Tool(tool.into()),
    }
}

/// Returns the key under which the table of list prices may have this model. Returns None for a
/// model that runs on this machine, which has no list price.
fn price_table_key(provider: &Provider, model: &str) -> Option<TableKey> {
    let built_in = built_in(&provider.name);
    let prefixes = built_in.and_then(|built_in| built_in.model_prefixes);
    let is_own_model =
        prefixes.is_none_or(|prefixes| prefixes.iter().any(|prefix| model.starts_with(prefix)));
    let provider_id = built_in.and_then(|built_in| built_in.price_list);

    // A gateway on this machine may still pass on a built-in provider's own models.
    let is_local = net::url(&provider.base_url).is_ok_and(|url| net::is_loopback(&url));
    if is_local && (provider_id.is_none() || !is_own_model) {
        return None;
    }

    Some(TableKey {
        base_url: provider.base_url.clone(),
        provider_id,
        model: model.into(),
    })
}

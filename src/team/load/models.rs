//! Which model each agent uses, and with which settings.

use std::sync::Arc;

use serde_json::Value;

use super::Loader;
use super::providers::built_in;
use super::texts::Use;
use crate::team::prices::{Price, Pricing, TableKey};
use crate::team::{Model, ModelSettings, Owner, Provider, Role, ToolChoice};
use crate::yaml::{Node, Span};
use crate::{net, text};

const DEFAULT_MODEL: &str = "${OPENAI_MODEL:-gpt-6.1-terra}";

/// How the names of other providers' models begin.
const FAMILIES: [(&str, &str); 5] = [
    ("claude-", "anthropic"),
    ("gemini-", "gemini"),
    ("grok-", "xai"),
    ("mistral-", "mistral"),
    ("deepseek-", "deepseek"),
];

pub(super) type Models = Vec<Arc<Model>>;

impl Loader<'_> {
    /// The models of an agent that names none.
    pub(super) fn team_models(&mut self) -> Models {
        let root = self.root.clone();
        self.models(&root).unwrap_or_else(|| {
            let name = self.definition.options.model.clone();
            self.model(&root.span, name.as_deref().unwrap_or(DEFAULT_MODEL))
                .into_iter()
                .collect()
        })
    }

    pub(super) fn models(&mut self, owner: &Node) -> Option<Models> {
        let named = owner.items_of("model");
        let models = named
            .iter()
            .filter_map(|name| self.model(&name.span, name.text()))
            .collect();
        (!named.is_empty() && self.definition.options.model.is_none()).then_some(models)
    }

    fn model(&mut self, span: &Span, written: &str) -> Option<Arc<Model>> {
        let full = self.owned_by(Owner::Models, |loader| {
            loader.constant_at(span, written, Use::Setting(Role::Other))
        });
        let is_provider = |name: &str| self.provider_names().any(|known| known == name);
        let (provider, name) = match full.split_once('/') {
            Some((provider, name)) if is_provider(provider) => (provider, name),
            // OPENAI_MODEL names a model at OPENAI_BASE_URL, where names often have a slash.
            Some((provider, _)) if written != DEFAULT_MODEL => {
                let nearest = text::suggest(provider, self.provider_names());
                let help = format!(
                    "{nearest}\nOr add it under `providers`, or write `openai/{full}` if the slash is part of the name"
                );
                self.problems.add(
                    span,
                    format!("there is no provider `{provider}`, for the model `{full}`"),
                    help,
                );
                return None;
            }
            _ => ("openai", full.as_str()),
        };
        let is_bare = name == full && written != DEFAULT_MODEL;
        let likely_provider = FAMILIES
            .iter()
            .find(|(start, _)| is_bare && name.starts_with(start))
            .map(|(_, maker)| *maker);

        let price = self
            .price(&format!("{provider}/{name}"))
            .or_else(|| self.price(name));
        let provider = self.provider(provider, span);
        let pricing = Pricing::new(price, table_key(&provider, name));
        Some(Arc::new(Model {
            provider,
            name: name.into(),
            pricing,
            span: span.clone(),
            likely_provider,
        }))
    }

    fn price(&mut self, model: &str) -> Option<Price> {
        let price = self.root.get("prices")?.get(model)?.clone();
        let mut dollars = |key| self.required(&price, key, "a price")?.number();
        let (input, output) = (dollars("input")?, dollars("output")?);
        Some(Price {
            input,
            output,
            cached: price.get("cached").and_then(Node::number).unwrap_or(input),
        })
    }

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

    /// An agent's settings over the team's, field by field.
    pub(super) fn model_settings(&mut self, agent: &Node) -> ModelSettings {
        let layers = [agent.get("model_settings"), self.root.get("model_settings")];
        let get = |key: &str| layers.iter().flatten().find_map(|layer| layer.get(key));
        let extra = layers
            .iter()
            .rev()
            .flatten()
            .flat_map(|layer| layer.entries_of("extra_body"));
        ModelSettings {
            temperature: get("temperature").and_then(Node::number),
            top_p: get("top_p").and_then(Node::number),
            max_tokens: get("max_tokens").and_then(Node::count),
            tool_choice: get("tool_choice").map(|choice| match choice.text() {
                "auto" => ToolChoice::Auto,
                "required" => ToolChoice::Required,
                "none" => ToolChoice::None,
                tool => ToolChoice::Tool(tool.into()),
            }),
            parallel_tool_calls: get("parallel_tool_calls").and_then(Node::flag),
            reasoning_effort: get("reasoning_effort").map(|effort| effort.text().into()),
            context_window: get("context_window").and_then(Node::count),
            extra_body: extra
                .map(|(key, value)| (key.text().into(), value.json()))
                .collect(),
        }
    }
}

/// Where the table of list prices may have this model. A model that runs on this machine has no list price.
fn table_key(provider: &Provider, model: &str) -> Option<TableKey> {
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

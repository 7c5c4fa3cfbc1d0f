//! Which model each agent uses, at which provider and with which settings.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::Loader;
use super::texts::Use;
use crate::team::built_in_providers::{BUILT_IN, COMPATIBLE};
use crate::team::{Api, Model, ModelSettings, Owner, Price, Provider, Role, ToolChoice};
use crate::text;
use crate::yaml::{Node, Span};

const DEFAULT_MODEL: &str = "${OPENAI_MODEL:-gpt-5-mini}";
const DEFAULT_RETRIES: u64 = 2;
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(300);

pub(super) type Models = Vec<Arc<Model>>;

impl Loader<'_> {
    /// The models of an agent that names none.
    pub(super) fn team_models(&mut self) -> Models {
        let root = self.root.clone();
        self.models(&root).unwrap_or_else(|| {
            let name = self.definition.options.model.clone();
            self.model(&root.span, name.as_deref().unwrap_or(DEFAULT_MODEL)).into_iter().collect()
        })
    }

    pub(super) fn models(&mut self, owner: &Node) -> Option<Models> {
        let named = owner.items_of("model");
        let models = named.iter().filter_map(|name| self.model(&name.span, name.text())).collect();
        (!named.is_empty() && self.definition.options.model.is_none()).then_some(models)
    }

    fn model(&mut self, span: &Span, written: &str) -> Option<Arc<Model>> {
        let full = self.owned_by(Owner::Models, |loader| loader.constant_at(span, written, Use::Setting(Role::Other)));
        let is_provider = |name: &str| self.provider_names().any(|known| known == name);
        let (provider, name) = match full.split_once('/') {
            Some((provider, name)) if is_provider(provider) => (provider, name),
            // OPENAI_MODEL names a model at OPENAI_BASE_URL, where names often have a slash.
            Some((provider, _)) if written != DEFAULT_MODEL => {
                let nearest = text::suggest(provider, self.provider_names());
                let help = format!(
                    "{nearest}\nOr add it under `providers`, or write `openai/{full}` if the slash is part of the name"
                );
                self.problems.add(span, format!("there is no provider `{provider}`, for the model `{full}`"), help);
                return None;
            }
            _ => ("openai", full.as_str()),
        };
        let price = self.price(&format!("{provider}/{name}")).or_else(|| self.price(name));
        Some(Arc::new(Model { provider: self.provider(provider, span), name: name.into(), price, span: span.clone() }))
    }

    fn price(&mut self, model: &str) -> Option<Price> {
        let price = self.root.get("prices")?.get(model)?.clone();
        let mut dollars = |key| self.required(&price, key, "a price")?.number();
        let (input, output) = (dollars("input")?, dollars("output")?);
        Some(Price { input, output, cached: price.get("cached").and_then(Node::number).unwrap_or(input) })
    }

    fn provider_names(&self) -> impl Iterator<Item = &str> {
        self.declared.providers.keys().map(String::as_str).chain(BUILT_IN.iter().map(|provider| provider.name))
    }

    fn provider(&mut self, name: &str, used_at: &Span) -> Arc<Provider> {
        if !self.providers.contains_key(name) {
            let provider = self.owned_by(Owner::Provider(name.into()), |loader| loader.new_provider(name, used_at));
            self.providers.insert(name.into(), provider.into());
        }
        self.providers[name].clone()
    }

    fn new_provider(&mut self, name: &str, used_at: &Span) -> Provider {
        let built_in = BUILT_IN.iter().find(|provider| provider.name == name);
        let declared = self.declared.providers.get(name).cloned();
        let span = declared.as_ref().map_or(used_at, |(key, _)| &key.span);
        let get = |key: &str| declared.as_ref().and_then(|(_, node)| node.get(key));
        let base_url = match (get("base_url"), built_in) {
            (Some(url), _) => self.constant(url, Use::Setting(Role::Place)),
            (None, Some(built_in)) => self.constant_at(span, built_in.base_url, Use::Setting(Role::Place)),
            (None, None) => {
                self.problems.add(span, "a provider needs `base_url`", "add one, such as `http://127.0.0.1:8000/v1`");
                String::new()
            }
        };
        let key_variable = built_in.and_then(|built_in| built_in.key);
        let api_key = match get("api_key") {
            Some(key) => Some(self.constant(key, Use::Setting(Role::Credential))),
            None => key_variable
                .map(|name| self.constant_at(span, &format!("${{{name}:-}}"), Use::Setting(Role::Credential))),
        };
        let api_key = api_key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        // Another address, such as a local server's, may well need no key.
        let at_home = get("headers").is_none()
            && built_in.is_some_and(|built_in| {
                !built_in.base_url.contains(":-") || built_in.base_url.ends_with(&format!(":-{base_url}}}"))
            });
        Provider {
            name: name.into(),
            api: match get("api").map(Node::text) {
                Some("responses") => Api::Responses,
                Some("anthropic") => Api::Anthropic,
                Some(_) => Api::Chat,
                None => built_in.map_or(Api::Chat, |built_in| built_in.api),
            },
            missing_key: key_variable.filter(|_| at_home && api_key.is_none() && get("api_key").is_none()),
            base_url,
            api_key,
            headers: self.headers(get("headers").map_or(&[], Node::entries)),
            retries: get("retries").and_then(Node::count).unwrap_or(DEFAULT_RETRIES) as usize,
            idle_timeout: get("timeout").and_then(Node::duration).unwrap_or(DEFAULT_IDLE_TIMEOUT),
            quirks: built_in.map_or(COMPATIBLE, |built_in| built_in.quirks),
        }
    }

    pub(super) fn written_model(&self, agent: &Node) -> Value {
        let name = agent.get("model").or(self.root.get("model")).map(|name| ("name", name.json()));
        let settings = self.root.entries_of("model_settings").iter().chain(agent.entries_of("model_settings"));
        name.into_iter().chain(settings.map(|(key, value)| (key.text(), value.json()))).collect()
    }

    /// An agent's settings over the team's, field by field.
    pub(super) fn model_settings(&mut self, agent: &Node) -> ModelSettings {
        let layers = [agent.get("model_settings"), self.root.get("model_settings")];
        let get = |key: &str| layers.iter().flatten().find_map(|layer| layer.get(key));
        let extra = layers.iter().rev().flatten().flat_map(|layer| layer.entries_of("extra_body"));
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
            extra_body: extra.map(|(key, value)| (key.text().into(), value.json())).collect(),
        }
    }
}

//! Builds model providers. What the team file says about one overrides the built-in defaults and
//! their environment variables.

use std::sync::Arc;
use std::time::Duration;

use super::Loader;
use super::substitution::TextKind;
use crate::team::built_in_providers::{BUILT_IN, BuiltIn, COMPATIBLE};
use crate::team::{Api, ApiKey, KeyCommand, KeyHeader, Owner, Provider, Role};
use crate::yaml::{Node, Span};

/// How often a failed request is retried, unless the provider sets `retries`.
const DEFAULT_RETRIES: u64 = 2;
/// How long a provider may stay silent, unless it sets `timeout`.
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// The port by which Ollama is recognised under another provider's name.
const OLLAMA_PORT: &str = ":11434";

/// Returns the built-in provider of that name, if there is one.
pub(super) fn built_in(name: &str) -> Option<&'static BuiltIn> {
    BUILT_IN.iter().find(|provider| provider.name == name)
}

impl Loader<'_> {
    /// Returns the names of the declared providers, and then of the built-in ones.
    pub(super) fn provider_names(&self) -> impl Iterator<Item = &str> {
        self.declared
            .providers
            .keys()
            .map(String::as_str)
            .chain(BUILT_IN.iter().map(|provider| provider.name))
    }

    /// Returns the provider of that name, building it on first use. Problems with one that the file
    /// does not declare are reported at `used_at`.
    pub(super) fn provider(&mut self, name: &str, used_at: &Span) -> Arc<Provider> {
        if !self.providers.contains_key(name) {
            let provider = self.owned_by(Owner::Provider(name.into()), |loader| {
                loader.new_provider(name, used_at)
            });
            self.providers.insert(name.into(), provider.into());
        }
        self.providers[name].clone()
    }

    /// Builds a provider from its declaration, its built-in defaults, or both.
    fn new_provider(&mut self, name: &str, used_at: &Span) -> Provider {
        let built_in = built_in(name);
        let declared = self.declared.providers.get(name).cloned();
        let span = declared.as_ref().map_or(used_at, |(key, _)| &key.span);
        let node = declared.as_ref().map(|(_, node)| node);
        let get = |key: &str| node.and_then(|node| node.get(key));

        let base_url = match (get("base_url"), built_in) {
            (Some(url), _) => self.constant(url, TextKind::Setting(Role::Target)),
            (None, Some(built_in)) => self.built_in_url(built_in, span),
            (None, None) => {
                self.problems.add(
                    span,
                    "a provider needs `base_url`",
                    "add one, such as `http://127.0.0.1:8000/v1`",
                );
                String::new()
            }
        };

        let api_key = self.api_key(node, built_in, span);
        // Another address, such as a local server's, may well need no key.
        let needs_key =
            built_in.is_some_and(|built_in| built_in.default_url.is_none_or(|url| url == base_url));
        let has_own_credentials = get("api_key").is_some() || get("headers").is_some();
        let mut missing_key = None;
        if needs_key && api_key.is_none() && !has_own_credentials {
            missing_key = built_in
                .and_then(|built_in| built_in.key_variables.first())
                .map(|(name, _)| *name);
        }

        let mut headers = Vec::new();
        let header_variables = built_in.map_or([].as_slice(), |built_in| built_in.header_variables);
        for (header, variable) in header_variables {
            if let Some(value) = self.optional_variable(span, variable, Role::Other) {
                headers.push((header.to_string(), value));
            }
        }
        headers.extend(self.headers(get("headers").map_or(&[], Node::entries)));

        let mut quirks = built_in.map_or(COMPATIBLE, |built_in| built_in.quirks);
        quirks.truncates_prompts |= base_url.contains(OLLAMA_PORT);

        let written_api = get("api").and_then(|api| Api::named(api.text()));
        let built_in_api = built_in.map(|built_in| built_in.api);

        Provider {
            name: name.into(),
            api: written_api.or(built_in_api).unwrap_or(Api::Chat),
            base_url,
            api_key,
            missing_key,
            headers,
            retries: get("retries")
                .and_then(Node::count)
                .unwrap_or(DEFAULT_RETRIES) as usize,
            idle_timeout: get("timeout")
                .and_then(Node::duration)
                .unwrap_or(DEFAULT_IDLE_TIMEOUT),
            quirks,
        }
    }

    /// Returns a built-in provider's base URL, from its environment variables or its default.
    fn built_in_url(&mut self, built_in: &BuiltIn, span: &Span) -> String {
        for (variable, form) in built_in.url_variables {
            let value = match built_in.default_url {
                Some(_) => self.optional_variable(span, variable, Role::Target),
                None => {
                    // With no default URL to fall back on, the variable is required.
                    let reference = format!("${{{variable}}}");
                    Some(self.constant_at(span, &reference, TextKind::Setting(Role::Target)))
                }
            };
            if let Some(value) = value {
                return form.base_url(&value);
            }
        }
        built_in.default_url.unwrap_or_default().into()
    }

    /// Returns the provider's key: from `api_key_command`, `api_key` or the built-in provider's
    /// environment variables, in that order.
    fn api_key(
        &mut self,
        node: Option<&Node>,
        built_in: Option<&BuiltIn>,
        span: &Span,
    ) -> Option<ApiKey> {
        let variables = built_in.map_or([].as_slice(), |built_in| built_in.key_variables);

        if let Some(node) = node {
            if let Some(command) = node.get("api_key_command") {
                self.refuse(node, ["api_key"], "api_key_command");
                return Some(ApiKey::Command(self.key_command(command)));
            }
            if let Some(key) = node.get("api_key") {
                let key = self.constant(key, TextKind::Setting(Role::Credential));
                let header = variables
                    .first()
                    .map_or(KeyHeader::Usual, |(_, header)| *header);
                return ApiKey::fixed(&key, header);
            }
        }

        variables.iter().find_map(|(variable, header)| {
            let key = self.optional_variable(span, variable, Role::Credential)?;
            ApiKey::fixed(&key, *header)
        })
    }

    /// Loads `api_key_command`. A list is run directly, and a string by the shell.
    fn key_command(&mut self, node: &Node) -> KeyCommand {
        let words = if node.is_list() {
            node.items()
                .iter()
                .map(|word| self.constant(word, TextKind::Setting(Role::Passed)))
                .collect()
        } else {
            vec![crate::os::SHELL.into(), "-c".into(), node.text().into()]
        };
        if words.is_empty() {
            self.problems.add(
                &node.span,
                "the command is empty",
                "name a program that prints the key",
            );
        }

        KeyCommand {
            words,
            folder: node.span.folder().to_owned(),
            environment: self.environment.clone(),
        }
    }

    /// Reads an environment variable and records the use. Returns None if it is unset or empty.
    fn optional_variable(&mut self, span: &Span, name: &str, role: Role) -> Option<String> {
        let value = self.constant_at(span, &format!("${{{name}:-}}"), TextKind::Setting(role));
        if value.is_empty() { None } else { Some(value) }
    }
}

//! Where a model's requests go and what they carry, worked out once.

use reqwest::Url;
use reqwest::header::{AUTHORIZATION, HeaderMap};

use super::pace::Pace;
use super::wire;
use crate::team::{Api, Model, Provider};
use crate::{net, text};

pub(super) struct Route {
    pub url: Url,
    pub headers: HeaderMap,
    /// Tells the endpoint, key and model apart from all others.
    pub account: String,
    pub pace: Pace,
}

impl Route {
    pub fn to(model: &Model) -> Result<Self, String> {
        let (url, key) = (endpoint(&model.provider)?, model.provider.api_key.as_deref().unwrap_or(""));
        let account = text::digest([url.as_str(), key, &model.name], 12);
        Ok(Self { url, headers: headers(&model.provider)?, account, pace: Pace::default() })
    }
}

fn endpoint(provider: &Provider) -> Result<Url, String> {
    let mut url = net::url(&provider.base_url)?;
    let mut path: Vec<_> = url.path().split('/').filter(|part| !part.is_empty()).collect();
    // Anthropic's own clients take a base URL without the version.
    if provider.api == Api::Anthropic && path.last() != Some(&"v1") {
        path.push("v1");
    }
    path.push(wire(provider.api).path());
    url.set_path(&path.join("/"));
    Ok(url)
}

fn headers(provider: &Provider) -> Result<HeaderMap, String> {
    let is_anthropic = provider.api == Api::Anthropic;
    let version = is_anthropic.then(|| ("anthropic-version".to_owned(), "2023-06-01".to_owned()));
    let key =
        provider.api_key.as_ref().map(|key| match provider.quirks.key_header.or(is_anthropic.then_some("x-api-key")) {
            Some(name) => (name.to_owned(), key.clone()),
            None => (AUTHORIZATION.to_string(), format!("Bearer {key}")),
        });
    let kinds = [("content-type", "application/json"), ("accept", "text/event-stream")]
        .map(|(name, value)| (name.into(), value.into()));
    net::headers(kinds.iter().chain(&key).chain(&version).chain(&provider.headers))
}

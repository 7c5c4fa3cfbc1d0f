//! Where a model's requests go, and what this process has learnt about the model and its provider.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use reqwest::Url;

use super::adjustments::Adjustments;
use super::credentials::Credentials;
use super::rate_limiter::RateLimiter;
use super::registry::wire_for;
use crate::team::{ApiKey, Model, Provider};
use crate::{net, text};

/// The connection details that all models of one provider share.
pub(super) struct Endpoint {
    /// The URL that requests are posted to.
    pub url: Url,
    /// The source of the request headers, including the key.
    pub credentials: Credentials,
    /// Whether the server has answered before, so that a request may be on a pooled connection.
    pub has_answered: AtomicBool,
}

impl Endpoint {
    /// Creates the provider's endpoint. Fails if its base URL or one of its headers is invalid.
    pub fn new(provider: &Arc<Provider>) -> Result<Self, String> {
        Ok(Self {
            url: request_url(provider)?,
            credentials: Credentials::new(provider)?,
            has_answered: AtomicBool::new(false),
        })
    }
}

/// The state that all requests to one model share.
pub(super) struct Route {
    /// The endpoint of the model's provider.
    pub endpoint: Arc<Endpoint>,
    /// A digest that identifies this combination of URL, key and model.
    pub account_digest: String,
    /// The limit on concurrent requests to the model.
    pub rate_limiter: RateLimiter,
    /// The changes that earlier requests needed before the model accepted them.
    pub adjustments: Adjustments,
    /// Whether the latest reply began with thinking that had no opening tag, so that the next may too.
    pub omits_opening_tag: AtomicBool,
}

impl Route {
    /// Creates a route with no rate limit and no known adjustments.
    pub fn new(model: &Model, endpoint: Arc<Endpoint>) -> Self {
        let key_identity = match &model.provider.api_key {
            None => String::new(),
            Some(ApiKey::Fixed { value, .. }) => value.clone(),
            // The keys that a command prints change, but the account that they belong to does not.
            Some(ApiKey::Command(command)) => command.words.join(" "),
        };
        let account_digest = text::digest([endpoint.url.as_str(), &key_identity, &model.name], 12);

        Self {
            endpoint,
            omits_opening_tag: AtomicBool::new(false),
            account_digest,
            rate_limiter: RateLimiter::default(),
            adjustments: Adjustments::default(),
        }
    }
}

/// Appends the API's path to the provider's base URL.
fn request_url(provider: &Provider) -> Result<Url, String> {
    let mut url = net::url(&provider.base_url)?;
    let mut segments: Vec<_> = url
        .path()
        .split('/')
        .filter(|segment| !segment.is_empty())
        .collect();

    let wire = wire_for(provider.api);
    if let Some(version) = wire.version_segment()
        && segments.last() != Some(&version)
    {
        segments.push(version);
    }
    segments.push(wire.path());

    url.set_path(&segments.join("/"));
    Ok(url)
}

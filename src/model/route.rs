//! Where a model's requests go, and what this process has learnt about that model and its provider.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use reqwest::Url;

use super::adjustments::Adjustments;
use super::credentials::Credentials;
use super::pace::Pace;
use super::wire;
use crate::team::{Api, ApiKey, Model, Provider};
use crate::{net, text};

/// What all models of one provider share.
pub(super) struct Endpoint {
    pub url: Url,
    pub credentials: Credentials,
    /// Whether it has answered before, so that a request may be sent on a pooled connection.
    pub has_answered: AtomicBool,
}

impl Endpoint {
    pub fn of(provider: &Arc<Provider>) -> Result<Self, String> {
        Ok(Self {
            url: url(provider)?,
            credentials: Credentials::new(provider)?,
            has_answered: false.into(),
        })
    }
}

pub(super) struct Route {
    pub endpoint: Arc<Endpoint>,
    /// Tells the endpoint, key and model apart from all others.
    pub account: String,
    pub pace: Pace,
    pub adjustments: Adjustments,
}

impl Route {
    pub fn new(model: &Model, endpoint: Arc<Endpoint>) -> Self {
        let key = match &model.provider.api_key {
            None => String::new(),
            Some(ApiKey::Fixed { value, .. }) => value.clone(),
            // Its tokens change, and the account that they belong to does not.
            Some(ApiKey::Command(command)) => command.words.join(" "),
        };
        let account = text::digest([endpoint.url.as_str(), &key, &model.name], 12);

        Self {
            endpoint,
            account,
            pace: Pace::default(),
            adjustments: Adjustments::default(),
        }
    }
}

fn url(provider: &Provider) -> Result<Url, String> {
    let mut url = net::url(&provider.base_url)?;
    let mut path: Vec<_> = url
        .path()
        .split('/')
        .filter(|part| !part.is_empty())
        .collect();

    // Anthropic's own clients take a base URL without the version.
    if provider.api == Api::Anthropic && path.last() != Some(&"v1") {
        path.push("v1");
    }
    path.push(wire(provider.api).path());

    url.set_path(&path.join("/"));
    Ok(url)
}

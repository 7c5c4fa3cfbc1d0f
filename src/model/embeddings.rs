//! Asks an OpenAI-compatible `/embeddings` endpoint for vectors.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use reqwest::header::{ACCEPT, HeaderValue};
use serde::Deserialize;
use serde_json::json;

use super::progress::{Progress, Sink};
use super::provider_error::{ErrorClass, ProviderError};
use super::route::Endpoint;
use crate::error::Error;
use crate::net::{self, Net};
use crate::team::Model;
use crate::text;

/// The longest that one request may take, unless the provider's own timeout is shorter.
const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Response {
    data: Vec<Embedding>,
}

#[derive(Deserialize)]
struct Embedding {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

/// One request for the vectors of some texts.
pub(super) struct EmbeddingRequest<'a> {
    pub net: &'a Net,
    pub endpoint: &'a Endpoint,
    pub model: &'a Model,
    pub texts: &'a [String],
    pub sink: &'a Sink,
}

impl EmbeddingRequest<'_> {
    /// Sends the request, with retries, and returns a vector for each text.
    pub async fn send(&self) -> Result<Vec<Vec<f32>>, Error> {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(500))
            .with_max_times(self.model.provider.retries);
        let attempts = (|| self.attempt())
            .retry(backoff)
            .when(|error| error.class.is_retryable());

        attempts.await.map_err(|error| {
            Error::provider(format!(
                "the embeddings model {} {}",
                self.model.label(),
                error.message
            ))
        })
    }

    async fn attempt(&self) -> Result<Vec<Vec<f32>>, ProviderError> {
        let provider = &self.model.provider;
        let mut url = net::url(&provider.base_url).map_err(ProviderError::permanent)?;
        url.set_path(&format!("{}/embeddings", url.path().trim_end_matches('/')));

        let credentials = &self.endpoint.credentials;
        let headers = credentials
            .headers(|key| (self.sink)(Progress::Key(key)))
            .await
            .map_err(ProviderError::permanent)?;
        let mut header_map = headers.map.clone();
        header_map.insert(ACCEPT, HeaderValue::from_static("application/json"));

        let client = self.net.client(&url).map_err(ProviderError::permanent)?;
        let request = client
            .post(url.clone())
            .headers(header_map)
            .timeout(provider.idle_timeout.min(MAX_WAIT))
            .json(&json!({"model": self.model.name, "input": self.texts}));
        let response = request.send().await.map_err(|error| {
            let causes = text::with_causes(&error.without_url());
            ProviderError::transient(format!(
                "cannot be reached at {}: {causes}",
                net::display_url(&url)
            ))
        })?;

        let status = response.status();
        let response_headers = response.headers().clone();
        let body = net::body(response)
            .await
            .map_err(ProviderError::transient)?;
        if status.is_success() {
            return self.vectors_in(&body);
        }

        let error = ProviderError::from_response(
            status,
            &response_headers,
            &String::from_utf8_lossy(&body),
        );
        if error.class == ErrorClass::BadKey && headers.is_renewable {
            credentials.expire(&headers).await;
            return Err(ProviderError::transient(error.message));
        }
        Err(error)
    }

    fn vectors_in(&self, body: &[u8]) -> Result<Vec<Vec<f32>>, ProviderError> {
        let mut response: Response = serde_json::from_slice(body).map_err(|error| {
            ProviderError::permanent(format!("gave no list of vectors: {error}"))
        })?;

        let is_usable = |item: &Embedding| item.embedding.iter().any(|value| value.is_normal());
        if response.data.len() != self.texts.len() || !response.data.iter().all(is_usable) {
            return Err(ProviderError::permanent(
                "did not give a vector for each text",
            ));
        }

        response.data.sort_by_key(|item| item.index);
        Ok(response
            .data
            .into_iter()
            .map(|item| item.embedding)
            .collect())
    }
}

//! The client for all real models. It turns the planner's request into an HTTP exchange.

use std::collections::HashMap;
use std::future::ready;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::future::Either;
use serde_json::Value;

use super::embeddings::EmbeddingRequest;
use super::exchange::Exchange;
use super::progress::Sink;
use super::provider_error::{ErrorClass, ProviderError};
use super::repair::OfferedTools;
use super::route::{Endpoint, Route};
use super::transcript::Transcript;
use crate::error::Error;
use crate::journal::{ModelError, Recovery, Reply};
use crate::net::Net;
use crate::planner::ModelRequest;
use crate::sync::lock;
use crate::team::Model;

/// The client for real models. It holds the state that all requests to them share.
pub struct Models {
    net: Arc<Net>,
    /// Each provider's endpoint, or the reason that it is unusable, by the provider's name.
    endpoints: Mutex<HashMap<String, Result<Arc<Endpoint>, String>>>,
    /// Each model's route, by the model's label.
    routes: Mutex<HashMap<String, Arc<Route>>>,
    waits_out_rate_limits: AtomicBool,
}

impl Models {
    /// Creates a client. Endpoints and routes are set up on first use.
    pub fn new(net: Arc<Net>) -> Self {
        Self {
            net,
            endpoints: Mutex::default(),
            routes: Mutex::default(),
            waits_out_rate_limits: AtomicBool::new(false),
        }
    }

    /// Makes later requests wait out a 429 without spending one of their retries on it.
    pub fn wait_out_rate_limits(&self) {
        self.waits_out_rate_limits.store(true, Ordering::Relaxed);
    }

    /// Checks for a configuration error that would make every request to `model` fail.
    pub fn check(&self, model: &Model) -> Result<(), String> {
        self.route(model)?;
        Ok(())
    }

    /// Returns a future that sends `request`, with retries, and resolves to the model's reply.
    ///
    /// The request is encoded before this returns, so the future borrows nothing.
    pub fn complete(
        &self,
        request: &ModelRequest,
        transcript: &mut Transcript,
        sink: Sink,
    ) -> impl Future<Output = Result<Reply, ModelError>> + use<> {
        let exchange = self
            .prepare(request, transcript, sink)
            .map_err(|error| error.into_model_error(request.model, 0));

        match exchange {
            Ok(exchange) => Either::Left(exchange.complete()),
            Err(error) => Either::Right(ready(Err(error))),
        }
    }

    /// Returns the vector that an embeddings model gives for each text.
    pub async fn embed(
        &self,
        model: &Model,
        texts: &[String],
        sink: &Sink,
    ) -> Result<Vec<Vec<f32>>, Error> {
        let route = self.route(model).map_err(Error::definition)?;
        let request = EmbeddingRequest {
            net: &self.net,
            endpoint: &route.endpoint,
            model,
            texts,
            sink,
        };
        request.send().await
    }

    fn prepare(
        &self,
        request: &ModelRequest,
        transcript: &mut Transcript,
        sink: Sink,
    ) -> Result<Exchange, ProviderError> {
        let route = self
            .route(request.model)
            .map_err(ProviderError::permanent)?;
        let encoded = transcript
            .encode(request, &route.account_digest)
            .map_err(|reason| {
                ProviderError::new(ErrorClass::Recoverable(Recovery::DropRefused), reason)
            })?;

        Ok(Exchange {
            body: route.adjustments.apply(encoded.body),
            origin: encoded.origin,
            min_input_tokens: encoded.min_input_tokens,
            route,
            net: self.net.clone(),
            model: request.model.clone(),
            tools: OfferedTools::from_prompt(&request.prompt),
            max_tokens: request.prompt.agent.settings.max_tokens,
            waits_out_rate_limits: self.waits_out_rate_limits.load(Ordering::Relaxed),
            streams_text: request.streams,
            budget: request.budget,
            failed_usage: None,
            sink,
        })
    }

    /// Returns the model's route, creating it and its provider's endpoint on first use.
    fn route(&self, model: &Model) -> Result<Arc<Route>, String> {
        let label = model.label();
        let mut routes = lock(&self.routes);
        if let Some(route) = routes.get(&label) {
            return Ok(route.clone());
        }

        let mut endpoints = lock(&self.endpoints);
        let endpoint = endpoints
            .entry(model.provider.name.clone())
            .or_insert_with(|| Endpoint::new(&model.provider).map(Arc::new))
            .clone()?;

        let route = Arc::new(Route::new(model, endpoint));
        routes.insert(label, route.clone());
        Ok(route)
    }
}

/// Returns the JSON body that `request` had or would have, or null if it cannot be encoded.
///
/// This is the body before any setting that the model rejects is left out.
pub fn request_body(request: &ModelRequest) -> Value {
    let route = Models::new(Arc::default()).route(request.model);
    let account_digest = route.as_ref().map_or("", |route| &route.account_digest);

    let Ok(encoded) = Transcript::default().encode(request, account_digest) else {
        return Value::Null;
    };
    serde_json::from_slice(&encoded.body.bytes()).unwrap_or_default()
}

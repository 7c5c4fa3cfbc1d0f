//! The client for all real models. It turns the planner's request into an exchange with a provider.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::exchange::Exchange;
use super::repair::OfferedTools;
use super::route::{Endpoint, Route};
use super::trouble::{Nature, Trouble};
use super::{Sink, Transcript};
use crate::journal::{ModelError, Recovery, Reply};
use crate::net::Net;
use crate::planner::ModelRequest;
use crate::sync::lock;
use crate::team::Model;

/// The real models.
pub struct Models {
    net: Arc<Net>,
    /// By the provider's name.
    endpoints: Mutex<HashMap<String, Result<Arc<Endpoint>, String>>>,
    /// By the model's label.
    routes: Mutex<HashMap<String, Arc<Route>>>,
    waits_out_rate_limits: AtomicBool,
}

impl Models {
    pub fn new(net: Arc<Net>) -> Self {
        Self {
            net,
            endpoints: Mutex::default(),
            routes: Mutex::default(),
            waits_out_rate_limits: false.into(),
        }
    }

    /// From now on a 429 costs time, and none of a request's retries.
    pub fn wait_out_rate_limits(&self) {
        self.waits_out_rate_limits.store(true, Ordering::Relaxed);
    }

    /// Finds what would make every request to `model` fail.
    pub fn check(&self, model: &Model) -> Result<(), String> {
        self.route(model).map(drop)
    }

    pub fn complete(
        &self,
        ask: &ModelRequest,
        transcript: &mut Transcript,
        sink: Sink,
    ) -> impl Future<Output = Result<Reply, ModelError>> + use<> {
        let exchange = self
            .prepare(ask, transcript, sink)
            .map_err(|trouble| trouble.into_fault(ask.model, 0));
        async move { exchange?.complete().await }
    }

    fn prepare(
        &self,
        ask: &ModelRequest,
        transcript: &mut Transcript,
        sink: Sink,
    ) -> Result<Exchange, Trouble> {
        let route = self
            .route(ask.model)
            .map_err(|why| Trouble::new(Nature::Lasting, why))?;
        let encoded = transcript.encode(ask, &route.account);
        let encoded =
            encoded.map_err(|why| Trouble::new(Nature::Curable(Recovery::DropRefused), why))?;

        Ok(Exchange {
            body: route.adjustments.apply(encoded.body),
            origin: encoded.origin,
            least_tokens: encoded.least_tokens,
            route,
            net: self.net.clone(),
            model: ask.model.clone(),
            tools: OfferedTools::of(&ask.prompt),
            max_tokens: ask.prompt.agent.settings.max_tokens,
            waits_out_rate_limits: self.waits_out_rate_limits.load(Ordering::Relaxed),
            shows_text: ask.streams,
            sink,
        })
    }

    pub(super) fn route(&self, model: &Model) -> Result<Arc<Route>, String> {
        let label = model.label();
        let mut routes = lock(&self.routes);
        if let Some(route) = routes.get(&label) {
            return Ok(route.clone());
        }

        let mut endpoints = lock(&self.endpoints);
        let endpoint = endpoints.entry(model.provider.name.clone());
        let endpoint = endpoint
            .or_insert_with(|| Endpoint::of(&model.provider).map(Arc::new))
            .clone()?;

        let route = Arc::new(Route::new(model, endpoint));
        routes.insert(label, route.clone());
        Ok(route)
    }
}

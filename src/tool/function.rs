//! `function`: Rust functions that a host program registers.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::journal::{Outcome, Output, ToolStatus};
use crate::planner::Job;
use crate::team::as_text;

/// The error of a registered function. `?` converts any other error, or a string, into it.
pub type FunctionError = Box<dyn std::error::Error + Send + Sync>;

/// What a registered function is told about its call, besides the arguments.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CallInfo {
    /// A key that is the same in every attempt at this call, also after a crash. Pass it to a
    /// service that must not act twice.
    pub idempotency_key: String,
}

/// A function whose argument and result types are hidden behind JSON.
type Function = dyn Fn(&Job) -> BoxFuture<'static, Outcome> + Send + Sync;

/// The registered functions, by name.
#[derive(Clone, Default)]
pub struct Functions(BTreeMap<String, Arc<Function>>);

impl Functions {
    /// Adds a function, replacing any other of that name.
    pub fn register<Args, Returned, Fut>(
        &mut self,
        name: String,
        function: impl Fn(Args, CallInfo) -> Fut + Send + Sync + 'static,
    ) where
        Args: DeserializeOwned,
        Returned: Serialize + 'static,
        Fut: Future<Output = Result<Returned, FunctionError>> + Send + 'static,
    {
        let with_json: Arc<Function> = Arc::new(move |job| {
            let call = CallInfo {
                idempotency_key: job.idempotency_key(),
            };
            match Args::deserialize(&*job.input) {
                Ok(args) => function(args, call).map(outcome_of).boxed(),
                Err(error) => {
                    let reason = format!("the arguments do not fit the function: {error}");
                    std::future::ready(Outcome::PermanentError(reason)).boxed()
                }
            }
        });
        self.0.insert(name, with_json);
    }

    /// Returns the names of all registered functions.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Calls a function. One that panics or times out may already have had its effect, so its
    /// outcome is unknown.
    pub(super) async fn call(&self, name: &str, timeout: Duration, job: &Job) -> Outcome {
        let Some(function) = self.0.get(name) else {
            return Outcome::PermanentError(format!("no function `{name}` is registered"));
        };

        let call = AssertUnwindSafe(async { function(job).await }).catch_unwind();
        match tokio::time::timeout(timeout, call).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_panic)) => Outcome::Unknown("it panicked".into()),
            Err(_elapsed) => super::timed_out(timeout),
        }
    }
}

/// Converts a function's result. A string stays text, and any other value becomes JSON.
fn outcome_of(result: Result<impl Serialize, FunctionError>) -> Outcome {
    let value = match result {
        Ok(value) => value,
        Err(error) => return Outcome::TransientError(error.to_string()),
    };

    match serde_json::to_value(value) {
        Ok(json) => Outcome::Done(Output::new(ToolStatus::Succeeded, as_text(json))),
        Err(error) => Outcome::Unknown(format!("it ran, but its result is not JSON: {error}")),
    }
}

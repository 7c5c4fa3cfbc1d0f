//! `function`: Rust functions that a host program registers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::journal::{Outcome, Output, ToolStatus};
use crate::planner::Job;

/// The error of a registered function. `?` converts any other error, or a string, into it.
pub type FunctionError = Box<dyn std::error::Error + Send + Sync>;

/// The error for a function that cannot tell whether it had its effect, as when a payment service
/// does not answer. Such a call is retried only if it is `idempotent`.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct OutcomeUnknown(pub String);

/// What a registered function is told about its call, besides the arguments.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CallInfo {
    /// A key that is the same in every attempt at this call, also after a crash. Pass it to a
    /// service that must not act twice.
    pub idempotency_key: String,
}

/// A function whose argument and result types are hidden behind JSON.
type Function = dyn Fn(&Value, CallInfo) -> BoxFuture<'static, Outcome> + Send + Sync;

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
        let with_json: Arc<Function> = Arc::new(move |input, call| match parse_args(input) {
            Ok(args) => function(args, call).map(outcome_of).boxed(),
            Err(error) => {
                let reason = format!("the arguments do not fit the function: {error}");
                std::future::ready(Outcome::PermanentError(reason)).boxed()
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
        let Some(function) = self.0.get(name).cloned() else {
            return Outcome::PermanentError(format!("no function `{name}` is registered"));
        };
        let input = job.input.clone();
        let call = CallInfo {
            idempotency_key: job.idempotency_key(),
        };

        // In a task of its own, the function goes on while the run waits for its store.
        let task = async move { function(&input, call).await };
        let task = AbortOnDropHandle::new(tokio::spawn(task.in_current_span()));

        match tokio::time::timeout(timeout, task).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(error)) if error.is_panic() => Outcome::Unknown("it panicked".into()),
            Ok(Err(_cancelled)) => Outcome::Interrupted,
            Err(_elapsed) => super::timed_out(timeout),
        }
    }
}

/// Deserializes a function's arguments. A call with none also fits `()`.
fn parse_args<Args: DeserializeOwned>(input: &Value) -> serde_json::Result<Args> {
    let is_empty = input.as_object().is_some_and(|fields| fields.is_empty());

    match Args::deserialize(input) {
        Err(error) if is_empty => Args::deserialize(Value::Null).or(Err(error)),
        parsed => parsed,
    }
}

/// Converts a function's result. A string stays text, `()` is no output, and any other value
/// becomes JSON.
fn outcome_of(result: Result<impl Serialize, FunctionError>) -> Outcome {
    let value = match result {
        Ok(value) => value,
        Err(error) if error.is::<OutcomeUnknown>() => return Outcome::Unknown(error.to_string()),
        Err(error) => return Outcome::TransientError(error.to_string()),
    };

    let (text, is_json) = match serde_json::to_value(value) {
        Ok(Value::Null) => (String::new(), false),
        Ok(Value::String(text)) => (text, false),
        Ok(json) => (json.to_string(), true),
        Err(error) => {
            return Outcome::Unknown(format!("it ran, but its result is not JSON: {error}"));
        }
    };
    Outcome::Done(Output {
        is_json: Some(is_json),
        ..Output::new(ToolStatus::Succeeded, text)
    })
}

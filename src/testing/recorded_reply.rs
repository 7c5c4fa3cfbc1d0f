//! The forms in which a recording stores a model's reply and a result that may be an error.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::journal::{
    AgentMessage, Call, Citation, FinishReason, HostedCall, Reply, Usage, is_default,
};
use crate::team::as_text;

/// A `Result` whose success is stored without a wrapper, so that the file reads well.
#[derive(Serialize, Deserialize)]
// The user sees this text if a recording is damaged. Serde's own would follow the type's name.
#[serde(
    untagged,
    expecting = "this is neither a recorded result nor a recorded error"
)]
pub(super) enum RecordedResult<T, E> {
    /// The request failed. This must come first, because any object would parse as a reply.
    Err {
        /// Why it failed.
        #[serde(rename = "failed")]
        error: E,
    },
    /// The request succeeded.
    Ok(T),
}

impl<T: Into<U>, U, E> From<RecordedResult<T, E>> for Result<U, E> {
    fn from(recorded: RecordedResult<T, E>) -> Self {
        match recorded {
            RecordedResult::Err { error } => Err(error),
            RecordedResult::Ok(value) => Ok(value.into()),
        }
    }
}

/// A model's reply, stored under the keys that a script uses for one.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct RecordedReply {
    #[serde(rename = "say", skip_serializing_if = "is_default")]
    text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    calls: Vec<RecordedCall>,
    #[serde(rename = "ending", skip_serializing_if = "is_default")]
    finish_reason: FinishReason,
    #[serde(skip_serializing_if = "is_default")]
    unfinished: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hosted: Vec<HostedCall>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    citations: Vec<Citation>,
    /// The input tokens and the output tokens.
    tokens: (u64, u64),
    #[serde(skip_serializing_if = "is_default")]
    cost_usd: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    context_window: Option<u64>,
}

/// A tool call without its id.
#[derive(Serialize, Deserialize)]
struct RecordedCall {
    #[serde(rename = "call")]
    name: String,
    /// The arguments as a JSON object, or as text if the model did not write an object.
    args: Value,
}

impl From<&Call> for RecordedCall {
    fn from(call: &Call) -> Self {
        Self {
            name: call.name.clone(),
            args: call
                .args()
                .unwrap_or_else(|_| call.arguments.as_str().into()),
        }
    }
}

impl From<RecordedCall> for Call {
    fn from(recorded: RecordedCall) -> Self {
        Self {
            name: recorded.name,
            arguments: as_text(recorded.args),
            ..Self::default()
        }
    }
}

impl From<&Reply> for RecordedReply {
    fn from(reply: &Reply) -> Self {
        let Reply { message, usage, .. } = reply;

        // Ids are not stored, so a call that was sent twice under one id would replay as two.
        let mut seen = HashSet::new();
        let mut calls = Vec::new();
        for call in &message.calls {
            if call.id.is_empty() || seen.insert((&call.id, &call.name, &call.arguments)) {
                calls.push(RecordedCall::from(call));
            }
        }

        let input_tokens = usage.input_tokens + usage.estimated_tokens;
        Self {
            text: message.text.clone(),
            calls,
            finish_reason: reply.finish_reason.clone(),
            unfinished: message.unfinished,
            hosted: reply.hosted.clone(),
            citations: reply.citations.clone(),
            tokens: (input_tokens, usage.output_tokens),
            cost_usd: usage.cost_usd,
            context_window: reply.context_window,
        }
    }
}

impl From<RecordedReply> for Reply {
    fn from(recorded: RecordedReply) -> Self {
        let message = AgentMessage {
            model: "(recorded)".into(),
            text: recorded.text,
            calls: recorded.calls.into_iter().map(Call::from).collect(),
            raw: None,
            unfinished: recorded.unfinished,
        };

        let (input_tokens, output_tokens) = recorded.tokens;
        let usage = Usage {
            requests: 1,
            input_tokens,
            output_tokens,
            cost_usd: recorded.cost_usd,
            ..Usage::default()
        };

        Self {
            message: Arc::new(message),
            finish_reason: recorded.finish_reason,
            usage,
            context_window: recorded.context_window,
            hosted: recorded.hosted,
            citations: recorded.citations,
            ..Self::default()
        }
    }
}

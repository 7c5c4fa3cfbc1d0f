//! The result of a model request: a reply with its usage, or an error.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AgentMessage, is_default};
use crate::error::Error;

/// A model's response to one request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// The text and the calls.
    pub message: Arc<AgentMessage>,
    /// Why the model stopped.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "ending")]
    pub finish_reason: FinishReason,
    /// The tokens and the cost of the request.
    pub usage: Usage,
    /// The tokens and the cost of the request's earlier attempts, which failed and were billed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_usage: Option<Box<Usage>>,
    /// The model's context window in tokens, if the table of models has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u64>,
    /// The tools that the provider ran itself during the request.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosted: Vec<HostedCall>,
    /// The sources that the reply cites.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub citations: Vec<Citation>,
    /// Generated images in Base64, until they are saved as `files`.
    #[serde(skip)]
    pub images: Vec<String>,
    /// The paths of the saved images.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<PathBuf>,
    /// Which reply of which script this is, so that it is used once in a session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scripted: Option<String>,
}

/// Why a model stopped, or why its reply cannot be used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    /// It finished normally.
    #[default]
    Complete,
    /// It stopped early for this reason, so its calls may be incomplete.
    CutOff(String),
    /// The model or its provider refused the request, for this reason.
    Refused(String),
    /// It has no text and no call.
    Empty,
    /// Its text is a tool call that the model wrote out instead of making it.
    CallAsText,
}

/// A call of one of the provider's own tools, which ran inside a request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostedCall {
    /// The tool's name.
    pub name: String,
    /// The arguments that the provider reported.
    pub args: Value,
    /// The result or status that the provider reported.
    pub result: String,
}

/// A source that a reply cites, or that a search found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Citation {
    /// The source's title or, failing that, its file name, URL or id.
    pub title: String,
    /// The source's URL, if it has one.
    pub url: Option<String>,
    /// The path from the team file of a document that a search found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

impl Citation {
    /// Parses a citation in any provider's format. Returns None if nothing in it can serve as a
    /// title.
    pub fn of(json: &Value) -> Option<Self> {
        let title = ["title", "filename", "document_title", "url", "file_id"]
            .iter()
            .find_map(|field| json[field].as_str())?;
        Some(Self {
            title: title.into(),
            url: json["url"].as_str().map(Into::into),
            path: None,
        })
    }
}

/// A change to the history after which the same model may answer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recovery {
    /// The conversation is too long, and must be shortened.
    Shorten,
    /// The provider refused the reasoning items of earlier replies, which must be left out.
    DropReasoning,
    /// The provider refused the request's content. The cause may be an earlier message that it
    /// refused before.
    DropRefused,
}

/// A request that got no usable reply, after its retries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelError {
    /// The error to report.
    #[serde(rename = "failure")]
    pub error: Error,
    /// How many attempts were made.
    pub requests: u64,
    /// The tokens and the cost of those attempts, if any was billed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_usage: Option<Box<Usage>>,
    /// The change that may let the same model answer, if there is one.
    #[serde(rename = "remedy")]
    pub recovery: Option<Recovery>,
}

impl Reply {
    /// Returns all that the request used, its failed attempts included.
    pub fn billed_usage(&self) -> Usage {
        let mut usage = self.usage;
        if let Some(failed) = &self.failed_usage {
            usage.add(failed);
        }
        usage
    }
}

impl From<Error> for ModelError {
    /// Makes the error of a request that was never sent.
    fn from(error: Error) -> Self {
        Self {
            error,
            requests: 0,
            failed_usage: None,
            recovery: None,
        }
    }
}

/// The size of an earlier request of a conversation, by the provider's own count.
#[derive(Clone, Debug)]
pub struct PromptSize {
    /// The model that counted it, as `provider/name`.
    pub model: String,
    /// The agent that made the request.
    pub agent: String,
    /// The tools that were not offered.
    pub hidden_tools: Vec<String>,
    /// How many messages the request held.
    pub messages: usize,
    /// Its input tokens.
    pub tokens: u64,
}

/// The requests, tokens and cost of one reply, or the sum over several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// The number of requests, retries included.
    pub requests: u64,
    /// The input tokens, cached ones included.
    pub input_tokens: u64,
    /// The output tokens, reasoning included.
    pub output_tokens: u64,
    /// The input tokens that were read from the prompt cache.
    pub cached_tokens: u64,
    /// The output tokens that were spent on reasoning.
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning_tokens: u64,
    /// The input tokens that were written to the prompt cache.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write_tokens: u64,
    /// Those of `cache_write_tokens` that are cached for an hour. They only count towards the cost.
    #[serde(skip)]
    pub hour_cache_write_tokens: u64,
    /// An estimate from the size of the request and reply, where the server gave no count. Budgets
    /// use it.
    #[serde(skip_serializing_if = "is_default")]
    pub estimated_tokens: u64,
    /// The cost in dollars, or None unless the cost of every reply is known.
    pub cost_usd: Option<f64>,
}

impl Usage {
    /// Returns the sum of the input, output and estimated tokens.
    pub fn total_tokens(&self) -> u64 {
        self.input_tokens
            .saturating_add(self.output_tokens)
            .saturating_add(self.estimated_tokens)
    }

    /// Adds `other` to this usage.
    pub fn add(&mut self, other: &Self) {
        // An unknown cost makes the sum unknown, unless it is the cost of no tokens.
        self.cost_usd = match (self.cost_usd, other.cost_usd) {
            (Some(cost), Some(other_cost)) => Some(cost + other_cost),
            (None, other_cost) if self.total_tokens() == 0 => other_cost,
            (cost, None) if other.total_tokens() == 0 => cost,
            _ => None,
        };

        let add = |sum: &mut u64, amount: u64| *sum = sum.saturating_add(amount);
        add(&mut self.requests, other.requests);
        add(&mut self.input_tokens, other.input_tokens);
        add(&mut self.output_tokens, other.output_tokens);
        add(&mut self.cached_tokens, other.cached_tokens);
        add(&mut self.reasoning_tokens, other.reasoning_tokens);
        add(&mut self.cache_write_tokens, other.cache_write_tokens);
        add(&mut self.estimated_tokens, other.estimated_tokens);
    }
}

//! What comes of asking a model.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AgentMessage, is_default};
use crate::error::Error;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub message: Arc<AgentMessage>,
    #[serde(skip_serializing_if = "is_default")]
    pub ending: FinishReason,
    pub usage: Usage,
    /// The tokens that the model can hold, if the table of models knows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosted: Vec<HostedCall>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub citations: Vec<Citation>,
    /// Generated images in Base64, until they are saved as `files`.
    #[serde(skip)]
    pub images: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<PathBuf>,
    /// Which reply of which script this is, so that it is used once in a session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scripted: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    #[default]
    Complete,
    /// Stopped early for this reason, so its calls may be incomplete.
    CutOff(String),
    Refused(String),
    /// It has no text and no call.
    Empty,
    /// Its text is a tool call that the model wrote out instead of making it.
    CallAsText,
}

/// What the provider did with one of its own tools.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostedCall {
    pub name: String,
    pub args: Value,
    pub result: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Citation {
    pub title: String,
    pub url: Option<String>,
}

impl Citation {
    /// Reads a citation of any provider's.
    pub fn of(json: &Value) -> Option<Self> {
        let title = ["title", "filename", "document_title", "url", "file_id"]
            .iter()
            .find_map(|field| json[field].as_str())?;
        Some(Self {
            title: title.into(),
            url: json["url"].as_str().map(Into::into),
        })
    }
}

/// A change to the history after which the same model may answer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recovery {
    Shorten,
    DropReasoning,
    /// The provider refused what the request holds. That may be an earlier message which it refused before.
    DropRefused,
}

/// A request that got no usable reply, after its retries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelError {
    pub failure: Error,
    pub requests: u64,
    #[serde(rename = "remedy")]
    pub recovery: Option<Recovery>,
}

/// The size of an earlier request of a conversation, by the provider's own count.
#[derive(Clone, Debug)]
pub struct PromptSize {
    /// `provider/name` of the model that counted it.
    pub model: String,
    pub agent: String,
    /// The tools that were not offered.
    pub hidden: Vec<String>,
    pub messages: usize,
    pub tokens: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// A retried attempt counts.
    pub requests: u64,
    /// Cached ones included.
    pub input_tokens: u64,
    /// Reasoning included.
    pub output_tokens: u64,
    pub cached_tokens: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning_tokens: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write_tokens: u64,
    /// Those of them that are kept for an hour. They only count towards the cost.
    #[serde(skip)]
    pub hour_cache_write_tokens: u64,
    /// A guess from the size of the request and reply, where the server gave no count. Budgets use it.
    #[serde(skip_serializing_if = "is_default")]
    pub estimated_tokens: u64,
    /// Null unless the cost of every reply is known.
    pub cost_usd: Option<f64>,
}

impl Usage {
    pub fn total_tokens(&self) -> u64 {
        self.input_tokens
            .saturating_add(self.output_tokens)
            .saturating_add(self.estimated_tokens)
    }

    pub fn add(&mut self, more: &Self) {
        self.cost_usd = match (self.cost_usd, more.cost_usd) {
            (Some(so_far), Some(more)) => Some(so_far + more),
            (None, first) if self.total_tokens() == 0 => first,
            (so_far, None) if more.total_tokens() == 0 => so_far,
            _ => None,
        };
        for (sum, more) in [
            (&mut self.requests, more.requests),
            (&mut self.input_tokens, more.input_tokens),
            (&mut self.output_tokens, more.output_tokens),
            (&mut self.cached_tokens, more.cached_tokens),
            (&mut self.reasoning_tokens, more.reasoning_tokens),
            (&mut self.cache_write_tokens, more.cache_write_tokens),
            (&mut self.estimated_tokens, more.estimated_tokens),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}

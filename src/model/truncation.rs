//! Detects that a server has silently dropped part of a prompt, as Ollama does by default.
//!
//! The only sign is the server's own count of input tokens, which is then lower than the prompt can
//! have had.

use super::provider_error::{ErrorClass, ProviderError};
use crate::journal::{Message, Recovery, Usage};
use crate::planner::ModelRequest;
use crate::team::Provider;

/// The smallest context window of any server. A shorter prompt cannot have been truncated.
const SMALLEST_CONTEXT: u64 = 2048;

/// Returns a lower bound on the tokens that any tokenizer makes of `text`: four for five words.
///
/// In public recordings of real requests, every prompt had more tokens than words.
fn min_tokens(text: &str) -> f64 {
    const LONGEST_TOKEN: usize = 16;

    let words = text
        .as_bytes()
        .split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric());
    let count: usize = words
        .filter(|word| !word.is_empty())
        .map(|word| (word.len() / LONGEST_TOKEN).max(1))
        .sum();
    count as f64 * 0.8
}

/// Keeps a lower bound on a conversation's tokens as its messages are added.
#[derive(Default)]
pub(super) struct TokenCounter {
    /// The lower bound for the first message, for the first two, and so on.
    running_totals: Vec<f64>,
    /// Whether any message has raw items beside its calls, which may hold reasoning.
    has_reasoning: bool,
}

/// Lower bounds on the input tokens that a server reports if it has read a whole request.
pub(super) struct MinInputTokens {
    /// The bound from the request's words alone.
    by_words: u64,
    /// The bound from the server's count for the previous request, plus the words added since. It
    /// is much tighter, but is zero if the two requests cannot be compared.
    by_growth: u64,
}

impl TokenCounter {
    /// Counts the conversation's next message, with the results of its calls.
    pub fn add(&mut self, message: &Message) {
        let tokens = match message {
            Message::User(user) => min_tokens(&user.text),
            Message::Agent(agent_message) => {
                self.has_reasoning |=
                    agent_message.raw.is_some() && !agent_message.calls.is_empty();
                let result_tokens: f64 = agent_message
                    .results()
                    .map(|(_, output)| min_tokens(&output.text))
                    .sum();
                min_tokens(&agent_message.text) + result_tokens
            }
        };

        let total_before = self.total_of_first(self.running_totals.len());
        self.running_totals.push(total_before + tokens);
    }

    /// Returns the bounds for `request`, all of whose messages must have been added.
    pub fn bounds(&self, request: &ModelRequest) -> MinInputTokens {
        let by_words =
            min_tokens(&request.prompt.instructions) + self.total_of_first(request.view.len());
        MinInputTokens {
            by_words: by_words as u64,
            by_growth: self.by_growth(request).unwrap_or(0),
        }
    }

    /// Returns None unless the server sees this request as the previous one plus new messages.
    fn by_growth(&self, request: &ModelRequest) -> Option<u64> {
        let previous = request.last_prompt_size?;
        let added = request.view.get(previous.messages..)?;

        let has_same_start = previous.model == request.model.label()
            && previous.agent == request.prompt.agent.name
            && previous.hidden_tools == request.prompt.hidden_tools
            && !request.prompt.reformatting;
        // Chat templates leave out the reasoning from before the user's latest message.
        let loses_reasoning = self.has_reasoning
            && added
                .iter()
                .any(|message| matches!(message, Message::User(_)));
        if !has_same_start || loses_reasoning {
            return None;
        }

        let added_tokens =
            self.total_of_first(request.view.len()) - self.total_of_first(previous.messages);
        Some(previous.tokens + added_tokens as u64)
    }

    fn total_of_first(&self, messages: usize) -> f64 {
        self.running_totals[..messages]
            .last()
            .copied()
            .unwrap_or(0.0)
    }
}

impl MinInputTokens {
    /// Fails in the same way as a prompt that is too long, if the server read less than was sent.
    pub fn check(&self, usage: &Usage, provider: &Provider) -> Result<(), ProviderError> {
        let read = usage.input_tokens;

        // Some gateways leave cached tokens out of their count. So unless a server is known to
        // truncate, it is suspected only if its count is just under a usual context size.
        let minimum = if provider.quirks.truncates_prompts {
            // A prompt that fills the context to the previous token was cut to that size.
            let by_size = if read.is_power_of_two() { read + 1 } else { 0 };
            self.by_words.max(self.by_growth).max(by_size)
        } else if is_near_usual_context_size(read) && usage.cached_tokens == 0 {
            self.by_words
        } else {
            0
        };
        if read == 0 || read >= minimum || minimum < SMALLEST_CONTEXT {
            return Ok(());
        }

        let message = format!(
            "read only {read} tokens of a prompt that has at least {minimum}: the server cut it \
             to fit its context.\n\
             Give the server a larger context. For Ollama, start it with \
             OLLAMA_CONTEXT_LENGTH=32768."
        );
        Err(ProviderError::new(
            ErrorClass::Recoverable(Recovery::Shorten),
            message,
        ))
    }
}

/// Returns whether `tokens` is within a quarter below a power of two, or a few tokens above one.
fn is_near_usual_context_size(tokens: u64) -> bool {
    const SLACK: u64 = 8;

    let context = tokens
        .saturating_sub(SLACK)
        .checked_next_power_of_two()
        .unwrap_or(u64::MAX);
    context >= SMALLEST_CONTEXT && tokens >= context / 4 * 3
}

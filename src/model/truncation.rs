//! Notices when a server has dropped part of a prompt without saying so, as Ollama does by default.
//!
//! The only sign is the server's own count of input tokens, which is then lower than the prompt can have had.

use super::trouble::{Nature, Trouble};
use crate::journal::{Message, Recovery, Usage};
use crate::planner::ModelRequest;
use crate::team::Provider;

/// No server's context is smaller, so a shorter prompt was not cut.
const SMALLEST_CONTEXT: u64 = 2048;

/// Fewer tokens than any tokenizer makes of `text`: four for every five words.
///
/// In public recordings of real requests, every prompt had more tokens than words.
fn least_tokens(text: &str) -> f64 {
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

/// Counts a conversation's messages as they are added.
#[derive(Default)]
pub(super) struct TokenCounter {
    /// The least tokens of the first message, of the first two, and so on.
    totals: Vec<f64>,
    has_reasoning: bool,
}

/// The least input tokens that a server can report if it read a whole request.
pub(super) struct LeastTokens {
    /// From the request's words alone.
    by_words: u64,
    /// From the server's count for the previous request, and the words added since. This bound is much closer.
    by_growth: u64,
}

impl TokenCounter {
    pub fn add(&mut self, message: &Message) {
        let tokens = match message {
            Message::User(user) => least_tokens(&user.text),
            Message::Agent(said) => {
                self.has_reasoning |= said.raw.is_some() && !said.calls.is_empty();
                least_tokens(&said.text)
                    + said
                        .results()
                        .map(|(_, output)| least_tokens(&output.text))
                        .sum::<f64>()
            }
        };
        self.totals.push(self.total_of(self.totals.len()) + tokens);
    }

    /// The bounds for `ask`, all of whose messages have been added.
    pub fn bounds(&self, ask: &ModelRequest) -> LeastTokens {
        let by_words = least_tokens(&ask.prompt.instructions) + self.total_of(ask.view.len());
        LeastTokens {
            by_words: by_words as u64,
            by_growth: self.by_growth(ask).unwrap_or(0),
        }
    }

    fn by_growth(&self, ask: &ModelRequest) -> Option<u64> {
        let last = ask.last_prompt?;
        let added = ask.view.get(last.messages..)?;

        let has_same_start = last.model == ask.model.label()
            && last.agent == ask.prompt.agent.name
            && last.hidden == ask.prompt.hidden
            && !ask.prompt.reformatting;
        // Chat templates leave out the reasoning from before the user's latest message.
        let loses_reasoning = self.has_reasoning
            && added
                .iter()
                .any(|message| matches!(message, Message::User(_)));
        if !has_same_start || loses_reasoning {
            return None;
        }

        Some(last.tokens + (self.total_of(ask.view.len()) - self.total_of(last.messages)) as u64)
    }

    fn total_of(&self, messages: usize) -> f64 {
        self.totals[..messages].last().copied().unwrap_or(0.0)
    }
}

impl LeastTokens {
    /// Fails, as a prompt that is too long does, if the server read less than it was sent.
    pub fn check(&self, usage: &Usage, provider: &Provider) -> Result<(), Trouble> {
        let read = usage.input_tokens;

        // Some gateways leave cached tokens out of their count. So another server is believed to have cut a prompt
        // only if its count is just under a usual context size.
        let least = if provider.quirks.truncates_prompts {
            // A prompt that fills the context to the last token was cut to that size.
            let by_size = if read.is_power_of_two() { read + 1 } else { 0 };
            self.by_words.max(self.by_growth).max(by_size)
        } else if fills_usual_context(read) && usage.cached_tokens == 0 {
            self.by_words
        } else {
            0
        };
        if read == 0 || read >= least || least < SMALLEST_CONTEXT {
            return Ok(());
        }

        let message = format!(
            "read only {read} tokens of a prompt that has at least {least}: the server cut it to fit its context.\n\
             Give the server a larger context. For Ollama, start it with OLLAMA_CONTEXT_LENGTH=32768."
        );
        Err(Trouble::new(Nature::Curable(Recovery::Shorten), message))
    }
}

/// Whether `tokens` is within a quarter below a power of two, or a few tokens above one.
fn fills_usual_context(tokens: u64) -> bool {
    const SLACK: u64 = 8;

    let context = tokens
        .saturating_sub(SLACK)
        .checked_next_power_of_two()
        .unwrap_or(u64::MAX);
    context >= SMALLEST_CONTEXT && tokens >= context / 4 * 3
}

//! Forwards the progress of a model request or a tool call to the host, with secrets redacted.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::{Host, Secrets, Update};
use crate::model::{Progress, Sink};
use crate::sync::lock;
use crate::team::Secret;
use crate::tool::ToolContext;

/// Redacts the progress of one model request or tool call, and passes it to the host.
pub(super) struct RedactingSink {
    /// The agent whose text is streamed. It is empty for a tool call.
    agent: String,
    host: Arc<dyn Host>,
    secrets: Secrets,
    /// The end of the text so far, which is not shown yet because it may be the start of a secret.
    held_back: Mutex<String>,
    /// While the sink is muted, all the text that it would have shown.
    muted: Mutex<Option<String>>,
}

impl RedactingSink {
    /// Creates a sink for one request or call.
    pub fn new(agent: &str, host: &Arc<dyn Host>, secrets: &Secrets) -> Arc<Self> {
        Arc::new(Self {
            agent: agent.into(),
            host: host.clone(),
            secrets: secrets.clone(),
            held_back: Mutex::default(),
            muted: Mutex::default(),
        })
    }

    /// Returns a callback that forwards to this sink.
    pub fn callback(self: &Arc<Self>) -> Sink {
        let sink = self.clone();
        Arc::new(move |progress| sink.forward(progress))
    }

    /// Handles one piece of a model request's progress.
    fn forward(&self, progress: Progress) {
        match progress {
            Progress::Text(chunk) => {
                let mut held_back = lock(&self.held_back);
                let text = self.secrets.redact_chunk(&mut held_back, chunk);
                self.show(&text);
            }
            Progress::Note(note) => self.progress(note),
            Progress::Warning(message) => self.warn(message),
            Progress::Key(key) => self.secrets.add(&[Secret::anywhere(key)]),
            Progress::Retry { reason, wait } => {
                lock(&self.held_back).clear();
                if let Some(text) = &mut *lock(&self.muted) {
                    text.clear();
                }
                self.host.update(Update::Retry {
                    reason: &self.secrets.redact(reason),
                    wait,
                });
            }
        }
    }

    /// Shows the text that was held back. Call it when the stream has ended.
    pub fn flush(&self) {
        let mut held_back = lock(&self.held_back);
        let text = std::mem::take(&mut *held_back);
        self.show(&text);
    }

    /// Keeps all text from the host until [`Self::unmute`].
    pub fn mute(&self) {
        *lock(&self.muted) = Some(String::new());
    }

    /// Shows the text that arrived while the sink was muted, and lets later text through.
    pub fn unmute(&self) {
        let text = lock(&self.muted).take();
        self.show(&text.unwrap_or_default());
    }

    fn show(&self, text: &str) {
        if let Some(kept) = &mut *lock(&self.muted) {
            kept.push_str(text);
        } else if !text.is_empty() {
            self.host.update(Update::Text {
                agent: &self.agent,
                text,
            });
        }
    }
}

#[async_trait]
impl ToolContext for RedactingSink {
    fn into_sink(self: Arc<Self>) -> Sink {
        self.callback()
    }

    fn progress(&self, message: &str) {
        self.host
            .update(Update::Progress(&self.secrets.redact(message)));
    }

    fn warn(&self, message: &str) {
        self.host
            .update(Update::Warning(&self.secrets.redact(message)));
    }

    async fn prompt_user(&self, question: &str) -> Option<String> {
        self.host.prompt_user(&self.secrets.redact(question)).await
    }
}

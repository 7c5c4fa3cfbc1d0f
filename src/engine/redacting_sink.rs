//! Passes what a model or a server says along the way to the host, without secrets.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::{Host, Secrets, Update};
use crate::model::Progress;
use crate::sync::lock;
use crate::team::Secret;
use crate::tool::ToolContext;

pub(super) struct RedactingSink {
    agent: String,
    host: Arc<dyn Host>,
    secrets: Secrets,
    held: Mutex<String>,
}

impl RedactingSink {
    pub fn new(agent: &str, host: &Arc<dyn Host>, secrets: &Secrets) -> Arc<Self> {
        Arc::new(Self {
            agent: agent.into(),
            host: host.clone(),
            secrets: secrets.clone(),
            held: Mutex::default(),
        })
    }

    pub fn say(&self, progress: Progress) {
        match progress {
            Progress::Text(piece) => self.show(&self.secrets.release(&mut lock(&self.held), piece)),
            Progress::Warning(message) => self.warn(message),
            Progress::Key(key) => self.secrets.add(&[Secret::anywhere(key)]),
            Progress::Retry { why, wait } => {
                lock(&self.held).clear();
                self.host.update(Update::Retry {
                    why: &self.secrets.redact(why),
                    wait,
                });
            }
        }
    }

    pub fn finish(&self) {
        self.show(&std::mem::take(&mut *lock(&self.held)));
    }

    fn show(&self, text: &str) {
        if !text.is_empty() {
            self.host.update(Update::Text {
                agent: &self.agent,
                text,
            });
        }
    }
}

#[async_trait]
impl ToolContext for RedactingSink {
    fn progress(&self, note: &str) {
        self.host
            .update(Update::Progress(&self.secrets.redact(note)));
    }

    fn warn(&self, message: &str) {
        self.host
            .update(Update::Warning(&self.secrets.redact(message)));
    }

    async fn prompt_user(&self, question: &str) -> Option<String> {
        self.host.prompt_user(&self.secrets.redact(question)).await
    }
}

//! Tells the clients that watch a session when it changes, and what an agent is writing in it.
//!
//! This process knows its own changes at once. It finds those of other replicas, and of the command
//! line, by asking the store about all watched sessions together.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::watch;

use crate::engine::{Host, Update};
use crate::error::Error;
use crate::journal::RunId;
use crate::store::Store;
use crate::sync::lock;

/// How many sessions one query asks about. Other work on the store waits for it.
const SESSIONS_AT_ONCE: usize = 100;

/// What this process knows of a session beyond what is stored.
#[derive(Default)]
pub(super) struct Live {
    /// Goes up whenever the store may have something new.
    pub version: u64,
    /// The reply that is being written, if one is.
    pub draft: Draft,
    /// Each new message holds this until it is taken in, which keeps them in order.
    pub queue: Arc<tokio::sync::Mutex<()>>,
    /// The session's latest run and the length of its journal, when the store was last asked.
    stored: Option<(RunId, u64)>,
}

/// A reply, as far as its model has got.
#[derive(Default)]
pub(super) struct Draft {
    /// Goes up whenever the text begins anew.
    pub number: u64,
    pub agent: String,
    pub text: String,
}

impl Draft {
    fn clear(&mut self) {
        *self = Self {
            number: self.number + 1,
            ..Self::default()
        };
    }
}

/// The news of one session. It lasts for as long as a client or a run holds it.
pub(super) type Channel = watch::Sender<Live>;

/// The channels of the sessions that are watched, by name.
#[derive(Default)]
pub(super) struct Watchers(Mutex<HashMap<String, Weak<Channel>>>);

impl Watchers {
    /// Returns a session's channel, and opens it if nobody has.
    pub fn open(&self, session: &str) -> Arc<Channel> {
        let mut channels = lock(&self.0);
        if let Some(channel) = channels.get(session).and_then(Weak::upgrade) {
            return channel;
        }

        let channel = Arc::default();
        channels.insert(session.into(), Arc::downgrade(&channel));
        channel
    }

    /// Returns a session's channel, if anyone has it open.
    pub fn get(&self, session: &str) -> Option<Arc<Channel>> {
        lock(&self.0).get(session)?.upgrade()
    }

    /// Says that something was stored in a session.
    pub fn changed(&self, session: &str) {
        if let Some(channel) = self.get(session) {
            channel.send_modify(|live| live.version += 1);
        }
    }

    /// Says that a session's run has stopped, so that no reply is being written.
    pub fn run_stopped(&self, session: &str) {
        if let Some(channel) = self.get(session) {
            channel.send_modify(|live| {
                live.version += 1;
                live.draft.clear();
            });
        }
    }

    /// Asks the store which watched sessions of `team` have changed, and forgets the closed ones.
    pub async fn poll(&self, store: &dyn Store, team: &str) -> Result<(), Error> {
        let sessions: Vec<_> = {
            let mut channels = lock(&self.0);
            channels.retain(|_, channel| channel.strong_count() > 0);
            channels.keys().cloned().collect()
        };

        for names in sessions.chunks(SESSIONS_AT_ONCE) {
            let mut latest = HashMap::new();
            for run in store.latest_runs(team.into(), names.to_vec()).await? {
                latest.insert(run.session.unwrap_or_default(), (run.run, run.entries));
            }

            for name in names {
                let stored = latest.remove(name);
                let Some(channel) = self.get(name) else {
                    continue;
                };
                channel.send_if_modified(|live| {
                    let has_changed = live.stored != stored;
                    live.version += u64::from(has_changed);
                    live.stored = stored;
                    has_changed
                });
            }
        }
        Ok(())
    }
}

/// The host of a run in a watched session. It passes the run's text on to the channel.
pub(super) struct Publisher {
    pub channel: Arc<Channel>,
    /// The host of the run's own caller.
    pub inner: Arc<dyn Host>,
}

impl Host for Publisher {
    fn update(&self, update: Update) {
        match update {
            Update::ModelRequestStarted { .. } | Update::Retry { .. } => {
                self.channel.send_modify(|live| live.draft.clear());
            }
            Update::Text { agent, text } => self.channel.send_modify(|live| {
                // All that led to this reply is in the store by now.
                if live.draft.text.is_empty() {
                    live.version += 1;
                    live.draft.agent = agent.into();
                }
                live.draft.text.push_str(text);
            }),
            _ => {}
        }

        if self.inner.shows_text() || !matches!(update, Update::Text { .. }) {
            self.inner.update(update);
        }
    }
}

//! Redacts and buffers a run's entries, and appends them to the store in batches.

use std::mem::take;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use super::Engine;
use crate::error::Error;
use crate::journal::{Entry, State, Status};
use crate::store::{Append, Claim, IndexEntry, RunSummary};
use crate::text;

/// The write buffer of one run's journal.
#[derive(Default)]
pub(super) struct JournalWriter {
    /// The exclusive right to append, held from before the run's first entry until after its last.
    /// It is None if there is no store.
    pub claim: Option<Arc<Claim>>,
    /// The error of a failed append. It is final, because a later append would leave a gap.
    pub store_error: Option<Error>,
    /// The append in progress. It is kept here, because a cancelled run stops waiting for it.
    appending: Option<Shared<BoxFuture<'static, Result<(), Error>>>>,
    /// The uncommitted entries, as JSON Lines.
    lines: String,
    line_count: u64,
    /// Whether one of `lines` must reach the disk before the run continues.
    must_be_durable: bool,
    /// The status and the number of pending calls in the last summary that was sent.
    last_summary: Option<(Status, usize)>,
}

impl JournalWriter {
    /// Creates an empty writer. Without a claim, it redacts entries but stores none.
    pub fn new(claim: Option<Claim>) -> Self {
        Self {
            claim: claim.map(Arc::new),
            ..Self::default()
        }
    }

    /// Redacts an entry and buffers it.
    ///
    /// Returns the redacted entry, so that the state holds what a resumed run would read, and
    /// whether it held a secret.
    pub fn add(&mut self, engine: &Engine, mut entry: Entry) -> (Entry, bool) {
        let mut line = serde_json::to_string(&entry).unwrap_or_default();

        let mut had_secret = false;
        if let Some(redacted_line) = engine.secrets.redact_json(&line)
            && let Ok(redacted_entry) = serde_json::from_str(&redacted_line)
        {
            entry = redacted_entry;
            line = redacted_line;
            had_secret = true;
        }

        if self.claim.is_some() {
            let Entry(_, event) = &entry;
            self.lines.push_str(&line);
            self.lines.push('\n');
            self.line_count += 1;
            self.must_be_durable |= event.must_be_durable();
        }
        (entry, had_secret)
    }

    /// Returns how many entries have not been sent to the store yet.
    pub fn uncommitted(&self) -> u64 {
        self.line_count
    }

    /// Appends the buffered entries to the store. `state` must already include them.
    pub async fn commit(&mut self, engine: &Engine, state: &State) -> Result<(), Error> {
        self.finish_appending().await?;

        let (Some(store), Some(claim)) = (&engine.store, &self.claim) else {
            return Ok(());
        };
        if self.line_count == 0 {
            return Ok(());
        }

        // The summary lists the pending calls, which can change while their number stays the same.
        let status = state.status();
        let current = Some((status, state.pending.len()));
        let needs_summary = self.last_summary != current || !state.pending.is_empty();
        self.last_summary = current;

        let committed = state.length - take(&mut self.line_count);
        let is_first_commit = committed == 0;
        let append = Append {
            run: state.start.run.clone(),
            after: committed,
            lines: take(&mut self.lines),
            summary: needs_summary.then(|| summary(state)),
            index_entry: (needs_summary && status != Status::Running)
                .then(|| IndexEntry::of(state, status.name())),
            definition: is_first_commit.then(|| Arc::clone(&engine.stored_definition().json)),
            durable: take(&mut self.must_be_durable),
        };

        let store = store.clone();
        let claim = claim.clone();
        let appending = async move { store.append(&claim, append).await };
        self.appending = Some(appending.boxed().shared());
        self.finish_appending().await
    }

    /// Waits for the append in progress, if there is one. Fails if any append has failed.
    async fn finish_appending(&mut self) -> Result<(), Error> {
        if let Some(appending) = &mut self.appending {
            self.store_error = appending.await.err();
            self.appending = None;
        }

        match &self.store_error {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }
}

/// Builds the row that lists of runs show. It leaves the message out until that has passed its
/// guardrails.
fn summary(state: &State) -> RunSummary {
    let start = &state.start;
    RunSummary {
        run: start.run.clone(),
        team: start.team.display().to_string(),
        session: start.session.clone(),
        time: start.time,
        status: state.status(),
        last_agent: state.root().map_or("", |root| root.agent()).into(),
        message: if state.is_admitted() {
            text::excerpt(&start.message.text, 60)
        } else {
            String::new()
        },
        tokens: state.usage.total_tokens(),
        pending: state.pending.values().cloned().collect(),
        definition: start.definition.clone(),
        served: start.served,
        entries: state.length,
        takeover: state.takeover.clone(),
        released_to: state.released_to.clone(),
        holds_messages: !state.held_messages.is_empty(),
    }
}

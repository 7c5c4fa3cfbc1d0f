//! A run's entries on their way to the store.

use std::sync::Arc;

use super::Engine;
use crate::error::Error;
use crate::journal::{Entry, State, Status};
use crate::store::{Append, Claim, RunSummary};
use crate::text;

#[derive(Default)]
pub(super) struct JournalWriter {
    /// Held from before the run's first entry until after its last. Nothing, without a store.
    pub claim: Option<Claim>,
    /// Why the store took no more entries. It is final, because a later append would leave a gap.
    pub failure: Option<Error>,
    lines: String,
    count: u64,
    durable: bool,
    /// The status and the number of waiting calls that listings show.
    listed: Option<(Status, usize)>,
}

impl JournalWriter {
    pub fn new(claim: Option<Claim>) -> Self {
        Self {
            claim,
            ..Self::default()
        }
    }

    /// Returns the entry without secrets, so that the state holds what a resumed run would read, and whether it had any.
    pub fn add(&mut self, engine: &Engine, mut entry: Entry) -> (Entry, bool) {
        let mut line = serde_json::to_string(&entry).unwrap_or_default();
        let mut had_secret = false;
        if let Some(clean) = engine.secrets.redact_json(&line)
            && let Ok(redacted) = serde_json::from_str(&clean)
        {
            entry = redacted;
            line = clean;
            had_secret = true;
        }
        if self.claim.is_some() {
            self.lines.extend([&line, "\n"]);
            self.count += 1;
            self.durable |= entry.1.must_be_durable();
        }
        (entry, had_secret)
    }

    /// How many entries have not been given to the store yet.
    pub fn uncommitted(&self) -> u64 {
        self.count
    }

    pub async fn commit(&mut self, engine: &Engine, state: &State) -> Result<(), Error> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let (Some(store), Some(claim), 1..) = (&engine.store, &self.claim, self.count) else {
            return Ok(());
        };
        let listed = Some((state.status(), state.pending.len()));
        let after = state.length - self.count;
        let append = Append {
            run: state.start.run.clone(),
            after,
            lines: std::mem::take(&mut self.lines),
            count: std::mem::take(&mut self.count),
            summary: (std::mem::replace(&mut self.listed, listed) != listed
                || !state.pending.is_empty())
            .then(|| summary(state)),
            definition: (after == 0).then(|| Arc::clone(&engine.stored_definition().1)),
            durable: std::mem::take(&mut self.durable),
        };
        let appended = store.append(claim, append).await;
        self.failure = appended.clone().err();
        appended
    }
}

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
    }
}

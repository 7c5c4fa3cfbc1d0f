//! Remembers each row that had side effects, so that it is known again in any file.
//!
//! A batch's own marker finds only a file of the same name or the same rows.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::Batch;
use super::rows::Row;
use crate::error::Error;
use crate::journal::RunId;
use crate::store::{Filter, KvEntry, RunSummary, Store};
use crate::text;

impl Batch {
    /// Returns the key under which a row is remembered, or None if the row cannot run. Rows with
    /// different ids are different requests, even if they say the same.
    pub(super) fn effects_key(&self, row: &Row) -> Option<String> {
        let id = row.id.as_ref().map(Value::to_string).unwrap_or_default();
        let parts = [
            self.engine.team.definition.id(),
            id,
            self.key_of(&row.content)?,
        ];
        Some(format!("row {}", text::digest(parts, 24)))
    }

    /// Stores that `run` has had side effects for the row with this key.
    pub(super) async fn remember_effects(&self, key: &str, run: &RunId) -> Result<(), Error> {
        let Some(store) = &self.engine.store else {
            return Ok(());
        };

        let entry = |run: RunId| KvEntry {
            run,
            value: String::new(),
        };
        if !self
            .has_remembered_effects
            .swap(true, std::sync::atomic::Ordering::Relaxed)
        {
            store
                .kv_set(&self.team_key(), entry(RunId::default()))
                .await?;
        }
        store.kv_set(key, entry(run.clone())).await
    }

    /// Returns the run of each row that has had side effects in any batch, by row index.
    pub(super) async fn runs_with_effects(
        &self,
        store: &dyn Store,
    ) -> Result<HashMap<usize, RunSummary>, Error> {
        let mut runs = HashMap::new();
        if store.kv_get(&self.team_key()).await?.is_none() {
            return Ok(runs);
        }

        let mut seen = HashSet::new();
        for (index, row) in self.rows()?.enumerate() {
            if let Some(key) = self.effects_key(&row?)
                && let Some(entry) = store.kv_get(&key).await?
                && seen.insert(key)
                && let Some(run) = store.runs(Filter::Run(entry.run), 1).await?.pop()
            {
                runs.insert(index, run);
            }
        }
        Ok(runs)
    }

    /// Returns the key which says that some row of this team is remembered. Without it, no row need
    /// be looked up.
    fn team_key(&self) -> String {
        format!(
            "rows {}",
            text::digest([self.engine.team.definition.id()], 24)
        )
    }
}

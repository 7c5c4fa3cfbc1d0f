//! Refuses to start where the store may know this team under another id.
//!
//! Going on would silently leave its sessions, approvals and idempotency keys behind.

use std::path::Path;

use super::Engine;
use crate::error::Error;
use crate::store::{Filter, RunSummary, Store};

impl Engine {
    /// For a server: it must not begin afresh if this team was served before.
    pub async fn check_identity(&self, store: &dyn Store) -> Result<(), Error> {
        const RECENT: usize = 1000;

        let id = self.team.definition.id();
        let is_own = |run: &RunSummary| run.served && run.team == id;
        if store.runs(Filter::All, RECENT).await?.iter().any(is_own)
            || self.team.definition.options.team_id.is_some()
        {
            return Ok(());
        }

        let all = store.runs(Filter::All, usize::MAX).await?;
        if all.iter().any(is_own) {
            return Ok(());
        }
        let earlier = all.iter().find(|run| run.served && self.may_have_made(run));
        earlier.map_or(Ok(()), |run| Err(self.unidentified("served runs", run)))
    }

    /// For a session that the store does not have under this team's id.
    pub(super) async fn check_session_is_new(
        &self,
        store: &dyn Store,
        name: &str,
    ) -> Result<(), Error> {
        if self.team.definition.options.team_id.is_some() {
            return Ok(());
        }

        let namesakes = store
            .runs(Filter::SessionName(name.into()), usize::MAX)
            .await?;
        let earlier = namesakes.iter().find(|run| self.may_have_made(run));
        earlier.map_or(Ok(()), |run| {
            Err(self.unidentified(&format!("a session `{name}`"), run))
        })
    }

    /// Whether this team may have made `run` before it moved, or before its file had an `id`.
    fn may_have_made(&self, run: &RunSummary) -> bool {
        let definition = &self.team.definition;
        let (old, new) = (Path::new(&run.team), definition.path.as_path());
        if definition.written_id.is_some() || !old.is_absolute() {
            return old == new;
        }

        // Each release may have a folder of its own, so the old file may still exist.
        let has_moved = old.file_name() == new.file_name();
        let was_renamed = old.parent() == new.parent() && !old.exists();
        (has_moved || was_renamed) && self.team.find(&run.last_agent).is_ok()
    }

    fn unidentified(&self, what: &str, run: &RunSummary) -> Error {
        let otherwise = if self.team.definition.written_id.is_some() {
            "To begin afresh, pass its new id as --team-id."
        } else {
            "If it is another, give this one an `id` of its own."
        };
        Error::usage(format!(
            "the store has {what} of a team that it knows by the path {0}. If that is this team, write `id: {0:?}` in its \
             file, or pass --team-id {0}. {otherwise}",
            run.team
        ))
    }
}

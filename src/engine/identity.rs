//! Refuses to start if the store may know this team under another id.
//!
//! Starting anyway would silently leave its sessions, approvals and idempotency keys behind.

use std::collections::BTreeMap;
use std::path::Path;

use super::Engine;
use crate::error::{Cause, Error};
use crate::store::{Filter, RunSummary, Store};

impl Engine {
    /// Fails if this team seems to have been served under another id. A server calls this when it
    /// starts, so that it does not begin afresh by mistake.
    pub async fn check_identity(&self, store: &dyn Store) -> Result<(), Error> {
        const RECENT_RUNS: usize = 1000;

        let id = self.team.definition.id();
        let is_own = |run: &RunSummary| run.served && run.team == id;
        let has_explicit_id = self.team.definition.options.team_id.is_some();

        // The recent runs usually settle it, which saves listing them all.
        let recent_runs = store.runs(Filter::All, RECENT_RUNS).await?;
        if recent_runs.iter().any(is_own) || has_explicit_id {
            return Ok(());
        }

        let all_runs = store.runs(Filter::All, usize::MAX).await?;
        if all_runs.iter().any(is_own) {
            return Ok(());
        }

        match all_runs
            .iter()
            .find(|run| run.served && self.may_have_made(run))
        {
            Some(run) => Err(self.identity_error("served runs", run)),
            None => Ok(()),
        }
    }

    /// Fails if a session that the store lacks under this team's id seems to exist under an
    /// earlier id.
    pub(super) async fn check_session_is_new(
        &self,
        store: &dyn Store,
        name: &str,
    ) -> Result<(), Error> {
        if self.team.definition.options.team_id.is_some() {
            return Ok(());
        }

        let same_name = Filter::SessionName(name.into());
        let runs = store.runs(same_name, usize::MAX).await?;
        match runs.iter().find(|run| self.may_have_made(run)) {
            Some(run) => Err(self.identity_error(&format!("a session `{name}`"), run)),
            None => Ok(()),
        }
    }

    /// Returns the other ids under which the store may know this team, each with the error that
    /// refuses to begin afresh if it has `what` there.
    pub async fn earlier_ids(
        &self,
        store: &dyn Store,
        what: &str,
    ) -> Result<BTreeMap<String, Error>, Error> {
        let mut ids = BTreeMap::new();
        if self.team.definition.options.team_id.is_some() {
            return Ok(ids);
        }

        let own_id = self.team.definition.id();
        for run in store.runs(Filter::All, usize::MAX).await? {
            if run.team != own_id && !ids.contains_key(&run.team) && self.may_have_made(&run) {
                ids.insert(run.team.clone(), self.identity_error(what, &run));
            }
        }
        Ok(ids)
    }

    /// Returns whether this team may have made `run` before it moved, or before its file had an
    /// `id`.
    fn may_have_made(&self, run: &RunSummary) -> bool {
        let definition = &self.team.definition;
        let old = Path::new(&run.team);
        let new = definition.path.as_path();
        if definition.written_id.is_some() || !old.is_absolute() {
            return old == new;
        }

        // Each release may have a folder of its own, so the old file may still exist.
        let has_moved = old.file_name() == new.file_name();
        let was_renamed = old.parent() == new.parent() && !old.exists();
        (has_moved || was_renamed) && self.team.find(&run.last_agent).is_ok()
    }

    /// Builds the error which says that the store has `what` under the team id of `run`.
    fn identity_error(&self, what: &str, run: &RunSummary) -> Error {
        let old_id = &run.team;
        let mut message = format!(
            "the store has {what} of a team that it knows by the path {old_id}. If that is this \
             team, write `id: {old_id:?}` in its file."
        );
        if self.team.definition.written_id.is_none() {
            message += " If it is another, give this one an `id` of its own.";
        }

        Error::usage(message).caused_by(Cause::OtherTeamId(old_id.clone()))
    }
}

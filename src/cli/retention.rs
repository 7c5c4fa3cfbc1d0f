//! Deletes stored runs and sessions, for the `runs` and `sessions` commands.

use std::time::{Duration, Instant};

use clap::Args;

use crate::error::Error;
use crate::journal::{RunId, Status};
use crate::render::output;
use crate::store::{Claim, Erased, RunSummary, Store};
use crate::{engine, text};

#[derive(Args)]
pub(super) struct Age {
    /// How long ago the last run must have started, such as 30d
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    older_than: Duration,
}

/// What a deletion does about a run or session that is in use.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IfInUse {
    /// Leaves it in the store. So too a session that has gained a run since it was listed.
    Skip,
    /// Fails with an error.
    Fail,
}

/// Deletes those of `latest` that are older than `age` and wait for nobody, with their sessions.
pub(super) async fn prune(
    store: &dyn Store,
    latest: impl Iterator<Item = RunSummary>,
    age: &Age,
) -> Result<(), Error> {
    let cutoff = u128::from(engine::now()).saturating_sub(age.older_than.as_millis());
    let expired = latest.filter(|run| u128::from(run.time) <= cutoff && !run.needs_person());
    delete(store, expired.collect(), IfInUse::Skip).await
}

/// Deletes each of `latest` with the earlier runs of its session, and prints how many went.
pub(super) async fn delete(
    store: &dyn Store,
    latest: Vec<RunSummary>,
    if_in_use: IfInUse,
) -> Result<(), Error> {
    const SESSIONS_AT_ONCE: usize = 100;

    let mut deleted = 0;
    for group in latest.chunks(SESSIONS_AT_ONCE) {
        let (_claims, runs) = claim_all(store, group, if_in_use).await?;
        deleted += runs.len();

        let started = Instant::now();
        store.delete(runs).await?;
        // A server on the same store gets as much time to write as this took.
        tokio::time::sleep(started.elapsed()).await;
    }

    let erased = store.erase_deleted().await?;
    output::note(&format!("Deleted {}.", text::counted(deleted, "run")));
    if erased == Erased::InPlace {
        output::note(
            "Their rows are overwritten. \
             The file will be rewritten once nothing else uses it and the disk has room.",
        );
    }
    Ok(())
}

/// Claims each of `latest`, so that it cannot continue while it is being deleted.
/// Returns the claims, and the ids of those runs and of their sessions' earlier runs.
async fn claim_all(
    store: &dyn Store,
    latest: &[RunSummary],
    if_in_use: IfInUse,
) -> Result<(Vec<Claim>, Vec<RunId>), Error> {
    let mut claims = Vec::new();
    let mut runs = Vec::new();

    for run in latest {
        // A completed run with no session can never be resumed, so it needs no claim.
        if run.session.is_none() && run.status == Status::Completed {
            runs.push(run.run.clone());
        } else if let Some(claim) = store.claim(&run.lock_key()).await? {
            let session_runs = store.runs(run.session_filter(), usize::MAX).await?;
            let is_still_latest = session_runs.first() == Some(run);
            if if_in_use == IfInUse::Fail || is_still_latest {
                runs.extend(session_runs.into_iter().map(|run| run.run));
            }
            claims.push(claim);
        } else if if_in_use == IfInUse::Fail {
            return Err(Error::busy("it is in use by a run; wait for that to end"));
        }
    }
    Ok((claims, runs))
}

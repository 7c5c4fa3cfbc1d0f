//! What this process knows of its runs that the store may not, for recovery to use.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::engine::DrivenRun;
use crate::journal::{Id, Outcome, RunId};
use crate::store::RunSummary;
use crate::sync::lock;

/// The runs that a task is driving, or that the store failed.
#[derive(Default)]
pub(super) struct KnownRuns(Mutex<HashMap<RunId, Known>>);

#[derive(Clone)]
pub(super) enum Known {
    /// A task still drives the run, although its claim may have been lost with a connection.
    Driven,
    /// The store failed. These tools have finished, so nobody need be asked whether to run them again.
    Outcomes(Vec<(Id, Outcome)>),
}

impl KnownRuns {
    pub fn drive_begins(&self, run: &RunId) {
        lock(&self.0).insert(run.clone(), Known::Driven);
    }

    pub fn drive_ended(&self, run: &DrivenRun) {
        let id = &run.state.start.run;
        if run.store_error.is_some() {
            lock(&self.0).insert(id.clone(), Known::Outcomes(run.state.outcomes()));
        } else {
            lock(&self.0).remove(id);
        }
    }

    pub fn get(&self, run: &RunId) -> Option<Known> {
        lock(&self.0).get(run).cloned()
    }

    pub fn runs_with_outcomes(&self) -> Vec<RunId> {
        let known = lock(&self.0);
        let with_outcomes = known
            .iter()
            .filter(|(_, known)| matches!(known, Known::Outcomes(_)));
        with_outcomes.map(|(run, _)| run.clone()).collect()
    }

    /// Forgets those of `runs` that another replica has finished, or that were never stored.
    pub fn forget_finished(&self, runs: &[RunId], unfinished: &[RunSummary]) {
        for run in runs {
            if unfinished.iter().all(|summary| summary.run != *run) {
                lock(&self.0).remove(run);
            }
        }
    }
}

//! Routing and behaviour tests for a team, written as cases in YAML.
//!
//! A case runs through the real loop, against a script, a recording or the real model. It never
//! touches the user's store. One execution of a case is a *trial*; `--repeat` asks for several.
//!
//! `suite` loads a test file, `trial` runs a case, `recorder` records or replays what the case
//! asks of the outside world, `check` tests the outcome, and `results` reports it.

mod call_pattern;
mod case;
mod check;
mod customer;
mod diff;
mod exchange;
mod expectation;
mod files;
pub mod grammar;
mod import;
mod journal_world;
mod judge;
mod mocks;
mod name_checker;
mod recorded;
mod recorded_reply;
mod recorder;
mod recording;
mod results;
mod scripted_host;
mod setup;
mod sources;
mod steps;
mod suite;
mod trial;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::StreamExt;
pub use import::import;
pub use results::Results;
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

use self::case::Case;
use self::recording::Exchanges;
use self::results::CaseResult;
use self::suite::Suite;
use self::trial::{Mode, TrialResult};
use crate::error::Error;
use crate::render::{BOLD, output, paint};
use crate::team::Options;
use crate::text;

/// Which cases to run, and how.
pub struct Settings {
    /// The options with which each team is loaded.
    pub options: Options,
    /// Whether cases without a script use the real model and save a new recording.
    pub record: bool,
    /// Whether `record` also asks for the requests that have not changed.
    pub again: bool,
    /// Whether to ignore scripts and recordings and use the real model. It overrides `record`.
    pub live: bool,
    /// The number of trials of each case.
    pub repeat: usize,
    /// The share of a case's trials that must pass, from 0 to 1.
    pub threshold: f64,
    /// If set, only cases whose name contains this text run. Letter case is ignored.
    pub filter: Option<String>,
    /// The number of trials that may run at once.
    pub jobs: usize,
    /// Whether to print each case as it ends.
    pub prints: bool,
}

impl Settings {
    fn mode(&self) -> Mode {
        if self.live {
            Mode::Live
        } else if self.record && self.again {
            Mode::Record
        } else if self.record {
            Mode::RecordChanges
        } else {
            Mode::Offline
        }
    }
}

/// Runs the cases in `paths`, each of which is a test file or a folder to search for them.
///
/// A failing case is part of the results. An error means that a file could not be loaded, a
/// recording could not be saved, or no case was found.
pub async fn test(paths: &[PathBuf], settings: &Settings) -> Result<Results, Error> {
    let suites = load_suites(paths, &settings.options)?;

    let mut results = Vec::new();
    for suite in suites {
        results.extend(run_suite(&suite, settings).await?);
    }

    if results.is_empty() {
        return Err(Error::usage(
            "no case was found. A folder is searched for *.test.yaml, \
             and --filter must match a case's name",
        ));
    }
    Ok(Results { cases: results })
}

/// Loads every test file, and reports the errors of all of them together.
fn load_suites(paths: &[PathBuf], options: &Options) -> Result<Vec<Suite>, Error> {
    let mut suites = Vec::new();
    let mut errors = Vec::new();
    for file in paths.iter().flat_map(|path| test_files(path)) {
        match files::read_source(&file).and_then(|source| Suite::load(&source, options)) {
            Ok(suite) => suites.push(suite),
            Err(error) => errors.push(error.message),
        }
    }

    errors.dedup();
    if !errors.is_empty() {
        return Err(Error::definition(errors.join("\n\nerror: ")));
    }
    Ok(suites)
}

/// Returns the test files under a folder, or `path` itself if it is not a folder.
fn test_files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.into()];
    }

    ignore::WalkBuilder::new(path)
        .sort_by_file_name(Ord::cmp)
        .build()
        .flatten()
        .map(ignore::DirEntry::into_path)
        .filter(|file| {
            let name = file.to_string_lossy();
            name.ends_with(".test.yaml") || name.ends_with(".test.yml")
        })
        .collect()
}

/// Runs the cases of one file that match the filter, and saves what they recorded.
async fn run_suite(suite: &Suite, settings: &Settings) -> Result<Vec<CaseResult>, Error> {
    let filter = settings.filter.as_deref().unwrap_or("").to_lowercase();
    let cases: Vec<_> = suite
        .cases
        .iter()
        .filter(|case| case.name.to_lowercase().contains(&filter))
        .collect();

    for engine in &suite.engines {
        engine.wait_out_rate_limits();
    }

    // What one case's `setup` resets, another may be using.
    let has_setup = cases.iter().any(|case| case.setup.is_some());
    let jobs = if has_setup { 1 } else { settings.jobs };

    // Tasks are spawned lazily, `jobs` at a time. Their results keep the order of the cases, so
    // each chunk holds the trials of one case.
    let tasks = cases
        .iter()
        .flat_map(|&case| std::iter::repeat_n(case, settings.repeat))
        .map(|case| spawn_trial(suite, case, settings.mode()));
    let mut trials_by_case = futures_util::stream::iter(tasks)
        .buffered(jobs)
        .map(|joined| joined.unwrap_or_else(lost_trial))
        .chunks(settings.repeat);

    if settings.prints && !cases.is_empty() {
        output::line(&paint(BOLD, text::display_path(&suite.path)));
    }

    let mut results = Vec::new();
    let mut recorded = BTreeMap::new();
    for &case in &cases {
        let mut result = CaseResult {
            case: case.clone(),
            file: suite.path.clone(),
            trials: trials_by_case.next().await.unwrap_or_default(),
            threshold: settings.threshold,
        };

        if let Some(exchanges) = result.trials.first_mut().and_then(take_exchanges_to_save) {
            recorded.insert(case.name.clone(), exchanges);
        }
        if settings.prints {
            result.print();
        }
        results.push(result);
    }

    if !recorded.is_empty() {
        save_recording(suite, recorded)?;
    } else if settings.record
        && !settings.again
        && !suite.recording.cases.is_empty()
        && results.iter().all(CaseResult::passed)
    {
        output::note(
            "Nothing was recorded. To ask again for requests that have not changed, add --again.",
        );
    }
    Ok(results)
}

fn spawn_trial(suite: &Suite, case: &Arc<Case>, mode: Mode) -> AbortOnDropHandle<TrialResult> {
    let case = case.clone();
    let recording = suite.recording.clone();
    let task = tokio::spawn(async move { trial::run(&case, &recording, &mode).await });
    AbortOnDropHandle::new(task)
}

/// Returns the result of a trial whose task panicked or was aborted.
fn lost_trial(error: JoinError) -> TrialResult {
    TrialResult {
        error: Some(Error::tool(format!("the case was lost: {error}"))),
        ..TrialResult::default()
    }
}

/// Takes what a trial recorded, or returns None if there is nothing fit to save.
///
/// An outage must not replace a good recording. A trial that passed in spite of one is given an
/// error, so that the user learns that it was not recorded.
fn take_exchanges_to_save(trial: &mut TrialResult) -> Option<Exchanges> {
    if trial.exchanges.is_empty() {
        return None;
    }
    if trial.error.is_none() && !trial.has_provider_error() {
        return Some(std::mem::take(&mut trial.exchanges));
    }

    if trial.passed() {
        trial.error = Some(Error::provider(
            "the provider failed, so this case was not recorded; to test a failure, use a `script`",
        ));
    }
    None
}

/// Saves the newly recorded cases, and drops those that are no longer in the test file.
fn save_recording(suite: &Suite, recorded: BTreeMap<String, Exchanges>) -> Result<(), Error> {
    let count = text::counted(recorded.len(), "case");
    let is_in_suite = |name: &str| suite.cases.iter().any(|case| case.name == name);
    suite.recording.save(recorded, is_in_suite)?;

    let path = text::display_path(&suite.recording.path);
    output::note(&text::printable(&format!("Recorded {count} in {path}.")));
    Ok(())
}

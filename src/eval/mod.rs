//! Routing and behaviour tests: cases in YAML, played through the real loop against a script,
//! a recording or the real model. They never touch the user's store.

mod exchange;
mod expectation;
pub mod grammar;
mod import;
mod play;
mod recording;
mod results;
mod stage;
mod suite;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use futures_util::StreamExt;
pub use import::import;
pub use results::Results;
use tokio_util::task::AbortOnDropHandle;

use self::play::{Mode, Played};
use self::results::CaseResult;
use self::suite::Suite;
use crate::error::{Error, ErrorKind};
use crate::render::{BOLD, output, paint};
use crate::team::Options;
use crate::text;

pub struct Settings {
    pub options: Options,
    pub record: bool,
    pub live: bool,
    pub repeat: usize,
    /// The share of a case's plays that must pass.
    pub threshold: f64,
    /// Only cases whose name holds this.
    pub filter: Option<String>,
    pub jobs: usize,
    /// Whether to print each case as it ends.
    pub prints: bool,
}

pub async fn test(paths: &[PathBuf], settings: &Settings) -> Result<Results, Error> {
    let (mut suites, mut errors) = (Vec::new(), Vec::new());
    for file in paths.iter().flat_map(|path| test_files(path)) {
        match suite::source(&file).and_then(|source| Suite::load(&source, &settings.options)) {
            Ok(suite) => suites.push(suite),
            Err(failure) => errors.push(failure.message),
        }
    }
    errors.dedup();
    if !errors.is_empty() {
        return Err(Error::definition(errors.join("\n\nerror: ")));
    }
    let mut verdicts = Vec::new();
    for suite in suites {
        let played = play_suite(&suite, settings).await;
        futures_util::future::join_all(suite.runners.iter().map(|engine| engine.shut_down())).await;
        verdicts.extend(played?);
    }
    if verdicts.is_empty() {
        return Err(Error::usage(
            "no case was found. A folder is searched for *.test.yaml, and --filter must match a case's name",
        ));
    }
    Ok(Results(verdicts))
}

fn test_files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.into()];
    }
    let all = ignore::WalkBuilder::new(path)
        .sort_by_file_name(Ord::cmp)
        .build()
        .flatten()
        .map(ignore::DirEntry::into_path);
    all.filter(|file| {
        [".test.yaml", ".test.yml"]
            .iter()
            .any(|ending| file.to_string_lossy().ends_with(ending))
    })
    .collect()
}

async fn play_suite(suite: &Suite, settings: &Settings) -> Result<Vec<CaseResult>, Error> {
    let wanted = settings.filter.as_deref().unwrap_or("").to_lowercase();
    let cases: Vec<_> = suite
        .cases
        .iter()
        .filter(|case| case.name.to_lowercase().contains(&wanted))
        .collect();
    let mode = if settings.live {
        Mode::Live
    } else if settings.record {
        Mode::Record
    } else {
        Mode::Offline
    };
    suite
        .runners
        .iter()
        .for_each(|engine| engine.wait_out_rate_limits());
    let plays = cases
        .iter()
        .flat_map(|&case| std::iter::repeat_n(case, settings.repeat))
        .map(|case| {
            let (case, recording, mode) = (case.clone(), suite.recording.clone(), mode.clone());
            AbortOnDropHandle::new(tokio::spawn(async move {
                play::play(&case, &recording, &mode).await
            }))
        });
    let lost = |error| Played {
        error: Some(Error::tool(format!("the case was lost: {error}"))),
        ..Played::default()
    };
    let mut plays = futures_util::stream::iter(plays)
        .buffered(settings.jobs)
        .map(|played| played.unwrap_or_else(lost))
        .chunks(settings.repeat);
    if settings.prints && !cases.is_empty() {
        output::line(&paint(BOLD, text::shown(&suite.path)));
    }
    let (mut verdicts, mut tapes) = (Vec::new(), BTreeMap::new());
    for &case in &cases {
        let mut verdict = CaseResult {
            case: case.clone(),
            file: suite.path.clone(),
            plays: plays.next().await.unwrap_or_default(),
            threshold: settings.threshold,
        };
        // An outage must not replace a good recording.
        let is_sound = |play: &&mut Played| {
            play.error.is_none()
                && !play
                    .reports
                    .iter()
                    .flat_map(|report| &report.error)
                    .any(|it| it.kind == ErrorKind::Provider)
        };
        if let Some(play) = verdict
            .plays
            .first_mut()
            .filter(is_sound)
            .filter(|play| !play.tape.is_empty())
        {
            tapes.insert(case.name.clone(), std::mem::take(&mut play.tape));
        } else if let Some(play) = verdict
            .plays
            .first_mut()
            .filter(|play| !play.tape.is_empty() && play.passed())
        {
            play.error = Some(Error::provider(
                "the provider failed, so this case was not recorded; to test a failure, use a `script`",
            ));
        }
        if settings.prints {
            verdict.print();
        }
        verdicts.push(verdict);
    }
    if !tapes.is_empty() {
        let count = text::counted(tapes.len(), "case");
        suite.recording.save(tapes, |name| {
            suite.cases.iter().any(|case| case.name == name)
        })?;
        output::note(&text::printable(&format!(
            "Recorded {count} in {}.",
            text::shown(&suite.recording.path)
        )));
    }
    Ok(verdicts)
}

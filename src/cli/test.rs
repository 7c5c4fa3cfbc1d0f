//! The `test` command, which runs a team's routing and behaviour tests.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::exit::Exit;
use super::options::{StoreOptions, parse_share};
use crate::error::Error;
use crate::journal::RunId;
use crate::render::output;
use crate::team::Options;
use crate::testing::{self, Settings};
use crate::text;

/// Test routing and behaviour offline, against scripts and recordings
#[derive(Args)]
#[command(after_help = "Examples:\n  crumb-agents test agents\
                  \n  crumb-agents test triage.test.yaml --live --repeat 10 --threshold 0.9")]
pub(super) struct Test {
    /// Test files, or folders to search for *.test.yaml
    #[arg(default_value = ".")]
    files: Vec<PathBuf>,
    /// Ask the real model for what the cases with no script lack, and keep its answers
    #[arg(long, conflicts_with = "live")]
    record: bool,
    /// With --record, also ask for the requests that have not changed
    #[arg(long, requires = "record")]
    again: bool,
    /// Ask the real model in every case, and keep nothing
    #[arg(long)]
    live: bool,
    /// Play each case this many times
    #[arg(long, value_name = "N", default_value = "1", requires = "live")]
    repeat: NonZeroUsize,
    /// The share of a case's plays that must pass
    #[arg(
        long,
        value_name = "SHARE",
        default_value = "1",
        value_parser = parse_share,
        requires = "live"
    )]
    threshold: f64,
    /// Only cases whose name holds this text
    #[arg(long, short = 'k', value_name = "TEXT")]
    filter: Option<String>,
    /// How many cases play at once
    #[arg(long, short, value_name = "N", default_value = "8")]
    jobs: NonZeroUsize,
    /// Also write a JUnit report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Give every agent this model, as provider/name
    #[arg(long)]
    model: Option<String>,
    /// Do not read the team's .env file
    #[arg(long)]
    no_env: bool,
    /// Add a stored run, with its session up to there, to the file as a case with its recording
    #[arg(long, value_name = "RUN", conflicts_with_all = ["record", "live"])]
    from_run: Option<RunId>,
}

impl Test {
    /// Runs the tests and reports their results, or with `--from-run` adds a case.
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        if let Some(run) = &self.from_run {
            return self.import(run, store).await;
        }

        let settings = Settings {
            options: Options {
                model: self.model,
                no_env: self.no_env,
                ..Options::default()
            },
            record: self.record,
            again: self.again,
            live: self.live,
            repeat: self.repeat.get(),
            threshold: self.threshold,
            filter: self.filter,
            jobs: self.jobs.get(),
            prints: !self.json,
        };
        let results = tokio::select! {
            results = testing::test(&self.files, &settings) => results,
            () = crate::os::stop_signal(true)? => Err(Error::cancelled("the tests were cancelled")),
        };
        if let Err(error) = &results
            && self.json
        {
            output::json(&json!({"passed": 0, "failed": 0, "cases": [], "error": error}));
        }
        let results = results?;

        if self.json {
            output::json(&results.json());
        } else {
            results.print_summary(self.live);
        }
        if let Some(file) = &self.junit {
            std::fs::write(file, results.junit()).map_err(|error| {
                Error::usage(format!(
                    "cannot write {}: {error}",
                    text::display_path(file)
                ))
            })?;
        }

        if results.has_errors() {
            Ok(Exit::Invalid)
        } else if results.failed() > 0 {
            Ok(Exit::Unexpected)
        } else {
            Ok(Exit::Completed)
        }
    }

    /// Adds a stored run to the named test file as a new case.
    async fn import(&self, run: &RunId, store: &StoreOptions) -> Result<Exit, Error> {
        let [file] = self.files.as_slice() else {
            return Err(Error::usage("name one test file to add the run to"));
        };
        if file.is_dir() {
            return Err(Error::usage(
                "name the test file to add the run to, such as regressions.test.yaml",
            ));
        }

        let store = store.required().await?;
        let name = testing::import(&*store, &store.run(run).await?, file).await?;
        output::note(&text::printable(&format!(
            "Added the case `{name}` to {}. It expects what happened; change that to what should.",
            text::display_path(file)
        )));
        Ok(Exit::Completed)
    }
}

//! The `eval` command, which measures a team's routing on labelled messages.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::exit::Exit;
use super::options::{parse_assignment, parse_share, to_map};
use super::rows_file::RowsFile;
use crate::error::Error;
use crate::eval::{self, Ending, Settings, Summary};
use crate::journal::Status;
use crate::render::output;
use crate::team::Options;
use crate::{os, text};

/// Measure how often labelled messages reach the right agent
#[derive(Args)]
#[command(
    after_help = "Examples:\n  crumb-agents eval triage.yaml labelled.csv --min-accuracy 0.95\
                  \n  crumb-agents eval triage.yaml labelled.csv --against reworded.yaml"
)]
pub(super) struct Eval {
    /// The team file
    team: PathBuf,
    /// CSV or JSON Lines, with `message`, `agent` and perhaps vars; - for stdin
    file: PathBuf,
    /// The column that has the message
    #[arg(long, value_name = "NAME", default_value = "message")]
    message_column: String,
    /// The column that has the right agent
    #[arg(long, value_name = "NAME", default_value = "agent")]
    agent_column: String,
    /// Exit with 3 if the accuracy is below this share
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    min_accuracy: Option<f64>,
    /// Give every agent this model; repeat it to compare models
    #[arg(long = "model", value_name = "MODEL")]
    models: Vec<String>,
    /// Compare with this team file too
    #[arg(long, value_name = "FILE")]
    against: Vec<PathBuf>,
    /// Ask no model, and measure the router alone
    #[arg(long, conflicts_with_all = ["models", "script"])]
    router_only: bool,
    /// Give each message to this agent
    #[arg(long)]
    agent: Option<String>,
    /// Set one of the team's vars
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = parse_assignment)]
    vars: Vec<(String, String)>,
    /// Start each conversation with this value in a `state` field
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment)]
    state: Vec<(String, String)>,
    /// Give this result for a tool
    #[arg(long = "mock", value_name = "TOOL=RESULT", value_parser = parse_assignment)]
    mocks: Vec<(String, String)>,
    /// Let a script stand in for the model
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// US dollars for the whole file
    #[arg(long, value_name = "DOLLARS")]
    max_cost: Option<f64>,
    /// How many rows run at once
    #[arg(long, short, value_name = "N", default_value = "8")]
    jobs: NonZeroUsize,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Write a page with the confusion matrix, to this file or else to stdout
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    html: Option<PathBuf>,
    /// Do not read the team's .env file
    #[arg(long)]
    no_env: bool,
}

impl Eval {
    /// Measures every team with every model, and reports the results.
    pub async fn execute(self) -> Result<Exit, Error> {
        os::allow_many_files();

        let summary = self.measure().await;
        if let Err(error) = &summary
            && self.json
        {
            output::json(&json!({"status": Status::of(error), "variants": [], "error": error}));
        }
        let summary = summary?;

        self.report(&summary)?;
        Ok(self.verdict(&summary))
    }

    async fn measure(&self) -> Result<Summary, Error> {
        self.check_page_path()?;

        let file = RowsFile::open(&self.file)?;
        let settings = Settings {
            teams: [&self.team]
                .into_iter()
                .chain(&self.against)
                .cloned()
                .collect(),
            models: self.models.clone(),
            options: Options {
                script: self.script.clone(),
                no_env: self.no_env,
                ..Options::default()
            },
            file: file.path.clone(),
            name: text::display_path(&file.name),
            message_column: self.message_column.clone(),
            agent_column: self.agent_column.clone(),
            agent: self.agent.clone(),
            vars: to_map(&self.vars),
            state: to_map(&self.state),
            mocks: self.mocks.iter().cloned().collect(),
            router_only: self.router_only,
            max_cost: self.max_cost,
            jobs: self.jobs.get(),
        };
        eval::measure(&settings).await
    }

    /// Returns the file that `--html` names, or None if there is no page or it goes to stdout.
    fn page_file(&self) -> Option<&PathBuf> {
        self.html.as_ref().filter(|path| path.as_os_str() != "-")
    }

    fn prints_page(&self) -> bool {
        self.html.is_some() && self.page_file().is_none()
    }

    /// Fails before anything is spent if the page has nowhere to go, or would replace another kind
    /// of file.
    fn check_page_path(&self) -> Result<(), Error> {
        if self.json && self.prints_page() {
            return Err(Error::usage("with --json, give --html the name of a file"));
        }
        let Some(file) = self.page_file() else {
            return Ok(());
        };

        let is_page = file
            .extension()
            .is_some_and(|it| it == "html" || it == "htm");
        let has_folder = file.with_file_name(".").is_dir();
        if !is_page || !has_folder {
            return Err(Error::usage(format!(
                "cannot write the page to {}; name a .html file in a folder that exists",
                text::display_path(file)
            )));
        }
        Ok(())
    }

    fn report(&self, summary: &Summary) -> Result<(), Error> {
        if self.json {
            output::json(summary);
        } else if self.prints_page() {
            output::data(&eval::page(summary));
        } else {
            eval::print(summary);
        }

        let Some(file) = self.page_file() else {
            return Ok(());
        };
        std::fs::write(file, eval::page(summary)).map_err(|error| {
            Error::usage(format!(
                "cannot write {}: {error}",
                text::display_path(file)
            ))
        })
    }

    /// Returns the exit code, and says why if it is not 0. Part of a file never passes the gate.
    fn verdict(&self, summary: &Summary) -> Exit {
        let (exit, reason) = match summary.ending {
            Ending::Cancelled => (Exit::Cancelled, "it was cancelled"),
            Ending::Limit => (Exit::Limit, "--max-cost was reached"),
            Ending::Failed => (Exit::Failed, "some rows ended with an error"),
            Ending::Completed => return self.check_accuracy(summary),
        };
        output::error(&format!("{reason}, so not all of the file was measured"));
        exit
    }

    fn check_accuracy(&self, summary: &Summary) -> Exit {
        let minimum = self.min_accuracy.unwrap_or(0.0);

        let mut exit = Exit::Completed;
        for variant in &summary.variants {
            let name = &variant.name;
            let reason = if variant.accuracy < minimum {
                format!(
                    "{name} got {} of {} right, which",
                    variant.correct, variant.rows
                )
            } else if variant
                .accuracy_without_examples
                .is_some_and(|it| it < minimum)
            {
                format!("on the rows that are not among its examples, the accuracy of {name}")
            } else {
                continue;
            };

            output::error(&format!("{reason} is below --min-accuracy {minimum}"));
            exit = Exit::Unexpected;
        }
        exit
    }
}

//! `batch`: many messages.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;

use super::exit::Exit;
use super::options::{LimitOptions, StoreOptions, TeamOptions};
use crate::batch::{self, IfUnfinished, Settings};
use crate::error::Error;
use crate::{os, text};

/// Run many messages from JSON Lines or CSV, and print a result object for each
#[derive(Args)]
#[command(
    after_help = "Example:\n  crumb-agents batch triage.yaml tickets.csv --jobs 20 > results.jsonl"
)]
pub(super) struct Batch {
    #[command(flatten)]
    team: TeamOptions,
    /// Rows with `message`, and perhaps `id` and vars; - for stdin
    file: PathBuf,
    /// How many rows run at once
    #[arg(long, short, value_name = "N", default_value = "8")]
    jobs: NonZeroUsize,
    /// Run only the rows that are new, or that failed or did not finish last time
    #[arg(long, conflicts_with_all = ["again", "no_store"])]
    resume: bool,
    /// Run every row again, those that finished too
    #[arg(long)]
    again: bool,
    /// Give each message to this agent
    #[arg(long)]
    agent: Option<String>,
    #[command(flatten)]
    limits: LimitOptions,
}

impl Batch {
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        os::allow_many_files();
        let engine = self.team.engine(store).await?;
        let copy = self.copy_of_pipe().map_err(|error| {
            Error::usage(format!("cannot read {}: {error}", text::shown(&self.file)))
        })?;
        let settings = Settings {
            file: copy.as_ref().map_or(&*self.file, |copy| copy.path()).into(),
            name: if copy.is_some() {
                "stdin".into()
            } else {
                self.file.canonicalize().unwrap_or(self.file)
            },
            jobs: self.jobs.get(),
            if_unfinished: match (self.resume, self.again) {
                (true, _) => IfUnfinished::Resume,
                (_, true) => IfUnfinished::StartAgain,
                _ => IfUnfinished::Refuse,
            },
            agent: self.agent,
            vars: self.team.vars(),
            limits: self.limits.limits(),
        };
        let status = batch::run(engine.clone(), settings).await;
        engine.shut_down().await;
        Ok(status?.into())
    }

    /// The rows are read twice, which a pipe does not allow.
    fn copy_of_pipe(&self) -> std::io::Result<Option<tempfile::NamedTempFile>> {
        let mut pipe: Box<dyn std::io::Read> = match &self.file {
            dash if dash.as_os_str() == "-" => Box::new(std::io::stdin()),
            file if file.metadata()?.is_file() => return Ok(None),
            other => Box::new(std::fs::File::open(other)?),
        };
        let mut copy = tempfile::NamedTempFile::new()?;
        std::io::copy(&mut pipe, &mut copy)?;
        Ok(Some(copy))
    }
}

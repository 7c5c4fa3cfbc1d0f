//! The `batch` command, which runs a team on each row of a file.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;

use super::exit::Exit;
use super::options::{LimitOptions, StoreOptions, TeamOptions};
use super::rows_file::RowsFile;
use crate::batch::{self, Columns, IfUnfinished, Settings};
use crate::error::Error;
use crate::os;
use crate::render::LoadingBar;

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
    /// The column that has the message
    #[arg(long, value_name = "NAME", default_value = "message")]
    message_column: String,
    /// The column that has each row's own id [default: id]
    #[arg(long, value_name = "NAME")]
    id_column: Option<String>,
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
    /// Runs the rows, and returns the exit code of the batch as a whole.
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        os::allow_many_files();
        let engine = self.team.engine(store).await?;

        let file = RowsFile::open(&self.file)?;
        let if_unfinished = if self.resume {
            IfUnfinished::Resume
        } else if self.again {
            IfUnfinished::StartAgain
        } else {
            IfUnfinished::Refuse
        };
        let settings = Settings {
            file: file.path.clone(),
            name: file.name.clone(),
            columns: Columns {
                message: self.message_column,
                id: self.id_column,
                vars: engine.team.vars.clone(),
            },
            jobs: self.jobs.get(),
            if_unfinished,
            agent: self.agent,
            vars: self.team.vars(),
            limits: self.limits.limits(),
        };

        engine.preload(Arc::new(LoadingBar::default())).await?;
        let status = batch::run(engine.clone(), settings).await;
        engine.shut_down().await;
        Ok(status?.into())
    }
}

//! `trace`: why a run did what it did.

use clap::Args;

use super::exit::Exit;
use super::options::StoreOptions;
use crate::failure::{Failure, Kind};
use crate::render::{self, output};
use crate::run::State;
use crate::store::Filter;

/// Show the steps of a stored run
#[derive(Args)]
#[command(after_help = "Example:\n  crumb-agents trace")]
pub(super) struct Trace {
    /// The run, as `runs` lists it [default: the latest]
    run: Option<String>,
    /// Print the result object
    #[arg(long)]
    json: bool,
}

impl Trace {
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Failure> {
        let store = store.required().await?;
        let summary = match &self.run {
            Some(run) => store.run(run).await?,
            None => {
                store.runs(Filter::All, 1).await?.pop().ok_or_else(|| Kind::Usage.because("no runs are stored yet"))?
            }
        };
        let report = State::of(store.entries(Filter::Run(summary.run.clone())).await?).report();
        if self.json {
            output::json(&report);
            return Ok(Exit::Completed);
        }
        output::line(&format!("Run {}, {}", summary.run, super::records::status(&*store, &summary).await?));
        report.steps.iter().for_each(|step| output::line(&render::step_line(step, output::width())));
        Ok(Exit::Completed)
    }
}

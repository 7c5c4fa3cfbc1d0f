//! The `trace` command, which shows the steps of a stored run.

use clap::Args;
use serde_json::json;

use super::exit::Exit;
use super::options::StoreOptions;
use crate::error::Error;
use crate::journal::{Entry, RunId, State, timestamp};
use crate::planner::past_requests;
use crate::render::{self, BOLD, DIM, output, page, paint};
use crate::store::Filter;
use crate::team::{Team, as_text};
use crate::{engine, model, text};

/// Show the steps of a stored run, and what its models were sent
#[derive(Args)]
#[command(
    after_help = "Examples:\n  crumb-agents trace --step 3\n  crumb-agents trace --html > run.html"
)]
pub(super) struct Trace {
    /// The run, as `runs` lists it [default: the latest]
    run: Option<RunId>,
    /// Show one step in full; with --json, a model's request as it went over the wire
    #[arg(long, value_name = "N")]
    step: Option<usize>,
    /// Print one self-contained web page
    #[arg(long, conflicts_with_all = ["json", "step"])]
    html: bool,
    /// Print the result object
    #[arg(long)]
    json: bool,
}

impl Trace {
    /// Prints the run in the form that the flags ask for.
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        let store = store.required().await?;
        let summary = match &self.run {
            Some(run) => store.run(run).await?,
            None => {
                let latest = store.runs(Filter::All, 1).await?.pop();
                latest.ok_or_else(|| Error::usage("no runs are stored yet"))?
            }
        };
        let entries = store.entries_through(&summary).await?;
        let status = store.status(&summary).await?;
        let state = State::of(entries.iter().cloned());

        if let Some(number) = self.step {
            let team = engine::stored_team(&*store, &summary.definition).await?;
            self.print_step(number, &state, &team, &entries)?;
        } else if self.html {
            let team = engine::stored_team(&*store, &summary.definition).await.ok();
            output::data(&page::page(team.as_ref(), &entries, status));
        } else if self.json {
            output::json(&state.report());
        } else {
            print_overview(&state, status);
        }
        Ok(Exit::Completed)
    }

    /// Prints one step in full. Steps are numbered from 1.
    fn print_step(
        &self,
        number: usize,
        state: &State,
        team: &Team,
        entries: &[Entry],
    ) -> Result<(), Error> {
        // Step 0 wraps around to an index that is out of range.
        let index = number.wrapping_sub(1);
        let step = state.steps.get(index).ok_or_else(|| {
            Error::usage(format!("this run has steps 1 to {}", state.steps.len()))
        })?;

        // If the step is a model request, rebuild what was sent from the journal.
        let mut sections = page::step_sections(step);
        let mut json = json!(step);
        past_requests(team, entries, |past| {
            if past.step == index {
                sections = page::request_sections(&past, true, 0);
                json["request"] = model::request_body(past.request);
                json["reply"] = json!(past.reply.map(|reply| &reply.message));
            }
        });

        if self.json {
            output::json(&json);
        } else {
            output::line(render::step_line(step, output::width()).trim_start());
            for (label, body) in &sections {
                let body = text::printable(body.trim_end());
                output::line(&format!("\n{}\n{body}", paint(BOLD, label)));
            }
        }
        Ok(())
    }
}

/// Prints a run's message, a line for each step, how it ended and its totals.
fn print_overview(state: &State, status: &str) {
    let start = &state.start;
    let report = state.report();

    let team = text::display_path(&start.team);
    let started = timestamp(start.time);
    print_labelled(
        "Run",
        &format!("{} of {team}, {started}, {status}", start.run),
    );
    if state.is_admitted() {
        print_labelled("User:", &start.message.text);
    }

    output::line(&render::numbered_steps(&report.steps, output::width()));

    if let Some(answer) = state.answer() {
        let agent = report.last_agent.as_deref().unwrap_or("");
        print_labelled(&format!("{agent}:"), &as_text(answer.clone()));
    }
    if let Some(error) = &report.error {
        print_labelled("Error:", &error.message);
    }
    for call in &report.pending {
        output::line(&render::describe(call));
    }

    let footer = format!(
        "{}; tokens: {}; {}. --step N shows a step in full.",
        text::counted(report.usage.requests, "request"),
        render::usage_line(&report.usage),
        render::duration(state.active_ms)
    );
    output::line(&paint(DIM, footer));
}

fn print_labelled(label: &str, text: &str) {
    output::line(&format!("{} {}", paint(BOLD, label), text::printable(text)));
}
